"""A live frame becomes what training saw."""

import shutil

import numpy as np
import pytest

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.format.manifest import Manifest
from robodata_pipeline.loader import open_dataset
from robodata_pipeline.normalize import Normalizer
from robodata_pipeline_tests.format.test_stored import STORED
from robodata_pipeline_tests.media.test_crops import CROP, ONE, SCENE, cropping, write_clip
from robodata_pipeline_tests.sources.test_cameras import rows_of, write_hdf5
from robodata_pipeline_tests.support.depth import distances, packed_depth
from robodata_pipeline_tests.support.hdf5 import frames, write_libero
from robodata_pipeline_tests.support.lerobot import edit_json, key
from robodata_pipeline_tests.support.media import TURNED, decode, encode, read_video, scenery
from robodata_pipeline_tests.support.takes import picture, take


def prepare(frame, *camera):
    return Normalizer.from_manifest("out/arm").prepare_image(frame, *camera)


def loaded(camera=0, **options):
    return next(iter(open_dataset("out/arm", shuffle=False, **options)))["images"][camera]


def assert_close(prepared, packed):
    assert (prepared.shape, prepared.dtype) == (packed.shape, np.uint8)
    assert np.abs(prepared.astype(int) - packed).mean() <= 3


@pytest.mark.parametrize("orientation", TURNED)
@pytest.mark.parametrize("size", [None, (96, 96)])
def test_video_that_was_turned_and_cropped(workspace, orientation, size):
    frame = write_clip(workspace.source)
    workspace.build(image=cropping([8, 12, 70, 100], size=size, orientation=orientation))
    assert_close(prepare(frame), loaded())
    assert_close(prepare(frame, key("top")), loaded())


@pytest.mark.parametrize("quality", [20, 90])
def test_raw_frames_come_out_equal_whatever_the_quality(workspace, quality):
    noise = np.random.default_rng(0).integers(0, 256, (2, 120, 160, 3), np.uint8)
    write_hdf5(workspace.source, ONE, top=noise)
    workspace.build(
        cameras=[None, "top"], shuffle=False, image=cropping(size=64) | {"quality": quality}
    )
    assert np.array_equal(prepare(noise[0], 1), loaded(1))
    smaller = open_dataset("out/arm", image_size=32).normalizer.prepare_image(noise[0], 1)
    assert np.array_equal(smaller, loaded(1, image_size=32))


def test_jpegs_that_were_copied_are_not_imitated(workspace):
    jpeg = encode(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
    write_hdf5(workspace.source, ONE, top=rows_of([jpeg] * 2))
    workspace.build()
    assert_close(prepare(decode(jpeg)), loaded())


def test_it_takes_true_colours_whatever_order_the_source_stored(workspace):
    write_hdf5(workspace.source, ONE, top=np.array([SCENE[..., ::-1]] * 2))
    workspace.build(swap_red_blue=True)
    assert_close(prepare(SCENE), loaded())


def test_a_simulators_frame_is_flipped_like_its_recordings(workspace):
    write_libero(workspace.source / "a.hdf5", [one := take(0, 2, 8)])
    workspace.build(shuffle=False)
    assert_close(prepare(frames(one)[0, ::-1]), loaded())


@pytest.mark.parametrize("crop", [None, CROP])
def test_a_camera_at_another_resolution(workspace, crop):
    write_clip(workspace.source)
    workspace.build(image=cropping(crop))
    assert_close(prepare(scenery((480, 640))), loaded())


def test_depth(workspace):
    depth = distances(ONE, (120, 160))
    write_hdf5(workspace.source, ONE, top=np.array([SCENE] * 2), top_depth=depth)
    published = workspace.build(depth="top_depth", depth_unit="mm", image=cropping(size=64))
    normalizer = Normalizer.from_manifest("out/arm")
    for frame in (depth[0], np.where(depth[0], depth[0], np.nan)):
        assert np.array_equal(normalizer.prepare_depth(frame), packed_depth(published)[0])
    with pytest.raises(ValueError, match="in millimetres"):
        normalizer.prepare_depth(np.full((120, 160), 0.8))


@pytest.mark.parametrize(
    ("frame", "camera", "said"),
    [
        (SCENE / 255, 1, r"RGB uint8\[height, width, 3\], not float64"),
        (SCENE.transpose(2, 0, 1), 1, r"not uint8\[3, 120, 160\]"),
        (SCENE[:, :120], 1, "cropped from frames of 160x120, and this one is 120x120"),
        (SCENE, 0, "has no camera 0. It has: {1: 'top'}"),
        (SCENE, "wrist", "has no camera 'wrist'"),
    ],
)
def test_mistakes(workspace, frame, camera, said):
    write_hdf5(workspace.source, ONE, top=np.array([SCENE] * 2))
    workspace.build(cameras=[None, "top"], image=cropping())
    with pytest.raises(ValueError, match=said):
        prepare(frame, camera)


def test_a_stored_version(workspace):
    shutil.copytree(STORED / "format-1", workspace.folder / "out")
    assert_close(prepare(picture(0)), loaded())
    with pytest.raises(RobodataError, match="which way up"):
        Normalizer.from_manifest("out/demos").prepare_image(picture(0))


def test_a_manifest_that_has_only_settings_to_go_by(workspace):
    frame = write_clip(workspace.source)

    def build(**settings):
        workspace.build(**settings)
        edit_json(workspace.folder / "out/arm/manifest.json", lambda m: m.pop("image_preparation"))

    turned = {"orientation": "rotate_90"}
    for settings in (turned, {"image": {"size": 64, "cameras": {key("top"): turned}}}):
        build(**settings)
        assert_close(prepare(frame), loaded())
    build(image={"cameras": {"top": turned}})
    with pytest.raises(RobodataError, match="Build it again"):
        prepare(frame)


def test_a_shard_builders_own_key_named_depth_is_not_taken_for_depth(tmp_path):
    shutil.copy(STORED / "format-1/arm/manifest.json", tmp_path)
    edit_json(tmp_path / "manifest.json", lambda manifest: manifest.update(depth=False))
    assert Manifest.load(tmp_path).depth == []


@pytest.mark.parametrize(("size", "crop"), [(None, None), (224, None), (224, [1, 81, 478, 478])])
@pytest.mark.parametrize(("name", "episode"), [("cr5-v21-av1", 0), ("g1-v21", 29)])
def test_real_footage(workspace, real_data, name, episode, size, crop):
    video = sorted((real_data / name).glob(f"videos/*/*/episode_{episode:06d}.mp4"))[0]
    camera = video.parent.name
    workspace.build(
        path=real_data / name,
        episodes={"include": [episode]},
        cameras=[camera],
        image=cropping(crop, camera, size),
        shuffle=False,
    )
    dataset, normalizer = (
        open_dataset("out/arm", shuffle=False),
        Normalizer.from_manifest("out/arm"),
    )
    for step, (frame, sample) in enumerate(zip(read_video(video), dataset, strict=True)):
        if step % 20 == 0:
            assert_close(normalizer.prepare_image(frame), sample["images"][0])
