"""The edits file's `segments` become columns, which follow their steps into every output."""

import numpy as np
import pytest

from robodata_pipeline import open_episodes
from robodata_pipeline.loader import open_indexed
from robodata_pipeline_tests.support.columns import add_columns
from robodata_pipeline_tests.support.exported import ExportedSet, ask_lerobot
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.renumbering import recordings, rewrite
from robodata_pipeline_tests.support.reviewing import reviewing
from robodata_pipeline_tests.support.takes import take

TAKES = [take(number, 6) for number in range(3)]
EDITS = """\
episodes:
  0:
    keep: [1, 6]
    tags: {by: bob}
    segments:
      - {steps: [0, 2], subtask: reach}  # slowly
      - {steps: [2, 4], subtask: grasp, mistake: true, grade: 3}
  2:
    segments: [{steps: [4, null], subtask: lift}]
"""
SUBTASKS = ["reach", "grasp", "grasp", "", ""] + 10 * [""] + ["lift", "lift"]
SETTINGS = {"edits": "edits.yaml", "columns": ["subtask", "mistake", "grade"]}


@pytest.fixture
def edits(workspace):
    write_v2(workspace.source, TAKES, ["top"])
    (workspace.folder / "edits.yaml").write_text(EDITS)
    return workspace.folder / "edits.yaml"


@pytest.mark.parametrize("shards", [True, "video"])
def test_segments_reach_samples_and_the_export_and_change_without_reading(workspace, edits, shards):
    def check(subtasks):
        folder = workspace.build(**SETTINGS, shards=shards, exports=["lerobot"]).folder
        samples = open_indexed(folder)[:]
        assert list(samples["subtask"]) == subtasks
        assert np.flatnonzero(samples["mistake"]).tolist() == [1, 2]
        assert np.array_equal(samples["grade"], [np.nan, 3, 3] + 14 * [np.nan], equal_nan=True)
        for episodes in (
            ExportedSet(folder / "exports/lerobot").episodes,
            open_episodes(workspace.source, edits=edits),
        ):
            assert [text for e in episodes for text in e.columns["subtask"].flat] == subtasks

    check(SUBTASKS)
    edits.write_text(EDITS.replace("lift", "raise").replace("reach", "approach"))
    assert workspace.status()["state"] == "stale"
    catalog = workspace.run_stages().catalog
    assert (catalog.read, catalog.decoded) == (0, 0)
    check(["approach", *SUBTASKS[1:-2], "raise", "raise"])
    workspace.robodata("verify", "arm")


def test_segments_correct_a_column_of_the_source_and_follow_a_transform(workspace, edits):
    add_columns(workspace.source, TAKES, lambda _: {"grade": np.arange(6, dtype=np.float32)})
    episodes = open_episodes(workspace.source, edits=edits, transforms={"resample": {"fps": 5}})
    for episode, graded in zip(episodes, ([0, 1, 3, 3, 4, 5], range(6), range(6)), strict=True):
        assert len(episode) < 5
        assert episode.columns["grade"].tolist() == [graded[at] for at in episode.source_steps]


@pytest.mark.parametrize(
    ("segment", "cause"),
    [
        ("{steps: [2, 9], a: b}", "line 2: a segment reaches past the end of episode 1"),
        ("{steps: [3, 3], a: b}", "the end after the start"),
        ("{steps: [0, 3]}", "`steps` and a label"),
        ("{steps: [0, 3], a: [b, c]}", "one text, number, or true or false"),
        ("{steps: [0, 3], grade: high}", "the source's column of that name is int64"),
        ("{steps: [0, 3], Subtask: b}", "no episode has the column 'subtask'"),
    ],
)
def test_a_wrong_segment_is_refused(workspace, edits, segment, cause):
    add_columns(workspace.source, TAKES, lambda _: {"grade": np.arange(6)})
    edits.write_text(f"episodes:\n  1: {{segments: [{segment}]}}\n")
    assert cause in workspace.refusal(edits="edits.yaml", columns=["grade", "subtask"])


def test_a_bags_segments_keep_their_moments_at_another_rate(workspace):
    rewrite(workspace.source, recordings(1), "bags")
    edits = workspace.folder / "edits.yaml"
    edits.write_text("episodes:\n  0:\n    segments:\n      - {steps: [2, 6], subtask: reach}\n")
    workspace.build(edits="edits.yaml")
    assert "moments of its `segments`" in workspace.refusal(edits="edits.yaml", fps=5)
    workspace.robodata("relock", "arm")
    folder = workspace.build(edits="edits.yaml", fps=5, columns=["subtask"]).folder
    assert list(open_indexed(folder)[:]["subtask"]) == ["", "reach", "reach", "", ""]


def test_saving_on_the_review_page_keeps_tags_and_segments(workspace, edits):
    workspace.configure(**SETTINGS)
    with reviewing(workspace.folder) as server:
        server.edit(0, {"keep": [1, 6]}, keep=[2, 6])
        server.edit(2, drop=True)
        server.edit(2, {"drop": True}, drop=False)
    assert edits.read_text() == EDITS.replace("[1, 6]", "[2, 6]")


@pytest.mark.needs("lerobot")
def test_lerobot_finds_the_subtask_of_each_step(workspace, edits):
    folder = workspace.build(edits="edits.yaml", exports=["lerobot"], shards=False).folder
    code = """
        from lerobot.datasets.language_render import active_at
        answer = []
        for item in LeRobotDataset("local/arm", root=arguments[0]):
            messages = item["language_persistent"]
            now = active_at(float(item["timestamp"]), persistent=messages, style="subtask")
            answer.append((item["subtask"], now["content"] if now else ""))
    """
    assert ask_lerobot(workspace.folder, code, folder / "exports/lerobot") == [
        (t, t) for t in SUBTASKS
    ]
