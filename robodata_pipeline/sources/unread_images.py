"""Recognises images that are stored in a way that makes no camera, so that they can be named."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from robodata_pipeline.core import limits
from robodata_pipeline.sources.cameras import Unfit, is_encoded_image

SINGLE = Unfit("is a single image, not one for each step")
FLAT = Unfit("has flat rows as large as images, and nothing gives their height and width")
IMAGE_FILES = Unfit("holds image files, but not one in each row")

_STILLS, _VIDEOS = "jpe?g|png|webp|bmp|tiff?", "mp4|mkv|avi|mov|webm|svo2?"
_BY_CONTENT = {
    rb"....ftyp|RIFF....AVI |\x1aE\xdf\xa3": Unfit("holds a whole video file, which is not read"),
    rb"/9j/|iVBORw0KGgo|data:image/": Unfit("holds images as base64 text, which is not read"),
    rf"(?i)[^\n]{{1,4096}}\.({_STILLS}|{_VIDEOS})\0*\Z".encode(): Unfit(
        "has the paths of images, not the images themselves"
    ),
}
_UNKNOWN_BYTES = Unfit("has as many bytes as images have, but no known encoding or shape")
_BESIDE = Unfit("lies beside the recordings, and only images inside them are read")

_NAMED_LIKE_IMAGES = re.compile("(?i)rgb|image|img|cam|video|pixel|colou?r|depth")
_NEVER_IN_TEXT = re.compile(rb"[\0-\x08\x0e-\x1f\xf8-\xff]")
_FEWEST_PIXEL_BYTES = 8 * 8 * 3
_MOST_PATTERNS = 8


def may_be_pixels(key: str, count: int, dtype: str) -> bool:
    """Tells whether `count` values are likely an image, by their key and their type."""
    return (
        dtype == "uint8" and count >= _FEWEST_PIXEL_BYTES and bool(_NAMED_LIKE_IMAGES.search(key))
    )


def is_flat_image(key: str, shape: Sequence[int], dtype: str) -> bool:
    """Tells whether a step's flat row of values seems to be an image, by its size or its key."""
    count = math.prod(shape)
    return len(shape) == 1 and (count > limits.DIMENSIONS or may_be_pixels(key, count, dtype))


def judge_bytes(key: str, content: bytes) -> Unfit | None:
    """Says why bytes that look like images cannot be used as a camera. None for other bytes."""
    if is_encoded_image(content):
        return IMAGE_FILES
    for pattern, why in _BY_CONTENT.items():
        if re.match(pattern, content, re.DOTALL):
            return why
    is_large = is_flat_image(key, [len(content)], "uint8")
    return _UNKNOWN_BYTES if is_large and _NEVER_IN_TEXT.search(content) else None


def media_among(files: Iterable[str]) -> dict[str, Unfit]:
    """Finds the videos and the series of images among files, as patterns like "top_*.mp4"."""
    media = (file for file in files if re.search(rf"(?i)\.({_STILLS}|{_VIDEOS})$", file))
    counts = Counter(re.sub(r"[0-9]+(?=.*\.)", "*", file) for file in media)
    # A lone picture is a plot or a thumbnail.
    patterns = [
        pattern
        for pattern, n in counts.items()
        if n > 1 or re.search(rf"(?i)\.({_VIDEOS})$", pattern)
    ]
    if len(patterns) > _MOST_PATTERNS:
        patterns = [f"**/*.{pattern.rpartition('.')[2]}" for pattern in patterns]
    return dict.fromkeys(patterns, _BESIDE)
