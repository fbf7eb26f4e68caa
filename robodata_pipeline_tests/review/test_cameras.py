import numpy as np
import pytest
from PIL import Image, ImageFilter

from benchmarks.inputs import camera_frames
from robodata_pipeline_tests.review.test_measures import flag, kinds, listed
from robodata_pipeline_tests.support.demos import demo
from robodata_pipeline_tests.support.lerobot import FPS, video_path, write_v2
from robodata_pipeline_tests.support.media import write_video

STEPS = 56


def blurred(frames, radius=3):
    blur = ImageFilter.GaussianBlur(radius)
    return [np.asarray(Image.fromarray(frame).filter(blur)) for frame in frames]


@pytest.mark.parametrize(
    "video",
    [{"options": {"crf": "26", "preset": "veryfast"}}, {"codec": "libsvtav1"}],
    ids=["h264", "av1"],
)
def test_faulty_stretches_are_found_with_their_steps(workspace, video):
    write_v2(workspace.source, [demo(number, STEPS) for number in range(9)], ["top"])
    clips = [list(camera_frames(STEPS, (96, 128), seed)) for seed in range(9)]
    clips[0][8:] = [clips[0][8]] * 48
    clips[1][20:32] = [clips[1][20]] * 12
    dark = np.random.default_rng(0).integers(0, 8, (STEPS, 96, 128, 3), np.uint8)
    clips[2][5:6], clips[2][30:40] = dark[5:6], dark[30:40]
    clips[3][10:25] = blurred(clips[3][10:25])
    clips[4] = blurred(clips[4])
    for number, clip in enumerate(clips):
        write_video(video_path(workspace.source, number), clip, fps=FPS, **video)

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


def test_a_scene_that_rests_with_the_robot_is_not_frozen(workspace):
    recorded = [demo(number, 40, wait=15) for number in range(3)]
    recorded[0].marks[:12] = 0
    recorded[1].marks[25:37] = 0
    write_v2(workspace.source, recorded, ["top"])
    assert kinds(listed(workspace)) == {1: {"frozen"}}
