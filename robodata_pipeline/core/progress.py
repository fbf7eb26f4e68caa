"""Lets long work report its progress, without knowing who listens."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

Advance = Callable[[int], object]

Job = TypeVar("Job")
Result = TypeVar("Result")


class Progress:
    """A progress reporter that shows nothing, and is the base of the terminal's and Dagster's."""

    @contextmanager
    def task(self, label: str, total: int, unit: str) -> Iterator[Advance]:
        """Starts a progress bar of `total` units, and gives the function that advances it."""
        yield lambda done: None

    def note(self, message: str) -> None:
        pass

    def meter(self, label: str, unit: str, size: Callable[[Any], int] = lambda job: 1) -> "Meter":
        """Returns a progress bar for jobs. `size` says how many units each job is."""
        return Meter(self, label, unit, size)


class Meter(NamedTuple):
    """A progress bar that advances as jobs finish."""

    progress: Progress
    label: str
    unit: str
    size: Callable[[Any], int]

    def follow(
        self, jobs: Iterable[Job], results: Iterable[tuple[Job, Result]]
    ) -> Iterator[tuple[Job, Result]]:
        """Yields each finished job with its result, and advances the progress bar by its size."""
        with self.progress.task(self.label, sum(map(self.size, jobs)), self.unit) as advance:
            for job, result in results:
                yield job, result
                advance(self.size(job))
