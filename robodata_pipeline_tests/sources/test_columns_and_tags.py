"""The columns and tags that LeRobot and RLDS give besides the state and the action."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robodata_pipeline import BadEpisode, RobodataError, open_episodes
from robodata_pipeline_tests.support.lerobot import table_path, write_lines, write_table, write_v2
from robodata_pipeline_tests.support.rlds import leaf, nested, write_rlds
from robodata_pipeline_tests.support.takes import takes

TAKES = takes(3)
SAID = [{"role": "assistant", "content": "öffne", "style": "subtask", "timestamp": 0.5}]


def add_columns(root, number, **columns):
    table = pq.read_table(table_path(root, number))
    for name, values in columns.items():
        table = table.drop_columns([name] if name in table.column_names else [])
        table = table.append_column(name, pa.array(values))
    write_table(table_path(root, number), table)


def write_annotated(root):
    """Each step's reward and score tell which row of the whole dataset it is."""
    write_v2(root, TAKES, ())
    scores, start = [], 0
    for take in TAKES:
        steps = np.arange(len(take))
        add_columns(
            root,
            take.number,
            index=start + steps,
            reward=(start + steps).astype(np.float32),
            done=steps == steps[-1],
            pose=[[[step, 1], [2, 3]] for step in steps.tolist()],
            note=[f"step {step}" for step in steps],
            subtask_index=np.minimum(steps, 2) - 1,
            language_persistent=[SAID] * len(take),
            pickled=[b"\x80\x04N."] * len(take),
        )
        scores += [
            {"index": start + at, "episode_index": take.number, "frame_index": at}
            for at in steps.tolist()
        ]
        start += len(take)
    rows = [row | {"progress": row["index"] / 2} for row in reversed(scores)]
    write_table(root / "scores/judge.parquet", pa.Table.from_pylist(rows))
    subtasks = {"subtask_index": [1, 0], "__index_level_0__": ["grasp", "reach"]}
    write_table(root / "meta/subtasks.parquet", pa.table(subtasks))


def test_lerobot_gives_every_column_in_its_type_and_shape(tmp_path):
    write_annotated(tmp_path)
    columns, length = open_episodes(tmp_path)[1].columns, len(TAKES[1])
    rows = len(TAKES[0]) + np.arange(length)
    assert columns["reward"].dtype == np.float32 and np.array_equal(columns["reward"], rows)
    assert columns["done"].dtype == bool and np.flatnonzero(columns["done"]) == [length - 1]
    assert columns["pose"][5].tolist() == [[5, 1], [2, 3]]
    assert columns["note"][3] == "step 3"
    assert columns["subtask"][:4].tolist() == ["", "reach", "grasp", "grasp"]
    assert json.loads(columns["language_persistent"][0]) == SAID
    assert np.array_equal(columns["scores/judge/progress"], rows / 2)
    assert not {"pickled", "timestamp", "index"} & set(columns)


def test_a_column_that_cannot_be_given_is_refused_with_the_reason(tmp_path):
    write_annotated(tmp_path)
    with pytest.raises(RobodataError, match="'pickled', which holds bytes"):
        open_episodes(tmp_path, columns=["pickled"])
    with pytest.raises(RobodataError, match="Did you mean 'reward'"):
        open_episodes(tmp_path, columns=["rewards"])


@pytest.mark.parametrize(
    ("key", "spoilt", "cause"),
    [
        ("reward", {"reward": [1.0, 2.0]}, "has 2 values a row where the rest have 1"),
        ("done", {"done": 0.5}, "no bool"),
        ("subtask", {"subtask_index": 9}, "has no subtask 9"),
        ("scores/judge/progress", {"index": 0}, "does not match its rows"),
    ],
)
def test_an_odd_column_spoils_its_episode_only_if_it_is_chosen(tmp_path, key, spoilt, cause):
    write_annotated(tmp_path)
    add_columns(tmp_path, 2, **{name: [value] * len(TAKES[2]) for name, value in spoilt.items()})
    episodes = open_episodes(tmp_path)
    assert key in episodes[1].columns and key not in episodes[2].columns
    with pytest.raises((BadEpisode, RobodataError), match=cause):
        open_episodes(tmp_path, columns=[key])[2]


def test_the_listing_gives_tags_and_marks_failure(tmp_path):
    write_v2(tmp_path, TAKES, ())

    def listed(*outcomes):
        rows = (
            {"episode_index": number, "length": len(TAKES[number]), "by": "bo", "success": outcome}
            for number, outcome in enumerate(outcomes)
        )
        write_lines(tmp_path / "meta/episodes.jsonl", rows)
        return [episode.number for episode in open_episodes(tmp_path)]

    assert listed(False, False, False) == [0, 1, 2]
    assert listed(True, False, True) == [0, 2]
    kept = open_episodes(tmp_path, episodes={"failed": "keep"})
    assert kept[1].tags == {"by": "bo", "success": False}


def test_a_pool_has_the_columns_on_which_its_datasets_agree(tmp_path):
    for name in "ab":
        write_annotated(tmp_path / name)
    for take in TAKES:
        add_columns(tmp_path / "b", take.number, done=["no"] * len(take))
    chosen = [{"dataset": name, "episode_index": 0} for name in "ab"]
    (tmp_path / "index.json").write_text(json.dumps({"episodes": chosen}))
    for episode in open_episodes(tmp_path, index=tmp_path / "index.json"):
        assert episode.columns["subtask"][1] == "reach" and "done" not in episode.columns
        assert episode.columns["scores/judge/progress"][3] == 1.5
    with pytest.raises(RobodataError, match="another type, shape or names in b than in a"):
        open_episodes(tmp_path, index=tmp_path / "index.json", columns=["done"])


def test_rlds_gives_its_leaves_as_columns_and_its_metadata_as_tags(tmp_path):
    recorded = takes(3, action=4)
    for take in recorded:
        take.action[:, -1] = 1
    write_rlds(
        tmp_path / "rlds",
        {"train": [recorded]},
        extra=lambda take: {
            "steps/observation/count": list(range(len(take))),
            "episode_metadata/operator": [b"bo"],
            "episode_metadata/try": [take.number],
        },
        observed={"count": leaf("tensor", "int32")},
        of_episode={
            "episode_metadata": nested(**{"operator": {"text": {}}, "try": leaf("tensor", "int64")})
        },
    )
    episode = open_episodes(tmp_path / "rlds", cameras=[], action=["move", "grip"])[2]
    counts = episode.columns["observation/count"]
    assert counts.dtype == np.int32 and counts.tolist() == list(range(len(episode)))
    assert episode.tags == {"operator": "bo", "try": 2}
    assert "observation/wrist" not in episode.columns
