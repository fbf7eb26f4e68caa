"""Finds and names the sources of a dataset that has several: by pattern, `sources` or `index`."""

import os
import unicodedata
from pathlib import Path
from typing import Any, NamedTuple

from robodata_pipeline.config.dataset import DatasetConfig, SourceSettings
from robodata_pipeline.core import limits
from robodata_pipeline.core.columns import Tag, Tags, parse_tag
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.sources.detection import file_suffixes
from robodata_pipeline.sources.files.layout import TABLES
from robodata_pipeline.sources.walk import natural
from robodata_pipeline.storage.patterns import PathPattern, star_expression

# The options of an entry that concern the joining of its sources, whatever their formats.
JOINING_OPTIONS = {"index", "pool_by", "pool_units"}


class Member(NamedTuple):
    """One source of a dataset that has several, with the settings by which it is read."""

    name: str  # starts its episodes' names, like "alice/2027-01-02"
    path: Path
    settings: dict[str, Any]  # those of its own, which outrank the entry's
    tags: Tags
    numbers: tuple[int, ...] | None = None  # of the episodes that an index file takes from it

    @property
    def first_number(self) -> int:
        """Returns the number that a source's episodes count from in a collection of many sources.

        It is a hash of the source's name, so adding another source renumbers no episode.
        """
        hashes = limits.SOURCE_HASHES
        return hashes[int(key_of(self.name), 16) % len(hashes)] * limits.EPISODES_OF_A_SOURCE

    def config_in(self, entry: DatasetConfig) -> DatasetConfig:
        """Returns a datasets.yaml entry narrowed to one source, with that source's settings."""
        cameras = entry.cameras
        if cameras and isinstance(cameras, tuple) and not self.numbers:
            cameras = {name: (name,) for name in cameras if name}
        if "cameras" in self.settings and cameras != ():
            cameras = (cameras if isinstance(cameras, dict) else {}) | self.settings["cameras"]
        own = {**self.settings, "path": self.path, "sources": None, "cameras": cameras}
        return entry.model_copy(update=dict.fromkeys(JOINING_OPTIONS) | own)


def is_collection(config: DatasetConfig) -> bool:
    """Tells whether a datasets.yaml entry has a `sources` list, or a pattern as its path."""
    return bool(config.sources or PathPattern.of(config.path))


def covers_source(item: int | str, name: str) -> bool:
    """Tells whether an item of `episodes.exclude` stands for every episode of the named source."""
    return str(item).endswith("*") and bool(star_expression(str(item)).match(f"{name}#"))


def indexed_members(root: Path, index: Path) -> list[Member]:
    """Lists the LeRobot datasets that an index file takes episodes from, in the file's order."""
    from robodata_pipeline.sources.lerobot.index import read_index

    return [
        Member(name, root / name, {"format": "lerobot"}, {}, tuple(numbers))
        for name, numbers in read_index(index).items()
    ]


def collected_members(config: DatasetConfig) -> list[Member]:
    """Finds the sources that match a datasets.yaml entry's path pattern or `sources` list.

    They are sorted by name. A folder that several items of `sources` match is listed once, with
    their settings merged.
    """
    members: dict[Path, Member] = {}  # by their real paths
    for item in config.sources or [SourceSettings.model_construct(path=config.path)]:
        _check_item(item, config)
        for path, member in _members_of(item).items():
            same = members.get(path, member)
            settings, tags = same.settings | member.settings, {**same.tags, **member.tags}
            members[path] = same._replace(settings=settings, tags=tags)
    by_number: dict[int, Member] = {}
    for member in members.values():
        if (other := by_number.setdefault(member.first_number, member)) is not member:
            raise RobodataError(
                f"the episodes of {other.path} and {member.path} would get the same numbers, which "
                f"come from their names, '{other.name}' and '{member.name}'. Rename the newer "
                "folder, or give it a `name` under `sources`."
            )
    return sorted(members.values(), key=lambda member: natural(member.name))


def _check_item(item: SourceSettings, config: DatasetConfig) -> None:
    """Raises if an item of `sources` in datasets.yaml conflicts with its dataset's settings.

    That is so if either sets `index`, or if they set different `fps`.
    """
    if any(getattr(settings, "index", None) for settings in (item, config)):
        raise RobodataError("`index` cannot go with a pattern or `sources`. Keep one of them.")
    if item.fps and config.fps not in (None, item.fps):
        raise RobodataError(
            f"the entry's `fps` stands for every source, but {item.path} has another. Take one out."
        )


def _members_of(item: SourceSettings) -> dict[Path, Member]:
    """Finds the datasets that match one path or pattern of a collection, by their real paths.

    A symbolic link to another match, such as `latest`, is left out, or its episodes would be packed
    twice.
    """
    given = {key: value for key, value in item if value is not None}
    settings = {key: given[key] for key in given.keys() - {"path", "name", "tags"}}
    if not (pattern := PathPattern.of(item.path)):
        name = _composed(item.name or item.path.name)
        return {item.path: Member(name, item.path, settings, item.tags or {})}
    pattern.check()
    members: dict[Path, Member] = {}
    for path in pattern.matches():
        real = Path(os.path.realpath(path))
        if _may_be_source(path, pattern) and (real == path or real not in members):
            name = Path(item.name or "", path.relative_to(pattern.base)).as_posix()
            tags = {tag: _as_tag(text) for tag, text in pattern.named_texts(path).items()}
            members[real] = Member(_composed(name), path, settings, tags | (item.tags or {}))
    if not members:
        raise RobodataError(f"no recording fits the pattern {pattern}. Check the path.")
    return members


def _as_tag(text: str) -> Tag:
    """Converts a folder's name to a tag's value. A name like 1.10 stays text, to keep its zero."""
    tag = parse_tag(_composed(text))
    return tag if str(tag).lower() == text.lower() else _composed(text)


def _may_be_source(path: Path, pattern: PathPattern) -> bool:
    """Tells whether a file or folder that matches a path pattern may hold episodes.

    Notes and empty folders do not. A table beside the session folders is more often a list of them
    than a recording, so it counts only if the pattern spells out its suffix.
    """
    if path.is_dir():
        return any(not name.startswith(".") for name in os.listdir(path))
    suffixes = tuple(set(file_suffixes()) - set(TABLES))
    is_broken_link = not path.exists()  # such as to a disk that is not mounted
    return is_broken_link or not pattern.ends_in_wildcard or path.name.lower().endswith(suffixes)


def _composed(text: str) -> str:
    """Normalises a name to Unicode NFC, so that its accents are the same on macOS and Linux."""
    return unicodedata.normalize("NFC", text)
