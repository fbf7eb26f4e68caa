"""Keeps the records of an export's files in a journal, so that a killed export loses no work."""

import json
import os
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Protocol

from robodata_pipeline.core.errors import some_of
from robodata_pipeline.format.manifest import FileInfo, json_bytes
from robodata_pipeline.publish.files import FileRecord, FileSet, refuse_to_replace
from robodata_pipeline.publish.output import Output
from robodata_pipeline.publish.soundness import Soundness
from robodata_pipeline.publish.update import Destination, Update
from robodata_pipeline.storage.folder import Folder

JOURNAL = ".robodata-export.json"
STAMP = ".robodata-version.json"  # names the dataset version, once the export is whole
_SECONDS_BETWEEN_SAVES = 0.1
_BYTES_SAVED_A_SECOND = 500_000  # a large journal is saved less often


def split_parts(kind: str) -> tuple[str, str]:
    """Names an export's folders for the training episodes and for the validation episodes.

    Trainers read all that they are pointed at, so held-out episodes must lie elsewhere.
    """
    return f"exports/{kind}", f"exports/{kind}-validation"


class _Build(Protocol):
    """The output folder and cached checksums that a build provides for writing an export."""

    @property
    def output(self) -> Output: ...

    @property
    def soundness(self) -> Soundness: ...


class ExportFiles(FileSet):
    """The files in an export's folder, with the checksums that .robodata-export.json records."""

    def __init__(self, root: Folder, part: str) -> None:
        super().__init__(root, part, root / part, JOURNAL, {})
        with suppress(FileNotFoundError, ValueError):
            rows = json.loads(self.folder.read(JOURNAL))
            self.records = {name: FileRecord(*row) for name, row in rows.items()}

    def __str__(self) -> str:
        return str(self.folder)

    @property
    def version(self) -> str | None:
        """Returns the dataset version recorded in a finished export, or None if there is none."""
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            return str(json.loads(self.folder.read(STAMP))["version"])
        return None

    def stamp(self, version: str) -> None:
        """Records in a finished export which dataset version it was made from."""
        if self.version != version:
            self.folder.write(STAMP, json_bytes({"name": self.root.name, "version": version}))

    def added(self) -> list[str]:
        return [name for name in super().added() if name != STAMP]

    def outdated(self, wanted: Mapping[str, str]) -> int:
        """Counts the files that must be written or deleted to bring an export up to date."""
        return len(self.lacking(wanted)) + len(self.records.keys() - wanted.keys())

    def remove(self, names: Collection[str]) -> None:
        """Deletes files of an export and forgets their checksums, in the given order."""
        self.folder.remove([name for name in names if self.stored.pop(name, None)])
        for name in names:
            self.records.pop(name, None)

    def set_aside(self, names: Collection[str]) -> list[str]:
        """Backs up an export's files that another tool wrote or changed. Returns a warning."""
        if not names:
            return []
        moment = f"{time.strftime('%Y-%m-%d-%H%M%S')}-{os.urandom(2).hex()}"
        export = self.part.partition("-versions/")[0]  # an export and its versions share a place
        aside = self.root / f"{export}-set-aside" / moment
        for name in names:
            aside.copy_in(name, self.folder, name)
        return [f"{some_of([*names], 3)} no longer fitted {self.folder}, and moved to {aside}"]


class ExportUpdate(Update):
    """Updates an export's folder, and logs finished files so that a killed run can resume."""

    files: ExportFiles

    def __init__(
        self, files: ExportFiles, wanted: Mapping[str, str], build: _Build, force: bool = False
    ) -> None:
        destination = Destination(files.folder, build.output.scratch)
        super().__init__(files, wanted, destination, build.soundness, force)
        self.surplus = [name for name in files.records if name not in wanted]
        self._next_save = 0.0

    def add(self, name: str, info: FileInfo, facts: Any = None) -> None:
        super().add(name, info, facts)
        if time.monotonic() > self._next_save:
            self.save()

    def save(self) -> None:
        """Saves an export's list of files and checksums, or deletes it if none is wanted."""
        if not self.wanted:
            self.files.root.remove([f"{self.files.part}/{JOURNAL}"])
            return
        content = json.dumps(self.files.records, sort_keys=True).encode()
        self.files.folder.write(JOURNAL, content)
        pause = max(_SECONDS_BETWEEN_SAVES, len(content) / _BYTES_SAVED_A_SECOND)
        self._next_save = time.monotonic() + pause


@contextmanager
def writing(updates: Collection[ExportUpdate]) -> Iterator[list[str]]:
    """Prepares export folders for the files that the `with` body writes, and checks those after.

    It backs up files that were changed, deletes those no longer wanted, and yields warnings. The
    new files' names are saved first, so that a killed run's files are not taken for another tool's.
    """
    warnings = []
    with ExitStack() as stack:
        for update in (update for update in updates if update.lacking or update.surplus):
            files = update.files
            in_the_way = update.lacking.intersection(files.stored) - files.records.keys()
            refuse_to_replace(files.folder, in_the_way)
            warnings += files.set_aside(sorted(update.damage.keys() & files.stored.keys()))
            files.remove([STAMP, *update.surplus])
            files.records |= dict.fromkeys(update.lacking, FileRecord())
            update.save()
            stack.callback(update.save)
        yield warnings
    for update in updates:
        update.commit()
