"""Which of a source's episodes the settings ask for, and for which split."""

import json
import re
from collections.abc import Sequence

from robodata_pipeline.config.dataset import EpisodeSelection
from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.core.hashing import seeded_fraction
from robodata_pipeline.core.source import EpisodeRef, SourceIndex


def select(
    episodes: Sequence[EpisodeRef], wanted: EpisodeSelection
) -> tuple[list[EpisodeRef], list[str]]:
    """The episodes, chosen by number or by name, and warnings."""
    if wanted.include is None and not wanted.exclude:
        return list(episodes), []
    numbers = {name: e.number for e in episodes for name in (e.number, e.name)}
    if absent := [one for one in wanted.include or () if one not in numbers]:
        raise RobodataError(
            f"`episodes.include` names {some_of(absent)}, which the source lacks. "
            f"Its episodes are {some_of([label(episode) for episode in episodes])}."
        )
    # A typing slip like "3, 17" must not pass for the name of an episode that is gone.
    has_names = any(label(episode) != episode.name for episode in episodes)
    for one in wanted.exclude:
        if (
            isinstance(one, str)
            and one not in numbers
            and not (has_names and re.search(r"[^\d\s,.;-]", one))
        ):
            raise RobodataError(
                f"`episodes.exclude` has {one!r}, which is no episode. Write [3, 17]."
            )
    kept = {numbers[one] for one in (numbers if wanted.include is None else wanted.include)}
    kept -= {numbers.get(one) for one in wanted.exclude}
    if not kept:
        raise RobodataError("`episodes` leaves no episode. Select at least one.")
    absent = [one for one in wanted.exclude if one not in numbers]
    warning = f"`episodes.exclude` names {some_of(absent)}, which the source lacks"
    return [episode for episode in episodes if episode.number in kept], [warning] * bool(absent)


def check_names_are_used(source: SourceIndex, wanted: EpisodeSelection) -> None:
    """A position would come to mean another episode as soon as a file is added before it."""
    for setting, chosen in (("include", wanted.include), ("exclude", wanted.exclude)):
        if source.numbers_shift and any(isinstance(one, int) for one in chosen or ()):
            names: dict[int | str, str] = {one.number: one.name for one in source.episodes}
            pasted = [
                names.get(one, one) for one in chosen or () if one in names or isinstance(one, str)
            ]
            raise RobodataError(
                f"`episodes.{setting}` has numbers, but this source's are only positions, which "
                "shift when files are added. Name the episodes instead; today those are\n"
                f"  {setting}: {json.dumps(pasted, ensure_ascii=False)}"
            )


def is_held_out(episode: EpisodeRef, fraction: float, seed: int) -> bool:
    return fraction > 0 and seeded_fraction(seed, "validation", episode.name) < fraction


def sample(episodes: Sequence[EpisodeRef], count: int, seed: int) -> list[EpisodeRef]:
    """Up to `count` episodes, none twice, in their order."""
    drawn = sorted(episodes, key=lambda episode: seeded_fraction(seed, "sample", episode.name))
    return sorted(drawn[:count], key=lambda episode: episode.number)


def label(episode: EpisodeRef) -> str:
    plain = f"episode {episode.number}"
    return plain if episode.name == plain else f"{plain} ({episode.name})"
