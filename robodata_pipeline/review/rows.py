"""Defines an episode's row, as the terminal, the report and the review page show it."""

from collections.abc import Iterable, Mapping, Sequence
from heapq import nsmallest
from typing import Any, Literal, NamedTuple

from robodata_pipeline.core.columns import Tag
from robodata_pipeline.core.source import handle_of, label_of

Status = Literal["train", "validation", "bad", "excluded", "failed", "dropped"]

FlagKind = Literal[
    "idle_start",
    "idle_end",
    "pause",
    "still",
    "short",
    "long",
    "lag",
    "jerk",
    "jump",
    "stuck",
    "time_gap",
    "black",
    "frozen",
    "blurred",
    "undecodable",
    "duplicate",
]


class Flag(NamedTuple):
    """One way in which an episode stands out from the others of its dataset."""

    kind: FlagKind
    message: str  # follows the episode's label, and names the steps and the dimension
    severity: float  # 1 just earns a flag
    start: int | None = None  # source steps, as in the edits file; None for the whole episode
    stop: int | None = None  # excluded
    feature: Literal["state", "action"] | None = None
    dimension: int | None = None  # after the transforms
    camera: str | None = None  # its key
    other: int | None = None  # the number of the episode that it repeats


class Row(NamedTuple):
    """One episode's row in the review table: its status, quality measures and flags.

    The measures are taken after edits and transforms. They are None where they do not apply, and
    for an episode that is left out of the dataset, unless the `where` condition left it out.
    """

    episode: int
    name: str
    status: Status
    reason: str = ""  # why it is left out
    instruction: str = ""  # several are joined with " / "
    length: int | None = None
    length_ratio: float | None = None  # to the median
    idle_start: int | None = None
    idle_end: int | None = None
    pauses: int | None = None  # idle steps between those two
    lag: int | None = None  # of the state behind the action
    smoothness: float | None = None  # the spectral arc length; nearer to 0 is smoother
    smoothness_rank: float | None = None  # the share of its peers that are at least as smooth
    jerk: float | None = None  # in its roughest dimension, as a multiple of the usual
    jump: float | None = None  # the largest abrupt one, as a share of its dimension's range
    stuck: int | None = None  # the longest stretch in which a state dimension is flagged so
    missing_steps: int | None = None  # by the gaps in the source's timestamps
    black: int | None = None  # these three count the frames of the worst camera
    frozen: int | None = None
    blurred: int | None = None
    duplicate_of: int | None = None
    score: float = 0  # 0 without flags; higher is worse
    flags: Sequence[Flag] = ()  # worst first
    tags: Mapping[str, Tag] = {}

    @property
    def is_packed(self) -> bool:
        return self.status in ("train", "validation")

    @property
    def label(self) -> str:
        return label_of(self.episode, self.name)

    @property
    def handle(self) -> int | str:
        return handle_of(self.episode, self.name)

    @property
    def kinds(self) -> list[FlagKind]:
        return list(dict.fromkeys(flag.kind for flag in self.flags))

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {"flags": [flag._asdict() for flag in self.flags]}


MEASURES = Row._fields[Row._fields.index("length") : Row._fields.index("score")]


def rank(row: Row) -> tuple[bool, bool, float]:
    """Returns an episode's sort key for review: bad, flagged by score, unflagged, then left out."""
    return row.status != "bad", not row.is_packed, -row.score


def worst_first(rows: Iterable[Row], most: int | None = None) -> list[Row]:
    """Sorts episodes for review, the worst first. With `most`, only so many are kept."""
    return sorted(rows, key=rank) if most is None else nsmallest(most, rows, key=rank)


def steps_text(start: int, stop: int) -> str:
    """Formats a range of steps whose stop is excluded, as "step 3" or "steps 3 to 7"."""
    return f"step {start}" if stop == start + 1 else f"steps {start} to {stop - 1}"
