"""Proves quickly that a dataset is up to date: nothing was touched since its last build."""

import json
import time
from typing import NamedTuple

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.config.project import Project
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.versions import ALL_VERSIONS
from robodata_pipeline.sources.listings import with_files_beside
from robodata_pipeline.sources.remote.mirror import Mirror
from robodata_pipeline.storage.fingerprints import SETTLED_AFTER_NS
from robodata_pipeline.storage.local import LocalFolder
from robodata_pipeline.storage.patterns import paths_matching
from robodata_pipeline.storage.tree_hash import TreeHash


class TreeFingerprint(NamedTuple):
    key: str  # of the settings, the code's versions, and every file's size, times and inode
    settled: bool  # whether a further change would be sure to show


def fingerprint_tree(config: DatasetConfig) -> TreeFingerprint:
    """Hashes a dataset's settings and the sizes and times of all its files, reading none."""
    now, url = time.time_ns(), config.url
    named = (path for path in config.paths() if not url or path != config.path)
    tree = TreeHash(with_files_beside(match for path in named for match in paths_matching(path)))
    remote = [str(url), Mirror(url, config.path).state()] if url else []
    settings = config.model_dump(mode="json", exclude={"schedule", "watch"})
    key = key_of(ALL_VERSIONS, settings, tree.digest.hexdigest(), *remote)
    return TreeFingerprint(key, now - tree.newest > SETTLED_AFTER_NS)


def record_built(project: Project, name: str, tree: TreeFingerprint, version: str) -> None:
    """Saves the hash of a dataset's files and settings, with the version built from them.

    The hash is taken before the build. Nothing is saved if a file had only just changed, since a
    further change could go unnoticed.
    """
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
