"""Gives any sample of a dataset by its index, in the order of episodes and time."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.loader.contents import Opened, OpenSplit
from robodata_pipeline.loader.decoding import Sample
from robodata_pipeline.loader.memory import Recycler
from robodata_pipeline.loader.reading import read_mixed
from robodata_pipeline.loader.threads import default_threads
from robodata_pipeline.loader.version import Rows


class EpisodeIndices(NamedTuple):
    """An episode of an `IndexedDataset`, with the range of indices that its samples have."""

    dataset: str
    number: int
    indices: range


class IndexedDataset(Opened):
    """A map-style dataset that gives any sample by its index. `open_indexed` makes one.

    A mixture's datasets follow one another.
    """

    def __init__(self, contents: OpenSplit, seed: int, threads: int | None) -> None:
        super().__init__(contents)
        self._threads, self._firsts = threads, np.cumsum([0, *contents.sizes])
        self._seed, self._epoch = seed, 0
        self._batch_size, self._memory = 0, Recycler()
        self.episodes = [
            EpisodeIndices(
                reader.version.manifest.name, number, range(first + own.start, first + own.stop)
            )
            for reader, first in zip(contents.readers, self._firsts.tolist(), strict=False)
            for number, own in (reader.chosen or reader.version.timeline).episodes()
        ]

    def set_epoch(self, epoch: int) -> None:
        """Sets the training epoch, so that random goal images and paraphrases vary by epoch."""
        self._epoch = operator.index(epoch)

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def __getitem__(self, index: Any) -> Sample:
        """Returns one sample, or a whole batch for a slice or a sequence of indices."""
        if isinstance(index, slice):
            index = range(len(self))[index]
        if not np.ndim(index):
            return self.__getitems__([index])[0]
        threads = self._threads or default_threads(workers=1)
        if len(index) != self._batch_size:  # or memory would be kept for every size ever asked for
            self._batch_size, self._memory = len(index), Recycler()
        (batch,) = self._contents.decoder.batches([self._read(index)], threads, self._memory)
        return batch

    def __getitems__(self, indices: Sequence[int]) -> list[Sample]:
        """Returns the samples at these indices for a DataLoader. S3 reads run concurrently."""
        return list(self._contents.decoder.samples(self._read(indices)))

    def sample_weights(self) -> NDArray[np.float64]:
        """Returns each sample's probability, for a sampler that follows a mixture's weights."""
        sizes = np.array(self._contents.sizes)
        weights = np.repeat(np.array(self._contents.weights) / np.maximum(sizes, 1), sizes)
        return np.asarray(weights / weights.sum())

    def _read(self, wanted: Sequence[int]) -> Rows:
        indices = np.array(list(map(operator.index, wanted)), np.int64)
        if not len(indices):
            raise IndexError("a batch needs at least one index")
        if len(outside := indices[(indices < -len(self)) | (indices >= len(self))]):
            raise IndexError(f"there is no sample {outside[0]} among {len(self)}")
        indices %= len(self)
        datasets = np.searchsorted(self._firsts, indices, side="right") - 1
        own = indices - self._firsts[datasets]
        readers, draw_seed = self._contents.readers, (self._seed, self._epoch)
        return next(read_mixed(readers, datasets, own, draw_seed, len(own), by_index=True))
