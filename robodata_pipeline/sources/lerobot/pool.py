"""Chosen episodes of many LeRobot datasets, as one source."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.core.source import FAILED, Camera, EpisodeRef, SourceIndex, Vector
from robodata_pipeline.sources.base import CachedMap
from robodata_pipeline.sources.keys import plain_keys
from robodata_pipeline.sources.lerobot.index import read_index
from robodata_pipeline.sources.lerobot.info import INFO
from robodata_pipeline.sources.lerobot.slots import pool_cameras
from robodata_pipeline.sources.lerobot.source import Dataset, failed_in
from robodata_pipeline.sources.parquet import ParquetSteps

_STANDARD_TABLE = "{}/data/chunk-{:03d}/episode_{:06d}.parquet"

Order = tuple[int, ...]


@dataclass(frozen=True)
class _Member:
    name: str
    episodes: dict[int, EpisodeRef]  # by their own numbers
    dataset: Dataset | None = None

    @property
    def cameras(self) -> tuple[Camera, ...]:
        return self.dataset.cameras.cameras if self.dataset else ()


def open_pool(
    config: DatasetConfig, index: Path, by_name: bool, cached_map: CachedMap
) -> SourceIndex:
    members = [_member(config, name, wanted) for name, wanted in read_index(index).items()]
    datasets = {member.name: member.dataset for member in members if member.dataset}
    warnings: list[str] = []
    state, state_orders = _match(
        "state", {name: one.state for name, one in datasets.items()}, by_name, warnings
    )
    action, action_orders = _match(
        "action", {name: one.action for name, one in datasets.items()}, by_name, warnings
    )
    members.sort(key=lambda member: member.name)
    cameras, slots = pool_cameras([one.cameras for one in members], config, by_name)

    failed = failed_in(config.path, datasets, cached_map)
    episodes: list[EpisodeRef] = []
    for member, own_slots in zip(members, slots, strict=True):
        orders = state_orders.get(member.name, ()), action_orders.get(member.name, ())
        for number, episode in member.episodes.items():
            assert isinstance(episode.step_reader, ParquetSteps)
            tracks = dict(zip(own_slots, episode.tracks, strict=False))  # a missing one has none
            episodes.append(
                replace(
                    episode,
                    number=len(episodes),
                    name=f"{member.name}#{number}",
                    step_reader=replace(episode.step_reader, orders=orders),
                    tracks=tuple(map(tracks.get, range(len(cameras)))),
                    fault=FAILED if (member.name, number) in failed else episode.fault,
                    member=member.name,
                    stem=f"{member.name}/episode_{number:06d}",
                )
            )
    named = sorted(datasets.items())
    plain_state, plain_action = _plain_keys(config)
    robot_types = {dataset.info.robot_type for dataset in datasets.values()}
    return SourceIndex(
        format="lerobot",
        root=config.path,
        episodes=episodes,
        state=state or Vector(plain_state),
        action=action or Vector(plain_action),
        cameras=cameras,
        tasks={},
        warnings=(
            *warnings,
            *(f"{name}: {line}" for name, one in named for line in one.warnings()),
        ),
        left_out={
            f"{name}/{key}": reason
            for name, one in named
            for key, reason in one.cameras.left_out.items()
        },
        left_out_columns=dict.fromkeys(_unused_columns(datasets.values()), "is not read"),
        robot_type=robot_types.pop() if len(robot_types) == 1 else None,
        numbers_shift=True,
        infers_failure=True,
        stats_by_key=dict,
    )


def _unused_columns(datasets: Iterable[Dataset]) -> list[str]:
    """Lists what any dataset leaves out. Each is asked, since a pool renames keys and cameras."""
    unused = {
        key
        for dataset in datasets
        for key in dataset.columns
        if key not in (*dataset.state.keys, *dataset.action.keys, *dataset.cameras.keys)
        and key not in dataset.cameras.left_out
    }
    return sorted(unused)


def _member(config: DatasetConfig, name: str, wanted: list[int]) -> _Member:
    root = config.path / name
    if not (root / INFO).exists():
        fault = f"missing {name}/{INFO}, which says where its images are"
        episodes = {
            n: _bare(config, name, n, fault if config.wants_images else None) for n in wanted
        }
        return _Member(name, episodes)
    try:
        dataset = Dataset(root, config, with_unlisted=True)
    except RobodataError as error:
        cause = " ".join(str(error).split())
        return _Member(name, {n: _bare(config, name, n, cause) for n in wanted})
    episodes = {
        number: dataset.episode(number, f"{name}/")
        if number in dataset.layout.episodes
        else _bare(config, name, number, f"{name} has no such episode, in its listing or tables")
        for number in wanted
    }
    return _Member(name, episodes, dataset)


def _plain_keys(config: DatasetConfig) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return plain_keys(config, "observation.state", "action")


def _bare(config: DatasetConfig, name: str, number: int, fault: str | None) -> EpisodeRef:
    file = _STANDARD_TABLE.format(name, number // 1000, number)
    return EpisodeRef(number, "", ParquetSteps((file,), *_plain_keys(config)), 0, (), {}, fault)


def _match(
    role: str, vectors: dict[str, Vector], by_name: bool, warnings: list[str]
) -> tuple[Vector | None, dict[str, Order]]:
    """The pool's vector, and where its dimensions lie in each dataset that has another order.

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
