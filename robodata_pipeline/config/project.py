"""Finds and reads datasets.yaml."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, Field

from robodata_pipeline.config.cluster import Cluster
from robodata_pipeline.config.dataset import FORMAT_OPTIONS, DatasetConfig
from robodata_pipeline.config.document import Document, read_bounded
from robodata_pipeline.config.lock_file import LockFile
from robodata_pipeline.config.mixture import MixtureConfig, parse_mixture
from robodata_pipeline.config.names import SAFE_NAME, check_name
from robodata_pipeline.config.settings import LocalPath, Settings, alone, anchor, folded
from robodata_pipeline.config.urls import MIRRORS
from robodata_pipeline.config.variables import PATH_KEYS, Place, with_variables
from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import RobodataError, about, did_you_mean, some_of
from robodata_pipeline.storage.apart import check_apart
from robodata_pipeline.storage.folder import Folder
from robodata_pipeline.storage.local import LocalFolder
from robodata_pipeline.storage.opening import open_folder

CONFIG_VARIABLE = "ROBODATA_CONFIG"

_READING = {"state", "action", "cameras", "depth", "depth_unit", "swap_red_blue", "orientation"}
_READING |= {"fps", "image", "columns", *FORMAT_OPTIONS} - PATH_KEYS

T = TypeVar("T")


def _output(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError("it should be a folder, s3://bucket/prefix or gs://bucket/prefix")
    return text


class _ProjectFile(Settings):
    output: Annotated[str, AfterValidator(_output)] = "out"
    cache: LocalPath = Path(".robodata/cache")
    workers: int | None = Field(None, ge=1, le=limits.WORKERS)
    cluster: Annotated[Cluster, alone("scheduler")] | None = None
    pack_memory_mb: float | None = Field(None, gt=0, le=1e9)
    settle_seconds: float = Field(20, ge=0, le=86_400)
    defaults: dict[str, Any] = Field(default_factory=dict)
    datasets: dict[str, Any] = Field(default_factory=dict)
    mixtures: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class Project:
    """The content of datasets.yaml: the project's own settings, its datasets and its mixtures."""

    file: Path
    output: Folder
    cache: Path
    workers: int | None
    cluster: Cluster | None
    pack_memory_mb: float | None
    settle_seconds: float
    # A broken entry holds its error, so that it stops only itself.
    entries: Mapping[str, DatasetConfig | RobodataError]
    mixtures: Mapping[str, MixtureConfig | RobodataError]
    # These cover broken entries too: a typing mistake must not leave their files unguarded.
    sources: Mapping[str, Path]
    stats_files: Mapping[str, Path]
    reading_defaults: dict[str, Any]  # those of `defaults` with which `add` tries a new source

    @property
    def state(self) -> Path:
        """Returns the folder in which the project's history of Dagster runs is kept."""
        return self.file.parent / ".robodata"

    def lock_file(self, name: str) -> LockFile:
        """Returns a dataset's lock file, which records the recording that each edit refers to.

        It does the same for the episodes that the user selected, so that a renumbering is noticed.
        """
        path = self.file.with_suffix(".locks") / f"{name}.jsonl"
        return LockFile(name, path, self.state / "choices" / name)

    def check_sources_are_apart(self) -> None:
        """Raises if any dataset's build would write into the source folder of any dataset."""
        written = [self.state, *self.state.glob("*"), self.file.with_suffix(".locks")]
        written += [self.cache, self.cache / "entries", self.cache / "datasets"]
        written += [self.cache / MIRRORS]
        if isinstance(self.output, LocalFolder):
            for name in filter(SAFE_NAME.fullmatch, [*self.entries, *self.mixtures]):
                folder = self.output.path / name
                # With a star, `glob` also finds a link whose target does not exist yet.
                exports = list(folder.glob("exports/*"))
                written += [folder, *folder.glob("exports*")]
                # A whole dataset there may be the source of any entry but the one that makes it.
                written += [path for path in exports if not _is_dataset_folder(path)]
                own = (key for key in self.sources if key.partition(",")[0] == name)
                check_apart({key: self.sources[key] for key in own}, *exports)
        check_apart(self.sources, *written)

    def dataset(self, name: str) -> DatasetConfig:
        """Returns a dataset's settings, or raises the mistake in its datasets.yaml entry."""
        self.check_known([name], self.entries)
        return _unless_broken(self.entries[name])

    def mixture_config(self, name: str) -> MixtureConfig:
        """Returns a mixture's settings, or raises the mistake in its datasets.yaml entry."""
        self.check_known([name], self.mixtures)
        return _unless_broken(self.mixtures[name])

    def mixture(self, name: str) -> list[str]:
        """Lists the datasets that a mixture's parts name, or raises the mistake in its entry."""
        parts = self.mixture_config(name).parts
        return [*dict.fromkeys(match for part in parts for match in part.matches(self.entries))]

    def sound_datasets(self) -> dict[str, DatasetConfig]:
        """Returns the settings of each dataset whose datasets.yaml entry has no mistake."""
        entries = self.entries.items()
        return {name: entry for name, entry in entries if isinstance(entry, DatasetConfig)}

    def members_of(self, mixture: str) -> list[str]:
        """Lists the datasets of a mixture, or none if its datasets.yaml entry has a mistake."""
        return [] if isinstance(self.mixtures[mixture], RobodataError) else self.mixture(mixture)

    def choose(self, names: Sequence[str]) -> tuple[list[str], list[str]]:
        """Splits names into those of datasets and those of mixtures. Given none, it returns all."""
        if not self.entries:
            raise RobodataError(f"{self.file} lists no dataset. Add one with `robodata add PATH`.")
        self.check_known(names, [*self.entries, *self.mixtures])
        chosen = dict.fromkeys(names or [*self.entries, *self.mixtures])
        return [n for n in chosen if n in self.entries], [n for n in chosen if n in self.mixtures]

    def check_known(self, names: Sequence[str], known: Collection[str]) -> None:
        for name in names:
            if name not in known and name in self.mixtures:
                members = some_of(self.members_of(name)) or "datasets"
                raise RobodataError(f"this is for a dataset, but {name} is a mixture of {members}.")
            if name not in known:
                hint = did_you_mean(name, known) or f" It has: {some_of(list(known)) or 'none'}."
                raise RobodataError(f"{self.file} has no dataset {name!r}.{hint}")


def _unless_broken(entry: T | RobodataError) -> T:
    if isinstance(entry, RobodataError):
        raise entry
    return entry


def find_config(given: Path | None = None) -> Path:
    return Path(given or os.environ.get(CONFIG_VARIABLE) or "datasets.yaml").absolute()


def load_project(file: Path) -> Project:
    if not file.is_file():
        raise RobodataError(
            f"{file} does not exist. Start one with `robodata add PATH` or `robodata demo`, "
            "or point to yours with --config."
        )
    try:
        project = parse_project(read_bounded(file), file)
    except UnicodeEncodeError as error:
        raise RobodataError(
            f"{file} has a path that the locale's encoding, {error.encoding}, cannot spell: "
            f"{error.object!a}. Use a UTF-8 locale, or set PYTHONUTF8=1."
        ) from None
    project.check_sources_are_apart()
    return project


def parse_project(content: bytes, file: Path) -> Project:
    """Parses datasets.yaml. A mistake in one dataset's entry is raised only when that is used."""
    document = Document(content, file)
    document.merge_defaults("defaults", "datasets")
    unset: dict[Place, str] = {}
    values = with_variables(document.values or {}, (), file.parent, unset)
    _check_variables(document, unset, None)
    top = document.validate(_ProjectFile, values, ())
    cache = anchor(top.cache, file.parent)
    entries: dict[str, DatasetConfig | RobodataError] = {}
    spellings: dict[str, str] = {}
    for name, values in top.datasets.items():
        place = ("datasets", name)
        try:
            _check_name(document, name, spellings.setdefault(name.lower(), name), place)
            _check_variables(document, unset, name)
            entry = document.validate(DatasetConfig, values or {}, place)
            positions = map(str, range(len(entry.transforms)))
            lines = [document.line_of((*place, "transforms", at)) for at in positions]
            entries[name] = (
                entry.anchored(file.parent).mirrored_in(cache).with_transform_lines(lines)
            )
        except RobodataError as error:
            entries[name] = error
    mixtures: dict[str, MixtureConfig | RobodataError] = {}
    for name, values in top.mixtures.items():
        try:
            place = ("mixtures", name)
            _check_name(document, name, name, place)
            if name.lower() in spellings:
                raise RobodataError(
                    f"{document.where(place)}: this name is taken already. Rename one."
                )
            mixtures[name] = parse_mixture(document, name, values, entries)
        except RobodataError as error:
            mixtures[name] = error
        spellings.setdefault(name.lower(), name)
    with about(f"{file}, output"):
        output = open_folder(top.output, file.parent)
    plain = top.model_dump(include={"workers", "pack_memory_mb", "settle_seconds"})
    sources = _raw_paths(top.datasets | _raw_sources(top.datasets), file.parent, "path")
    stats_files = _raw_paths(top.datasets, file.parent, "normalization", "stats")
    return Project(
        file,
        output,
        cache,
        cluster=top.cluster,
        **plain,
        entries=entries,
        mixtures=mixtures,
        sources=sources,
        stats_files=stats_files,
        reading_defaults={
            folded(key): value for key, value in top.defaults.items() if folded(key) in _READING
        },
    )


def _check_variables(document: Document, unset: Mapping[Place, str], dataset: str | None) -> None:
    """Raises if a path of a dataset, or else of the project, names an unset shell variable."""
    for place, name in unset.items():
        if folded(place[0]) != "defaults" and place[1:2] == ((dataset,) if dataset else ()):
            raise RobodataError(
                f"{document.where(place)}: the environment variable {name} is not set, or is "
                f"empty. Set it, as in `export {name}=/data`, or write the path out."
            )


def _raw_sources(datasets: Mapping[str, Any]) -> dict[str, Any]:
    """Returns every item under any dataset's `sources` in datasets.yaml, without validating it.

    Each is keyed by its dataset's name and its position, as in "lab, source 2".
    """
    return {
        f"{name}, source {number}": item if isinstance(item, dict) else {"path": item}
        for name, entry in datasets.items()
        for key, items in (entry.items() if isinstance(entry, dict) else ())
        if folded(key) == "sources"
        for number, item in enumerate(items if isinstance(items, list) else [items], 1)
    }


def _raw_paths(datasets: Mapping[str, Any], folder: Path, *keys: str) -> dict[str, Path]:
    """Returns, by dataset name, the path that datasets.yaml sets under these nested keys.

    It reads the raw YAML values, so it also covers datasets whose settings are invalid.
    """
    paths = {}
    for name, value in datasets.items():
        for key in keys:
            pairs = value.items() if isinstance(value, dict) else ()
            value = next((inner for given, inner in pairs if str(given).lower() == key), None)
        if isinstance(value, str) and value and "\0" not in value:
            paths[name] = anchor(Path(value), folder)
    return paths


def _check_name(document: Document, name: str, first_spelling: str, place: tuple[str, ...]) -> None:
    try:
        check_name(name)
    except RobodataError as error:
        raise RobodataError(f"{document.where(place)}: {error}") from None
    if name != first_spelling:
        raise RobodataError(
            f"{document.where(place)}: this name differs from '{first_spelling}' in letter case "
            "alone, so the two would share a folder on some disks. Rename one."
        )


def _is_dataset_folder(path: Path) -> bool:
    """Tells whether a path is a LeRobot or TFDS dataset itself, and not a link to one."""
    marks = [*path.glob("meta/info.json"), *path.glob("*/*/dataset_info.json")]
    return not path.is_symlink() and bool(marks)
