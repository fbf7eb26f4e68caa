"""Writes a dataset that is handed over to a folder or a tar file, whole or not at all."""

import os
import tarfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.progress import Advance, Progress
from robodata_pipeline.format.tar import BLOCK, END_OF_ARCHIVE
from robodata_pipeline.pipeline.handover.checksums import CARD, SUMS, Checksums
from robodata_pipeline.pipeline.handover.contents import Handover
from robodata_pipeline.publish.files import refuse_to_replace
from robodata_pipeline.storage.atomic import held_folder, sync
from robodata_pipeline.storage.local import LocalFolder
from robodata_pipeline.storage.space import check_space


@dataclass(frozen=True)
class OnDisk:
    """The folder, or the file whose name ends in .tar, that a dataset is handed over to.

    `confirm` gets a sentence on what would be overwritten, and raises unless the user agrees.
    """

    path: Path
    confirm: Callable[[str], None]

    def check(self) -> bool:
        """Tells whether writing a dataset here would replace an existing folder or tar file.

        Raises if that is not allowed. A folder with files may be replaced only if it is a dataset
        that robodata delivered earlier, and nothing was added to it.
        """
        if not self.path.exists():
            return False
        is_fixed = self.path.is_mount() or self.path == Path.cwd()
        if is_fixed or self._is_tar != self.path.is_file():
            raise RobodataError(
                f"{self.path} cannot be replaced. Give the path of a new folder or tar file."
            )
        if self._is_tar:
            return True
        folder = LocalFolder(self.path)
        others = set(folder.children())
        if earlier := SUMS in others and Checksums.from_bytes(folder.read(SUMS)):
            others = folder.files().keys() - {SUMS, CARD, *earlier.sha256}
        refuse_to_replace(folder, (name for name in others if not name.endswith(".DS_Store")))
        return bool(earlier)

    def write(self, handover: Handover, progress: Progress) -> None:
        """Copies a dataset's files to a hidden place, and then renames that to the wanted path."""
        if is_taken := self.check():
            self.confirm(f"{self.path} exists.")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        check_space(self.path.parent, handover.size, "the copy", remedy="or choose another disk")
        with held_folder(self.path.parent) as scratch:
            new = scratch / "new"
            with progress.task("Copying", handover.size, "B") as advance:
                if self._is_tar:
                    write_file(new, _tar_pieces(self.path.stem, handover), advance)
                else:
                    for name, file in handover.files.items():
                        write_file(new / name, file.pieces(), advance)
                    for folder, _, _ in os.walk(new):
                        sync(Path(folder))
            if self.check() and not is_taken:  # hours may have passed
                self.confirm(f"{self.path} has appeared meanwhile.")
            if self.path.is_dir():
                self.path.rename(scratch / "old")
            new.rename(self.path)
            sync(self.path.parent)

    @property
    def _is_tar(self) -> bool:
        return self.path.suffix.lower() == ".tar"


def write_file(path: Path, pieces: Iterable[bytes], advance: Advance) -> None:
    """Writes a new file and the folders above it, and waits until its bytes are on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "xb") as file:
        for piece in pieces:
            advance(file.write(piece))
    sync(path)


def _tar_pieces(top: str, handover: Handover) -> Iterator[bytes]:
    """Yields the bytes of a tar file that has a dataset's files in the one folder `top`.

    Its headers name no owner and no time, so a version always gives the same bytes.
    """
    for name, file in handover.files.items():
        header = tarfile.TarInfo(f"{top}/{name}")
        header.size = file.size
        yield header.tobuf()
        yield from file.pieces()
        yield bytes(-file.size % BLOCK)
    yield END_OF_ARCHIVE
