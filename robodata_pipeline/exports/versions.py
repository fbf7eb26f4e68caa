"""Keeps the versions of an export whose files only make sense together, and publishes one.

    exports/lerobot-versions/<version>/    never changes
    exports/lerobot/                       an ordinary copy of the current version

The copy shares its videos with the version, as hard links. Its other files are its own, since
trainers and lerobot's tools write those in place.
"""

import json
import os
import re
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from robodata_pipeline.config.registries import EXPORTERS
from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.exports.folder import JOURNAL, ExportFolder, split_names
from robodata_pipeline.format.manifest import ACTION, STATE
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.publish.integrity import sha256_of
from robodata_pipeline.shards.stage import VERSION_LENGTH
from robodata_pipeline.storage.atomic import sync
from robodata_pipeline.storage.folder import Folder
from robodata_pipeline.storage.local import LocalFolder

INFO = "meta/info.json"  # its key is the version, and no reader opens a dataset without it
STATS = "meta/stats.json"

_BEGUN = ".robodata-begun"
_VERSION = re.compile(rf"[0-9a-f]{{{VERSION_LENGTH}}}")
# What trainers, uploaders and file browsers work out from a dataset, and leave in its folder.
_NOTES = re.compile(r"meta/[^/]+|\.cache/.+|(.+/)?\.DS_Store")


def bounds_in(stats: Mapping[str, Any]) -> list[Any]:
    """Picks the figures that come out the same whoever computes a dataset's statistics."""
    return [stats[feature][bound] for feature in (STATE, ACTION) for bound in ("min", "max")]


class DatasetFolder(ExportFolder):
    """A version, or its published copy."""

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        # No statistics file suits all releases of GR00T, and each replaces one that it dislikes.
        with suppress(LookupError, TypeError, ValueError):
            made, size = self._made[STATS], self.stored[STATS].size
            if size != made.size and bounds_in(json.loads(folder.read(STATS))) == made.facts:
                self._made[STATS] = made._replace(size=size, sha256=sha256_of(folder, STATS))

    def added_data(self) -> list[str]:
        """Lists the files that another tool has added, apart from its notes."""
        return [name for name in self.added() if not _NOTES.fullmatch(name)]

    def mirror(self, version: "DatasetFolder") -> None:
        """Gives this folder the files of `version` that it lacks, INFO last."""
        lacking = sorted(self.lacking(version.keys()), key=INFO.__eq__)
        self.claim(lacking)
        for name in lacking:
            self.copy_in(name, version, name, linked=name.endswith(".mp4"))
        self.save()


class Versions:
    """The versions of `exports/<name>`. `output` is the dataset's folder."""

    def __init__(self, output: Folder, name: str) -> None:
        self.name, self.part, self.path = name, f"exports/{name}", output / "exports" / name
        self.folder = output / f"{self.part}-versions"
        self._linked = self._read_link()
        self.published = self.open(self._linked) if self._linked else DatasetFolder(self.path)
        self.current = self._linked or _as_version(self.published.keys().get(INFO, ""))

    def open(self, version: str) -> DatasetFolder:
        return DatasetFolder(self.folder / version)

    def begun(self) -> str | None:
        """Names the version that was last worked on, where a killed export left its files."""
        with suppress(FileNotFoundError):
            return _as_version(self.folder.read(_BEGUN).decode(errors="replace"))
        return None

    def begin(self, version: str) -> None:
        self.folder.write(_BEGUN, version.encode())

    def superseded(self) -> list[DatasetFolder]:
        """Opens every version but the current one, or but the one that is about to be current."""
        versions = set(filter(_VERSION.fullmatch, self.folder.children()))
        return [self.open(version) for version in sorted(versions - {self.current or self.begun()})]

    def check_untouched(self, folder: DatasetFolder, context: Context) -> list[str]:
        """Stops if another tool changed the dataset. Returns the damage that `verify` found."""
        marked = set(context.output.marked_damaged(self.part))
        changed = folder.changed(context.workers, context.progress, marked)
        if theirs := folder.added_data() + [name for name in changed if name not in marked]:
            raise RobodataError(
                f"something else added or changed {some_of(theirs, 3)} in {folder.folder}, which "
                "is left as it is. Move that folder away and build again; to keep its episodes, "
                f"add it as a source. If it is only damaged, run `robodata verify {context.name}` "
                "and then build."
            )
        return sorted(changed)

    def set_aside(self, folder: DatasetFolder, names: Collection[str]) -> list[str]:
        """Saves files that we did not write, before they are replaced. Returns a warning."""
        if not names:
            return []
        moment = f"{time.strftime('%Y-%m-%d-%H%M%S')}-{os.urandom(2).hex()}"
        aside = self.path.parent / f"{self.name}-set-aside" / moment
        for name in names:
            aside.copy_in(name, folder.folder, name)
        return [f"{some_of([*names], 3)} no longer fitted {folder.folder}, and moved to {aside}"]

    def _read_link(self) -> str | None:
        """Names the version of an export that was stored as a link, or on S3 as a link's text."""
        with suppress(OSError):
            if isinstance(self.path, LocalFolder):
                target = os.readlink(self.path.path)
            else:
                target = self.path.parent.read(self.name).decode(errors="replace").strip()
            return _as_version(target.removeprefix(f"{self.folder.name}/"))
        return None

    def prepare(self, version: str | None, context: Context) -> list[str]:
        """Does the slow part of publishing, and saves others' notes. Returns warnings."""
        if version and isinstance(self.path, LocalFolder):
            staged = LocalFolder(context.output.scratch / self.name)
            DatasetFolder(staged).mirror(self.open(version))
        copy = self.published = DatasetFolder(self.published.folder)  # hours may have passed
        theirs = self.check_untouched(copy, context) + copy.added()
        return [] if self._linked else self.set_aside(copy, theirs)

    def withdraw(self, version: str | None, context: Context, force: bool) -> None:
        """Makes the published copy unreadable in one step, to make way for `version`."""
        if self._linked:
            self.path.parent.remove([self.name])
            if isinstance(earlier := self.published.folder, LocalFolder):
                links = [path for path in earlier.path.rglob("*") if path.is_symlink()]
                earlier.remove(str(link.relative_to(earlier.path)) for link in links)
        elif not isinstance(self.path, LocalFolder):  # S3 cannot rename, so what fits stays
            copy, keys = self.published, self.open(version).keys() if version else {}
            stale = {*copy.lacking(keys), *context.output.marked_damaged(self.part), INFO}
            kept = set() if force else keys.keys() - stale
            copy.remove(sorted({*copy.keys(), *copy.added()} - kept, key=INFO.__ne__))
            copy.save()
        elif self.path.path.exists():
            self.path.path.rename(context.output.scratch / f"{self.name}-withdrawn")

    def install(self, version: str | None, context: Context) -> None:
        """Puts the copy of `version` in the place of the withdrawn one."""
        if not version:
            self.path.parent.remove([f"{self.name}/{JOURNAL}", f"{self.folder.name}/{_BEGUN}"])
        elif isinstance(self.path, LocalFolder):
            (context.output.scratch / self.name).rename(self.path.path)
            sync(self.path.path.parent)
        else:
            DatasetFolder(self.path).mirror(self.open(version))


def publish(context: Context, wanted: Mapping[Versions, str | None], force: bool) -> list[str]:
    """Publishes whole versions, or for None withdraws the current one. Returns warnings."""
    due = {
        versions: version
        for versions, version in wanted.items()
        if version != versions.current
        or (force and version)
        or versions.published.lost()
        or context.output.marked_damaged(versions.part)
    }
    warnings = [line for versions in due for line in versions.prepare(due[versions], context)]
    context.output.check_lock()
    # All go before any comes, so that no episode is ever in two splits.
    for versions, version in due.items():
        versions.withdraw(version, context, force)
    for versions, version in due.items():
        versions.install(version, context)
        context.output.mark_damaged(versions.part, [])
    return warnings


def export_folders(output: Folder, kind: str) -> dict[str, list[ExportFolder]]:
    """Opens the folders that hold an export now, by the part of `output` that they make up."""
    parts: dict[str, list[ExportFolder]] = {}
    for name in split_names(kind):
        if not EXPORTERS[kind].has_versions:
            folders = [ExportFolder(output / "exports" / name)]
        else:
            versions = Versions(output, name)
            folders = [versions.published]
            if versions.current and versions.published.folder == versions.path:
                folders.append(versions.open(versions.current))
        if folders[0].exists or folders[0].added():
            parts[f"exports/{name}"] = folders
    return parts


def _as_version(text: str) -> str | None:
    return text if _VERSION.fullmatch(text) else None
