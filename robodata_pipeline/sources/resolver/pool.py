"""Takes the episodes that an index file lists from a LeRobot dataset, even those it lacks."""

from collections.abc import Iterator
from dataclasses import replace

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.source import EpisodeRef, SourceIndex, Vector
from robodata_pipeline.sources.arrays import NEXT_STATE
from robodata_pipeline.sources.parquet import USUAL_ACTION, USUAL_STATE, ParquetRows
from robodata_pipeline.sources.resolver.keys import plain_keys
from robodata_pipeline.sources.resolver.members import Member
from robodata_pipeline.sources.resolver.steps import Recipe, StepsFromRows

_USUAL_KEYS = USUAL_STATE[0][0], USUAL_ACTION[0][0]


def indexed_episodes(
    config: DatasetConfig, member: Member, source: SourceIndex | None, fault: str | None, first: int
) -> Iterator[EpisodeRef]:
    """Yields the episodes that an index file selects from one dataset, renumbered from `first`.

    An episode that the dataset lacks is yielded with a fault, so an unusable dataset spoils only
    its own episodes.
    """
    own = {episode.number: episode for episode in source.episodes} if source else {}
    if source:
        fault = f"{member.name} has no such episode, in its listing or tables"
    elif config.columns and not fault:
        fault = f"{member.name} has no metadata, which would describe its `columns`"
    for position, number in enumerate(member.numbers or (), first):
        yield replace(
            own.get(number) or _undescribed(config, number, fault),
            number=position,
            name=f"{member.name}#{number}",
            stem=f"{member.name}/episode_{number:06d}",
        )


def usual_vectors(config: DatasetConfig) -> tuple[Vector, Vector]:
    """Returns the keys of the state and the action in LeRobot tables that have no metadata."""
    state, action = plain_keys(config, *_USUAL_KEYS)
    return Vector(state), Vector((NEXT_STATE,) if config.action == (NEXT_STATE,) else action)


def _undescribed(config: DatasetConfig, number: int, fault: str | None) -> EpisodeRef:
    """Returns a reference to a LeRobot episode that an index file selects but no metadata lists.

    Its rows are read from the standard path, like data/chunk-000/episode_000003.parquet.
    """
    state, action = plain_keys(config, *_USUAL_KEYS)
    file = f"data/chunk-{number // 1000:03d}/episode_{number:06d}.parquet"
    rows = ParquetRows((file,), tuple(dict.fromkeys(state + action)))
    reader = StepsFromRows(rows, Recipe(state, () if config.action == (NEXT_STATE,) else action))
    return EpisodeRef(number, "", reader, 0, (), {}, fault)
