"""Puts the definitions of one project together."""

import dagster as dg

from robodata_pipeline.config import SAFE_NAME
from robodata_pipeline.defs.assets import make_assets
from robodata_pipeline.defs.resources import Watcher, builds_resource
from robodata_pipeline.project import Project

BUILD_JOB = "build_dataset"


def make_definitions(project: Project, watcher: Watcher | None = None) -> dg.Definitions:
    # An entry with a mistake in it is a partition too: its runs fail and say why.
    names = [name for name in project.entries if SAFE_NAME.fullmatch(name)]
    return dg.Definitions(
        assets=make_assets(dg.StaticPartitionsDefinition(names)),
        jobs=[dg.define_asset_job(BUILD_JOB, description="Brings one dataset up to date.")],
        resources={
            "builds": builds_resource(project, watcher or Watcher()),
            "io_manager": dg.mem_io_manager,
        },
        # The steps share a lock and a pool of workers; the parallelism is inside them.
        executor=dg.in_process_executor,
    )
