"""Proves quickly that a dataset is up to date: nothing was touched since its last build."""

import json
import os
import stat
import time
from contextlib import suppress
from typing import NamedTuple

import xxhash

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.config.project import Project
from robodata_pipeline.config.registries import FORMATS
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.versions import ALL_VERSIONS
from robodata_pipeline.sources.remote.mirror import Mirror
from robodata_pipeline.storage.fingerprints import SETTLED_AFTER_NS
from robodata_pipeline.storage.local import LocalFolder

_NO_DATA = {".git", ".cache", ".DS_Store"}


class TreeFingerprint(NamedTuple):
    key: str  # of the settings, the code's versions, and every file's size, times and inode
    settled: bool  # whether a further change would be sure to show


def fingerprint_tree(config: DatasetConfig) -> TreeFingerprint:
    """Hashes a dataset's settings and the sizes and times of all its files, reading none."""
    now, tree = time.time_ns(), _TreeHash()
    url, paths = config.url, list(config.paths())
    paths += [path for format in FORMATS.values() for path in format.beside(config.path)]
    tree.add([str(path) for path in paths if not url or path != config.path], None)
    remote = [str(url), Mirror(url, config.path).state()] if url else []
    settings = config.model_dump(mode="json", exclude={"schedule", "watch"})
    key = key_of(ALL_VERSIONS, settings, tree.digest.hexdigest(), *remote)
    return TreeFingerprint(key, now - tree.newest > SETTLED_AFTER_NS)


class _TreeHash:
    """Hashes the sizes and times of all files in a folder tree, to notice changes in any format."""

    def __init__(self) -> None:
        self.digest, self.newest = xxhash.xxh3_128(), 0
        self._seen: set[tuple[int, int]] = set()

    def add(self, names: list[str], folder: int | None) -> None:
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
        self.digest.update(repr((names, facts)).encode())

    def _add_folder(self, name: str, parent: int | None, identity: tuple[int, int]) -> None:
        if identity not in self._seen:
            self._seen.add(identity)
            with suppress(FileNotFoundError, PermissionError):
                folder = os.open(name, os.O_RDONLY, dir_fd=parent)
                try:
                    self.add(sorted(set(os.listdir(folder)) - _NO_DATA), folder)
                finally:
                    os.close(folder)


def record_built(project: Project, name: str, tree: TreeFingerprint, version: str) -> None:
    """Saves which dataset version was built from `tree`, a hash of the files taken beforehand."""
    if tree.settled:
        _records(project).write(f"{name}.json", json.dumps([tree.key, version]).encode())


def is_recorded(project: Project, name: str, tree: TreeFingerprint, version: str) -> bool:
    """Tells whether a dataset version was last built from the present files and settings."""
    try:
        return bool(json.loads(_records(project).read(f"{name}.json")) == [tree.key, version])
    except (FileNotFoundError, ValueError):
        return False


def _records(project: Project) -> LocalFolder:
    return LocalFolder(project.state / "built")
