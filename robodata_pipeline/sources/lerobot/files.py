"""Finds a dataset's tables and videos on disk, and reads what their paths say of them."""

import re
import string
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from robodata_pipeline.sources.walk import walk

TABLE_SUFFIXES = (".parquet",)

_EPISODE = re.compile(r"(?:^|[_.-])?episode[_-]?([0-9]{1,15})$", re.IGNORECASE)
_SHARED = re.compile(r"(?:^|[_.-])?file[_-]?([0-9]{1,15})$", re.IGNORECASE)
_CHUNK = re.compile(r"chunk[_-]?([0-9]{1,15})", re.IGNORECASE)
_EPISODE_FIRST = re.compile(r"episode[_-]?([0-9]{1,15})(?:[_.-](.+))?", re.IGNORECASE)


class ParsedPath(NamedTuple):
    """What the path of a LeRobot file says: its camera, and its episode or its file number.

    `episode` is None for a file that several episodes share.
    """

    camera: str
    episode: int | None
    position: tuple[int, int] | None  # of a shared file: its chunk, and its number in that
    as_declared: bool  # whether the template gives such paths


class Template:
    """A path template of meta/info.json, such as "data/episode_{episode_index:06d}.parquet".

    One that is malformed or could lead out of the dataset counts as absent, and fits no file.
    """

    def __init__(self, text: str | None) -> None:
        self._text = text if text and _is_safe(text) else ""
        pattern, seen = "", set()
        for literal, name, _, _ in string.Formatter().parse(self._text):
            pattern += re.escape(literal)
            if name:
                value = ".+" if name == "video_key" else "[0-9]{1,15}"
                pattern += value if name in seen else f"(?P<{name}>{value})"
                seen.add(name)
        self._pattern = re.compile(pattern)
        self._has_number = bool(seen & {"episode_index", "file_index"})

    @property
    def folder(self) -> str:
        """Returns the top folder of a LeRobot path template, or "" if that is not fixed."""
        top, slash, _ = self._text.partition("/")
        return top if slash and "{" not in top else ""

    def fill(
        self, episode: int, chunk_size: int | None, position: tuple[int, int] | None, **more: str
    ) -> str | None:
        """Fills in a LeRobot path template for an episode. None if it needs other fields."""
        fields = {"episode_index": episode, "episode_chunk": episode // (chunk_size or 1000)}
        if position:
            fields["chunk_index"], fields["file_index"] = position
        try:
            return self._text.format(**fields, **more) or None
        except (KeyError, ValueError):
            return None

    def parse(self, file: str) -> ParsedPath:
        """Parses a LeRobot file's path into its camera, and its episode or chunk and file numbers.

        Standard names outrank the dataset's path template:
        `videos/chunk-000/top/episode_000003.mp4` is episode 3 of "top", and
        `videos/top/chunk-001/file-002.mp4` holds several episodes.
        """
        *folders, stem = file.rpartition(".")[0].split("/")
        shared, own = _SHARED.search(stem), _EPISODE.search(stem)
        ending = shared or own
        match = self._pattern.fullmatch(file)
        if ending and not self._has_number:
            match = None  # its camera's key would have swallowed the number
        fields = match.groupdict() if match else {}

        words = [*folders[1:], stem[: ending.start()] if ending else ""]
        in_folders = "/".join(word for word in words if word and not _CHUNK.fullmatch(word))
        camera = _CHUNK.sub("", fields.get("video_key") or in_folders).strip("/")
        if file_number := shared[1] if shared else fields.get("file_index"):
            chunk = _CHUNK.search(file)
            chunk_number = chunk[1] if chunk else fields.get("chunk_index", 0)
            return ParsedPath(camera, None, (int(chunk_number), int(file_number)), bool(match))
        episode = own[1] if own else fields.get("episode_index")
        return ParsedPath(camera, int(episode) if episode else None, None, bool(match))


def _is_safe(template: str) -> bool:
    """Tells whether a path template stays inside the dataset, and has only a few simple fields.

    `str.format` would also follow attributes, or pad a number to gigabytes.
    """
    if template.startswith("/") or ".." in template.split("/") or "\0" in template:
        return False
    try:
        pieces = list(string.Formatter().parse(template))
    except ValueError:
        return False
    return len(pieces) <= 8 and all(
        name.isidentifier() and re.fullmatch(r"(0?\d?d)?", spec or "") and not conversion
        for _, name, spec, conversion in pieces
        if name is not None
    )


def parse_unusual_path(path: str, bare_numbers: bool) -> ParsedPath | None:
    """Reads the camera and the episode from a folder's path, or a video's without its suffix.

    `videos/episode_3/top` and `videos/episode_3_top` are both episode 3 of "top". So is
    `videos/top/3`, with `bare_numbers`. Returns None if the path names no episode.
    """
    words = path.split("/")
    if len(words) > 1 and not _EPISODE_FIRST.fullmatch(words[0]):
        del words[0]  # such as "videos"
    words = [word for word in words if not _CHUNK.fullmatch(word)]
    for at, word in enumerate(words):
        if named := _EPISODE_FIRST.fullmatch(word):
            camera = filter(None, [*words[:at], named[2], *words[at + 1 :]])
            return ParsedPath("/".join(camera), int(named[1]), None, False)
    if bare_numbers and words and re.fullmatch("[0-9]{1,15}", words[-1]):
        return ParsedPath("/".join(words[:-1]), int(words[-1]), None, False)
    return None


def find_files(root: Path, folders: Iterable[str], suffixes: tuple[str, ...]) -> list[str]:
    """Lists the files with given suffixes in some of a LeRobot dataset's top-level folders.

    Paths are relative to `root`. The folder "" stands for the whole dataset except meta/.
    """
    found = []
    for folder in dict.fromkeys(folders):
        for prefix, inner, names in walk(root / folder) if (root / folder).is_dir() else ():
            if not folder and not prefix and "meta" in inner:
                inner.remove("meta")
            inside = f"{folder}/{prefix}" if folder else prefix
            found += [inside + name for name in names if name.lower().endswith(suffixes)]
    return list(dict.fromkeys(found))
