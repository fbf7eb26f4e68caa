"""Video shards hold each step's own frame, and stock libraries read them."""

import io

import av
import h5py
import numpy as np
import pytest

from robodata_pipeline_tests.support import bags
from robodata_pipeline_tests.support.depth import distances, nearest
from robodata_pipeline_tests.support.hdf5 import write_aloha
from robodata_pipeline_tests.support.lerobot import video_path, write_v2, write_v3
from robodata_pipeline_tests.support.media import (
    TURNED,
    assert_faithful,
    decibels,
    resized,
    scenery,
    write_video,
)
from robodata_pipeline_tests.support.replay_buffer import (
    ends_of,
    joined_arrays,
    write_arrays,
    write_buffer,
)
from robodata_pipeline_tests.support.shard_builder import write_shard_builder
from robodata_pipeline_tests.support.takes import TASKS, steps_of, take, takes
from robodata_pipeline_tests.support.video_shards import assert_video_holds, stretches
from robodata_pipeline_tests.support.workspace import truncate

VIDEO = {"shards": "video"}


def write_bags(root, recorded):
    for each in recorded:
        bags.write_ros2(root / f"run_{each.number}", [*bags.arm(each)])


SOURCES = {
    "video files": (write_v2, {}),
    "shared videos": (write_v3, {}),
    "PNGs in tables": (lambda root, some: write_v2(root, some, stills="PNG"), {}),
    "JPEGs in HDF5": (
        lambda root, some: write_aloha(root, some, jpeg=True),
        {"cameras": ["cam_high", "cam_left_wrist"], "swap_red_blue": False},
    ),
    "arrays in Zarr": (write_buffer, {}),
    "shuffled JPEGs": (write_shard_builder, {}),
    "bags": (write_bags, {}),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_each_step_its_own_frame(workspace, source):
    write, settings = SOURCES[source]
    recorded = takes(state=len(bags.JOINTS), action=len(bags.JOINTS))
    write(workspace.source, recorded)
    assert_video_holds(workspace.build(**VIDEO, **settings, max_samples=30), recorded)

    (workspace.folder / "mine.py").write_text("def back(e):\n    return e.take([5, 5, 2, 7, 0])")
    published = workspace.build(**VIDEO, **settings, transforms={"python": "mine.py:back"})
    assert_video_holds(published, [steps_of(each, [5, 5, 2, 7, 0]) for each in recorded])
    assert "equal to the source" in workspace.robodata("verify", "arm", "--source")


def test_a_sample_describes_its_episode_and_has_short_closed_groups(workspace):
    write_v2(workspace.source, takes(2))
    stretch = stretches(workspace.build(**VIDEO))[1]
    assert stretch.key == "arm_000001_00000"
    assert stretch.facts["instructions"] == [TASKS[1]]
    assert stretch.steps["state"].dtype == np.float32
    with av.open(io.BytesIO(stretch.videos["cam0"])) as container:
        assert container.streams.video[0].average_rate == 10
        kinds = [frame.pict_type for frame in container.decode(video=0)]
    assert [av.video.frame.PictureType(kind).name for kind in kinds] == [*"IPPP"] * 3


def test_values_that_float32_would_round_stay_exact(workspace):
    recorded = takes(2, dtype=np.float64)
    write_buffer(workspace.source, recorded)
    assert_video_holds(workspace.build(**VIDEO), recorded)


def test_a_long_episode_is_cut_into_stretches(workspace):
    long = take(0, 2048 + 6)
    write_buffer(workspace.source, [long], cameras=("top",))
    first, second = stretches(workspace.build(**VIDEO, max_samples=100))
    assert (first.key, second.key) == ("arm_000000_00000", "arm_000000_02048")
    assert np.array_equal(second.steps["action"], long.action[2048:])
    assert first.pictures("cam0") + second.pictures("cam0") == [(m, "top") for m in long.marks]
    assert "equal to the source" in workspace.robodata("verify", "arm", "--source")


@pytest.mark.parametrize("stored_as", ["video", "arrays"])
@pytest.mark.parametrize(
    ("size", "orientation", "crop"),
    [
        (None, "stored", None),
        ([224, 224], "stored", None),
        ([101, 75], "rotate_90", None),
        (None, "flip", [11, 7, 151, 201]),
    ],
)
def test_pictures_keep_their_colours_and_geometry(workspace, stored_as, size, orientation, crop):
    image, recorded = scenery((180, 320)), take(0, 5)
    if stored_as == "video":
        write_v2(workspace.source, [recorded], cameras=("top",))
        write_video(video_path(workspace.source, 0), [image] * 5, colour=(1, 1))
    else:
        arrays = joined_arrays([recorded], (), np.uint8) | {"top": np.array([image] * 5)}
        write_arrays(workspace.source, ends_of([recorded]), arrays)
    own = {"top": {"orientation": orientation, "crop": crop}}
    (stretch,) = stretches(workspace.build(**VIDEO, image={"size": size, "cameras": own}))
    truth = TURNED[orientation](image)
    if crop:
        truth = truth[crop[0] : crop[0] + crop[2], crop[1] : crop[1] + crop[3]]
    for frame in stretch.frames("cam0"):
        assert_faithful(frame, resized(np.ascontiguousarray(truth), size) if size else truth)


def test_quality_trades_bytes_for_pixels(workspace):
    recorded, random = take(0, 4), np.random.default_rng(0)
    grainy = (scenery((96, 128)) * 0.8 + random.integers(0, 40, (4, 96, 128, 1))).astype(np.uint8)
    arrays = joined_arrays([recorded], (), np.uint8) | {"top": grainy}
    write_arrays(workspace.source, ends_of([recorded]), arrays)
    coarse, fine = (stretches(workspace.build(**VIDEO, image={"quality": q}))[0] for q in (60, 95))
    assert len(coarse.videos["cam0"]) < len(fine.videos["cam0"]) / 1.5
    losses = [decibels(stretch.frames("cam0")[0], grainy[0]) for stretch in (coarse, fine)]
    assert losses[0] + 3 < losses[1]


def test_depth_stays_lossless(workspace):
    recorded = take(0, 6)
    arrays = joined_arrays([recorded], ("top",), np.uint8) | {"range": distances(recorded)}
    write_arrays(workspace.source, ends_of([recorded]), arrays)
    settings = {"depth": "range", "depth_unit": "mm", "image": {"size": 32}}
    (stretch,) = stretches(workspace.build(**VIDEO, **settings))
    expected = [nearest(depth, (32, 32)) for depth in distances(recorded)]
    assert np.array_equal(stretch.frames("depth0", "gray16le"), expected)
    assert "equal to the source" in workspace.robodata("verify", "arm", "--source")
    arrays["range"][4] += 1
    write_arrays(workspace.source, ends_of([recorded]), arrays)
    said = workspace.robodata("verify", "arm", "--source", status=1)
    assert "frame 4 differs in depth0.mp4" in said


def test_a_camera_without_images_has_no_video(workspace):
    recorded = takes(2)
    arrays = joined_arrays(recorded, ("top", "wrist"), np.uint8)
    (wrist,) = (name for name in arrays if "wrist" in name)
    arrays[wrist][: len(recorded[0])] = 0
    write_arrays(workspace.source, ends_of(recorded), arrays)
    without, whole = stretches(workspace.build(**VIDEO))
    assert [*without.videos] == ["cam0"]
    assert without.steps["image_mask"].tolist() == [[True, False]] * len(recorded[0])
    assert whole.pictures("cam1") == [(mark, "wrist") for mark in recorded[1].marks]
    assert "equal to the source" in workspace.robodata("verify", "arm", "--source")


@pytest.mark.parametrize("stills", [None, "JPEG"])
def test_a_damaged_source_is_refused_as_for_jpeg_shards(workspace, stills):
    recorded = takes(3)
    if stills:
        write_aloha(workspace.source, recorded, jpeg=True)
        with h5py.File(workspace.source / "episode_1.hdf5", "r+") as file:
            file["observations/images/cam_high"][3, 700:] = 0
    else:
        write_v2(workspace.source, recorded)
        truncate(video_path(workspace.source, 1), by=900)
    settings = {"swap_red_blue": False}
    assert workspace.refusal(**VIDEO, **settings) == workspace.refusal(**settings)
