"""Asks Dagster's GraphQL API what its pages ask it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import dagster as dg
import numpy as np
import pytest

from robodata_pipeline.config.project import load_project
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.defs.graph import standalone_definitions
from robodata_pipeline.pipeline.build import Build
from robodata_pipeline.review.checks import CHECKS
from robodata_pipeline_tests.support.lerobot import video_path, write_v2
from robodata_pipeline_tests.support.media import write_video
from robodata_pipeline_tests.support.takes import takes

STAGES = ("raw_episodes", "norm_stats", "wds_shards", "manifest")
QUERY = """{ assetNodes {
  assetKey { path } description partitionKeys MORE
  assetPartitionStatuses { ... on DefaultPartitionStatuses {
    materializedPartitions failedPartitions } }
  assetChecksOrError { ... on AssetChecks { checks { name partitionStatuses {
    ... on AssetCheckDefaultPartitionStatuses {
      succeededPartitions failedPartitions executionFailedPartitions skippedPartitions } } } } }
} }"""


def shown(instance, more_fields=""):
    """The assets by name, and for each check its datasets by status."""
    command = [sys.executable, "-c", "from dagster_graphql.cli import main; main()"]
    command += ["-m", "robodata_pipeline.definitions", "-o", "answer.json"]
    command += ["-t", QUERY.replace("MORE", more_fields)]
    environment = os.environ | {"DAGSTER_HOME": str(instance.root_directory)}
    subprocess.run(command, env=environment, check=True)
    nodes = json.loads(Path("answer.json").read_text())["data"]["assetNodes"]
    checks = {
        check["name"]: {
            status.removesuffix("Partitions"): sorted(datasets)
            for status, datasets in check["partitionStatuses"].items()
            if datasets
        }
        for node in nodes
        for check in node["assetChecksOrError"]["checks"]
    }
    return {node["assetKey"]["path"][0]: node for node in nodes}, checks


def materialize(workspace, instance, asset, partition):
    job = standalone_definitions(load_project(workspace.config_file)).resolve_job_def("__ASSET_JOB")
    return job.execute_in_process(
        instance=instance,
        partition_key=partition,
        asset_selection=[dg.AssetKey(asset)],
        raise_on_error=False,
    )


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

    assert materialize(workspace, instance, asset, partition).success
    assert latest(instance, "raw_episodes")["frames_cam0"] != frames
    published, facts = workspace.published().manifest, latest(instance, "manifest")
    assert facts["version"] == published["version"]
    assert facts["validation_samples"] == published["validation"]["samples"] > 0
    assets, checks = shown(instance, "staleStatusByPartition")
    assert checks.pop("cameras_are_live") == {"failed": ["arm"]}
    assert list(checks.values()) == [{"succeeded": ["arm"]}] * (len(CHECKS) - 1)
    for name in (*STAGES, asset):
        assert assets[name]["staleStatusByPartition"] == ["FRESH"], name

    runs = len(instance.get_runs())
    assert materialize(workspace, instance, asset, partition).success
    assert len(instance.get_runs()) == runs + 1  # with nothing to report, there is no side run


def test_it_is_reported_even_if_a_later_stage_fails(workspace, instance, monkeypatch):
    def refuse(build, force=False):
        raise RobodataError("arm: the disk is full")

    monkeypatch.setattr(Build, "shards", refuse)
    write_v2(workspace.source, takes(2), [])
    workspace.configure()
    assert not materialize(workspace, instance, "manifest", "arm").success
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
    assets, checks = shown(instance)

    assert "processed_demos" not in assets
    assert assets["tfrecords"]["partitionKeys"] == ["exported"]
    assert assets["tfrecords"]["assetPartitionStatuses"] == {
        "materializedPartitions": ["exported"],
        "failedPartitions": [],
    }
    broken = ["late", "lost", "pick_v1.5"]
    assert sorted(assets["raw_episodes"]["assetPartitionStatuses"]["failedPartitions"]) == broken
    each = {"succeeded": ["exported", "plain"], "skipped": broken}
    assert list(checks.values()) == [each] * len(CHECKS)
    for mistake in ("such as 'pick_v1_5'", "'no...partition' is not", "late.schedule: '0 x * * *'"):
        assert mistake in assets["mistakes_in_config"]["description"]
