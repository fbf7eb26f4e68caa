"""An export whose files only make sense together: versions, and a link to the current one.

    exports/lerobot -> lerobot-versions/<version>

An object store has no links, so there `exports/lerobot` is an object that holds the same text.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from robodata_pipeline.config.registries import EXPORTERS
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.exports.folder import JOURNAL, ExportFolder
from robodata_pipeline.shards.stage import VERSION_LENGTH
from robodata_pipeline.storage.atomic import PARTIAL, partial_file, sync
from robodata_pipeline.storage.folder import Folder, Stored
from robodata_pipeline.storage.local import LocalFolder

_BEGUN = ".robodata-begun"
_VERSION = re.compile(rf"[0-9a-f]{{{VERSION_LENGTH}}}")
# Trainers leave files of their own beside ours.
_OF_A_VERSION = re.compile(
    r"(data(-\w+)?|videos|meta)/.+\.(parquet|mp4|jsonl)|meta/(info|stats|modality)\.json"
    rf"|{re.escape(JOURNAL)}"
)


def export_folder(output: Folder, kind: str) -> ExportFolder:
    """The files of an export as it is now. `output` is the dataset's folder."""
    if not EXPORTERS[kind].has_versions:
        return ExportFolder(output / "exports" / kind)
    versions = Versions(output, kind)
    return versions.open(versions.current() or "unbuilt")


def is_begun(output: Folder, kind: str) -> bool:
    """Whether a reader would find anything of this export."""
    if EXPORTERS[kind].has_versions:
        return Versions(output, kind).current() is not None
    return any(not name.endswith(PARTIAL) for name in (output / "exports" / kind).files())


def versioned_exports(output: Folder) -> list["Versions"]:
    return [Versions(output, kind) for kind in EXPORTERS if EXPORTERS[kind].has_versions]


class Versions:
    def __init__(self, output: Folder, kind: str) -> None:
        self.kind, self._exports = kind, output / "exports"
        self.folder = self._exports / f"{kind}-versions"

    def open(self, version: str) -> ExportFolder:
        return ExportFolder(self.folder / version)

    def current(self) -> str | None:
        exports = self._exports
        if self.kind not in exports.children():
            return None
        target = ""
        with suppress(OSError):
            if isinstance(exports, LocalFolder):
                target = os.readlink(exports.path / self.kind)
            else:
                target = exports.read(self.kind).decode(errors="replace").strip()
        home, _, version = target.partition("/")
        if home != self.folder.name or not _VERSION.fullmatch(version):
            raise RobodataError(
                f"{exports / self.kind} is not robodata's link into {self.folder.name}. "
                "It is left as it is: move it away."
            )
        return version

    def begun(self) -> str | None:
        """The version that was last worked on. A killed export left its finished files there."""
        with suppress(FileNotFoundError):
            version = self.folder.read(_BEGUN).decode(errors="replace")
            return version if _VERSION.fullmatch(version) else None
        return None

    def begin(self, version: str) -> None:
        self.folder.write(_BEGUN, version.encode())

    def publish(self, version: str, lasting: Callable[[str], str | None]) -> None:
        """Makes a whole version the current one, in one step.

        A trainer that was started on the link goes on opening files through it. So the new
        version gets a link to each earlier file or folder that `lasting` makes of a file's name.
        """
        before, target = self.current(), f"{self.folder.name}/{version}"
        if before == version:
            return
        if not isinstance(self.folder, LocalFolder):
            self._exports.write(self.kind, f"{target}\n".encode())
            return
        home = self.folder.path.resolve()
        links = _links_in(home / before) if before else []
        names = [str(link.relative_to(home / str(before))) for link in links]
        names += (self.folder / before).files() if before else ()
        for name in set(filter(None, map(lasting, names))):
            if not (link := home / version / name).exists():
                earlier = (home / str(before) / name).resolve()
                link.parent.mkdir(parents=True, exist_ok=True)
                _link(link, os.path.relpath(earlier, link.parent))
        _link(self.folder.path.parent / self.kind, target)
        sync(self.folder.path.parent)
        for link in links:
            link.unlink()

    def superseded(self) -> dict[str, dict[str, Stored]]:
        """Our files in each version but the current one, by their names in `folder`."""
        others = set(filter(_VERSION.fullmatch, self.folder.children()))
        found = {
            version: {
                f"{version}/{name}": stored
                for name, stored in (self.folder / version).files().items()
                if _OF_A_VERSION.fullmatch(name)
            }
            for version in sorted(others - {self.current()} if others else ())
        }
        return {version: files for version, files in found.items() if files}

    def remove_dead_links(self) -> None:
        """Those that led into a version that has been deleted."""
        if isinstance(self.folder, LocalFolder):
            home = self.folder.path
            dead = (link for link in _links_in(home) if not link.exists())
            self.folder.remove(str(link.relative_to(home)) for link in dead)


def _link(path: Path, target: str) -> None:
    with partial_file(path.parent) as partial:
        partial.symlink_to(target)
        os.replace(partial, path)


def _links_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_symlink()]
