"""Saves memory on per-episode records, such as summaries, for datasets of a million episodes.

Most values repeat from one episode to the next, so each is stored once and shared between records.
Nothing may change such a value in place.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields
from functools import cache, partial
from itertools import chain, islice
from operator import attrgetter
from typing import Any, TypeVar, overload

T = TypeVar("T")
Record = TypeVar("Record", bound=tuple[Any, ...])

# For each field of some records: its distinct values, and which of them each record has.
Page = list[tuple[list[Any], bytes]]

_PAGE_RECORDS = 256  # so that one byte can number a field's values
_MOST_SHARED = 10_000


class Slotted:
    """A base for dataclasses with `slots=True`, which pickles them as their fields' values.

    Python's own way looks the fields up anew for each instance, and takes several times as long.
    """

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        kind: type = type(self)
        return kind, _values_getter(kind)(self)


@cache
def _values_getter(kind: type) -> Callable[[Slotted], tuple[Any, ...]]:
    return attrgetter(*(field.name for field in fields(kind)))


class Sharing:
    """Saves memory by returning one shared object for equal lists or dicts, like `sys.intern`.

    Values are compared by `repr`, so it must show all of them. That of a NumPy array does not.
    """

    def __init__(self) -> None:
        self._seen: dict[str, Any] = {}

    def __call__(self, value: T) -> T:
        if len(self._seen) == _MOST_SHARED:  # so many distinct values are not worth keeping
            self._seen.clear()
        earlier: T = self._seen.setdefault(repr(value), value)
        return earlier


class Records(Sequence[Record]):
    """A read-only list of named tuples that saves memory by storing repeated values only once.

    Values are compared by `repr`, so it must show all of them. That of a NumPy array does not.
    """

    def __init__(self, kind: type[Record], records: Iterable[Record]) -> None:
        self._make = partial(tuple.__new__, kind)
        self._pages = list(pages_of(records))
        self._length = sum(len(page[0][1]) for page in self._pages)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Record]:
        return map(self._make, chain.from_iterable(map(records_in, self._pages)))

    @overload
    def __getitem__(self, index: int) -> Record: ...

    @overload
    def __getitem__(self, index: slice) -> list[Record]: ...

    def __getitem__(self, index: int | slice) -> Record | list[Record]:
        chosen = range(self._length)[index]
        if isinstance(chosen, range):
            return [self[at] for at in chosen]
        page, at = divmod(chosen, _PAGE_RECORDS)
        return self._make([values[codes[at]] for values, codes in self._pages[page]])


def pages_of(records: Iterable[Sequence[Any]]) -> Iterator[Page]:
    """Compresses tuples, 256 at a time, into each field's distinct values and indices to them."""
    remaining = iter(records)
    while batch := list(islice(remaining, _PAGE_RECORDS)):
        yield [_distinct_values(field) for field in zip(*batch, strict=True)]


def records_in(page: Page) -> Iterator[tuple[Any, ...]]:
    """Rebuilds tuples from each field's distinct values and the indices to them."""
    return zip(*(map(values.__getitem__, codes) for values, codes in page), strict=True)


def _distinct_values(field: Sequence[Any]) -> tuple[list[Any], bytes]:
    texts = list(map(repr, field))  # lists cannot be hashed, and 1, 1.0 and True must stay apart
    by_text = dict(zip(texts, field, strict=True))
    codes = {text: code for code, text in enumerate(by_text)}
    return list(by_text.values()), bytes(map(codes.__getitem__, texts))
