"""An epoch's samples, divided among ranks and workers, with a position that can be saved."""

import os
from collections.abc import Iterator
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.loader.contents import Contents, Opened
from robodata_pipeline.loader.decoding import Sample
from robodata_pipeline.loader.order import (
    COARSE,
    FINE,
    Epoch,
    Grain,
    carried_quotas,
    rounded_quotas,
)
from robodata_pipeline.loader.passes import Passes, PassRecord, State, Worker
from robodata_pipeline.loader.reading import Columns, in_batches, read_mixed
from robodata_pipeline.loader.threads import default_threads, one_ahead

_BATCHES_READ_AHEAD = 2  # by each worker of a DataLoader, unless it is told otherwise


class Batching(NamedTuple):
    size: int
    drop_last: bool
    threads: int | None


@dataclass
class _Reading:
    """How far this process has got in one pass."""

    number: int  # of the pass
    epoch: int
    grain: Grain
    position: int = 0  # the samples given so far
    carried: bool = True  # whether the epoch has `carried_quotas`
    ended: bool = False
    # A StatefulDataLoader saved after a pass starts one more on resuming, and drops it unread.
    # What its workers read ahead in that one must not move the epoch that the user has set.
    # It asks for a state after each batch, so this many more show that the pass is in use.
    states_awaited: int = 0


class Dataset(Opened):
    """Iterating gives this rank's share of the current epoch. `open_dataset` makes one."""

    def __init__(
        self,
        contents: Contents,
        total: int,
        seed: int | None,
        ranks: tuple[int, int] | None,
        batching: Batching | None,
    ) -> None:
        super().__init__(contents)
        self._total, self._seed, self._given_ranks, self._batching = total, seed, ranks, batching
        # Validation scores are compared with each other, so its passes should be alike, and see
        # each sample once whatever the weights.
        self._advances = contents.split == "train"
        self._weights = contents.weights if self._advances else contents.sizes
        self._rounded_quotas = rounded_quotas(self._weights, total)
        are_shuffled = all(one.settings.get("shuffle") is True for one in self.manifests.values())
        self._grain = COARSE if are_shuffled else FINE
        self._record = self._new_record()
        self._restored: State | None = None  # by a StatefulDataLoader, for the next pass
        self._reading: _Reading | None = None
        self._passes_begun = 0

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
        """The batches if it makes them, else the samples. The same on every rank."""
        return -(-self._samples_of_rank() // (self._batching.size if self._batching else 1))

    def _samples_of_rank(self) -> int:
        count, batching = self._total // self._ranks()[1], self._batching
        return count - count % batching.size if batching and batching.drop_last else count

    def _places(self) -> range:
        """This worker's part of the epoch. Workers share whole batches, so that `len` holds."""
        (rank, world_size), count = self._ranks(), self._samples_of_rank()
        size = self._batching.size if self._batching else 1
        if not count:
            each = f" with a whole batch of {size} each" if self._total >= world_size else ""
            raise RobodataError(f"{self._total} samples are too few for {world_size} ranks{each}.")
        number, workers = self._division()["worker"]
        first, stop = (min(len(self) * at // workers * size, count) for at in (number, number + 1))
        return range(rank * count + first, rank * count + stop)

    def __iter__(self) -> Iterator[Sample]:
        places, worker = self._places(), self._worker()
        restored, self._restored = self._restored, None
        self._passes_begun += 1
        with self._record.opened() as passes:
            start = passes.begin(worker, restored)
            reading = self._reading_from(start, passes.number)
            was_requested = passes.was_requested
        if reading.position:
            self._check_same(start, self._division())
        if restored and was_requested:
            reading.states_awaited = _BATCHES_READ_AHEAD + 1 if worker else 0
        elif restored and (worker or reading.position == len(places)):
            self._end(reading)  # now, since the loader may drop this pass and start the next
        self._reading = reading
        seed = None if self._seed is None else (self._seed, reading.epoch)
        order = Epoch(self._contents.sizes, self._quotas(reading), seed, reading.grain)
        pieces = self._read(order, places, reading.position)
        return self._counted(self._decoded(pieces), reading, places)

    def _read(self, order: Epoch, places: range, skip: int) -> Iterator[Columns]:
        # A piece takes about as much memory with history as without.
        most = max(1, order.grain.window // (self._contents.fields.history or 1))
        for datasets, samples in order.windows(places, skip):
            for start in range(0, len(samples), most):
                piece = slice(start, start + most)
                yield read_mixed(self._contents.readers, datasets[piece], samples[piece])

    def _decoded(self, pieces: Iterator[Columns]) -> Iterator[Sample]:
        decoder, batching = self._contents.decoder, self._batching
        # Closed here, or a decoding error's traceback would keep the reading thread alive.
        with closing(one_ahead(pieces)) as ahead:
            if batching:
                threads = batching.threads or default_threads(self._division()["worker"][1])
                yield from decoder.batches(in_batches(ahead, batching.size), threads)
            else:
                yield from chain.from_iterable(map(decoder.samples, ahead))

    def _counted(
        self, items: Iterator[Sample], reading: _Reading, places: range
    ) -> Iterator[Sample]:
        for item in items:
            reading.position += len(item["__key__"]) if self._batching else 1
            if reading.position == len(places):  # a trainer that counts may ask no further
                self._end(reading)
            yield item
        reading.ended = self._advances
        if places:
            self._end(reading)

    def _quotas(self, reading: _Reading) -> list[int]:
        if not (reading.carried and self._advances):
            return self._rounded_quotas
        # Of the samples that ranks do read: a rare dataset could be all in the ones left out.
        read = self._samples_of_rank() * self._ranks()[1]
        return carried_quotas(self._weights, read, reading.epoch)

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
                    reading = self._reading_from(passes.next_start, passes.number)
        place = {key: getattr(reading, key) for key in ("epoch", "position", "carried", "ended")}
        return place | {"grain": list(reading.grain)} | self._order() | self._division()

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

    def _reading_from(self, start: State, number: int) -> _Reading:
        # An epoch must end as it began. A saved state that says nothing was coarse and not carried.
        is_new = "position" not in start
        grain = Grain(*start.get("grain", self._grain if is_new else COARSE))
        position, carried = int(start.get("position", 0)), start.get("carried", is_new)
        return _Reading(number, int(start["epoch"]), grain, position, carried)

    def _order(self) -> dict[str, Any]:
        versions = [f"{name}/{manifest.version}" for name, manifest in self.manifests.items()]
        return {
            "versions": versions,
            "split": self._contents.split,
            "seed": self._seed,
            "quotas": self._rounded_quotas,
            "batch_size": self._batching and self._batching.size,
            "drop_last": (self._batching and self._batching.drop_last) or None,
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
        if ranks := self._known_ranks():
            return ranks
        return check_ranks(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))

    def __getstate__(self) -> dict[str, Any]:
        """A worker that is spawned has no process group to ask."""
        return self.__dict__ | {"_given_ranks": self._known_ranks()}

    def __copy__(self) -> "Dataset":
        """Even a shallow copy has an epoch of its own."""
        return deepcopy(self)

    # What PyTorch's subclass replaces.

    def _known_ranks(self) -> tuple[int, int] | None:
        return self._given_ranks

    def _worker(self) -> Worker | None:
        return None

    def _new_record(self) -> PassRecord:
        return PassRecord(Passes())

    def _comes_from_loader(self, state: State) -> bool:
        return False


def check_ranks(rank: int, world_size: int) -> tuple[int, int]:
    if not 0 <= rank < world_size:
        raise ValueError(f"rank {rank} is outside a world of size {world_size}")
    return rank, world_size
