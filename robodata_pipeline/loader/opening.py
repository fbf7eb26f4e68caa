"""Opens a dataset, one of its versions, or a mixture, as a stream or by index."""

import operator
from collections.abc import Iterable
from importlib.util import find_spec
from itertools import islice
from numbers import Integral

from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.loader.contents import open_contents
from robodata_pipeline.loader.dataset import Batching, Dataset, check_ranks
from robodata_pipeline.loader.indexed import IndexedDataset
from robodata_pipeline.loader.timeline import Goal, View
from robodata_pipeline.media.geometry import Size
from robodata_pipeline.storage.opening import Location

MOST_FRAMES = 1_000


def open_dataset(
    path: Location,
    *,
    split: str = "train",
    where: str | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    seed: int = 0,
    shuffle: bool = True,
    image_size: Size | int | None = None,
    samples_per_epoch: int | None = None,
    history: int | None = None,
    frames: Iterable[int] | None = None,
    goal: Goal | None = None,
    chunk: int | None = None,
    normalized: bool = True,
    decode: bool = True,
    batch_size: int | None = None,
    drop_last: bool = False,
    threads: int | None = None,
) -> Dataset:
    """Opens a built dataset or mixture as an iterable over this rank's share of each epoch.

    It keeps to the versions that are at `path` now. `where` is an SQL condition over each episode's
    tags, and only the episodes that meet it are read.

    `rank` and `world_size` default to those of torch.distributed, else of the environment.
    `image_size` is a height and width to fit all images into. `samples_per_epoch` counts over all
    ranks, and defaults to as many as there are.

    `frames` gives the images and the state at these offsets from a sample's step, and `history` at
    that many steps up to it. `goal` adds the images of the episode's "last" step, or of a random
    "future" one. `chunk` is the number of actions. `normalized=False` gives the robot's units, and
    `decode=False` gives `jpegs` in place of `images`.

    With `batch_size` it gives whole batches, decoded on `threads` threads, and `len` counts them.
    """
    if (rank is None) != (world_size is None):
        raise ValueError("give both rank and world_size, or neither")
    if batch_size is None and (drop_last or threads):
        raise ValueError("drop_last and threads need a batch_size")
    _check_counts(samples_per_epoch=samples_per_epoch, batch_size=batch_size, threads=threads)
    ranks = None if rank is None or world_size is None else check_ranks(rank, world_size)
    view, chunk = _view(history, frames, goal), _checked_chunk(chunk)
    contents = open_contents(
        path, split, where, image_size, view, bool(history), chunk, normalized, decode
    )
    if batch_size and not all(all(kind.sizes) for kind in contents.decoder.kinds):
        raise RobodataError(
            f"{contents.readers[0].version.manifest.name}: its images vary in size, so they make "
            "no batch. Open it with an `image_size`."
        )
    batching = Batching(batch_size, drop_last, threads) if batch_size else None
    total = samples_per_epoch or sum(contents.sizes)
    return _dataset_class()(contents, total, int(seed), shuffle, ranks, batching)


def open_indexed(
    path: Location,
    *,
    split: str = "train",
    where: str | None = None,
    seed: int = 0,
    image_size: Size | int | None = None,
    history: int | None = None,
    frames: Iterable[int] | None = None,
    goal: Goal | None = None,
    chunk: int | None = None,
    normalized: bool = True,
    decode: bool = True,
    threads: int | None = None,
) -> IndexedDataset:
    """Opens a built dataset or mixture for reading any sample by its index.

    The options and the samples' fields are those of `open_dataset`.

    The order, the ranks and the batches are a sampler's to choose. `seed` only draws goals and
    paraphrases.
    """
    _check_counts(threads=threads)
    view, chunk = _view(history, frames, goal), _checked_chunk(chunk)
    contents = open_contents(
        path, split, where, image_size, view, bool(history), chunk, normalized, decode
    )
    return IndexedDataset(contents, int(seed), threads)


def _check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and (isinstance(count, bool) or operator.index(count) < 1):
            raise ValueError(f"{name} is a count from 1 up, not {count}")


def _checked_chunk(chunk: int | None) -> int | None:
    _check_counts(chunk=chunk)
    if chunk and chunk > limits.CHUNK:
        raise ValueError(f"chunk is {chunk:,} actions; the limit is {limits.CHUNK:,}")
    return chunk


def _view(history: int | None, frames: Iterable[int] | None, goal: Goal | None) -> View:
    """Returns which steps' images a sample will have, after validating the loader's options."""
    _check_counts(history=history)
    if goal not in (None, "last", "future"):
        raise ValueError(f"goal is 'last' or 'future', not {goal!r}")
    if history and frames is not None:
        raise ValueError("give history or frames, not both")
    if history:
        frames = range(1 - history, 1)
    if frames is None:
        return View(None, goal)
    listed = list(islice(frames, MOST_FRAMES + 1)) if isinstance(frames, Iterable) else []
    if len(listed) > MOST_FRAMES:
        raise ValueError(f"a sample would show too many steps; the limit is {MOST_FRAMES:,}")
    if not listed or not all(
        isinstance(offset, Integral) and abs(offset) <= limits.EPISODE_STEPS for offset in listed
    ):
        raise ValueError(f"frames is a list of offsets in steps, like [-30, 0, 16], not {frames!r}")
    return View(tuple(map(int, listed)), goal)


def _dataset_class() -> type[Dataset]:
    if find_spec("torch") is None:
        return Dataset
    from robodata_pipeline.loader.pytorch import TorchDataset

    return TorchDataset
