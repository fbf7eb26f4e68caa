"""Which epoch a pass over the dataset reads.

A DataLoader's workers each hold a copy of the dataset, and start and finish at their own pace.
So the first of them to start settles the epoch, in a record that all of them share.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

State = Mapping[str, Any]  # as `Dataset.state_dict` gives it, or an epoch alone


class Worker(NamedTuple):
    number: int
    total: int
    group: tuple[int, ...] = ()  # the same for all the workers of one pass


@dataclass
class Passes:
    """The latest pass, and what is known of the next."""

    number: int = 0
    start: State = field(default_factory=lambda: {"epoch": 0})  # where the latest pass began
    was_requested: bool = False
    has_ended: bool = False
    workers: list[Worker] = field(default_factory=list)  # those that have begun it
    request: State | None = None  # from `set_epoch` or `load_state_dict`, for the next pass

    @property
    def next_start(self) -> State:
        if self.request is None:
            return {"epoch": self.start["epoch"] + self.has_ended}
        return {"epoch": self.request["epoch"] + 1} if self.request.get("ended") else self.request

    def begin(self, worker: Worker | None, restored: State | None) -> State:
        """Where this process starts. `restored` is its own part of a StatefulDataLoader's state."""
        if not (worker and self._awaits(worker)):
            self.was_requested = self.request is not None
            if restored and not self.was_requested:
                self.start = {"epoch": restored["epoch"]}
            else:
                self.start = self.next_start
            self.number += 1
            self.has_ended, self.workers, self.request = False, [], None
        if worker:
            self.workers.append(worker)
        return restored if restored and restored["epoch"] == self.start["epoch"] else self.start

    def end(self, number: int) -> None:
        """One worker stands for all: their shares are equal, and are read in turn."""
        if number == self.number:
            self.has_ended = True

    def _awaits(self, worker: Worker) -> bool:
        is_sibling = any((w.total, w.group) == (worker.total, worker.group) for w in self.workers)
        return is_sibling and worker not in self.workers


class PassRecord:
    """Holds the passes of a dataset that only one process reads."""

    def __init__(self, passes: Passes) -> None:
        self._passes = passes

    @contextmanager
    def opened(self) -> Iterator[Passes]:
        yield self._passes
