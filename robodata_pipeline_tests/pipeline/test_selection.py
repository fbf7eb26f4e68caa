import pytest
import yaml

from robodata_pipeline_tests.support.hdf5 import write_libero
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.published import assert_stats, joined
from robodata_pipeline_tests.support.renumbering import rewrite
from robodata_pipeline_tests.support.takes import take, takes


def held_out(published):
    return {row["episode"] for row in published.episodes() if row["split"] == "validation"}


def test_validation_episodes_are_packed_apart_with_the_training_stats(workspace):
    write_v2(workspace.source, takes(12), ["top"])
    published = workspace.build(validation_fraction=0.3)
    validation = [one for one in takes(12) if one.number in held_out(published)]
    train = [one for one in takes(12) if one.number not in held_out(published)]
    assert validation and train
    stats = published.json("stats.json")
    assert_stats(stats["action"], joined(train, "action"))
    published.assert_holds(train, ["top"])
    published.assert_holds(validation, ["top"], stats=stats, split="validation")
    assert published.shards("validation")[0].endswith("/val-00000.tar")


def test_an_episode_never_changes_sides(workspace):
    write_v2(workspace.source, takes(40), [])
    before = held_out(workspace.build(validation_fraction=0.25))
    write_v2(workspace.source, takes(200), [])
    after = held_out(workspace.build(validation_fraction=0.25))
    assert before == after & set(range(40))
    assert 35 <= len(after) <= 65
    assert held_out(workspace.build(validation_fraction=0.25, seed=1)) == after
    assert held_out(workspace.build(validation_fraction=0.25, validation_seed=1)) != after


def test_renumbering_is_said_to_move_the_split(workspace):
    rewrite(workspace.source, takes(8))
    workspace.build(validation_fraction=0.3)
    rewrite(workspace.source, takes(8)[1:])
    assert "changed sides" in workspace.robodata("build")


def test_positions_are_refused_with_the_names_to_paste(workspace):
    for name in "ac":
        write_libero(workspace.source / f"{name}.hdf5", [take(0, 5, 8, 8)])
    message = workspace.refusal(episodes={"exclude": [1]})
    pasted = yaml.safe_load(message.splitlines()[-1])
    assert pasted == {"exclude": ["c.hdf5#data/demo_0"]}
    write_libero(workspace.source / "b.hdf5", [take(0, 5, 8, 8)])
    packed = [row["source"] for row in workspace.build(episodes=pasted).episodes()]
    assert packed == ["a.hdf5#data/demo_0", "b.hdf5#data/demo_0"]


def test_a_selection_that_cannot_be_met(workspace):
    write_v2(workspace.source, takes(2), [])
    assert "names 5, which the source lacks" in workspace.refusal(episodes={"include": [1, 5]})
    assert "leaves no episode" in workspace.refusal(episodes={"exclude": [0, 1]})


def write_sessions(root):
    for number, name in enumerate(["ann/a", "bob/a", "bob/day 2/b", "[x]/a", "x/a", "a*", "ab"]):
        write_libero(root / f"{name}.h5", [take(number, 5, 8, 8)])


@pytest.mark.parametrize(
    ("episodes", "packed"),
    [
        ({"exclude": ["bob/*"]}, {0, 3, 4, 5, 6}),
        ({"include": ["*/a.h5*"], "exclude": "*demo_1"}, {0, 3, 4}),
        ({"include": ["[x]/*", "ann/a.h5#data/demo_0"]}, {0, 3}),
        ({"include": ["a*.h5#data/demo_5"]}, {5}),
    ],
)
def test_patterns_choose_by_name(workspace, episodes, packed):
    write_sessions(workspace.source)
    published = workspace.build(cameras=[], episodes=episodes)
    assert {row["episode"] for row in published.episodes()} == packed


@pytest.mark.parametrize("setting", ["include", "exclude"])
@pytest.mark.parametrize("choice", ["Bob/*", "bob", "bob/?.h5*", "bob/a.h5#data/demo_2", 7])
def test_a_choice_that_matches_nothing_stops_the_build(workspace, setting, choice):
    write_sessions(workspace.source)
    refusal = workspace.refusal(cameras=[], episodes={setting: ["ann/*", choice]})
    assert f"`episodes.{setting}` names {choice!r}, which the source lacks" in refusal


def test_prompts_are_a_seeded_choice_for_each_episode(workspace):
    write_v2(workspace.source, takes(12), [])

    def choices(seed):
        samples = workspace.build(prompts=["lift it", "raise it"], seed=seed).samples()
        return sorted({(sample["episode"], sample["task.txt"]) for sample in samples})

    assert len(choices(0)) == 12
    assert {text for _, text in choices(0)} == {b"lift it", b"raise it"}
    assert choices(0) == choices(0) != choices(1)


def test_a_slip_in_a_list_is_not_taken_for_a_name(workspace):
    write_v2(workspace.source, takes(), [])
    assert "Write [3, 17]" in workspace.refusal(episodes={"exclude": "1, 2"})
