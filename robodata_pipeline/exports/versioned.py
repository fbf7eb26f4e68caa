"""Makes a new version of an export from earlier ones' files and new ones, and publishes it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from robodata_pipeline.exports.base import Exported
from robodata_pipeline.exports.versions import Versions, publish
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.publish.journal import ExportUpdate, split_parts, writing
from robodata_pipeline.storage.folder import Folder


class PlannedFiles(NamedTuple):
    """The files that one folder of an export is to hold."""

    keys: Mapping[str, str]  # by name, a hash of each file's inputs
    metadata: Collection[str]  # those that describe the others, and are written after them


class VersionedExport(ABC):
    """The base class of exports whose files only make sense together, such as a LeRobot dataset.

    A subclass plans each folder's files, by the folder's path in `split_parts`, and writes those
    that no earlier version has.
    """

    key: str

    def __init__(self, context: Context, kind: str, planned: Mapping[str, PlannedFiles]) -> None:
        self._context, self._kind, self._planned = context, kind, planned

    @property
    def outdated(self) -> int:
        keys = {part: files.keys for part, files in self._planned.items()}
        sides = (Versions(self._context.output.folder, part) for part in split_parts(self._kind))
        return sum(side.published.outdated(keys.get(side.part, {})) for side in sides)

    def run(self, version: str, force: bool) -> Exported:
        context, planned, updates, folders = self._context, self._planned, {}, dict[str, Folder]()
        sides = {part: Versions(context.output.folder, part) for part in split_parts(self._kind)}
        for versions in sides.values():
            versions.published.check_untouched(context)
        wanted = {part: sides[part].open(version) for part in planned}
        for prefix, (part, files) in zip(("", "validation "), wanted.items(), strict=False):
            files.check_untouched(context)
            updates[part] = ExportUpdate(files, planned[part].keys, context, force)
            folders |= {f"{prefix}folder": sides[part].path, f"{prefix}version": files.folder}
        due = {part: update for part, update in updates.items() if update.lacking}
        # An episode that changes sides finds its videos in the other split's version.
        givers = [*sides.values()] if due and not force else []
        donors = [donor for versions in givers for donor in versions.latest()]
        notes = [*self._omissions()]
        for part, update in due.items():
            notes += wanted[part].set_aside(wanted[part].rewritten)
            sides[part].begin(version)
            update.lacking.update(planned[part].metadata)
        with writing(updates.values()) as warnings:
            for part, update in due.items():
                for donor in donors:
                    ours = update.lacking.difference(donor.rewritten)
                    # Trainers write metadata in place, which must not change another version.
                    update.keep(donor, ours.difference(planned[part].metadata))
                    update.keep(donor, ours, may_share=lambda name: False)
            self._write(updates)
        for files in wanted.values():
            files.stamp(version)
        warnings += publish(context, {sides[part]: wanted.get(part) for part in sides}, force)
        count = sum(len(files.keys) for files in planned.values())
        written = sum(len(update.lacking) for update in due.values())
        return Exported(self._kind, self.key, folders, count, written, 0, notes + warnings)

    @abstractmethod
    def _write(self, updates: Mapping[str, ExportUpdate]) -> None:
        """Writes the files that each folder of an export's new version still lacks."""

    @abstractmethod
    def _omissions(self) -> Iterator[str]:
        """Yields a warning for each thing, such as depth, that an export leaves out."""
