"""manifest.json: what a published version holds. docs/output.md describes every key."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from robodata_pipeline.errors import RobodataError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"

STATE = "observation.state"
ACTION = "action"
ACTION_DELTA = "action_delta"


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class ShardInfo(_Record):
    size: int
    samples: int
    sha256: str


class Skipped(_Record):
    episode: int
    reason: str


class Validation(_Record):
    samples: int
    episodes: int
    shards: list[str]


class Scaling(_Record):
    """packed = (value - offset) / scale. A scale of 0 marks a constant, which packs as 0."""

    offset: list[float]
    scale: list[float]


class Normalization(_Record):
    method: str
    stats: str  # "computed", "source" or "pinned"
    state: Scaling
    action: Scaling


class Manifest(_Record):
    model_config = ConfigDict(extra="allow")  # a shard builder's own keys

    format_version: int
    name: str
    version: str
    samples: int
    episodes: int
    chunk: int
    embodiment_id: int
    state_dim: int
    action_dim: int
    state_names: list[str]
    action_names: list[str]
    cameras: list[str]
    image_sizes: list[tuple[int, int] | None]
    tasks: dict[int, str]
    trimmed_steps: int
    skipped: list[Skipped]
    warnings: list[str]
    settings: dict[str, Any]
    normalization: Normalization
    norm_stats: dict[str, dict[str, Any]]
    shards: list[str]
    validation: Validation
    shard_info: dict[str, ShardInfo]

    @classmethod
    def load(cls, path: str | Path) -> "Manifest":
        """Reads a manifest file, or the one in a folder."""
        file = Path(path, MANIFEST) if Path(path).is_dir() else Path(path)
        try:
            values = json.loads(file.read_bytes())
        except FileNotFoundError:
            raise RobodataError(f"{file} does not exist. Build the dataset first.") from None
        except ValueError:
            raise RobodataError(f"{file} is not valid JSON. Build the dataset again.") from None
        written_as = values.get("format_version") if isinstance(values, dict) else None
        if not isinstance(written_as, int):
            raise ForeignManifest(f"{file} was not written by robodata.")
        if written_as > FORMAT_VERSION:
            raise ForeignManifest(f"{file} was written by a newer robodata-pipeline.")
        try:
            return cls.model_validate(values)
        except ValidationError:
            raise RobodataError(f"{file} is damaged. Build the dataset again.") from None

    def to_bytes(self) -> bytes:
        return json_bytes(self.model_dump(mode="json"))

    def seen_from_parent(self) -> "Manifest":
        """This version's manifest as it stands one folder up."""
        folder = f"{self.version}/"
        validation = {"shards": [folder + shard for shard in self.validation.shards]}
        return self.model_copy(
            update={
                "shards": [folder + shard for shard in self.shards],
                "validation": self.validation.model_copy(update=validation),
                "shard_info": {folder + shard: info for shard, info in self.shard_info.items()},
            }
        )


class ForeignManifest(RobodataError):
    """A manifest that this release may neither read nor replace."""


def json_bytes(value: object) -> bytes:
    return json.dumps(value, indent=2, ensure_ascii=False).encode() + b"\n"
