"""720p JPEGs to 224 px with Pillow, a camera of an episode at a time."""

from pathlib import Path

import numpy as np
from PIL import Image


def shrink(frame: np.ndarray) -> np.ndarray:
    canvas = Image.new("RGB", (224, 224))
    canvas.paste(Image.fromarray(frame).resize((224, 126), Image.Resampling.BILINEAR), (0, 49))
    return np.asarray(canvas)


if __name__ == "__main__":
    for folder in Path("source").glob("*/recordings/frames/*"):
        files = sorted(folder.iterdir(), key=lambda file: int(file.stem))
        frames = np.stack([np.array(Image.open(file)) for file in files])
        np.stack([shrink(frame) for frame in frames]).tofile(
            f"{folder.parts[1]}-{folder.name}.plain"
        )
