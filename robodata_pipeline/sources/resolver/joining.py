"""Joins the episodes of several sources into one source, as a collection or as a pool."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core import limits
from robodata_pipeline.core.columns import Column
from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.core.labels import Labels
from robodata_pipeline.core.source import EpisodeRef, SourceIndex, Vector
from robodata_pipeline.sources.arrays import NEXT_STATE
from robodata_pipeline.sources.resolver.camera_settings import corrections_for, with_settings
from robodata_pipeline.sources.resolver.members import Member
from robodata_pipeline.sources.resolver.pool import indexed_episodes, usual_vectors
from robodata_pipeline.sources.resolver.slots import join_cameras
from robodata_pipeline.sources.resolver.steps import Order, Recipe, StepsFromRows
from robodata_pipeline.sources.resolver.subfolders import RowsInFolder, track_in_folder


def join_sources(
    config: DatasetConfig,
    root: Path,
    members: Sequence[Member],
    listed: Mapping[str, SourceIndex],
    faults: Mapping[str, str],
    excluded: Collection[str],
) -> SourceIndex:
    """Merges several sources into one dataset, lining up their dimensions, cameras and columns.

    `listed` has the sources that could be listed, and `faults` the errors of the rest, both by
    name. Sources named in `excluded` need not be compatible with the others.
    """
    is_pool = members[0].numbers is not None
    sources = {name: source for name, source in listed.items() if name not in excluded}
    by_name, warnings = config.format_options.get("pool_by") != "position", list[str]()
    states = {name: source.state for name, source in sources.items()}
    actions = {name: source.action for name, source in sources.items()}
    state, state_orders = _match("state", states, by_name, is_pool, warnings)
    action, action_orders = _match("action", actions, by_name, is_pool, warnings)
    if is_pool:
        members, sources = sorted(members, key=lambda m: m.name), dict(sorted(sources.items()))
        usual_state, usual_action = usual_vectors(config)
    else:
        first = next(iter(sources.values()))
        usual_state, usual_action = Vector(first.state.keys), Vector(first.action.keys)
        warnings += _other_rates(config, members, sources)
    cameras, slots = join_cameras(sources, config, is_pool, warnings)
    columns, left_out_columns = _shared_columns(sources, config)
    robot_types = {source.robot_type for source in sources.values()}
    joined = SourceIndex(
        format=" + ".join(sorted({source.format for source in sources.values()})) or "lerobot",
        root=root,
        episodes=(),
        state=state or usual_state,
        action=action or usual_action,
        cameras=cameras,
        tasks={},
        warnings=(*warnings, *_own_warnings(sources)),
        left_out={
            f"{name}/{key}" if is_pool else key: reason
            for name, source in sources.items()
            for key, reason in source.left_out.items()
        },
        columns=columns,
        left_out_columns=left_out_columns,
        robot_type=robot_types.pop() if len(robot_types) == 1 else None,
        numbers_shift=True,
        is_collection=not is_pool,
        unlisted=() if is_pool else tuple(faults),
        infers_failure=any(source.infers_failure for source in sources.values()),
        stats_by_key=None if config.action == (NEXT_STATE,) else dict,
    )
    joined = with_settings(joined, config)

    @cache
    def joined_recipe(name: str, own: Recipe) -> Recipe:
        return own._replace(
            state_order=state_orders.get(name, ()),
            action_order=action_orders.get(name, ()),
            columns=tuple(item for item in own.columns if item[0] in columns),
        )

    episodes: list[EpisodeRef] = []
    listed_from: dict[str, tuple[int, ...] | None] = {}
    for member in members:
        name, source = member.name, listed.get(member.name)
        folder = os.path.relpath(source.root if source else member.path, root) + "/"
        folder = folder.removeprefix("./")
        own_cameras = sources[name].cameras if name in sources else ()
        own_slots = slots.get(name, [])
        corrections = corrections_for(member, own_cameras, [joined.cameras[s] for s in own_slots])
        labels = Labels(member.tags)
        if is_pool:
            own = indexed_episodes(config, member, source, faults.get(name), len(episodes))
        else:
            own = _numbered_by_hash(member, source) if source else iter(())
        for episode in own:
            reader = episode.step_reader
            assert isinstance(reader, StepsFromRows)
            tracks = {
                slot: track and track_in_folder(track, folder, correction)
                for slot, track, correction in zip(
                    own_slots, episode.tracks, corrections, strict=False
                )
            }
            episodes.append(
                replace(
                    episode,
                    step_reader=type(reader)(
                        RowsInFolder(folder, reader.rows), joined_recipe(name, reader.recipe)
                    ),
                    tracks=tuple(map(tracks.get, range(len(cameras)))),
                    verbatim=episode.verbatim and RowsInFolder(folder, episode.verbatim),
                    fps=member.settings.get("fps") or episode.fps,
                    member=name,
                    member_folder="" if is_pool else folder,
                    labels=labels,
                )
            )
        if source and not is_pool:
            listed_from |= {folder + file: found for file, found in source.listed_from.items()}
    return replace(joined, episodes=episodes, listed_from=listed_from)


def _numbered_by_hash(member: Member, source: SourceIndex) -> Iterator[EpisodeRef]:
    """Yields one source's episodes, renumbered and renamed for a dataset of several sources.

    The new numbers and names do not depend on which other sources there are.
    """
    if len(source.episodes) > limits.EPISODES_OF_A_SOURCE:
        raise RobodataError(
            f"{member.name} has over {limits.EPISODES_OF_A_SOURCE:,} episodes, the limit for one "
            "of several sources. Split it."
        )
    # Some recorders number their files by the time of day.
    fit = all(episode.number < limits.EPISODES_OF_A_SOURCE for episode in source.episodes)
    first = member.first_number
    for position, episode in enumerate(source.episodes):
        yield replace(
            episode,
            number=first + (episode.number if fit else position),
            name=f"{member.name}#{episode.name if source.numbers_shift else episode.number}",
            stem=f"{member.name}/{episode.stem or f'episode_{episode.number:06d}'}",
        )


def _own_warnings(sources: Mapping[str, SourceIndex]) -> list[str]:
    """Merges several sources' warnings into one line each, prefixed with the sources' names."""
    names = defaultdict(list)
    for name, source in sources.items():
        for line in source.warnings:
            names[line].append(name)
    return [f"{some_of(concerned, 3)}: {line}" for line, concerned in names.items()]


def _other_rates(
    config: DatasetConfig, members: Sequence[Member], sources: Mapping[str, SourceIndex]
) -> list[str]:
    """Warns of a collection's sources whose steps come at another rate than most sources'."""
    if config.fps or any("resample" in named for named in config.transforms):
        return []
    names = defaultdict(list)
    for member in members:
        if member.name in sources:
            fps = member.settings.get("fps") or sources[member.name].episodes[0].fps
            names[f"{fps:g} steps a second" if fps else "unknown"].append(member.name)
    usual, *others = sorted(names, key=lambda rate: -len(names[rate]))
    return [
        f"the rate is {rate} in {some_of(names[rate], 3)}, but {usual} in "
        f"{some_of(names[usual], 1)}. `fps` states a rate, and the transform `resample` brings all "
        "to one"
        for rate in others
    ]


def _shared_columns(
    sources: Mapping[str, SourceIndex], config: DatasetConfig
) -> tuple[dict[str, Column], dict[str, str]]:
    """Returns the columns that have the same type, shape and names in each source that has them.

    The second result says, by key, why other columns are left out.
    """
    columns: dict[str, tuple[str, Column]] = {}
    left_out = {key: why for s in sources.values() for key, why in s.left_out_columns.items()}
    for name, source in sources.items():
        # The joined state and action stand for these, whatever each member calls them.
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
    role: str, vectors: dict[str, Vector], by_name: bool, is_pool: bool, warnings: list[str]
) -> tuple[Vector | None, dict[str, Order]]:
    """Matches the state's or the action's dimensions across several sources, by their names.

    Returns the common layout, and the permutation for each source whose order differs. With an
    index file, the first source that has names sets the order. Otherwise the commonest order does,
    so that one odd new source cannot change it.
    """
    named = {name: vector for name, vector in vectors.items() if vector.names}
    each = list(vectors.values())
    if each and each.count(each[0]) == len(each):
        return each[0], {}
    if not named or not by_name:
        return None, {}
    votes = Counter(() if is_pool else map(_folded, named.values()))
    first, orders = max(named, key=lambda name: votes[_folded(named[name])]), {}
    leader = named[first]
    wanted = _folded(leader)
    for name, vector in named.items():
        own = _folded(vector)
        if own == wanted:
            continue
        if sorted(own) != sorted(wanted) or len(set(own)) < len(own):
            raise RobodataError(
                f"the {role}'s dimensions are {some_of(leader.names, 16)} in {first}, but "
                f"{some_of(vector.names, 16)} in {name}. If they mean the same in that order, set "
                "`pool_by: position` (or --pool-by position). Else leave one out, or build them "
                "apart and mix them."
            )
        orders[name] = tuple(map(own.index, wanted))
    if orders:
        warnings.append(
            f"the {role} of {some_of(list(orders))} is put in the order of {first}'s names"
        )
    if unnamed := [name for name in vectors if name not in named]:
        warnings.append(
            f"the {role} has no names in {some_of(unnamed, 3)}, so it is matched by position"
        )
    return Vector(leader.keys, leader.names), orders


def _folded(vector: Vector) -> tuple[str, ...]:
    return tuple(name.strip().casefold() for name in vector.names)
