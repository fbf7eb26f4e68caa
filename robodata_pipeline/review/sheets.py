"""Draws each camera's contact sheet of a few episodes as packed, and flagged episodes' frames."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.versions import PREVIEW_VERSION
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.plan import Plan
from robodata_pipeline.ingest.reader import Accepted
from robodata_pipeline.ingest.selection import label
from robodata_pipeline.review.rows import Flag, Row
from robodata_pipeline.review.strips import FRAMES_SHOWN, draw_strip

EPISODES_SHOWN, FLAGGED_SHOWN = 3, 12


class Strip(NamedTuple):
    """A few frames of one episode side by side, with its label and its instruction."""

    episode: str
    instruction: str
    image: str  # a data URL


class Sheet(NamedTuple):
    """One camera's contact sheet: a strip of frames for each of a few episodes."""

    camera: str  # like "cam0"
    key: str
    strips: Sequence[Strip]


def draw_sheets(context: Context, plan: Plan, catalog: Catalog) -> list[Sheet]:
    """Draws a contact sheet of sample frames for each packed camera.

    Strips are cached, and episodes are chosen by a hash of their steps, so that a build which adds
    a few episodes seldom has to read the source for this.
    """
    cached, drawn, sheets = context.cache.get("strips") or {}, {}, []
    shuffled = sorted(catalog.episodes, key=lambda accepted: accepted.info.arrays_digest)
    for camera in catalog.cameras:
        seen = (accepted for accepted in shuffled if accepted.info.images[camera])
        strips = []
        for accepted in sorted(islice(seen, EPISODES_SHOWN), key=lambda shown: shown.number):
            size = context.config.image.size
            key = key_of(PREVIEW_VERSION, accepted.key, accepted.transformed, camera, size)
            drawn[key] = cached.get(key) or _start_to_end(context, plan, catalog, accepted, camera)
            said = dict.fromkeys(catalog.tasks[task] for task in accepted.tasks.values())
            if drawn[key]:
                strips.append(Strip(label(accepted.episode), " / ".join(said)[:300], drawn[key]))
        slot = f"cam{catalog.slots.index(camera)}"
        sheets.append(Sheet(slot, catalog.source.cameras[camera].key, strips))
    if drawn != cached:
        context.cache.put("strips", drawn)
    return sheets


def draw_flagged(
    context: Context, plan: Plan, catalog: Catalog, flagged: Sequence[Row]
) -> dict[int, str]:
    """Draws one frame of each of the worst flagged episodes, and returns data URLs by episode."""
    cached, drawn, frames = context.cache.get("flagged_frames") or {}, {}, {}
    worst = {row.episode: row.flags[0] for row in flagged[:FLAGGED_SHOWN]}
    for accepted in catalog.episodes:
        if flag := worst.get(accepted.number):
            size, place = context.config.image.size, (flag.camera, flag.start, flag.stop)
            key = key_of(PREVIEW_VERSION, accepted.key, accepted.transformed, place, size)
            drawn[key] = cached.get(key) or _at_flag(context, plan, catalog, accepted, flag)
            frames[accepted.number] = drawn[key]
    if drawn != cached:
        context.cache.put("flagged_frames", drawn)
    return frames


def _at_flag(context: Context, plan: Plan, catalog: Catalog, accepted: Accepted, flag: Flag) -> str:
    """Draws the frame in the middle of a flag's steps, or gives "" if the episode has no image."""
    reader, known = catalog.reader(context.cache), catalog.source.cameras
    # The flagged camera comes first, but one that is black throughout has no images.
    for camera in sorted(catalog.cameras, key=lambda camera: known[camera].key != flag.camera):
        if len(steps := reader.steps_with_images(accepted, camera)):
            episode, cameras = reader.read_with_cameras(accepted)
            in_source = episode.source_steps[steps]
            middle = ((flag.start or in_source[0]) + (flag.stop or in_source[-1])) // 2
            shown = steps[[np.abs(in_source - middle).argmin()]]
            return draw_strip(plan, context.config.image.size, cameras[camera], shown)
    return ""


def _start_to_end(
    context: Context, plan: Plan, catalog: Catalog, accepted: Accepted, camera: int
) -> str:
    """Draws a strip of a camera's images spread over an episode, or gives "" if it has none."""
    reader = catalog.reader(context.cache)
    steps = reader.steps_with_images(accepted, camera)
    if not len(steps):  # its edit has cut them all
        return ""
    shown = np.unique(steps[np.linspace(0, len(steps) - 1, FRAMES_SHOWN).round().astype(int)])
    frames = reader.read_with_cameras(accepted)[1][camera]
    return draw_strip(plan, context.config.image.size, frames, shown)
