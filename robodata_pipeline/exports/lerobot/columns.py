"""Decides where in a LeRobot dataset each of the source's columns goes, and under which name."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from robodata_pipeline.core import limits
from robodata_pipeline.core.columns import LANGUAGE, LANGUAGE_EVENTS, LANGUAGE_PERSISTENT, Column
from robodata_pipeline.exports.columns import choose_columns, column_omissions, free_name
from robodata_pipeline.format.manifest import ACTION, STATE
from robodata_pipeline.ingest.catalog import Catalog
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
    """The columns that a LeRobot export keeps, and warnings of those that it cannot."""

    columns: ExportedColumns
    # By episode number, the texts of the source's task numbers that its annotations use.
    annotations: Mapping[int, Mapping[int, str]]
    # The texts that the tasks file starts with, so that annotations keep the source's numbers.
    first_tasks: Sequence[str]
    warnings: Sequence[str]  # of the columns that are left out, or kept in part


def plan_columns(
    catalog: Catalog, reader: EpisodeReader, chosen: Sequence[str] | None, cameras: Collection[str]
) -> ColumnPlan:
    """Decides which columns a LeRobot export keeps, and under which names.

    `chosen` has the keys that the user asked for, or None for all. `cameras` has the videos'
    feature names.
    """
    wanted, left_out = _choose(catalog, chosen)
    warnings = [*column_omissions(catalog, wanted, left_out, "lerobot")]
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
    return ColumnPlan(exported, annotations, [text for _, text in listed], warnings)


def _choose(
    catalog: Catalog, chosen: Sequence[str] | None
) -> tuple[dict[str, Column], dict[str, str]]:
    """Returns the requested columns that a LeRobot dataset can hold, and reasons for the rest.

    Each reason says why that column must be left out.
    """
    described = catalog.columns.described
    if chosen and {SUBTASK, SUBTASK_INDEX} & set(chosen) and _has_numbered_subtasks(described):
        chosen = [*chosen, SUBTASK, SUBTASK_INDEX]  # the numbers mean nothing without their texts
    wanted, reasons = choose_columns(catalog, chosen, "lerobot", _why_unfit)
    if SUBTASK in wanted and SUBTASK_INDEX in reasons and SUBTASK_INDEX in described:
        wanted[SUBTASK_INDEX] = Column("int64")  # it is made anew from the texts
        del reasons[SUBTASK_INDEX]
    for key in wanted.keys() & {LANGUAGE_PERSISTENT, LANGUAGE_EVENTS}:
        wanted[key] = Column(LANGUAGE)  # lerobot goes by the name, also where a transform added it
    return wanted, reasons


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
