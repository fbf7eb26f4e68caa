"""Runs one dataset's build, from its source to its published manifest."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.config.project import Project
from robodata_pipeline.core.errors import DamagedCache, RobodataError, about
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.exports.base import Export, Exported, Exporter
from robodata_pipeline.format.manifest import MANIFEST
from robodata_pipeline.ingest.cache import Cache
from robodata_pipeline.ingest.catalog import Catalog, catalog_episodes
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.identifier import GRIDS, IDENTITIES
from robodata_pipeline.ingest.plan import Plan, make_plan
from robodata_pipeline.ingest.published import note_changed_sides
from robodata_pipeline.pipeline.history import record_publication
from robodata_pipeline.pipeline.paths import (
    ensure_project_id,
    project_cache,
    project_output,
    project_workers,
)
from robodata_pipeline.pipeline.tree_fingerprint import fingerprint_tree, record_built
from robodata_pipeline.publish.output import FlatOutput
from robodata_pipeline.review.episodes import Review, choose_measured, review_episodes
from robodata_pipeline.review.previews import Preview, draw_previews
from robodata_pipeline.review.sheets import Sheet, draw_flagged, draw_sheets
from robodata_pipeline.shards.stage import ExportInfo, Packed, draft_version, pack_shards
from robodata_pipeline.sources.opening import check_exists
from robodata_pipeline.stats.stage import Statistics, compute_statistics
from robodata_pipeline.storage.apart import check_apart
from robodata_pipeline.storage.folder import Folder
from robodata_pipeline.storage.locking import scratch_folder

T = TypeVar("T")


@dataclass(frozen=True)
class BuildResult:
    """The results of a finished dataset build: its episodes, statistics, shards and manifest."""

    catalog: Catalog
    stats: Statistics
    packed: Packed
    manifest_file: Folder
    is_new: bool  # whether the current version changed


class Build:
    """Runs the stages of one dataset's build. Each first brings those before it up to date.

    A stage runs once in a build, however often it is asked for. `force` makes it reuse nothing.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self._plan: Plan | None = None
        self._catalog: Catalog | None = None
        self._stats: Statistics | None = None
        self._review: Review | None = None
        self._packed: Packed | None = None
        self._exports: dict[str, Export] = {}
        self._unfinished = {MANIFEST, *context.config.exports}

    @property
    def finished_version(self) -> str | None:
        """Returns the published dataset version once its exports are done too, or else None."""
        return self._packed.manifest.version if self._packed and not self._unfinished else None

    def plan(self) -> Plan:
        if self._plan is None:
            with about(self.context.name):
                self._plan = make_plan(self.context)
        return self._plan

    def episodes(self, force: bool = False) -> Catalog:
        if self._catalog is None:
            if force:
                for kept in ("fingerprints", "listings", IDENTITIES, GRIDS):
                    self.context.cache.put(kept, {})
            plan = self.plan()
            self._catalog = self._run(
                lambda: catalog_episodes(self.context, plan, choose_measured, force)
            )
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
            stats, warnings, exports = self.stats(), self.review().warnings, self._export_info()
            self._packed = self._run(
                lambda: pack_shards(self.context, self.episodes(), stats, exports, warnings, force)
            )
        return self._packed

    def export(self, kind: str, force: bool = False) -> Exported:
        export, version = self._prepared(kind), self._version()
        self._run(self.context.output.check_lock)
        done = self._run(lambda: export.run(version, force))
        self._run(self.context.output.check_lock)
        self._unfinished.discard(kind)
        return done

    def review(self) -> Review:
        if self._review is None:
            plan, _ = self.plan(), self.episodes()
            self._review = self._run(lambda: review_episodes(self.context, plan, self.episodes()))
        return self._review

    def contact_sheets(self) -> list[Sheet]:
        self.episodes()
        return self._run(lambda: draw_sheets(self.context, self.plan(), self.episodes()))

    def flagged_frames(self) -> dict[int, str]:
        flagged = self.review().flagged
        return self._run(lambda: draw_flagged(self.context, self.plan(), self.episodes(), flagged))

    def previews(self) -> list[Preview]:
        review = self.review()
        return self._run(lambda: draw_previews(self.context, self.plan(), self.episodes(), review))

    def publish(self) -> BuildResult:
        packed, output = self.shards(), self.context.output
        self._run(lambda: note_changed_sides(self.context, self.plan().source, packed.manifest))
        if not isinstance(output, FlatOutput):
            self._run(lambda: record_publication(output, packed.manifest))
        is_new = self._run(lambda: output.publish(packed.manifest))
        self.context.cache.drop_videos()  # the next build finds them in the published shards
        self._unfinished.discard(MANIFEST)
        return BuildResult(self.episodes(), self.stats(), packed, output.folder / MANIFEST, is_new)

    def _prepared(self, kind: str) -> Export:
        """Works out which files an export consists of, without writing any."""
        if kind not in self._exports:
            plan, _ = self.plan(), self.episodes()
            exporter: Exporter = self.context.config.exports[kind]
            self._exports[kind] = self._run(
                lambda: exporter.prepare(self.context, plan, self.episodes(), kind)
            )
        return self._exports[kind]

    def _export_info(self) -> ExportInfo:
        """Returns the manifest's entry for each export that the dataset's settings ask for.

        An export that cannot be prepared is left out here, and raises its error when it is run.
        """
        records = {}
        for kind, exporter in sorted(self.context.config.exports.items()):
            with suppress(RobodataError):  # `export` raises it, and the shards need not wait
                records[kind] = exporter.record(self._prepared(kind))
        return records

    def _version(self) -> str:
        """Returns the name of the dataset version that is being built, without packing it."""
        if self._packed:
            return self._packed.manifest.version
        stats, exports = self.stats(), self._export_info()
        draft = self._run(lambda: draft_version(self.context, self.episodes(), stats, exports))
        return draft[0].version

    def _run(self, stage: Callable[[], T]) -> T:
        """Calls a build stage and returns its result, adding the dataset's name to any error.

        If the cache turns out to be damaged, it repairs the cache and tries once more.
        """
        with about(self.context.name):
            try:
                return stage()
            except DamagedCache:
                self._mend_cache()
                return stage()

    def _mend_cache(self) -> None:
        """Checks all of this dataset's cache entries, and makes the damaged ones again."""
        context, keys = self.context, self.context.cache.in_use()
        context.progress.note("The cache is damaged; reading what it lost from the source again")
        meter = context.progress.meter("Checking the cache", "entries")
        context.workers.map(context.cache.drop_if_damaged, keys, meter)
        context.workers.map(context.cache.drop_video_if_damaged, context.cache.video_keys())
        if before := self._catalog:
            after = catalog_episodes(context, self.plan(), choose_measured, force=False)
            read, decoded = before.read + after.read, before.decoded + after.decoded
            self._catalog = replace(after, read=read, decoded=decoded)


@contextmanager
def open_build(
    project: Project, name: str, progress: Progress, reviewing: bool = False
) -> Iterator[Build]:
    """Yields a `Build`, which runs a dataset's stages, and locks the dataset meanwhile.

    `name` is the dataset's entry in datasets.yaml.
    """
    with about(name):
        # This reads the user's code anew: Dagster's definitions can outlive an edit to it.
        config = project.dataset(name).anchored(project.file.parent)
        ensure_project_id(project)
    output, cache = project_output(project, name), project_cache(project, name)
    workers = project_workers(project, config.path, [cache.scratch, output.scratch], progress)
    memory = project.pack_memory_mb and int(project.pack_memory_mb * 1e6)
    lock_file = project.lock_file(name)
    context = Context(name, config, cache, output, workers, progress, memory or None, lock_file)
    with _open(replace(context, reviewing=reviewing)) as build:
        with about(name):
            tree = fingerprint_tree(config)
        yield build
        if build.finished_version:
            with about(name):
                record_built(project, name, tree, build.finished_version)


@contextmanager
def open_flat_build(
    name: str, config: DatasetConfig, folder: Path, workers: int | None, progress: Progress
) -> Iterator[Build]:
    """Yields a `Build` that writes shards straight into `folder`, with a temporary cache.

    The folder is locked during the `with` body.
    """
    check_apart({name: config.path}, folder)
    output = FlatOutput.at(folder)
    cache = Cache(output.scratch / "cache", output.scratch / "cache", lasting=False)
    with _open(Context(name, config, cache, output, Workers(workers), progress)) as build:
        yield build


@contextmanager
def _open(context: Context) -> Iterator[Build]:
    output, cache = context.output, context.cache
    exports = context.config.exports
    with ExitStack() as stack:
        with about(context.name):
            check_exists(context.config)
            stack.enter_context(output.lock(context.progress, "export" if exports else "build"))
            stack.enter_context(scratch_folder(output.scratch))
            stack.enter_context(scratch_folder(cache.scratch))
            stack.enter_context(context.workers)
        yield Build(context)
