"""Whether a version's files are what its manifest says."""

import hashlib
import io
from collections.abc import Iterable, Mapping
from functools import partial
from typing import cast

from robodata_pipeline.core.progress import Progress
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.format.manifest import FileInfo, Manifest, ShardInfo
from robodata_pipeline.publish.output import Output
from robodata_pipeline.storage.folder import Folder, Stored

Infos = Mapping[str, FileInfo | ShardInfo]


def wrong_sizes(infos: Infos, stored: Mapping[str, Stored]) -> dict[str, str]:
    """What a listing alone shows to be wrong, by file."""
    faults = {}
    for name, info in infos.items():
        if name not in stored:
            faults[name] = "is missing"
        elif stored[name].size != info.size:
            faults[name] = f"has {stored[name].size:,} bytes instead of {info.size:,}"
    return faults


def evident_damage(
    output: Output, manifest: Manifest, stored: Mapping[str, Stored]
) -> dict[str, str]:
    marked = set(output.marked_damaged(manifest.version)) & set(manifest.all_files)
    return dict.fromkeys(sorted(marked), "failed `robodata verify`") | wrong_sizes(
        manifest.all_files, stored
    )


def wrong_checksums(
    folder: Folder, infos: Infos, names: Iterable[str], workers: Workers, progress: Progress
) -> dict[str, str]:
    meter = progress.meter("Checking files", "B", lambda name: infos[name].size)
    found = workers.run(partial(sha256_of, folder), list(names), meter)
    return {name: "fails its checksum" for name, sha256 in found if sha256 != infos[name].sha256}


def sha256_of(folder: Folder, name: str) -> str:
    with folder.open(name) as file:
        return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").hexdigest()
