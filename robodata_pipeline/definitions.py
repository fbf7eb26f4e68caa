"""The module that Dagster loads."""

from robodata_pipeline.config.project import find_config, load_project
from robodata_pipeline.defs.graph import standalone_definitions

defs = standalone_definitions(load_project(find_config()))
