"""The settings of one dataset: an entry of datasets.yaml."""

import os
import re
import unicodedata
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import PydanticCustomError

from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import RobodataError, did_you_mean, without_passwords
from robodata_pipeline.core.hashing import key_of

# A dot would cut WebDataset's sample keys short, and a slash would leave the output folder.
SAFE_NAME = re.compile(rf"[A-Za-z0-9][A-Za-z0-9_-]{{0,{limits.NAME_LENGTH - 1}}}")


def check_name(name: str) -> str:
    if not SAFE_NAME.fullmatch(name):
        raise RobodataError(
            f"{name!r} is not a safe dataset name. Use up to {limits.NAME_LENGTH} ASCII letters, "
            f"digits, _ and -, starting with a letter or digit, such as '{derive_name(name)}'."
        )
    return name


def derive_name(text: str) -> str:
    """A safe name that resembles `text`."""
    if SAFE_NAME.fullmatch(text):
        return text
    unaccented = "".join(
        c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c)
    )
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", unaccented).strip("_-")[: limits.NAME_LENGTH]
    return name or f"dataset_{key_of(text)[:6]}"


def _folded(value: Any) -> Any:
    return re.sub(r"[- ]", "_", value.strip().lower()) if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def _squared(value: Any) -> Any:
    return [value, value] if isinstance(value, str | int) else value


def _distinct(keys: tuple[str, ...]) -> tuple[str, ...]:
    for key in keys:
        if keys.count(key) > 1:
            raise ValueError(f"'{key}' is listed twice")
    return keys


def _local_path(value: Any) -> Any:
    if isinstance(value, str) and (not value.strip() or "\0" in value or "://" in value):
        raise ValueError("it should be a path on this machine")
    return value


def _by_name(value: Any) -> Any:
    """`a`, `[a, b]` and `{a: , b: {...}}` all name things that have settings."""
    value = _listed(value)
    if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
        value = dict.fromkeys(value)
    if isinstance(value, dict):
        return {_folded(name): {} if given is None else given for name, given in value.items()}
    return value


def _alone(key: str) -> BeforeValidator:
    """Lets plain text stand for a mapping with this one key."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


def _cron(text: str) -> str:
    fields = text.split()
    if len(fields) != 5 and fields not in (["@hourly"], ["@daily"], ["@weekly"], ["@monthly"]):
        raise ValueError('it should be five cron fields, like "0 2 * * *"')
    for field, highest in zip(fields, (59, 23, 31, 12, 7), strict=False):
        if any(int(number) > highest for number in re.findall(r"(?<![/\d])\d{1,9}", field)):
            raise ValueError("its fields are minute, hour, day, month and weekday; one is too high")
    return " ".join(fields)


def _timezone(text: str) -> str:
    from zoneinfo import available_timezones

    zones = {zone.lower(): zone for zone in available_timezones()}
    if text.strip().lower() not in zones:
        raise ValueError("it should be a time zone like Europe/Berlin")
    return zones[text.strip().lower()]


def _stats_origin(value: Any) -> Any:
    return _folded(value) if _folded(value) in ("computed", "source") else _local_path(value)


Word = BeforeValidator(_folded)
Listed = BeforeValidator(_listed)
LocalPath = Annotated[Path, BeforeValidator(_local_path)]
Keys = Annotated[tuple[str, ...], Listed, AfterValidator(_distinct)]
NumberOrName = Annotated[int | str, Field(union_mode="left_to_right")]
Choices = Annotated[tuple[NumberOrName, ...], Listed]
Side = Annotated[int, Field(ge=1, le=limits.IMAGE_SIDE)]
Method = Literal["mean_std", "quantile", "min_max", "none"]
KeepOrDrop = Annotated[Literal["drop", "keep"], Word]
Orientation = Annotated[
    Literal["upright", "stored", "flip", "mirror", "rotate_90", "rotate_180", "rotate_270"], Word
]
StatsFormat = Literal["openpi", "lerobot", "groot", "groot_relative", "openvla", "octo", "genie"]


class Settings(BaseModel):
    """Keys match in any letter case, and one without a value keeps its default."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        values: dict[str, Any] = {}
        for key, value in given.items():
            name = _folded(str(key))
            if name in values:
                raise _key_error(key, "this key is given twice. Keep one.")
            if name not in cls.model_fields:
                hint = did_you_mean(name, cls.model_fields)
                valid = f" The keys here are: {', '.join(cls.model_fields) or 'none'}."
                raise _key_error(key, f"unknown key.{hint or valid}")
            values[name] = value
        return {name: value for name, value in values.items() if value is not None}


def _key_error(key: object, problem: str) -> PydanticCustomError:
    return PydanticCustomError("key", "{problem}", {"problem": problem, "key": str(key)})


def problems(error: ValidationError) -> list[tuple[tuple[str, ...], str]]:
    """Each mistake as its place (a path of keys) and a sentence."""
    found = []
    for item in error.errors():
        place = tuple(str(key) for key in item["loc"] if key != "[key]")
        if item["type"] == "key":
            found.append(((*place, item["ctx"]["key"]), item["msg"]))
        elif item["type"] == "missing":
            found.append((place, "this is required."))
        else:
            mapping = item["type"] in ("model_type", "dict_type")
            text = "Input should be `key: value` lines" if mapping else item["msg"]
            text = (
                text.removeprefix("Value error, ").replace("Input", "it").replace("tuple", "list")
            )
            given = without_passwords(repr(item["input"]))
            found.append((place, f"{text} (got {given:.80})."))
    return found


class CameraSettings(Settings):
    """What is None here follows the dataset's own key of that name."""

    orientation: Orientation | None = None
    swap_red_blue: bool | None = None


class ImageSettings(Settings):
    size: Annotated[tuple[Side, Side], BeforeValidator(_squared)] | None = None  # height, width
    quality: int = Field(default=90, ge=1, le=100)
    cameras: dict[str, CameraSettings] = Field(default_factory=dict)


class EpisodeSelection(Settings):
    include: Choices | None = None
    exclude: Choices = ()
    failed: KeepOrDrop = "drop"


class NormalizationSettings(Settings):
    method: Annotated[Method, Word] = "mean_std"
    # "computed", "source" or a file's path. None leaves the choice to the format.
    stats: Annotated[str, BeforeValidator(_stats_origin)] | None = None

    @property
    def pinned_file(self) -> Path | None:
        return None if self.stats in (None, "computed", "source") else Path(str(self.stats))


class ActionFormSettings(Settings):
    kind: Annotated[Literal["absolute", "delta", "relative"], Word] = "absolute"
    dimensions: Annotated[Choices, Field(min_length=1)] | None = None
    state_dimensions: Choices | None = None

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        needless = self.state_dimensions or (self.kind == "absolute" and self.dimensions)
        if needless and self.kind != "relative":
            raise ValueError(f"the {self.kind} form takes no such dimensions. Set its `kind`")
        return self


class StatsFileSettings(Settings):
    name: str | None = None  # in the file's keys; default: the dataset's
    space: Annotated[Literal["joint", "eef"], Word] = "joint"
    unfiltered: bool = False
    grippers: Choices | None = None  # the action's dimensions that OpenVLA and Octo leave raw
    layout: Annotated[Literal["nested", "flat"], Word] | None = None  # default: the trainer's
    fingerprints: bool = True  # GR00T N1 and N1.5 do not accept them


class TfrecordSettings(Settings):
    pass


class DemoSettings(Settings):
    model: str = "facebook/dinov2-base"  # a name on the Hugging Face Hub, or a folder
    pooling: Annotated[Literal["grid8", "grid4", "mean", "cls"], Word] = "grid8"
    dtype: Annotated[Literal["float32", "bfloat16"], Word] = "float32"


class ExportSettings(Settings):
    tfrecord: TfrecordSettings | None = None
    processed_demos: DemoSettings | None = None

    @property
    def wanted(self) -> list[str]:
        return [kind for kind, settings in self if settings is not None]


class ScheduleSettings(Settings):
    cron: Annotated[str, AfterValidator(_cron)]
    timezone: Annotated[str, AfterValidator(_timezone)] = "UTC"


class DatasetConfig(Settings):
    path: LocalPath
    format: Annotated[str, Word] | None = None
    index: LocalPath | None = None
    pool_by: Annotated[Literal["name", "position"], Word] | None = None
    state: Annotated[Keys, Field(min_length=1)] | None = None
    action: Annotated[Keys, Field(min_length=1)] | None = None
    cameras: Annotated[Keys, Field(max_length=limits.CAMERAS)] | None = None
    groups: str | None = None
    instruction: str | None = None
    mask: str | None = None
    split: str | None = None
    last_step: KeepOrDrop | None = None
    swap_red_blue: bool | None = None
    orientation: Orientation | None = None
    image: ImageSettings = Field(default_factory=ImageSettings)
    prompts: Annotated[tuple[str, ...], Listed] = ()
    episodes: EpisodeSelection = Field(default_factory=EpisodeSelection)
    max_bad_fraction: float = Field(0.0, ge=0, le=1)
    validation_fraction: float = Field(0.0, ge=0, lt=1)
    validation_seed: int = Field(0, ge=0, lt=2**32)
    normalization: NormalizationSettings = Field(default_factory=NormalizationSettings)
    action_form: Annotated[ActionFormSettings, _alone("kind")] = Field(
        default_factory=ActionFormSettings
    )
    stats_formats: Annotated[dict[StatsFormat, StatsFileSettings], BeforeValidator(_by_name)] = (
        Field(default_factory=dict)
    )
    chunk: int = Field(50, ge=1, le=limits.CHUNK)
    max_samples: int = Field(3000, ge=1)
    shuffle: bool = True
    seed: int = Field(0, ge=0, lt=2**32)
    embodiment_id: int = Field(0, ge=0, lt=2**31)
    missing_camera: Annotated[Literal["empty", "omit"], Word] = "empty"
    exports: Annotated[ExportSettings, BeforeValidator(_by_name)] = Field(
        default_factory=ExportSettings
    )
    schedule: Annotated[ScheduleSettings, _alone("cron")] | None = None
    watch: bool = False

    def anchored(self, folder: Path) -> "DatasetConfig":
        """These settings with their relative paths taken from `folder`."""
        changes: dict[str, object] = {"path": anchor(self.path, folder)}
        if self.index:
            changes["index"] = anchor(self.index, folder)
        if pinned := self.normalization.pinned_file:
            stats = str(anchor(pinned, folder))
            changes["normalization"] = self.normalization.model_copy(update={"stats": stats})
        demos = self.exports.processed_demos
        if demos and (demos.model.startswith((".", "/", "~")) or (folder / demos.model).is_dir()):
            demos = demos.model_copy(update={"model": str(anchor(Path(demos.model), folder))})
            changes["exports"] = self.exports.model_copy(update={"processed_demos": demos})
        return self.model_copy(update=changes)


def anchor(path: Path, folder: Path) -> Path:
    return (folder / os.path.expanduser(path)).resolve()
