"""Opens a dataset for the review page from its listing, and measures it in the background."""

import gc
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from robodata_pipeline.config.project import Project
from robodata_pipeline.core.background import Background
from robodata_pipeline.core.columns import joined_tags
from robodata_pipeline.core.errors import RobodataError, about
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.core.records import Records
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.ingest.choosing import apply_choices
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.edits import EpisodeEdits
from robodata_pipeline.ingest.first_frames import check_first_frames
from robodata_pipeline.ingest.guest_cache import GuestCache
from robodata_pipeline.ingest.inventory import load_all
from robodata_pipeline.ingest.labels import with_labels
from robodata_pipeline.ingest.listed import ListedSource, cache_addresses
from robodata_pipeline.ingest.plan import list_source, wanted_by
from robodata_pipeline.ingest.selection import select
from robodata_pipeline.ingest.tags_file import read_tags_file
from robodata_pipeline.ingest.validation import RuledOut, rule_out
from robodata_pipeline.pipeline.paths import (
    ensure_project_id,
    project_cache,
    project_output,
    project_workers,
)
from robodata_pipeline.review.episodes import listed_rows
from robodata_pipeline.review.rows import Row
from robodata_pipeline.review.server.dataset import ReviewedDataset
from robodata_pipeline.review.server.entry import Entry
from robodata_pipeline.review.server.known import Findings, ListedDataset
from robodata_pipeline.sources.opening import check_exists
from robodata_pipeline.sources.resolver.camera_settings import check_colours_known
from robodata_pipeline.storage.atomic import held_folder


@contextmanager
def reviewing(entry: Entry, progress: Progress) -> Iterator[Callable[[], ReviewedDataset]]:
    """Yields a function that lists a dataset for the review page, and starts to measure it.

    A local recording that datasets.yaml lacks is measured into a temporary cache. When the `with`
    body ends, measuring stops, and that cache is copied to the project's if the entry was saved.
    """
    # Arrow's own allocator would hold on to tens of megabytes from each table that was read.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    temporary = None

    def open_dataset() -> ReviewedDataset:
        project = entry.project()
        cache = temporary or _cache(project, entry.name)
        with about(entry.name):
            dataset, findings = _list(entry, _context(project, entry.name, cache, progress))
        task = partial(_measure, project, entry.name, cache, dataset.listed.key)
        # A fork would share the connections to a remote source.
        measuring = Background(task, may_fork=not dataset.config.url)
        running.close()  # the new one would wait for the earlier one's lock
        running.callback(measuring.stop)
        return ReviewedDataset(entry, dataset, findings, measuring)

    def hand_over(cache: GuestCache) -> None:
        with suppress(RobodataError):  # the page has shown the mistake in datasets.yaml
            if entry.is_saved():
                _cache(entry.project(), entry.name).copy_from(cache)

    with ExitStack() as stack:
        if entry.new_path and not entry.project().dataset(entry.name).url:
            folder = stack.enter_context(held_folder(Path(tempfile.gettempdir())))
            temporary = GuestCache(folder, folder / "dataset")
            stack.callback(hand_over, temporary)
        with ExitStack() as running:
            yield open_dataset


def _cache(project: Project, name: str) -> GuestCache:
    ensure_project_id(project)
    cache = project_cache(project, name)
    return GuestCache(cache.root, cache.home)


def _context(project: Project, name: str, cache: GuestCache, progress: Progress) -> Context:
    """Returns the context for a review's run of a build's stages, which allows bad episodes."""
    config = project.dataset(name).anchored(project.file.parent)
    config = config.model_copy(update={"max_bad_fraction": 1})
    workers = project_workers(project, config.path, [cache.scratch], progress)
    output, lock_file = project_output(project, name), project.lock_file(name)
    return Context(name, config, cache, output, workers, progress, None, lock_file, reviewing=True)


def _list(entry: Entry, context: Context) -> tuple[ListedDataset, Findings]:
    """Lists a dataset's episodes and makes their review rows, without reading any episode."""
    config = context.config
    check_exists(config)
    # Not on a cluster, whose workers may take minutes to start.
    with context.workers if context.workers.are_local else Workers() as workers:
        lock_file = context.lock_file if entry.is_saved() else None
        context = replace(context, workers=workers, lock_file=lock_file)
        unlabelled = list_source(context, wanted_by(config.episodes))
        check_colours_known(unlabelled)
        source, edits = apply_choices(context, unlabelled)
    selected = select(source.episodes, config.episodes)
    listed = ListedSource(check_first_frames(context, source, selected), context.cache)

    unedited_tags = {}
    if retagged := {number for number in edits.keys if edits.of(number).tags}:
        tagged = read_tags_file(config.tags_file) if config.tags_file else []
        for ref in with_labels(unlabelled, config, tagged, EpisodeEdits()).episodes:
            if ref.number in retagged:
                unedited_tags[ref.number] = joined_tags(ref.tags, ref.labels.tags)

    numbers = {ref.number for ref in selected}
    faults = {number: fault for number, fault in listed.faults().items() if number in numbers}
    ruled_out = RuledOut(faults, [ref.number for ref in selected if ref.failed])
    rows = _explained(listed_rows(source, numbers, edits, ruled_out, config), listed)
    findings = Findings(rows, edits.by_number(), ruled_out, {})
    return ListedDataset(config, listed, edits, unedited_tags), findings


def _measure(
    project: Project, name: str, cache: GuestCache, source_key: str, progress: Progress
) -> Findings:
    """Reads, checks and measures all of a dataset's episodes, and returns their review rows."""
    # Only the measuring process needs these, and the page opens sooner without them.
    from robodata_pipeline.pipeline.build import Build
    from robodata_pipeline.pipeline.reviewing import review_build

    gc.set_threshold(200_000)  # as in the commands: listings make many objects and no garbage
    # The server has checked the lock file. At this priority, holding its lock would delay edits.
    context = replace(_context(project, name, cache, progress), lock_file=None)
    with cache.writing(progress), context.workers:
        build = Build(context)
        plan = build.plan()
        listed = ListedSource(plan.source, cache)
        if listed.key != source_key:
            raise RobodataError("the source has changed since the page listed it.")
        reviewed = review_build(build)
        catalog = reviewed.catalog
        sound = (catalog.before_where or catalog).recorded if catalog else []
        ruled_out = RuledOut({}, [])
        if len(sound) < len(plan.episodes):
            infos = load_all(context, plan, force=False).infos
            loaded = [(planned.episode, infos[planned.key]) for planned in plan.episodes]
            ruled_out = rule_out(plan.source, context.config, loaded)
    rows = _explained(reviewed.rows, listed)
    return Findings(rows, plan.edits.by_number(), ruled_out, cache_addresses(sound))


def _explained(rows: Iterable[Row], listed: ListedSource) -> Records[Row]:
    """Returns review rows, where an excluded episode's also says why it is unusable, if it is."""
    # A remote source's excluded episodes are not fetched, and may only seem broken.
    faults = {} if listed.source.origin else listed.faults()

    def explained(row: Row) -> Row:
        if row.status == "excluded" and (fault := faults.get(row.episode)):
            return row._replace(reason=f"{row.reason}, and it cannot be used: {fault}")
        return row

    return Records(Row, map(explained, rows))
