"""Other topics as columns, and a recording's labels as tags."""

from dataclasses import replace

import numpy as np
import pytest
import yaml
from mcap.writer import CompressionType

from robodata_pipeline import open_episodes
from robodata_pipeline_tests.support import bags
from robodata_pipeline_tests.support.bags import Message, command, joints, still_arm, text
from robodata_pipeline_tests.support.exported import EXPORT, ExportedSet
from robodata_pipeline_tests.support.media import encode
from robodata_pipeline_tests.support.takes import picture

TIMES = range(0, 6000, 100)


def reward(time, value):
    return Message("/reward", "std_msgs/msg/Float32", time, {"data": value})


def flag(time, value, topic="/closed"):
    return Message(topic, "std_msgs/msg/Bool", time, {"data": value})


def grip(time, width, **how):
    return Message("/grip", "lab_msgs/msg/Grip", time, {"width": width}, **how)


def robot():
    arm = [joints(time, [time, 0, 1], velocity=[-time, 2, 3]) for time in TIMES]
    return [*arm, *(command(time, [1, 2]) for time in TIMES)]


def latest(changes, blank):
    """Each step's value, from a value for each time at which it changes."""
    return [([blank] + [changes[at] for at in changes if at <= time])[-1] for time in TIMES]


@pytest.fixture
def record(workspace):
    def write(messages, name="run", **options):
        bags.write_mcap(workspace.source / f"{name}.mcap", messages, **options)
        return workspace.source / f"{name}.mcap"

    return write


def test_a_column_holds_its_latest_message_and_moves_no_step(workspace, record, build):
    rewards, closed = {2050: 0.5, 4000: 2.0}, {-9000: True, 250: False}
    subtasks, widths = {3010: "reach", 5500: "抓", 20_000: "too late"}, {1000: 0.25, 1500: 0.5}
    record(robot())
    plain = build()
    record(
        [
            *robot(),
            *(reward(*change) for change in rewards.items()),
            *(flag(*change) for change in closed.items()),
            *(text(*change, "/subtask") for change in subtasks.items()),
            *(grip(*change, delay=250) for change in widths.items()),
        ]
    )
    (episode,) = open_episodes(workspace.source)
    assert np.array_equal(episode.state, plain.state) and len(episode) == len(TIMES)
    np.testing.assert_equal(episode.columns["/reward"], np.array(latest(rewards, np.nan)))
    assert episode.columns["/closed"].dtype == bool
    assert episode.columns["/closed"].tolist() == latest(closed, False)
    assert episode.columns["/subtask"].tolist() == latest(subtasks, "")
    np.testing.assert_equal(episode.columns["/grip"][:, 0], np.array(latest(widths, np.nan)))
    assert episode.columns["/joint_states.velocity"].tolist() == [[-time, 2, 3] for time in TIMES]

    built = build(columns=["/grip.width", "/joint_states.velocity.shoulder", "/subtask"])
    assert np.array_equal(built.state, plain.state)
    for key in ("largest_ages", "trimmed_steps", "warnings"):
        assert built.manifest[key] == plain.manifest[key]
    assert [meta["/grip.width"] for meta in built.members("meta")][10:] == latest(widths, 0)[10:]
    assert built.members("meta")[7]["/joint_states.velocity.shoulder"] == -700

    workspace.build(exports=["lerobot"])
    workspace.export("lerobot")
    (exported,) = ExportedSet(workspace.folder / EXPORT).episodes
    assert exported.columns["closed"].ravel().tolist() == latest(closed, False)


def test_an_outcome_after_the_last_step_goes_to_that_step(workspace, record):
    record([*still_arm(6), reward(0, 0), reward(900, 1), flag(900, True, "/success")])
    (episode,) = open_episodes(workspace.source, action="next_state")
    assert episode.columns["/reward"].tolist() == [0, 0, 0, 0, 1]
    assert episode.columns["/success"].tolist() == [False] * 4 + [True]


def test_a_columns_stamps_never_set_the_clock(workspace, record):
    unstamped = [replace(message, stamped=False) for message in robot()]
    of_another_clock = [grip(10**7 + time, time, delay=1 - 10**7) for time in (1050, 2050)]
    for messages in (unstamped, robot()):
        record([*messages, *of_another_clock])
        (episode,) = open_episodes(workspace.source)
        assert episode.state[:, 0].tolist() == [*TIMES]
        expected = np.array(latest({1050: 1050, 2050: 2050}, np.nan))
        np.testing.assert_equal(episode.columns["/grip"][:, 0], expected)


@pytest.mark.parametrize(
    ("key", "odd", "words"),
    [
        ("/force", [], "/force has no message"),
        ("/force", [command(50, [1, 2, 3], "/force")], "3 values where others have 2"),
        ("/force", [text(50, "strong", "/force")], "/force has"),
        ("/joint_states.velocity", [joints(50, [0, 0, 1], velocity=[1])], "1 values of 'velocity'"),
    ],
)
def test_only_a_named_column_can_make_a_recording_bad(workspace, record, key, odd, words):
    for number in range(3):
        record([*robot(), command(0, [1, 2], "/force")], f"run_{number}")
    record([*robot(), *odd], "run_3")
    assert [key in episode.columns for episode in open_episodes(workspace.source)] == [1, 1, 1, 0]
    assert not workspace.build(exports=["lerobot"]).skipped
    assert words in workspace.build(columns=[key], max_bad_fraction=0.25).skipped[3]


def test_damage_among_the_messages_of_a_column_spoils_only_columns(workspace, record, build):
    frames = [bags.compressed(time, encode(picture(time // 100, "top"))) for time in TIMES]
    chatter = [text(3020 + at / 10, "many words " * 100, "/notes") for at in range(21)]
    chatter[10] = text(3021, "DAMAGE", "/notes")
    for number in range(4):
        path = record(
            [*robot(), *frames, *chatter], f"run_{number}", compression=CompressionType.NONE
        )
    path.write_bytes(path.read_bytes().replace(b"DAMAGE", b"damage"))
    built = build(exports=["lerobot"])
    assert built.members("cam0.jpg")[180:] == built.members("cam0.jpg")[:60]
    assert np.array_equal(built.state[180:], built.state[:60])
    assert "run_3.mcap" in workspace.build(columns=["/notes"], max_bad_fraction=0.25).skipped[3]


def test_a_topic_that_stays_silent_gives_no_value(workspace):
    bags.write_ros2(workspace.source / "run_0", [*robot(), reward(0, 1)])
    bags.write_ros2(workspace.source / "run_1", robot())
    path = workspace.source / "run_1/metadata.yaml"
    metadata = yaml.safe_load(path.read_text())
    listed = metadata["rosbag2_bagfile_information"]["topics_with_message_count"]
    listed.append({"message_count": 0, "topic_metadata": {"name": "/reward"}})
    path.write_text(yaml.safe_dump(metadata))
    rewarded, silent = open_episodes(workspace.source, columns=["/reward"])
    assert rewarded.columns["/reward"].all() and np.isnan(silent.columns["/reward"]).all()


def test_half_a_character_spoils_only_its_column(workspace, record):
    record([*robot(), text(0, "\ud83d", "/notes")], encoder=bags.as_json)
    assert "/notes" not in open_episodes(workspace.source)[0].columns


def test_the_topics_of_ros_itself_are_read_only_if_named(workspace, record):
    record([*robot(), text(0, "<robot/>", "/robot_description")])
    assert "/robot_description" not in open_episodes(workspace.source)[0].columns
    (episode,) = open_episodes(workspace.source, columns=["/robot_description"])
    assert episode.columns["/robot_description"][0] == "<robot/>"


@pytest.mark.parametrize("storage", ["plain", "SQLITE3", "MCAP"])
def test_labels_are_tags_and_mark_failures(workspace, record, storage):
    for number, success in enumerate(["True", "false", "unsure", ""]):
        labels = {"operator": f"person {number}", "success": success}
        if storage == "plain":
            record(robot(), f"run_{number}", labels=labels)
        else:
            bags.write_ros2(workspace.source / f"run_{number}", robot(), storage, **labels)
    kept = [episode["source"] for episode in workspace.build().episodes()]
    assert kept == ["run_0", "run_2", "run_3"]
    ages = {"largest_age:/joint_states": 0, "largest_age:/arm/command": 0}
    assert [
        episode.tags for episode in open_episodes(workspace.source, episodes={"failed": "keep"})
    ] == [
        {"operator": "person 0", "success": True, **ages},
        {"operator": "person 1", "success": False, **ages},
        {"operator": "person 2", "success": "unsure", **ages},
        {"operator": "person 3", **ages},
    ]
