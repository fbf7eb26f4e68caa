"""Picks the frames for a dataset's contact sheets, from the very JPEGs that are packed."""

import numpy as np

from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.versions import PREVIEW_VERSION
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.selection import label
from robodata_pipeline.review.strips import EPISODES_SHOWN, FRAMES_SHOWN, Sheet, Strip, draw_strip


def draw_sheets(context: Context, catalog: Catalog) -> list[Sheet]:
    key = key_of(PREVIEW_VERSION, catalog.key)
    cached_key, strips = context.cache.get("sheets") or (None, [])
    if cached_key != key:
        strips = [_strips(context, catalog, camera) for camera in catalog.cameras]
        context.cache.put("sheets", (key, strips))
    return [
        Sheet(f"cam{at}", catalog.source.cameras[camera].key, [Strip(*one) for one in strips[at]])
        for at, camera in enumerate(catalog.cameras)
    ]


def _strips(context: Context, catalog: Catalog, camera: int) -> list[Strip]:
    reader = catalog.reader(context.cache)
    seen = [accepted for accepted in catalog.episodes if accepted.info.images[camera]]
    seen.sort(key=lambda accepted: accepted.planned.episode.number)
    strips, shown = [], min(EPISODES_SHOWN, len(seen))
    for at in np.linspace(0, len(seen) - 1, shown).round().astype(int):
        planned, said = seen[at].planned, [catalog.tasks[n] for n in seen[at].tasks.values()]
        if jpegs := reader.sample_jpegs(seen[at], FRAMES_SHOWN)[camera]:
            instruction = " / ".join(dict.fromkeys(said))[:300]
            strips.append(Strip(label(planned.episode), instruction, draw_strip(jpegs)))
    return strips
