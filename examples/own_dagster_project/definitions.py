"""A Dagster project of your own, with robodata's assets between two of its own.

In this folder, run `dagster dev -f definitions.py`, and launch the job `record_pack_train`.
"""

from pathlib import Path

import dagster as dg

from robodata_pipeline.defs import definitions_for
from robodata_pipeline.demo.recording import write_recording
from robodata_pipeline.loader import open_dataset

HERE = Path(__file__).parent


@dg.asset
def recordings() -> None:
    """Stands for whatever brings your robot's data to disk."""
    if not (HERE / "data/arm").exists():
        write_recording(HERE / "data/arm")


@dg.asset(deps=[dg.AssetKey(["robots", "manifest"])])
def policy(context: dg.AssetExecutionContext) -> None:
    """Stands for training."""
    samples = open_dataset(HERE / "out/arm")
    context.log.info(f"Training on {len(samples)} samples")


defs = dg.Definitions.merge(
    dg.Definitions(assets=[recordings, policy], jobs=[dg.define_asset_job("record_pack_train")]),
    definitions_for(HERE / "datasets.yaml", key_prefix="robots", upstream={"arm": recordings}),
)
