"""Chosen episodes of many LeRobot datasets, as one source."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from robodata_pipeline.config import DatasetConfig
from robodata_pipeline.episode import Camera, Episode, Source, Vector
from robodata_pipeline.errors import RobodataError
from robodata_pipeline.sources.lerobot.index import read_index
from robodata_pipeline.sources.lerobot.info import INFO
from robodata_pipeline.sources.lerobot.layout import list_episodes, v2_files
from robodata_pipeline.sources.lerobot.source import Dataset, choose_cameras
from robodata_pipeline.sources.parquet import ParquetTable

_STANDARD_TABLE = "{}/data/chunk-{:03d}/episode_{:06d}.parquet"


@dataclass(frozen=True)
class _Member:
    name: str
    episodes: dict[int, Episode]  # by their own numbers
    dataset: Dataset | None = None
    cameras: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def open_source(config: DatasetConfig) -> Source:
    assert config.index
    members = [_member(config, name, wanted) for name, wanted in read_index(config.index).items()]
    # Datasets name their cameras as they like, so they line up by position.
    slots = range(max(len(member.cameras) for member in members))
    cameras = [_distinct(key for m in members for key in m.cameras[at : at + 1]) for at in slots]
    episodes: list[Episode] = []
    for member in members:
        for number, episode in member.episodes.items():
            footage = episode.footage + (None,) * (len(slots) - len(episode.footage))
            identity = f"{member.name}#{number}"
            episodes.append(
                replace(
                    episode,
                    number=len(episodes),
                    identity=identity,
                    footage=footage,
                    stem=f"{member.name}/episode_{number:06d}",
                )
            )
    datasets = [member.dataset for member in members if member.dataset]
    state, action = _plain_keys(config)
    return Source(
        format="lerobot",
        root=config.path,
        episodes=episodes,
        state=_shared([dataset.state for dataset in datasets], state),
        action=_shared([dataset.action for dataset in datasets], action),
        cameras=tuple(Camera(key) for key in cameras),
        tasks={},
        warnings=tuple(f"{m.name}: {warning}" for m in members for warning in m.warnings),
        stats_by_key=dict,
    )


def _member(config: DatasetConfig, name: str, wanted: list[int]) -> _Member:
    root = config.path / name
    if not (root / INFO).exists():
        fault = f"missing {name}/{INFO}, which says where its images are"
        episodes = {
            n: _bare(config, name, n, None if config.cameras == () else fault) for n in wanted
        }
        return _Member(name, episodes)
    try:
        dataset = Dataset(root, config)
        info = dataset.info
        listing = {} if info.is_v3 else {n: v2_files(info, n, info.videos) for n in wanted}
        if info.is_v3 or (config.cameras != () and (root / "meta/episodes.jsonl").exists()):
            listing |= list_episodes(root, info)  # all of them tell which cameras have files
        cameras, warnings = choose_cameras(root, info, listing, config.cameras)
    except RobodataError as error:
        cause = " ".join(str(error).split())
        return _Member(name, {n: _bare(config, name, n, cause) for n in wanted})
    episodes = {
        number: dataset.episode(number, listing[number].under(f"{name}/"), cameras)
        if number in listing
        else _bare(config, name, number, f"{name}/meta/episodes does not list it")
        for number in wanted
    }
    return _Member(name, episodes, dataset, cameras, warnings)


def _plain_keys(config: DatasetConfig) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return config.state or ("observation.state",), config.action or ("action",)


def _bare(config: DatasetConfig, name: str, number: int, fault: str | None) -> Episode:
    file = _STANDARD_TABLE.format(name, number // 1000, number)
    return Episode(number, "", ParquetTable((file,), *_plain_keys(config)), 0, (), {}, fault)


def _distinct(keys: Iterable[str]) -> str:
    return " | ".join(sorted(set(keys)))


def _shared(vectors: list[Vector], plain: tuple[str, ...]) -> Vector:
    """Names of dimensions hold only where all datasets agree on them."""
    if vectors and all(vector == vectors[0] for vector in vectors):
        return vectors[0]
    return Vector(plain)
