"""Says where a project sits in Dagster: its names, its partitions, and which runs are its own."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import dagster as dg

from robodata_pipeline.config.project import Project

BUILD_JOB, MIXTURE_JOB = "build_dataset", "build_mixture"
PARTITION_TAG = "dagster/partition"
PROJECT_TAG = "robodata/project"


@dataclass(frozen=True)
class Mount:
    """A project as it is placed in a Dagster code location, with its prefix and upstream assets."""

    project: Project  # as it was when the definitions were loaded
    prefix: tuple[str, ...] = ()
    upstream: Mapping[str, Sequence[dg.AssetDep]] = field(default_factory=dict)  # by dataset
    standalone: bool = False  # whether these are the only definitions of their code location

    def key(self, asset: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, asset])

    def name(self, plain: str) -> str:
        """Puts the prefix before the name of a job, sensor, schedule, resource or asset's op."""
        return "__".join([*self.prefix, plain])

    @property
    def group(self) -> str:
        """Names the one group of all the assets. With several, the UI would fold the graph away."""
        return self.name("training_data")

    @property
    def resource_key(self) -> str:
        return self.name("robodata")

    @property
    def run_tags(self) -> dict[str, str]:
        """Returns the tags that mark a run as one of this project's jobs."""
        return {PROJECT_TAG: self.resource_key}

    def owns(self, run: dg.DagsterRun) -> bool:
        """Tells whether a run that materializes our assets holds no one else's steps."""
        return self.standalone or run.tags.get(PROJECT_TAG) == self.resource_key

    @property
    def upstream_deps(self) -> list[dg.AssetDep]:
        """Lists all datasets' upstream assets together, since Dagster joins whole assets."""
        return list(
            {dep.asset_key: dep for deps in self.upstream.values() for dep in deps}.values()
        )

    @property
    def upstream_specs(self) -> list[dg.AssetSpec]:
        """Returns stand-ins for the upstream assets, for definitions that lack the real ones.

        Without them, Dagster would take an upstream `manifest` to mean ours.
        """
        return [dg.AssetSpec(dep.asset_key) for dep in self.upstream_deps]

    @cached_property
    def datasets(self) -> dg.StaticPartitionsDefinition:
        """Defines a partition for each entry. One with a mistake counts too: its runs say why."""
        return dg.StaticPartitionsDefinition(partition_keys(self.project.entries))


def partition_keys(names: Iterable[str]) -> list[str]:
    """Returns those of the names that Dagster accepts as partition keys."""
    return [name for name in names if name and name.isprintable() and "..." not in name]
