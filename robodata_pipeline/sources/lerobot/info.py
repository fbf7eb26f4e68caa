"""meta/info.json: the features, and the templates that say where files lie."""

import math
import re
import string
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from robodata_pipeline import limits
from robodata_pipeline.errors import RobodataError
from robodata_pipeline.sources.metadata import read_json, reading

INFO = "meta/info.json"

_NUMBER_FORMAT = re.compile(r"(0?\d{0,2}d)?")


class Feature(BaseModel):
    model_config = ConfigDict(defer_build=True)

    dtype: str
    shape: list[int | None] | None = None
    names: Any = None
    info: dict[str, Any] | None = None
    video_info: dict[str, Any] | None = None

    @property
    def is_camera(self) -> bool:
        return self.dtype in ("video", "image")

    @property
    def is_numeric(self) -> bool:
        return self.dtype.startswith(("float", "double", "int", "uint", "bool"))

    @property
    def is_depth(self) -> bool:
        flags = (self.info or {}) | (self.video_info or {})
        return bool(flags.get("is_depth_map") or flags.get("video.is_depth_map"))

    def dimension_names(self, key: str) -> list[str]:
        names = self.names
        if isinstance(names, dict):  # {"motors": [...]}, or each name with its position
            groups = list(names.values())
            names = groups[0] if len(groups) == 1 and isinstance(groups[0], list) else list(names)
        width = math.prod(side or 0 for side in self.shape or [1])
        if isinstance(names, list) and len(names) == width:
            return [str(name).encode(errors="replace").decode() for name in names]
        if width == 1:
            return [key]
        return [f"{key}[{index}]" for index in range(min(width, limits.DIMENSIONS))]


class Info(BaseModel):
    model_config = ConfigDict(defer_build=True)

    codebase_version: str
    data_path: str
    video_path: str | None = None
    chunks_size: int = Field(1000, ge=1)
    features: dict[str, Feature]

    @field_validator("data_path", "video_path")
    @classmethod
    def _plain_fields_only(cls, template: str | None) -> str | None:
        """`str.format` would also follow attributes, or pad a number to gigabytes."""
        for _, name, spec, conversion in string.Formatter().parse(template or ""):
            if name is not None and not (
                name.isidentifier() and _NUMBER_FORMAT.fullmatch(spec or "") and not conversion
            ):
                raise ValueError(f"the template has an unsupported field {{{name}}}")
        return template

    @property
    def videos(self) -> list[str]:
        """The keys of the cameras that have video files."""
        return [
            key for key, one in self.features.items() if one.dtype == "video" and self.video_path
        ]

    @property
    def is_v3(self) -> bool:
        return self.codebase_version.startswith("v3.")


def load_info(root: Path) -> Info:
    with reading(INFO):
        values = read_json(root / INFO)
        version = str(values["codebase_version"])
        if not version.startswith(("v2.", "v3.")):
            raise RobodataError(
                f"it is LeRobot {version}. Convert it to v2.0, v2.1 or v3.0 with LeRobot's tools."
            )
        return Info.model_validate(values)


def fill(template: str | None, **fields: object) -> str:
    """The path that a template gives, which must stay inside the dataset."""
    try:
        path = (template or "").format(**fields)
    except (KeyError, ValueError) as error:
        raise RobodataError(f"{INFO}: cannot fill {error} in '{template}'. Mend it.") from None
    if not path or path.startswith("/") or ".." in path.split("/") or "\0" in path:
        raise RobodataError(
            f"{INFO}: the path template {template!r} leads to no file in the dataset. Mend it."
        )
    return path
