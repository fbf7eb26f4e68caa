"""Sorts, filters and pages the rows, so that the browser never holds more than it shows."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from itertools import compress
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field

from robodata_pipeline.core.records import Records
from robodata_pipeline.ingest.edits import EpisodeEdits
from robodata_pipeline.review.episodes import choose_rows
from robodata_pipeline.review.rows import Row, rank
from robodata_pipeline.review.server.forecast import Forecast

MOST_ROWS = 1000

_SHOWS: dict[str, Callable[[Row], bool]] = {
    "flagged": lambda row: bool(row.flags),
    "bad": lambda row: row.status == "bad",
    "left_out": lambda row: not row.is_packed and row.status != "bad",
}


def _column(name: str) -> str:
    if name not in Row._fields or name in ("flags", "tags"):
        raise ValueError("it should be a column of the table")
    return name


class Query(BaseModel):
    """The filter, order and page that the review page asks of the episodes' table."""

    show: Literal["all", "flagged", "edited", "bad", "left_out", "unseen"] = "all"
    kind: str = ""  # of flag
    search: str = ""
    where: str = ""  # an SQL condition, as in a dataset's entry
    sort: Annotated[str, AfterValidator(_column)] = "score"
    descending: bool = True
    offset: int = Field(0, ge=0)
    limit: int = Field(100, ge=1, le=MOST_ROWS)
    around: int | None = None  # an episode whose page is wanted, in place of `offset`
    # Two episodes, in either order. Only their rows and those between them are wanted.
    first: int | None = None
    last: int | None = None


class EpisodeTable:
    """The review page's table of episodes, which sorts, filters and pages their rows."""

    def __init__(self, rows: Sequence[Row], seen: Callable[[], Iterable[int]]) -> None:
        """`seen` gives the numbers of the episodes that have been watched so far."""
        self._seen = seen
        self._rows = rows  # not as a list, which would take several times the memory
        self.positions = {row.episode: at for at, row in enumerate(rows)}
        self._summary = _summary(rows)
        self._sorted = lru_cache(4)(partial(_sorted_numbers, rows))

    def row(self, number: int) -> Row:
        return self._rows[self.positions[number]]

    def describe(self, forecast: Forecast) -> dict[str, Any]:
        """Returns how many episodes each review table filter matches, and the columns to show."""
        shows = {"all": len(self._rows), "edited": len(forecast.edits.by_number())}
        for show, test in _SHOWS.items():
            gained = sum(test(row) - test(self.row(at)) for at, row in forecast.rows.items())
            shows[show] = self._summary["shows"][show] + gained
        return self._summary | {"shows": shows}

    def page(self, query: Query, forecast: Forecast) -> tuple[list[int], int, int]:
        """Returns the episode numbers on one page of the table, its offset and the match count."""
        numbers = self.matching(query, forecast)
        position = min(query.offset, max(len(numbers) - 1, 0))
        if query.around is not None:
            position = numbers.index(query.around) if query.around in numbers else 0
        offset = position - position % query.limit
        return numbers[offset : offset + query.limit], offset, len(numbers)

    def matching(self, query: Query, forecast: Forecast) -> list[int]:
        """Returns the numbers of the episodes that pass the table's filters, in its order."""
        # The rows are sorted as they were measured, so that an edit moves nothing.
        numbers = self._sorted(query.sort, query.descending)
        if query.show != "all" or query.where or query.kind or query.search:
            passing = {row.episode for row in self._filtered(query, forecast)}
            numbers = [number for number in numbers if number in passing]
            # A search for a number puts that episode first.
            numbers.sort(key=lambda number: str(number) != query.search.strip())
        if query.first is not None:
            ends = [at for at, number in enumerate(numbers) if number in (query.first, query.last)]
            numbers = numbers[ends[0] : ends[-1] + 1] if ends else []
        return numbers

    def _filtered(self, query: Query, forecast: Forecast) -> Iterable[Row]:
        rows: Iterable[Row] = (forecast.rows.get(row.episode, row) for row in self._rows)
        if query.where.strip():  # first, since a subquery in it ranges over all episodes
            rows = Records(Row, rows) if forecast.rows else self._rows
            rows = compress(rows, choose_rows(query.where, rows).kept)
        if query.show == "edited":
            edited = forecast.edits.by_number()
            rows = (row for row in rows if row.episode in edited)
        elif query.show == "unseen":
            seen = set(self._seen())
            rows = (row for row in rows if row.episode not in seen)
        elif query.show != "all":
            rows = filter(_SHOWS[query.show], rows)
        if query.kind:
            rows = (row for row in rows if query.kind in row.kinds)
        if words := query.search.casefold().split():
            rows = (row for row in rows if _has_words(row, words, forecast.edits))
        return rows


def _sorted_numbers(rows: Sequence[Row], column: str, descending: bool) -> list[int]:
    """Sorts episodes' numbers by a column of the review table. Those without a value come last."""
    if column == "episode":  # in the source's order, since a collection's numbers are hashes
        return [row.episode for row in rows][:: -1 if descending else 1]
    if column == "score":
        ranks = {row.episode: rank(row) for row in rows}
        return sorted(ranks, key=ranks.__getitem__)[:: 1 if descending else -1]
    values = {row.episode: getattr(row, column) for row in rows}
    known = [number for number, value in values.items() if value is not None]
    unknown = [number for number, value in values.items() if value is None]
    return sorted(known, key=values.__getitem__, reverse=descending) + unknown


def _summary(rows: Sequence[Row]) -> dict[str, Any]:
    kinds = Counter(kind for row in rows if row.flags for kind in row.kinds)
    filled = {name for row in rows for name in compress(Row._fields, row)}
    return {
        "shows": {show: sum(map(test, rows)) for show, test in _SHOWS.items()},
        "kinds": dict(sorted(kinds.items())),
        "measures": [name for name in Row._fields if name in filled],
        "has_names": any(row.name not in (row.label, row.handle, ".") for row in rows),
    }


def _has_words(row: Row, words: list[str], edits: EpisodeEdits) -> bool:
    """Tells whether the text of an episode's row in the review table has all the search words."""
    texts = row.label, row.status, row.reason, row.instruction
    added = edits.of(row.episode).instruction or "", *(flag.message for flag in row.flags)
    text = " ".join([*texts, *added]).casefold()
    return all(word in text for word in words)
