"""An epoch's samples, divided among ranks and workers, with a position that can be saved."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from robodata_pipeline.errors import RobodataError
from robodata_pipeline.loader.decoding import Decoder, Sample
from robodata_pipeline.loader.order import Epoch
from robodata_pipeline.normalize import Normalizer

# Slots of the memory that a DataLoader's workers share with the process that made them.
_EPOCH, _READ_BY_WORKERS = 0, 1
_UNSET = -1


class Dataset:
    """Iterating gives this rank's share of the current epoch. `open_dataset` makes one."""

    def __init__(
        self,
        decoders: Sequence[Decoder],
        quotas: Sequence[int],
        split: str,
        seed: int | None,
        ranks: tuple[int, int] | None,
    ) -> None:
        self._decoders, self._quotas = decoders, list(quotas)
        self._split, self._seed, self._given_ranks = split, seed, ranks
        self.manifests = {one.version.manifest.name: one.version.manifest for one in decoders}
        self.normalizers = {name: Normalizer(m.normalization) for name, m in self.manifests.items()}
        self._shared = self._shareable([_UNSET, 0])
        self._loaded: Mapping[str, Any] | None = None  # for the next iteration to start from
        self._reached: tuple[int, int] | None = None  # the epoch, and the samples given of it

    @property
    def normalizer(self) -> Normalizer:
        if len(self.normalizers) > 1:
            raise ValueError('a mixture has one for each dataset: normalizers[sample["dataset"]]')
        return next(iter(self.normalizers.values()))

    @property
    def epoch(self) -> int:
        return int(self._loaded["epoch"]) if self._loaded else max(int(self._shared[_EPOCH]), 0)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order of the next iteration. Call it on every rank."""
        if epoch < 0:
            raise ValueError(f"the epoch cannot be {epoch}")
        if epoch != self.epoch:
            self._loaded = self._reached = None
        self._shared[_EPOCH], self._shared[_READ_BY_WORKERS] = epoch, 0

    def __len__(self) -> int:
        """The same on every rank."""
        return sum(self._quotas) // self._ranks()[1]

    def __iter__(self) -> Iterator[Sample]:
        (rank, world_size), count = self._ranks(), len(self)
        if not count:
            raise RobodataError(f"{sum(self._quotas)} samples are too few for {world_size} ranks.")
        epoch, loaded, self._loaded = self.epoch, self._loaded, None
        skip = int(loaded["position"]) if loaded else 0
        if loaded and skip:
            self._check_same(loaded, self._division())
        worker, workers = self._worker() or (0, 1)
        self._shared[_READ_BY_WORKERS] = self._worker() is not None
        start, stop = (rank * count + count * at // workers for at in (worker, worker + 1))
        self._reached = epoch, skip
        return self._samples(epoch, range(start, stop), skip)

    def _samples(self, epoch: int, places: range, given: int) -> Iterator[Sample]:
        sizes = [decoder.version.samples for decoder in self._decoders]
        seed = None if self._seed is None else (self._seed, epoch)
        for datasets, samples in Epoch(sizes, self._quotas, seed).windows(places, given):
            streams = {
                at: self._decoders[at].samples(samples[datasets == at])
                for at in np.unique(datasets).tolist()
            }
            for at in datasets.tolist():
                sample = next(streams[at])
                given += 1
                self._reached = epoch, given
                yield sample

    def state_dict(self) -> dict[str, Any]:
        """Where this rank, and in a StatefulDataLoader this worker, has got to."""
        if self._loaded:
            return dict(self._loaded)
        if self._shared[_READ_BY_WORKERS] and not self._worker():
            raise RobodataError(
                "a DataLoader's workers hold the position, and read ahead of training. Use "
                "torchdata's StatefulDataLoader, and save its state_dict() instead."
            )
        epoch, position = self._reached or (self.epoch, 0)
        return {"epoch": epoch, "position": position, **self._order(), **self._division()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration go on from there, without reading what came before."""
        self._check_same(state, self._order())
        self._loaded = dict(state)
        if self._shared[_EPOCH] == _UNSET:
            self._shared[_EPOCH] = state["epoch"]

    def _order(self) -> dict[str, Any]:
        versions = [f"{name}/{manifest.version}" for name, manifest in self.manifests.items()]
        return {
            "versions": versions,
            "split": self._split,
            "seed": self._seed,
            "quotas": self._quotas,
        }

    def _division(self) -> dict[str, Any]:
        # Not the rank: all are equally far, so the state that one saved serves them all.
        return {"world_size": self._ranks()[1], "worker": list(self._worker() or (0, 1))}

    def _check_same(self, state: Mapping[str, Any], now: Mapping[str, Any]) -> None:
        for key, value in now.items():
            if state.get(key) != value:
                raise RobodataError(
                    f"cannot resume: the state was saved with {key} {state.get(key)}, not {value}. "
                    "Open the same version's folder in the same way, or start a new epoch."
                )

    def _ranks(self) -> tuple[int, int]:
        """Looked up late, since the process group may start after the dataset is opened."""
        if ranks := self._given_ranks or self._group_ranks():
            return ranks
        return check_ranks(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))

    def __getstate__(self) -> dict[str, Any]:
        """A worker that is spawned has no process group to ask."""
        return self.__dict__ | {"_given_ranks": self._given_ranks or self._group_ranks()}

    # What PyTorch's subclass replaces.

    def _group_ranks(self) -> tuple[int, int] | None:
        return None

    def _worker(self) -> tuple[int, int] | None:
        return None

    def _shareable(self, numbers: list[int]) -> Any:
        return numbers


def check_ranks(rank: int, world_size: int) -> tuple[int, int]:
    if not 0 <= rank < world_size:
        raise ValueError(f"rank {rank} is outside a world of size {world_size}")
    return rank, world_size
