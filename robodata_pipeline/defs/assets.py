"""Defines a dataset's assets as one Dagster step, which reports every stage that it runs."""

from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg
from pydantic import Field

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.defs.checks import check_results, check_specs, unchecked
from robodata_pipeline.defs.freshness import VERSION_TAG, latest_materialization, version_in
from robodata_pipeline.defs.metadata import encodable
from robodata_pipeline.defs.mount import BUILD_JOB, REPORT_TAG, STAGES_OP, Mount
from robodata_pipeline.defs.stages import Report, Stage, stages_of
from robodata_pipeline.defs.steps import Watcher, running
from robodata_pipeline.pipeline.build import Build, open_build
from robodata_pipeline.pipeline.status import Status, dataset_status


class ForceConfig(dg.Config):
    force: bool = Field(False, description="Do the chosen assets' work again, reusing nothing.")


def dataset_assets(mount: Mount, watcher: Watcher) -> dg.AssetsDefinition:
    """Defines the Dagster assets of a dataset's stages and exports, with their checks.

    They are one step, since only the step that declares a check can report its result. A job's
    assets must share their partitions, so here the exports have one for every dataset.
    """
    stages, status_asset = stages_of(mount.project), mount.status_assets[BUILD_JOB]

    @dg.multi_asset(
        name=mount.name(STAGES_OP),
        description="Brings a dataset's chosen assets up to date, and those before them.",
        specs=[_spec(mount, asset, stage) for asset, stage in stages.items()],
        check_specs=[*check_specs(mount), status_asset.check_spec],
        can_subset=True,
    )
    def build_stages(context: dg.AssetExecutionContext, config: ForceConfig) -> Iterator[Any]:
        if context.has_partition_key or context.selected_asset_keys:
            yield from _Step(context, mount, stages, watcher, config.force).events()
        else:  # the button that executes a check names no dataset
            context.log.info("To check a dataset anew, materialize its partition.")
            yield dg.AssetCheckResult(**status_asset.verdict(context.instance))
            status_asset.sum_up(context.instance)

    return build_stages


def _spec(mount: Mount, asset: str, stage: Stage) -> dg.AssetSpec:
    return dg.AssetSpec(
        mount.key(asset),
        deps=[mount.key(stage.parent)] if stage.parent else mount.upstream_deps,
        description=stage.description,
        kinds=stage.kinds,
        code_version=stage.code_version,
        group_name=mount.group,
        partitions_def=mount.datasets,
        skippable=True,
    )


def with_exports_narrowed(mount: Mount, assets: dg.AssetsDefinition) -> dg.AssetsDefinition:
    """Narrows each export asset's Dagster partitions to the datasets that ask for that export.

    Otherwise a backfill would report the other datasets as failed, since they produce nothing.
    """
    wanting = {mount.key(name): stage.only_for for name, stage in stages_of(mount.project).items()}

    def narrowed(spec: dg.AssetSpec) -> dg.AssetSpec:
        if names := wanting.get(spec.key):
            return spec.replace_attributes(partitions_def=dg.StaticPartitionsDefinition(names))
        return spec

    return assets.map_asset_specs(narrowed)


class _Step:
    """Runs the stages of one dataset that a Dagster run has chosen, and tells Dagster of each."""

    def __init__(
        self,
        context: dg.AssetExecutionContext,
        mount: Mount,
        stages: dict[str, Stage],
        watcher: Watcher,
        force: bool,
    ) -> None:
        self._context, self._mount, self._watcher, self._force = context, mount, watcher, force
        self._name = context.partition_key
        self._stages = {asset: stage for asset, stage in stages.items() if stage.is_for(self._name)}
        self._done: list[str] = []
        self._changed_unasked: set[str] = set()  # assets that the run did not choose
        self._failed_exports: list[RobodataError] = []

    def events(self) -> Iterator[Any]:
        """Builds, and yields the Dagster events of the dataset's assets, checks and status."""
        context, project, name = self._context, self._mount.project, self._name
        status_asset = self._mount.status_assets[BUILD_JOB]
        with running(context, self._mount, self._watcher) as progress:
            try:
                with open_build(project, name, progress) as build:
                    yield from self._run(build, self._needed())
                    status = Status(name, "current")
                    if not build.finished_version:
                        status = dataset_status(project, name)
                    if status.state == "current" and not self._failed_exports:
                        # The rest have nothing to build, but may show an earlier failure.
                        rest = [asset for asset in self._stages if asset not in self._done]
                        yield from self._run(build, rest)
            except Exception as error:
                yield from unchecked(self._mount, self._done, error)
                yield from status_asset.report(context.instance, dataset_status(project, name))
                raise
            yield from status_asset.report(context.instance, status)
            if self._failed_exports:
                raise self._failed_exports[0]

    def _needed(self) -> list[str]:
        """Lists the assets that the run chose or checks, and those that they are made from."""
        if REPORT_TAG in self._context.run.tags:
            return []
        checks = {spec.key for spec in check_specs(self._mount)}
        checked = {key.asset_key for key in checks & self._context.selected_asset_check_keys}
        keys = checked | self._context.selected_asset_keys
        needed: set[str | None] = set()
        for asset, stage in reversed(self._stages.items()):
            if asset in needed or self._mount.key(asset) in keys:
                needed |= {asset, stage.parent}
        return [asset for asset in self._stages if asset in needed]

    def _run(self, build: Build, assets: Sequence[str]) -> Iterator[Any]:
        for asset in assets:
            stage, key = self._stages[asset], self._mount.key(asset)
            try:
                report = stage.run(build, self._force and key in self._context.selected_asset_keys)
            except RobodataError as error:
                if stage.only_for is None:
                    raise
                self._failed_exports.append(error)  # the other exports do not depend on it
                continue
            self._done.append(asset)
            if report.for_terminal:
                self._watcher.results.append(report.for_terminal)
            yield from self._materializations(asset, report)
            yield from check_results(key, report)

    def _materializations(self, asset: str, report: Report) -> Iterator[Any]:
        """Yields the Dagster events that record a stage's result, whether it was chosen or not."""
        key, facts = self._mount.key(asset), encodable(report.facts)
        tags = {VERSION_TAG: report.version}
        plain = dg.AssetMaterialization(key, metadata=facts, partition=self._name, tags=tags)
        if key not in self._context.selected_asset_keys:
            shown = latest_materialization(self._context.instance, key, self._name)
            if report.version != version_in(shown):
                self._changed_unasked.add(asset)
            yield plain
            return
        version = dg.DataVersion(report.version)
        yield dg.MaterializeResult(asset_key=key, metadata=facts, data_version=version)
        # Dagster looked up the parent's version before the step began, and so would call this
        # result unsynced. It judges a plain event by its time.
        if self._stages[asset].parent in self._changed_unasked:
            yield plain
