"""The module that Dagster loads."""

from robodata_pipeline.defs.graph import make_definitions
from robodata_pipeline.project import find_config, load_project

defs = make_definitions(load_project(find_config()))
