"""Where a project sits in Dagster: its names, its partitions, and which runs are its own."""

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
    project: Project  # as it was when the definitions were loaded
    prefix: tuple[str, ...] = ()
    upstream: Mapping[str, Sequence[dg.AssetDep]] = field(default_factory=dict)  # by dataset
    standalone: bool = False  # whether these are the only definitions of their code location

    def key(self, asset: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, asset])

    def name(self, plain: str) -> str:
        """Of a job, sensor, schedule or resource. Dagster names an asset's op the same way."""
        return "__".join([*self.prefix, plain])

    @property
    def group(self) -> str:
        """One for all assets: with several, the UI folds the graph away."""
        return self.name("training_data")

    @property
    def resource_key(self) -> str:
        return self.name("robodata")

    @property
    def run_tags(self) -> dict[str, str]:
        """On every run of this project's jobs."""
        return {PROJECT_TAG: self.resource_key}

    def owns(self, run: dg.DagsterRun) -> bool:
        """Whether a run that materializes our assets holds no one else's steps."""
        return self.standalone or run.tags.get(PROJECT_TAG) == self.resource_key

    @property
    def upstream_deps(self) -> list[dg.AssetDep]:
        """Of all datasets together, since Dagster's dependencies join whole assets."""
        return list(
            {dep.asset_key: dep for deps in self.upstream.values() for dep in deps}.values()
        )

    @property
    def upstream_specs(self) -> list[dg.AssetSpec]:
        """Stand-ins, for definitions that lack the real assets.

        Without them, Dagster would take an upstream `manifest` to mean ours.
        """
        return [dg.AssetSpec(dep.asset_key) for dep in self.upstream_deps]

    @cached_property
    def datasets(self) -> dg.StaticPartitionsDefinition:
        """An entry with a mistake in it is a partition too: its runs fail and say why."""
        return dg.StaticPartitionsDefinition(partition_keys(self.project.entries))


def partition_keys(names: Iterable[str]) -> list[str]:
    """Those of the names that Dagster accepts."""
    return [name for name in names if name and name.isprintable() and "..." not in name]
