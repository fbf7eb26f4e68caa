"""Depth reaches the shards as exact millimetres, from every format."""

import io
import json
import zlib

import av
import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from robodata_pipeline.media.depth import fit_depth, in_colour
from robodata_pipeline_tests.sources.test_cameras import rows_of, write_columns, write_hdf5
from robodata_pipeline_tests.sources.test_user_format import READER, as_dict, save, write_reader
from robodata_pipeline_tests.support.depth import distances, nearest, packed_depth, write_grey_video
from robodata_pipeline_tests.support.hdf5 import frames, write_droid, write_libero
from robodata_pipeline_tests.support.lerobot import (
    edit_json,
    key,
    table_of,
    table_path,
    video_path,
    write_table,
    write_v2,
)
from robodata_pipeline_tests.support.media import encode
from robodata_pipeline_tests.support.rlds import leaf, write_rlds
from robodata_pipeline_tests.support.takes import take

ONE = take(0, 6)
RGB, DEPTH = frames(ONE), distances(ONE)
METRES = (DEPTH / 1000).astype(np.float32)
CODES = {"video.depth_min": 0.01, "video.depth_max": 10, "video.shift": 3.5, "video.use_log": True}


def declare(root, name, dtype, **info):
    feature = {"dtype": dtype, "shape": [48, 80, 1], "info": {"is_depth_map": True, **info}}
    edit_json(root / "meta/info.json", lambda one: one["features"].update({key(name): feature}))


def write_images(root, depth=DEPTH, unit="mm"):
    write_v2(root, [ONE], ["top"])
    column = [{"bytes": encode(frame, "PNG"), "path": ""} for frame in depth]
    write_table(table_path(root, 0), table_of(ONE, **{key("top_depth"): column}))
    declare(root, "top_depth", "image", depth_unit=unit)


def with_holes_as(value):
    return np.where(DEPTH == 0, value, METRES)


@pytest.mark.parametrize("write", [write_hdf5, write_columns])
@pytest.mark.parametrize(
    ("stored", "unit"),
    [
        (DEPTH, "mm"),
        (DEPTH[..., None].astype(np.int32), "MM"),
        (DEPTH[:, None].astype(np.float32), "mm"),
        (METRES, "m"),
        (DEPTH / 10, "cm"),
        (DEPTH.astype(np.uint32) * 4, 0.00025),
        *((with_holes_as(hole), "m") for hole in (np.nan, np.inf, -1, 65.6)),
    ],
)
def test_arrays(workspace, write, stored, unit):
    write(workspace.source, top=RGB, aligned_depth_to_color=stored)
    published = workspace.build(depth="aligned_depth_to_color", depth_unit=unit)
    assert np.array_equal(packed_depth(published), DEPTH)
    published.assert_holds([ONE], ["top"], tasks=list(published.manifest["tasks"].values()))


@pytest.mark.parametrize(
    ("stored", "unit"),
    [
        (DEPTH.astype(">u2"), "mm"),
        (rows_of([encode(frame, "PNG") for frame in DEPTH]), "mm"),
        (rows_of([encode(frame, "TIFF") for frame in METRES]), "m"),
    ],
)
def test_hdf5_without_colour(workspace, stored, unit):
    write_hdf5(workspace.source, top=RGB, range=stored)
    published = workspace.build(cameras=[], depth="range", depth_unit=unit)
    assert np.array_equal(packed_depth(published), DEPTH)
    assert "cam0.jpg" not in published.samples()[0]


RLDS = {
    "16-bit PNG": (leaf("image", "uint16", 48, 80, 1), [encode(d, "PNG") for d in DEPTH], "mm"),
    "floats in a PNG": (
        leaf("image", "float32", 48, 80, 1),
        [encode(frame[..., None].view(np.uint8), "PNG") for frame in METRES],
        "m",
    ),
    "tensor": (
        leaf("tensor", "float32", 48, 80, encoding="zlib"),
        [zlib.compress(frame.tobytes()) for frame in METRES],
        "m",
    ),
}


@pytest.mark.parametrize("kind", RLDS)
def test_rlds(workspace, kind):
    declared, values, unit = RLDS[kind]
    one = take(0, 6, 3, 4)
    one.action[:, -1] = 1
    extra = {"steps/observation/depth": values}
    write_rlds(workspace.source, {"train": [[one]]}, lambda _: extra, {"depth": declared})
    published = workspace.build(action=["move", "grip"], depth=["depth"], depth_unit=unit)
    assert np.array_equal(packed_depth(published), DEPTH)


def test_a_reader_of_the_users_own(workspace):
    given = {"top/rgb": RGB, "top/depth": METRES, "range": [*map(Image.fromarray, METRES)]}
    save(workspace, "take.pkl", as_dict(ONE, frames=given))
    write_reader(workspace, "return pickle.loads(path.read_bytes())")
    published = workspace.build(**READER, depth=["top", "range"], depth_unit="m")
    assert published.manifest["cameras"] == ["top/rgb"]
    assert all(np.array_equal(packed_depth(published, number), DEPTH) for number in (0, 1))


def test_members_manifest_and_missing_slots(workspace):
    write_hdf5(workspace.source, top=RGB, top_depth=DEPTH, wrist_depth=METRES[:, :24, :40])
    settings = {"depth": ["wrist_depth", "top_depth"], "depth_unit": "mm"}
    settings["image"] = {"cameras": {"wrist_depth": {"depth_unit": "m"}}}
    published = workspace.build(**settings)
    stored = [name for name in published.samples()[0] if "." in name]
    assert stored == ["cam0.jpg", "cam1.jpg", "depth0.png", "depth1.png", "meta.npz", "task.txt"]
    manifest = published.manifest
    assert (manifest["cameras"], manifest["depth"]) == (["top"], settings["depth"])
    assert manifest["depth_sizes"] == [[24, 40], [48, 80]]
    assert not manifest["left_out_cameras"] and not any("depth" in w for w in manifest["warnings"])

    published = workspace.build(**settings, missing_camera="omit")
    assert "cam1.jpg" not in published.samples()[0]
    assert np.array_equal(packed_depth(published, 0), DEPTH[:, :24, :40])
    assert np.array_equal(packed_depth(published, 1), DEPTH)


@pytest.mark.parametrize("is_log", [True, False])
def test_lerobot_video_codes(workspace, is_log):
    write_v2(workspace.source, [ONE], ["top"])
    codes = np.arange(DEPTH.size, dtype=np.uint16).reshape(DEPTH.shape) % 4096
    write_grey_video(video_path(workspace.source, 0, "top_depth"), codes)
    declare(workspace.source, "top_depth", "video", **CODES | {"video.use_log": is_log})
    share = codes / 4095
    metres = 3.51 ** (1 - share) * 13.5**share - 3.5 if is_log else 0.01 + 9.99 * share
    packed = packed_depth(workspace.build(depth="top_depth"))
    assert np.abs(packed - 1000 * metres)[codes > 0].max() <= 0.5 + 1e-6
    assert not packed[codes == 0].any()

    declare(workspace.source, "top_depth", "video", **CODES | {"video.depth_max": None})
    assert "video.depth_max" in workspace.refusal(depth="top_depth")
    assert workspace.build().manifest["cameras"] == [key("top")]


def test_lerobot_video_of_plain_values(workspace):
    write_v2(workspace.source, [ONE], ["top"])
    write_grey_video(video_path(workspace.source, 0, "top_depth"), DEPTH % 4096)
    declare(workspace.source, "top_depth", "video")
    assert "Set `depth_unit`" in workspace.refusal(depth="top_depth")
    packed = packed_depth(workspace.build(depth="top_depth", depth_unit="mm"))
    assert np.array_equal(packed, DEPTH % 4096)


def test_a_picture_of_depth_is_refused(workspace):
    write_v2(workspace.source, [ONE], ["top", "side"])
    declare(workspace.source, "side", "video", depth_unit="mm")
    assert "is yuv420p, where depth has one channel" in workspace.refusal(depth="side")


def test_a_pool(workspace):
    for name, depth in (("a", DEPTH), ("b", DEPTH[::-1])):
        write_images(workspace.source / name, depth)
    chosen = [{"dataset": name, "episode_index": 0} for name in "ab"]
    (workspace.folder / "index.json").write_text(json.dumps({"episodes": chosen}))
    published = workspace.build(index="index.json", depth="top_depth")
    assert np.array_equal(packed_depth(published), np.r_[DEPTH, DEPTH[::-1]])
    declare(workspace.source / "b", "top_depth", "image", depth_unit="m")
    assert "different units" in workspace.refusal(index="index.json", depth="top_depth")


def test_it_is_turned_cropped_and_scaled_like_its_camera(workspace):
    small = DEPTH[:, ::2, ::2]
    arrays = {"top_rgb": RGB, "wrist_rgb": RGB, "top_depth": DEPTH, "wrist_depth": small}
    write_hdf5(workspace.source, **arrays)
    own = {
        "top_rgb": {"crop": [3, 5, 61, 40], "orientation": "rotate_90"},
        "wrist_rgb": {"crop": [8, 20, 40, 40]},
    }
    settings = {"depth": ["top_depth", "wrist_depth"], "depth_unit": "mm"}
    published = workspace.build(**settings, image={"size": [32, 32], "cameras": own})
    turned = np.rot90(DEPTH, -1, (1, 2))[:, 3:64, 5:45]
    assert np.array_equal(packed_depth(published), [nearest(one, (32, 32)) for one in turned])
    halved = [nearest(one[4:24, 10:30], (32, 32)) for one in small]
    assert np.array_equal(packed_depth(published, 1), halved)

    own["wrist_depth"] = {"crop": [1, 2, 3, 4]}
    published = workspace.build(**settings, image={"cameras": own})
    assert np.array_equal(packed_depth(published, 1), small[:, 1:4, 2:6])


def test_it_is_flipped_with_a_simulators_images(workspace):
    write_libero(workspace.source / "a.hdf5", [take(0, 6, 8)])
    with h5py.File(workspace.source / "a.hdf5", "a") as file:
        file["data/demo_0/obs/agentview_depth"] = METRES[:, ::-1]
    published = workspace.build(depth="agentview_depth", depth_unit="m")
    assert np.array_equal(packed_depth(published), DEPTH)


def test_it_follows_edited_steps(workspace):
    write_images(workspace.source)
    (workspace.folder / "fix.py").write_text("def odd(e):\n    return e.take(slice(1, None, 2))\n")
    transforms = [{"python": {"function": "fix.py:odd"}}]
    published = workspace.build(depth="top_depth", transforms=transforms)
    assert np.array_equal(packed_depth(published), DEPTH[1::2])


CROPPED = {"cameras": {"top": {"crop": [0, 0, 8, 8]}}}


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"depth": "far", "depth_unit": None}, "A typical value in it is 1.5. Set `depth_unit`"),
        ({"depth": "far"}, "from 1.5 to 1.5 mm, with none from 10 to 65,535. Check `depth_unit`"),
        ({"depth": "far", "depth_unit": 1000}, "Check `depth_unit`"),
        ({"depth": "top_depth", "depth_unit": "inch"}, "it should be mm, cm, m"),
        ({"depth": "top_depth", "depth_unit": 0}, "greater than 0"),
        ({"depth": "top_dpeth"}, "Did you mean 'top_depth'"),
        ({"depth": "top"}, "not distances. Its depth is: far, top_depth"),
        ({"depth": "top_depth", "cameras": ["top_depth"]}, "Take it out of `cameras`"),
        ({"depth": "far", "image": CROPPED}, "does not say which camera it belongs to"),
        ({"depth": "top_depth", "image": CROPPED}, "Give it a `crop` of its own"),
        ({"image": {"cameras": {"top": {"depth_unit": "m"}}}}, "which is not among `depth`"),
    ],
)
def test_mistakes(workspace, settings, said):
    far = np.full((6, 48, 80), 1.5)
    write_hdf5(workspace.source, top=RGB, side=RGB, far=far, top_depth=DEPTH[:, :, :48])
    assert said in workspace.refusal(**{"depth_unit": "mm"} | settings)


def test_a_lerobot_recorders_folder_of_tiffs(workspace):
    write_v2(workspace.source, [ONE], ["top"])
    declare(workspace.source, "top_depth", "video", depth_unit="mm", **CODES)
    assert "is declared but has no files" in workspace.refusal(depth="top_depth")
    (folder := workspace.source / "images" / key("top_depth") / "episode-000000").mkdir(
        parents=True
    )
    for step, frame in enumerate(DEPTH):
        Image.fromarray(frame).save(folder / f"frame-{step:06d}.tiff")
    assert np.array_equal(packed_depth(workspace.build(depth="top_depth")), DEPTH)


def test_add_asks_for_the_unit_and_writes_it_down(workspace):
    write_hdf5(workspace.source, top=RGB, top_depth=METRES)
    add = "add", workspace.source, "--name", "arm", "--depth", "top_depth"
    assert "--depth-unit" in workspace.robodata(*add, status=1)
    assert "depth0" in workspace.robodata(*add, "--depth-unit", "m")
    workspace.run_stages()
    assert np.array_equal(packed_depth(workspace.published()), DEPTH)


def test_a_format_without_depth_says_so(workspace):
    write_droid(workspace.source / "one", take(0, 6, 8, 8))
    assert "Take `depth` out" in workspace.refusal(cameras=[], depth="zed")


def test_a_damaged_frame_spoils_its_episode(workspace):
    for number, cut in enumerate((None, -900)):
        pngs = rows_of([encode(frame, "PNG")[:cut] for frame in DEPTH])
        write_hdf5(workspace.source, take(number, 6), range=pngs)
    published = workspace.build(depth="range", depth_unit="mm", max_bad_fraction=0.5)
    assert "range image of step 0 in episode_1.h5 is truncated" in published.skipped[1]


def test_verify_notices_one_millimetre(workspace):
    write_hdf5(workspace.source, top=RGB, range=DEPTH)
    workspace.build(depth="range", depth_unit="mm")
    workspace.configure()
    assert "equal to the source" in workspace.robodata("verify", "arm", "--source")
    changed = DEPTH.copy()
    changed[4, 20, 20] += 1
    write_hdf5(workspace.source, top=RGB, range=changed)
    said = workspace.robodata("verify", "arm", "--source", status=1)
    assert "frame 4 differs in depth0.png" in said


def test_the_size_estimate_counts_it(workspace):
    write_images(workspace.source)
    workspace.configure(depth="top_depth")
    estimate = workspace.status()["work"]["output_bytes"]
    (shard,) = workspace.build(depth="top_depth").manifest["shard_info"].values()
    assert estimate == pytest.approx(shard["size"], rel=0.15)


@given(*[st.integers(1, 90)] * 4)
def test_scaling_takes_the_pixel_whose_centre_is_nearest(height, width, down, across):
    depth = np.arange(1, height * width + 1, dtype=np.uint16).reshape(height, width)
    assert np.array_equal(fit_depth(depth, (down, across)), nearest(depth, (down, across)))


def test_in_colour_holes_are_black_and_near_is_bright():
    shown = in_colour(np.array([[0, 500, 1000, 2000]], np.uint16)).sum(axis=2)[0]
    assert shown[0] == 0 < shown[3] < shown[2] < shown[1]
    assert not in_colour(np.zeros((2, 2), np.uint16)).any()


def test_what_lerobot_wrote_as_images(workspace, real_data):
    root = real_data / "stand-ins/lerobot071-depth-image"
    column = pq.read_table(root / "data")[key("top_depth")].to_pylist()
    expected = [np.asarray(Image.open(io.BytesIO(row["bytes"]))) for row in column]
    assert np.array_equal(packed_depth(workspace.build(path=root, depth="top_depth")), expected)


def test_what_lerobot_wrote_as_video(workspace, real_data):
    root = real_data / "stand-ins/lerobot071-depth-video"
    with av.open(str(root / "videos" / key("top_depth") / "chunk-000/file-000.mp4")) as video:
        share = np.array([frame.to_ndarray() for frame in video.decode()]) / 4095
    expected = np.rint(1000 * (3.51 ** (1 - share) * 13.5**share - 3.5)) * (share > 0)
    packed = packed_depth(workspace.build(path=root, depth="top_depth"))
    assert np.array_equal(packed, expected)
    assert np.abs(packed[:, 0, 0] - (1000 + 10 * np.arange(len(packed)))).max() <= 1
    assert 0.01 < (packed == 0).mean() < 0.2
