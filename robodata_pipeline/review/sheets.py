"""Draws contact sheets: for each camera, a few episodes from first frame to last, as packed."""

import io
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.versions import PREVIEW_VERSION
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.selection import label
from robodata_pipeline.review.charts import data_url

EPISODES_SHOWN = 3
FRAMES_SHOWN = 6
_SIDE, _GAP = 144, 4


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


def draw_sheets(context: Context, catalog: Catalog) -> list[Sheet]:
    """Draws a contact sheet of sample frames for each packed camera, or takes it from the cache."""
    key = key_of(PREVIEW_VERSION, catalog.key)
    cached_key, strips = context.cache.get("sheets") or (None, [])
    if cached_key != key:
        strips = [_strips(context, catalog, camera) for camera in catalog.cameras]
        context.cache.put("sheets", (key, strips))
    return [
        Sheet(
            f"cam{catalog.slots.index(at)}",
            catalog.source.cameras[at].key,
            [Strip(*strip) for strip in drawn],
        )
        for at, drawn in zip(catalog.cameras, strips, strict=True)
    ]


def _strips(context: Context, catalog: Catalog, camera: int) -> list[Strip]:
    reader = catalog.reader(context.cache)
    seen = [accepted for accepted in catalog.episodes if accepted.info.images[camera]]
    seen.sort(key=lambda accepted: accepted.number)
    strips, shown = [], min(EPISODES_SHOWN, len(seen))
    for at in np.linspace(0, len(seen) - 1, shown).round().astype(int):
        said = [catalog.tasks[n] for n in seen[at].tasks.values()]
        if jpegs := reader.sample_jpegs(seen[at], FRAMES_SHOWN)[camera]:
            instruction = " / ".join(dict.fromkeys(said))[:300]
            strips.append(Strip(label(seen[at].episode), instruction, draw_strip(jpegs)))
    return strips


def draw_strip(jpegs: Sequence[bytes]) -> str:
    """Draws frames side by side at a small size, and returns a JPEG's data URL."""
    frames = []
    for jpeg in jpegs:
        frame = Image.new("RGB", (_SIDE, _SIDE * 3 // 4), "magenta")  # if it cannot be decoded
        with suppress(OSError, ValueError):
            opened = Image.open(io.BytesIO(jpeg), formats=["JPEG"])
            opened.draft("RGB", (_SIDE, _SIDE))
            frame = ImageOps.contain(opened.convert("RGB"), (_SIDE, _SIDE))
        frames.append(frame)
    size = len(frames) * (_SIDE + _GAP) - _GAP, max(frame.height for frame in frames)
    strip = Image.new("RGB", size, "white")
    for index, frame in enumerate(frames):
        strip.paste(frame, (index * (_SIDE + _GAP), 0))
    content = io.BytesIO()
    strip.save(content, "jpeg")
    return data_url(content.getvalue(), "jpeg")
