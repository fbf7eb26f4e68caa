"""Reads a replay buffer with zarr an episode at a time, and encodes each frame with Pillow."""

import io
import sys

import zarr
from PIL import Image


def main(source: str) -> None:
    group = zarr.open_group(source, mode="r")
    ends = group["meta/episode_ends"][:].tolist()
    for start, stop in zip([0, *ends], ends, strict=False):
        _, _, frames = (group[f"data/{key}"][start:stop] for key in ("state", "action", "img"))
        for frame in frames.astype("uint8"):
            Image.fromarray(frame).save(io.BytesIO(), "JPEG", quality=90)


if __name__ == "__main__":
    main(sys.argv[1])
