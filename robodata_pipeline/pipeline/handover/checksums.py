"""Writes the SHA256SUMS file of a dataset that is handed over, and checks a dataset by it."""

import hashlib
import re
import tarfile
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.format.manifest import MANIFEST, Manifest, find_version
from robodata_pipeline.publish.journal import ExportFiles
from robodata_pipeline.publish.soundness import sha256_of
from robodata_pipeline.storage.folder import Folder
from robodata_pipeline.storage.local import LocalFolder

SUMS, CARD = "SHA256SUMS", "README.md"

_TITLE = "# Checksums by robodata of "  # `sha256sum -c` skips a comment
# The card is there to be edited. Git, the Hub's client and file browsers leave hidden files.
_UNCHECKED = re.compile(rf"{SUMS}|{CARD}|LICEN[CS]E[^/]*|(.*/)?\..*")


class Checksums(NamedTuple):
    """The SHA-256 of each of a dataset's files, by name, with the dataset's name and version."""

    subject: str
    sha256: Mapping[str, str]

    @classmethod
    def from_bytes(cls, content: bytes) -> "Checksums | None":
        """Parses a SHA256SUMS file, or returns None if robodata did not write it."""
        title, *lines = re.split(r"\r?\n", content.decode("utf-8-sig", "replace"))
        sha256 = {line[66:]: line[:64] for line in lines if line[66:]}
        return cls(title.removeprefix(_TITLE), sha256) if title.startswith(_TITLE) else None

    def to_bytes(self) -> bytes:
        lines = (f"{self.sha256[name]}  {name}\n" for name in sorted(self.sha256))
        return "".join([f"{_TITLE}{self.subject}\n", *lines]).encode()


def subject_of(manifest: Manifest) -> str:
    """Returns a dataset's name and version, as checksums, commits and messages state them."""
    return f"{manifest.name}, version {manifest.version}"


def strays(found: Iterable[str], listed: Iterable[str]) -> list[str]:
    """Lists the files in a dataset that its checksums leave out, but a trainer might read."""
    return sorted(name for name in {*found} - {*listed} if not _UNCHECKED.fullmatch(name))


def verify_path(place: Folder, progress: Progress) -> tuple[Checksums, dict[str, str]]:
    """Checks the files of a dataset's folder or tar file, and says what is wrong with which."""
    if isinstance(place, LocalFolder) and place.path.is_file():
        expected, found = _hash_tar(place.path, progress)
        added = strays(found, expected.sha256)
    else:
        place, expected = _checksums_in(place)
        stored = place.files()
        present = [name for name in expected.sha256 if name in stored]
        meter = progress.meter("Checking files", "B", lambda name: stored[name].size)
        with Workers() as workers:
            found = dict(workers.run(partial(sha256_of, place), present, meter))
        added = strays(stored, expected.sha256) if SUMS in stored else []
    faults = {
        name: "fails its checksum" if name in found else "is missing"
        for name, sha256 in expected.sha256.items()
        if found.get(name) != sha256
    }
    return expected, faults | dict.fromkeys(added, f"is not in {SUMS}")


def _checksums_in(folder: Folder) -> tuple[Folder, Checksums]:
    """Reads the checksums of a handover, version or export, and says which folder they are of."""
    names = folder.children()
    if SUMS in names and (checksums := Checksums.from_bytes(folder.read(SUMS))):
        return folder, checksums
    if MANIFEST in names:
        folder, manifest = find_version(folder)
        sha256 = {name: info.sha256 for name, info in manifest.all_files.items()}
        return folder, Checksums(subject_of(manifest), sha256)
    if (export := ExportFiles(folder.parent, folder.name)).version and export.records:
        sha256 = {name: record.sha256 for name, record in export.records.items()}
        return folder, Checksums(f"the export of version {export.version}", sha256)
    raise _no_checksums()


def _hash_tar(path: Path, progress: Progress) -> tuple[Checksums, dict[str, str]]:
    """Reads a dataset's tar file, and returns the checksums that it lists and its files' own."""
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
