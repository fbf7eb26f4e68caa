"""Defines the settings of one dataset, which are an entry of datasets.yaml."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    create_model,
    model_validator,
)

from robodata_pipeline.config.action_form import ActionFormSettings
from robodata_pipeline.config.cameras import (
    Cameras,
    DepthUnit,
    ImageSettings,
    NamedSlots,
    Orientation,
)
from robodata_pipeline.config.functions import UserFunction
from robodata_pipeline.config.registries import EXPORTERS, FORMATS, STATS_FORMATS, TRANSFORMS
from robodata_pipeline.config.schedule import ScheduleSettings
from robodata_pipeline.config.settings import (
    Choices,
    KeepOrDrop,
    Keys,
    Listed,
    LocalPath,
    Settings,
    TagsByName,
    Word,
    alone,
    anchor,
    folded,
    key_error,
    listed,
    local_path,
    named_in,
)
from robodata_pipeline.config.urls import SourceUrl, parse_url
from robodata_pipeline.core import limits
from robodata_pipeline.core.columns import SAMPLE_FIELDS
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.storage.patterns import PathPattern

TASK_PLACEHOLDER = "{task}"  # in `prompts`, the source's own instruction


def _stats_origin(value: Any) -> Any:
    return folded(value) if folded(value) in ("computed", "source") else local_path(value)


def _yes_no_or(word: str) -> BeforeValidator:
    """Makes a pydantic validator for a setting that accepts true, false or the text `word`."""

    def parse(value: Any) -> bool | str:
        try:
            return word if folded(value) == word else TypeAdapter(bool).validate_python(value)
        except ValueError:
            raise ValueError(f"it should be true, false or {word}") from None

    return BeforeValidator(parse)


def _size_with_unit(value: Any) -> str:
    if not re.fullmatch(r"(?i)[\d.]*[1-9][\d.]* ?[kmgt]i?b?", text := str(value).strip()):
        raise ValueError("it should be a size with its unit, like 50GB")
    return text


def _format(value: Any) -> str | UserFunction:
    is_name = isinstance(value, str) and not re.search(r"(?i):|\.py", value)
    return str(folded(value)) if is_name else UserFunction.parse(value)


def _format_record(value: str | UserFunction) -> object:
    return value.record() if isinstance(value, UserFunction) else value


def _in_turn(value: Any) -> Any:
    """Turns the value of `transforms` into a list. A mapping's keys keep their order."""
    return [{key: value[key]} for key in value] if isinstance(value, dict) else listed(value)


def _one_transform(named: dict[str, Any]) -> dict[str, Any]:
    if len(named) != 1:
        raise ValueError("each item should be one transform, with its options indented under it")
    return named


def _source_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .-]*(/\w[\w .-]*)*", name):  # it is a folder in some exports
        raise ValueError("it should be a name like `old` or `old/aloha`")
    return name


def _sample_columns(keys: tuple[str, ...]) -> tuple[str, ...]:
    if taken := sorted(SAMPLE_FIELDS.intersection(keys)):
        raise ValueError(
            f"a sample has a field '{taken[0]}' of its own. Take it out, or let a `python` "
            "transform copy the column under another name"
        )
    return keys


FormatChoice = Annotated[
    str | UserFunction, PlainValidator(_format), PlainSerializer(_format_record)
]
# The values are a `Transform` and an `Exporter`, which are defined further up the imports.
NamedTransform = Annotated[dict[str, Any], named_in(TRANSFORMS), AfterValidator(_one_transform)]
NamedExporters = Annotated[dict[str, Any], named_in(EXPORTERS)]
Method = Literal["mean_std", "quantile", "min_max", "none"]


class EpisodeSelection(Settings):
    include: Choices | None = None
    exclude: Choices = ()
    failed: KeepOrDrop | None = None  # None drops them, but asks first if most would go


class Dimensions(Settings):
    state: Choices = ()
    action: Choices = ()


class NormalizationSettings(Settings):
    method: Annotated[Method, Word] = "mean_std"
    # "computed", "source" or a file's path. None leaves the choice to the format.
    stats: Annotated[str, BeforeValidator(_stats_origin)] | None = None
    keep_raw: Dimensions = Field(default_factory=Dimensions)

    @property
    def pinned_file(self) -> Path | None:
        return None if self.stats in (None, "computed", "source") else Path(str(self.stats))

    def anchored(self, folder: Path) -> Self:
        file = self.pinned_file
        return self.model_copy(update={"stats": str(anchor(file, folder))}) if file else self

    def paths(self) -> Iterator[Path]:
        return filter(None, [self.pinned_file])


class StatsFileSettings(Settings):
    name: str | None = None  # in the file's keys; default: the dataset's
    space: Annotated[Literal["joint", "eef"], Word] = "joint"
    unfiltered: bool = False
    grippers: Choices | None = None  # the action's dimensions that OpenVLA and Octo leave raw
    layout: Annotated[Literal["nested", "flat"], Word] | None = None  # default: the trainer's
    fingerprints: bool = True  # GR00T N1 and N1.5 do not accept them


# The formats' own options stand beside the other keys of an entry.
FORMAT_OPTIONS: dict[str, Any] = {
    name: field for format in FORMATS.values() for name, field in format.model_fields.items()
}
if TYPE_CHECKING:  # a format reads its options from its own class
    _FormatOptions = Settings
else:
    _fields = {name: (field.annotation, field) for name, field in FORMAT_OPTIONS.items()}
    _FormatOptions = create_model("FormatOptions", __base__=Settings, **_fields)


class _ReadingSettings(_FormatOptions):
    """The settings for reading recordings, such as their path, format and fps.

    They can be given for a whole dataset in datasets.yaml, or for one item of its `sources`.
    """

    path: LocalPath
    format: FormatChoice | None = None
    fps: float | None = Field(None, gt=0, lt=limits.FPS)
    state: Annotated[Keys, Field(min_length=1)] | None = None
    action: Annotated[Keys, Field(min_length=1)] | None = None
    swap_red_blue: bool | None = None
    orientation: Orientation | None = None
    tags: TagsByName | None = None


class SourceSettings(_ReadingSettings):
    """One of the `sources` of a dataset in datasets.yaml: a path or pattern, and its settings."""

    name: Annotated[str, AfterValidator(_source_name)] | None = None  # starts its episodes' names
    cameras: NamedSlots | None = None

    def anchored(self, folder: Path) -> Self:
        """Returns a source's settings with an absolute path, and with a name if it had none.

        The name is the source's path from `folder`, or its last part if the source lies elsewhere.
        """
        copy = super().anchored(folder)
        if self.name or PathPattern.of(copy.path):
            return copy
        # From the path as written, since a link may lead anywhere.
        path = Path(os.path.abspath(folder / self.path.expanduser()))
        name = path.relative_to(folder) if path.is_relative_to(folder) else path.name
        return copy.model_copy(update={"name": str(name)})


class DatasetConfig(_ReadingSettings):
    # With these, `path` is the folder of datasets.yaml.
    sources: Annotated[tuple[Annotated[SourceSettings, alone("path")], ...], Listed] | None = None
    columns: Annotated[Keys, AfterValidator(_sample_columns)] = ()
    cameras: Cameras | None = None
    depth: Annotated[Keys, Field(max_length=limits.CAMERAS)] = ()
    depth_unit: DepthUnit | None = None
    image: ImageSettings = Field(default_factory=ImageSettings)
    prompts: Annotated[tuple[str, ...], Listed] = ()
    paraphrases: dict[str, Annotated[tuple[str, ...], Listed]] | None = None  # by instruction
    tags_file: LocalPath | None = None
    episodes: EpisodeSelection = Field(default_factory=EpisodeSelection)
    where: str | None = None  # SQL over each episode's tags and measures
    edits: LocalPath | None = None
    transforms: Annotated[
        tuple[NamedTransform, ...], BeforeValidator(_in_turn), Field(max_length=limits.TRANSFORMS)
    ] = ()
    max_bad_fraction: float = Field(0.0, ge=0, le=1)
    validation_fraction: float = Field(0.0, ge=0, lt=1)
    validation_seed: int = Field(0, ge=0, lt=2**32)
    normalization: NormalizationSettings = Field(default_factory=NormalizationSettings)
    action_form: Annotated[ActionFormSettings, alone("kind")] = Field(
        default_factory=ActionFormSettings
    )
    stats_formats: Annotated[
        dict[str, StatsFileSettings], named_in(STATS_FORMATS, validate=False)
    ] = Field(default_factory=dict)
    shards: Annotated[bool | Literal["video"], _yes_no_or("video")] = True
    chunk: int = Field(50, ge=1, le=limits.CHUNK)
    max_samples: int = Field(3000, ge=1)
    shuffle: Annotated[bool | Literal["groups"], _yes_no_or("groups")] = True
    seed: int = Field(0, ge=0, lt=2**32)
    embodiment_id: int = Field(0, ge=0, lt=2**31)
    missing_camera: Annotated[Literal["empty", "omit"], Word] = "empty"
    exports: NamedExporters = Field(default_factory=dict)
    schedule: Annotated[ScheduleSettings, alone("cron")] | None = None
    watch: bool = False
    download_budget: Annotated[ByteSize, BeforeValidator(_size_with_unit)] | None = None

    _transform_lines: tuple[str, ...] = ()
    _url: SourceUrl | None = None
    _wants_every_column: bool = False

    @model_validator(mode="wrap")
    @classmethod
    def _take_url(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        keys = {folded(key) for key in given if given[key]} if isinstance(given, dict) else set()
        if "sources" in keys:
            if "path" in keys:
                raise key_error("sources", "it stands in place of `path`. Keep one.")
            return validate(given | {"path": "."})
        for key in given if isinstance(given, dict) else ():
            try:
                url = parse_url(given[key]) if folded(key) == "path" else None
            except RobodataError as error:
                raise key_error(key, str(error)) from None
            if url:
                config = validate(given | {key: url.mirror_in(Path())})
                if config.download_budget and config._exports_read_source:
                    why = (
                        "exports read the whole source again, except `rlds` without video shards. "
                        "Take out one of the two."
                    )
                    raise key_error("download_budget", why)
                config._url = replace(url, has_budget=bool(config.download_budget))
                return config
        return validate(given)

    @property
    def url(self) -> SourceUrl | None:
        """Returns the URL of a remote dataset, or None for a local one.

        A remote dataset's `path` is the folder that it is downloaded to.
        """
        return self._url

    @property
    def budget(self) -> int:
        """Returns how many bytes a remote dataset's downloads may take, or 0 for no limit."""
        return int(self.download_budget or 0) if self.url else 0

    def paths(self) -> Iterator[Path]:
        return (path for path in super().paths() if not self.sources or path is not self.path)

    def mirrored_in(self, cache: Path) -> Self:
        return self.model_copy(update={"path": self.url.mirror_in(cache)}) if self.url else self

    def at(self, path: Path) -> Self:
        """Returns a copy of a dataset's settings that reads it from this local `path`."""
        copy = self.model_copy(update={"path": path})
        copy._url = None
        return copy

    @property
    def format_options(self) -> dict[str, Any]:
        """Returns the format-specific options that a dataset's datasets.yaml entry sets."""
        options = {name: getattr(self, name) for name in FORMAT_OPTIONS}
        return {name: value for name, value in options.items() if value is not None}

    @property
    def uses_source_instructions(self) -> bool:
        """Tells whether the built dataset uses the language instructions that were recorded.

        It does unless the `prompts` setting replaces them by texts with no placeholder for them.
        """
        return not self.prompts or any(TASK_PLACEHOLDER in prompt for prompt in self.prompts)

    @property
    def wants_images(self) -> bool:
        return self.cameras != () or bool(self.depth)

    @property
    def stores_jpegs(self) -> bool:
        """Tells whether a build caches each camera frame as a JPEG, or only as a hash.

        Video shards name their MP4 files by those hashes, so they always need them.
        """
        copies_jpegs = any(export.copies_jpegs for export in self.exports.values())
        return self.shards != "video" and (self.shards or copies_jpegs)

    @property
    def _exports_read_source(self) -> bool:
        """Tells whether any export takes its images from the recordings, and not from the cache."""
        return not all(self.stores_jpegs and each.copies_jpegs for each in self.exports.values())

    @property
    def reads_every_column(self) -> bool:
        """Tells whether a build must read all source columns, as some transforms and exports need.

        Otherwise it reads only those that the `columns` setting names.
        """
        transforms = (transform for named in self.transforms for transform in named.values())
        users = (*transforms, *self.exports.values())
        return self._wants_every_column or any(user.reads_every_column for user in users)

    def with_every_column(self) -> Self:
        """Returns a copy of a dataset's settings that reads every column of its source."""
        copy = self.model_copy()
        copy._wants_every_column = True
        return copy

    def with_transform_lines(self, lines: Iterable[str]) -> Self:
        copy = self.model_copy()
        copy._transform_lines = tuple(lines)
        return copy

    def transform_line(self, position: int) -> str | None:
        """Returns the file and line where datasets.yaml names a transform, for messages."""
        return self._transform_lines[position] if self._transform_lines else None

    def transform_records(self) -> list[dict[str, Any]]:
        """Returns a dataset's transforms and their options, for manifests and cache keys."""
        return list(self.model_dump(mode="json", include={"transforms"})["transforms"])
