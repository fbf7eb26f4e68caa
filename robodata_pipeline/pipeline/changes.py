"""Lists what a build would change in a published dataset, from its source and the cache."""

from collections.abc import Iterator
from dataclasses import replace

from robodata_pipeline.config.project import Project
from robodata_pipeline.core.errors import about, counted
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.exports.versions import export_folders
from robodata_pipeline.format.manifest import Manifest
from robodata_pipeline.ingest.catalog import cached_catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.plan import Plan, make_plan
from robodata_pipeline.pipeline.estimate import Work, estimate_work
from robodata_pipeline.pipeline.paths import project_cache, project_output
from robodata_pipeline.review.episodes import choose_measured
from robodata_pipeline.shards.contents import RECORDED
from robodata_pipeline.shards.stage import draft_version
from robodata_pipeline.sources.remote.opening import NotFetched
from robodata_pipeline.stats.stage import cached_statistics

# The manifest's keys that only follow from the others, or that a draft does not have yet.
_OF_FILES = (
    "shards",
    "validation",
    "shard_keys",
    "shuffle_groups",
    "shard_info",
    "file_info",
    "total_seconds",
)


def pending_changes(
    project: Project, name: str, published: Manifest | None, faults: list[str], estimate: bool
) -> tuple[list[str], Work | None]:
    """Lists the reasons why a dataset is out of date, and estimates the work of building it.

    `faults` names its damaged output files, which come first in the list.
    """
    config, cache = project.dataset(name), project_cache(project, name)
    context = Context(name, config, cache, project_output(project, name), Workers(1), Progress())
    context = replace(context, dry_run=True, lock_file=project.lock_file(name))
    with about(name):
        try:
            plan = make_plan(context)
        except NotFetched as lacking:
            return [*faults, str(lacking)], None
        reasons = [*faults, *_changes(context, plan, published)] if published else faults
    # An estimate reads frames, which under a download budget are not here.
    estimates = reasons and estimate and not config.budget
    return reasons, estimate_work(context, plan, published) if estimates else None


def _changes(context: Context, plan: Plan, published: Manifest) -> Iterator[str]:
    """Yields what a build would change in a published dataset, as far as the cache can tell."""
    config = context.config
    settings = config.model_dump(mode="json", include=RECORDED)
    # A setting that an earlier release did not record counts as empty.
    changed = sorted(
        key for key in settings if (published.settings.get(key) or 0) != (settings[key] or 0)
    )
    if published.has_video_shards != (config.shards == "video"):
        changed.append("shards")
    if config.transform_records() != published.transforms:
        changed.append("transforms")
    if plan.edits.records() != published.curation.edits:
        changed.append("edits")
    if changed:
        yield f"settings changed: {', '.join(changed)}"
    if plan.source.origin != published.origin:
        yield "the manifest names another commit or URL"
    catalog = cached_catalog(context, plan, choose_measured)
    if isinstance(catalog, str):
        yield catalog
        return
    if more := len(catalog.episodes) - published.episodes - published.validation.episodes:
        yield f"it has {counted(abs(more), 'episode')} {'more' if more > 0 else 'fewer'}"
    stats = cached_statistics(context, catalog)
    if stats is None:
        yield "the statistics are out of date"
        return
    exporters = sorted(config.exports.items())
    exports = {kind: exporter.prepare(context, plan, catalog, kind) for kind, exporter in exporters}
    info = {kind: exporter.record(exports[kind]) for kind, exporter in exporters}
    draft, _, _ = draft_version(context, catalog, stats, info)
    outdated = sum(export.outdated for export in exports.values())
    if draft.version != published.version and not (changed or more):
        before, after = (
            manifest.without_notes().model_dump(mode="json", exclude={"version", *_OF_FILES})
            for manifest in (published, draft)
        )
        keys = [key for key in after if before.get(key) != after[key]]
        if keys != ["export_info"]:
            keys = [key for key in keys if key != "export_info"]
            yield f"it would get other {', '.join(keys) or 'samples or tags'}"
        elif not outdated:
            yield "settings changed: exports"
    if outdated:
        yield f"{counted(outdated, 'exported file')} out of date"
    elif draft.version == published.version:
        for kind in exports:
            splits = export_folders(context.output.folder, kind)
            if any(files.version != draft.version for split in splits for files in split):
                yield f"the {kind} export does not name this version yet"
