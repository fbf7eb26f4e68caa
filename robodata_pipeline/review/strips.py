"""Draws a few of an episode's frames side by side, reading them from the source."""

import io

from PIL import Image, ImageOps

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.ingest.cursors import CameraFrames, FrameReader
from robodata_pipeline.ingest.plan import Plan
from robodata_pipeline.media.geometry import Size
from robodata_pipeline.review.charts import data_url
from robodata_pipeline.storage.fingerprints import ensure_unchanged

FRAMES_SHOWN = 6
_SIDE, _GAP = 144, 4


def draw_strip(plan: Plan, size: Size | None, frames: CameraFrames, steps: Ints) -> str:
    """Draws a camera's images at these steps in a row, small, and returns a JPEG's data URL.

    Each is first fitted to `size`, as in the shards. Raises if the source has changed.
    """
    root, files = plan.source.root, [file for stream in frames.streams for file in stream.files]
    reader = FrameReader(root, size, goes_back=False)
    try:
        images = [thumbnail(reader, frames, step, _SIDE) for step in steps.tolist()]
    finally:
        ensure_unchanged(root, {file: plan.fingerprints[file].signature for file in files})
    width, height = len(images) * (_SIDE + _GAP) - _GAP, max(image.height for image in images)
    strip = Image.new("RGB", (width, height), "white")
    for index, image in enumerate(images):
        strip.paste(image, (index * (_SIDE + _GAP), 0))
    return jpeg_url(strip)


def jpeg_url(image: Image.Image) -> str:
    """Encodes an image as a JPEG, and returns that as a data URL."""
    content = io.BytesIO()
    image.save(content, "jpeg")
    return data_url(content.getvalue(), "jpeg")


def thumbnail(reader: FrameReader, frames: CameraFrames, step: int, side: int) -> Image.Image:
    """Returns a step's image within `side` pixels, or a magenta one if it cannot be decoded."""
    try:
        pixels = reader.pixels(frames, step)
    except BadEpisode:  # a JPEG that the build copies unchecked
        pixels = None
    if pixels is None:
        return Image.new("RGB", (side, side * 3 // 4), "magenta")
    return ImageOps.contain(Image.fromarray(pixels), (side, side))
