"""HDF5 files whose episodes lie end to end."""

from itertools import pairwise

import h5py
import numpy as np
import pytest

from robodata_pipeline import open_episodes
from robodata_pipeline.sources.hdf5 import chunks, files
from robodata_pipeline_tests.support.hdf5 import create, frames
from robodata_pipeline_tests.support.media import encode
from robodata_pipeline_tests.support.published import joined
from robodata_pipeline_tests.support.takes import TASKS, Take, read_picture, takes

TAKES, NO_TEXT = takes(3), [""] * 3  # of 9, 12 and 15 steps
INDEX = np.repeat([0, 1, 2], [9, 12, 15])
FRAMES = np.concatenate([frames(take) for take in TAKES])


def flags(*rows):
    return np.isin(np.arange(36), rows)


def write_joined(root, keys, **camera):
    with create(root / "all.h5") as file:
        file["observations"], file["actions"] = joined(TAKES, "state"), joined(TAKES, "action")
        file.update(keys)
        if camera:
            file.create_dataset("rgb", **camera)
    return root / "all.h5"


@pytest.mark.parametrize(
    "markers",
    [
        {"meta/episode_ends": [9, 21, 36]},
        {"episode_starts": [0, 9, 21]},
        {"episode_lengths": [9, 12, 15]},
        {"episode_index": INDEX, "is_first": flags(0, 9, 21), "terminals": flags(4)},
        {"terminals": flags(8), "timeouts": flags(20)},
    ],
    ids="+".join,
)
def test_every_marker_gives_the_same_episodes(tmp_path, markers):
    episodes = open_episodes(write_joined(tmp_path, markers, data=FRAMES))
    for episode, take in zip(episodes, TAKES, strict=True):
        assert np.array_equal(episode.state, take.state)
        assert np.array_equal(episode.action, take.action)
        assert [read_picture(image)[0] for image in episode.images("rgb")] == take.marks.tolist()


@pytest.mark.parametrize(
    "camera",
    [
        {"data": FRAMES, "chunks": (4, 48, 80, 3), "compression": "gzip"},
        {"data": FRAMES, "chunks": (14, 24, 80, 1), "compression": "gzip"},
        {"data": np.array([encode(frame) for frame in FRAMES])},
    ],
    ids=["short chunks", "chunks that episodes share", "JPEG"],
)
def test_each_step_is_packed_with_its_own_frame(workspace, camera):
    write_joined(workspace.source, {"episode_index": INDEX, "instruction": TASKS}, **camera)
    published = workspace.build()
    published.assert_holds(TAKES, ["top"])
    assert [row["source"] for row in published.episodes()] == [f"all.h5#{n}" for n in range(3)]
    shifted = [Take(t.number, t.state[:-1], t.state[1:], t.task, t.marks) for t in TAKES[1:]]
    settings = {"action": "next_state", "episodes": {"exclude": ["all.h5#0"]}}
    workspace.build(**settings).assert_holds(shifted, ["top"])


@pytest.mark.parametrize(
    "labels",
    [
        {"success": flags(8, 30), "task": [TASKS[number] for number in INDEX]},
        {"meta/success": [True, False, True], "meta/instructions": TASKS},
    ],
    ids=["for each row", "for each episode"],
)
def test_each_episode_has_its_own_success_and_instruction(workspace, labels):
    write_joined(workspace.source, {"episode_index": INDEX, **labels})
    workspace.build().assert_holds(TAKES[::2], [])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (
            {"episode_index": INDEX, "episode_ends": [9, 20, 36]},
            "one starts at row 20 by 'episode_ends', but not by 'episode_index'",
        ),
        (
            {"episode_index": INDEX * 0, "is_first": flags(0, 9)},
            "one starts at row 9 by 'is_first', but not by 'episode_index'",
        ),
        ({"episode_ends": [8, 20, 35]}, "ends at row 35, but the table has 36 rows"),
        ({"episode_index": INDEX, "rgb": FRAMES[1:]}, "35 rows of 'rgb', but its episodes have 36"),
    ],
)
def test_what_does_not_fit_is_refused_with_the_cause(workspace, keys, cause):
    write_joined(workspace.source, keys)
    assert cause in workspace.refusal()


def test_an_array_that_broke_off_is_refused(workspace):
    with h5py.File(write_joined(workspace.source, {"episode_index": INDEX}), "a") as file:
        file.create_dataset("rgb", FRAMES.shape, "u1", chunks=(1, 48, 80, 3))[:30] = FRAMES[:30]
    assert "declares 'rgb' but holds only a part of it" in workspace.refusal()


def test_episodes_of_several_batches_keep_their_rows(workspace):
    edges = np.cumsum([0, *np.random.default_rng(0).integers(2, 5, 300)])
    with create(workspace.source / "all.h5") as file:
        file["state"] = file["action"] = np.arange(edges[-1])[:, None] * [1.0, 2.0]
        file["episode_ends"] = edges[1:]
    found = [episode.state[:, 0].tolist() for episode in open_episodes(workspace.source)]
    assert found == [list(range(*bounds)) for bounds in pairwise(edges)]
    assert workspace.stats()["action"]["mean"][0] == pytest.approx((edges[-1] - 1) / 2)


def test_one_episodes_frames_cost_only_its_own_rows(tmp_path, monkeypatch):
    episode = open_episodes(write_joined(tmp_path, {"episode_index": INDEX}, data=FRAMES))[1]
    read = []

    def counting(found, first, stop):
        read.extend(range(first, stop))
        return chunks.read_rows(found, first, stop)

    monkeypatch.setattr(files, "read_rows", counting)
    assert len(list(episode.images("rgb"))) == 12
    assert set(read) == set(range(9, 21))
