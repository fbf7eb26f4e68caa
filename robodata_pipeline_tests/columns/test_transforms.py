"""What edits and transforms do to columns and tags."""

import json

import numpy as np
import pytest

from robodata_pipeline import open_episodes
from robodata_pipeline.loader import open_indexed
from robodata_pipeline_tests.support.columns import add_columns
from robodata_pipeline_tests.support.lerobot import edit_listing, write_v2
from robodata_pipeline_tests.support.takes import take

LAST = np.arange(20) == 19


def write_outcomes(root, idle_from=20):
    """Only the last step is done, and has a sparse reward. Every step has a dense one."""
    recorded = [take(number, 20) for number in range(2)]
    for each in recorded:
        for values in (each.state, each.action):
            values[idle_from:] = values[idle_from - 1]
    columns = {
        "next.reward": LAST.astype(np.float32),
        "next.done": LAST,
        "dense.reward": np.full(20, 0.5),
        "intervention": np.arange(20) == 4,
        "language_events": [[{"role": "user", "content": f"at {at}"}] for at in range(20)],
    }
    add_columns(write_v2(root, recorded, []), recorded, lambda take: columns)


def with_function(workspace, body):
    (workspace.folder / "mine.py").write_text(f"def change(episode):\n    {body}\n")
    return [{"python": "mine.py:change"}]


def test_resampling_keeps_the_return_the_flags_and_the_events(tmp_path):
    write_outcomes(tmp_path)
    columns = open_episodes(tmp_path, transforms=[{"resample": {"fps": 10 / 3}}])[0].columns
    assert columns["next.reward"].tolist() == columns["next.done"].tolist() == [0] * 6 + [1]
    assert columns["dense.reward"].tolist() == [1.5] * 6 + [1]
    assert not columns["intervention"].any()
    events = json.loads(columns["language_events"][1])
    assert [event["content"] for event in events] == ["at 3", "at 4", "at 5"]


def test_a_reward_that_is_not_yet_known_swallows_no_other(tmp_path):
    rewards = [np.nan] * 4 + [1, 2] + [0] * 3
    np.savez(tmp_path / "0.npz", state=np.ones((9, 2)), action=np.ones((9, 2)), reward=rewards)
    episodes = open_episodes(tmp_path, fps=30, transforms=[{"resample": {"fps": 10}}])
    np.testing.assert_array_equal(episodes[0].columns["reward"], [np.nan, 3, 0])


@pytest.mark.parametrize(
    "settings",
    [
        {"transforms": [{"trim_idle": {"end": True}}]},
        {"transforms": [{"shift_action": {"steps": 2}}]},
        {"action": "next_state"},
    ],
)
def test_the_new_last_step_takes_the_outcome_of_an_end_that_is_cut_off(workspace, settings):
    write_outcomes(workspace.source, idle_from=12)
    keys = ["next.reward", "next.done", "dense.reward"]
    published = workspace.build(columns=keys, **settings)
    length = published.episodes()[0]["length"]
    batch = open_indexed(published.folder)[:length]
    assert length < 20 and set(batch["dense.reward"]) == {0.5}
    assert batch["next.reward"].tolist() == batch["next.done"].tolist() == LAST[-length:].tolist()
    assert "next." not in str(published.manifest["warnings"])


def test_an_edit_that_cuts_off_the_outcome_is_warned_of_where_an_output_has_it(workspace):
    write_outcomes(workspace.source)
    (workspace.folder / "edits.yaml").write_text(
        "episodes: {0: {keep: [2, 20]}, 1: {keep: [0, 9]}}"
    )
    published = workspace.build(edits="edits.yaml", columns=["next.done", "dense.reward"])
    (warning,) = published.manifest["warnings"]
    assert warning.startswith("in episode 1, 'next.done' was set on steps that an edit")
    assert sum(sample["meta"]["next.done"] for sample in published.samples()) == 1


def test_a_function_reads_changes_adds_and_removes_columns_and_tags(workspace):
    write_outcomes(workspace.source)
    edit_listing(workspace.source, lambda rows: rows[1].update(by="bo", old=1, odd=float("nan")))
    assert [row.get("tags") for row in workspace.build().episodes()] == [
        None,
        {"by": "bo", "old": 1},
    ]
    transforms = with_function(
        workspace,
        "reward = episode.columns['next.reward']; "
        "episode.columns['phase'] = ['early'] * 10 + ['late'] * 10; "
        "return episode.replace(columns={'next.reward': reward * 3, 'next.done': None}, "
        "tags={'return': reward.sum(), 'old': None})",
    )
    published = workspace.build(transforms=transforms, columns=["next.reward", "phase"])
    sample = open_indexed(published.folder)[19]
    assert (sample["next.reward"], sample["phase"]) == (3, "late")
    assert [row["tags"] for row in published.episodes()] == [
        {"return": 1.0},
        {"by": "bo", "return": 1.0},
    ]
    assert "no episode has the column 'next.done'" in workspace.refusal(
        transforms=transforms, columns=["next.done"]
    )


def test_a_changed_column_or_tag_of_the_source_reaches_a_function_again(workspace):
    write_outcomes(workspace.source)
    body = "return episode.replace(tags={'n': episode.columns['dense.reward'].sum()})"
    transforms = with_function(workspace, body)
    assert workspace.build(transforms=transforms).episodes()[0]["tags"] == {"n": 10}
    add_columns(workspace.source, [take(0), take(1)], lambda take: {"dense.reward": np.ones(20)})
    assert workspace.build(transforms=transforms).episodes()[0]["tags"] == {"n": 20}
    edit_listing(workspace.source, lambda rows: rows[0].update(by="al"))
    assert workspace.build(transforms=transforms).episodes()[0]["tags"] == {"by": "al", "n": 20}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("columns={'x': [1, 2]}", "its column 'x' has the shape [2] for 20 steps"),
        ("columns={'x': 1}", "one value for each step"),
        ("columns={'x': [None] * 20}", "its column 'x' holds None"),
        ("columns={'x': [b'a'] * 20}", "all numbers or all texts"),
        ("columns={3: [0] * 20}", "a column named 3"),
        ("columns={'language_events': ['go'] * 20}", "'go', which is no JSON list of messages"),
        ("tags={'x': [1]}", "its tag 'x' is [1]"),
        ("tags={'x': float('nan')}", "its tag 'x' is nan"),
        ("columns={'x': [0] * 20} if episode.number else {}", "'x' is missing from episode 0"),
        ("columns={'x': [[0], ['a']][episode.number] * 20}", "is text in episode 1, but int64"),
    ],
)
def test_a_bad_column_or_tag_is_named(workspace, change, cause):
    write_outcomes(workspace.source)
    transforms = with_function(workspace, f"return episode.replace({change})")
    assert cause in workspace.refusal(transforms=transforms, columns=["x"])
