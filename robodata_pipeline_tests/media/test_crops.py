"""A camera's crop, and empty slots."""

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robodata_pipeline.core.cameras import Camera
from robodata_pipeline.loader import open_dataset
from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline_tests.sources.test_cameras import rows_of, write_hdf5
from robodata_pipeline_tests.support.hdf5 import write_roboset
from robodata_pipeline_tests.support.lerobot import key, video_path, write_v2
from robodata_pipeline_tests.support.media import (
    TURNED,
    assert_faithful,
    decibels,
    decode,
    encode,
    read_video,
    resized,
    scenery,
    write_video,
)
from robodata_pipeline_tests.support.rlds import read_examples, tensor
from robodata_pipeline_tests.support.shard_builder import write_shard_builder
from robodata_pipeline_tests.support.takes import picture, read_picture, take, takes

SCENE, ONE = scenery((120, 160)), take(0, 2)
CROP, PART = [9, 31, 70, 100], np.s_[9:79, 31:131]


def cropping(crop=CROP, camera="top", size=None, **settings):
    return {"size": size, "cameras": {camera: {"crop": crop, **settings}}}


def write_clip(root, **video):
    write_v2(root, [ONE], ["top"])
    write_video(video_path(root, 0), [SCENE] * 2, **video)
    return next(read_video(video_path(root, 0)))


def first_image(published):
    return decode(published.samples()[0]["cam0.jpg"])


@pytest.mark.parametrize("size", [None, (64, 64)])
@pytest.mark.parametrize("crop", [CROP, [10, 32, 70, 100]])
@pytest.mark.parametrize(
    "video", [{}, {"colour": (1, 1)}, {"colour": (1, 2)}, {"pixels": "yuv420p10le"}]
)
def test_video(workspace, video, crop, size):
    top, left, height, width = crop
    part = write_clip(workspace.source, **video)[top : top + height, left : left + width]
    packed = first_image(workspace.build(image=cropping(crop, size=size)))
    assert_faithful(packed, resized(part, size) if size else part)


@pytest.mark.parametrize("size", [None, (64, 64)])
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "array"])
def test_stills(workspace, kind, size):
    bgr = np.ascontiguousarray(SCENE[..., ::-1])
    stored = np.array([bgr] * 2) if kind == "array" else rows_of([encode(bgr, kind)] * 2)
    write_hdf5(workspace.source, ONE, top=stored)
    published = workspace.build(image=cropping(size=size, swap_red_blue=True))
    assert_faithful(first_image(published), resized(SCENE[PART], size) if size else SCENE[PART])
    assert published.manifest["image_sizes"] == [list(size or CROP[2:])]


@given(st.sampled_from(list(TURNED)), st.sampled_from(["yuv420p", "yuv444p", "rgb24"]), st.data())
def test_any_crop_of_a_turned_frame_is_exact_to_the_pixel(orientation, pixels, data):
    noise = np.random.default_rng(0).integers(0, 256, (20, 28, 1), np.uint8).repeat(3, axis=2)
    turned = TURNED[orientation](noise)
    step = data.draw(st.sampled_from([1, 2]))
    (top, bottom), (left, right) = (
        sorted(
            data.draw(st.sets(st.sampled_from(range(0, side + 1, step)), min_size=2, max_size=2))
        )
        for side in turned.shape[:2]
    )
    crop = top, left, bottom - top, right - left
    camera = Camera("top", orientation=orientation, crop=crop, frame_size=turned.shape[:2])
    frame = av.VideoFrame.from_ndarray(noise, "rgb24").reformat(format=pixels)
    with Codecs(None, 100) as codecs:
        made = decode(codecs.encode(frame, camera).content), codecs.pixels(frame, camera)
    for image in made:
        assert image.shape[:2] == crop[2:]
        assert np.abs(image.astype(int) - turned[top:bottom, left:right]).max() <= 4


def test_it_is_of_the_frame_that_a_player_shows(workspace):
    upright = np.rot90(write_clip(workspace.source, turn=(90, False)))
    packed = first_image(workspace.build(image=cropping([50, 4, 100, 60])))
    assert_faithful(packed, upright[50:150, 4:64])


def test_changing_it_decodes_that_camera_alone(workspace, monkeypatch):
    write_v2(workspace.source, takes(2))
    workspace.build(image=cropping([0, 0, 40, 40], "wrist"))
    opened, real_open = [], av.open
    monkeypatch.setattr(
        av, "open", lambda *args, **kw: opened.append(args[0]) or real_open(*args, **kw)
    )

    workspace.configure(image=cropping([0, 8, 40, 40], "wrist"))
    outcome = workspace.run_stages()
    assert sorted(opened) == [str(video_path(workspace.source, n, "wrist")) for n in (0, 1)]
    assert outcome.stats.reused and outcome.packed.written
    assert "equal to the source" in workspace.robodata("verify", "arm", "--source")

    opened.clear()
    workspace.build(image=cropping([0, 8, 40, 40], "wrist"), chunk=3)
    assert not opened


def exported_images(workspace, name):
    file = next(workspace.folder.glob("out/arm/exports/tfrecord/*.tfrecord"))
    return [tensor(example[name]) for example in read_examples(file)]


def test_exports_honour_it_and_keep_empty_slots(workspace):
    write_hdf5(workspace.source, ONE, top=np.array([SCENE] * 2))
    for settings, expected in (({}, SCENE), ({"image": cropping()}, SCENE[PART])):
        workspace.configure(cameras=[None, "top"], exports=["tfrecord"], **settings)
        workspace.export("tfrecord")
        assert np.array_equal(exported_images(workspace, "rgb_cam1"), [expected] * 2)


def test_the_lerobot_export_honours_it(workspace):
    whole = write_clip(workspace.source)
    workspace.configure(image=cropping(), exports=["lerobot"])
    workspace.export("lerobot")
    (video,) = (workspace.folder / "out/arm/exports/lerobot").glob("videos/**/*.mp4")
    assert decibels(next(read_video(video)), whole[PART]) > 30  # at the default CRF of 30


def test_jpegs_that_would_be_copied_unread(workspace):
    write_shard_builder(workspace.source, [ONE])
    sample = workspace.build(image=cropping([30, 0, 16, 32], "cam1")).samples()[0]
    assert_faithful(decode(sample["cam1.jpg"]), picture(0, "wrist")[30:46, :32])
    assert sample["cam0.jpg"] == encode(picture(ONE.marks[sample["frame"]]))


def test_robosets_export_honours_it(workspace):
    write_roboset(workspace.source / "a.h5", [take(0, 2, 8, 8)], lambda *_: np.array([SCENE] * 2))
    workspace.configure(cameras="rgb_left", image=cropping(camera="rgb_left"), exports=["tfrecord"])
    workspace.export("tfrecord")
    assert np.array_equal(exported_images(workspace, "rgb_cam0"), [SCENE[PART]] * 2)


@pytest.mark.parametrize(
    ("crop", "said"),
    [
        ([0, 80, 120, 120], "reaches outside 'observation.images.top', which is 120 pixels high"),
        ([0, 0, 100], "it should be [top, left, height, width]"),
        ([-1, 0, 10, 10], "greater than or equal to 0"),
        ([0, 0, 0, 10], "greater than or equal to 1"),
        ([0.1, 0.1, 0.8, 0.8], "valid integer"),
    ],
)
def test_mistakes(workspace, crop, said):
    write_clip(workspace.source)
    assert said in workspace.refusal(image=cropping(crop))


def test_an_episode_of_another_size_is_bad(workspace):
    for number, size in enumerate([(240, 320), (120, 160), (120, 160)]):
        write_hdf5(workspace.source, take(number, 2), top=np.array([scenery(size)] * 2))
    published = workspace.build(image=cropping(size=(64, 64)), max_bad_fraction=0.5)
    assert list(published.skipped) == [0]
    assert "is 320x240, where the camera's `crop` is meant for 160x120" in published.skipped[0]


@pytest.mark.parametrize("missing", ["empty", "omit"])
@pytest.mark.parametrize(
    "slots", [[None, "wrist"], ["wrist", None, "top"], [None, None, "top", None]]
)
def test_empty_slots(workspace, slots, missing):
    write_v2(workspace.source, [ONE])
    published = workspace.build(cameras=slots, missing_camera=missing)
    assert published.manifest["cameras"] == [slot and key(slot) for slot in slots]
    stored, loaded = published.samples()[0], next(iter(open_dataset("out/arm")))
    assert loaded["image_mask"].tolist() == [bool(slot) for slot in slots]
    for at, slot in enumerate(slots):
        if slot:
            assert read_picture(decode(stored[f"cam{at}.jpg"]))[1] == slot
            assert read_picture(loaded["images"][at])[1] == slot
        else:
            assert stored.get(f"cam{at}.jpg") == {"empty": b"", "omit": None}[missing]
            assert loaded["images"][at].shape == (48, 80, 3) and not loaded["images"][at].any()
    assert "equal to the source" in workspace.robodata("verify", "arm", "--source")


def test_a_mixture_keeps_the_slots_that_an_entry_gives(workspace):
    write_v2(workspace.source, [ONE])
    workspace.build("both")
    workspace.build("placed", cameras=[None, None, "top"])
    workspace.mix(both=1, placed=1)
    masks = {one["dataset"]: one["image_mask"].tolist() for one in open_dataset("out/mix")}
    assert masks == {"both": [True, True, False], "placed": [False, False, True]}


def test_slots_on_the_command_line(workspace):
    write_v2(workspace.source, [ONE])
    workspace.robodata("add", workspace.source, "--name", "arm", "--cameras", "null,wrist")
    workspace.run_stages()
    assert workspace.published().manifest["cameras"] == [None, key("wrist")]
    assert "or be [] for none" in workspace.refusal(cameras=[None])
    assert "twice" in workspace.refusal(cameras=["top", None, key("top")])
