"""Keeps the versions of an export whose files only make sense together, and publishes one.

    exports/lerobot-versions/<version>/    is named after the dataset's version, and never changes
    exports/lerobot/                       an ordinary copy of the current version

The copy shares its videos or TFRecords with the version, as hard links. Its other files are its
own, since trainers and lerobot's tools write those in place.
"""

import json
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from robodata_pipeline.config.registries import EXPORTERS
from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.exports.base import Exporter
from robodata_pipeline.format.manifest import ACTION, STATE
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.publish.journal import (
    JOURNAL,
    STAMP,
    ExportFiles,
    ExportUpdate,
    split_parts,
    writing,
)
from robodata_pipeline.publish.output import SCRATCH, VERSION, Output
from robodata_pipeline.publish.soundness import sha256_of
from robodata_pipeline.storage.atomic import sync
from robodata_pipeline.storage.folder import Folder
from robodata_pipeline.storage.local import LocalFolder

INFO = "meta/info.json"
STATS = "meta/stats.json"

_BEGUN = ".robodata-begun"
# What uploaders and file browsers leave in a dataset's folder.
_NOTES = r"\.cache/.+|(.+/)?\.DS_Store"


def bounds_in(stats: Mapping[str, Any]) -> list[Any]:
    """Returns the min and max of the state and the action from a LeRobot stats.json.

    These stay the same when another tool recomputes the file.
    """
    return [stats[feature][bound] for feature in (STATE, ACTION) for bound in ("min", "max")]


class DatasetFiles(ExportFiles):
    """The files of one version of a LeRobot or RLDS export, or of its published copy."""

    def __init__(self, root: Folder, part: str) -> None:
        super().__init__(root, part)
        self.exporter: type[Exporter] = EXPORTERS[re.split("[/-]", part)[1]]
        self.rewritten: list[str] = []  # by a trainer, which does not count as damage
        # No statistics file suits all releases of GR00T, and each replaces one that it dislikes.
        with suppress(LookupError, TypeError, ValueError):
            ours, size = self.records[STATS], self.stored[STATS].size
            if size != ours.size and bounds_in(json.loads(self.folder.read(STATS))) == ours.facts:
                self.records[STATS] = ours._replace(size=size, sha256=sha256_of(self.folder, STATS))
                self.rewritten = [STATS]

    def added_data(self) -> list[str]:
        """Lists the data files that other tools added to an export.

        Added metadata and cache files do not count.
        """
        notes = re.compile(f"{_NOTES}|{self.exporter.trainers_notes}")
        return [name for name in self.added() if not notes.fullmatch(name)]

    def is_opened_first(self, name: str) -> bool:
        """Tells whether a file is the one without which no reader opens an exported dataset."""
        return bool(re.fullmatch(self.exporter.opened_first, name))

    def check_untouched(self, context: Context) -> None:
        """Raises if another tool has added or changed files in an export.

        Changed files that `robodata verify` has marked as damaged do not count.
        """
        changed = [name for name in context.soundness.changed(self) if name not in self.marked]
        if theirs := self.added_data() + changed:
            raise RobodataError(
                f"something else added or changed {some_of(theirs, 3)} in {self.folder}, which "
                "is left as it is. Move that folder away and build again; to keep its episodes, "
                f"add it as a source. If it is only damaged, run `robodata verify {context.name}` "
                "and then build."
            )


class Versions:
    """The stored versions of one split of an export, and the copy that trainers open."""

    def __init__(self, root: Folder, part: str) -> None:
        self.root, self.part = root, part
        self.path, self.folder = root / part, root / f"{part}-versions"
        self._linked = self._read_link()
        self.published = self.open(self._linked) if self._linked else DatasetFiles(root, part)
        # Earlier releases named a version after the key of its meta/info.json.
        names = self._linked, self.published.version or "", self.published.keys().get(INFO, "")
        self.current = next(filter(VERSION.fullmatch, names), "")

    def open(self, version: str) -> DatasetFiles:
        return DatasetFiles(self.root, f"{self.part}-versions/{version}")

    def begin(self, version: str) -> None:
        """Records which version of an export is about to be written.

        If this build is killed, the next one looks in that version's folder for files to reuse.
        """
        self.folder.write(_BEGUN, version.encode())

    def latest(self) -> list[DatasetFiles]:
        """Returns the files of an export's published version and of the last one started.

        The latter may be unfinished. A new export reuses what it can from both.
        """
        versions = [self.current]
        with suppress(FileNotFoundError):
            versions.append(self.folder.read(_BEGUN).decode(errors="replace"))
        return [self.open(name) for name in dict.fromkeys(versions) if VERSION.fullmatch(name)]

    def superseded(self) -> list[DatasetFiles]:
        """Returns the files of an export's old versions, which are no longer needed.

        That is every version but the published one. If none is published yet, it is every version
        but the one being written.
        """
        spared = self.current or next((files.folder.name for files in self.latest()), "")
        versions = filter(VERSION.fullmatch, self.folder.children())
        return [self.open(version) for version in versions if version != spared]

    def is_due(self, version: DatasetFiles | None, force: bool) -> bool:
        """Tells whether an export's published folder must change to match `version`."""
        if version is None:
            return bool(self.published.records)
        is_same = not self._linked and version.keys() == self.published.keys()
        return force or not is_same or not self.published.is_whole()

    def prepare(self, version: DatasetFiles | None, context: Context) -> list[str]:
        """Copies and backs up files ahead of publishing an export, and returns warnings.

        On a disk, the new version is copied to a scratch folder. Files that other tools wrote in
        the published folder are backed up, if publishing would replace them.
        """
        if version and isinstance(self.path, LocalFolder):
            _copy(version, ExportFiles(self.root, f"{SCRATCH}/{self.path.name}"), context)
        # It is opened again, since hours may have passed.
        copy = self.published = DatasetFiles(self.root, self.published.part)
        copy.check_untouched(context)
        theirs = context.soundness.changed(copy) + copy.added() + copy.rewritten
        return [] if self._linked else copy.set_aside(theirs)

    def withdraw(self, version: DatasetFiles | None, context: Context, force: bool) -> None:
        """Takes a published export out of use before a new version replaces it.

        The first change already makes it unreadable, so no trainer opens a half-replaced dataset.
        """
        copy = self.published
        if self._linked:
            self.root.remove([self.part])
            if isinstance(earlier := copy.folder, LocalFolder):
                links = [path for path in earlier.path.rglob("*") if path.is_symlink()]
                earlier.remove(str(link.relative_to(earlier.path)) for link in links)
            self.published = DatasetFiles(self.root, self.part)
        elif not isinstance(self.path, LocalFolder):  # S3 cannot rename, so what fits stays
            keys = version.keys() if version and not force else {}
            first = {*filter(copy.is_opened_first, copy.records)}
            kept = keys.keys() - copy.lacking(keys)
            copy.remove([*first, *sorted({*copy.records, *copy.added()} - kept - first)])
        elif self.path.path.exists():
            self.path.path.rename(context.output.scratch / f"{self.path.name}-withdrawn")

    def install(self, version: DatasetFiles | None, context: Context) -> None:
        """Puts a copy of an export's version into the folder that trainers open."""
        if not version:
            notes = [f"{self.path.name}/{name}" for name in (STAMP, JOURNAL)]
            self.path.parent.remove([*notes, f"{self.folder.name}/{_BEGUN}"])
        elif isinstance(self.path, LocalFolder):
            (context.output.scratch / self.path.name).rename(self.path.path)
            sync(self.path.path.parent)
        else:
            _copy(version, self.published, context)
        self.published.mark_damaged([])

    def _read_link(self) -> str:
        """Returns the version that an export's folder links to, or "" if it is no link."""
        target = ""
        with suppress(OSError):
            if isinstance(self.path, LocalFolder):
                target = os.readlink(self.path.path)
            else:
                target = self.root.read(self.part).decode(errors="replace").strip()
        version = target.removeprefix(f"{self.folder.name}/")
        return version if VERSION.fullmatch(version) else ""


def publish(
    context: Context, wanted: Mapping[Versions, DatasetFiles | None], force: bool
) -> list[str]:
    """Publishes each split of an export, or removes one given as None. Returns warnings."""
    due = {versions: files for versions, files in wanted.items() if versions.is_due(files, force)}
    warnings = [line for versions in due for line in versions.prepare(due[versions], context)]
    context.output.check_lock()
    # All go before any comes, so that no episode is ever in two splits.
    for versions, version in due.items():
        versions.withdraw(version, context, force)
    for versions, version in due.items():
        versions.install(version, context)
    for versions, version in wanted.items():
        if version:  # also where it has the same files as the version before
            versions.published.stamp(version.folder.name)
    for versions in due:
        if versions.current and isinstance(versions.folder, LocalFolder):
            # Deleting the withdrawn copy touches the videos that it shared with its version.
            shutil.rmtree(context.output.scratch / f"{versions.path.name}-withdrawn", True)
            context.soundness.renew(versions.folder / versions.current)
    context.soundness.save()
    return warnings


def _copy(version: DatasetFiles, copy: ExportFiles, context: Context) -> None:
    """Copies the missing files of an export to another folder, the one that opens it last."""
    update = ExportUpdate(copy, version.keys(), context)
    last = {*filter(version.is_opened_first, update.lacking)}
    shared = re.compile(version.exporter.never_written_to)
    with writing([update]):
        update.keep(
            version, update.lacking - last, may_share=lambda name: bool(shared.fullmatch(name))
        )
        if update.lacking == last:
            update.keep(version, may_share=lambda name: False)
    copy.stamp(version.folder.name)


def exports_of(output: Output, version: str, kind: str) -> dict[str, ExportFiles]:
    """Returns the file sets of a dataset version's export, such as LeRobot, by split.

    The keys are "train" and "validation", and a split with no export is omitted. It prefers the
    version's own folders, which never change. Exports by earlier robodata releases record no
    version, so they count as the published one's.
    """
    published, found = output.published(), {}
    is_unnamed = published and published.version == version and not published.covers_exports
    open_files = DatasetFiles if EXPORTERS[kind].has_versions else ExportFiles
    for split, part in zip(("train", "validation"), split_parts(kind), strict=True):
        files = open_files(output.folder, f"{part}-versions/{version}")
        if files.version != version:
            files = open_files(output.folder, part)
        if files.version == version or (
            is_unnamed and not files.version and files.records and files.is_whole()
        ):
            found[split] = files
    return found


def export_folders(root: Folder, kind: str) -> list[list[ExportFiles]]:
    """Lists the folders of one kind of export, as a list for each split that has been exported.

    Each has the published folder, then the stored version that it is a copy of, if there is one.
    """
    splits = []
    for part in split_parts(kind):
        if not EXPORTERS[kind].has_versions:
            folders = [ExportFiles(root, part)]
        else:
            versions = Versions(root, part)
            folders = [versions.published]
            if versions.current and versions.published.part == part:
                folders.append(versions.open(versions.current))
        if JOURNAL in folders[0].stored or folders[0].added():
            splits.append(folders)
    return splits
