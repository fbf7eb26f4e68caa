"""A folder of exported files, with a journal of which are ours and what each was made from."""

import json
import os
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.format.manifest import FileInfo
from robodata_pipeline.publish.integrity import sha256_of, wrong_checksums, wrong_sizes
from robodata_pipeline.storage.atomic import PARTIAL
from robodata_pipeline.storage.folder import Folder
from robodata_pipeline.storage.local import LocalFolder

JOURNAL = ".robodata-export.json"
SECONDS_BETWEEN_SAVES = 0.1
_BYTES_SAVED_A_SECOND = 500_000  # a large journal is saved less often


def split_names(kind: str) -> tuple[str, str]:
    """Names an export's folders for the training episodes and for the validation episodes.

    Trainers read all that they are pointed at, so held-out episodes must lie elsewhere.
    """
    return kind, f"{kind}-validation"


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
        self.folder, self.stored = folder, folder.files()
        self._next_save = 0.0
        try:
            rows = json.loads(folder.read(JOURNAL))
            self._made = {name: Made(*row) for name, row in rows.items()}
        except (FileNotFoundError, ValueError):
            self._made = {}

    @property
    def exists(self) -> bool:
        return JOURNAL in self.stored

    def lost(self) -> list[str]:
        """The files that were begun or made, but are not there in full."""
        return [
            name
            for name, made in self._made.items()
            if name not in self.stored or self.stored[name].size != made.size
        ]

    def added(self) -> list[str]:
        """Lists the files that we did not write. A link holds no data, and does not count."""
        others = self.stored.keys() - self._made.keys() - {JOURNAL}
        names = (name for name in sorted(others) if not name.endswith(PARTIAL))
        return [name for name in names if not os.path.islink(f"{self.folder}/{name}")]

    def changed(
        self, workers: Workers, progress: Progress, suspects: Collection[str] = ()
    ) -> dict[str, str]:
        """Tells how files differ from what we wrote. It hashes `suspects` and touched files."""
        infos = {name: info for name, info in self.finished().items() if name in self.stored}
        faults = wrong_sizes(infos, self.stored)
        hashed = [
            name
            for name in infos.keys() - faults.keys()
            if name in suspects or self.stored[name].modified > self.stored[JOURNAL].modified
        ]
        return faults | wrong_checksums(self.folder, infos, hashed, workers, progress)

    def check_whole(self) -> None:
        """Hours may pass between the writing of the first file and of the last."""
        self.stored = self.folder.files()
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
        if foreign := [name for name in names if name in self.stored and name not in self._made]:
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

    def copy_in(self, name: str, other: "ExportFolder", other_name: str, linked: bool) -> None:
        """Takes over a file. If it is `linked`, changing it in one folder changes it in both."""
        if linked:
            self.folder.copy_in(name, other.folder, other_name)
        else:
            self.folder.write(name, other.folder.read(other_name))
        self._made[name] = other._made[other_name]

    def remove(self, names: Collection[str]) -> None:
        self.folder.remove(name for name in names if name in self.stored)
        for name in names:
            self._made.pop(name, None)

    def save(self) -> None:
        content = json.dumps(self._made, sort_keys=True).encode()
        self.folder.write(JOURNAL, content)
        pause = max(SECONDS_BETWEEN_SAVES, len(content) / _BYTES_SAVED_A_SECOND)
        self._next_save = time.monotonic() + pause
