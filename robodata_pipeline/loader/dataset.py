"""Divides an epoch's samples among ranks and workers, from a position that can be saved."""

import os
import warnings
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import asdict, dataclass
from itertools import chain
from typing import Any, NamedTuple

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.loader.contents import Opened, OpenSplit
from robodata_pipeline.loader.decoding import Sample
from robodata_pipeline.loader.memory import Recycler
from robodata_pipeline.loader.order import (
    COARSE,
    FINE,
    Epoch,
    Grain,
    Share,
    carried_quotas,
    jpeg_grain,
    rounded_quotas,
    video_grain,
)
from robodata_pipeline.loader.passes import Caller, Passes, PassRecord, State, Worker
from robodata_pipeline.loader.reading import in_batches, read_mixed
from robodata_pipeline.loader.threads import default_threads, one_ahead, thread_pool
from robodata_pipeline.loader.version import Rows
from robodata_pipeline.loader.video_shards import VideoVersion


class Batching(NamedTuple):
    """The options with which a training dataset yields whole batches instead of single samples."""

    size: int
    drop_last: bool
    threads: int | None


@dataclass
class _Reading:
    """A record of how far this process has got in one pass over the dataset."""

    epoch: int
    grain: Grain
    position: int  # the samples given so far
    carried: bool  # whether the epoch has `carried_quotas`
    own_share: bool  # as in `Passes`
    ended: bool = False


class Dataset(Opened):
    """An iterable over this rank's samples of the current epoch. `open_dataset` makes one."""

    def __init__(
        self,
        contents: OpenSplit,
        total: int,
        seed: int,
        shuffle: bool,
        ranks: tuple[int, int] | None,
        batching: Batching | None,
    ) -> None:
        super().__init__(contents)
        self._total, self._given_ranks, self._batching = total, ranks, batching
        self._seed, self._draw_seed = seed if shuffle else None, seed
        # Validation scores are compared with each other, so its passes should be alike, and see
        # each sample once whatever the weights.
        self._advances = contents.split == "train"
        self._weights = contents.weights if self._advances else contents.sizes
        self._rounded_quotas = rounded_quotas(self._weights, total)
        self._record = self._new_record(Passes(self._advances))
        self._restored: State | None = None  # by a StatefulDataLoader, for the next pass
        self._pickled_by = Caller()
        self._reading: _Reading | None = None
        self._passes_begun = 0

    @property
    def epoch(self) -> int:
        """Returns the epoch that the next iteration over the dataset will read."""
        with self._record.opened() as passes:
            return int(passes.next_start["epoch"])

    def set_epoch(self, epoch: int) -> None:
        """Sets the epoch of the next iteration over the dataset. Call it on every rank."""
        if epoch < 0:
            raise ValueError(f"the epoch cannot be {epoch}")
        self._reading = None
        with self._record.opened() as passes:
            if passes.request and passes.request["epoch"] == epoch:
                passes.request = {**passes.request, "ended": False}  # a loaded position holds
            else:
                passes.request = {"epoch": int(epoch)}

    def __len__(self) -> int:
        """Counts a rank's batches per epoch, or its samples if unbatched. All ranks agree."""
        return -(-self._samples_of_rank() // (self._batching.size if self._batching else 1))

    def _samples_of_rank(self) -> int:
        count, batching = self._total // self._ranks()[1], self._batching
        return count - count % batching.size if batching and batching.drop_last else count

    def _places(self) -> range:
        """Returns the part of a rank's epoch that a DataLoader worker reads, in whole batches."""
        world_size, count = self._ranks()[1], self._samples_of_rank()
        size = self._batching.size if self._batching else 1
        if not count:
            each = f" with a whole batch of {size} each" if self._total >= world_size else ""
            raise RobodataError(f"{self._total} samples are too few for {world_size} ranks{each}.")
        number, workers = self._division()["worker"]
        first, stop = (min(len(self) * at // workers * size, count) for at in (number, number + 1))
        return range(first, stop)

    def __iter__(self) -> Iterator[Sample]:
        places = self._places()
        restored, self._restored = self._restored, None
        self._passes_begun += 1
        with self._record.opened() as passes:
            start = passes.begin(self._worker(), self._caller(), restored)
            self._reading = reading = self._reading_from(start, passes)
        if reading.position:
            self._check_same(start, self._division())
        windows = self._read(*self._epoch_of(reading, places), reading.epoch, reading.position)
        return self._counted(self._decoded(windows), reading)

    def _epoch_of(self, reading: _Reading, places: range) -> tuple[Epoch, range]:
        """Returns an epoch's sample order, and the positions in it that a DataLoader worker reads.

        `places` gives the worker's positions, counted within this rank's samples.
        """
        (rank, world_size), count = self._ranks(), self._samples_of_rank()
        sizes, epoch = self._contents.sizes, reading.epoch
        slices = {at for at, reader in enumerate(self._contents.readers) if reader.chosen}
        if reading.own_share and self._advances and self._seed is not None and world_size > 1:
            share = Share(rank, world_size, self._seed)
            quotas = carried_quotas(self._weights, count, share.turn_in(epoch))
            order = Epoch(sizes, quotas, (self._seed, epoch, rank), reading.grain, share, slices)
            return order, places
        quotas = self._rounded_quotas
        if reading.carried and self._advances:
            # Of the samples that ranks do read: a rare dataset could be all in the ones left out.
            quotas = carried_quotas(self._weights, count * world_size, epoch)
        seed = None if self._seed is None else (self._seed, epoch)
        places = range(rank * count + places.start, rank * count + places.stop)
        return Epoch(sizes, quotas, seed, reading.grain, None, slices), places

    def _read(self, order: Epoch, places: range, epoch: int, skip: int) -> Iterator[Iterator[Rows]]:
        """Yields an iterator for each group of an epoch's samples that are shuffled together.

        Each iterator reads its group's samples in chunks.
        """
        readers = self._contents.readers
        # A window of video is far too wide to make all its samples' arrays at once.
        piece = FINE.window if order.grain.spacing else order.grain.window
        # A piece takes about as much memory however many steps each sample shows.
        most = max(1, piece // self._contents.fields.view.steps)
        groups = [reader.groups_of for reader in readers]
        for datasets, samples in order.windows(places, skip, groups):
            yield read_mixed(readers, datasets, samples, (self._draw_seed, epoch), most)

    def _decoded(self, windows: Iterator[Iterator[Rows]]) -> Iterator[Sample]:
        decoder, batching = self._contents.decoder, self._batching
        with thread_pool(2) as pool:
            ahead = one_ahead(chain.from_iterable(one_ahead(windows, pool)), pool)
            if batching:
                threads = batching.threads or default_threads(self._division()["worker"][1])
                yield from decoder.batches(in_batches(ahead, batching.size), threads, Recycler())
            else:
                yield from chain.from_iterable(map(decoder.samples, ahead))

    def _counted(self, items: Iterator[Sample], reading: _Reading) -> Iterator[Sample]:
        for item in items:
            reading.position += len(item["__key__"]) if self._batching else 1
            self._reading = reading  # again, since another pass may have begun meanwhile
            yield item
        reading.ended = self._advances

    def state_dict(self) -> dict[str, Any]:
        """Returns how far this rank has read, so that `load_state_dict` can resume there.

        In a StatefulDataLoader, it is how far this worker has read.
        """
        reading = self._reading
        if not (reading and self._worker()):
            with self._record.opened() as passes:
                if passes.request and "position" in passes.request:
                    return dict(passes.request)
                if passes.is_read_by_workers and not passes.request:
                    raise RobodataError(
                        "a DataLoader's workers hold the position, and read ahead of training. "
                        "Use torchdata's StatefulDataLoader, and save its state_dict() instead."
                    )
                reading = reading or self._reading_from(passes.next_start, passes)
        return asdict(reading) | {"grain": list(reading.grain)} | self._order() | self._division()

    def load_state_dict(self, state: State) -> None:
        """Makes the next iteration over the dataset resume at a position from `state_dict`.

        The samples before that position are not read.
        """
        self._check_same(state, self._order())
        self._reading = None
        # A run keeps its way of dividing samples among ranks, so that it goes on as if unbroken.
        own_share = state.get("own_share", state["world_size"] == 1)
        if not own_share and self._advances:
            warnings.warn(
                "this run began before ranks had fixed shares. Its ranks overlap unless all make "
                "the same passes, or all call set_epoch before each.",
                stacklevel=2,
            )
        with self._record.opened() as passes:
            passes.own_share = own_share
            if self._comes_from_loader(state):
                # A loader holds its state back until the pass starts, so `set_epoch` came later.
                self._restored = dict(state)
            else:
                passes.request = dict(state)

    def _reading_from(self, start: State, passes: Passes) -> _Reading:
        # An epoch must end in the order that it began in, or samples would be repeated and lost.
        # A saved state that lacks one of these settings was saved by a release that lacked it too.
        is_new = "position" not in start
        return _Reading(
            epoch=int(start["epoch"]),
            grain=Grain(*start.get("grain", self._grain() if is_new else COARSE)),
            position=int(start.get("position", 0)),
            carried=start.get("carried", is_new),
            own_share=passes.own_share,
        )

    def _grain(self) -> Grain:
        """Returns how many neighbouring samples to read at once, and how many to shuffle.

        Both depend on how the shards store the samples.
        """
        versions = [reader.version for reader in self._contents.readers]
        if any(isinstance(version, VideoVersion) for version in versions):
            size = max(version.video_bytes_per_step for version in versions)
            return video_grain(self._samples_of_rank(), size, self._contents.fields.view)
        are_shuffled = all(version.manifest.settings.get("shuffle") is True for version in versions)
        size = max(version.bytes_per_sample for version in versions)
        return jpeg_grain(are_shuffled, len(versions), size)

    def _order(self) -> dict[str, Any]:
        """Returns the settings that decide the order of samples, which a resumed run must share."""
        versions = [f"{name}/{manifest.version}" for name, manifest in self.manifests.items()]
        return {
            "versions": versions,
            "split": self._contents.split,
            "where": self._contents.where,
            "parts": self._contents.parts_key,
            "seed": self._seed,
            "quotas": self._rounded_quotas,
            "batch_size": self._batching and self._batching.size,
            "drop_last": (self._batching and self._batching.drop_last) or None,
        }

    def _division(self) -> dict[str, Any]:
        """Returns the world size and this worker's number and count, to save in a checkpoint."""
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
        """Returns this process's rank and the world size.

        They are looked up late, since the process group may start after the dataset is opened.
        """
        if ranks := self._known_ranks():
            return ranks
        return check_ranks(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))

    def __getstate__(self) -> dict[str, Any]:
        """Returns a training dataset's state to pickle, with its rank and the trainer's epoch.

        A spawned DataLoader worker could not look those up: it lacks the process group and the
        trainer's call stack.
        """
        return self.__dict__ | {"_given_ranks": self._known_ranks(), "_pickled_by": self._caller()}

    def __copy__(self) -> "Dataset":
        """Returns a deep copy of the dataset, so that even `copy.copy` has its own epoch."""
        return deepcopy(self)

    # What PyTorch's subclass replaces.

    def _known_ranks(self) -> tuple[int, int] | None:
        return self._given_ranks

    def _worker(self) -> Worker | None:
        return None

    def _new_record(self, passes: Passes) -> PassRecord:
        return PassRecord(passes)

    def _caller(self) -> Caller:
        return Caller()

    def _comes_from_loader(self, state: State) -> bool:
        return False


def check_ranks(rank: int, world_size: int) -> tuple[int, int]:
    """Returns a training process's rank and world size. Raises ValueError if out of range."""
    if not 0 <= rank < world_size:
        raise ValueError(f"rank {rank} is outside a world of size {world_size}")
    return rank, world_size
