"""A folder of exported files, with a journal of which are ours and what each was made from."""

import json
import time
from collections.abc import Mapping
from typing import NamedTuple

from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.format.manifest import FileInfo
from robodata_pipeline.storage.folder import Folder

JOURNAL = ".robodata-export.json"
SECONDS_BETWEEN_SAVES = 5


class Made(NamedTuple):
    key: str = ""  # empty until the file is whole
    size: int = -1
    sha256: str = ""


class ExportFolder:
    def __init__(self, folder: Folder) -> None:
        self.folder, self._stored = folder, folder.files()
        self._saved_at = time.monotonic()
        try:
            rows = json.loads(folder.read(JOURNAL))
            self._made = {name: Made(*row) for name, row in rows.items()}
        except (FileNotFoundError, ValueError):
            self._made = {}

    def lost(self) -> list[str]:
        """The files that were begun or made, but are not there in full."""
        return [
            name
            for name, made in self._made.items()
            if name not in self._stored or self._stored[name].size != made.size
        ]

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
        self._made |= dict.fromkeys(names, Made())
        self.save()

    def finish(self, name: str, key: str, info: FileInfo) -> None:
        self.folder.fsync(name)
        self._made[name] = Made(key, info.size, info.sha256)
        if time.monotonic() - self._saved_at > SECONDS_BETWEEN_SAVES:
            self.save()

    def remove(self, names: list[str]) -> None:
        self.folder.remove(name for name in names if name in self._stored)
        for name in names:
            del self._made[name]

    def save(self) -> None:
        self.folder.write(JOURNAL, json.dumps(self._made, sort_keys=True).encode())
        self._saved_at = time.monotonic()
