"""Finds the files that make up each recording, and reads a ROS 2 bag's metadata.yaml."""

import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import BadEpisode, some_of
from robodata_pipeline.sources.bags import SUFFIXES
from robodata_pipeline.sources.walk import first_files_under, is_hdf5, natural, walk

METADATA = "metadata.yaml"
_ROSBAG2 = "rosbag2_bagfile_information"


@dataclass(frozen=True)
class BagFiles:
    """The files of one bag, which is one episode."""

    name: str
    parts: tuple[str, ...]  # the files that hold its messages, in order
    metadata: str | None = None
    fault: str | None = None
    topics: tuple[str, ...] = field(default=(), compare=False)  # with messages, by its index
    labels: Mapping[str, str] = field(default_factory=dict, compare=False)  # likewise

    @property
    def files(self) -> tuple[str, ...]:
        return (*self.parts, self.metadata) if self.metadata else self.parts


@dataclass(frozen=True)
class Metadata:
    """What a ROS 2 bag's metadata.yaml declares."""

    parts: list[str] = field(default_factory=list)
    counts: Counter[str] | None = None  # of each topic's messages, in all parts together
    compresses_messages: bool = False
    labels: dict[str, str] = field(default_factory=dict)


def holds_recordings(path: Path) -> bool:
    """Tells whether a path is a bag or holds some.

    Not if it holds HDF5 files too: those are taken to have been converted from the bags.
    """
    if not path.is_dir():
        return _is_part(path.name)
    found = False
    with suppress(PermissionError):  # folders near a mistaken path are searched too
        for file in first_files_under(path):
            if is_hdf5(file):
                return False
            found = found or _is_part(file)
    return found


def find_recordings(path: Path) -> tuple[Path, list[BagFiles]]:
    """Finds the ROS bags under `path`, and the folder that their files' paths are relative to."""
    if not path.is_dir():
        return path.parent, [BagFiles(_stem(path.name), (path.name,))]
    found = [bag for prefix, _, files in walk(path) for bag in _in_folder(path, prefix, files)]
    names = Counter(bag.name for bag in found)
    named = [
        replace(bag, name=bag.parts[0]) if names[bag.name] > 1 and bag.parts else bag
        for bag in found
    ]
    return path, sorted(named, key=lambda bag: natural(bag.name))


def _in_folder(root: Path, prefix: str, files: list[str]) -> Iterator[BagFiles]:
    loose = [file for file in files if _is_part(file)]
    # The name of a bag that is the whole dataset must not change when the dataset moves.
    name, metadata = prefix.rstrip("/") or "episode 0", prefix + METADATA
    if METADATA in files and _is_rosbag2(root / metadata):
        try:
            declared = read_metadata(root / metadata)
        except BadEpisode as damage:
            yield BagFiles(name, (), metadata, f"{metadata} {damage}")
            return
        # A bag is often unpacked in place, or compressed after its metadata was written.
        parts = [
            next((spelling for spelling in _spellings(part) if spelling in files), part)
            for part in declared.parts
        ]
        listed = {spelling for part in parts for spelling in _spellings(part)}
        loose = [file for file in loose if file not in listed]
        # Files that were renamed are still this bag's. Its counts of messages will check that.
        absent, fault = [part for part in parts if part not in files], None
        if absent and loose:
            if len(absent) == len(loose) and len(absent) in (1, len(parts)):
                parts = [loose[absent.index(part)] if part in absent else part for part in parts]
            else:
                fault = (
                    f"{metadata} names {some_of(absent, 3)}, but the folder has "
                    f"{some_of(loose, 3)} instead. Give the files those names"
                )
            loose = []
        topics = tuple(map(sys.intern, +(declared.counts or Counter())))
        paths = tuple(prefix + part for part in parts)
        yield BagFiles(name, paths, metadata, fault, topics, declared.labels)
    else:
        # SQLite has no end marker: only the metadata, written last, shows that a bag is whole.
        pattern = re.escape((root / prefix).name) + r"_\d+\.db3(\.zstd)?"
        if parts := [file for file in loose if re.fullmatch(pattern, file)]:
            why = f"it was cut off: {metadata} is missing (`ros2 bag reindex` writes it again)"
            yield BagFiles(name, tuple(prefix + part for part in parts), fault=why)
            loose = [file for file in loose if file not in parts]
    yield from (BagFiles(prefix + _stem(file), (prefix + file,)) for file in loose)


def read_metadata(path: Path) -> Metadata:
    try:
        bag: Any = yaml.load(path.read_bytes(), yaml.CSafeLoader)[_ROSBAG2]
        counts: Counter[str] = Counter()
        for topic in bag["topics_with_message_count"] or ():
            counts[str(topic["topic_metadata"]["name"])] += int(topic["message_count"])
        noted = bag.get("custom_data") or {}
        return Metadata(
            # Early versions put the bag's folder before each name.
            parts=[re.split(r"[/\\]", part)[-1] for part in bag["relative_file_paths"]],
            counts=counts,
            compresses_messages=str(bag.get("compression_mode")).lower() == "message",
            labels={str(key): str(text) for key, text in noted.items() if text is not None},
        )
    except (yaml.YAMLError, KeyError, TypeError, ValueError, AttributeError) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise BadEpisode(
            f"is cut off or damaged: {why} (`ros2 bag reindex` writes it again)"
        ) from None


def _is_rosbag2(path: Path) -> bool:
    """Tells whether a file named metadata.yaml describes a ROS 2 bag, or is another program's."""
    with open(path, "rb") as file:
        content = file.read(limits.CONFIG_BYTES)
    return not content or _ROSBAG2.encode() in content


def _spellings(part: str) -> tuple[str, str]:
    return part.removesuffix(".zstd"), part.removesuffix(".zstd") + ".zstd"


def _is_part(file: str) -> bool:
    return file.lower().endswith(SUFFIXES)


def _stem(file: str) -> str:
    return next((file[: -len(end)] for end in SUFFIXES if file.lower().endswith(end)), file)
