"""Settles which episodes are in: the rules that compare an episode with the rest."""

from collections import Counter
from collections.abc import Sequence

from robodata_pipeline.config import DatasetConfig
from robodata_pipeline.episode import Episode, Source
from robodata_pipeline.errors import RobodataError, counted
from robodata_pipeline.stages.examine import Finding

MOST_LISTED = 200


def find_faults(
    source: Source, config: DatasetConfig, examined: Sequence[tuple[Episode, Finding]]
) -> dict[int, str]:
    """Why each bad episode is bad, by its number."""
    sound = [finding for _, finding in examined if not finding.fault]
    widths = _commonest([(finding.state_width, finding.action_width) for finding in sound])
    sizes = {
        index: _commonest([tuple(size) for finding in sound for size in finding.image_sizes[index]])
        for index, camera in enumerate(source.cameras)
        if camera.one_size
    }

    def fault_of(episode: Episode, finding: Finding) -> str | None:
        if finding.fault:
            return finding.fault
        if (finding.state_width, finding.action_width) != widths:
            return other_widths((finding.state_width, finding.action_width), widths)
        for index, usual in sizes.items():
            for height, width in finding.image_sizes[index]:
                if (height, width) != usual:
                    return (
                        f"its {source.cameras[index].key} is {width}x{height} where the rest are "
                        f"{usual[1]}x{usual[0]} (`image: {{size: ...}}` brings all to one size)"
                    )
        for task in finding.tasks if episode.tasks and not config.prompts else ():
            if task not in episode.tasks:
                return f"its task {task} is not in the source's list of tasks"
        return None

    faults = ((episode.number, fault_of(episode, finding)) for episode, finding in examined)
    return {number: fault for number, fault in faults if fault}


def other_widths(own: tuple[int, ...], usual: tuple[int, ...]) -> str:
    return (
        f"it has {own[0]} state and {own[1]} action dimensions "
        f"where the rest have {usual[0]} and {usual[1]}"
    )


def _commonest(values: list[tuple[int, ...]]) -> tuple[int, ...]:
    return Counter(values).most_common(1)[0][0] if values else ()


def enforce_limit(episodes: Sequence[Episode], faults: dict[int, str], allowed: float) -> None:
    if len(faults) < len(episodes) and len(faults) / len(episodes) <= allowed:
        return
    lines = [f"  {label(e)}: {faults[e.number]}" for e in episodes if e.number in faults]
    if len(lines) > MOST_LISTED:
        lines[MOST_LISTED:] = [f"  and {len(lines) - MOST_LISTED:,} more"]
    remedy = "Mend or fetch their files"
    if len(faults) < len(episodes):
        enough = -(-len(faults) * 1000 // len(episodes)) / 1000
        remedy += (
            f", exclude them, or raise max_bad_fraction from {allowed:g} to {enough:g} to skip them"
        )
    verb = "is" if len(faults) == 1 else "are"
    heading = f"{len(faults):,} of {counted(len(episodes), 'episode')} {verb} bad:"
    raise RobodataError("\n".join([heading, *lines, f"{remedy}."]))


def label(episode: Episode) -> str:
    plain = f"episode {episode.number}"
    return plain if episode.identity == plain else f"{plain} ({episode.identity})"
