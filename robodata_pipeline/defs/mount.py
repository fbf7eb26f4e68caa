"""Says where a project sits in Dagster: its names, its partitions, and which runs are its own."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import dagster as dg

from robodata_pipeline.config.project import Project
from robodata_pipeline.defs.freshness import StatusAsset

BUILD_JOB, MIXTURE_JOB = "build_dataset", "build_mixture"
STAGES_OP = "dataset_stages"
PARTITION_TAG = "dagster/partition"
PROJECT_TAG = "robodata/project"
INPUTS_TAG = "robodata/inputs"  # on a run that a sensor or schedule launched: a hash of its cause
SETTLE_TAG = "robodata/wait_for_source"  # on a run that first waits until no file changes
REPORT_TAG = "robodata/report_only"  # on a run that builds nothing, and only corrects the UI


@dataclass(frozen=True)
class Mount:
    """A robodata project as loaded into Dagster, with its name prefix and upstream assets."""

    project: Project  # as it was when the definitions were loaded
    prefix: tuple[str, ...] = ()
    upstream: Mapping[str, Sequence[dg.AssetDep]] = field(default_factory=dict)  # by dataset
    standalone: bool = False  # whether these are the only definitions of their code location

    def key(self, asset: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, asset])

    def name(self, plain: str) -> str:
        """Adds the project's prefix to the name of a Dagster job, sensor, op or the like."""
        return "__".join([*self.prefix, plain])

    @property
    def group(self) -> str:
        """Returns the name of the Dagster asset group that all of the project's assets are in.

        There is only one, since Dagster's UI collapses the graph when there are several.
        """
        return self.name("training_data")

    @property
    def run_tags(self) -> dict[str, str]:
        """Returns the tags that mark a Dagster run as one of this project's jobs."""
        return {PROJECT_TAG: self.name("robodata")}

    def owns(self, run: dg.DagsterRun) -> bool:
        """Tells whether a Dagster run holds only this project's steps, and no one else's."""
        return self.standalone or run.tags.get(PROJECT_TAG) == self.name("robodata")

    @property
    def upstream_deps(self) -> list[dg.AssetDep]:
        """Lists the user's own Dagster assets that write the recordings which any dataset reads.

        All datasets share the list, since Dagster has no dependencies for a single partition.
        """
        return list(
            {dep.asset_key: dep for deps in self.upstream.values() for dep in deps}.values()
        )

    @cached_property
    def datasets(self) -> dg.StaticPartitionsDefinition:
        """Defines a Dagster partition for each dataset in datasets.yaml.

        A misconfigured dataset gets one too, so that running it shows the mistake.
        """
        return dg.StaticPartitionsDefinition(_partition_keys(self.project.entries))

    @cached_property
    def mixtures(self) -> dg.StaticPartitionsDefinition:
        return dg.StaticPartitionsDefinition(_partition_keys(self.project.mixtures))

    @property
    def status_assets(self) -> dict[str, StatusAsset]:
        """Returns the Dagster assets that show what is out of date, by the job that builds it."""
        return {
            BUILD_JOB: StatusAsset(self.key("manifest"), self.datasets),
            MIXTURE_JOB: StatusAsset(self.key("mixtures"), self.mixtures),
        }


def _partition_keys(names: Iterable[str]) -> list[str]:
    """Returns those of the names that Dagster accepts as partition keys."""
    return [name for name in names if name and name.isprintable() and "..." not in name]
