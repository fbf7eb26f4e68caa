"""Where finished files go, and how they replace what was there."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from robodata_pipeline.errors import RobodataError, some_of
from robodata_pipeline.manifest import MANIFEST, ForeignManifest, Manifest, json_bytes
from robodata_pipeline.store.atomic import replace_file, sync


@dataclass(frozen=True)
class Output(ABC):
    """One dataset's output folder. Its methods expect the folder's lock to be held."""

    folder: Path

    @property
    def scratch(self) -> Path:
        return self.folder / ".robodata-scratch"

    @abstractmethod
    def version_folder(self, version: str) -> Path: ...

    @abstractmethod
    def install(self, version: str, staged: Path) -> None:
        """Moves the synced files in `staged` into the version's folder, the manifest last."""

    def publish(self, manifest: Manifest) -> bool:
        """Makes an installed version the current one. False if it already was."""
        return False

    def check_room_for(self, names: Collection[str]) -> list[str]:
        """Stops if a version with these files would replace another tool's. Returns warnings."""
        self.published()
        return []

    def published(self) -> Manifest | None:
        return self._manifest_in(self.folder)

    def installed(self, version: str) -> Manifest | None:
        manifest = self._manifest_in(self.version_folder(version))
        return manifest if manifest and manifest.version == version else None

    def _manifest_in(self, folder: Path) -> Manifest | None:
        try:
            return Manifest.load(folder / MANIFEST)
        except ForeignManifest as error:
            raise RobodataError(
                f"{error} It is left as it is: move it away, or choose another output folder."
            ) from None
        except RobodataError:
            return None


class VersionedOutput(Output):
    """Immutable versions side by side, under a manifest that leads into the current one."""

    def version_folder(self, version: str) -> Path:
        return self.folder / version

    def install(self, version: str, staged: Path) -> None:
        target = self.version_folder(version)
        if target.exists():
            _move_files(staged, target)
        else:
            sync(staged)
            staged.rename(target)
            sync(self.folder)

    def publish(self, manifest: Manifest) -> bool:
        before = self.published()
        replace_file(self.folder / MANIFEST, manifest.seen_from_parent().to_bytes(), self.scratch)
        return before is None or before.version != manifest.version


class FlatOutput(Output):
    """One version straight in the folder, as `robodata pack` writes it.

    Files of the same names cannot be swapped in one step. So the old manifest goes first and the
    new one comes last, and in between a journal says which files are ours.
    """

    SIDE_FILES = (MANIFEST, "tasks.json", "stats.json", "episodes.jsonl")

    @property
    def _journal(self) -> Path:
        return self.folder / ".robodata-journal.json"

    def version_folder(self, version: str) -> Path:
        return self.folder

    def check_room_for(self, names: Collection[str]) -> list[str]:
        foreign = {path.name for path in self.folder.iterdir()} - self._ours()
        if in_the_way := sorted(foreign.intersection(names)):
            raise RobodataError(
                f"{self.folder} holds files that robodata did not write: {some_of(in_the_way)}. "
                "They are left as they are: move them away, or choose another output folder."
            )
        strays = sorted(name for name in foreign if name.endswith(".tar"))
        return [f"not part of this dataset, and left alone: {some_of(strays)}"] if strays else []

    def install(self, version: str, staged: Path) -> None:
        kept = {*self.SIDE_FILES, *Manifest.load(staged).shard_info}
        ours = self._ours()
        replace_file(self._journal, json_bytes(sorted(ours | kept)), self.scratch)
        for path in sorted(self.folder.iterdir(), key=lambda path: path.name != MANIFEST):
            if path.name == MANIFEST or path.name in ours - kept:
                path.unlink()
        _move_files(staged, self.folder)
        self._journal.unlink()

    def _ours(self) -> set[str]:
        names = set(json.loads(self._journal.read_bytes())) if self._journal.exists() else set()
        if manifest := self.published():
            if any("/" in shard for shard in manifest.shards):
                raise RobodataError(
                    f"{self.folder} is the output of `robodata build`. Choose another folder."
                )
            names |= {*self.SIDE_FILES, *manifest.shard_info}
        return names


def _move_files(staged: Path, target: Path) -> None:
    for path in sorted(staged.iterdir(), key=lambda path: path.name == MANIFEST):
        if path.name == MANIFEST:
            sync(target)
        os.replace(path, target / path.name)
    sync(target)
