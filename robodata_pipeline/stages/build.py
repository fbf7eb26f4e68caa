"""One dataset's build, from its source to its published manifest."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from robodata_pipeline.config import DatasetConfig
from robodata_pipeline.errors import DamagedCache, about
from robodata_pipeline.folders.folder import Folder
from robodata_pipeline.hashing import key_of
from robodata_pipeline.manifest import MANIFEST
from robodata_pipeline.progress import Progress
from robodata_pipeline.project import Project
from robodata_pipeline.sources.registry import check_apart, check_exists
from robodata_pipeline.stages.context import Context
from robodata_pipeline.stages.episodes import Catalog, catalog_episodes
from robodata_pipeline.stages.exports import Exported, export_episodes
from robodata_pipeline.stages.plan import Plan, make_plan
from robodata_pipeline.stages.shards import Packed, pack_shards
from robodata_pipeline.stages.stats import Statistics, compute_statistics
from robodata_pipeline.store.cache import Cache
from robodata_pipeline.store.locking import scratch_folder
from robodata_pipeline.store.output import FlatOutput, LocalOutput, Output
from robodata_pipeline.workers import Workers

T = TypeVar("T")


@dataclass(frozen=True)
class Outcome:
    catalog: Catalog
    stats: Statistics
    packed: Packed
    manifest_file: Folder
    is_new: bool  # whether the current version changed


class Build:
    """Each stage first brings those before it up to date, so none ever works from stale input.

    A stage runs once in a build, however often it is asked for. `force` makes it reuse nothing.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self._plan: Plan | None = None
        self._catalog: Catalog | None = None
        self._stats: Statistics | None = None
        self._packed: Packed | None = None

    def episodes(self, force: bool = False) -> Catalog:
        if self._catalog is None:
            if force:
                self.context.cache.remember("fingerprints", {})
            with about(self.context.name):
                plan = self._plan = make_plan(self.context)
            self._catalog = self._run(lambda: catalog_episodes(self.context, plan, force))
        return self._catalog

    def stats(self, force: bool = False) -> Statistics:
        if self._stats is None:
            self.episodes()
            self._stats = self._run(
                lambda: compute_statistics(self.context, self.episodes(), force)
            )
        return self._stats

    def shards(self, force: bool = False) -> Packed:
        if self._packed is None:
            stats = self.stats()
            self._packed = self._run(
                lambda: pack_shards(self.context, self.episodes(), stats, force)
            )
        return self._packed

    def export(self, kind: str, force: bool = False) -> Exported:
        self.episodes()
        plan = self._plan
        assert plan
        return self._run(lambda: export_episodes(self.context, plan, self.episodes(), kind, force))

    def publish(self) -> Outcome:
        packed, output = self.shards(), self.context.output
        is_new = self._run(lambda: output.publish(packed.manifest))
        return Outcome(self.episodes(), self.stats(), packed, output.folder / MANIFEST, is_new)

    def _run(self, stage: Callable[[], T]) -> T:
        with about(self.context.name):
            try:
                return stage()
            except DamagedCache:
                self._mend_cache()
                return stage()

    def _mend_cache(self) -> None:
        """Damage seldom comes alone, so all of this dataset's entries are checked."""
        assert self._plan
        context = self.context
        keys = {key for p in self._plan.episodes if not p.fault for key in p.entry_keys()}
        context.progress.note("The cache is damaged; reading what it lost from the source again")
        with context.progress.task("Checking the cache", len(keys), "entries") as advance:
            for _ in context.workers.run(context.cache.drop_if_damaged, sorted(keys)):
                advance(1)
        if before := self._catalog:
            after = catalog_episodes(context, self._plan, force=False)
            read, decoded = before.read + after.read, before.decoded + after.decoded
            self._catalog = replace(after, read=read, decoded=decoded)


@contextmanager
def open_build(project: Project, name: str, progress: Progress) -> Iterator[Build]:
    """A build of an entry of datasets.yaml, with its lock held."""
    with about(name):
        config = project.dataset(name)
    output = LocalOutput.at(project.output / name)
    with _open(
        name, config, output, project_cache(project, name), project.workers, progress
    ) as build:
        yield build


@contextmanager
def open_flat_build(
    name: str, config: DatasetConfig, folder: Path, workers: int | None, progress: Progress
) -> Iterator[Build]:
    """A build straight into `folder`, whose cache lasts only as long as it does."""
    output = FlatOutput.at(folder)
    cache = Cache(output.scratch / "cache", output.scratch / "cache", lasting=False)
    with _open(name, config, output, cache, workers, progress) as build:
        yield build


def project_cache(project: Project, name: str) -> Cache:
    # Projects may share a cache and a dataset's name, but never that and an output folder.
    home = f"{name}-{key_of(os.path.relpath(project.output, project.cache))[:8]}"
    return Cache(project.cache, project.cache / "datasets" / home)


@contextmanager
def _open(
    name: str,
    config: DatasetConfig,
    output: Output,
    cache: Cache,
    workers: int | None,
    progress: Progress,
) -> Iterator[Build]:
    with ExitStack() as stack:
        with about(name):
            check_exists(config.path)
            check_apart(config.path, output.scratch.parent, cache.root)
            stack.enter_context(output.held(progress))
            stack.enter_context(scratch_folder(output.scratch))
            stack.enter_context(scratch_folder(cache.scratch))
        pool = stack.enter_context(Workers(workers))
        yield Build(Context(name, config, cache, output, pool, progress))
