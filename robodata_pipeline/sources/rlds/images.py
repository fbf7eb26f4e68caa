"""Finds all that may be a camera in an RLDS dataset, whether or not it is declared as an image."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.sources.cameras import (
    DEPTH,
    Unfit,
    is_encoded_image,
    judge_encoded,
    judge_shape,
)
from robodata_pipeline.sources.rlds.features import Leaf
from robodata_pipeline.sources.rlds.readers import InRecord
from robodata_pipeline.sources.unread_images import FLAT, is_flat_image, judge_bytes

_RECORDS_LOOKED_AT = 3


def find_images(
    root: Path, leaves: Sequence[Leaf], records: Sequence[InRecord]
) -> dict[Leaf, Unfit | None]:
    """Returns the RLDS features that hold images, each with any reason not to use it as a camera.

    That includes features that are declared as strings, but turn out to hold encoded images.
    """
    # What lies outside the steps names the episode's origin, such as its video's path.
    strings = [leaf for leaf in leaves if leaf.dtype == "string" and leaf.prefix]
    first = _first_values(root, strings, records[:_RECORDS_LOOKED_AT])
    found: dict[Leaf, Unfit | None] = {}
    for leaf in leaves:
        value = first.get(leaf, b"")
        if leaf.is_image or leaf.kind == "nested":
            found[leaf] = _judge_declared(leaf)
        elif leaf.is_text and is_encoded_image(value):
            found[replace(leaf, kind="image")] = judge_encoded(value)
        elif why := judge_bytes(leaf.key, value):
            found[leaf] = why
        elif leaf.is_numeric and is_flat_image(leaf.key, leaf.shape, leaf.dtype):
            found[leaf] = FLAT
    return found


def _first_values(
    root: Path, strings: Sequence[Leaf], records: Iterable[InRecord]
) -> Mapping[Leaf, bytes]:
    """Returns the first non-empty value of each string feature in some RLDS episodes."""
    first: dict[Leaf, bytes] = {}
    for record in records:
        if len(first) == len(strings):
            break
        with suppress(BadEpisode):  # reading that episode will say why
            example = record.example(root)
            for leaf in strings:
                with suppress(BadEpisode, StopIteration):
                    first.setdefault(leaf, next(filter(None, leaf.feature_in(example).bytes.value)))
    return first


def _judge_declared(leaf: Leaf) -> Unfit | None:
    """Returns why a feature that is declared as images is no colour camera, or None."""
    if not leaf.prefix:
        return Unfit("belongs to the whole episode, not to its steps")
    if leaf.kind == "nested":
        return Unfit("has a sequence of images within each step")
    if leaf.kind == "tensor" and not leaf.is_numeric:
        return Unfit(f"is an array of the varying shape {list(leaf.shape)}, which is not read")
    if leaf.kind == "tensor":
        return judge_shape(leaf.key, leaf.shape, leaf.dtype)
    # TFDS spreads a float's bytes over the four channels of a PNG.
    return None if leaf.dtype == "uint8" or leaf.shape[2:] in ((3,), (4,)) else DEPTH
