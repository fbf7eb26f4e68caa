"""Hashes the sizes and times of all files under some paths, without reading any."""

import marshal
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import xxhash

_NO_DATA = {".git", ".cache", ".DS_Store"}


class TreeHash:
    """Hashes the sizes and times of all files in a folder tree, to notice changes in any format."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.digest = xxhash.xxh3_128()
        self.newest = 0  # the latest change of any file, in nanoseconds
        self._seen: set[tuple[int, int]] = set()
        self._add([str(path) for path in paths], None)

    def _add(self, names: list[str], folder: int | None) -> None:
        facts = []
        for name in names:
            try:
                status = os.stat(name, dir_fd=folder)
            except OSError:  # gone since, or a broken link: the build will say if it matters
                continue
            if stat.S_ISDIR(status.st_mode):
                self._add_folder(name, folder, (status.st_dev, status.st_ino))
            else:
                facts.append(
                    (status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino)
                )
        self.newest = max(self.newest, max(facts, default=[0])[0])
        # Version 2 gives equal values equal bytes, which later ones do not.
        self.digest.update(marshal.dumps((names, facts), 2))

    def _add_folder(self, name: str, parent: int | None, identity: tuple[int, int]) -> None:
        if identity not in self._seen:
            self._seen.add(identity)
            with suppress(FileNotFoundError, PermissionError):
                folder = os.open(name, os.O_RDONLY, dir_fd=parent)
                try:
                    self._add(sorted(set(os.listdir(folder)) - _NO_DATA), folder)
                finally:
                    os.close(folder)
