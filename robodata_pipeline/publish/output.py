"""Where finished files go, and how they replace what was there."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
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
from robodata_pipeline.storage.atomic import sync
from robodata_pipeline.storage.folder import Folder, Stored
from robodata_pipeline.storage.local import LocalFolder
from robodata_pipeline.storage.locking import locked

SCRATCH = ".robodata-scratch"
_DAMAGED = ".robodata-damaged.json"

Purpose = Literal["build", "export", "gc"]  # "export" is a build that also writes exports


@dataclass(frozen=True)
class Output(ABC):
    """One dataset's output folder. The methods that change it expect its `lock` to be held."""

    folder: Folder
    scratch: Path  # for files on their way into the folder

    @abstractmethod
    def lock(self, progress: Progress, purpose: Purpose = "build") -> AbstractContextManager[None]:
        """Waits for those who would be in the way, and keeps them out until the block ends."""

    @abstractmethod
    def check_lock(self, trusted_seconds: float = 0) -> None:
        """Stops if the lock was ever lost. A check within the last `trusted_seconds` counts."""

    def version_folder(self, version: str) -> Folder:
        return self.folder / version

    @abstractmethod
    def staging(self, version: str) -> Folder:
        """Where a version's new files gather."""

    @abstractmethod
    def install(self, version: str) -> None:
        """Brings the staged files into the version's folder, the manifest last."""

    def publish(self, manifest: Manifest) -> bool:
        """Makes an installed version the current one. False if it already was."""
        before, after = self.published(), manifest.seen_from_parent()
        stored = self.version_folder(manifest.version).files()
        self.check_lock()
        _check_whole(manifest, stored)
        if before is None or before.to_bytes() != after.to_bytes():
            self.folder.write(MANIFEST, after.to_bytes())
        return before is None or before.version != manifest.version

    def check_room_for(self, names: Collection[str]) -> list[str]:
        """Stops if a version with these files would replace another tool's. Returns warnings."""
        self.published()
        return []

    def published(self) -> Manifest | None:
        return _manifest_in(self.folder)

    def installed(self, version: str) -> Manifest | None:
        manifest = _manifest_in(self.version_folder(version))
        return manifest if manifest and manifest.version == version else None

    def marked_damaged(self, part: str) -> list[str]:
        """The files that `verify` wants replaced, in the folder of a version or an export."""
        return self._marks().get(part, [])

    def mark_damaged(self, part: str, names: Collection[str]) -> None:
        before = self._marks()
        marks = {key: found for key, found in (before | {part: sorted(names)}).items() if found}
        if marks:
            self.folder.write(_DAMAGED, json_bytes(marks))
        elif before:
            self.folder.remove([_DAMAGED])

    def _marks(self) -> dict[str, list[str]]:
        try:
            return dict(json.loads(self.folder.read(_DAMAGED)))
        except (FileNotFoundError, ValueError):
            return {}


def _check_whole(manifest: Manifest, stored: Mapping[str, Stored]) -> None:
    """Hours may pass between the writing of the first shard and publishing."""
    lost = [
        name
        for name, info in manifest.all_files.items()
        if name not in stored or stored[name].size != info.size
    ]
    if lost := lost + ([] if MANIFEST in stored else [MANIFEST]):
        raise RobodataError(
            f"something deleted or changed {some_of(lost, 3)} of version {manifest.version} "
            "during the build, so it is not published. Run again to replace what is lost."
        )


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
    """Immutable versions side by side, under a manifest that leads into the current one."""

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
    """One version straight in the folder, as `robodata pack` writes it.

    Files of the same names cannot be swapped in one step. So the old manifest goes first and the
    new one comes last, and in between a journal says which files are ours.
    """

    JOURNAL = ".robodata-journal.json"

    def version_folder(self, version: str) -> Folder:
        return self.folder

    def publish(self, manifest: Manifest) -> bool:
        return False

    def check_room_for(self, names: Collection[str]) -> list[str]:
        foreign = set(self.folder.children()) - self._ours()
        if in_the_way := sorted(foreign.intersection(names)):
            raise RobodataError(
                f"{self.folder} holds files that robodata did not write: {some_of(in_the_way)}. "
                "They are left as they are: move them away, or choose another output folder."
            )
        strays = sorted(name for name in foreign if name.endswith(".tar"))
        return [f"not part of this dataset, and left alone: {some_of(strays)}"] if strays else []

    def install(self, version: str) -> None:
        staged = self.staging(version)
        manifest = Manifest.load(staged)
        # A repair stages only the files that it replaces.
        staying = self.folder.files() if self.installed(version) else {}
        _check_whole(manifest, staying | staged.files())
        kept, ours = {MANIFEST, *manifest.all_files}, self._ours()
        self.folder.write(self.JOURNAL, json_bytes(sorted(ours | kept)))
        self.folder.remove([MANIFEST, *(ours - kept).intersection(self.folder.children())])
        _move_files(staged.path, self.folder.path)
        self.folder.remove([self.JOURNAL])

    def _ours(self) -> set[str]:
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
    for path in sorted(staged.iterdir(), key=lambda path: path.name == MANIFEST):
        if path.name == MANIFEST:
            sync(target)
        os.replace(path, target / path.name)
    sync(target)
