"""Writes a set of files: keeps the sound ones, writes the rest, checks them and commits."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robodata_pipeline.format.manifest import FileInfo
from robodata_pipeline.publish.files import FileRecord, FileSet
from robodata_pipeline.publish.soundness import Soundness, sha256_of
from robodata_pipeline.storage import page_cache
from robodata_pipeline.storage.atomic import partial_file
from robodata_pipeline.storage.folder import Folder
from robodata_pipeline.storage.local import LocalFolder

COPIES_AT_ONCE = 8  # an object store takes a while over each


@dataclass(frozen=True)
class Destination:
    """The output folder for finished files, and the scratch folder in which they are written."""

    folder: Folder
    scratch: Path
    may_keep: bool = False  # whether an equal file that an interrupted build left may stand

    def put(self, name: str, pieces: Iterable[bytes | memoryview]) -> FileInfo:
        """Writes a file that appears whole or not at all, and returns its size and checksum."""
        checksum = hashlib.sha256()
        with partial_file(self.scratch) as partial:
            with open(partial, "xb") as file:
                for piece in pieces:
                    checksum.update(piece)
                    file.write(piece)
                    if isinstance(self.folder, LocalFolder):  # an upload would read it again
                        page_cache.forget(file.fileno())
                info = FileInfo(size=file.tell(), sha256=checksum.hexdigest())
            self.folder.move_in(name, partial, info.sha256 if self.may_keep else None)
        return info

    def move_in(self, name: str, file: Path) -> FileInfo:
        """Moves a finished scratch file to the output folder, and returns its size and checksum."""
        sha256 = sha256_of(LocalFolder(file.parent), file.name)
        info = FileInfo(size=file.stat().st_size, sha256=sha256)
        self.folder.move_in(name, file)
        return info


class Update:
    """Tracks which files of a dataset version or export must be written, and which are done.

    `wanted` has a hash of each file's inputs, and `lacking` names those missing or out of date.
    `keep` reuses some from other folders. The caller writes the rest to `destination`, reports each
    file to `add`, and ends with `commit`.
    """

    def __init__(
        self,
        files: FileSet,
        wanted: Mapping[str, str],
        destination: Destination,
        soundness: Soundness,
        force: bool = False,
    ) -> None:
        self.files, self.wanted, self.destination = files, wanted, destination
        self._soundness = soundness
        self.damage = soundness.faults(files)  # by file, what is wrong with it
        stale = files.lacking(wanted) | self.damage.keys()
        self.lacking = {name for name in wanted if force or name in stale}
        self._new: set[str] = set()

    def keep(
        self,
        donor: FileSet,
        names: Iterable[str] | None = None,
        *,
        may_share: Callable[[str], bool] = lambda name: True,
    ) -> dict[str, str]:
        """Reuses intact files of another dataset version or export, `donor`, to avoid rewriting.

        Returns each reused file's name in the donor, by its name here. Files are hard-linked where
        `may_share` allows, or else copied.
        """
        keys = donor.keys()
        by_key = {key: name for name, key in keys.items()}
        sources = {
            name: name if keys.get(name) == self.wanted[name] else by_key[self.wanted[name]]
            for name in sorted(self.lacking if names is None else self.lacking.intersection(names))
            if self.wanted[name] in by_key
        }
        if not sources or donor.folder == self.files.folder:
            return {}
        faults = self.damaged_in(donor, [*sources.values()])
        sources = {name: source for name, source in sources.items() if source not in faults}
        folder = self.destination.folder
        is_local = isinstance(folder, LocalFolder)
        unshared = {name for name in sources if is_local and not may_share(name)}

        def link(name: str) -> None:
            folder.copy_in(name, donor.folder, sources[name])

        def copy(name: str) -> None:
            folder.write(name, donor.folder.read(sources[name]))

        # In turn, since a write would clear a half-made link in its folder as a leftover.
        with ThreadPoolExecutor(COPIES_AT_ONCE) as threads:
            list(threads.map(link, sorted(sources.keys() - unshared)))
            list(threads.map(copy, sorted(unshared)))
        self.files.records |= {name: donor.records[source] for name, source in sources.items()}
        self.lacking -= sources.keys()
        self._new |= sources.keys()
        return sources

    def damaged_in(self, donor: FileSet, names: Collection[str]) -> set[str]:
        """Checks these files of another dataset version or export, and names the damaged ones."""
        faults = self._soundness.faults(donor, names, strict=True)
        if donor.folder != self.files.folder:
            self.damage |= {f"{donor.part}/{name}": fault for name, fault in faults.items()}
        return set(faults)

    def add(self, name: str, info: FileInfo, facts: Any = None) -> None:
        """Syncs a newly written output file to disk, and records its size and checksum."""
        self.destination.folder.fsync(name)  # here, so that no worker waits for the disk
        self.files.records[name] = FileRecord(self.wanted[name], info.size, info.sha256, facts)
        self._new.add(name)

    def commit(self) -> None:
        """Checks that all newly written output files are present, and caches their checksums."""
        files = self.files
        if self._new or self.lacking:
            files.stored = files.folder.files()
            files.check_whole()
            self._soundness.renew(files.folder, files.stored)
        for name in self._new:
            if files.stored[name].links == 1:  # the others are as sound as their donors' files
                self._soundness.trust(files, name)
        if files.marked:
            files.mark_damaged([])
        self._soundness.save()
