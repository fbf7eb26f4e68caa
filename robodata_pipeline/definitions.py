"""The module that Dagster loads."""

from robodata_pipeline.config.project import find_config, load_project
from robodata_pipeline.defs.graph import make_definitions

defs = make_definitions(load_project(find_config()))
