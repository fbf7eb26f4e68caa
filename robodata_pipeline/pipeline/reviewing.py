"""Reviews a dataset: brings its episodes into the cache, and gives each a row."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from robodata_pipeline.config.project import Project
from robodata_pipeline.core.errors import RobodataError, about
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.inventory import cached_infos
from robodata_pipeline.ingest.plan import Plan
from robodata_pipeline.ingest.validation import rule_out
from robodata_pipeline.pipeline.build import Build, open_build
from robodata_pipeline.review.episodes import Review, with_left_out
from robodata_pipeline.review.rows import Row
from robodata_pipeline.stats.stage import audit_source


@dataclass(frozen=True)
class Reviewed:
    """A table of a dataset's episodes and their quality, with the build's plan and catalog."""

    rows: Sequence[Row]  # one for every episode of the source, in its order
    plan: Plan
    catalog: Catalog | None  # None if no episode is left


def review_dataset(project: Project, name: str, progress: Progress) -> Reviewed:
    """Returns a table of a dataset's episodes, bad ones too, with their quality measures.

    Nothing is published.
    """
    with _open_leniently(project, name, progress) as build:
        return review_build(build)


def report_dataset(project: Project, name: str, progress: Progress) -> str:
    """Reviews a dataset, and returns its report as an HTML page."""
    from robodata_pipeline.review.report import empty_report_page, report_page

    with _open_leniently(project, name, progress) as build:
        reviewed = review_build(build)
        if reviewed.catalog is None:
            return empty_report_page(Review(name, reviewed.rows), reviewed.plan.source.format)
        return report_page(
            build.review(),
            reviewed.catalog,
            build.stats(),
            audit_source(build.context, reviewed.catalog, build.stats()),
            build.contact_sheets(),
            build.previews(),
        )


@contextmanager
def _open_leniently(project: Project, name: str, progress: Progress) -> Iterator[Build]:
    """Opens a dataset's build for a review, and yields it with no limit on bad episodes."""
    with about(name):  # bad episodes are what one wants a review for
        lenient = project.dataset(name).model_copy(update={"max_bad_fraction": 1})
    with open_build(
        replace(project, entries={name: lenient}), name, progress, reviewing=True
    ) as build:
        yield build


def review_build(build: Build) -> Reviewed:
    """Reads and measures a build's episodes, and returns their rows even if none is usable."""
    config, cache, plan = build.context.config, build.context.cache, build.plan()
    try:
        catalog = build.episodes()
    except RobodataError:
        infos, pending = cached_infos(cache, plan)
        if pending:
            raise
        loaded = [(planned.episode, infos[planned.key]) for planned in plan.episodes]
        ruled_out = rule_out(plan.source, config, loaded)
        if {episode.number for episode, _ in loaded} - ruled_out.numbers - plan.edits.dropped():
            raise
        return Reviewed([*with_left_out(plan, ruled_out)], plan, None)
    return Reviewed(build.review().rows, plan, catalog)
