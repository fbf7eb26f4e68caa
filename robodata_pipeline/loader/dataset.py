"""An epoch's samples, divided among ranks and workers, with a position that can be saved."""

import os
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.loader.decoding import Decoder, Sample
from robodata_pipeline.loader.order import Epoch, carried_quotas, rounded_quotas
from robodata_pipeline.loader.passes import Passes, PassRecord, State, Worker
from robodata_pipeline.normalize import Normalizer

_BATCHES_READ_AHEAD = 2  # by each worker of a DataLoader, unless it is told otherwise


@dataclass
class _Reading:
    """How far this process has got in one pass."""

    number: int  # of the pass
    epoch: int
    position: int = 0  # the samples given so far
    carried: bool = True  # whether the epoch has `carried_quotas`
    ended: bool = False
    # A StatefulDataLoader saved after a pass starts one more on resuming, and drops it unread.
    # What its workers read ahead in that one must not move the epoch that the user has set.
    # It asks for a state after each batch, so this many more show that the pass is in use.
    states_awaited: int = 0


class Dataset:
    """Iterating gives this rank's share of the current epoch. `open_dataset` makes one."""

    def __init__(
        self,
        decoders: Sequence[Decoder],
        weights: Sequence[float],
        total: int,
        split: str,
        seed: int | None,
        ranks: tuple[int, int] | None,
    ) -> None:
        self._decoders, self._weights, self._total = decoders, weights, total
        self._rounded_quotas = rounded_quotas(weights, total)
        self._split, self._seed, self._given_ranks = split, seed, ranks
        # Validation scores are compared with each other, so its passes should be alike.
        self._advances = split == "train"
        self.manifests = {one.version.manifest.name: one.version.manifest for one in decoders}
        self.normalizers = {name: Normalizer(m.normalization) for name, m in self.manifests.items()}
        self._record = self._new_record()
        self._restored: State | None = None  # by a StatefulDataLoader, for the next pass
        self._reading: _Reading | None = None
        self._passes_begun = 0

    @property
    def normalizer(self) -> Normalizer:
        if len(self.normalizers) > 1:
            raise ValueError('a mixture has one for each dataset: normalizers[sample["dataset"]]')
        return next(iter(self.normalizers.values()))

    @property
    def epoch(self) -> int:
        """The one that the next pass reads."""
        with self._record.opened() as passes:
            return int(passes.next_start["epoch"])

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next pass. Call it on every rank."""
        if epoch < 0:
            raise ValueError(f"the epoch cannot be {epoch}")
        if self._reading and not self._reading.epoch == epoch == self.epoch:
            self._reading = None
        with self._record.opened() as passes:
            if passes.request and passes.request["epoch"] == epoch:
                passes.request = {**passes.request, "ended": False}  # a loaded position holds
            else:
                passes.request = {"epoch": int(epoch)}

    def __len__(self) -> int:
        """The same on every rank."""
        return self._total // self._ranks()[1]

    def __iter__(self) -> Iterator[Sample]:
        (rank, world_size), count, worker = self._ranks(), len(self), self._worker()
        if not count:
            raise RobodataError(f"{self._total} samples are too few for {world_size} ranks.")
        number, workers = self._division()["worker"]
        first, stop = (rank * count + count * at // workers for at in (number, number + 1))
        restored, self._restored = self._restored, None
        self._passes_begun += 1
        with self._record.opened() as passes:
            start = passes.begin(worker, restored)
            reading = _reading_from(start, passes.number)
            was_requested = passes.was_requested
        if reading.position:
            self._check_same(start, self._division())
        if restored and was_requested:
            reading.states_awaited = _BATCHES_READ_AHEAD + 1 if worker else 0
        elif restored and (worker or first + reading.position == stop):
            self._end(reading)  # now, since the loader may drop this pass and start the next
        self._reading = reading
        return self._samples(reading, range(first, stop))

    def _samples(self, reading: _Reading, places: range) -> Iterator[Sample]:
        sizes = [decoder.version.samples for decoder in self._decoders]
        seed = None if self._seed is None else (self._seed, reading.epoch)
        order = Epoch(sizes, self._quotas(reading), seed)
        for datasets, samples in order.windows(places, reading.position):
            streams = {
                at: self._decoders[at].samples(samples[datasets == at])
                for at in np.unique(datasets).tolist()
            }
            for at in datasets.tolist():
                sample = next(streams[at])
                reading.position += 1
                if reading.position == len(places):  # a trainer that counts may ask no further
                    self._end(reading)
                yield sample
        reading.ended = self._advances
        if places:
            self._end(reading)

    def _quotas(self, reading: _Reading) -> list[int]:
        if not (reading.carried and self._advances):
            return self._rounded_quotas
        # Of the samples that ranks do read: a rare dataset could be all in the ones left out.
        return carried_quotas(self._weights, len(self) * self._ranks()[1], reading.epoch)

    def _end(self, reading: _Reading) -> None:
        if self._advances and reading.states_awaited <= 0:
            with self._record.opened() as passes:
                passes.end(reading.number)

    def state_dict(self) -> dict[str, Any]:
        """Where this rank, and in a StatefulDataLoader this worker, has got to."""
        reading = self._reading
        if reading and self._worker():
            reading.states_awaited -= 1
        else:
            with self._record.opened() as passes:
                if passes.request and "position" in passes.request:
                    return dict(passes.request)
                if passes.workers and not passes.request:
                    raise RobodataError(
                        "a DataLoader's workers hold the position, and read ahead of training. "
                        "Use torchdata's StatefulDataLoader, and save its state_dict() instead."
                    )
                if reading is None or reading.number != passes.number:
                    reading = _reading_from(passes.next_start, passes.number)
        place = {key: getattr(reading, key) for key in ("epoch", "position", "carried", "ended")}
        return place | self._order() | self._division()

    def load_state_dict(self, state: State) -> None:
        """Makes the next pass go on from there, without reading what came before."""
        self._check_same(state, self._order())
        self._reading = None
        if self._comes_from_loader(state):
            # A loader holds its state back until the pass starts, so `set_epoch` came later.
            self._restored = dict(state)
        else:
            with self._record.opened() as passes:
                passes.request = dict(state)

    def _order(self) -> dict[str, Any]:
        versions = [f"{name}/{manifest.version}" for name, manifest in self.manifests.items()]
        return {
            "versions": versions,
            "split": self._split,
            "seed": self._seed,
            "quotas": self._rounded_quotas,
        }

    def _division(self) -> dict[str, Any]:
        # Not the rank: all are equally far, so the state that one saved serves them all.
        worker = self._worker() or Worker(0, 1)
        return {"world_size": self._ranks()[1], "worker": [worker.number, worker.total]}

    def _check_same(self, state: State, now: State) -> None:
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

    def __copy__(self) -> Self:
        """Even a shallow copy has an epoch of its own."""
        return deepcopy(self)

    # What PyTorch's subclass replaces.

    def _group_ranks(self) -> tuple[int, int] | None:
        return None

    def _worker(self) -> Worker | None:
        return None

    def _new_record(self) -> PassRecord:
        return PassRecord(Passes())

    def _comes_from_loader(self, state: State) -> bool:
        return False


def _reading_from(start: State, number: int) -> _Reading:
    # A saved state that does not say so was not carried, and its epoch must end as it began.
    carried = start.get("carried", "position" not in start)
    return _Reading(number, int(start["epoch"]), int(start.get("position", 0)), carried)


def check_ranks(rank: int, world_size: int) -> tuple[int, int]:
    if not 0 <= rank < world_size:
        raise ValueError(f"rank {rank} is outside a world of size {world_size}")
    return rank, world_size
