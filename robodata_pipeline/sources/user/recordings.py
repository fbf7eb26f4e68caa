"""Finds the files and folders that the user's reader is called on, and what each depends on."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from robodata_pipeline.config.functions import UserFunction
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.sources.user.reading import UserRecording
from robodata_pipeline.sources.walk import natural
from robodata_pipeline.storage.fingerprints import Signature, mark_if_unsettled, signature_of

# Written by other programs, at any time.
_NO_DATA = {".git", ".cache", ".DS_Store", "__pycache__"}


def find_recordings(
    path: Path, pattern: str, function: UserFunction
) -> tuple[dict[str, UserRecording], dict[str, Signature]]:
    """Finds the files or folders to call the user's reader on, and their files' sizes and times.

    It is unknown which files the reader opens. So each recording's cache key covers its own files,
    those with its name but another suffix, and all files that belong to no recording.
    """
    now, root = time.time_ns(), path if path.is_dir() else path.parent
    if path.is_dir():
        files = [file for file in _files(root, "", ()) if root / file not in function.files]
        matches = [root] if pattern == "." else root.glob(pattern)
        relative = (match.relative_to(root) for match in matches if match not in function.files)
        paths = {str(match) for match in relative if not any(map(_is_hidden, match.parts))}
    else:
        files, paths = [path.name], {path.name}
    signatures = {file: found for file in files if (found := signature_of(root, file))}

    by_stem = {os.path.splitext(file)[0]: file for file in sorted(paths & signatures.keys())}
    owned: dict[str | None, list[str]] = defaultdict(list)
    for file in signatures:
        around = (file, *map(str, PurePosixPath(file).parents))
        owner = next((place for place in around if place in paths), None)
        owned[owner or by_stem.get(os.path.splitext(file)[0])].append(file)
    common = {file: signatures[file] for file in owned.pop(None, ())}
    if not paths:
        raise RobodataError(
            f"nothing in {root} matches `recordings: {pattern}`. Check the pattern."
        )

    shared = key_of(common)
    newest_shared = max(common.values(), key=lambda signature: signature[2], default=None)
    recordings = {}
    for name in sorted(paths, key=natural):
        own = [signatures[file] for file in owned[name]]
        recording = UserRecording(
            function, name, tuple(owned[name]), shared, key_of(own), path == root
        )
        key = key_of(recording.cache_key, recording.signature)
        recordings[mark_if_unsettled(key, [newest_shared, *own], now)] = recording
    return recordings, signatures


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _NO_DATA


def _files(root: Path, prefix: str, above: tuple[str, ...]) -> Iterator[str]:
    """Yields the files in a folder at any depth, and those of a linked folder under each link.

    Hidden files count, since Zarr keeps its attributes in them.
    """
    if (real := os.path.realpath(root / prefix)) in above:
        return
    with os.scandir(real) as entries:
        found = sorted((entry.name, entry.is_dir()) for entry in entries)
    for name, is_folder in found:
        if name not in _NO_DATA and not name.startswith("._"):
            inside = prefix + name
            yield from _files(root, f"{inside}/", (*above, real)) if is_folder else [inside]
