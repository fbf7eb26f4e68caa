import base64
import re
import shutil
from dataclasses import replace

import dagster as dg
import numpy as np

from robodata_pipeline.config.project import load_project
from robodata_pipeline.defs.graph import standalone_definitions
from robodata_pipeline.review.links import review_link
from robodata_pipeline_tests.support.demos import demos, taken
from robodata_pipeline_tests.support.lerobot import table_path, video_path, write_v2
from robodata_pipeline_tests.support.media import decode, write_video
from robodata_pipeline_tests.support.takes import picture, read_picture, takes
from robodata_pipeline_tests.support.workspace import flip_byte, truncate

HOSTILE = "<script>alert(1)</script> **bold** `x` [a](http://example.invalid)"


def materialize(workspace, assets=None, **run_config):
    job = standalone_definitions(load_project(workspace.config_file)).resolve_job_def(
        "build_dataset"
    )
    result = job.execute_in_process(run_config, partition_key="arm", asset_selection=assets)
    failed = {
        check.check_name: check.metadata["findings"].value
        for check in result.get_asset_check_evaluations()
        if not check.passed and check.partition == "arm"
    }
    made = (event.materialization for event in result.get_asset_materialization_events())
    return failed, {
        one.asset_key.path[0]: {k: v.value for k, v in one.metadata.items()} for one in made
    }


def test_each_check_passes_on_sound_data_and_fails_on_its_fault(workspace):
    write_v2(workspace.source, takes(3))
    workspace.configure(max_bad_fraction=0.5)
    assert materialize(workspace)[0] == {}

    recorded = [*takes(4), replace(takes()[0], number=4)]
    for one in recorded:
        one.state[:, 1] = 2
    shutil.rmtree(workspace.source)
    write_v2(workspace.source, recorded)
    truncate(table_path(workspace.source, 3))
    write_video(video_path(workspace.source, 1), [np.zeros((48, 80, 3), np.uint8)] * 12)
    write_video(video_path(workspace.source, 2, "wrist"), [picture(5)] * 15)
    workspace.run_stages()
    flip_byte(workspace.published().version_folder / "shard-00000.tar", 600)
    failed, facts = materialize(workspace)
    links = [review_link(workspace.config_file, "arm", number) for number in range(5)]
    assert f"[Watch]({links[3]})" in failed["no_bad_episodes"]
    for listed in (failed["cameras_are_live"], facts["raw_episodes"]["flagged"]):
        found = re.findall(r"base64,([^)]+)\) Watch\]\(([^)]+)", listed)
        frames = {link: decode(base64.b64decode(encoded)) for encoded, link in found}
        assert read_picture(frames[links[1]]) == (recorded[1].marks[5], "wrist")
        assert read_picture(frames[links[2]]) == (5, "top")
    assert "episode 3" in failed["no_bad_episodes"]
    assert "episode 1: camera 'observation.images.top' is black" in failed["cameras_are_live"]
    assert "wrist' is frozen in steps 0 to 14" in failed["cameras_are_live"]
    assert (
        "episode 4: has the same states and actions as episode 0" in failed["no_duplicate_episodes"]
    )
    assert "constant in dimension 1" in failed["no_suspicious_dimensions"]
    assert "shard-00000.tar" in failed["shards_were_intact"]


def test_flags_reach_the_checks_and_the_metadata(workspace):
    recorded = demos(12)
    recorded[4].action[40, 3], recorded[7] = 500, taken(recorded[7], slice(30))
    write_v2(workspace.source, recorded, [])
    workspace.configure()
    failed, facts = materialize(workspace)
    assert "episode 4: action dimension 3 (a3) jumps" in failed["signals_are_sound"]
    assert "episode 7: has 30 steps" in failed["no_unusual_timing"]
    worst = [record.data for record in facts["raw_episodes"]["worst_episodes"].records]
    assert [(row["episode"], row["flags"]) for row in worst[:2]] == [("4", "jump"), ("7", "short")]
    assert worst[1]["length (steps)"] == "30" and "jump (share of the range)" in worst[0]
    assert len(worst) == 12 and facts["raw_episodes"]["flagged_episodes"] == 2


def test_launchpad_config_forces_one_stage(workspace):
    write_v2(workspace.source, takes(2))
    workspace.build()

    force = {"dataset_stages": {"config": {"force": True}}}

    def work(forced):
        facts = materialize(workspace, [dg.AssetKey(forced)], ops=force)[1]
        return [facts[asset]["work"] for asset in ("raw_episodes", "norm_stats", "wds_shards")]

    assert work("raw_episodes") == ["read 2, decoded 2", "reused", "reused"]
    assert work("norm_stats") == ["reused", "computed", "reused"]
    assert work("wds_shards") == ["reused", "reused", "packed"]


def test_the_sheets_show_packed_frames_and_text_stays_text(workspace):
    write_v2(workspace.source, takes(1), tasks=[HOSTILE])
    workspace.configure()
    sheet = materialize(workspace)[1]["raw_episodes"]["frames_cam1"]
    assert f"`` episode 0: {HOSTILE} ``" in sheet
    (encoded,) = re.findall(r"base64,([^)]+)", sheet)
    strip = decode(base64.b64decode(encoded))
    assert [read_picture(frame) for frame in (strip[:, :144], strip[:, -144:])] == [
        (0, "wrist"),
        (8, "wrist"),
    ]

    workspace.robodata("report", "arm")
    page = (workspace.folder / "arm-report.html").read_text()
    assert encoded in page and "&lt;script&gt;alert(1)&lt;/script&gt; **bold**" in page
    assert "<script" not in page and not re.search(r'(src|href)="(?!data:)', page)
