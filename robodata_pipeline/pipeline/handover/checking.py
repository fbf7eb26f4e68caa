"""Checks a dataset's folder or tar file against the checksums in it, with no datasets.yaml."""

import hashlib
import tarfile
from collections.abc import Mapping
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, cast

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.format.manifest import MANIFEST, find_version
from robodata_pipeline.pipeline.handover.checksums import SUMS, Checksums, strays, subject_of
from robodata_pipeline.pipeline.verify import counts_add_up
from robodata_pipeline.publish.journal import ExportFiles
from robodata_pipeline.publish.soundness import sha256_of
from robodata_pipeline.storage.folder import Folder
from robodata_pipeline.storage.local import LocalFolder

_FILES_AT_ONCE = 8


def verify_path(place: Folder, progress: Progress) -> tuple[Checksums, dict[str, str]]:
    """Checks the files of a handover, a dataset version or an export against their checksums.

    Returns those checksums, and by name what is wrong with any file.
    """
    names = place.children()
    if isinstance(place, LocalFolder) and place.path.is_file():
        expected, found = _hash_tar(place.path, progress)
        added = strays(found, expected.sha256)
    elif SUMS in names and (listed := Checksums.from_bytes(place.read(SUMS))):
        expected, found = listed, _hash_files(place, listed, progress)
        added = strays(place.files(), expected.sha256)
    elif MANIFEST in names:
        return _verify_version(place, progress)
    elif (export := ExportFiles(place.parent, place.name)).version and export.records:
        sha256 = {name: record.sha256 for name, record in export.records.items()}
        expected = Checksums(f"the export of version {export.version}", sha256)
        found, added = _hash_files(place, expected, progress), []
    else:
        raise _no_checksums()
    return expected, _faults(expected, found) | dict.fromkeys(added, f"is not in {SUMS}")


def _verify_version(place: Folder, progress: Progress) -> tuple[Checksums, dict[str, str]]:
    """Verifies a published dataset, and returns its expected checksums and faults by file.

    The version is the one that manifest.json leads to. Totals that do not add up are a fault of
    that file.
    """
    folder, manifest = find_version(place)
    sha256 = {name: info.sha256 for name, info in manifest.all_files.items()}
    expected = Checksums(subject_of(manifest), sha256)
    faults = _faults(expected, _hash_files(folder, expected, progress))
    if not counts_add_up(folder, manifest, faults):
        faults[MANIFEST] = "has counts that do not add up"
    return expected, faults


def _faults(expected: Checksums, found: Mapping[str, str]) -> dict[str, str]:
    """Says which of a dataset's files are missing, or have another SHA-256 than they should."""
    return {
        name: "fails its checksum" if name in found else "is missing"
        for name, sha256 in expected.sha256.items()
        if found.get(name) != sha256
    }


def _hash_files(folder: Folder, expected: Checksums, progress: Progress) -> dict[str, str]:
    """Computes the SHA-256 of each file that a dataset's checksum list names, keyed by file name.

    Files that are missing from the folder are left out.
    """
    stored = folder.files()
    present = [name for name in expected.sha256 if name in stored]
    meter = progress.meter("Checking files", "B", lambda name: stored[name].size)
    with ThreadPool(_FILES_AT_ONCE) as pool:
        hashes = pool.imap(partial(sha256_of, folder), present)
        return dict(meter.follow(present, zip(present, hashes, strict=True)))


def _hash_tar(path: Path, progress: Progress) -> tuple[Checksums, dict[str, str]]:
    """Hashes the files in a dataset's tar file. Returns the expected and the actual checksums.

    The expected ones are read from the SHA256SUMS file inside it.
    """
    expected, found = None, {}
    size = path.stat().st_size
    try:
        with tarfile.open(path) as tar, progress.task("Checking files", size, "B") as advance:
            for member in filter(tarfile.TarInfo.isfile, tar):
                name, file = member.name.partition("/")[2], cast(Any, tar.extractfile(member))
                if name == SUMS:
                    expected = Checksums.from_bytes(file.read())
                else:
                    found[name] = hashlib.file_digest(file, "sha256").hexdigest()
                advance(member.size)
    except (tarfile.TarError, EOFError):
        raise RobodataError("it is cut short, or is no tar file. Fetch it again.") from None
    if expected is None:
        raise _no_checksums()
    return expected, found


def _no_checksums() -> RobodataError:
    return RobodataError(
        f"found no {SUMS} or {MANIFEST} of robodata's there. Give a version's folder, or a folder "
        "or tar file that `robodata export` wrote."
    )
