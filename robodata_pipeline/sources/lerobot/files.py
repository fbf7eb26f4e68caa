"""Finds a dataset's tables and videos on disk, and reads what their paths say of them."""

import re
import string
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from robodata_pipeline.sources.walk import walk

TABLE_SUFFIXES = (".parquet",)
VIDEO_SUFFIXES = (".mp4", ".mkv", ".avi", ".mov", ".webm")

_EPISODE = re.compile(r"(?:^|[_.-])?episode[_-]?([0-9]{1,15})$", re.IGNORECASE)
_SHARED = re.compile(r"(?:^|[_.-])?file[_-]?([0-9]{1,15})$", re.IGNORECASE)
_CHUNK = re.compile(r"chunk[_-]?([0-9]{1,15})", re.IGNORECASE)
_EPISODE_FIRST = re.compile(r"episode[_-]?([0-9]{1,15})(?:[_.-](.+))?", re.IGNORECASE)


class Place(NamedTuple):
    """What a path says. A file that names no episode is shared by several."""

    camera: str
    episode: int | None
    position: tuple[int, int] | None  # of a shared file: its chunk, and its number in that
    as_declared: bool  # whether the template gives such paths


class Template:
    """A path template. It only ever picks among files that were found inside the dataset."""

    def __init__(self, text: str | None) -> None:
        try:
            pieces = list(string.Formatter().parse(text or ""))
        except ValueError:
            pieces = []
        # `str.format` would also follow attributes, or pad a number to gigabytes.
        is_plain = all(
            name is None
            or (name.isidentifier() and re.fullmatch(r"(0?\d?d)?", spec or "") and not conversion)
            for _, name, spec, conversion in pieces
        )
        text = text or ""
        is_inside = not text.startswith("/") and ".." not in text.split("/") and "\0" not in text
        self._text = text if is_plain and is_inside and 0 < len(pieces) <= 8 else ""
        pattern, seen = "", set[str | None]()
        for literal, name, _, _ in pieces if self._text else ():
            value = ".+" if name == "video_key" else "[0-9]{1,15}"
            field = value if name in seen else f"(?P<{name}>{value})"
            pattern += re.escape(literal) + (field if name else "")
            seen.add(name)
        self._pattern = re.compile(pattern)

    @property
    def folder(self) -> str:
        """The top one, or empty where that is not fixed."""
        top, slash, _ = self._text.partition("/")
        return top if slash and "{" not in top else ""

    def fill(self, **fields: object) -> str | None:
        try:
            return self._text.format(**fields) or None
        except (KeyError, ValueError):
            return None

    def place_of(self, file: str) -> Place:
        *folders, stem = file.rpartition(".")[0].split("/")
        shared, own = _SHARED.search(stem), _EPISODE.search(stem)
        match = self._pattern.fullmatch(file)
        if (shared or own) and not {"episode_index", "file_index"} & set(self._pattern.groupindex):
            match = None  # its camera's key would have swallowed the number
        fields = match.groupdict() if match else {}
        # LeRobot's own names are believed before a template that reads them otherwise.
        number = shared[1] if shared else fields.get("file_index")
        episode = None if number else own[1] if own else fields.get("episode_index")
        chunk = _CHUNK.search(file)
        position = (int(chunk[1] if chunk else fields.get("chunk_index", 0)), int(number or 0))
        ending = shared or own
        words = [*folders[1:], stem[: ending.start()] if ending else ""]
        camera = "/".join(word for word in words if word and not _CHUNK.fullmatch(word))
        return Place(
            _CHUNK.sub("", fields.get("video_key") or camera).strip("/"),
            None if episode is None else int(episode),
            position if number else None,
            bool(match),
        )


def loose_place(path: str, bare_numbers: bool) -> Place | None:
    """For a folder of images, or a video without its suffix, that is not named as usual.

    Its episode may be a folder, the start of its name, or with `bare_numbers` all of its name.
    """
    top, *words = path.split("/")
    words = [top, *words] if _EPISODE_FIRST.fullmatch(top) or not words else words
    words = [word for word in words if not _CHUNK.fullmatch(word)]
    for at, word in enumerate(words):
        if named := _EPISODE_FIRST.fullmatch(word):
            camera = filter(None, [*words[:at], named[2], *words[at + 1 :]])
            return Place("/".join(camera), int(named[1]), None, False)
    if bare_numbers and words and re.fullmatch("[0-9]{1,15}", words[-1]):
        return Place("/".join(words[:-1]), int(words[-1]), None, False)
    return None


def find_files(root: Path, folders: Iterable[str], suffixes: tuple[str, ...]) -> list[str]:
    """Under these top folders; "" stands for the whole dataset but its metadata."""
    found = []
    for folder in dict.fromkeys(folders):
        for prefix, inner, names in walk(root / folder) if (root / folder).is_dir() else ():
            if not folder and not prefix and "meta" in inner:
                inner.remove("meta")
            inside = f"{folder}/{prefix}" if folder else prefix
            found += [inside + name for name in names if name.lower().endswith(suffixes)]
    return list(dict.fromkeys(found))
