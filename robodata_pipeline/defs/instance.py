"""The persistent Dagster instance that `robodata build` and `robodata dev` share."""

import os
from importlib import resources
from pathlib import Path

import yaml

from robodata_pipeline.errors import RobodataError
from robodata_pipeline.folders.apart import check_apart
from robodata_pipeline.folders.atomic import replace_file
from robodata_pipeline.project import BoundedLoader, Project

SETTINGS = "dagster.yaml"


def prepare_home(project: Project) -> Path:
    """The folder to use as DAGSTER_HOME. Dagster reads its settings from there alone."""
    chosen = os.environ.get("DAGSTER_HOME")
    home = Path(chosen).expanduser().absolute() if chosen else project.state / "dagster"
    check_apart(project.sources, home)
    home.mkdir(parents=True, exist_ok=True)
    if chosen and any(home.glob("dagster.y*ml")):
        return home  # an instance that someone set up stays as it is

    settings = yaml.safe_load(resources.files(__package__).joinpath(SETTINGS).read_bytes())
    del settings["storage"]  # unset, the history lies in the home
    own_file = project.file.with_name(SETTINGS)
    if own_file.exists() and not chosen:
        try:
            settings |= yaml.load(own_file.read_bytes(), BoundedLoader) or {}
            sqlite = settings.get("storage", {}).get("sqlite", {})
            if isinstance(sqlite.get("base_dir"), str):
                sqlite["base_dir"] = str(own_file.parent / sqlite["base_dir"])
                check_apart(project.sources, Path(sqlite["base_dir"]))
        except (yaml.YAMLError, TypeError, ValueError, AttributeError) as error:
            raise RobodataError(f"{own_file} is not a valid Dagster config: {error}") from None
    replace_file(home / SETTINGS, yaml.safe_dump(settings).encode(), home)
    return home
