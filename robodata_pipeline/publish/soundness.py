"""Checks published files against their checksums, and reads only those that were touched.

A file is touched if its `Stored.mark` is not the one that it had when it was last written or
hashed. That holds for shards and exports alike.
"""

import hashlib
import io
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Protocol, cast

from robodata_pipeline.core.progress import Progress
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.publish.files import FileSet
from robodata_pipeline.storage.folder import Folder, Stored
from robodata_pipeline.storage.local import LocalFolder

_NOTE = "checksums"


class Notes(Protocol):
    """A store in a dataset's cache for values, such as checksums, that the next build needs."""

    def get(self, name: str) -> Any: ...

    def put(self, name: str, value: Any) -> None: ...


class Soundness:
    """Checks published files against their checksums, and reads only those that may have changed.

    Results are kept between runs in `notes`, if given. Hard links to one file are read only once.
    """

    def __init__(self, notes: Notes | None, workers: Workers, progress: Progress) -> None:
        self._notes, self._workers, self._progress = notes, workers, progress
        self._saved: dict[str, list[str]] = (notes.get(_NOTE) if notes else None) or {}
        self._known: dict[str, list[str]] = dict(self._saved)  # each file's mark and checksum
        self._modified: dict[str, float] = {}  # of the files that this run has found untouched

    def faults(
        self, files: FileSet, names: Iterable[str] | None = None, *, strict: bool = False
    ) -> dict[str, str]:
        """Says which published files, of `names` or of all, are missing or damaged, and how.

        Unless `strict` is set, an S3 file that this machine has never checked is trusted if it is
        no newer than the file that lists its checksum. That spares a new machine from downloading
        it.
        """
        names = files.keys() if names is None else dict.fromkeys(names)
        faults = {name: fault for name, fault in files.faults().items() if name in names}
        touched = [name for name in names if name not in faults and self._is_touched(files, name)]
        is_lenient = touched and not strict and not isinstance(files.folder, LocalFolder)
        if is_lenient and (record := files.stored.get(files.record_file)):
            touched = [
                name
                for name in touched
                if files.stored[name].modified > record.modified
                or _identity(files.folder, name, files.stored[name]) in self._known
            ]
        meter = self._progress.meter("Checking files", "B", lambda name: files.stored[name].size)
        for name, sha256 in self._workers.run(partial(sha256_of, files.folder), touched, meter):
            if sha256 == files.records[name].sha256:
                self.trust(files, name)
            else:
                faults[name] = "fails its checksum"
        return faults

    def changed(self, files: FileSet) -> list[str]:
        """Lists the output files that still exist, but no longer hold what robodata wrote."""
        return sorted(self.faults(files).keys() & files.stored.keys())

    def trust(self, files: FileSet, name: str) -> None:
        """Remembers that an output file matches its checksum, so it need not be hashed again."""
        stored = files.stored[name]
        identity = _identity(files.folder, name, stored)
        self._known[identity] = [stored.mark, files.records[name].sha256]
        self._modified[identity] = stored.modified

    def renew(self, folder: Folder, listing: Mapping[str, Stored] | None = None) -> set[str]:
        """Updates the file times kept with cached checksums, and returns unchanged files' IDs.

        Call it before and after making or deleting hard links to the folder's files, since that
        changes their ctime, which would look like an edit.
        """
        listing = folder.files() if listing is None else listing
        by_identity = {_identity(folder, name, stored): stored for name, stored in listing.items()}
        return {key for key, stored in by_identity.items() if self._recall(key, stored)}

    def keep_only(self, root: Folder) -> None:
        """Prunes the checksum cache to the unchanged files under `root`, and saves it."""
        self._known = {key: self._known[key] for key in self.renew(root)}
        self.save()

    def save(self) -> None:
        """Saves the known checksums of published files to the cache, for the next run."""
        if self._notes and self._known != self._saved:
            self._saved = dict(self._known)
            self._notes.put(_NOTE, self._saved)

    def _is_touched(self, files: FileSet, name: str) -> bool:
        stored = files.stored[name]
        checksum = self._recall(_identity(files.folder, name, stored), stored)
        return checksum != files.records[name].sha256

    def _recall(self, identity: str, stored: Stored) -> str | None:
        """Returns a published file's cached checksum, or None if it has none or may have changed.

        Making or deleting a hard link changes a file's ctime. So once this run has found a file
        unchanged, only a new mtime counts as a change.
        """
        mark, sha256 = self._known.get(identity, ["", ""])
        if mark != stored.mark and self._modified.get(identity) != stored.modified:
            return None
        self._known[identity], self._modified[identity] = [stored.mark, sha256], stored.modified
        return sha256


def _identity(folder: Folder, name: str, stored: Stored) -> str:
    """Names a file by its inode, which its hard links share, or on S3 by its URL."""
    return str(stored.inode or f"{folder}/{name}")


def sha256_of(folder: Folder, name: str) -> str:
    """Reads a file, and returns its SHA-256 in hexadecimal."""
    with folder.open(name) as file:
        return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").hexdigest()
