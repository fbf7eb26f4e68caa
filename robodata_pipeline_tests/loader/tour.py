"""Uses all that the client offers on the stored versions, and prints a summary as JSON.

With --video, it reads one dataset of video shards instead.
"""

import json
import sys
from pathlib import Path

import numpy as np

from robodata_pipeline.loader import open_dataset, open_indexed
from robodata_pipeline.normalize import Normalizer


def summary(batch):
    """Pixels by their rounded mean, since releases of libjpeg differ a little."""
    pixels = batch.pop("images", np.zeros(0))
    arrays = {name: value for name, value in batch.items() if isinstance(value, np.ndarray)}
    return {
        "keys": batch["__key__"],
        "task": batch["task"],
        "images": [pixels.shape, round(pixels.sum() / max(pixels.size, 1))],
        **{
            name: [str(one.dtype), one.astype(float).round(4).tolist()]
            for name, one in arrays.items()
        },
    }


if __name__ == "__main__" and sys.argv[1] == "--video":
    print(json.dumps([*map(summary, open_dataset(sys.argv[2], batch_size=4, frames=[-1, 5]))]))
elif __name__ == "__main__":
    stored, found = Path(sys.argv[1]), []
    for path in sorted(stored.iterdir()):
        dataset, resumed = (open_dataset(path, batch_size=1, history=2) for _ in range(2))
        found.append(summary(next(iter(dataset))))
        resumed.load_state_dict(dataset.state_dict())
        found += map(summary, resumed)
        found.append(summary(open_indexed(path, normalized=False, image_size=32)[:]))
        found.append([len(one["jpegs"]) for one in open_dataset(path, decode=False)])
    normalizer = Normalizer.from_mixture(stored / "mix")["arm"]
    live = normalizer.prepare_image(np.full((48, 80, 3), 90, np.uint8))
    found += [
        live.shape,
        round(live.mean()),
        normalizer.unnormalize_state(np.ones(normalizer.state_dim)).tolist(),
    ]
    print(json.dumps(found))
