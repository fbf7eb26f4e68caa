"""Finds and reads datasets.yaml."""

import math
import os
import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, RootModel, ValidationError

from robodata_pipeline.config.dataset import SAFE_NAME, DatasetConfig, check_name
from robodata_pipeline.config.settings import LocalPath, Settings, anchor, problems
from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import RobodataError, about, did_you_mean, some_of
from robodata_pipeline.storage.apart import check_apart
from robodata_pipeline.storage.folder import Folder
from robodata_pipeline.storage.local import LocalFolder
from robodata_pipeline.storage.opening import open_folder

CONFIG_VARIABLE = "ROBODATA_CONFIG"
MOST_PROBLEMS_SHOWN = 20
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"

T = TypeVar("T")
S = TypeVar("S", bound=BaseModel)


def _output(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError("it should be a folder, or s3://bucket/prefix")
    return text


def _scheduler(text: str) -> str:
    if not re.fullmatch(r"(tcp|tls)://[\w.:\[\]-]+:\d{1,5}", text.strip().lower()):
        raise ValueError("it should be a Dask scheduler, like tcp://host:8786")
    return text.strip().lower()


class _ProjectFile(Settings):
    output: Annotated[str, AfterValidator(_output)] = "out"
    cache: LocalPath = Path(".robodata/cache")
    workers: int | None = Field(None, ge=1, le=limits.WORKERS)
    cluster: Annotated[str, AfterValidator(_scheduler)] | None = None
    pack_memory_mb: float | None = Field(None, gt=0, le=1e9)
    settle_seconds: float = Field(20, ge=0, le=86_400)
    datasets: dict[str, Any] = Field(default_factory=dict)
    mixtures: dict[str, Any] = Field(default_factory=dict)


class _Weights(RootModel[dict[str, Annotated[float, Field(gt=0, le=1e18)]]]):
    model_config = ConfigDict(defer_build=True)


@dataclass(frozen=True)
class Project:
    file: Path
    output: Folder
    cache: Path
    workers: int | None
    cluster: str | None
    pack_memory_mb: float | None
    settle_seconds: float
    # A broken entry holds its error, so that it stops only itself.
    entries: Mapping[str, DatasetConfig | RobodataError]
    mixtures: Mapping[str, Mapping[str, float] | RobodataError]
    # These cover broken entries too: a typing mistake must not leave their files unguarded.
    sources: Mapping[str, Path]
    stats_files: Mapping[str, Path]

    @property
    def state(self) -> Path:
        """Where the history of runs is kept."""
        return self.file.parent / ".robodata"

    def check_sources_are_apart(self) -> None:
        """Stops the whole project, since building one dataset could write into another's source."""
        written = [self.state, *self.state.glob("*")]
        written += [self.cache, self.cache / "entries", self.cache / "datasets"]
        if isinstance(self.output, LocalFolder):
            for name in filter(SAFE_NAME.fullmatch, [*self.entries, *self.mixtures]):
                folder = self.output.path / name
                # With a star, `glob` also finds a link whose target does not exist yet.
                written += [folder, *folder.glob("exports*"), *folder.glob("exports/*")]
        check_apart(self.sources, *written)

    def dataset(self, name: str) -> DatasetConfig:
        self.check_known([name], self.entries)
        return _unless_broken(self.entries[name])

    def mixture(self, name: str) -> Mapping[str, float]:
        """The weight of each dataset."""
        self.check_known([name], self.mixtures)
        return _unless_broken(self.mixtures[name])

    def sound_datasets(self) -> dict[str, DatasetConfig]:
        return {name: one for name, one in self.entries.items() if isinstance(one, DatasetConfig)}

    def members_of(self, mixture: str) -> list[str]:
        """Empty, if its entry is broken."""
        weights = self.mixtures[mixture]
        return [] if isinstance(weights, RobodataError) else list(weights)

    def choose(self, names: Sequence[str]) -> tuple[list[str], list[str]]:
        """The datasets and the mixtures among `names`; all of them, if there are none."""
        if not self.entries:
            raise RobodataError(f"{self.file} lists no dataset. Add one with `robodata add PATH`.")
        self.check_known(names, [*self.entries, *self.mixtures])
        chosen = dict.fromkeys(names or [*self.entries, *self.mixtures])
        return [n for n in chosen if n in self.entries], [n for n in chosen if n in self.mixtures]

    def check_known(self, names: Sequence[str], known: Collection[str]) -> None:
        for name in names:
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
    if file.stat().st_size > limits.CONFIG_BYTES:
        raise RobodataError(f"{file} is over {limits.CONFIG_BYTES >> 20} MiB, the limit. Split it.")
    try:
        project = parse_project(file.read_bytes(), file)
    except UnicodeEncodeError as error:
        raise RobodataError(
            f"{file} has a path that the locale's encoding, {error.encoding}, cannot spell: "
            f"{error.object!a}. Use a UTF-8 locale, or set PYTHONUTF8=1."
        ) from None
    project.check_sources_are_apart()
    return project


def parse_project(content: bytes, file: Path) -> Project:
    document = _Document(content, file)
    top = document.validate(_ProjectFile, document.values or {}, ())
    entries: dict[str, DatasetConfig | RobodataError] = {}
    spellings: dict[str, str] = {}
    for name, values in top.datasets.items():
        place = ("datasets", name)
        try:
            document.check_name(name, spellings.setdefault(name.lower(), name), place)
            entry = document.validate(DatasetConfig, values or {}, place)
            entries[name] = entry.anchored(file.parent)
        except RobodataError as error:
            entries[name] = error
    mixtures: dict[str, Mapping[str, float] | RobodataError] = {}
    for name, values in top.mixtures.items():
        try:
            mixtures[name] = document.weights(name, values, entries, taken=spellings)
        except RobodataError as error:
            mixtures[name] = error
        spellings.setdefault(name.lower(), name)
    with about(f"{file}, output"):
        output = open_folder(top.output, file.parent)
    cache = anchor(top.cache, file.parent)
    plain = top.model_dump(include={"workers", "cluster", "pack_memory_mb", "settle_seconds"})
    sources = _raw_paths(top.datasets, file.parent, "path")
    stats_files = _raw_paths(top.datasets, file.parent, "normalization", "stats")
    return Project(
        file,
        output,
        cache,
        **plain,
        entries=entries,
        mixtures=mixtures,
        sources=sources,
        stats_files=stats_files,
    )


def _raw_paths(datasets: Mapping[str, Any], folder: Path, *keys: str) -> dict[str, Path]:
    """Each entry's path under these nested keys, whatever is wrong with the rest of it."""
    paths = {}
    for name, value in datasets.items():
        for key in keys:
            pairs = value.items() if isinstance(value, dict) else ()
            value = next((inner for given, inner in pairs if str(given).lower() == key), None)
        if isinstance(value, str) and value and "\0" not in value:
            paths[name] = anchor(Path(value), folder)
    return paths


class BoundedLoader(yaml.SafeLoader):
    """Counts what aliases repeat. Nested ones make a few lines stand for gigabytes."""

    _BYTES_PER_NODE = 16  # so that many tiny values count too

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._size = self._repeated = 0.0  # in bytes, with every alias written out
        self._anchor_sizes: dict[str, float] = {}

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event: Any = self.peek_event()  # type: ignore[no-untyped-call]
        is_alias, before = self.check_event(yaml.AliasEvent), self._size
        node = super().compose_node(parent, index)
        if is_alias:
            # An alias inside its own anchor finds no size yet, and has no end.
            size = self._anchor_sizes.get(event.anchor, math.inf)
            self._size += size
            self._repeated += size
            if self._repeated > limits.CONFIG_BYTES:
                problem = (
                    f"with *{event.anchor}, its aliases repeat over {limits.CONFIG_BYTES >> 20} "
                    "MiB, the limit. Use fewer aliases inside anchors"
                )
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
        else:
            self._size += self._BYTES_PER_NODE + len(getattr(event, "value", ""))
            if event.anchor:
                self._anchor_sizes[event.anchor] = self._size - before
        return node


class _TextLoader(BoundedLoader):
    """Leaves scalars as text for the settings to interpret: YAML would make `007` 7, `no` false."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag in (_NULL, _MERGE)]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        lines: dict[Hashable, int] = {}
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE:
                key.tag = self.DEFAULT_SCALAR_TAG
                if key.value in lines:
                    problem = f"the key '{key.value}' repeats line {lines[key.value]}; keep one"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                lines[key.value] = key.start_mark.line + 1
        return node


def _likely_cause(error: yaml.MarkedYAMLError) -> str:
    """For what comes along when a config is pasted from a web page or a chat."""
    if "'\\t'" in str(error.problem):
        return " Indent with spaces, not tabs."
    if "'`'" in str(error.problem):
        return " Take out the ``` lines."
    before, space, _ = str(error.problem_mark and error.problem_mark.buffer).partition("\xa0")
    line = before.count("\n") + 1
    return f" Line {line} holds a no-break space; type a plain one." if space else ""


class _Document:
    """A YAML file that can name the line of a key."""

    def __init__(self, content: bytes, file: Path) -> None:
        self.file = file
        try:
            loader = _TextLoader(content)
            self.root = loader.get_single_node()
            self.values = loader.construct_document(self.root) if self.root else None
        except yaml.MarkedYAMLError as error:
            line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
            problem = f"{error.problem}.{_likely_cause(error)}"
            raise RobodataError(f"{file}{line}: not valid YAML: {problem}") from None
        except yaml.YAMLError:
            raise RobodataError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
        except (ValueError, KeyError) as error:  # a value that does not fit its tag, like `!!int a`
            raise RobodataError(f"{file}: not valid YAML: {error}.") from None
        except RecursionError:
            raise RobodataError(f"{file} is nested too deeply to be a config.") from None

    def validate(self, model: type[S], values: Any, place: tuple[str, ...]) -> S:
        try:
            return model.model_validate(values)
        except ValidationError as error:
            first = problems(error)[:MOST_PROBLEMS_SHOWN]
            lines = [f"{self._where((*place, *keys))}: {text}" for keys, text in first]
            raise RobodataError("\n".join(lines)) from None

    def check_name(self, name: str, first_spelling: str, place: tuple[str, ...]) -> None:
        try:
            check_name(name)
        except RobodataError as error:
            raise RobodataError(f"{self._where(place)}: {error}") from None
        if name != first_spelling:
            raise RobodataError(
                f"{self._where(place)}: this name differs from '{first_spelling}' in letter case "
                "alone, so the two would share a folder on some disks. Rename one."
            )

    def weights(
        self, name: str, values: Any, datasets: Collection[str], taken: Collection[str]
    ) -> dict[str, float]:
        place = ("mixtures", name)
        self.check_name(name, name, place)
        if name.lower() in taken:
            raise RobodataError(f"{self._where(place)}: this name is taken already. Rename one.")
        weights = self.validate(_Weights, values or {}, place).root
        if not weights:
            raise RobodataError(
                f"{self._where(place)}: it is empty. Write `dataset: weight` lines."
            )
        for member in weights:
            if member not in datasets or not SAFE_NAME.fullmatch(member):
                hint = did_you_mean(member, datasets) or " Add it under `datasets`."
                raise RobodataError(f"{self._where((*place, member))}: no such dataset.{hint}")
        return weights

    def _where(self, place: tuple[str, ...]) -> str:
        node, line = self.root, 0
        for name in place:
            if isinstance(node, yaml.SequenceNode) and name.isdigit():
                node = node.value[int(name)]
                line = node.start_mark.line
                continue
            pairs = node.value if isinstance(node, yaml.MappingNode) else []
            exact = [pair for pair in pairs if pair[0].value == name]
            for key, value in exact or (p for p in pairs if str(p[0].value).lower() == name):
                node, line = value, key.start_mark.line
        return f"{self.file}, line {line + 1}" + (f", {'.'.join(place)}" if place else "")
