"""Reads meta/modality.json, which GR00T adds to a LeRobot dataset."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.sources.metadata import read_json, reading

_FILE = "meta/modality.json"
_USUAL_KEYS = {"state": "observation.state", "action": "action"}

Groups = dict[str, tuple[int, int]]


@dataclass(frozen=True)
class Modality:
    """The column of instructions and the groups of dimensions that GR00T's metadata names."""

    # GR00T trains on its annotation column; its `task_index` can point to labels like "valid".
    task_column: str = "task_index"
    groups: dict[tuple[str, str], Groups] = field(default_factory=dict)  # by role and key
    warnings: tuple[str, ...] = ()


def read_modality(root: Path, columns: Collection[str]) -> Modality:
    """Reads GR00T's meta/modality.json, if the dataset has one.

    Other tools write files of that name too. Those are ignored, with a warning.
    """
    if not (root / _FILE).exists():
        return Modality()
    task_column, groups = Modality.task_column, dict[tuple[str, str], Groups]()
    try:
        with reading(_FILE, remedy=""):
            content = read_json(root / _FILE)
            for name, details in content.get("annotation", {}).items():
                column = (details or {}).get("original_key") or f"annotation.{name}"
                if name.endswith("task_description") and column in columns:
                    task_column = column
                    break
            for role, usual_key in _USUAL_KEYS.items():
                for name, group in content.get(role, {}).items():
                    key = group.get("original_key") or usual_key
                    if {"start", "end"} <= set(group):
                        bounds = int(group["start"]), int(group["end"])
                        groups.setdefault((role, key), {})[name] = bounds
    except RobodataError:
        labels = (name for name in columns if name.endswith(".task_description"))
        warning = f"{_FILE} is not laid out as GR00T's, so it is ignored"
        return Modality(next(labels, Modality.task_column), warnings=(warning,))
    return Modality(task_column, groups)
