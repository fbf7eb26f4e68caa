"""Defines manifest.json, which says what a published version holds. docs/output.md has its keys."""

import json
from typing import Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
    model_validator,
)

from robodata_pipeline.core.columns import Column
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.storage.folder import Folder
from robodata_pipeline.storage.opening import Location, locate

FORMAT_VERSION = 1  # of JPEG shards and of mixtures
VIDEO_FORMAT_VERSION = 2
# JPEG shards with relative poses. A reader of format 1 would add the state to their rotations.
POSES_FORMAT_VERSION = 3
MANIFEST = "manifest.json"
EPISODES = "episodes.jsonl"
# The bytes that each sample takes in its tar, shard after shard, validation last.
INDEX, INDEX_TYPE = "index.bin", "<u4"
# The XXH3 of those bytes, in the same order. A version may lack this file.
CHECKSUMS, CHECKSUM_TYPE = "checksums.bin", "<u8"

STATE = "observation.state"
ACTION = "action"
ACTION_DELTA = "action_delta"


class Record(BaseModel):
    """The base class of the unchangeable records in manifest.json and mixture.json."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class FileInfo(Record):
    """The size in bytes and the checksum of a published file."""

    size: int
    sha256: str


class ShardInfo(Record):
    """The size in bytes, the number of samples and the checksum of a published shard."""

    size: int
    samples: int
    sha256: str


class Skipped(Record):
    """A bad episode that a build left out, with the reason."""

    episode: int
    reason: str


class Removed(Record):
    """How many episodes, steps and samples the edits, or one transform, took out of a dataset."""

    by: str  # "edits", or a transform's name
    episodes: int
    steps: int  # those of the episodes included
    samples: int


class Curation(Record):
    """A manifest's record of the user's edits, and of what edits and transforms removed."""

    edits: dict[str, dict[str, Any]] = {}  # by episode number
    removed: list[Removed] = []


class Validation(Record):
    """A manifest's record of the size and the shards of the validation split."""

    samples: int
    episodes: int
    shards: list[str]


class Scaling(Record):
    """The offset and scale that normalise each dimension: packed = (value - offset) / scale.

    A scale of 0 marks a constant, which packs as 0.
    """

    offset: list[float]
    scale: list[float]


class Pose(Record):
    """The dimensions of the action and of the state that hold one end effector's pose."""

    position: list[int]  # three, or none
    rotation: list[int]
    form: str  # of the rotation
    degrees: bool
    state_position: list[int]
    state_rotation: list[int]


class ActionForm(Record):
    """Says whether actions are packed as they are, or as offsets from the state or last action."""

    # Poses have a kind of their own, so that a reader that knows none refuses a mixture with them.
    kind: Literal["absolute", "delta", "relative", "relative_poses"]
    dimensions: list[int]  # those that are subtracted
    state_dimensions: list[int]  # for relative actions: what each of `dimensions` is measured from
    poses: list[Pose] = []  # those that are composed

    @model_serializer(mode="wrap")
    def _without_empty_poses(self, dump: SerializerFunctionWrapHandler) -> Any:
        """Writes an action form without an empty `poses`, which would change a version's name."""
        return {key: value for key, value in dump(self).items() if key != "poses" or value}

    @property
    def is_relative(self) -> bool:
        """Tells whether actions are measured from the state."""
        return self.kind.startswith("relative")

    @property
    def state_pairs(self) -> dict[int, int]:
        """Maps each relative action dimension, those of poses too, to its state dimension."""
        if not self.is_relative:
            return {}
        pairs = dict(zip(self.dimensions, self.state_dimensions, strict=True))
        for pose in self.poses:
            pairs |= zip(pose.position, pose.state_position, strict=True)
            pairs |= zip(pose.rotation, pose.state_rotation, strict=True)
        return dict(sorted(pairs.items())) if self.poses else pairs

    @property
    def feature(self) -> str:
        """Returns the stats.json key for this form of action: absolute, relative or delta."""
        return ACTION if self.kind == "absolute" else f"action_as_{self.kind}"


class Normalization(Record):
    """A manifest's record of how states and actions were turned into the packed values."""

    method: str
    stats: str  # "computed", "source" or "pinned"
    state: Scaling
    action: Scaling
    action_form: ActionForm


class Preparation(Record):
    """A record of how a camera's stored frames were turned, cropped and compressed."""

    orientation: str | None  # as in the settings, but never "upright"; None where episodes differ
    crop: tuple[int, int, int, int] | None = None  # top, left, height, width
    frame_size: tuple[int, int] | None = None  # of the turned frames that were cropped
    subsampling: int | None = None  # 444 or 420; None where the source's JPEGs were copied


class Manifest(Record):
    """The content of manifest.json, which describes one published version of a dataset."""

    model_config = ConfigDict(extra="allow")  # a shard builder's own keys

    format_version: int
    name: str
    version: str
    samples: int
    episodes: int
    chunk: int
    embodiment_id: int
    # A shard builder's own keys of these two names can hold anything, and were once carried over.
    fps: Any = None  # steps in a second
    transforms: Any = []
    origin: Any = None  # the `url` and `commit` of a remote source
    state_dim: int
    action_dim: int
    state_names: list[str]
    action_names: list[str]
    cameras: list[str | None]  # None for an empty slot
    image_sizes: list[tuple[int, int] | None]
    depth: list[str] = []
    depth_sizes: list[tuple[int, int] | None] = []
    image_preparation: dict[str, Preparation] = {}  # by the keys of `cameras` and `depth`
    wrist_cameras: list[str] | None = None  # those of `cameras` that ride on an arm
    left_out_cameras: dict[str, str] = {}  # the source's other images, each with the reason
    columns: dict[str, Column] = {}  # those in the samples
    left_out_columns: dict[str, str] = {}  # the source's others, each with the reason
    tasks: dict[int, str]
    total_seconds: float | None = None  # of the episodes of both splits, if all have a rate
    trimmed_steps: int
    largest_ages: dict[str, float] = {}  # of bags: by topic, the most seconds that a value lags
    skipped: list[Skipped]
    failed_episodes: list[int] = []  # left out, since the source marks them as failed
    dropped_episodes: list[int] = []  # by an edit or a transform
    curation: Curation = Curation()
    warnings: list[str]
    settings: dict[str, Any]
    normalization: Normalization
    norm_stats: dict[str, dict[str, Any]]
    shards: list[str]
    validation: Validation
    shuffle_groups: dict[str, list[int]] = {}  # by split, how many samples each group has
    shard_keys: list[str] = []  # for each shard, a hash of all that it is made from
    export_info: dict[str, dict[str, Any]] = {}  # by kind: its options, and a `key` of its content
    shard_info: dict[str, ShardInfo]
    file_info: dict[str, FileInfo]  # of the files beside the shards

    @model_validator(mode="before")
    @classmethod
    def _rename_foreign_keys(cls, values: Any) -> Any:
        """Renames an old manifest's `depth` and `columns` keys if another tool wrote them.

        Earlier releases copied them from the source's manifest, where they mean something else.
        They become `source_depth` and `source_columns`. Robodata's own are recognised by
        `depth_sizes` or `left_out_columns` beside them.
        """
        for key, companion in (("depth", "depth_sizes"), ("columns", "left_out_columns")):
            if isinstance(values, dict) and key in values and companion not in values:
                values = {f"source_{key}" if name == key else name: values[name] for name in values}
        return values

    @classmethod
    def load(cls, location: Location) -> "Manifest":
        """Reads a manifest file, or the one in a folder."""
        return load_record(cls, location, MANIFEST)

    @property
    def has_video_shards(self) -> bool:
        return self.format_version == VIDEO_FORMAT_VERSION

    @property
    def covers_exports(self) -> bool:
        """Tells whether a manifest lists its version's exports. Earlier releases' do not."""
        return "export_info" in self.model_fields_set

    @property
    def all_shards(self) -> list[str]:
        """Lists the file names of a dataset version's training shards, then those of validation."""
        return self.shards + self.validation.shards

    @property
    def all_files(self) -> dict[str, ShardInfo | FileInfo]:
        return {**self.shard_info, **self.file_info}

    def preparation_of(self, camera: str) -> Preparation:
        """Returns how a camera's frames were turned, cropped and compressed for the shards.

        Where the manifest does not record that, it is worked out from the settings.
        """
        if camera in self.image_preparation:
            return self.image_preparation[camera]
        own = self.settings.get("image", {}).get("cameras", {})
        turned = {
            name: options["orientation"]
            for name, options in own.items()
            if options.get("orientation")
        }
        if camera not in turned and not set(turned) <= set(self.cameras):
            return Preparation(orientation=None)  # a part of a key, which the source resolved
        orientation = turned.get(camera) or self.settings.get("orientation", "upright")
        if orientation == "upright":  # some robomimic files were flipped, as each one said
            orientation = None if self.settings.get("format") == "robomimic" else "stored"
        was_scaled = self.settings.get("image", {}).get("size")
        return Preparation(orientation=orientation, subsampling=444 if was_scaled else None)

    def to_bytes(self) -> bytes:
        return json_bytes(self.model_dump(mode="json"))

    def without_notes(self) -> "Manifest":
        """Returns a manifest without its warnings and remarks, which do not affect its version."""
        return self.model_copy(
            update={
                "warnings": [],
                "origin": None,  # a commit that changes no episode makes no new version
                "skipped": [Skipped(episode=bad.episode, reason="") for bad in self.skipped],
                "left_out_cameras": dict.fromkeys(self.left_out_cameras, ""),
                "left_out_columns": {},
            }
        )

    def seen_from_parent(self, up: str = "") -> "Manifest":
        """Returns a copy of a manifest with the version's folder put before each file's path.

        The paths are then relative to the dataset's folder. With `up="../"`, they are relative to
        another folder inside the dataset's.
        """
        folder = f"{up}{self.version}/"
        validation = {"shards": [folder + shard for shard in self.validation.shards]}
        return self.model_copy(
            update={
                "shards": [folder + shard for shard in self.shards],
                "validation": self.validation.model_copy(update=validation),
                "shard_info": {folder + shard: info for shard, info in self.shard_info.items()},
                "file_info": {folder + name: info for name, info in self.file_info.items()},
            }
        )


class ForeignManifest(RobodataError):
    """Raised for a manifest of another program or a newer release, which must not be replaced."""


class NoManifest(RobodataError):
    """Raised when manifest.json is missing or damaged. A build may then write a new one."""


R = TypeVar("R", bound=Record)


def load_record(model: type[R], location: Location, usual_name: str) -> R:
    """Reads and validates a manifest or a mixture, from its file or the folder that holds it."""
    folder, name = locate(location, usual_name)
    file = folder / name
    try:
        values = json.loads(folder.read(name))
    except (FileNotFoundError, NotADirectoryError):
        raise NoManifest(f"{file} does not exist. Check the path, or build it first.") from None
    except ValueError:
        raise NoManifest(f"{file} is not valid JSON. Build it again.") from None
    written_as = values.get("format_version") if isinstance(values, dict) else None
    if not isinstance(written_as, int):
        raise ForeignManifest(f"{file} was not written by robodata.")
    if written_as > POSES_FORMAT_VERSION:
        raise ForeignManifest(f"{file} was written by a newer robodata-pipeline.")
    try:
        return model.model_validate(values)
    except ValidationError:
        raise NoManifest(f"{file} is damaged. Build it again.") from None


def find_version(location: Location) -> tuple[Folder, Manifest]:
    """Finds a published dataset version's folder and manifest from a path.

    The path may be that folder, the dataset's output folder, or the folder of a label.
    """
    folder, _ = locate(location, MANIFEST)
    manifest = Manifest.load(location)
    file = next(iter(manifest.file_info), "")
    if "/" not in file:
        return folder, manifest
    folder = (folder.parent if file.startswith("../") else folder) / manifest.version
    return folder, version_manifest(folder)


def version_manifest(folder: Folder) -> Manifest:
    """Reads the manifest in a version's folder, and raises if it is another version's."""
    manifest = Manifest.load(folder)
    if manifest.version != folder.name:
        raise RobodataError(f"{folder} holds another version, {manifest.version}. Build it again.")
    return manifest


def json_bytes(value: object) -> bytes:
    """Returns a value as indented JSON in UTF-8, as published files hold it."""
    return json.dumps(value, indent=2, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
