"""Which files are one recording, and what is learnt of the topics that only some have."""

import struct

import pytest

from robodata_pipeline_tests.support import bags
from robodata_pipeline_tests.support.bags import compressed, joints, still_arm, text
from robodata_pipeline_tests.support.media import encode
from robodata_pipeline_tests.support.takes import picture


def test_topics_that_only_later_recordings_have(workspace):
    jpeg = encode(picture(0))
    for number in range(8):
        messages = still_arm(4)
        if number >= 5:
            messages += [compressed(100 * step, jpeg, "/wrist/compressed") for step in range(4)]
            messages += [text(0, "pick", "/instruction")]
        write, suffix = [(bags.write_mcap, ".mcap"), (bags.write_ros1, ".bag")][number % 2]
        if number == 5:
            write, suffix = bags.write_ros2, ""
        labels = {"labels": {"task": "place"}} if number == 2 else {}
        write(workspace.source / f"run_{number}{suffix}", messages, **labels)
    shown = workspace.robodata("add", workspace.source, "--name", "added")
    assert "'/wrist/compressed' is in only 3 of 8 recordings" in shown
    published = workspace.build()
    assert "/wrist/compressed" in published.manifest["left_out_cameras"]
    said = {sample["episode"]: sample["task.txt"] for sample in published.samples()}
    assert said == dict(enumerate([b"", b"", b"place", b"", b"", b"pick", b"pick", b"pick"]))
    chosen = workspace.build(cameras=["wrist"], episodes={"include": [5, 6, 7]})
    assert chosen.manifest["cameras"] == ["/wrist/compressed"]


def write_parts(workspace, names, cuts, pause=0, texts=1):
    """Cuts one motion at these steps. The first `texts` files have the instruction."""
    for at, name in enumerate(names):
        times = [100 * step + at * pause for step in range(cuts[at], cuts[at + 1])]
        messages = [joints(time, [time, 0, 1]) for time in times]
        messages += [text(times[0], "open")] if at < texts else []
        write = bags.write_ros1 if name.endswith(".bag") else bags.write_mcap
        write(workspace.source / name, messages)


def files_by_episode(published):
    return [len(episode["files"]) for episode in published.episodes()]


TIMED = [f"demo_2024-05-01-10-00-0{2 * part}_{part}.bag" for part in range(3)]
NUMBERED = [f"run_{part}.bag" for part in range(3)]


@pytest.mark.parametrize(
    ("names", "cuts"),
    [
        (TIMED, [0, 10, 40, 50]),
        (NUMBERED, [0, 20, 40, 50]),
        ([f"rosbag2_2025_05_09-18_01_02_{part}.mcap" for part in range(3)], [0, 10, 40, 50]),
    ],
)
def test_a_split_recording_is_one_episode(workspace, build, names, cuts):
    write_parts(workspace, names, cuts)
    built = build()
    assert built.state[:, 0].tolist() == [*range(0, 4900, 100)]
    assert set(built.members("task.txt")) == {b"open"}
    assert ("join_parts" in str(built.manifest["warnings"])) == (names == NUMBERED)
    workspace.robodata("verify", "arm", "--source")
    assert files_by_episode(workspace.build(join_parts=False)) == [1, 1, 1]


@pytest.mark.parametrize("names", [TIMED, NUMBERED])
@pytest.mark.parametrize("pause", [1000, -2000])
def test_files_with_a_break_or_an_overlap_are_episodes(workspace, names, pause):
    write_parts(workspace, names, [0, 20, 40, 60], pause)
    published = workspace.build()
    assert files_by_episode(published) == [1, 1, 1]
    assert "join_parts" not in str(published.manifest["warnings"])


@pytest.mark.parametrize(("cuts", "texts"), [([0, 10, 40, 60], 0), ([0, 20, 40, 60], 3)])
def test_files_without_a_break_that_look_like_episodes(workspace, cuts, texts):
    write_parts(workspace, NUMBERED, cuts, texts=texts)
    published = workspace.build()
    assert files_by_episode(published) == [1, 1, 1]
    assert "run_0 to run_2 follow each other" in str(published.manifest["warnings"])
    assert files_by_episode(workspace.build(join_parts=True)) == [3]


@pytest.mark.parametrize(("names", "files"), [(TIMED, [3]), (NUMBERED, [1, 1, 1])])
def test_a_short_break_parts_only_files_without_the_recorders_time(workspace, names, files):
    write_parts(workspace, names, [0, 20, 40, 60], pause=200)
    assert files_by_episode(workspace.build()) == files


def test_two_split_recordings_of_one_name(workspace):
    write_parts(workspace, TIMED, [0, 20, 40, 60])
    write_parts(workspace, [name.replace("-10-", "-11-") for name in TIMED[:2]], [900, 920, 930])
    assert files_by_episode(workspace.build()) == [3, 2]


def test_a_renamed_file_is_still_its_bags(workspace, build):
    bags.write_ros2(workspace.source / "run", still_arm(5))
    (workspace.source / "run/run.db3").rename(workspace.source / "run/renamed.db3")
    assert build().state[:, 0].tolist() == [0, 100, 200, 300]
    (workspace.source / "run/other.db3").touch()
    assert "names run.db3, but the folder has other.db3, renamed.db3" in workspace.refusal()


def test_a_misplaced_index_is_not_called_a_cut(workspace):
    bags.write_ros1(path := workspace.source / "run.bag", still_arm(5))
    content = path.read_bytes()
    (index,) = struct.unpack_from("<Q", content, content.index(b"index_pos=") + 10)
    path.write_bytes(content[:index] + bytes(24) + content[index:])
    refusal = workspace.refusal()
    assert "Bag index looks damaged" in refusal and "cut off" not in refusal


def test_bytes_after_the_end_are_not_called_a_cut(workspace):
    bags.write_mcap(path := workspace.source / "run.mcap", still_arm(5))
    path.write_bytes(path.read_bytes() + bytes(100))
    assert "run.mcap has 100 bytes after its end" in workspace.refusal()
