"""Defines a dataset's assets. Each runs one stage, and reports what it made."""

import dagster as dg

from robodata_pipeline.defs.checks import check_specs
from robodata_pipeline.defs.mount import Mount
from robodata_pipeline.defs.resources import builds_of
from robodata_pipeline.defs.side_runs import skip_checks
from robodata_pipeline.defs.stages import STAGES, ForceConfig, Result, stage_spec, stages_before


def stage_asset(mount: Mount, asset: str) -> dg.AssetsDefinition:
    """Defines the Dagster asset that runs one stage of a dataset's build."""
    stage, before = STAGES[asset], stages_before(asset)

    def forceable(context: dg.AssetExecutionContext, config: ForceConfig) -> Result:
        return materialize(context, config.force)

    def plain(context: dg.AssetExecutionContext) -> Result:
        return materialize(context, False)

    def materialize(context: dg.AssetExecutionContext, force: bool) -> Result:
        try:
            return builds_of(context, mount).materialize(
                context, asset, before, lambda build: stage.run(build, force)
            )
        except Exception:
            skip_checks(context, mount, [name for name in STAGES if name not in before])
            raise

    return dg.multi_asset(
        name=mount.name(asset),
        description=stage.description,
        specs=[stage_spec(mount, asset)],
        check_specs=check_specs(mount, asset),
        required_resource_keys={mount.resource_key},
    )(forceable if stage.can_force else plain)
