"""Where a replay buffer's parts lie."""

from pathlib import Path

from robodata_pipeline.sources.walk import HDF5_SUFFIXES

DATA, ENDS, TIMESTAMP = "data", "meta/episode_ends", "timestamp"
METADATA = ".zarray", "zarr.json"  # of an array, in Zarr 2 and 3
READ_TO_LIST = rf"\.zarray$|zarr\.json$|{ENDS}/|{DATA}/{TIMESTAMP}/"

# Diffusion Policy's recorder leaves these side by side.
RECORDED, VIDEOS = "replay_buffer.zarr", "videos"


def find_store(path: Path) -> Path | None:
    """The buffer's folder or zip: `path`, or the one that `path` is there to hold."""
    if path.is_file():
        return path if path.suffix.lower() == ".zip" else None
    for store in (path, path / RECORDED):
        if (store / ENDS).is_dir():
            return store
    # Trainers leave a zip beside HDF5 files, as a cache of them.
    held = [
        one
        for one in path.glob("[!._]*")
        if one.is_dir() or one.name.lower().endswith((".zarr.zip", *HDF5_SUFFIXES))
    ]
    stores = [one for one in held if (one / ENDS).is_dir() or one.suffix.lower() == ".zip"]
    return stores[0] if len(held) == len(stores) == 1 else None
