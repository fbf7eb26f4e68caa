"""Loads each npz or CSV file with NumPy, encodes any frames, and takes the statistics."""

import io
import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image


def main(source: str) -> None:
    steps = [np.loadtxt(path, delimiter=",", skiprows=1) for path in Path(source).glob("*.csv")]
    for path in Path(source).glob("*.npz"):
        json.loads(path.with_suffix(".json").read_bytes())
        with np.load(path) as arrays:
            steps.append(np.hstack([arrays["state"], arrays["action"]], dtype=np.float64))
            for frame in arrays.get("rgb", ()):
                Image.fromarray(frame).save(io.BytesIO(), "JPEG", quality=90)
    joined = np.concatenate(steps)
    print(joined.mean(axis=0), joined.std(axis=0), np.quantile(joined, [0.01, 0.99], axis=0))


if __name__ == "__main__":
    main(sys.argv[1])
