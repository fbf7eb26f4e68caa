"""Decides what each of a source's columns is used for."""

import math
import re
from collections.abc import Collection, Mapping

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.columns import TEXT, Column
from robodata_pipeline.core.errors import RobodataError, did_you_mean, some_of
from robodata_pipeline.core.source import Vector
from robodata_pipeline.sources.description import Description, Keys
from robodata_pipeline.sources.image_arrays import is_image
from robodata_pipeline.sources.labels import INSTRUCTIONS, TASKS, usual_instruction
from robodata_pipeline.sources.resolver.keys import in_full
from robodata_pipeline.sources.unread_images import is_flat_image

HOLDS_IMAGES = "holds images"

# Like "time", "obs/timestamps" or "sim_time_ns". A `*` stands for an episode's number.
_CLOCK = re.compile(
    r"(?i)(^|[./])((sim|wall|elapsed|step)_)?(time_?stamp|time|stamp)s?(_(sec|[mun]?s))?(_?\*)?$"
)


def offered_columns(description: Description, config: DatasetConfig) -> dict[str, Column]:
    """Returns a dataset's columns, without bookkeeping ones that datasets.yaml does not ask for."""
    named = {*(config.state or ()), *(config.action or ()), *config.columns}
    hidden = set(description.bookkeeping) - named
    return {key: column for key, column in description.columns.items() if key not in hidden}


def vector_of(role: str, keys: Keys, description: Description) -> Vector:
    """Returns the layout of the state or action vector that these columns make up, with names."""
    if len(keys) == 1:
        names = description.columns[keys[0]].names
        return Vector(keys, tuple(names), description.groups.get((role, keys[0]), {}))
    joined: list[str] = []
    for key in keys:
        column = description.columns[key]
        label = key.split("/")[-1] if description.has_nested_keys else key
        width = math.prod(column.shape)
        numbered = [label] if width == 1 else [f"{label}[{index}]" for index in range(width)]
        joined += column.names or numbered
    return Vector(keys, tuple(joined))


def find_clock(description: Description, numeric: Mapping[str, Column]) -> str | None:
    """Returns the key of the column that holds the steps' timestamps, or None.

    Unless the format declares one, it looks for a scalar column named like a timestamp.
    """
    if description.clock or description.is_interleaved:  # the latter has a clock for each topic
        return description.clock
    keys = [key for key in numeric if math.prod(numeric[key].shape) == 1 and _CLOCK.search(key)]
    return min(keys, key=lambda key: key.count("/"), default=None)


def find_instruction(description: Description, chosen: str | None) -> str | None:
    """Returns the column or the tag that holds the instruction: `chosen`, or else a usual one."""
    of_steps = [key for key, column in description.columns.items() if column.dtype == TEXT]
    texts = [*of_steps, *description.text_tags]
    if chosen:
        # A tag may be named together with the group that the source keeps it in.
        tags = (tag for tag in description.text_tags if chosen.endswith(f"/{tag}"))
        if found := key if (key := in_full(chosen, texts)) in texts else next(tags, None):
            return found
        hint = did_you_mean(chosen, texts) or f" Its text keys are: {', '.join(texts) or 'none'}."
        raise RobodataError(
            f"`instruction` names '{chosen}', which is no text of the source.{hint}"
        )
    if description.instruction_key or description.tasks is not None or description.texts_vary:
        return description.instruction_key
    # A step's text outranks the episode's, since it can change on the way.
    for names in (INSTRUCTIONS, TASKS):
        for known in (of_steps, texts):
            if usual := usual_instruction(known, names):
                return usual
    return None


def split_readable(
    description: Description, offered: Mapping[str, Column], vectors: Collection[str]
) -> tuple[dict[str, Column], dict[str, str]]:
    """Returns a dataset's readable per-step columns, and why each of the others is left out.

    Columns that the format has found as images are in neither result, but are handled as cameras.
    """
    readable, left_out = {}, dict(description.unreadable_columns)
    for key, column in offered.items():
        shape, dtype = column.shape, column.dtype
        has_pixels = is_image(shape, dtype) or is_flat_image(key, shape, dtype)
        if key in vectors or not (has_pixels or key in description.images or key in left_out):
            readable[key] = column
            left_out.pop(key, None)
        elif has_pixels:
            left_out[key] = HOLDS_IMAGES
    return readable, {key: why for key, why in left_out.items() if key not in description.images}


def find_columns(
    chosen: Collection[str], readable: Mapping[str, Column], left_out: Mapping[str, str]
) -> Keys:
    """Resolves `columns` of a datasets.yaml entry to keys, and checks that each can be read."""
    for key in chosen:
        if key in left_out:
            raise RobodataError(f"`columns` names '{key}', which {left_out[key]}. Take it out.")
        if key not in readable:
            raise RobodataError(
                f"`columns` names '{key}', which the source lacks.{did_you_mean(key, readable)} "
                f"Its columns are: {some_of(list(readable), 50)}."
            )
    return tuple(chosen)
