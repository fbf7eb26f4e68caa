"""Decides which epoch each pass over a dataset reads.

A DataLoader's workers each hold a copy of the dataset, and start and finish at their own pace.
So the first of them to start settles the epoch, in a record that all of them share.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

State = Mapping[str, Any]  # as `Dataset.state_dict` gives it, or an epoch alone


class Worker(NamedTuple):
    """A DataLoader's worker process: its number, the worker count, and the iteration it serves."""

    number: int
    total: int
    group: tuple[int, ...] = ()  # the same for all the workers of one pass


class Caller(NamedTuple):
    """What is known about the training loop that starts an iteration over a dataset.

    That is how many epochs Lightning has done, and whether torchdata will discard this iterator.
    """

    epochs_done: int = 0  # by the trainer's own count, where it keeps one
    drops_pass: bool = False  # whether the loader will start another without reading this one


@dataclass
class Passes:
    """Tracks the epoch and sample at which the next iteration over a dataset will start.

    Starting an iteration moves the dataset on to the next epoch, even if it is not read to its end.
    """

    advances: bool  # whether each pass reads another epoch
    following: int = 0  # the epoch of the next pass, unless there is a request
    request: State | None = None  # from `set_epoch` or `load_state_dict`, for the next pass
    own_share: bool = True  # whether each rank keeps to its `Share`, or all divide one order
    is_read_by_workers: bool = False
    # By `Worker.group`: where a pass started, and those of its workers that have yet to begin it.
    awaited: dict[tuple[int, ...], tuple[State, set[int]]] = field(default_factory=dict)

    @property
    def next_start(self) -> State:
        if self.request is None:
            return {"epoch": self.following}
        return {"epoch": self.request["epoch"] + 1} if self.request.get("ended") else self.request

    def begin(self, worker: Worker | None, caller: Caller, restored: State | None) -> State:
        """Registers a new iteration over a dataset, and returns its starting epoch and position.

        `restored` is the position that a StatefulDataLoader saved for this worker, if it resumes.
        """
        self.is_read_by_workers = worker is not None
        if restored and caller.drops_pass:
            self.following = restored["epoch"] + self.advances
            return restored
        number, total, group = worker or Worker(0, 1)
        start, awaited = self.awaited.pop(group, ({}, set()))
        if number not in awaited:
            start, awaited = self._take_start(caller, restored), set(range(total))
        if others := awaited - {number}:
            self.awaited[group] = start, others
        return restored if restored and restored["epoch"] == start["epoch"] else start

    def _take_start(self, caller: Caller, restored: State | None) -> State:
        if restored:
            self.following = restored["epoch"]
        elif self.advances:
            # A trainer that resumes, or opens the dataset anew, must not read epoch 0 again.
            self.following = max(self.following, caller.epochs_done)
        start = self.next_start
        self.following, self.request = start["epoch"] + self.advances, None
        return start


class PassRecord:
    """Holds the epoch and resume position of a training dataset that only one process reads."""

    def __init__(self, passes: Passes) -> None:
        self._passes = passes

    @contextmanager
    def opened(self) -> Iterator[Passes]:
        yield self._passes
