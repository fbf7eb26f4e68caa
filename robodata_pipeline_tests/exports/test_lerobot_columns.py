"""The LeRobot export keeps its source's columns and tags, and they still mean the same."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robodata_pipeline import RobodataError, open_episodes
from robodata_pipeline_tests.exports.test_lerobot import export
from robodata_pipeline_tests.support.columns import add_columns
from robodata_pipeline_tests.support.exported import ask_lerobot, lines
from robodata_pipeline_tests.support.lerobot import (
    edit_json,
    edit_listing,
    table_path,
    write_table,
    write_v2,
)
from robodata_pipeline_tests.support.published import numpy_stats
from robodata_pipeline_tests.support.takes import TASKS, take

TAKES = [take(number, 20) for number in range(3)]
STEPS = np.arange(20)
SUBTASKS = ["wait", "reach", "blink", "grasp", "leave"]
SUBTASK_STARTS = [0, 2, 7, 8, 18]
SUBTASK_OF_STEP = np.searchsorted(SUBTASK_STARTS, STEPS, side="right") - 1
SAY = {"type": "function", "function": {"name": "say", "arguments": {"text": "schön"}}}
# The second episode's steps 3, 5, ... 15 and the third's 0, 2, ... 18 stay.
CUT = {"edits": {0: {"drop": True}, 1: {"keep": [3, 17]}}}
CUT["transforms"] = [{"resample": {"fps": 5, "sum": []}}]
KEPT = [(1, step) for step in range(3, 17, 2)] + [(2, step) for step in range(0, 20, 2)]


def columns_of(take):
    timeline = [
        {"role": "assistant", "content": text, "style": "subtask", "timestamp": start / 10}
        for text, start in zip(SUBTASKS, SUBTASK_STARTS, strict=True)
    ]
    speech = {"role": "assistant", "content": None, "style": None, "tool_calls": [SAY]}
    return {
        "index": 20 * take.number + STEPS,
        "next.reward": (STEPS == 19).astype(np.float32),
        "next.done": STEPS == 19,
        "arm/force": np.where(STEPS == 4, np.nan, STEPS * 1.0),
        "pose": (take.number + np.arange(20 * 6).reshape(20, 2, 3)).astype(np.float64),
        "image_quality": STEPS.astype(np.uint8),
        "note": [f"step {step}" for step in STEPS],
        "subtask_index": SUBTASK_OF_STEP,
        "annotation.human.validity": np.full(20, 3 + take.number % 2),
        "language_persistent": [timeline] * 20,
        "language_events": [[speech] if step == 6 else [] for step in STEPS],
        "blob": [b"\x00\x01"] * 20,
    }


@pytest.fixture
def source(workspace):
    """Only the last episode is scored, at every fourth step."""
    root = write_v2(workspace.source, TAKES, ["top"], tasks=[*TASKS, "valid", "invalid"])
    add_columns(root, TAKES, columns_of)
    subtasks = {"subtask_index": range(5), "subtask": SUBTASKS}
    write_table(root / "meta/subtasks.parquet", pa.table(subtasks))
    scored = STEPS[::4]
    scores = {"index": 40 + scored, "episode_index": [2] * 5, "frame_index": scored}
    write_table(root / "scores/judge.parquet", pa.table(scores | {"progress": scored / 20}))
    edit_listing(root, lambda rows: [rows[1].update(by="bo", mark=1), rows[2].update(mark=0.5)])
    return root


def rows_of(exported):
    files = sorted(exported.root.glob("data/*/*.parquet"))
    return [row for file in files for row in pq.read_table(file).to_pylist()]


@pytest.mark.parametrize("version", ["v3.0", "v2.1"])
def test_every_column_is_kept_with_its_type_shape_and_figures(workspace, source, version):
    named = {"dtype": "float64", "shape": [1], "names": ["newtons"]}
    edit_json(source / "meta/info.json", lambda info: info["features"].update({"arm/force": named}))
    exported = export(workspace, {"version": version}, **CUT)
    features, rows = exported.info["features"], rows_of(exported)
    assert features["arm.force"] == named
    assert features["pose"] == {"dtype": "float64", "shape": [2, 3], "names": None}
    types = [features[key]["dtype"] for key in ("next.done", "note", "language_events")]
    assert types == ["bool", "string", "language"]
    assert set(rows[0]) == set(features) - {"observation.images.top"}
    assert "leaves out 'blob', which holds bytes" in workspace.warnings

    for row, (number, step) in zip(rows, KEPT, strict=True):
        assert row["pose"] == columns_of(TAKES[number])["pose"][step].tolist()
        assert (row["note"], row["subtask_index"]) == (f"step {step}", SUBTASK_OF_STEP[step])
        assert row["annotation.human.validity"] == 3 + number % 2
        assert exported.tasks[row["annotation.human.validity"]] == ["valid", "invalid"][number % 2]
    assert exported.modality["annotation"]["human.validity"] == {}
    assert [(row.get("by"), row["mark"]) for row in exported.listing] == [("bo", 1), (None, 0.5)]

    forces = np.array([row["arm.force"] for row in rows])
    poses = np.array([row["pose"] for row in rows]).reshape(-1, 3)
    for key, values in (("arm.force", forces[~np.isnan(forces), None]), ("pose", poses)):
        for name, expected in numpy_stats(values).items():
            assert exported.stats[key][name] == pytest.approx(expected)
    assert {key for key in features if "float" in features[key]["dtype"]} <= set(exported.stats)
    if version == "v2.1":
        own = lines(exported.root / "meta/episodes_stats.jsonl")[1]["stats"]
        assert own["pose"]["mean"] == pytest.approx(poses[14:].mean(axis=0))
        assert own["arm.force"]["mean"] == pytest.approx([np.nanmean(forces[7:])])


def test_an_export_read_as_a_source_gives_the_same_columns_and_tags(workspace, source):
    again = open_episodes(export(workspace).root)[2]
    recorded = open_episodes(source)[2]
    assert again.tags == recorded.tags == {"mark": 0.5}
    for key in ("subtask", "pose", "next.done", "scores/judge/progress"):
        np.testing.assert_equal(again.columns[key], recorded.columns[key])


def test_an_option_chooses_fewer_and_no_change_of_a_column_writes_a_video(workspace, source):
    def videos(exported):
        return {path.stat().st_ino for path in exported.root.glob("videos/*/*/*.mp4")}

    bare = export(workspace, {"columns": []}, **CUT)
    usual, written = set(bare.info["features"]), videos(bare)
    assert "note" not in usual and len(written) == 2
    add_columns(source, TAKES, lambda take: {"note": ["new"] * 20})
    exported = export(workspace, {"columns": ["note", "subtask"]}, **CUT)
    assert set(exported.info["features"]) - usual == {"note", "subtask_index"}
    assert {row["note"] for row in rows_of(exported)} == {"new"} and videos(exported) == written
    with pytest.raises(RobodataError, match="Did you mean 'note'"):
        export(workspace, {"columns": ["notes"]})


def test_a_column_that_cannot_be_kept_is_named_and_one_of_our_names_gives_way(workspace, source):
    table = pq.read_table(table_path(source, 1))
    write_table(table_path(source, 1), table.drop_columns(["next.reward", "note"]))
    add_columns(source, TAKES, lambda take: {"annotation.human.validity": np.full(20, 77)})
    add_columns(source, TAKES, lambda take: {"index": 20 * take.number + STEPS - 1})
    exported = export(workspace, action="next_state")
    assert "'scores/judge/progress', which could not be read from any" in workspace.warnings
    assert "'note' is missing from episode 1, so" in workspace.warnings
    assert "'next.reward', which is missing from episode 1" in workspace.warnings
    assert {row["annotation.human.validity"] for row in rows_of(exported)} == {77}
    assert "human.validity" not in exported.modality["annotation"]
    assert set(exported.episodes[1].columns["note"].ravel()) == {""}
    assert np.array_equal(exported.episodes[0].columns["source.action"], TAKES[0].action[:-1])


def test_subtasks_are_numbered_anew_where_one_number_has_two_texts(workspace, source):
    (workspace.folder / "mine.py").write_text(
        "def change(episode):\n"
        "    texts = [f'{text} {episode.number}' for text in episode.columns['subtask']]\n"
        "    return episode.replace(columns={'subtask': texts})\n"
    )
    exported = export(workspace, transforms=[{"python": "mine.py:change"}])
    texts = pq.read_table(exported.root / "meta/subtasks.parquet")["subtask"].to_pylist()
    expected = [f"{SUBTASKS[at]} {number}" for number in range(3) for at in SUBTASK_OF_STEP]
    assert [texts[row["subtask_index"]] for row in rows_of(exported)] == expected


def test_a_pool_keeps_what_each_datasets_annotations_and_subtasks_mean(workspace):
    for name, verdict in (("a", "valid"), ("b", "invalid")):
        root = write_v2(workspace.source / name, TAKES[:1], [], tasks=[*TASKS, verdict])
        add_columns(root, TAKES, columns_of)
        subtasks = {"subtask_index": range(5), "subtask": [name + text for text in SUBTASKS]}
        write_table(root / "meta/subtasks.parquet", pa.table(subtasks))
    index = workspace.folder / "index.json"
    index.write_text(json.dumps({"episodes": [{"dataset": n, "episode_index": 0} for n in "ab"]}))
    exported = export(workspace, index=str(index))
    texts = pq.read_table(exported.root / "meta/subtasks.parquet")["subtask"].to_pylist()
    found = [
        (exported.tasks[row["annotation.human.validity"]], texts[row["subtask_index"]])
        for row in rows_of(exported)[::20]
    ]
    assert found == [("valid", "await"), ("invalid", "bwait")]


READ_LABELS = """
import pandas
from lerobot.datasets.dataset_tools import delete_episodes, merge_datasets
from lerobot.datasets.language_render import active_at
from lerobot.datasets.scores import load_scores

dataset = LeRobotDataset("local/arm", root=arguments[0])
subtasks = pandas.read_parquet(dataset.root / "meta/subtasks.parquet")
steps = []
for item in (dataset[at] for at in range(len(dataset))):
    timeline = item["language_persistent"]
    now = active_at(float(item["timestamp"]), persistent=timeline, style="subtask")
    steps.append({
        "reward": float(item["next.reward"]),
        "done": bool(item["next.done"]),
        "subtasks": {now["content"], subtasks.iloc[int(item["subtask_index"])].name},
        "calls": [call for event in item["language_events"] for call in event["tool_calls"]],
        "pose": item["pose"].tolist(),
    })
scores = load_scores(dataset, "judge", download=False).to_dict()
merged = merge_datasets([dataset, dataset], "local/merged", "merged")
fewer = delete_episodes(LeRobotDataset("local/arm", root=arguments[1]), [0], "fewer", "local/fewer")
answer = steps, scores, list(dataset.meta.episodes["by"]), (len(merged), len(fewer))
"""


@pytest.mark.needs("lerobot")
def test_lerobot_reads_rewards_subtasks_language_and_scores_after_a_cut(workspace, source):
    # lerobot's `delete_episodes` fails on a matrix.
    others = [key for key in columns_of(TAKES[0]) if key not in ("index", "pose")]
    flat = shutil.copytree(
        export(workspace, {"columns": others}, **CUT).root, source.parent / "flat"
    )
    root = export(workspace, **CUT).root
    assert "opened as local/arm" in workspace.warnings
    steps, scores, operators, lengths = ask_lerobot(workspace.folder, READ_LABELS, root, flat)
    for found, (number, step) in zip(steps, KEPT, strict=True):
        assert found["reward"] == found["done"] == ((number, step) == KEPT[-1])
        assert found["subtasks"] == {SUBTASKS[SUBTASK_OF_STEP[step]]}
        calls = [json.loads(call) if isinstance(call, str) else call for call in found["calls"]]
        assert calls == ([SAY] if step in (5, 6) else [])
        assert found["pose"] == columns_of(TAKES[number])["pose"][step].tolist()
    assert scores["frame_index"] == [0, 2, 4, 6, 8] and scores["episode_index"] == [1] * 5
    assert scores["progress"] == [0, 0.2, 0.4, 0.6, 0.8]
    assert operators == ["bo", None] and lengths == (34, 10)


def test_the_annotations_of_a_real_groot_dataset_keep_their_texts(workspace, real_data):
    path = real_data / "gr00t-gr1-v20"
    exported = export(workspace, {"version": "v2.1"}, {0: {"drop": True}}, path=path, cameras=[])
    for episode, file in zip(exported.episodes, sorted(path.glob("data/*/*"))[1:], strict=True):
        numbers = set(episode.columns["annotation.human.validity"].ravel())
        assert {exported.tasks[number] for number in numbers} == {"valid"}
        rewards = pq.read_table(file)["next.reward"].to_pylist()
        assert episode.columns["next.reward"].ravel().tolist() == rewards
