"""Compares a folder's listing with the record of the files that robodata wrote there."""

import json
import os
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.format.manifest import json_bytes
from robodata_pipeline.storage.atomic import PARTIAL
from robodata_pipeline.storage.folder import Folder, Stored

_DAMAGED = ".robodata-damaged.json"


class FileRecord(NamedTuple):
    """The size, checksum and input hash of an output file. The defaults mean it is unfinished."""

    key: str = ""  # a hash of what the file was made from
    size: int = -1
    sha256: str = ""
    facts: Any = None  # what its writer wants to know later without opening it


class FileSet:
    """The files of a dataset version or an export, with the size and checksum recorded for each.

    `record_file` names the file that holds those records, such as manifest.json. `root` is the
    dataset's output folder, and `part` is the path of these files within it.
    """

    def __init__(
        self,
        root: Folder,
        part: str,
        folder: Folder,
        record_file: str,
        records: dict[str, FileRecord],
    ) -> None:
        self.root, self.part, self.folder = root, part, folder
        self.record_file, self.records = record_file, records

    def __str__(self) -> str:
        return f"version {self.part}"

    @cached_property
    def stored(self) -> dict[str, Stored]:
        """Returns the size and modification time of each file in an output folder, by name.

        The folder is listed only on first use.
        """
        return self.folder.files()

    @cached_property
    def marked(self) -> set[str]:
        """Returns the names of the output files that `robodata verify` found damaged."""
        return set(self._all_marks().get(self.part, ()))

    def mark_damaged(self, names: Collection[str]) -> None:
        """Saves the list of damaged output files, so that the next build replaces them.

        The list takes the place of any earlier one for the same dataset version or export.
        """
        before, self.marked = self._all_marks(), set(names)
        marks = {part: some for part, some in (before | {self.part: sorted(names)}).items() if some}
        if marks:
            self.root.write(_DAMAGED, json_bytes(marks))
        elif before:
            self.root.remove([_DAMAGED])

    def keys(self) -> dict[str, str]:
        """Returns, by name, the hash of the inputs that each finished output file was made from."""
        return {name: record.key for name, record in self.records.items() if record.key}

    def faults(self) -> dict[str, str]:
        """Says which output files are missing, of a wrong size, or failed `robodata verify`."""
        failed = sorted(self.marked.intersection(self.keys()))
        return dict.fromkeys(failed, "failed `robodata verify`") | self._wrong_sizes()

    def is_whole(self) -> bool:
        """Tells whether all files of a dataset version or export look intact, without reading."""
        return not self._lost() and not self.marked

    def check_whole(self) -> None:
        """Raises if an output file went missing or changed size during a build of maybe hours."""
        if lost := self._lost():
            raise RobodataError(
                f"something deleted or changed {some_of(lost, 3)} of {self} during the build. Run "
                "again to replace what is lost; an incomplete version is not published."
            )

    def lacking(self, wanted: Mapping[str, str]) -> set[str]:
        """Names the `wanted` output files that are missing, damaged or made from other inputs."""
        keys, faults = self.keys(), self.faults()
        return {name for name, key in wanted.items() if keys.get(name) != key or name in faults}

    def added(self) -> list[str]:
        """Lists an output folder's files that robodata did not write, except symbolic links."""
        others = self.stored.keys() - self.records.keys() - {self.record_file}
        names = (name for name in sorted(others) if not name.endswith(PARTIAL))
        return [name for name in names if not os.path.islink(f"{self.folder}/{name}")]

    def _wrong_sizes(self) -> dict[str, str]:
        faults = {}
        for name in self.keys():
            if name not in self.stored:
                faults[name] = "is missing"
            elif (size := self.stored[name].size) != self.records[name].size:
                faults[name] = f"has {size:,} bytes instead of {self.records[name].size:,}"
        return faults

    def _lost(self) -> list[str]:
        unfinished = (name for name, record in self.records.items() if not record.key)
        return [*self._wrong_sizes(), *unfinished, *({self.record_file} - self.stored.keys())]

    def _all_marks(self) -> dict[str, list[str]]:
        try:
            return dict(json.loads(self.root.read(_DAMAGED)))
        except (FileNotFoundError, ValueError):
            return {}


def refuse_to_replace(folder: Folder, foreign: Iterable[str]) -> None:
    """Raises if writing to an output folder would overwrite `foreign` files of another tool."""
    if names := sorted(foreign):
        raise RobodataError(
            f"{folder} holds files that robodata has no record of writing: {some_of(names, 3)}. "
            "They are left as they are: move them away, or choose another output folder."
        )
