"""Whether a version's files are what its manifest says."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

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
    jobs, faults = [_File(folder, name) for name in names], {}
    if jobs:
        with progress.task("Checking files", sum(infos[j.name].size for j in jobs), "B") as advance:
            for job, sha256 in workers.run(_sha256, jobs):
                if sha256 != infos[job.name].sha256:
                    faults[job.name] = "fails its checksum"
                advance(infos[job.name].size)
    return faults


@dataclass(frozen=True)
class _File:
    folder: Folder
    name: str


def _sha256(job: _File) -> str:
    checksum = hashlib.sha256()
    with job.folder.open(job.name) as file:
        while piece := file.read(1 << 20):
            checksum.update(piece)
    return checksum.hexdigest()
