"""Which files and folders the user's reader is called on, and which files each depends on."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from robodata_pipeline.config.functions import UserFunction
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.sources.base import UNSETTLED
from robodata_pipeline.sources.user.reading import Recording
from robodata_pipeline.sources.walk import natural, walk
from robodata_pipeline.storage.fingerprints import SETTLED_AFTER_NS, Signature, signature_of


def find_recordings(
    path: Path, pattern: str, function: UserFunction
) -> tuple[dict[str, Recording], dict[str, Signature]]:
    """The recordings, each under a key of all that it depends on; and every file's signature.

    What a reader opens cannot be watched. So a recording depends on the files in it, on those
    that differ from it in their suffix alone, and on all that belong to no recording.
    """
    now, root = time.time_ns(), path if path.is_dir() else path.parent
    if path.is_dir():
        files = [file for file in _files(root) if root / file != function.file]
        matches = [root] if pattern == "." else root.glob(pattern)
        visible = (one for one in matches if one == root or not one.name.startswith("."))
        paths = {match.relative_to(root).as_posix() for match in visible}
    else:
        files, paths = [path.name], {path.name}
    signatures = {file: found for file in files if (found := signature_of(root, file))}

    by_stem = {os.path.splitext(one)[0]: one for one in sorted(paths & signatures.keys())}
    owned: dict[str | None, list[str]] = defaultdict(list)
    for file in signatures:
        around = (file, *map(str, PurePosixPath(file).parents))
        owner = next((one for one in around if one in paths), None)
        owned[owner or by_stem.get(os.path.splitext(file)[0])].append(file)
    common = {file: signatures[file] for file in owned.pop(None, ())}
    if not owned:
        raise RobodataError(
            f"nothing in {root} matches `recordings: {pattern}`. Check the pattern."
        )

    shared, last_shared = key_of(common), max((one[2] for one in common.values()), default=0)
    recordings = {}
    for name in sorted(filter(None, owned), key=natural):
        own = [signatures[file] for file in owned[name]]
        recording = Recording(function, name, tuple(owned[name]), shared, key_of(own), path == root)
        is_settled = now - max(last_shared, *(one[2] for one in own)) > SETTLED_AFTER_NS
        key = key_of(recording.cache_key, recording.signature)
        recordings[key if is_settled else UNSETTLED + key] = recording
    return recordings, signatures


def _files(root: Path) -> Iterator[str]:
    """Hidden ones too, since Zarr keeps its attributes there; but not those that macOS leaves."""
    for prefix, _, _ in walk(root):
        names = sorted(os.listdir(root / prefix))
        yield from (prefix + name for name in names if not name.startswith(("._", ".DS_Store")))
