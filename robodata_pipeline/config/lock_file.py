"""Reads and writes a dataset's lock file, which ties each choice of an episode to a recording."""

import codecs
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from robodata_pipeline.config.edits import NO_EDIT, Edit
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.storage.atomic import replace_file
from robodata_pipeline.storage.locking import locked

Setting = Literal["edits", "include", "exclude", "index", "tags_file"]


class Locked(BaseModel):
    """A record of which recording the user meant when editing or selecting an episode.

    It is kept in the dataset's lock file, so that a renumbering of the episodes is noticed.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    setting: Setting
    episode: str  # its number or name, as the user wrote it
    recording: str  # its identity
    edit: Edit = NO_EDIT
    grid: tuple[float, float] | None = None  # of the steps that the edit counts, as in `Steps`


@dataclass(frozen=True)
class LockFile:
    dataset: str
    path: Path
    scratch: Path  # a folder for the system's lock, which must stay out of version control

    def changing(self, progress: Progress) -> AbstractContextManager[None]:
        """Returns a context manager that lets only one process change a dataset's lock file."""
        return locked(self.scratch, progress)

    def read(self) -> list[Locked]:
        """Reads a lock file's episode edits and selections. A missing file has none."""
        try:
            lines = self.path.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines()
        except FileNotFoundError:
            return []
        entries = []
        for number, line in enumerate(lines, 1):
            try:
                entries += [Locked.model_validate_json(line)] if line.strip() else []
            except ValidationError:
                raise RobodataError(
                    f"{self.path}, line {number} is damaged. Restore the file; after a merge, keep "
                    "the lines of both sides. Or check the choices by hand, and run "
                    f"`robodata relock {self.dataset} --as-written`."
                ) from None
        return entries

    def write(self, entries: Sequence[Locked]) -> None:
        """Writes episode edits and selections to the lock file, sorted, if they have changed."""
        ordered = sorted(entries, key=lambda line: (line.setting, len(line.episode), line.episode))
        lines = [f"{entry.model_dump_json(exclude_defaults=True)}\n" for entry in ordered]
        self.path.parent.mkdir(exist_ok=True)
        replace_file(self.path, "".join(lines).encode())
