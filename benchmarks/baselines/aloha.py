"""Reads ALOHA's images with h5py, and scales and encodes each with Pillow."""

import io
from pathlib import Path

import h5py
from PIL import Image, ImageOps

if __name__ == "__main__":
    for path in sorted(Path("source").glob("*.hdf5")):
        with h5py.File(path) as file:
            for camera in file["observations/images"].values():
                for frame in camera:
                    image = ImageOps.pad(Image.fromarray(frame), (224, 224), Image.BILINEAR)
                    image.save(io.BytesIO(), "JPEG", quality=90, subsampling=0)
