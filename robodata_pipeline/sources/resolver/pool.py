"""Joins the chosen episodes of several sources into one source."""

from collections.abc import Mapping
from dataclasses import replace

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.columns import Column
from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.core.source import EpisodeRef, SourceIndex, Vector
from robodata_pipeline.sources.arrays import NEXT_STATE
from robodata_pipeline.sources.base import CachedMap
from robodata_pipeline.sources.description import Description, Pool
from robodata_pipeline.sources.resolver.keys import plain_keys
from robodata_pipeline.sources.resolver.slots import pool_cameras
from robodata_pipeline.sources.resolver.source import resolve
from robodata_pipeline.sources.resolver.steps import Order, StepsFromRows
from robodata_pipeline.sources.resolver.success import find_outcomes


def resolve_pool(pool: Pool, config: DatasetConfig, cached_map: CachedMap | None) -> SourceIndex:
    """Merges several datasets into one, lining up their dimensions, cameras and columns."""
    sources, faults = _resolve_members(pool, config, cached_map)
    warnings: list[str] = []
    states = {name: source.state for name, source in sources.items()}
    actions = {name: source.action for name, source in sources.items()}
    state, state_orders = _match("state", states, pool.by_name, warnings)
    action, action_orders = _match("action", actions, pool.by_name, warnings)
    sources = dict(sorted(sources.items()))
    cameras, slots = pool_cameras([s.cameras for s in sources.values()], config, pool.by_name)
    slots_of = dict(zip(sources, slots, strict=True))
    columns, left_out_columns = _shared_columns(sources, config)

    episodes: list[EpisodeRef] = []
    for name in sorted(pool.members):
        own = {e.number: e for e in sources[name].episodes} if name in sources else {}
        for number in pool.members[name]:
            episode = own.get(number) or _undescribed(pool, config, name, number, faults[name])
            reader = episode.step_reader
            assert isinstance(reader, StepsFromRows)
            tracks = dict(zip(slots_of.get(name, ()), episode.tracks, strict=False))
            episodes.append(
                replace(
                    episode,
                    number=len(episodes),
                    name=f"{name}#{number}",
                    step_reader=replace(
                        reader,
                        state_order=state_orders.get(name, ()),
                        action_order=action_orders.get(name, ()),
                        columns=tuple(item for item in reader.columns if item[0] in columns),
                    ),
                    tracks=tuple(map(tracks.get, range(len(cameras)))),
                    member=name,
                    stem=f"{name}/episode_{number:06d}",
                )
            )
    is_next_state = config.action == (NEXT_STATE,)
    plain_state, plain_action = plain_keys(config, *pool.usual_keys)
    robot_types = {source.robot_type for source in sources.values()}
    return SourceIndex(
        format=str(config.format),
        root=pool.root,
        episodes=episodes,
        state=state or Vector(plain_state),
        action=action or Vector((NEXT_STATE,) if is_next_state else plain_action),
        cameras=cameras,
        tasks={},
        warnings=(
            *warnings,
            *(f"{name}: {line}" for name, source in sources.items() for line in source.warnings),
        ),
        left_out={
            f"{name}/{key}": reason
            for name, source in sources.items()
            for key, reason in source.left_out.items()
        },
        columns=columns,
        left_out_columns=left_out_columns,
        robot_type=robot_types.pop() if len(robot_types) == 1 else None,
        numbers_shift=True,
        infers_failure=any(source.infers_failure for source in sources.values()),
        stats_by_key=None if is_next_state else dict,
    )


def _resolve_members(
    pool: Pool, config: DatasetConfig, cached_map: CachedMap | None
) -> tuple[dict[str, SourceIndex], dict[str, str | None]]:
    """Lists the wanted episodes of each of several datasets that are to be merged.

    Also returns, by dataset, the error to give any wanted episode that it lacks. So an unusable
    dataset spoils only its own episodes.
    """
    descriptions: dict[str, Description] = {}
    faults: dict[str, str | None] = dict.fromkeys(pool.members)
    for name in pool.members:
        try:
            if description := pool.describe(name):
                descriptions[name] = description
        except RobodataError as error:
            faults[name] = " ".join(str(error).split())
    sources = {}
    outcomes = find_outcomes(list(descriptions.values()), cached_map)
    for (name, description), of_member in zip(descriptions.items(), outcomes, strict=True):
        wanted = set(pool.members[name])
        episodes = [episode for episode in description.episodes if episode.number in wanted]
        try:
            sources[name] = resolve(description, config, of_member, episodes)
            faults[name] = f"{name} has no such episode, in its listing or tables"
        except RobodataError as error:
            faults[name] = " ".join(str(error).split())
    return sources, faults


def _undescribed(
    pool: Pool, config: DatasetConfig, name: str, number: int, fault: str | None
) -> EpisodeRef:
    """Returns a reference to an episode that is to be merged, but that no metadata describes.

    Its rows are read from the file in which such an episode usually lies.
    """
    state, action = plain_keys(config, *pool.usual_keys)
    rows = pool.usual_reader(name, number, tuple(dict.fromkeys(state + action)))
    reader = StepsFromRows(rows, state, () if config.action == (NEXT_STATE,) else action)
    if config.columns and not fault:
        fault = f"{name} has no metadata, which would describe its `columns`"
    return EpisodeRef(number, "", reader, 0, (), {}, fault)


def _shared_columns(
    sources: Mapping[str, SourceIndex], config: DatasetConfig
) -> tuple[dict[str, Column], dict[str, str]]:
    """Returns the columns on whose layout pooled datasets agree, and why each other is left out."""
    columns: dict[str, tuple[str, Column]] = {}
    left_out = {key: why for s in sources.values() for key, why in s.left_out_columns.items()}
    for name, source in sources.items():
        # The pool's state and action stand for these, whatever each member calls them.
        joined = {*source.state.keys, *source.action.keys} - set(config.columns)
        for key, column in source.columns.items():
            if key in joined:
                continue
            first, usual = columns.setdefault(key, (name, column))
            if column != usual:
                left_out[key] = f"has another type, shape or names in {name} than in {first}"
    for key in config.columns:
        if key in left_out:
            raise RobodataError(f"`columns` names '{key}', which {left_out[key]}. Take it out.")
    return {key: columns[key][1] for key in sorted(columns.keys() - left_out.keys())}, left_out


def _match(
    role: str, vectors: dict[str, Vector], by_name: bool, warnings: list[str]
) -> tuple[Vector | None, dict[str, Order]]:
    """Lines up pooled datasets' state or action dimensions by name, and returns any reorderings.

    The first dataset with names sets the order.
    """
    named = {name: vector for name, vector in vectors.items() if vector.names}
    each = list(vectors.values())
    if each and each.count(each[0]) == len(each):
        return each[0], {}
    if not named or not by_name:
        return None, {}
    (first, leader), orders = next(iter(named.items())), {}
    wanted = _folded(leader)
    for name, vector in named.items():
        own = _folded(vector)
        if own == wanted:
            continue
        if sorted(own) != sorted(wanted) or len(set(own)) < len(own):
            raise RobodataError(
                f"the {role}'s dimensions are {some_of(leader.names, 16)} in {first}, but "
                f"{some_of(vector.names, 16)} in {name}. If they mean the same in that order, set "
                "`pool_by: position` (or --pool-by position); else build them apart and mix them."
            )
        orders[name] = tuple(map(own.index, wanted))
    if orders:
        warnings.append(
            f"the {role} of {some_of(list(orders))} is put in the order of {first}'s names"
        )
    if unnamed := [name for name in vectors if name not in named]:
        warnings.append(
            f"{some_of(unnamed)} has no names for its {role}, so it is pooled by position"
        )
    return Vector(leader.keys, leader.names), orders


def _folded(vector: Vector) -> list[str]:
    return [name.strip().casefold() for name in vector.names]
