"""Draws pictures of the worst episodes, which show what their flags point at."""

from typing import NamedTuple

import numpy as np

from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.plan import Plan
from robodata_pipeline.ingest.reader import Accepted
from robodata_pipeline.review.charts import line_plot
from robodata_pipeline.review.episodes import Review
from robodata_pipeline.review.rows import Row
from robodata_pipeline.review.strips import FRAMES_SHOWN, draw_strip

EPISODES_SHOWN = 20


class Preview(NamedTuple):
    """The plots and camera frames that the report shows of one flagged episode."""

    row: Row
    plots: dict[str, str]  # data URLs, of the state and the action
    strips: dict[str, str]  # data URLs, by caption


def draw_previews(context: Context, plan: Plan, catalog: Catalog, review: Review) -> list[Preview]:
    """Returns plots and camera frames of the worst flagged episodes, for the HTML report."""
    by_number = {accepted.number: accepted for accepted in catalog.episodes}
    worst = review.flagged[:EPISODES_SHOWN]
    return [_preview(context, plan, catalog, by_number[row.episode], row) for row in worst]


def _preview(
    context: Context, plan: Plan, catalog: Catalog, accepted: Accepted, row: Row
) -> Preview:
    reader = catalog.reader(context.cache)
    episode, cameras = reader.read_with_cameras(accepted)
    steps = episode.source_steps
    shaded = [(flag.start or 0, flag.stop) for flag in row.flags if flag.stop is not None]
    plots = {}
    for feature, values in (("state", episode.state), ("action", episode.action)):
        marked = {flag.dimension or 0 for flag in row.flags if flag.feature == feature}
        plots[feature] = line_plot(feature, values, steps, marked, shaded)

    # Each faulty camera around its worst stretch; else the first camera from start to end.
    worst = {flag.camera: flag for flag in reversed(row.flags) if flag.camera}
    strips: dict[str, str] = {}
    for camera in catalog.cameras:
        flag = worst.get(key := catalog.source.cameras[camera].key)
        seen = reader.steps_with_images(accepted, camera)
        if not len(seen) or not (flag or not (worst or strips)):
            continue
        at = np.linspace(0, len(seen) - 1, FRAMES_SHOWN)
        if flag and flag.stop is not None:
            start, stop = np.searchsorted(steps[seen], (flag.start or 0, flag.stop))
            at = np.r_[start - 1, np.linspace(start, stop - 1, FRAMES_SHOWN - 2), stop]
        shown = np.unique(seen[at.round().astype(int).clip(0, len(seen) - 1)])
        caption = f"{key}, steps {', '.join(map(str, steps[shown]))}"
        strips[caption] = draw_strip(plan, context.config.image.size, cameras[camera], shown)
    return Preview(row, plots, strips)
