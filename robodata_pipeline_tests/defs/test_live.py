"""The real webserver and daemon, and a real browser."""

import os
import re
import signal
import subprocess
import urllib.request
from contextlib import contextmanager, suppress

import dagster as dg
import numpy as np
import pytest

from robodata_pipeline_tests.defs.ui import STAGES
from robodata_pipeline_tests.support.lerobot import table_path, video_path, write_v2
from robodata_pipeline_tests.support.media import write_video
from robodata_pipeline_tests.support.reviewing import browsing
from robodata_pipeline_tests.support.takes import takes
from robodata_pipeline_tests.support.workspace import (
    ROBODATA,
    free_port,
    living,
    running,
    truncate,
    until,
)

HOSTILE = '<script>window.hit=1</script> <img src=x onerror="window.hit=1"> **bold** [a](b) `c`'
BACKFILL = """mutation ($asked: LaunchBackfillParams!) {
  launchPartitionBackfill(backfillParams: $asked) { __typename } }"""


@contextmanager
def serving(workspace):
    url = f"http://127.0.0.1:{(port := free_port())}"

    def answers():
        with suppress(OSError):
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"{url}/server_info"
            )

    with running([*ROBODATA, "dev", "--port", port], cwd=workspace.folder):
        until(answers, 120, 0.5)
        with dg.DagsterInstance.from_config(
            str(workspace.folder / ".robodata/dagster")
        ) as instance:
            yield url, instance


def finished(instance, count):
    """The runs, oldest first, once that many have ended."""
    until(lambda: sum(run.is_finished for run in instance.get_runs()) >= count, 120, 0.5)
    return instance.get_runs(ascending=True)


def latest(instance, asset, partition):
    wanted = dg.AssetRecordsFilter(dg.AssetKey(asset), asset_partitions=[partition])
    (record,) = instance.fetch_materializations(wanted, 1).records
    return {key: fact.value for key, fact in record.asset_materialization.metadata.items()}


@pytest.mark.needs("Chromium and a server")
def test_materializing_and_a_backfill_in_the_browser(workspace):
    for name in ("first", "broken", "last"):
        write_v2(workspace.folder / name, takes(2), tasks=[HOSTILE, "plain"])
        workspace.configure(name, path=name)
    truncate(table_path(workspace.folder / "broken", 1))

    with serving(workspace) as (url, instance), browsing(url) as page:

        def open_dialog():
            page.goto("/asset-groups")
            page.get_by_text("wds_shards").first.wait_for()
            page.get_by_role("button", name="Materialize all").click()
            return page.get_by_role("dialog")

        dialog = open_dialog()
        dialog.get_by_text("Select a partition or create one").click()
        page.get_by_role("menuitem", name="first").click()
        dialog.get_by_text("Launch runs to materialize").click()
        dialog.get_by_role("button", name="Launch 1 run").click()
        page.get_by_text("Launched run").wait_for()
        assert [run.is_success for run in finished(instance, 1)] == [True]
        workspace.published("first").assert_holds(takes(2), tasks=[HOSTILE, "plain"])

        dialog = open_dialog()
        dialog.get_by_role("button", name="All", exact=True).click()
        dialog.get_by_role("button", name="Launch backfill").click()
        dialog.wait_for(state="hidden")
        outcomes = {
            run.tags["dagster/partition"]: run.is_success for run in finished(instance, 4)[1:]
        }
        assert outcomes == {"first": True, "broken": False, "last": True}
        assert latest(instance, "wds_shards", "first")["work"] == "reused"

        page.goto("/assets/raw_episodes?view=partitions&partition=broken")
        for text in ("Failed (1)", "Materialized (2)", "Missing (0)"):
            page.get_by_text(text).wait_for()
        page.screenshot(path=workspace.folder / "partitions.png")
        page.goto(f"/runs/{next(run.run_id for run in instance.get_runs() if run.is_failure)}")
        page.get_by_text("episode_000001.parquet is truncated").first.wait_for()
        page.screenshot(path=workspace.folder / "failure.png")

        page.goto("/assets/raw_episodes?view=partitions&partition=last")
        page.get_by_text("[Show Markdown]").first.click()
        assert_shown_as_text(page, page.get_by_role("dialog"))
        page.screenshot(path=workspace.folder / "preview.png")
        workspace.robodata("report", "last")
        page.goto((workspace.folder / "last-report.html").as_uri())
        assert_shown_as_text(page, page.locator("figure").first)


@pytest.mark.needs("Chromium and a server")
def test_the_pages_show_exports_checks_and_mistakes_as_they_are(workspace):
    write_v2(workspace.source, takes(3))
    workspace.configure("plain", validation_fraction=0.3, exports={"rlds": {}})
    workspace.configure("exported", exports={"tfrecord": {}})
    workspace.configure("lost", path="nowhere")
    workspace.configure("pick_v1.5")
    workspace.configure("late", schedule="0 x * * *")
    workspace.robodata("build", "lost", status=1)

    with serving(workspace) as (url, instance), browsing(url) as page:

        def visit(address, *texts):
            page.goto(address)
            for text in texts:
                page.get_by_text(text).first.wait_for()
            page.screenshot(path=workspace.folder / f"{re.sub(r'[^a-z_]+', '-', address[1:])}.png")

        chosen = (*STAGES, "tfrecords", "rlds_dataset")
        assets = [dg.AssetKey(name).to_graphql_input() for name in chosen]
        backfill = {"assetSelection": assets, "partitionNames": ["plain", "exported"]}
        page.request.post("/graphql", data={"query": BACKFILL, "variables": {"asked": backfill}})
        until(lambda: instance.get_backfills()[0].status.name.startswith("COMPLETED"), 240, 1)
        assert instance.get_backfills()[0].status.name == "COMPLETED_SUCCESS"
        visit("/assets/tfrecords?view=partitions", "Materialized (1)", "Missing (0)")
        visit("/assets/manifest?view=partitions&partition=plain", "validation_samples")
        visit("/assets/manifest?view=checks", "up_to_date", "lost", "cannot be built")
        visit("/asset-groups", "mistakes_in_config", "1 partition")
        visit("/assets/mistakes_in_config", "such as 'pick_v1_5'", "is not valid cron")
        visit("/automation", "mistakes_in_config")

        runs = len(finished(instance, 1))
        write_video(video_path(workspace.source, 1), [np.zeros((48, 80, 3), np.uint8)] * 12)
        page.goto("/assets/manifest?view=partitions&partition=plain")
        page.get_by_role("button", name="Materialize").first.click()
        page.get_by_role("dialog").get_by_role("button", name="Launch 1 run").click()
        page.get_by_text("Launched run").wait_for()
        assert finished(instance, runs + 1)[-1].asset_selection == {dg.AssetKey("manifest")}
        visit("/assets/raw_episodes?view=checks&checkDetail=cameras_are_live", "Failed")


def assert_shown_as_text(page, place):
    place.get_by_text(HOSTILE).wait_for()
    assert (
        place.locator("img").first.evaluate("image => image.decode().then(() => image.width)") > 500
    )
    assert place.locator("script, strong, a, img[src=x]").count() == 0
    assert page.evaluate("window.hit") is None


@pytest.mark.needs("a server")
def test_the_daemon_frees_watches_and_leaves_alone(workspace):
    write_v2(workspace.source, takes(3))
    workspace.config["settle_seconds"] = 3
    workspace.configure(watch=True)
    workspace.configure("nightly", schedule="* * * * *", episodes={"include": [0]})
    workspace.configure("crashed", image={"size": 2000})
    workspace.robodata("build", "arm", "nightly")
    with running([*ROBODATA, "build", "crashed"]):
        until(lambda: [*workspace.folder.glob(".robodata/running/[!.]*")], pause=0.005)

    with serving(workspace) as (_, instance):

        def skips(name):
            states = [
                state for state in instance.all_instigator_state() if state.instigator_name == name
            ]
            ticks = (
                instance.get_ticks(state.instigator_origin_id, state.selector_id)
                for state in states
            )
            return [tick.skip_reason for some in ticks for tick in some if tick.skip_reason]

        assert finished(instance, 3)[-1].is_failure
        until(lambda: "arm: up to date" in skips("watch_datasets"), 90, 0.5)
        write_v2(workspace.source, takes(4))
        assert finished(instance, 4)[-1].is_success
        assert latest(instance, "raw_episodes", "arm")["decoded_episodes"] == 1
        until(lambda: skips("watch_datasets")[0] == "arm: up to date", 90, 0.5)
        until(lambda: "nightly: up to date" in skips("repack_nightly"), 150, 0.5)
        assert len(instance.get_runs()) == 4
    workspace.published().assert_holds(takes(4))


@pytest.mark.needs("a server")
def test_dagster_ends_with_the_review_pages(workspace):
    workspace.configure()
    command = [*ROBODATA, "dev", "--port", free_port()]
    with running(command, stdout=subprocess.PIPE, text=True) as dev:
        assert any(line.startswith("Open http") for line in dev.stdout)
        # The pages' server has a process group of its own.
        (pages,) = (pid for pid in living(dev.pid) if os.getpgid(pid) == pid != dev.pid)
        until(lambda: len(living(dev.pid)) > 2)
        os.kill(pages, signal.SIGKILL)
        dev.wait(120)
        until(lambda: not living(dev.pid), 120, 0.5)
