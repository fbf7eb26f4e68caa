"""Settles which episodes are in: compares each with the rest, and limits how many may be bad."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.errors import RobodataError, counted, first_lines
from robodata_pipeline.core.source import EpisodeRef, SourceIndex
from robodata_pipeline.core.steps import NO_TASK
from robodata_pipeline.ingest.info import EpisodeInfo
from robodata_pipeline.ingest.selection import label

MOST_LISTED = 200

Loaded = Sequence[tuple[EpisodeRef, EpisodeInfo]]


class RuledOut(NamedTuple):
    """The episodes that a build leaves out because they are bad or marked as failed."""

    faults: dict[int, str]  # why each bad episode is bad, by its number
    failed: list[int]  # those that the source marks as failed

    @property
    def numbers(self) -> set[int]:
        return {*self.faults, *self.failed}


def validate(
    source: SourceIndex, config: DatasetConfig, loaded: Loaded, dropped: Collection[int] = ()
) -> RuledOut:
    """Returns a dataset's bad and failed episodes, and raises if too few others are left.

    Episodes that the user's edits have `dropped` do not count towards the limit on bad ones.
    """
    ruled_out = rule_out(source, config, loaded)
    if len(ruled_out.failed) == len(loaded):
        raise RobodataError(
            f"the source marks every episode as failed ({len(loaded):,} in all). "
            "To train on failures, set `episodes: {failed: keep}` (or --failed keep)."
        )
    wanted = [(episode, info) for episode, info in loaded if episode.number not in dropped]
    meant = [episode for episode, info in wanted if not info.failed]
    if doubt := doubt_about_failures(source, config, len(wanted) - len(meant), len(wanted)):
        raise RobodataError(doubt)
    if not meant:
        raise RobodataError("the edits drop every episode. Keep at least one.")
    faults = {number: fault for number, fault in ruled_out.faults.items() if number not in dropped}
    enforce_limit(meant, faults, config.max_bad_fraction)
    return ruled_out


def doubt_about_failures(
    source: SourceIndex, config: DatasetConfig, failed: int, episodes: int
) -> str | None:
    """Returns a question for the user if most episodes would be left out as failed, else None."""
    if not source.infers_failure or config.episodes.failed or 2 * failed <= episodes:
        return None
    return (
        f"{failed:,} of {counted(episodes, 'episode')} never set the flag for success that others "
        "set. If they failed, set `episodes: {failed: drop}` (or --failed drop). If they were only "
        "left unmarked, set `failed: keep`."
    )


def rule_out(source: SourceIndex, config: DatasetConfig, loaded: Loaded) -> RuledOut:
    """Returns why each bad episode is unusable, and the numbers of those marked as failed.

    An episode is bad if it is unreadable, unlike the rest in shape, or has a missing or
    contradictory task.
    """
    sound = [info for _, info in loaded if info.is_sound]
    widths = commonest([info.widths for info in sound])
    sizes = {
        index: commonest([tuple(size) for info in sound for size in info.image_sizes[index]])
        for index, camera in enumerate(source.cameras)
        if camera.one_size and config.shards
    }

    def fault_of(episode: EpisodeRef, info: EpisodeInfo) -> str | None:
        if not info.is_sound:
            return info.fault
        if info.widths != widths:
            return (
                f"it has {info.state_width} state and {info.action_width} action dimensions "
                f"where the rest have {widths[0]} and {widths[1]}"
            )
        for index, usual in sizes.items():
            for height, width in info.image_sizes[index]:
                if (height, width) != usual:
                    return (
                        f"its {source.cameras[index].key} is {width}x{height} where the rest are "
                        f"{usual[1]}x{usual[0]} (`image: {{size: ...}}` brings all to one size)"
                    )
        for task in info.tasks if episode.tasks and config.uses_source_instructions else ():
            if episode.text_of(task, info.texts) is None:
                if task == NO_TASK:
                    return "its table has no task_index, and the listing gives it no single task"
                return f"its task {task} is not in the source's list of tasks"
        if episode.listed_tasks and info.tasks and config.uses_source_instructions:
            texts = [episode.text_of(task, info.texts) for task in info.tasks]
            if set(texts).isdisjoint(episode.listed_tasks):
                return (
                    f"its task is {texts[0]!r} by its table, but {episode.listed_tasks[0]!r} by "
                    "the listing. Mend the one that is wrong, or set `prompts`"
                )
        return None

    found = {episode.number: fault_of(episode, info) for episode, info in loaded}
    faults = {number: fault for number, fault in found.items() if fault}
    return RuledOut(faults, sorted(episode.number for episode, info in loaded if info.failed))


def commonest(values: list[tuple[int, ...]]) -> tuple[int, ...]:
    return Counter(values).most_common(1)[0][0] if values else ()


def fraction_that_allows(bad: int, episodes: int) -> float:
    """Returns the share of bad episodes, rounded up to three decimals for `max_bad_fraction`."""
    return -(-bad * 1000 // episodes) / 1000


def enforce_limit(episodes: Sequence[EpisodeRef], faults: dict[int, str], allowed: float) -> None:
    """Raises an error that lists the bad episodes, if all are bad or over the `allowed` share."""
    if len(faults) < len(episodes) and len(faults) / len(episodes) <= allowed:
        return
    lines = [f"  {label(e)}: {faults[e.number]}" for e in episodes if e.number in faults]
    remedy = "Mend or fetch their files"
    if len(faults) < len(episodes):
        enough = fraction_that_allows(len(faults), len(episodes))
        remedy += (
            f", exclude them, or raise max_bad_fraction from {allowed:g} to {enough:g} to skip them"
        )
    verb = "is" if len(faults) == 1 else "are"
    heading = f"{len(faults):,} of {counted(len(episodes), 'episode')} {verb} bad:"
    raise RobodataError("\n".join([heading, *first_lines(lines, MOST_LISTED), f"{remedy}."]))
