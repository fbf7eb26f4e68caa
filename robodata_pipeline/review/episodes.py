"""Gives every episode of a source its row, whether it is packed or not."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median_low

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.columns import Tag, joined_tags
from robodata_pipeline.core.errors import counted, some_of
from robodata_pipeline.core.records import Records
from robodata_pipeline.core.source import EpisodeRef, SourceIndex
from robodata_pipeline.core.steps import FailedEpisode
from robodata_pipeline.format.where import Chosen, choose_where
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.edits import EpisodeEdits
from robodata_pipeline.ingest.plan import Plan
from robodata_pipeline.ingest.selection import is_held_out
from robodata_pipeline.ingest.validation import RuledOut
from robodata_pipeline.review.measures.stage import instruction_of, measure_episodes
from robodata_pipeline.review.rows import MEASURES, FlagKind, Row, Status, worst_first

IDLE_WORTH_A_NOTE = 0.01
DROPPED_BY_EDIT: tuple[Status, str] = "dropped", "an edit drops it"
DROPPED_BY_TRANSFORM: tuple[Status, str] = "dropped", "a transform drops it"
LEFT_OUT_BY_WHERE: tuple[Status, str] = "excluded", "`where` leaves it out"


@dataclass(frozen=True)
class Review:
    """The measures, flags and status of every episode of a dataset, packed or not."""

    name: str  # of the dataset
    rows: Sequence[Row]  # one for every episode of the source, in its order

    @cached_property
    def packed(self) -> Sequence[Row]:
        if not self.left_out:
            return self.rows
        return Records(Row, (row for row in self.rows if row.is_packed))

    @cached_property
    def flagged(self) -> list[Row]:
        """Returns a dataset's usable episodes that are flagged as unusual, worst first."""
        return worst_first(row for row in self.packed if row.flags)

    @cached_property
    def left_out(self) -> Counter[Status]:
        return Counter(row.status for row in self.rows if not row.is_packed)

    @cached_property
    def idle_share(self) -> float:
        """Returns the share of a dataset's steps in which the robot stands still."""
        idle = sum(
            n or 0 for row in self.packed for n in (row.idle_start, row.idle_end, row.pauses)
        )
        return idle / (sum(row.length or 0 for row in self.packed) or 1)

    def findings(self, kinds: Collection[FlagKind]) -> list[str]:
        """Returns one line for each quality flag of these kinds: its episode and its message."""
        return [
            f"{row.label}: {flag.message}"
            for row in self.flagged
            for flag in row.flags
            if flag.kind in kinds
        ]

    @property
    def overview(self) -> str:
        """Sums up a review, as in "3 of 100 episodes are flagged (2 idle_start, 1 jump)"."""
        if not self.packed:
            return "no episode is left"
        kinds = Counter(kind for row in self.flagged for kind in row.kinds)
        counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
        verb = "is" if 1 in (len(self.flagged), len(self.packed)) else "are"
        text = f"{len(self.flagged):,} of {counted(len(self.packed), 'episode')} {verb} flagged"
        return f"{text} ({counts})" if counts else text

    @property
    def notes(self) -> list[str]:
        """Returns notes on a dataset: episodes left out, idle time, and the state's usual lag."""
        notes = []
        if left_out := self.left_out:
            notes.append(f"Left out: {', '.join(f'{n:,} {why}' for why, n in left_out.items())}.")
        if (idle := self.idle_share) >= IDLE_WORTH_A_NOTE:
            notes.append(f"The robot idles in {idle:.0%} of the steps.")
        lags = [row.lag for row in self.packed if row.lag is not None]
        usual = median_low(lags or [0])
        if 2 * sum(abs(lag - usual) <= 1 for lag in lags) > len(self.packed):
            notes.append(f"The usual lag of the state is {counted(usual, 'step')}.")
        return notes

    @property
    def warnings(self) -> list[str]:
        """Returns warnings about faulty cameras and duplicate episodes, for the manifest.

        Unlike other quality flags, these are faults of the recording and not of how the robot
        moved.
        """
        cameras, duplicates = defaultdict(set), []
        left_out = {row.episode for row in self.rows if not row.is_packed}
        for row in self.flagged:
            for flag in row.flags:
                if flag.camera:
                    cameras[flag.camera, flag.kind].add(row.handle)
                elif flag.kind == "duplicate" and flag.other not in left_out:
                    duplicates.append(row.handle)
        of_all = f"of {counted(len(self.packed), 'episode')}"
        found = {f"camera '{key}' is {kind}": cameras[key, kind] for key, kind in sorted(cameras)}
        if duplicates:
            found["the states and actions repeat another episode's"] = set(duplicates)
        return [
            f"{what} in {len(numbers):,} {of_all}: {some_of(sorted(numbers))}"
            for what, numbers in found.items()
        ]


def choose_rows(where: str, rows: Sequence[Row]) -> Chosen:
    """Evaluates an SQL condition over the tags, measures and flags of episodes' review rows."""
    measures = [_RowMeasures(rows, position) for position in range(len(rows))]
    return choose_where(where, [row.tags for row in rows], measures)


class _RowMeasures(Mapping[str, Tag | None]):
    """An episode's review row, seen as the values that an SQL condition can name.

    It looks the row up when asked, since 100,000 rows or dicts at once would take much memory.
    """

    __slots__ = ("_position", "_rows")
    _NAMES = ("episode", "name", "instruction", *MEASURES, "score", "status", "flags")

    def __init__(self, rows: Sequence[Row], position: int) -> None:
        self._rows, self._position = rows, position

    def __getitem__(self, name: str) -> Tag | None:
        row = self._rows[self._position]
        return ", ".join(row.kinds) if name == "flags" else getattr(row, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._NAMES)

    def __len__(self) -> int:
        return len(self._NAMES)


def choose_measured(context: Context, catalog: Catalog) -> Chosen:
    """Returns which of a dataset's usable episodes meet its `where` setting, an SQL filter.

    It first measures the quality of them all, since the filter may use those measures.
    """
    assert context.config.where
    return choose_rows(context.config.where, measure_episodes(context, catalog))


def review_episodes(context: Context, plan: Plan, catalog: Catalog) -> Review:
    """Measures a dataset's usable episodes, flags unusual ones, and lists those left out."""
    rows = measure_episodes(context, catalog.before_where or catalog)
    positions, left_out = {row.episode: at for at, row in enumerate(rows)}, dict[int, Row]()
    for row, is_kept in zip(rows, catalog.chosen.kept if catalog.chosen else (), strict=False):
        if not is_kept:
            status, reason = LEFT_OUT_BY_WHERE
            left_out[row.episode] = row._replace(status=status, reason=reason)
    for accepted in catalog.recorded if catalog.dropped else ():
        if (ref := accepted.episode).number not in positions:
            is_by_edit = plan.edits.of(ref.number).drop
            status, reason = DROPPED_BY_EDIT if is_by_edit else DROPPED_BY_TRANSFORM
            row = Row(
                ref.number,
                ref.name,
                status,
                reason,
                instruction_of(accepted),
                accepted.info.steps,
                tags=accepted.info.tags,
            )
            left_out[ref.number] = row
    faults = {bad.episode: bad.reason for bad in catalog.skipped}

    def row_of(number: int) -> Row | None:
        return left_out.get(number) or (rows[positions[number]] if number in positions else None)

    every_row = with_left_out(plan, RuledOut(faults, catalog.failed), row_of)
    return Review(context.name, Records(Row, every_row))


def with_left_out(
    plan: Plan, ruled_out: RuledOut, row_of: Callable[[int], Row | None] = lambda number: None
) -> Iterator[Row]:
    """Yields a review table row for every episode of the source, including those not packed.

    Where `row_of` has none for its number, an episode gets a row that says why it is left out.
    """
    reasons = _Reasons({planned.number for planned in plan.episodes}, plan.edits, ruled_out)
    for ref in plan.source.episodes:
        yield row_of(ref.number) or _listed_row(ref, *reasons.of(ref) or DROPPED_BY_TRANSFORM)


def listed_rows(
    source: SourceIndex,
    selected: Collection[int],
    edits: EpisodeEdits,
    ruled_out: RuledOut,
    config: DatasetConfig,
) -> Iterator[Row]:
    """Yields a review table row for every episode, from the source's listing and the edits.

    No episode is read, so the rows have no measure but their length.
    """
    reasons = _Reasons(selected, edits, ruled_out)
    for ref in source.episodes:
        row = _listed_row(ref, *reasons.of(ref) or (split_of(ref, config), ""))
        if row.is_packed and ref.number in edits.keys:
            edit = edits.of(ref.number)
            length = row.length and len(range(row.length)[slice(*edit.keep or [None])])
            row = row._replace(length=length, instruction=edit.instruction or row.instruction)
        yield row


def split_of(ref: EpisodeRef, config: DatasetConfig) -> Status:
    """Returns the split that an episode joins if it is packed: train or validation."""
    held_out = is_held_out(ref, config.validation_fraction, config.validation_seed)
    return "validation" if held_out else "train"


class _Reasons:
    """Says why an episode is left out of a dataset by its settings, its source or an edit."""

    def __init__(self, selected: Collection[int], edits: EpisodeEdits, ruled_out: RuledOut) -> None:
        self._selected, self._dropped = selected, edits.dropped()
        self._failed, self._faults = set(ruled_out.failed), ruled_out.faults

    def of(self, ref: EpisodeRef) -> tuple[Status, str] | None:
        if ref.number not in self._selected:
            return "excluded", "`episodes` leaves it out"
        if ref.number in self._failed:
            return "failed", str(FailedEpisode())
        if ref.number in self._dropped:
            return DROPPED_BY_EDIT
        return ("bad", self._faults[ref.number]) if ref.number in self._faults else None


def _listed_row(ref: EpisodeRef, status: Status, reason: str) -> Row:
    """Returns an episode's review table row with what the source's listing says of it."""
    instruction = ref.instruction or " / ".join(ref.listed_tasks)
    tags = joined_tags(ref.tags, ref.labels.tags)
    return Row(ref.number, ref.name, status, reason, instruction, ref.listed_steps, tags=tags)
