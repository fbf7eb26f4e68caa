"""Reads meta/info.json: what a dataset says of itself. The files have the last word on it."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, WrapValidator

from robodata_pipeline.core.cameras import DepthCodes
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.sources.metadata import read_json, reading

INFO = "meta/info.json"


def _or_none(value: Any, validate: Any) -> Any:
    try:
        return validate(value)
    except ValidationError:
        return None


# A value that makes no sense counts as absent.
_Lenient = WrapValidator(_or_none)


class DeclaredFeature(BaseModel):
    """One column or camera as LeRobot's meta/info.json declares it."""

    model_config = ConfigDict(defer_build=True)

    dtype: Annotated[str | None, _Lenient] = None
    shape: Annotated[tuple[int | None, ...] | None, _Lenient] = None
    names: Any = None
    info: Annotated[dict[str, Any] | None, _Lenient] = None
    video_info: Annotated[dict[str, Any] | None, _Lenient] = None

    @property
    def is_camera(self) -> bool:
        return self.dtype in ("video", "image")

    @property
    def is_depth(self) -> bool:
        return bool(self._details.get("is_depth_map") or self._details.get("video.is_depth_map"))

    @property
    def depth_unit(self) -> float | None:
        """Returns the metres that a depth value of 1 stands for, if the unit is declared."""
        return {"mm": 0.001, "m": 1.0}.get(str(self._details.get("depth_unit")))

    @property
    def depth_codes(self) -> DepthCodes | None:
        """Returns how a depth video's pixel values map to distances, or None if not declared."""
        names = [f"video.{name}" for name in ("depth_min", "depth_max", "shift", "use_log")]
        if not any(name in self._details for name in names):
            return None
        stated = [self._details.get(name) for name in names]
        with suppress(ValidationError):
            near, far, shift, is_log = codes = TypeAdapter(DepthCodes).validate_python(stated)
            if 0 <= near < far < math.inf and (not is_log or 0 < near + shift < math.inf):
                return codes if is_log else codes._replace(shift=0)
        raise RobodataError(f"{INFO} gives {', '.join(names)} as {stated}. Mend them.")

    @property
    def is_colour(self) -> bool:
        """Tells whether a camera is declared with three channels, in a format that is not grey."""
        return 3 in (self.shape or ()) and "gray" not in str(self._details.get("video.pix_fmt"))

    @property
    def _details(self) -> dict[str, Any]:
        return (self.info or {}) | (self.video_info or {})

    def dimension_names(self, width: int) -> list[str]:
        """Returns a LeRobot feature's dimension names, or none unless there are exactly `width`."""
        named = [] if self.names is None else list(_flattened(self.names, ""))
        names = [name for _, name in named]
        if len(set(names)) < len(names):  # {"left": ["x", ...], "right": ["x", ...]}
            names = [f"{group}.{name}" if group else name for group, name in named]
        fitting = names if len(names) == width else []
        return [name.encode(errors="replace").decode() for name in fitting]


def _flattened(names: Any, group: str) -> Iterator[tuple[str, str]]:
    """Yields a LeRobot feature's dimension names with their groups, however they are nested."""
    if isinstance(names, list):
        for inner in names:
            yield from _flattened(inner, group)
    elif not isinstance(names, dict):
        yield group, str(names)
    elif all(isinstance(position, int) for position in names.values()):
        yield from ((group, name) for name in sorted(names, key=names.__getitem__))
    else:
        for name, inner in names.items():
            yield from _flattened(inner if isinstance(inner, list | dict) else name, name)


class Info(BaseModel):
    """The content of LeRobot's meta/info.json. A value that makes no sense counts as absent."""

    model_config = ConfigDict(defer_build=True)

    codebase_version: Annotated[str | None, _Lenient] = None
    robot_type: Annotated[str | None, _Lenient] = None
    data_path: Annotated[str | None, _Lenient] = None
    video_path: Annotated[str | None, _Lenient] = None
    chunks_size: Annotated[Annotated[int, Field(ge=1)] | None, _Lenient] = None
    fps: Annotated[Annotated[float, Field(gt=0, lt=1e6)] | None, _Lenient] = None
    total_episodes: Annotated[int | None, _Lenient] = None
    features: Annotated[dict[str, Annotated[DeclaredFeature | None, _Lenient]] | None, _Lenient] = (
        None
    )

    def feature(self, key: str) -> DeclaredFeature:
        """Returns meta/info.json's declaration of a column or camera, or else an empty one."""
        return (self.features or {}).get(key) or DeclaredFeature()

    @property
    def cameras(self) -> list[str]:
        return [key for key in self.features or () if self.feature(key).is_camera]

    def float_features(self) -> dict[str, dict[str, Any]]:
        """Returns the declared `dtype` and `shape` of each column of floats."""
        features = {key: self.feature(key) for key in self.features or ()}
        return {
            key: feature.model_dump(mode="json", include={"dtype", "shape"})
            for key, feature in features.items()
            if "float" in (feature.dtype or "")
        }


def load_info(root: Path) -> Info:
    """Reads a dataset's meta/info.json. Raises RobodataError if it is missing or malformed."""
    with reading(INFO):
        return Info.model_validate(read_json(root / INFO))
