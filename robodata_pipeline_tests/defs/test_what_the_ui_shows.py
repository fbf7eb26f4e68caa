"""What Dagster's pages show of stages that ran unasked, and of several datasets side by side."""

import dagster as dg
import numpy as np
import pytest

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.pipeline.build import Build
from robodata_pipeline.review.checks import CHECKS
from robodata_pipeline_tests.defs.ui import STAGES, materialize, showing
from robodata_pipeline_tests.support.lerobot import video_path, write_v2
from robodata_pipeline_tests.support.media import write_video
from robodata_pipeline_tests.support.takes import takes

PASSED = {check.name: "succeeded" for check in CHECKS}


def latest(instance, asset):
    (record,) = instance.fetch_materializations(dg.AssetKey(asset), 1).records
    return {key: fact.value for key, fact in record.asset_materialization.metadata.items()}


def blacken(workspace):
    write_video(video_path(workspace.source, 1), [np.zeros((48, 80, 3), np.uint8)] * 12)


@pytest.mark.parametrize(("asset", "partition"), [("manifest", "arm"), ("mixtures", "mix")])
def test_work_that_is_done_upstream_is_reported(workspace, instance, asset, partition):
    write_v2(workspace.source, takes(3))
    workspace.config["mixtures"] = {"mix": {"arm": 1}}
    workspace.configure(validation_fraction=0.3)
    workspace.robodata("build")
    frames = latest(instance, "raw_episodes")["frames_cam0"]
    blacken(workspace)

    assert materialize(workspace, instance, partition, asset)
    assert latest(instance, "raw_episodes")["frames_cam0"] != frames
    published, facts = workspace.published().manifest, latest(instance, "manifest")
    assert facts["version"] == published["version"]
    assert facts["validation_samples"] == published["validation"]["samples"] > 0
    with showing(workspace, instance) as ui:
        assert ui.states("arm")[1] == PASSED | {"cameras_are_live": "failed"}
        for name, key in {**dict.fromkeys(STAGES, "arm"), asset: partition}.items():
            assert ui.partition(name, key)["sync"] == "FRESH", name

    runs = len(instance.get_runs())
    assert materialize(workspace, instance, partition, asset)
    assert len(instance.get_runs()) == runs + 1


def test_it_is_reported_even_if_a_later_stage_fails(workspace, instance, monkeypatch):
    def refuse(build, force=False):
        raise RobodataError("arm: the disk is full")

    monkeypatch.setattr(Build, "shards", refuse)
    write_v2(workspace.source, takes(2), [])
    workspace.configure()
    assert not materialize(workspace, instance, "arm", "manifest")
    assert latest(instance, "raw_episodes")["episodes"] == 2


def test_each_dataset_shows_only_what_is_true_of_it(workspace, instance):
    write_v2(workspace.source, takes(2), [])
    workspace.configure("plain")
    workspace.configure("exported", exports={"tfrecord": {}})
    workspace.configure("lost", path="nowhere")
    workspace.configure("pick_v1.5")
    workspace.configure("no...partition")
    workspace.configure("late", schedule="0 x * * *")
    workspace.robodata("build", status=1)
    broken = ["late", "lost", "pick_v1.5"]
    with showing(workspace, instance) as ui:
        assets, (state, listed) = ui.graph(), ui.up_to_date()
        for name in ("exported", "plain", *broken):
            assert ui.states(name)[1] == (
                dict.fromkeys(PASSED, "failed") if name in broken else PASSED
            )
            assert (f"` {name}: cannot be built: " in listed) == (name in broken)
    assert state == "FAILED"

    assert "processed_demos" not in assets
    assert assets["tfrecords"]["partitionKeys"] == ["exported"]
    assert assets["tfrecords"]["assetPartitionStatuses"] == {
        "materializedPartitions": ["exported"],
        "failedPartitions": [],
    }
    assert sorted(assets["raw_episodes"]["assetPartitionStatuses"]["failedPartitions"]) == broken
    for mistake in ("such as 'pick_v1_5'", "'no...partition' is not", "late.schedule: '0 x * * *'"):
        assert mistake in assets["mistakes_in_config"]["description"]
