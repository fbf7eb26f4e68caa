"""Shows the mistakes in datasets.yaml where people look: in the graph, and among the schedules."""

import dagster as dg

from robodata_pipeline.config.project import Project, load_project
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.defs.metadata import as_lines
from robodata_pipeline.defs.mount import Mount
from robodata_pipeline.defs.schedules import with_cron_checked

_NAME = "mistakes_in_config"


def mistakes_in(project: Project) -> list[str]:
    entries = [*project.entries.values(), *project.mixtures.values()]
    return [str(entry) for entry in entries if isinstance(entry, RobodataError)]


def mistake_definitions(mount: Mount) -> dg.Definitions:
    """Defines a Dagster asset and sensor that list the mistakes in datasets.yaml, if it has any."""
    mistakes = mistakes_in(mount.project)
    if not mistakes:
        return dg.Definitions()
    description = (
        "These entries are not built, watched or scheduled. Mend them, and press "
        f"**Reload definitions**.\n\n{as_lines(mistakes).value}"
    )

    @dg.sensor(
        name=mount.name(_NAME),
        description="Some entries of datasets.yaml are not built. Each tick says which, and why.",
        minimum_interval_seconds=60,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor() -> dg.SkipReason:
        # A failed tick would put a traceback on the terminal every minute.
        try:
            remaining = mistakes_in(with_cron_checked(load_project(mount.project.file)))
        except RobodataError as error:
            remaining = [str(error)]
        return dg.SkipReason("\n".join(remaining) or "All are mended. Press Reload definitions.")

    asset = dg.AssetSpec(
        mount.key(_NAME), description=description, group_name=mount.group, kinds={"yaml"}
    )
    return dg.Definitions(assets=[asset], sensors=[sensor])
