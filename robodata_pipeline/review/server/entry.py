"""Stands for a reviewed dataset's entry in datasets.yaml, which its first edit may yet write."""

import os
import shlex
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.config.document import read_bounded
from robodata_pipeline.config.editing import append_entry, scalar, with_entry
from robodata_pipeline.config.project import Project, find_config, load_project, parse_project
from robodata_pipeline.config.urls import SourceUrl
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.exports.lerobot import LeRobotExporter, training_command
from robodata_pipeline.storage.local import LocalFolder


@dataclass(frozen=True)
class Entry:
    """The name of a dataset under review, and the datasets.yaml that has it or will have it."""

    config_file: Path
    name: str
    new_path: str | None = None  # of its source, if datasets.yaml lacked it when the review began

    def is_saved(self) -> bool:
        return not self.new_path or self.content() == self._on_disk()

    def content(self) -> bytes:
        """Returns datasets.yaml as it is on disk, with this dataset added if it lacks it."""
        if not self.new_path:
            return read_bounded(self.config_file)
        return _including(self, self._on_disk())

    def project(self) -> Project:
        if self.is_saved():
            return load_project(self.config_file)
        return parse_project(self.content(), self.config_file)

    def save(self) -> None:
        """Adds the dataset to datasets.yaml, which need not exist, unless it is there already."""
        if not self.is_saved():
            append_entry(self.config_file, self.name, self.lines)

    @property
    def lines(self) -> list[str]:
        return [f"path: {scalar(self.new_path or '')}"]

    def next_commands(self, project: Project) -> list[str]:
        """Returns the shell commands that build the reviewed dataset, and then train on it."""
        name, file = self.name, self.config_file
        option = "" if file == find_config() else f" --config {shlex.quote(_typed(file))}"
        commands = [f"robodata build {name}{option}"]
        if self.new_path and not self.is_saved():
            path = self.new_path if "://" in self.new_path else _typed(file.parent / self.new_path)
            commands.insert(0, f"robodata add {shlex.quote(path)} --name {name}{option}")
        export = project.dataset(name).exports.get("lerobot")
        repo_id, root = f"local/{name}", Path(f"{name}-lerobot")
        if isinstance(export, LeRobotExporter):
            if export.version != "v3.0":  # lerobot-train reads no other
                return commands
            repo_id = export.repo_id or repo_id
        if export and isinstance(project.output, LocalFolder):
            root = project.output.path / name / "exports" / "lerobot"
        else:
            commands.append(f"robodata export {name} --to {root}{option}")
        return [*commands, " ".join(training_command(repo_id, _typed(root)))]

    def _on_disk(self) -> bytes:
        return read_bounded(self.config_file) if self.config_file.exists() else b""


@lru_cache(1)
def _including(entry: Entry, content: bytes) -> bytes:
    """Returns the text of a datasets.yaml with a reviewed dataset added, unless it has it.

    Raises if another recording has been added under that name, which would then get the edits.
    """
    file, name = entry.config_file, entry.name
    project = parse_project(content, file)
    if name not in project.entries:
        return with_entry(content, file, name, entry.lines)
    alone = parse_project(with_entry(b"", file, name, entry.lines), file)
    if _source_of(project.dataset(name)) != _source_of(alone.dataset(name)):
        raise RobodataError(
            f"{file} now has another dataset named '{name}', whose path is not {entry.new_path}. "
            "Start `robodata review` again."
        )
    return content


def _source_of(config: DatasetConfig) -> SourceUrl | Path | None:
    return config.url or (config.path and config.path.resolve())


def _typed(path: Path) -> str:
    """Returns a path as one would type it from the working folder."""
    return str(path).removeprefix(f"{os.getcwd()}/")
