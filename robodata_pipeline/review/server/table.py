"""Sorts, filters and pages the rows, so that the browser never holds more than it shows."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import compress
from operator import attrgetter
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field

from robodata_pipeline.ingest.edits import EpisodeEdits
from robodata_pipeline.review.episodes import choose_rows
from robodata_pipeline.review.rows import Row, worst_first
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

    show: Literal["all", "flagged", "edited", "bad", "left_out"] = "all"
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

    def __init__(self, rows: Iterable[Row]) -> None:
        self._rows = list(rows)
        self.by_number = {row.episode: row for row in self._rows}
        self._summary = _summary(self._rows)
        self._sorted = lru_cache(4)(self._sort)

    def describe(self, forecast: Forecast) -> dict[str, Any]:
        """Returns how many episodes each review table filter matches, and the columns to show."""
        shows = {"all": len(self._rows), "edited": len(forecast.edits.records())}
        for show, test in _SHOWS.items():
            gained = sum(test(row) - test(self.by_number[at]) for at, row in forecast.rows.items())
            shows[show] = self._summary["shows"][show] + gained
        return self._summary | {"shows": shows}

    def page(self, query: Query, forecast: Forecast) -> tuple[list[Row], int, int]:
        """Returns one page of the episode table, its first row's index, and the match count."""
        rows = self.matching(query, forecast)
        position = min(query.offset, max(len(rows) - 1, 0))
        if query.around is not None:
            position = next((at for at, row in enumerate(rows) if row.episode == query.around), 0)
        offset = position - position % query.limit
        return rows[offset : offset + query.limit], offset, len(rows)

    def matching(self, query: Query, forecast: Forecast) -> list[Row]:
        """Returns all rows of the episode table that pass a query's filters, in its order."""
        rows, edits = self._sorted(query.sort, query.descending), forecast.edits
        if forecast.rows:  # they keep their places, so that an edit moves nothing
            rows = [forecast.rows.get(row.episode, row) for row in rows]
        if query.where.strip():  # first, since a subquery in it ranges over all episodes
            rows = list(compress(rows, choose_rows(query.where, rows).kept))
        if query.show == "edited":
            edited = set(map(int, edits.records()))
            rows = [row for row in rows if row.episode in edited]
        elif query.show != "all":
            rows = list(filter(_SHOWS[query.show], rows))
        if query.kind:
            rows = [row for row in rows if any(flag.kind == query.kind for flag in row.flags)]
        if words := query.search.casefold().split():
            rows = _search(rows, words, edits)
        if query.first is not None:
            ends = [at for at, row in enumerate(rows) if row.episode in (query.first, query.last)]
            rows = rows[ends[0] : ends[-1] + 1] if ends else []
        return rows

    def _sort(self, column: str, descending: bool) -> list[Row]:
        if column == "score":
            return worst_first(self._rows)[:: 1 if descending else -1]
        value = attrgetter(column)
        known = [row for row in self._rows if value(row) is not None]
        unknown = [row for row in self._rows if value(row) is None]
        return sorted(known, key=value, reverse=descending) + unknown


def _summary(rows: list[Row]) -> dict[str, Any]:
    kinds = Counter(kind for row in rows for kind in {flag.kind for flag in row.flags})
    return {
        "shows": {show: sum(map(test, rows)) for show, test in _SHOWS.items()},
        "kinds": dict(sorted(kinds.items())),
        "measures": [name for at, name in enumerate(Row._fields) if any(row[at] for row in rows)],
        "has_names": any(row.name not in (row.label, row.handle) for row in rows),
    }


def _search(rows: list[Row], words: list[str], edits: EpisodeEdits) -> list[Row]:
    """Returns the rows of the review table whose text contains all the search words.

    If the search is just a number, the episode with that number comes first.
    """

    def matches(row: Row) -> bool:
        texts = row.label, row.status, row.reason, row.instruction
        added = edits.of(row.episode).instruction or "", *(flag.message for flag in row.flags)
        text = " ".join([*texts, *added]).casefold()
        return all(word in text for word in words)

    return sorted(filter(matches, rows), key=lambda row: [str(row.episode)] != words)
