"""Every array of images is a camera, or is named with the reason."""

import base64

import h5py
import numpy as np
import pyarrow as pa
import pytest

from robodata_pipeline.loader import open_dataset
from robodata_pipeline_tests.support.hdf5 import create, frames
from robodata_pipeline_tests.support.lerobot import (
    edit_json,
    key,
    table_of,
    table_path,
    video_path,
    write_table,
    write_v2,
)
from robodata_pipeline_tests.support.media import (
    assert_faithful,
    decode,
    encode,
    noisy,
    resized,
    scenery,
    write_video,
)
from robodata_pipeline_tests.support.rlds import read_examples, tensor
from robodata_pipeline_tests.support.takes import take, takes

ONE = take(0, 6)
RGB = frames(ONE)
RGBA = np.concatenate([RGB, np.full((*RGB.shape[:3], 1), 255, np.uint8)], axis=3)
STORED = {
    "uint8": RGB,
    "0 to 1": (RGB / 255).astype(np.float32),
    "-1 to 1": RGB / 127.5 - 1,
    "0 to 255": RGB.astype(np.float32),
    "int64": RGB.astype(np.int64),
    "16 bits": RGB.astype(np.uint16) * 257,
    "channels first": RGB.transpose(0, 3, 1, 2),
    "alpha": RGBA,
    "alpha first, 0 to 1": RGBA.transpose(0, 3, 1, 2) / 255,
    "a batch of one": RGB[:, None],
}
JPEGS = [encode(frame) for frame in RGB]


def write_hdf5(root, one=ONE, **arrays):
    with create(root / f"episode_{one.number}.h5") as file:
        file.update({"state": one.state, "action": one.action, **arrays})


def rows_of(contents):
    """Each as an array of bytes of its own length."""
    rows = np.empty(len(contents), h5py.vlen_dtype(np.uint8))
    for at, content in enumerate(contents):
        rows[at] = np.frombuffer(content, np.uint8)
    return rows


def write_columns(root, **arrays):
    write_v2(root, [ONE], [])
    columns = {}
    for name, array in arrays.items():
        column = pa.array(array.ravel())
        for side in array.shape[:0:-1]:
            column = pa.ListArray.from_arrays(np.arange(0, len(column) + 1, side), column)
        columns[name] = column
    write_table(table_path(root, 0), table_of(ONE, **columns))


def holds(published, cameras=("top",)):
    published.assert_holds([ONE], cameras, tasks=list(published.manifest["tasks"].values()))


@pytest.mark.parametrize("write", [write_hdf5, write_columns])
@pytest.mark.parametrize("kind", STORED)
def test_any_type_range_and_axis_order(workspace, write, kind):
    write(workspace.source, front=STORED[kind])
    holds(workspace.build())


def test_flat_rows_take_their_declared_shape(workspace):
    write_columns(workspace.source, front=RGB.reshape(len(RGB), -1))
    feature = {"front": {"dtype": "uint8", "shape": RGB.shape[1:]}}
    edit_json(workspace.source / "meta/info.json", lambda info: info["features"].update(feature))
    holds(workspace.build())


def test_flat_rows_without_a_shape_are_named(workspace):
    write_columns(workspace.source, front=RGB.reshape(len(RGB), -1))
    assert "11,520 numbers a row" in workspace.build().manifest["left_out_cameras"]["front"]


def test_a_dark_frame_keeps_the_range_of_its_episode(workspace):
    stored = np.full((6, 48, 80, 3), 1.0)
    stored[4] = 200
    write_hdf5(workspace.source, front=stored)
    samples = workspace.build(shuffle=False).samples()
    assert [decode(sample["cam0.jpg"]).max() for sample in samples] == [1, 1, 1, 1, 200, 1]


@pytest.mark.parametrize("stored", [RGB[..., 0], RGB[..., :1], RGB[:, None, ..., 0] / 255])
def test_grey(workspace, stored):
    write_hdf5(workspace.source, grey=stored)
    packed = decode(workspace.build(shuffle=False).samples()[3]["cam0.jpg"])
    assert_faithful(packed, RGB[3, ..., :1].repeat(3, axis=2))


UNFIT = {
    "aligned": (RGB[..., :1].astype(np.uint16) * 9, "like depth"),
    "distance": (RGB[..., 0] / 50, "like depth"),
    "table_segmentation": (RGB, "a segmentation"),
    "flow": (RGB[..., :2] / 9, "no image of 1, 3 or 4 channels"),
    "views": (np.stack([RGB, RGB], axis=1), "no image of 1, 3 or 4 channels"),
    "standardised": (RGB / 57 - 2.1, "none of the ranges"),
    "centred": ((RGB - RGB.mean((1, 2), keepdims=True)) / 255, "mean taken off"),
    "normal": (RGB / 127.5 - 1, "surface normals"),
}
ONLY_IN_HDF5 = {
    "goal": (RGB[0], "a single image"),
    "blob": (RGB.reshape(len(RGB), -1), "flat rows"),
    "png": (np.array([encode(np.ones((48, 80), np.uint16), "PNG")] * 6), "holds depth"),
    "flat": (RGB.reshape(len(RGB), -1) / 255, "flat rows"),
    "goal_first": (RGB[0].transpose(2, 0, 1), "not a row for each step"),
    "goal_floats": (RGB[0] / 255, "not a row for each step"),
    "time_last": (RGB.transpose(1, 2, 3, 0), "not a row for each step"),
    "raw": (rows_of([frame.tobytes() for frame in RGB]), "no known encoding"),
    "text": (np.array([*map(base64.b64encode, JPEGS)]), "base64"),
    "paths": (np.array([b"top/%d.png" % step for step in range(6)]), "paths of images"),
    "joined": (np.frombuffer(b"".join(JPEGS), np.uint8), "not one in each row"),
    "film": (np.void(b"\0\0\0 ftypisom" + bytes(99)), "video file"),
    "fields": (np.array([(one,) for one in RGB], [("rgb", "u1", RGB.shape[1:])]), "field 'rgb'"),
    "linked": (h5py.ExternalLink("other.h5", "rgb"), "link to another file"),
}


@pytest.mark.parametrize(
    ("write", "unfit"),
    [(write_hdf5, UNFIT | ONLY_IN_HDF5), (write_columns, UNFIT)],
    ids=["hdf5", "parquet"],
)
def test_what_is_no_camera_is_named(workspace, write, unfit):
    write(workspace.source, front=RGB, **{name: array for name, (array, _) in unfit.items()})
    shown, published = workspace.robodata("add", "source"), workspace.build()
    holds(published)
    assert published.manifest["left_out_cameras"].keys() == unfit.keys()
    for name, (_, reason) in unfit.items():
        for lines in (shown.splitlines(), published.manifest["warnings"]):
            assert any(f"'{name}'" in line and reason in line for line in lines)
    chosen = workspace.build(cameras=["table_segmentation"]).manifest
    assert chosen["left_out_cameras"]["front"] == "is not among `cameras`"


def test_series_of_images_are_named_once(workspace):
    by_key = {f"top/{step}": np.frombuffer(jpeg, np.uint8) for step, jpeg in enumerate(JPEGS)}
    write_hdf5(workspace.source, **by_key, **{"obs/side/rgb": RGB})
    write_video(workspace.source / "videos/side/episode_0.mp4", RGB)
    for name in ("0.jpg", "1.jpg", "plot.jpg"):
        (workspace.source / name).write_bytes(JPEGS[0])
    published = workspace.build(cameras=["side"])
    holds(published)
    assert {*published.manifest["left_out_cameras"]} == {
        "top/*",
        "*.jpg",
        "videos/side/episode_*.mp4",
    }


def test_a_camera_of_a_few_episodes_is_named(workspace):
    for number in range(32):
        write_hdf5(workspace.source, take(number, 6), **{"wrist": RGB} if number == 31 else {})
    assert "episode_31.h5" in workspace.build().manifest["left_out_cameras"]["wrist"]
    assert workspace.build(cameras=["wrist"], episodes={"include": [31]}).manifest["samples"] == 6


def test_bitmaps_and_array_types_are_cameras(workspace):
    write_hdf5(workspace.source, front=rows_of([encode(frame, "BMP") for frame in RGB]))
    with h5py.File(workspace.source / "episode_0.h5", "a") as file:
        file.create_dataset("wrist", (6,), np.dtype(("u1", RGB.shape[1:])))[...] = frames(
            ONE, "wrist"
        )
    holds(workspace.build(), ["top", "wrist"])


@pytest.mark.parametrize(
    ("store", "level"),
    [
        (lambda pixels: pixels / 127.5 - 1, 125),
        (lambda pixels: pixels.astype(np.float32), 5),
        (lambda pixels: pixels.astype(np.uint16) * 257, 4),
    ],
    ids=["-1 to 1", "0 to 255", "16 bits"],
)
def test_a_dull_episode_keeps_the_range_of_its_camera(workspace, store, level):
    write_hdf5(workspace.source, front=store(np.full_like(RGB, level)))
    write_hdf5(workspace.source, take(1, 6), front=store(RGB))
    assert decode(workspace.build(shuffle=False).samples()[0]["cam0.jpg"]).max() == level


@pytest.mark.parametrize(
    ("usual", "odd"), [(RGB / 255, RGB / 1), (RGB / 1, RGB / 255), (RGB / 127.5 - 1, RGB / 255)]
)
def test_an_episode_in_another_range_is_bad(workspace, usual, odd):
    for number, stored in enumerate([odd, usual, usual]):
        write_hdf5(workspace.source, take(number, 6), front=stored)
    skipped = workspace.build(max_bad_fraction=0.4).skipped
    assert list(skipped) == [0] and "in the other episodes" in skipped[0]


def test_a_dull_table_keeps_the_range_of_its_camera(workspace):
    recorded = [take(number, 6) for number in range(2)]
    write_v2(workspace.source, recorded, cameras=())
    for one, pixels in zip(recorded, [np.full_like(RGB, 125), RGB], strict=True):
        column = (pixels / 127.5 - 1).tolist()
        write_table(table_path(workspace.source, one.number), table_of(one, front=column))
    assert decode(workspace.build(shuffle=False).samples()[0]["cam0.jpg"]).max() == 125


def test_depth_in_lerobot_is_known_by_its_type(workspace):
    write_v2(workspace.source, [ONE], ["top", "side"])
    write_video(video_path(workspace.source, 0, "side"), RGB, "hevc", pixels="gray12le")
    aligned = [{"bytes": encode(np.ones((48, 80), np.uint16), "PNG"), "path": ""}] * len(ONE)
    write_table(table_path(workspace.source, 0), table_of(ONE, aligned=aligned))
    assert "holds depth, which JPEG cannot: choose the others" in workspace.refusal()
    edit_json(
        workspace.source / "meta/info.json",
        lambda i: i["features"][key("side")].update(shape=[48, 80, 1]),
    )
    published = workspace.build()
    holds(published)
    assert list(published.manifest["left_out_cameras"]) == [key("side"), "aligned"]


def test_a_camera_named_gripper_is_second(workspace):
    write_hdf5(workspace.source, gripper=frames(ONE, "wrist"), static=RGB)
    holds(workspace.build(), ["top", "wrist"])


def test_a_black_placeholder_is_no_image(workspace):
    write_v2(workspace.source, takes(2))
    write_video(video_path(workspace.source, 1, "wrist"), [np.zeros((48, 80, 3), np.uint8)] * 12)
    for include in ([0, 1], [1]):
        for sample in open_dataset(workspace.build(episodes={"include": include}).folder):
            assert sample["image_mask"].tolist() == [True, "_000000_" in sample["__key__"]]
            assert sample["images"].shape == (2, 48, 80, 3)
    workspace.robodata("verify", "arm", "--source")


SCENE = scenery((96, 160))


@pytest.mark.parametrize("size", [None, (80, 80)])
@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_a_video_is_turned_as_a_player_turns_it(workspace, degrees, mirror, size):
    write_v2(workspace.source, [ONE], ["top"])
    write_video(video_path(workspace.source, 0), [SCENE] * 6, turn=(degrees, mirror))
    shown = np.rot90(SCENE, degrees // 90)[:, :: -1 if mirror else 1]
    packed = decode(workspace.build(image={"size": size}).samples()[0]["cam0.jpg"])
    assert_faithful(packed, resized(shown, size) if size else shown)
    assert_faithful(decode(workspace.build(orientation="stored").samples()[0]["cam0.jpg"]), SCENE)


@pytest.mark.parametrize("stills", [None, "JPEG"])
def test_one_cameras_colours_and_orientation(workspace, stills):
    write_v2(workspace.source, [ONE], stills=stills)
    workspace.build()
    own = {"Wrist": {"orientation": "rotate_90", "swap_red_blue": True}}
    workspace.configure(image={"cameras": own}, exports=["tfrecord"], shuffle=False)
    entries = len([*workspace.folder.glob(".robodata/cache/entries/*/*")])
    workspace.robodata("build")
    assert len([*workspace.folder.glob(".robodata/cache/entries/*/*")]) == entries + 1

    sample, right = workspace.published().samples()[3], np.rot90(frames(ONE, "wrist")[3], -1)
    exported = [*read_examples(next(workspace.folder.glob("out/arm/exports/*/*.tfrecord")))][3]
    for found in (decode(sample["cam1.jpg"]), tensor(exported["rgb_cam1"])):
        assert np.median(np.abs(found.astype(int) - right[..., ::-1])) <= 3
        assert np.mean(np.abs(found.astype(int) - right[..., ::-1]) > 60) < 0.02
    assert np.median(np.abs(decode(sample["cam0.jpg"]).astype(int) - RGB[3])) <= 3
    assert "Its cameras are" in workspace.refusal(image={"cameras": {"rear": {}}})


def test_a_colour_space_that_cannot_be_converted(workspace):
    write_v2(workspace.source, [ONE], ["top"])
    write_video(
        video_path(workspace.source, 0), RGB, options={"x264-params": "colormatrix=bt2020c"}
    )
    message = workspace.refusal()
    assert "BT.2020 constant luminance" in message and "encode it again" in message


@pytest.mark.parametrize("size", [None, 60])
def test_a_jpeg_is_read_to_its_end(workspace, size):
    jpeg = encode(scenery((240, 320)))
    write_hdf5(workspace.source, front=np.array([jpeg[:-2] + bytes(40) + jpeg[-2:]] * 6))
    assert workspace.build(image={"size": size}).manifest["samples"] == 6
    with h5py.File(workspace.source / "episode_0.h5", "a") as file:
        file["front"][4] = noisy(jpeg)
    assert "step 4 in episode_0.h5 is truncated or undecodable" in workspace.refusal(
        image={"size": size}
    )
