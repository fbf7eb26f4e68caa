"""Selects the episodes of a source that the settings ask for, and assigns them to splits."""

import json
import re
from collections.abc import Sequence

from robodata_pipeline.config.dataset import EpisodeSelection
from robodata_pipeline.core.errors import RobodataError, did_you_mean, some_of
from robodata_pipeline.core.hashing import seeded_fraction
from robodata_pipeline.core.source import EpisodeRef, SourceIndex, label_of
from robodata_pipeline.sources.resolver.members import covers_source
from robodata_pipeline.storage.patterns import star_expression

Item = int | str  # an episode's number or name, or a pattern of names


def by_number_and_name(episodes: Sequence[EpisodeRef]) -> dict[Item, EpisodeRef]:
    """Returns a mapping in which each episode is found by its number and by its name."""
    return {key: episode for episode in episodes for key in (episode.number, episode.name)}


def matching(
    episodes: Sequence[EpisodeRef], wanted: EpisodeSelection
) -> dict[Item, list[EpisodeRef]]:
    """Returns the episodes that each item of `include` and `exclude` stands for."""
    if not (items := (*(wanted.include or ()), *wanted.exclude)):
        return {}
    exact = by_number_and_name(episodes)
    # A name with a star in it is no pattern.
    return {
        item: [exact[item]] if item in exact else names_like(str(item), episodes) for item in items
    }


def names_like(pattern: str, episodes: Sequence[EpisodeRef]) -> list[EpisodeRef]:
    """Returns the episodes whose names match a pattern with `*`, or none if it has no star."""
    if "*" not in pattern:
        return []
    compiled = star_expression(pattern)
    return [episode for episode in episodes if compiled.match(episode.name)]


def select(episodes: Sequence[EpisodeRef], wanted: EpisodeSelection) -> list[EpisodeRef]:
    """Returns the episodes that are included and not excluded, in their order."""
    matches = matching(episodes, wanted)
    included, excluded = (
        {episode.number for item in items for episode in matches[item]}
        for items in (wanted.include or (), wanted.exclude)
    )
    kept = [
        episode
        for episode in episodes
        if (wanted.include is None or episode.number in included) and episode.number not in excluded
    ]
    if not kept:
        raise RobodataError("`episodes` leaves no episode. Select at least one.")
    return kept


def check_selection(source: SourceIndex, wanted: EpisodeSelection) -> None:
    """Raises if `include` or `exclude` names no episode, or uses a number that may shift."""
    matches = matching(source.episodes, wanted)
    for setting, items in (("include", wanted.include or ()), ("exclude", wanted.exclude)):
        absent = [
            item
            for item in items
            if not (matches[item] or any(covers_source(item, name) for name in source.unlisted))
        ]
        if absent:
            raise RobodataError(
                f"`episodes.{setting}` names {some_of([repr(item) for item in absent])}, which "
                f"the source lacks.{_hint(absent[0], source.episodes)}"
            )
        if source.numbers_shift and any(isinstance(item, int) for item in items):
            names = [matches[item][0].name if isinstance(item, int) else item for item in items]
            raise RobodataError(
                f"`episodes.{setting}` has numbers, but this source's are only positions, which "
                "shift when files are added. Name the episodes instead; today those are\n"
                f"  {setting}: {json.dumps(names, ensure_ascii=False)}"
            )


def _hint(item: Item, episodes: Sequence[EpisodeRef]) -> str:
    if isinstance(item, str) and re.fullmatch(r"[\d\s,.;-]+", item):
        return " Write [3, 17] for several numbers."
    names = (episode.name for episode in episodes[:10_000])
    nearest = did_you_mean(item, names) if isinstance(item, str) else ""
    known = some_of([label(episode) for episode in episodes])
    return f"{nearest} Correct it or take it out. The source has {known}."


def is_held_out(episode: EpisodeRef, fraction: float, seed: int) -> bool:
    """Tells whether an episode goes to validation, which depends only on its name and the seed."""
    return fraction > 0 and seeded_fraction(seed, "validation", episode.name) < fraction


def sample(episodes: Sequence[EpisodeRef], count: int, seed: int) -> list[EpisodeRef]:
    """Draws up to `count` different episodes at random, and returns them in their order."""
    drawn = sorted(episodes, key=lambda episode: seeded_fraction(seed, "sample", episode.name))
    return sorted(drawn[:count], key=lambda episode: episode.number)


def label(episode: EpisodeRef) -> str:
    """Returns how messages name an episode: by its number, and by its name if it has one."""
    return label_of(episode.number, episode.name)
