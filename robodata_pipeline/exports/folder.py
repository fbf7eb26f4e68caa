"""A folder of exported files, with a journal of which are ours and what each was made from."""

import json
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.format.manifest import FileInfo
from robodata_pipeline.publish.integrity import sha256_of
from robodata_pipeline.storage.folder import Folder
from robodata_pipeline.storage.local import LocalFolder

JOURNAL = ".robodata-export.json"
SECONDS_BETWEEN_SAVES = 0.1
_BYTES_SAVED_A_SECOND = 500_000  # a large journal is saved less often


def move_in(folder: Folder, name: str, file: Path) -> FileInfo:
    sha256 = sha256_of(LocalFolder(file.parent), file.name)
    info = FileInfo(size=file.stat().st_size, sha256=sha256)
    folder.move_in(name, file)
    return info


class Made(NamedTuple):
    key: str = ""  # empty until the file is whole
    size: int = -1
    sha256: str = ""
    facts: Any = None  # what its export wants to know without opening it


class ExportFolder:
    def __init__(self, folder: Folder) -> None:
        self.folder, self._stored = folder, folder.files()
        self._next_save = 0.0
        try:
            rows = json.loads(folder.read(JOURNAL))
            self._made = {name: Made(*row) for name, row in rows.items()}
        except (FileNotFoundError, ValueError):
            self._made = {}

    @property
    def exists(self) -> bool:
        return JOURNAL in self._stored

    def lost(self) -> list[str]:
        """The files that were begun or made, but are not there in full."""
        return [
            name
            for name, made in self._made.items()
            if name not in self._stored or self._stored[name].size != made.size
        ]

    def touched(self) -> list[str]:
        """The files that have been written to since the journal was."""
        saved = self._stored[JOURNAL].modified if self.exists else 0
        return [name for name, stored in self._stored.items() if stored.modified > saved]

    def check_whole(self) -> None:
        """Hours may pass between the writing of the first file and of the last."""
        self._stored = self.folder.files()
        if lost := self.lost():
            raise RobodataError(
                f"something deleted or changed {some_of(lost, 3)} in {self.folder} during the "
                "export. Run again to replace what is lost."
            )

    def facts(self, name: str) -> Any:
        return self._made[name].facts

    def keys(self) -> dict[str, str]:
        return {name: made.key for name, made in self._made.items()}

    def finished(self) -> dict[str, FileInfo]:
        """The files that were made, as they were then."""
        return {
            name: FileInfo(size=one.size, sha256=one.sha256)
            for name, one in self._made.items()
            if one.key
        }

    def lacking(self, wanted: Mapping[str, str]) -> list[str]:
        """`wanted` holds each file's key."""
        lost = set(self.lost())
        return [n for n, key in wanted.items() if n in lost or self._made.get(n, Made()).key != key]

    def surplus(self, wanted: Mapping[str, str]) -> list[str]:
        return [name for name in self._made if name not in wanted]

    def begin(self, names: list[str]) -> None:
        """Claims the names before any is written, so that a killed export knows its own files."""
        if foreign := [name for name in names if name in self._stored and name not in self._made]:
            raise RobodataError(
                f"{self.folder} holds files that robodata has no record of writing: "
                f"{some_of(foreign, 3)}. They are left as they are: move them away."
            )
        self.claim(names)

    def claim(self, names: Collection[str]) -> None:
        self._made |= dict.fromkeys(names, Made())
        self.save()

    def finish(self, name: str, key: str, info: FileInfo, facts: Any = None) -> None:
        self.folder.fsync(name)
        self._made[name] = Made(key, info.size, info.sha256, facts)
        if time.monotonic() > self._next_save:
            self.save()

    def copy_in(self, name: str, other: "ExportFolder", other_name: str) -> None:
        self.folder.copy_in(name, other.folder, other_name)
        made = other._made[other_name]
        self.finish(name, made.key, FileInfo(size=made.size, sha256=made.sha256), made.facts)

    def remove(self, names: list[str]) -> None:
        self.folder.remove(name for name in names if name in self._stored)
        for name in names:
            del self._made[name]

    def save(self) -> None:
        content = json.dumps(self._made, sort_keys=True).encode()
        self.folder.write(JOURNAL, content)
        pause = max(SECONDS_BETWEEN_SAVES, len(content) / _BYTES_SAVED_A_SECOND)
        self._next_save = time.monotonic() + pause
