"""Tells a source's format from its files, and lists it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from robodata_pipeline.config import DatasetConfig
from robodata_pipeline.episode import Source
from robodata_pipeline.errors import RobodataError, did_you_mean, some_of
from robodata_pipeline.sources import shard_builder
from robodata_pipeline.sources.lerobot import source as lerobot


@dataclass(frozen=True)
class Format:
    mark: str  # what gives it away, for messages
    recognise: Callable[[Path], bool]
    open: Callable[[DatasetConfig], Source]


FORMATS = {
    "lerobot": Format("meta/info.json", lerobot.recognise, lerobot.open_source),
    "shard_builder": Format(
        "frames-part*.parquet", shard_builder.recognise, shard_builder.open_source
    ),
}


def open_source(config: DatasetConfig) -> Source:
    check_exists(config.path)
    name = config.format or _detect(config.path)
    if name not in FORMATS:
        hint = did_you_mean(name, FORMATS) or f" The formats are: {', '.join(FORMATS)}."
        raise RobodataError(f"unknown format '{name}'.{hint}")
    source = FORMATS[name].open(config)
    if not source.episodes:
        raise RobodataError(f"{config.path} lists no episodes. Is the download complete?")
    return source


def check_exists(path: Path) -> None:
    if not path.exists():
        siblings = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = did_you_mean(path.name, siblings) or " Check the path."
        raise RobodataError(f"{path} does not exist.{hint}")
    if not path.is_dir():
        raise RobodataError(f"{path} is a file. Give the dataset's folder.")


def _detect(path: Path) -> str:
    for name, candidate in FORMATS.items():
        if candidate.recognise(path):
            return name
    children = sorted(child for child in path.iterdir() if not child.name.startswith("."))
    if not children:
        raise RobodataError(f"{path} is empty. Give the folder that holds the dataset's files.")
    nearby = [
        folder
        for folder in (path.parent, *children[:1000])
        if folder.is_dir() and any(candidate.recognise(folder) for candidate in FORMATS.values())
    ]
    marks = "; ".join(f"{candidate.mark} for {name}" for name, candidate in FORMATS.items())
    remedy = f"There is one in: {some_of(nearby, 3)}" if nearby else "Check the path"
    raise RobodataError(
        f"{path} holds no dataset of a known format (looked for {marks}). {remedy}."
    )
