import numpy as np
import pytest
from PIL import Image, ImageFilter

from benchmarks.inputs import camera_frames
from robodata_pipeline_tests.review.test_measures import flag, kinds, listed
from robodata_pipeline_tests.support.demos import demo
from robodata_pipeline_tests.support.lerobot import (
    FPS,
    key,
    table_of,
    table_path,
    video_path,
    write_table,
    write_v2,
)
from robodata_pipeline_tests.support.media import encode, write_video

STEPS = 56


def blurred(frames, radius=3):
    blur = ImageFilter.GaussianBlur(radius)
    return [np.asarray(Image.fromarray(frame).filter(blur)) for frame in frames]


def write_clips(root, clips, storage):
    """Stores a clip for each episode as video with these options, or as stills of this format."""
    recorded = [demo(number, STEPS) for number in range(len(clips))]
    write_v2(root, recorded, ["top"], stills="JPEG" if isinstance(storage, str) else None)
    for take, clip in zip(recorded, clips, strict=True):
        if isinstance(storage, str):
            images = [{"bytes": encode(frame, storage), "path": "x"} for frame in clip]
            write_table(table_path(root, take.number), table_of(take, **{key("top"): images}))
        else:
            write_video(video_path(root, take.number), clip, fps=FPS, **storage)


H264 = {"options": {"crf": "26", "preset": "veryfast"}}
STORAGES = pytest.mark.parametrize(
    "storage", [H264, {"codec": "libsvtav1"}, "JPEG", "PNG"], ids=["h264", "av1", "jpeg", "png"]
)


@STORAGES
def test_faulty_stretches_are_found_with_their_steps(workspace, storage):
    clips = [list(camera_frames(STEPS, (96, 128), seed)) for seed in range(9)]
    clips[0][8:] = [clips[0][8]] * 48
    clips[1][20:32] = [clips[1][20]] * 12
    dark = np.random.default_rng(0).integers(0, 8, (STEPS, 96, 128, 3), np.uint8)
    clips[2][5:6], clips[2][30:40] = dark[5:6], dark[30:40]
    clips[3][10:25] = blurred(clips[3][10:25])
    clips[4] = blurred(clips[4])
    write_clips(workspace.source, clips, storage)

    rows = listed(workspace)
    assert kinds(rows) == dict(
        enumerate({kind} for kind in ("frozen", "frozen", "black", "blurred", "blurred"))
    )

    def stretches(number):
        return sorted((one["start"], one["stop"]) for one in rows[number]["flags"])

    assert stretches(0) == [pytest.approx((8, 56), abs=1)]
    assert stretches(1) == [pytest.approx((20, 32), abs=1)]
    assert stretches(2) == [(5, 6), (30, 40)] and rows[2]["black"] == 11
    assert stretches(3) == [(10, 25)] and rows[3]["blurred"] == 15
    assert rows[4]["blurred"] == STEPS and rows[5]["frozen"] == 0
    assert flag(rows[0], "frozen")["camera"] == "observation.images.top"
    assert "top' is frozen in 2 of 9 episodes: 0, 1" in str(workspace.build().manifest["warnings"])
    assert listed(workspace, image={"size": 24, "quality": 20}) == rows


@STORAGES
def test_a_camera_in_which_only_something_small_moves_is_not_frozen(workspace, storage):
    clips = np.tile(next(camera_frames(1, (240, 320))), (3, STEPS, 1, 1, 1))
    for step in range(STEPS):
        clips[[0, 2], step, 100:104, 50 + step : 54 + step] = 255
        clips[1, step, 100:106, 50 + step // 3 : 56 + step // 3] //= 2
    clips[2, 20:35] = clips[2, 20]
    write_clips(workspace.source, clips, storage)
    assert kinds(listed(workspace, image={"size": 64})) == {2: {"frozen"}}


def test_a_scene_that_rests_with_the_robot_is_not_frozen(workspace):
    recorded = [demo(number, 40, wait=15) for number in range(3)]
    recorded[0].marks[:12] = 0
    recorded[1].marks[25:37] = 0
    write_v2(workspace.source, recorded, ["top"])
    assert kinds(listed(workspace)) == {1: {"frozen"}}
