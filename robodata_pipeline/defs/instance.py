"""Sets up the lasting Dagster instance that `robodata build` and `robodata dev` share."""

import os
import re
from importlib import resources
from importlib.util import find_spec
from pathlib import Path

import yaml

from robodata_pipeline.config.document import BoundedLoader
from robodata_pipeline.config.project import Project
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.storage.apart import check_apart
from robodata_pipeline.storage.atomic import replace_file

SETTINGS = "dagster.yaml"
_HISTORY_VARIABLE = "ROBODATA_HISTORY"
# Dagster puts its folder, unescaped, into a database URL and into a glob pattern.
_MISREAD = re.compile(r"%[0-9A-Fa-f]{2}|[?*\[]")


def prepare_home(project: Project) -> Path:
    """Writes Dagster's settings into a folder, and returns it for use as DAGSTER_HOME.

    The path may be valid only while this process lives.
    """
    _check_installation()
    chosen = os.environ.get("DAGSTER_HOME")
    home = Path(chosen).expanduser().absolute() if chosen else project.state / "dagster"
    check_apart(project.sources, home)
    home.mkdir(parents=True, exist_ok=True)
    if chosen and any(home.glob("dagster.y*ml")):
        return _plain_path(home)  # an instance that someone set up stays as it is

    settings = yaml.safe_load(resources.files(__package__).joinpath(SETTINGS).read_bytes())
    del settings["storage"]  # without it, Dagster keeps the history in its home
    own_file = project.file.with_name(SETTINGS)
    if own_file.exists() and not chosen:
        try:
            settings |= yaml.load(own_file.read_bytes(), BoundedLoader) or {}
            sqlite = settings.get("storage", {}).get("sqlite", {})
            if isinstance(sqlite.get("base_dir"), str):
                sqlite["base_dir"] = _history_setting(project, own_file.parent / sqlite["base_dir"])
        except (yaml.YAMLError, TypeError, ValueError, AttributeError) as error:
            raise RobodataError(f"{own_file} is not a valid Dagster config: {error}") from None
    replace_file(home / SETTINGS, yaml.safe_dump(settings).encode())
    return _plain_path(home)


def _check_installation() -> None:
    """Stops if Dagster's own path has a %, which its config parser takes for a placeholder."""
    if (spec := find_spec("dagster")) and "%" in str(spec.origin):
        raise RobodataError(
            f"Dagster cannot run from {Path(str(spec.origin)).parent}, because of the '%' in that "
            "path. Install robodata-pipeline in a virtual environment whose path has none; the "
            "project can stay where it is."
        )


def _history_setting(project: Project, folder: Path) -> str | dict[str, str]:
    """Returns the `base_dir` setting that makes Dagster keep its run history in this folder."""
    check_apart(project.sources, folder)
    folder.mkdir(parents=True, exist_ok=True)
    if (plain := _plain_path(folder)) == folder:
        return str(folder)
    # Other processes read the same settings file, and each has a path of its own.
    os.environ[_HISTORY_VARIABLE] = str(plain)
    return {"env": _HISTORY_VARIABLE}


def _plain_path(folder: Path) -> Path:
    """Returns a path to `folder` without the characters that Dagster would misread.

    If the real path has any, the result is an alias under /proc that lasts as long as this process.
    """
    if not (misread := _MISREAD.search(str(folder))):
        return folder
    descriptor = os.open(folder, os.O_RDONLY)
    plain = Path(f"/proc/{os.getpid()}/fd/{descriptor}")
    if not plain.is_dir():
        raise RobodataError(
            f"Dagster cannot keep its history in {folder}, because of the '{misread[0]}' in that "
            "path. Rename the folder, or set DAGSTER_HOME to one with a plain name."
        )
    return plain
