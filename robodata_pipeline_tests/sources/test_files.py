"""Plain files, compared with the takes that they were written from."""

import os
import runpy
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from robodata_pipeline import build, open_episodes
from robodata_pipeline.sources.files import Files
from robodata_pipeline_tests.support import files, hdf5, lerobot
from robodata_pipeline_tests.support.docs import write_example
from robodata_pipeline_tests.support.files import csv_text, frames, put, save
from robodata_pipeline_tests.support.takes import take, takes
from robodata_pipeline_tests.support.workspace import truncate

TAKES = takes(3)


def add_and_build(workspace, *options):
    workspace.save()
    printed = workspace.robodata("add", workspace.source, "--name", "arm", *options)
    build(workspace.config_file, "arm")
    return printed


@pytest.mark.parametrize("write", files.LAYOUTS)
def test_each_layout_gives_the_takes_among_stray_files(workspace, write):
    write(workspace.source, TAKES)
    put(workspace.source / "README.md", "# Our data")
    put(workspace.source / "config.json", {"seed": 1, "limits": [[0, 1], [0, 1]]})
    put(workspace.source / "index.csv", "episode,length\n0,9\n")
    save(workspace.source / "norm_stats.npz", mean=np.zeros(3), std=np.ones(3))
    published = workspace.build()
    published.assert_holds(TAKES, ["top"])


def test_add_names_what_is_left_out_and_writes_an_entry_that_builds(workspace):
    files.npz_beside_video(workspace.source, takes(4))
    (workspace.source / "episode_0003.npz").unlink()
    put(workspace.source / "episode_0001.pkl", b"\x80\x04N.")
    printed = add_and_build(workspace)
    assert "arm: files, 3 episodes" in printed
    assert "never loaded: episode_0001.pkl" in printed and "episode_0003.mp4" in printed
    workspace.published().assert_holds(TAKES, ["top"])


def test_add_lists_the_keys_where_none_is_evident(workspace):
    for one in TAKES:
        save(workspace.source / f"{one.number}.npz", angles=one.state, commands=one.action)
    printed = workspace.robodata("add", workspace.source, status=1)
    assert "angles  float32[3]" in printed and "--action" in printed
    add_and_build(workspace, "--state", "angles", "--action", "commands")
    workspace.published().assert_holds(TAKES, [], tasks=[""] * 3)


@pytest.mark.parametrize(
    ("state", "action"), [((7,), (7,)), ((8,), (7,)), ((7, 1), (7, 1)), ((1, 8), (1, 7))]
)
@pytest.mark.parametrize("name", ["step_{}.npz", "pick/{:04d}.npz"])
def test_a_file_for_each_step_is_refused(workspace, name, state, action):
    for step in range(5):
        path = workspace.source / name.format(step)
        save(path, state=np.full(state, step / 2), action=np.full(action, step / 3))
    for named in ({}, {"state": "state", "action": "action"}):
        message = workspace.refusal(**named)
        assert "a file for each step" in message and f"'state' {list(state)}" in message
        assert "write a reader" in message and "as CSV or parquet" in message


def test_a_line_for_each_value_of_one_step_is_refused(workspace):
    workspace.source.mkdir()
    for name in ("state_0", "state_1", "action_0", "action_1"):
        np.savetxt(workspace.source / f"{name}.csv", np.arange(7) / 2)
    assert "a file for each step" in workspace.refusal()


@pytest.mark.parametrize(
    ("lengths", "suffix"), [((7, 7), "csv"), ((7, 8), "npz"), ((65, 65), "npz")]
)
def test_episodes_of_one_dimension_are_read(tmp_path, lengths, suffix):
    for number, steps in enumerate(lengths):
        path = tmp_path / f"{number}.{suffix}"
        if suffix == "csv":
            path.write_text("state,action\n" + "".join(f"{at / 2},1\n" for at in range(steps)))
        else:
            save(path, state=np.arange(steps) / 2, action=np.ones(steps))
    states = [episode.state.tolist() for episode in open_episodes(tmp_path)]
    assert states == [[[step / 2] for step in range(steps)] for steps in lengths]


def test_the_json_beside_gives_tags_the_rate_and_failure(workspace):
    files.npz_beside_video(workspace.source, TAKES)
    put(workspace.source / "episode_0001.json", {"is_success": False, "fps": 20})
    put(workspace.source / "episode_0002.json", {"fps": "20", "operator": "A"})
    with pytest.warns(UserWarning, match="marks it as failed"):
        episodes = list(open_episodes(workspace.source))
    assert [episode.number for episode in episodes] == [0, 2]
    assert (episodes[1].fps, episodes[1].tags["operator"]) == (20, "A")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickle_in_an_npz_is_named_and_never_loaded(workspace):
    trap = np.array([Trap(workspace.folder / "loaded")] * 9, object)
    for one in TAKES:
        save(workspace.source / f"ep{one.number}.npz", state=one.state, action=one.action, x=trap)
    assert "x is a pickle, which is never loaded" in add_and_build(workspace)
    workspace.published().assert_holds(TAKES, [], tasks=[""] * 3)
    assert "it is a pickle" in workspace.refusal(state=["x"])
    assert not (workspace.folder / "loaded").exists()


def test_an_observation_after_the_last_action_is_dropped(workspace):
    for one in TAKES:
        save(workspace.source / f"ep{one.number}.npz", obs=one.state, action=one.action[:-1])
    for one, episode in zip(TAKES, open_episodes(workspace.source), strict=True):
        assert np.array_equal(episode.state, one.state[:-1])
        assert np.array_equal(episode.action, one.action[:-1])


@pytest.mark.parametrize(("name", "lengths"), [("log.npz", [5, 7]), ("episode_0.npz", [12])])
def test_flags_cut_a_file_unless_it_is_named_as_one_episode(tmp_path, name, lengths):
    one = take(0)
    save(tmp_path / name, state=one.state, action=one.action, dones=np.arange(12) == 4)
    assert [len(episode) for episode in open_episodes(tmp_path / name)] == lengths


NAMES = {
    "ep_3fa85f.npz ep_3b0c11.npz": ["ep_3b0c11", "ep_3fa85f"],
    "ep1_seed123.npz ep2_seed456.npz": ["ep1", "ep2"],
    "demo_2025-03-14_10-30.npz demo_2025-03-14_10-31.npz": [
        "demo_2025-03-14_10-30",
        "demo_2025-03-14_10-31",
    ],
    "train/ep1.npz val/ep1.npz": ["train/ep1", "val/ep1"],
    "demo_2025/001.npz demo_2025/002.npz": ["demo_2025/001", "demo_2025/002"],
    "pick.npz pick_2.npz place.NPZ": ["pick", "pick_2", "place"],
    "pick/data.npz place/data.npz": ["pick", "place"],
    "data.npz ep1.npz ep2.npz": ["ep1", "ep2"],
}


@pytest.mark.filterwarnings("ignore:.*data.npz")
@pytest.mark.parametrize("paths", NAMES)
def test_each_file_is_an_episode_whatever_its_name(tmp_path, paths):
    for number, path in enumerate(paths.split()):
        save(tmp_path / "new.npz", state=take(number).state, action=take(number).action)
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / "new.npz").rename(tmp_path / path)
    assert [episode.name for episode in open_episodes(tmp_path)] == NAMES[paths]


def test_the_format_in_the_manual_builds(workspace, monkeypatch):
    write_example("extending.md", "Adding to the package", workspace.folder)
    example = runpy.run_path(workspace.folder / "takes.py")["Takes"]
    monkeypatch.setattr(Files, "scan", example.scan)
    for one in TAKES:
        save(workspace.source / f"take_{one.number}.npz", state=one.state, action=one.action)
        files.video(workspace.source / f"take_{one.number}.mp4", frames(one))
    published = workspace.build(cameras=["top"])
    published.assert_holds(TAKES, ["top"], tasks=[""] * 3)


def test_stacked_episodes_do_not_pass_for_steps(workspace):
    save(workspace.source / "data.npz", state=np.ones((5, 12, 3)), action=np.ones((5, 12, 2)))
    assert "action  float64[12, 2]" in workspace.refusal()


def test_columns_that_two_tables_share_are_told_apart(workspace):
    one = take(0)
    put(workspace.source / "ep0/left.csv", csv_text(one))
    put(workspace.source / "ep0/right.csv", csv_text(take(1)))
    assert "no key is evidently the state" in workspace.refusal()
    (episode,) = open_episodes(workspace.source, state=["left/joint"], action=["right/action"])
    assert np.array_equal(episode.state, one.state)
    assert np.array_equal(episode.action, take(1).action)


def test_numbered_images_of_16_bits_are_depth(workspace):
    files.folders(workspace.source, TAKES[:1])
    for step in range(len(TAKES[0])):
        image = Image.fromarray(np.full((48, 80), 1000 + step, np.uint16))
        image.save(workspace.source / f"lab/pick/ep0/range_{step}.png")
    assert "'range' holds depth" in workspace.robodata("add", workspace.source)


def longer_video(root):
    files.video(root / "top.mp4", frames(take(0, 72)))


FAULTS = {
    "episode_0001.npz is truncated": (
        files.npz_beside_video,
        lambda root: truncate(root / "episode_0001.npz", 30),
    ),
    "episode_0001.json is truncated or not valid JSON": (
        files.npz_beside_video,
        lambda root: truncate(root / "episode_0001.json"),
    ),
    "no file of the camera 'video'": (
        files.npz_beside_video,
        lambda root: (root / "episode_0001.mp4").unlink(),
    ),
    "states.npy is truncated": (
        files.folders,
        lambda root: truncate(root / "lab/pick/ep1/states.npy"),
    ),
    "no array 'actions'": (
        files.folders,
        lambda root: (root / "lab/pick/ep1/actions.npy").unlink(),
    ),
    "has a gap: frame 4 stands where 3 should": (
        files.folders,
        lambda root: (root / "lab/pick/ep1/cam_front/3.jpg").unlink(),
    ),
    "cam0.npy is truncated": (
        files.numbered_folders,
        lambda root: truncate(root / "001/obs/cam0.npy"),
    ),
    "which should have 36 for all its episodes, has 72 frames": (files.one_csv, longer_video),
    "has rows of different lengths": (
        files.json_of_lists,
        lambda root: put(root / "ep1.json", {"obs": {"state": [[1, 2], [3]]}, "action": [1, 2]}),
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(workspace, message):
    write, spoil = FAULTS[message]
    write(workspace.source, TAKES)
    spoil(workspace.source)
    assert message in workspace.refusal()


def test_a_changed_or_added_file_is_read_again(workspace):
    files.npz_beside_video(workspace.source, TAKES)
    workspace.build()
    changed = takes(4)
    changed[1].task, changed[2].state = 0, changed[2].state + 1
    files.npz_beside_video(workspace.source, changed)
    workspace.build().assert_holds(changed, ["top"])


def test_images_are_not_loaded_to_list_or_to_read_the_steps(tmp_path):
    one, images = take(0, 200), np.zeros((200, 240, 320, 3), np.uint8)
    np.savez_compressed(tmp_path / "ep0.npz", state=one.state, action=one.action, rgb=images)
    open_episodes(tmp_path)[0]  # so that imports do not count
    tracemalloc.start()
    episode = open_episodes(tmp_path)[0]
    assert np.array_equal(episode.state, one.state)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < images.nbytes / 5


def test_other_formats_keep_their_folders(workspace):
    hdf5.write_aloha(workspace.source / "deep/down", TAKES)
    files.csv_tables(workspace.source, TAKES)
    assert "aloha, 3 episodes" in workspace.robodata("add", workspace.source)
    lerobot.write_v2(workspace.folder / "many/lab/arm", TAKES, [])
    assert "lerobot, 3 episodes" in workspace.robodata("add", workspace.folder / "many")
    assert "no dataset of a known" in workspace.refusal(path=workspace.folder / "many")


CLEAN = "time,joint_0,joint_1,action\n0,0.5,-1.25,1e-3\n1,1.5,2,0.75\n2,2.5,3.125,1\n"
SEMICOLONS = CLEAN.replace(",", ";")
SAVED = {
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": '"'
    + CLEAN.replace(",", '","').replace("\n", '"\n"').replace(".", ",")[:-1],
    "byte-order mark": "\ufeff" + CLEAN,
    "title": "Run 3, left arm\n\n" + SEMICOLONS,
    "padded title": "Run 3,,,\n,,,\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "blank last rows": CLEAN + ",,,\n\n \n",
    "spaces": CLEAN.replace(",", " , "),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "index": "".join(f"{at - 1 if at else ''},{row}\n" for at, row in enumerate(CLEAN.split())),
    "savetxt": "# " + CLEAN,
    "other order": "action,joint_1,joint_0\n1e-3,-1.25,0.5\n0.75,2,1.5\n1,3.125,2.5",
    "vectors in cells": 'state,action\n"[0.5, -1.25]",1e-3\n"[1.5, 2]",0.75\n[2.5 3.125],1',
}


@pytest.mark.parametrize("way", SAVED)
def test_a_csv_as_people_save_it_gives_the_clean_values(tmp_path, way):
    put(tmp_path / "ep0.csv", SAVED[way])
    (episode,) = open_episodes(tmp_path)
    assert episode.state.tolist() == [[0.5, -1.25], [1.5, 2], [2.5, 3.125]]
    assert episode.action.tolist() == [[0.001], [0.75], [1]]


REFUSED = {
    "is not UTF-8 text": CLEAN.encode("utf-16"),
    "has 3 cells in line 4, where 4 are expected": CLEAN[:-3],
    "has 5 cells in line 3": CLEAN.replace("1.5", "1,5"),
    "has 'Total' in line 5, among the numbers of its column 'time'": CLEAN + "Total,1,2,3\n",
    "has 's' in line 2": CLEAN.replace("action\n", "action\ns,rad,rad,rad\n"),
    "like '1,5', whose comma may mark": SEMICOLONS.replace("1.5", "1,5"),
    "like '1,250', whose comma may mark": "state\taction\n1,250\t3\n900\t4\n",
    "two columns named 'joint_0'": CLEAN.replace("joint_1", "joint_0"),
    "names each of its 4 columns": CLEAN.replace("joint_1", ""),
    "has text, not numbers, in 'joint_1'": "joint_0,joint_1,joint_2,action\n1,2 rad,3,4\n",
    "its state is nan at step 1, dimension 0": CLEAN.replace("1.5", ""),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_csv_that_could_be_misread_is_refused(workspace, message):
    put(workspace.source / "ep0.csv", REFUSED[message])
    assert message in workspace.refusal()
