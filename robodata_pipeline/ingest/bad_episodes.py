"""How many bad episodes a dataset may have, and what is said of them."""

from collections import Counter
from collections.abc import Sequence

from robodata_pipeline.core.errors import RobodataError, counted
from robodata_pipeline.core.source import FAILED, EpisodeRef
from robodata_pipeline.ingest.selection import label

MOST_LISTED = 200


def other_widths(own: tuple[int, ...], usual: tuple[int, ...]) -> str:
    return (
        f"it has {own[0]} state and {own[1]} action dimensions "
        f"where the rest have {usual[0]} and {usual[1]}"
    )


def commonest(values: list[tuple[int, ...]]) -> tuple[int, ...]:
    return Counter(values).most_common(1)[0][0] if values else ()


def set_failed_aside(faults: dict[int, str], episodes: int) -> list[int]:
    """Takes the failed demonstrations out of `faults`, and returns their numbers."""
    failed = [number for number, fault in faults.items() if fault == FAILED]
    if len(failed) == episodes:
        raise RobodataError(
            f"the source marks every episode as failed ({episodes:,} in all). "
            "To train on failures, set `episodes: {failed: keep}` (or --failed keep)."
        )
    for number in failed:
        del faults[number]
    return sorted(failed)


def fraction_that_allows(bad: int, episodes: int) -> float:
    return -(-bad * 1000 // episodes) / 1000


def enforce_limit(episodes: Sequence[EpisodeRef], faults: dict[int, str], allowed: float) -> None:
    if len(faults) < len(episodes) and len(faults) / len(episodes) <= allowed:
        return
    lines = [f"  {label(e)}: {faults[e.number]}" for e in episodes if e.number in faults]
    if len(lines) > MOST_LISTED:
        lines[MOST_LISTED:] = [f"  and {len(lines) - MOST_LISTED:,} more"]
    remedy = "Mend or fetch their files"
    if len(faults) < len(episodes):
        enough = fraction_that_allows(len(faults), len(episodes))
        remedy += (
            f", exclude them, or raise max_bad_fraction from {allowed:g} to {enough:g} to skip them"
        )
    verb = "is" if len(faults) == 1 else "are"
    heading = f"{len(faults):,} of {counted(len(episodes), 'episode')} {verb} bad:"
    raise RobodataError("\n".join([heading, *lines, f"{remedy}."]))
