"""How long work tells of itself, without knowing who listens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], object]


class Progress:
    """Reports nothing. The terminal and the Dagster log each have a subclass."""

    @contextmanager
    def task(self, label: str, total: int, unit: str) -> Iterator[Advance]:
        yield lambda done: None

    def note(self, message: str) -> None:
        pass
