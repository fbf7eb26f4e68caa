"""Tells a source's format from its files, and lists it."""

from dataclasses import dataclass
from importlib import import_module
from itertools import islice
from pathlib import Path

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.errors import RobodataError, did_you_mean, some_of
from robodata_pipeline.core.source import SourceIndex
from robodata_pipeline.sources.cameras import with_settings
from robodata_pipeline.sources.walk import HDF5_SUFFIXES, check_episode_count, walk


@dataclass(frozen=True)
class Format:
    module: str  # has `open_source`; imported only when needed, with its libraries
    marks: tuple[str, ...]  # patterns of the files that give it away
    settings: tuple[str, ...] = ()  # those that only some formats take

    def recognise(self, path: Path) -> bool:
        return any(any(path.glob(mark)) for mark in self.marks)


_MOST_FOLDERS_SEARCHED = 10_000
_OF_HDF5 = ("instruction",)
_OF_DEMOS = (*_OF_HDF5, "mask")
FORMATS = {
    "lerobot": Format("lerobot.source", ("meta/info.json",), ("index", "pool_by")),
    "shard_builder": Format("shard_builder", ("frames-part*.parquet",)),
    "rlds": Format(
        "rlds.source",
        tuple("*/" * depth + "features.json" for depth in range(3)),
        ("split", "instruction", "last_step"),
    ),
    "parquet": Format("tables", ("*.parquet", "chunk-*/*.parquet", "data/chunk-*/*.parquet")),
    # These lie at any depth, so `_detect` searches for them.
    "droid": Format("droid.source", ()),
    "roboset": Format("hdf5.source", (), _OF_HDF5),
    "aloha": Format("hdf5.source", (), _OF_HDF5),
    "robomimic": Format("hdf5.source", (), _OF_DEMOS),
    "robocasa": Format("hdf5.source", (), _OF_DEMOS),
    "isaaclab": Format("hdf5.source", (), _OF_DEMOS),
    "maniskill": Format("hdf5.source", (), _OF_HDF5),
    "robotwin": Format("hdf5.source", (), _OF_HDF5),
    "hdf5": Format("hdf5.source", (), (*_OF_HDF5, "groups")),
}
FORMAT_SETTINGS = {setting for format in FORMATS.values() for setting in format.settings}


def open_source(config: DatasetConfig) -> SourceIndex:
    check_exists(config.path)
    name = config.format or (
        "lerobot" if config.index else "hdf5" if config.groups else _detect(config.path)
    )
    if name not in FORMATS:
        hint = did_you_mean(name, FORMATS) or f" The formats are: {', '.join(FORMATS)}."
        raise RobodataError(f"unknown format '{name}'.{hint}")
    for setting in sorted(FORMAT_SETTINGS - set(FORMATS[name].settings)):
        if getattr(config, setting) is not None:
            raise RobodataError(f"`{setting}` does not apply to the format {name}. Take it out.")
    module = "lerobot.pool" if config.index else FORMATS[name].module
    source: SourceIndex = import_module(f"{__package__}.{module}").open_source(
        config.model_copy(update={"format": name})
    )
    if not source.episodes:
        raise RobodataError(f"{config.path} lists no episodes. Is the download complete?")
    check_episode_count(len(source.episodes))
    return with_settings(source, config)


def check_exists(path: Path) -> None:
    if not path.exists():
        siblings = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = did_you_mean(path.name, siblings) or " Check the path."
        raise RobodataError(f"{path} does not exist.{hint}")
    if not path.is_dir() and not path.name.lower().endswith(HDF5_SUFFIXES):
        raise RobodataError(f"{path} is a file. Give the dataset's folder.")


def _detect(path: Path) -> str:
    for name, candidate in FORMATS.items():
        if candidate.recognise(path):
            return name
    if path.is_file():
        return _tell_hdf5(path)
    children = sorted(child for child in path.iterdir() if not child.name.startswith("."))
    if not children:
        raise RobodataError(f"{path} is empty. Give the folder that holds the dataset's files.")
    for _, _, files in islice(walk(path), _MOST_FOLDERS_SEARCHED):
        if any(file.lower().endswith(HDF5_SUFFIXES) for file in files):
            return _tell_hdf5(path)
    nearby = [
        folder
        for folder in (path.parent, *children[:1000])
        if folder.is_dir() and any(candidate.recognise(folder) for candidate in FORMATS.values())
    ]
    marks = ", ".join(candidate.marks[0] for candidate in FORMATS.values() if candidate.marks)
    remedy = f"There is one in: {some_of(nearby, 3)}" if nearby else "Check the path"
    raise RobodataError(
        f"{path} holds no dataset of a known format (looked for {marks} and HDF5 files). {remedy}."
    )


def _tell_hdf5(path: Path) -> str:
    from robodata_pipeline.sources.hdf5.source import tell_format

    return tell_format(path)
