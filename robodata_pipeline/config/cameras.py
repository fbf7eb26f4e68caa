"""Defines the settings of datasets.yaml that choose cameras and shape their images."""

import re
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
)

from robodata_pipeline.config.settings import (
    Settings,
    Word,
    folded,
    listed,
)
from robodata_pipeline.core import limits

_METRES = {"mm": 0.001, "cm": 0.01, "m": 1.0}


def _squared(value: Any) -> Any:
    return [value, value] if isinstance(value, str | int) else value


def _slots(value: Any) -> Any:
    """Parses the `cameras` setting into a list, in which "null" or "none" is an empty slot."""
    if not isinstance(value := listed(value), list | tuple):
        return value
    slots = [None if folded(slot) in ("null", "none") else slot for slot in value]
    if slots and all(slot is None for slot in slots):
        raise ValueError("it should name a camera beside the empty slots, or be [] for none")
    return slots


def _camera_name(name: str) -> str:
    if not re.fullmatch(r"[\w-]{1,60}", name):
        raise ValueError("a camera's name should be up to 60 letters, digits, _ and -")
    return name


def _cameras(value: Any) -> Any:
    """Parses the `cameras` setting: a list of a source's keys, or our own names for them."""
    return _camera_parser(isinstance(value, dict)).validate_python(value)


@cache
def _camera_parser(is_named: bool) -> TypeAdapter[Any]:
    return TypeAdapter(NamedSlots if is_named else Slots)


def _in_metres(value: Any) -> Any:
    if not isinstance(value, str | bool) or re.match(r"[\d.]", str(value)):
        return value
    if folded(value) not in _METRES:
        raise ValueError("it should be mm, cm, m, or the metres that a value of 1 stands for")
    return _METRES[folded(value)]


def _four_edges(value: Any) -> Any:
    if not isinstance(value, list | tuple) or len(value) != 4:
        raise ValueError("it should be [top, left, height, width], in pixels")
    return value


Side = Annotated[int, Field(ge=1, le=limits.IMAGE_SIDE)]
Offset = Annotated[int, Field(ge=0, lt=limits.IMAGE_SIDE)]
Slots = Annotated[tuple[str | None, ...], BeforeValidator(_slots), Field(max_length=limits.CAMERAS)]
# By our name for a camera, the keys that it may have in a source. None lets a source lack it.
NamedSlots = Annotated[
    dict[Annotated[str, AfterValidator(_camera_name)], Annotated[Slots, Field(min_length=1)]],
    Field(min_length=1, max_length=limits.CAMERAS),
]
Cameras = Annotated[
    Slots | NamedSlots, PlainValidator(_cameras), PlainSerializer(lambda cameras: cameras)
]
DepthUnit = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_in_metres)]
ImageSize = Annotated[tuple[Side, Side], BeforeValidator(_squared)]  # height, width
Orientation = Annotated[
    Literal["upright", "stored", "flip", "mirror", "rotate_90", "rotate_180", "rotate_270"], Word
]


class CameraSettings(Settings):
    """One camera's settings in datasets.yaml. Any that is None takes the dataset-wide value."""

    orientation: Orientation | None = None
    swap_red_blue: bool | None = None
    crop: Annotated[tuple[Offset, Offset, Side, Side], BeforeValidator(_four_edges)] | None = None
    depth_unit: DepthUnit | None = None


class ImageSettings(Settings):
    size: ImageSize | None = None
    quality: int = Field(default=90, ge=1, le=100)
    cameras: dict[str, CameraSettings] = Field(default_factory=dict)
