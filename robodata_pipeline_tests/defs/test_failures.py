"""What the UI shows around a failure, and after the repair."""

from dataclasses import replace

import dagster as dg
import pytest

from robodata_pipeline.review.checks import CHECKS
from robodata_pipeline_tests.defs.test_automation import Daemon
from robodata_pipeline_tests.defs.ui import STAGES, materialize, showing
from robodata_pipeline_tests.support.lerobot import table_path, write_v2
from robodata_pipeline_tests.support.takes import takes
from robodata_pipeline_tests.support.workspace import flip_byte, truncate

pytestmark = pytest.mark.needs("a server")

MATERIALIZED = dict.fromkeys(STAGES, "materialized")
SOUND = {check.name: "succeeded" for check in CHECKS} | {"no_duplicate_episodes": "failed"}
RECORDED = [*takes(2), replace(takes()[0], number=2)]


@pytest.fixture
def ui(workspace, instance):
    write_v2(workspace.source, RECORDED, [])
    workspace.config["settle_seconds"] = 0
    workspace.configure(schedule="0 2 * * *")
    workspace.robodata("build")
    with showing(workspace, instance) as ui:
        yield ui


def test_any_asset_alone_clears_an_earlier_failure(workspace, instance, ui):
    for asset in ("manifest", "raw_episodes"):
        truncate(table_path(workspace.source, 1))
        workspace.robodata("build", status=1)
        assert ui.states("arm")[0] == dict.fromkeys(STAGES, "failed")
        table_path(workspace.source, 1).unlink()
        write_v2(workspace.source, RECORDED, [])
        assert materialize(workspace, instance, "arm", asset)
        assert ui.states("arm") == (MATERIALIZED, SOUND)


def test_no_check_passes_on_a_dataset_that_cannot_be_read(workspace, instance, ui):
    truncate(table_path(workspace.source, 1))
    assert not materialize(workspace, instance, "arm", "manifest")
    assets, checks = ui.states("arm")
    assert assets["manifest"] == checks["no_bad_episodes"] == "failed"
    assert "succeeded" not in checks.values()
    assert "000001.parquet is truncated" in ui.verdict("raw_episodes", "no_bad_episodes", "arm")


def test_a_clean_run_clears_the_warning_of_a_damaged_shard(workspace, instance, ui):
    flip_byte(workspace.published().version_folder / "shard-00000.tar", 600)
    for state in ("failed", "succeeded"):
        assert materialize(workspace, instance, "arm", "manifest")
        assert ui.states("arm")[1]["shards_were_intact"] == state


def test_a_source_that_was_missing_for_one_tick(workspace, instance, ui):
    daemon = Daemon(workspace, instance)
    for tick in (daemon.schedule, daemon.watch):
        away = workspace.source.rename(workspace.folder / "away")
        assert daemon.schedule() == [("arm", False)]
        away.rename(workspace.source)
        tick()
        assert ui.states("arm") == (MATERIALIZED, SOUND)
        assert daemon.schedule() == [] and daemon.reason == "arm: up to date"


def test_executing_a_check_without_a_partition_spoils_nothing(workspace, instance, ui):
    job = Daemon(workspace, instance).definitions.resolve_job_def("__ASSET_JOB")
    check = dg.AssetCheckKey(dg.AssetKey("manifest"), "up_to_date")
    assert job.get_subset(asset_check_selection={check}).execute_in_process(None, instance).success
    assert ui.up_to_date() == ("SUCCEEDED", "All are up to date.")
    assert ui.states("arm") == (MATERIALIZED, SOUND)
