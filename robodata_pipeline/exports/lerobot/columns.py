"""Decides where in a LeRobot dataset each of the source's columns goes, and under which name."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from robodata_pipeline.core import limits
from robodata_pipeline.core.columns import LANGUAGE, LANGUAGE_EVENTS, LANGUAGE_PERSISTENT, Column
from robodata_pipeline.core.errors import RobodataError, did_you_mean, some_of
from robodata_pipeline.format.manifest import ACTION, STATE
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.columns import settle_columns
from robodata_pipeline.ingest.reader import EpisodeReader

COUNTERS = ("frame_index", "episode_index", "index", "task_index")
SUBTASK, SUBTASK_INDEX = "subtask", "subtask_index"
ANNOTATION = "annotation."  # GR00T's columns that hold numbers of the tasks file
NO_SUBTASK = -1

_OWN_NAMES = (STATE, ACTION, "timestamp", "task", *COUNTERS)
_MOST_AXES = 5  # that lerobot has an array type for
_MOST_SUBTASKS = 100_000


@dataclass(frozen=True)
class ExportedColumn:
    """The key and type of a source column, such as a reward, that a LeRobot export keeps."""

    key: str  # in `Episode.columns`
    column: Column
    indexes_tasks: bool = False


@dataclass(frozen=True)
class ExportedColumns:
    """Describes the extra columns that a LeRobot export holds besides the standard ones.

    They are other columns of the source, per-step scores, and subtask texts with their numbers.
    """

    features: dict[str, ExportedColumn] = field(
        default_factory=dict
    )  # by their names in the export
    scores: dict[str, dict[str, ExportedColumn]] = field(
        default_factory=dict
    )  # by score and signal
    subtasks: dict[str, int] = field(default_factory=dict)  # the number of each text


@dataclass(frozen=True)
class ColumnPlan:
    """The columns that a LeRobot export keeps, and why it leaves out each of the others."""

    columns: ExportedColumns
    # By episode number, the texts of the source's task numbers that its annotations use.
    annotations: Mapping[int, Mapping[int, str]]
    # The texts that the tasks file starts with, so that annotations keep the source's numbers.
    first_tasks: Sequence[str]
    left_out: Mapping[str, str]  # why each column that cannot be kept is not
    gaps: Mapping[str, str]  # for the texts and scores that only some episodes have: which do not

    def warnings(self) -> Iterator[str]:
        """Yields warnings of each column that a LeRobot export leaves out, or keeps in part."""
        for reason in dict.fromkeys(self.left_out.values()):
            keys = [f"'{key}'" for key, own in self.left_out.items() if own == reason]
            which = "which" if len(keys) == 1 else "each of which"
            yield f"the lerobot export leaves out {', '.join(keys)}, {which} {reason}"
        for key, gap in self.gaps.items():
            yield f"'{key}' {gap}, so the lerobot export has no value of it there"


def plan_columns(
    catalog: Catalog, reader: EpisodeReader, chosen: Sequence[str] | None, cameras: Collection[str]
) -> ColumnPlan:
    """Decides which columns a LeRobot export keeps, and under which names.

    `chosen` has the keys that the user asked for, or None for all. `cameras` has the videos'
    feature names.
    """
    wanted, left_out = _choose(catalog, chosen)
    gaps = {key: gap for key, gap in catalog.columns.lacking.items() if key in wanted}
    annotation_keys, annotations = _read_annotations(catalog, reader, wanted)
    labelled = catalog.episodes[0].episode.labels.columns
    if SUBTASK in labelled and SUBTASK in wanted and wanted[SUBTASK].is_text:
        wanted[LANGUAGE_PERSISTENT] = Column(LANGUAGE)  # where lerobot looks for subtasks
    subtasks = _number_subtasks(catalog, reader) if _has_numbered_subtasks(wanted) else {}
    if subtasks:
        wanted[SUBTASK_INDEX] = Column("int64")
        del wanted[SUBTASK]

    exported, taken = ExportedColumns(subtasks=subtasks), {*_OWN_NAMES, *cameras}
    # Keys that can stay as they are come first, so that a renamed one never takes their name.
    for key in sorted(wanted, key=lambda key: ("/" in key, key)):
        if place := _score_and_signal(key):
            exported.scores.setdefault(place[0], {})[place[1]] = ExportedColumn(key, wanted[key])
        else:
            name = free_name(key.strip("/").replace("/", "."), taken)
            taken.add(name)
            exported.features[name] = ExportedColumn(key, wanted[key], key in annotation_keys)
    listed = sorted(catalog.source.tasks.items()) if annotation_keys else []
    return ColumnPlan(exported, annotations, [text for _, text in listed], left_out, gaps)


def free_name(name: str, taken: Collection[str]) -> str:
    """Returns a column name that is not `taken`, by putting `source.` before `name` as needed."""
    while name in taken:
        name = f"source.{name}"
    return name


def _choose(
    catalog: Catalog, chosen: Sequence[str] | None
) -> tuple[dict[str, Column], dict[str, str]]:
    """Returns the requested columns that a LeRobot dataset can hold, and reasons for the rest.

    Each reason says why that column must be left out.
    """
    source, found = catalog.source, catalog.columns
    unreadable = source.left_out_columns.items()
    reasons = {key: why for key, why in unreadable if key not in found.described}
    types = {accepted.number: accepted.info.column_types for accepted in catalog.recorded}
    read = settle_columns(source.columns, types)
    for key in source.columns:
        if not any(key in keys for keys in (read.described, read.conflicts, found.described)):
            reasons[key] = (
                "could not be read from any episode. To see why, name it in the entry's `columns`"
            )
    reasons |= found.conflicts
    for key, column in found.described.items():
        if reason := _why_unfit(key, column, found.lacking.get(key)):
            reasons[key] = reason
    known = [*found.described, *reasons]
    if chosen is None:  # a key that is the whole state or action is there already
        vectors = source.state.keys, source.action.keys
        chosen = [key for key in known if (key,) not in vectors]
    elif unknown := [key for key in chosen if key not in known]:
        hint = did_you_mean(unknown[0], known) or f" They have: {some_of(known, 50) or 'none'}."
        raise RobodataError(
            f"the lerobot export's `columns` names '{unknown[0]}', which the episodes lack.{hint}"
        )
    elif {SUBTASK, SUBTASK_INDEX} & set(chosen) and _has_numbered_subtasks(found.described):
        chosen = [*chosen, SUBTASK, SUBTASK_INDEX]  # the numbers mean nothing without their texts
    wanted = {key: found.described[key] for key in chosen if key not in reasons}
    if SUBTASK in wanted and SUBTASK_INDEX in reasons and SUBTASK_INDEX in found.described:
        wanted[SUBTASK_INDEX] = Column("int64")  # it is made anew from the texts
        del reasons[SUBTASK_INDEX]
    for key in wanted.keys() & {LANGUAGE_PERSISTENT, LANGUAGE_EVENTS}:
        wanted[key] = Column(LANGUAGE)  # lerobot goes by the name, also where a transform added it
    return wanted, {key: reasons[key] for key in chosen if key in reasons}


def _why_unfit(key: str, column: Column, lacking: str | None) -> str | None:
    """Says why a LeRobot dataset cannot hold a column, if it cannot."""
    is_language = key in (LANGUAGE_PERSISTENT, LANGUAGE_EVENTS)
    if (column.is_text and column.shape) or (is_language and not column.is_text):
        return f"is {column}, where lerobot wants one text for each step"
    if len(column.shape) > _MOST_AXES or not 0 < math.prod(column.shape) <= limits.DIMENSIONS:
        return f"is {column}; up to {limits.DIMENSIONS:,} values on {_MOST_AXES} axes are exported"
    # A text can be empty and a score can skip an episode, but no number stands for "unknown".
    return None if column.is_text or _score_and_signal(key) else lacking


def _score_and_signal(key: str) -> tuple[str, str] | None:
    """Returns NAME and SIGNAL from a column key of the form scores/NAME/SIGNAL, or else None."""
    match key.split("/", 2):
        case ["scores", name, signal] if name[:1].strip(". ") and signal not in ("", *COUNTERS):
            return name, signal
    return None


def _read_annotations(
    catalog: Catalog, reader: EpisodeReader, wanted: Mapping[str, Column]
) -> tuple[set[str], dict[int, dict[int, str]]]:
    """Finds GR00T's annotation columns that hold task numbers, and their texts by episode."""
    keys = {key for key in wanted if key.startswith(ANNOTATION) and "int" in wanted[key].dtype}
    texts = {}
    for accepted in catalog.episodes:
        if not keys:
            return set(), {}
        episode, tasks = reader.read(accepted), accepted.episode.tasks
        used = {key: set(episode.columns[key].ravel().tolist()) for key in keys}
        keys = {key for key in keys if used[key] <= tasks.keys()}
        numbers = sorted({number for key in keys for number in used[key]})
        texts[episode.number] = {number: tasks[number] for number in numbers}
    return keys, texts


def _has_numbered_subtasks(columns: Mapping[str, Column]) -> bool:
    return SUBTASK_INDEX in columns and SUBTASK in columns and columns[SUBTASK].is_text


def _number_subtasks(catalog: Catalog, reader: EpisodeReader) -> dict[str, int]:
    """Numbers subtask texts for a LeRobot export, keeping the source's numbers unless ambiguous."""
    pairs: set[tuple[str, int]] = set()
    for accepted in catalog.episodes:
        columns = reader.read(accepted).columns
        if SUBTASK in columns:
            texts = columns[SUBTASK].tolist()
            numbers = columns.get(SUBTASK_INDEX)
            own = [NO_SUBTASK] * len(texts) if numbers is None else numbers.ravel().tolist()
            steps = zip(texts, own, strict=True)
            pairs.update((text, int(number)) for text, number in steps if text)
    numbered = dict(sorted(pairs))
    is_one_to_one = len(pairs) == len(numbered) == len(set(numbered.values()))
    if not is_one_to_one or not all(0 <= number < _MOST_SUBTASKS for number in numbered.values()):
        numbered = {text: number for number, text in enumerate(numbered)}
    return {"": NO_SUBTASK, **numbered}
