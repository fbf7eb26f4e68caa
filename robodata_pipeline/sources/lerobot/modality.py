"""meta/modality.json, which GR00T adds to a LeRobot dataset."""

from pathlib import Path
from typing import Any

from robodata_pipeline.sources.lerobot.info import Info
from robodata_pipeline.sources.metadata import read_json, reading

_FILE = "meta/modality.json"


def _section(root: Path, name: str) -> dict[str, Any]:
    return dict(read_json(root / _FILE).get(name, {})) if (root / _FILE).exists() else {}


def task_column(root: Path, info: Info) -> str:
    """GR00T trains on its annotation column; its `task_index` can point to labels like "valid"."""
    with reading(_FILE):
        for name, details in _section(root, "annotation").items():
            column = (details or {}).get("original_key") or f"annotation.{name}"
            feature = info.features.get(column)
            if name.endswith("task_description") and feature and feature.is_numeric:
                return str(column)
    return "task_index"


def groups(root: Path, role: str, keys: tuple[str, ...]) -> dict[str, tuple[int, int]]:
    """The named slices of the state or the action, where that is one key of the source."""
    usual_key = "observation.state" if role == "state" else "action"
    with reading(_FILE):
        return {
            name: (int(group["start"]), int(group["end"]))
            for name, group in _section(root, role).items()
            if keys == (group.get("original_key") or usual_key,) and {"start", "end"} <= set(group)
        }
