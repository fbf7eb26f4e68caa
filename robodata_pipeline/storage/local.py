"""Reads and writes a folder on a disk."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from robodata_pipeline.storage import page_cache
from robodata_pipeline.storage.atomic import partial_file, replace_file, sync
from robodata_pipeline.storage.folder import Folder, Span, Stored, merge_spans
from robodata_pipeline.storage.open_files import OpenFiles


@dataclass(frozen=True)
class LocalFolder(Folder):
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> "LocalFolder":
        return LocalFolder(self.path / name)

    @property
    def parent(self) -> "LocalFolder":
        return LocalFolder(self.path.parent)

    @property
    def name(self) -> str:
        return self.path.name

    def files(self) -> dict[str, Stored]:
        found = {}
        for folder, _, names in os.walk(self.path):
            for name in names:
                with suppress(FileNotFoundError):
                    status = os.stat(f"{folder}/{name}")
                    relative = f"{folder}/{name}"[len(str(self.path)) + 1 :]
                    # Unlike the time of modification, this one cannot be set back.
                    mark = f"{status.st_ino}-{status.st_ctime_ns}"
                    found[relative] = Stored(
                        status.st_size, status.st_mtime, mark, status.st_ino, status.st_nlink
                    )
        return found

    def children(self) -> list[str]:
        return sorted(os.listdir(self.path)) if self.path.is_dir() else []

    def open(self, name: str) -> BinaryIO:
        return open(self.path / name, "rb")

    def read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()

    def read_spans(self, spans: Sequence[Span]) -> Iterator[bytes]:
        with OpenFiles() as files:
            for name, offset, size in merge_spans(spans):
                page_cache.read_ahead(files[f"{self.path}/{name}"], offset, size)
            for name, offset, size in spans:
                yield os.pread(files[f"{self.path}/{name}"], size, offset)

    def write(self, name: str, content: bytes) -> None:
        replace_file(self._prepared(name), content)

    def move_in(self, name: str, file: Path, sha256: str | None = None) -> None:
        os.replace(file, self._prepared(name))

    def copy_in(self, name: str, source: "LocalFolder", source_name: str) -> None:
        path = self._prepared(name)
        with partial_file(path.parent) as partial:
            try:
                os.link(source.path / source_name, partial)
            except OSError:  # not every file system has hard links
                shutil.copyfile(source.path / source_name, partial)
                sync(partial)
            os.replace(partial, path)

    def fsync(self, name: str) -> None:
        with self.open(name) as file:
            os.fsync(file.fileno())
            page_cache.forget(file.fileno())
        sync((self.path / name).parent)

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            (self.path / name).unlink(missing_ok=True)
            with suppress(OSError):
                for folder in Path(name).parents[:-1]:
                    (self.path / folder).rmdir()

    def _prepared(self, name: str) -> Path:
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path
