"""Cuts work into batches, or picks a part of it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def batched(
    items: Iterable[T],
    weight: Callable[[T], float],
    enough: float,
    kind: Callable[[T], object] = lambda item: None,
) -> Iterator[list[T]]:
    """Splits items, in order, into lists whose total `weight` just reaches `enough`.

    A list also ends early where the function `kind` gives another result for the next item.
    """
    batch: list[T] = []
    load, kind_of_batch = 0.0, None
    for item in items:
        if batch and (load >= enough or kind(item) != kind_of_batch):
            yield batch
            batch, load = [], 0
        if not batch:
            kind_of_batch = kind(item)
        batch.append(item)
        load += weight(item)
    if batch:
        yield batch


def slices(weights: list[int], enough: float) -> Iterator[slice]:
    """Yields slices that split a list into batches, each ending once `weights` sum to `enough`."""
    for batch in batched(range(len(weights)), weights.__getitem__, enough):
        yield slice(batch[0], batch[-1] + 1)


def evenly_spread(items: Sequence[T], count: int) -> list[T]:
    """Picks up to `count` of the items, evenly from first to last."""
    if len(items) <= count:
        return list(items)
    return [items[at * (len(items) - 1) // (count - 1)] for at in range(count)]
