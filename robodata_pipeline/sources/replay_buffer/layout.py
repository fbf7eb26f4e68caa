"""Says where a replay buffer's parts lie, and finds a buffer by them."""

from pathlib import Path

from robodata_pipeline.sources.walk import HDF5_SUFFIXES

DATA, META, ENDS, TIMESTAMP = "data", "meta", "meta/episode_ends", "timestamp"
METADATA = ".zarray", "zarr.json"  # of an array, in Zarr 2 and 3

# Diffusion Policy's recorder leaves these side by side.
RECORDED, VIDEOS = "replay_buffer.zarr", "videos"


def marker_keys() -> list[str]:
    """Lists the keys of the arrays that may say where a Zarr store's episodes begin or end."""
    from robodata_pipeline.sources.cutting import MARKERS  # imports NumPy

    return [f"{group}{name}" for group in (f"{META}/", f"{DATA}/", "") for name in MARKERS]


def read_to_list() -> str:
    """Returns a regular expression for the Zarr files that must be downloaded to list episodes."""
    arrays = "|".join([META, TIMESTAMP, *marker_keys()])
    return rf"(^|/)(\.zarray$|zarr\.json$|({arrays})/)"


def find_store(path: Path) -> Path | None:
    """Finds a Zarr replay buffer's folder or zip, at `path` or inside it."""
    if path.is_file():
        return path if path.suffix.lower() == ".zip" else None
    for store in (path, path / RECORDED):
        if _has_marker(store):
            return store
    # Trainers leave a zip beside HDF5 files, as a cache of them.
    held = [
        entry
        for entry in path.glob("[!._]*")
        if entry.is_dir() or entry.name.lower().endswith((".zarr.zip", *HDF5_SUFFIXES))
    ]
    is_store = len(held) == 1 and (held[0].suffix.lower() == ".zip" or _has_marker(held[0]))
    return held[0] if is_store else None


def _has_marker(folder: Path) -> bool:
    """Tells whether a folder is a Zarr store with an array that marks its episodes."""
    if (folder / ENDS).is_dir():  # even without its hidden files, so that a message can name them
        return True
    is_group = any((folder / file).is_file() for file in (".zgroup", "zarr.json"))
    return is_group and any((folder / key).is_dir() for key in marker_keys())
