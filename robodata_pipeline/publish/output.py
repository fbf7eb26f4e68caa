"""Holds a dataset's output folder: its versions, and the manifest that names the current one."""

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.format.manifest import (
    MANIFEST,
    ForeignManifest,
    Manifest,
    NoManifest,
    json_bytes,
)
from robodata_pipeline.publish.files import FileRecord, FileSet, refuse_to_replace
from robodata_pipeline.storage.atomic import sync
from robodata_pipeline.storage.folder import Folder
from robodata_pipeline.storage.local import LocalFolder
from robodata_pipeline.storage.locking import locked

SCRATCH = ".robodata-scratch"
VERSION_LENGTH = 16
VERSION = re.compile(rf"[0-9a-f]{{{VERSION_LENGTH}}}")

Purpose = Literal["build", "export", "gc"]  # "export" is a build that also writes exports


@dataclass(frozen=True)
class Output(ABC):
    """The output folder of one dataset. The methods that change it need its `lock` to be held."""

    folder: Folder
    scratch: Path  # for files on their way into the folder

    @abstractmethod
    def lock(self, progress: Progress, purpose: Purpose = "build") -> AbstractContextManager[None]:
        """Waits for other writers of a dataset's output, and keeps them out of the `with` body."""

    @abstractmethod
    def check_lock(self, trusted_seconds: float = 0) -> None:
        """Raises if this process has at any time lost its lock on a dataset's output folder.

        It need not check again if it last did so within `trusted_seconds`.
        """

    def version_folder(self, version: str) -> Folder:
        return self.folder / version

    @abstractmethod
    def staging(self, version: str) -> Folder:
        """Returns the folder that holds a dataset version's new files until it is whole."""

    @abstractmethod
    def install(self, version: str) -> None:
        """Moves a dataset version's new files into its final folder, manifest.json last."""

    def publish(self, manifest: Manifest) -> bool:
        """Makes a finished dataset version the published one. Returns False if it already was."""
        before, after = self.published(), manifest.seen_from_parent()
        self.check_lock()
        self.files_of(manifest.version, manifest).check_whole()
        if before is None or before.to_bytes() != after.to_bytes():
            self.folder.write(MANIFEST, after.to_bytes())
        return before is None or before.version != manifest.version

    def check_room_for(self, names: Collection[str]) -> list[str]:
        """Raises if writing files with these names would overwrite another tool's files.

        Returns warnings about any unrelated tar files in the output folder.
        """
        self.published()
        return []

    def published(self) -> Manifest | None:
        """Reads the manifest.json of a dataset's currently published version, if there is one."""
        return _manifest_in(self.folder)

    def installed(self, version: str) -> Manifest | None:
        """Reads the manifest.json in a dataset version's folder, or None if it is unfinished."""
        manifest = _manifest_in(self.version_folder(version))
        return manifest if manifest and manifest.version == version else None

    def files_of(self, version: str, manifest: Manifest | None) -> FileSet:
        """Returns a dataset version's files, with the sizes and checksums in its `manifest`."""
        records = {}
        if manifest:
            keys = file_keys(manifest, manifest.all_files)
            for name, info in manifest.all_files.items():
                records[name] = FileRecord(keys[name], info.size, info.sha256)
        return FileSet(self.folder, version, self.version_folder(version), MANIFEST, records)


def file_keys(manifest: Manifest, names: Collection[str]) -> dict[str, str]:
    """Returns an ID for the content of each file of a published dataset version, by file name.

    Equal IDs let another version reuse a file. Only a shard's ID can recur in another version.
    """
    shard_keys = dict(zip(manifest.all_shards, manifest.shard_keys, strict=False))
    return {name: shard_keys.get(name, f"{manifest.version}/{name}") for name in names}


def _manifest_in(folder: Folder) -> Manifest | None:
    try:
        return Manifest.load(folder / MANIFEST)
    except ForeignManifest as error:
        raise RobodataError(
            f"{error} It is left as it is: move it away, or choose another output folder."
        ) from None
    except NoManifest:
        return None


@dataclass(frozen=True)
class LocalOutput(Output):
    """A dataset's output folder on a disk, where each version is written aside and then renamed."""

    folder: LocalFolder

    @classmethod
    def at(cls, path: Path) -> Self:
        return cls(LocalFolder(path), path / SCRATCH)

    def lock(self, progress: Progress, purpose: Purpose = "build") -> AbstractContextManager[None]:
        return locked(self.folder.path, progress)

    def check_lock(self, trusted_seconds: float = 0) -> None:
        pass  # a lock lasts as long as its process

    def staging(self, version: str) -> LocalFolder:
        return LocalFolder(self.scratch / version)

    def install(self, version: str) -> None:
        staged, target = self.staging(version).path, self.folder.path / version
        if target.exists():
            _move_files(staged, target)
        else:
            staged.rename(target)
            sync(self.folder.path)


class FlatOutput(LocalOutput):
    """An output folder that holds shards directly, without version folders, for `robodata pack`.

    Its files cannot all be replaced at once, so the old manifest is deleted first and the new one
    written last. Meanwhile .robodata-journal.json lists the files that robodata wrote.
    """

    JOURNAL = ".robodata-journal.json"

    def version_folder(self, version: str) -> Folder:
        return self.folder

    def publish(self, manifest: Manifest) -> bool:
        return False

    def check_room_for(self, names: Collection[str]) -> list[str]:
        foreign = set(self.folder.children()) - self._ours()
        refuse_to_replace(self.folder, foreign.intersection(names))
        strays = sorted(name for name in foreign if name.endswith(".tar"))
        return [f"not part of this dataset, and left alone: {some_of(strays)}"] if strays else []

    def install(self, version: str) -> None:
        staged = self.staging(version)
        manifest = Manifest.load(staged)
        files = self.files_of(version, manifest)
        # A repair stages only the files that it replaces.
        files.stored = (files.stored if self.installed(version) else {}) | staged.files()
        files.check_whole()
        kept, ours = {MANIFEST, *manifest.all_files}, self._ours()
        self.folder.write(self.JOURNAL, json_bytes(sorted(ours | kept)))
        self.folder.remove([MANIFEST, *(ours - kept).intersection(self.folder.children())])
        _move_files(staged.path, self.folder.path)
        self.folder.remove([self.JOURNAL])

    def _ours(self) -> set[str]:
        """Names the files that an earlier `robodata pack` wrote here, even if it was killed."""
        interrupted = self.JOURNAL in self.folder.children()
        names = set(json.loads(self.folder.read(self.JOURNAL))) if interrupted else set()
        if manifest := self.published():
            if self.folder.name == manifest.version or any("/" in name for name in manifest.shards):
                raise RobodataError(
                    f"{self.folder} is the output of `robodata build`. Choose another folder."
                )
            names |= {MANIFEST, *manifest.all_files}
        return names


def _move_files(staged: Path, target: Path) -> None:
    """Moves all files of one folder into another, manifest.json last, and syncs that to disk."""
    for path in sorted(staged.iterdir(), key=lambda path: path.name == MANIFEST):
        if path.name == MANIFEST:
            sync(target)
        os.replace(path, target / path.name)
    sync(target)
