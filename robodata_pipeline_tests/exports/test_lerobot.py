"""What a LeRobot export holds."""

import json
import os
from contextlib import suppress

import av
import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.loader import open_dataset
from robodata_pipeline_tests.support import hdf5
from robodata_pipeline_tests.support.exported import EXPORT, ExportedSet, lines, packets
from robodata_pipeline_tests.support.lerobot import edit_info, key, video_path, write_v2, write_v3
from robodata_pipeline_tests.support.media import assert_faithful, read_video, resized, scenery
from robodata_pipeline_tests.support.takes import TASKS, picture, take, takes
from robodata_pipeline_tests.support.workspace import Workspace

VERSIONS = ["v3.0", "v2.1"]
BOTH = {key("top"): "top", key("wrist"): "wrist"}
TOP = {key("top"): "top"}
ALOHA = {key("cam_high"): "top", key("cam_left_wrist"): "wrist", key("cam_low"): "side"}
B_FRAMES = {"preset": "veryfast", "x264-params": "keyint=6:bframes=3:b-adapt=0:scenecut=0"}
OPEN_GOP = B_FRAMES | {"x264-params": B_FRAMES["x264-params"] + ":open-gop=1"}


def export(workspace, options=None, edits=None, **settings):
    if edits:
        (workspace.folder / "edits.yaml").write_text(json.dumps({"episodes": edits}))
        settings["edits"] = str(workspace.folder / "edits.yaml")
    workspace.configure(exports={"lerobot": options or {}}, **settings)
    workspace.warnings = "\n".join(workspace.export("lerobot").warnings)
    return ExportedSet(workspace.folder / EXPORT)


def write_images(workspace, *episodes):
    for number, images in enumerate(episodes):
        hdf5.write_aloha(workspace.source, [take(number, len(images))])
        with h5py.File(workspace.source / f"episode_{number}.hdf5", "a") as file:
            del file["observations/images"]
            file["observations/images/top"] = images


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    "video", [{"options": B_FRAMES}, {"codec": "libsvtav1"}, {"codec": "hevc"}], ids=str
)
def test_video_that_needs_no_change_is_copied(workspace, version, video):
    write_v2(workspace.source, recorded := takes(3), **video)
    edit_info(workspace.source, robot_type="so101")
    exported = export(workspace, {"version": version}, episodes={"exclude": [1]})
    exported.assert_holds(recorded[::2], BOTH)
    for episode, number in zip(exported.episodes, (0, 2), strict=True):
        copy, source = episode.files[key("top")], video_path(workspace.source, number)
        # A keyframe of HEVC gains the stream's header.
        assert all(map(bytes.endswith, packets(copy), packets(source)))
        assert np.array_equal([*read_video(copy)], [*read_video(source)])
    assert exported.tasks == TASKS[::2]
    assert exported.info["features"]["action"]["names"] == ["a0", "a1"]
    assert (exported.info["fps"], exported.info["robot_type"]) == (10, "so101")
    assert [row["episode"] for row in lines(exported.root / "meta/origins.jsonl")] == [0, 2]
    assert not workspace.warnings


@pytest.fixture(scope="module")
def shared_videos(tmp_path_factory):
    recorded, folder = takes(3), tmp_path_factory.mktemp("videos")
    kinds = [{"options": B_FRAMES}, {"options": OPEN_GOP}, {"codec": "libsvtav1"}]
    return recorded, [
        write_v3(folder / str(at), recorded, {"top": 100}, **kind) for at, kind in enumerate(kinds)
    ]


@settings(max_examples=15, suppress_health_check=list(HealthCheck))
@given(
    st.integers(0, 2),
    st.sampled_from(VERSIONS),
    st.lists(st.tuples(st.integers(0, 7), st.integers(1, 8)), min_size=3, max_size=3),
)
def test_any_cut_of_a_shared_video(shared_videos, tmp_path_factory, kind, version, cuts):
    (recorded, sources), workspace = shared_videos, Workspace(tmp_path_factory.mktemp("cut"))
    keep = {n: [start, min(start + length, 9)] for n, (start, length) in enumerate(cuts)}
    edits = {number: {"keep": bounds} for number, bounds in keep.items()}
    exported = export(workspace, {"version": version}, edits, path=sources[kind])
    exported.assert_holds(recorded, TOP, {n: slice(*bounds) for n, bounds in keep.items()})


def test_v3_copies_a_trimmed_video_from_the_keyframe_before(workspace):
    write_v2(workspace.source, recorded := takes(1), ["top"], options={"g": "4"})
    exported = export(workspace, edits={0: {"keep": [6, 9]}})
    exported.assert_holds(recorded, TOP, {0: slice(6, 9)})
    copied = packets(exported.episodes[0].files[key("top")])
    assert copied == packets(video_path(workspace.source, 0))[4:9]


@pytest.mark.parametrize("version", VERSIONS)
def test_an_export_is_a_source(workspace, version):
    write_v2(workspace.source, recorded := takes(3), options={"g": "4"})
    export(workspace, {"version": version}, {0: {"drop": True}, 2: {"keep": [1, 5]}})
    first = export(workspace, {"version": version}, {1: {"keep": [2, 9]}}).root
    again = Workspace(workspace.folder / "again")
    again.folder.mkdir()
    export(again, path=first).assert_holds(recorded, BOTH, {1: slice(2, 9)})


@pytest.mark.parametrize("fps", [50, 29.97, 7.5])
def test_stills_are_encoded(workspace, fps):
    hdf5.write_aloha(workspace.source, recorded := takes(2))
    exported = export(workspace, fps=fps)
    exported.assert_holds(recorded, ALOHA)
    assert exported.info["fps"] == fps
    assert exported.info["features"][key("cam_low")]["info"]["video.codec"] == "h264"


def test_a_recorders_uneven_clock_is_made_even(workspace):
    ticks = [0, 90, 210, 300, 380, 520, 600, 700, 830]
    write_v2(workspace.source, recorded := takes(1), ["top"], ticks=ticks)
    export(workspace, fps=30).assert_holds(recorded, TOP)


@pytest.mark.parametrize("codec", ["h264", "hevc", "av1"])
@pytest.mark.parametrize("size", [(96, 128), (95, 127)])
def test_colours_and_sizes_survive(workspace, codec, size):
    write_images(workspace, [image := scenery(size)] * 2)
    exported = export(workspace, {"codec": codec, "crf": 12}, fps=10)
    assert exported.info["features"][key("top")]["shape"] == [*size, 3]
    assert exported.info["features"][key("top")]["info"]["video.codec"] == codec
    assert_faithful(exported.episodes[0].images(key("top"))[1], image)


@pytest.mark.needs("root on Linux, where the AV1 encoder takes real-time priority")
def test_encoding_av1_leaves_every_thread_its_priority(workspace, monkeypatch):
    write_images(workspace, [scenery((96, 128))] * 3)
    policies = []

    class WatchedFrame:
        @staticmethod
        def from_numpy_buffer(*arguments, make=av.VideoFrame.from_numpy_buffer):
            for thread in os.listdir("/proc/self/task"):
                with suppress(ProcessLookupError):
                    policies.append(os.sched_getscheduler(int(thread)))
            return make(*arguments)

    usual = os.sched_getscheduler(0)
    monkeypatch.setattr(av, "VideoFrame", WatchedFrame)
    export(workspace, {"codec": "av1"}, fps=10)
    assert set(policies) == {usual}


@pytest.mark.parametrize(
    ("options", "camera", "video", "expected"),
    [
        ({}, {"crop": [8, 16, 32, 48]}, {}, lambda image: image[8:40, 16:64]),
        ({}, {"orientation": "rotate_180"}, {}, lambda image: image[::-1, ::-1]),
        ({}, {"swap_red_blue": True}, {}, lambda image: image[..., ::-1]),
        ({}, {}, {"turn": (90, False)}, np.rot90),
        ({}, {}, {"codec": "mpeg4"}, lambda image: image),
        ({"size": 40}, {}, {}, lambda image: resized(image, (40, 40))),
        ({"reencode": True}, {}, {}, lambda image: image),
    ],
)
def test_video_that_needs_a_change_is_encoded(workspace, options, camera, video, expected):
    write_v2(workspace.source, takes(1), ["top"], **video)
    episode = export(workspace, options, image={"cameras": {"top": camera}}).episodes[0]
    source = video_path(workspace.source, 0)
    assert packets(episode.files[key("top")]) != packets(source)
    for image, stored in zip(episode.images(key("top")), read_video(source), strict=True):
        assert np.abs(image.astype(int) - expected(stored)).mean() < 4


def test_a_setting_that_the_encoder_refuses(workspace):
    write_images(workspace, [picture(1)] * 2)
    with pytest.raises(RobodataError, match=r"arm: the h264 encoder refuses .* preset hasty"):
        export(workspace, {"preset": "hasty"}, fps=10)


@pytest.mark.parametrize("cache_size", [{"shards": False}, {"image": {"size": 32}}])
def test_a_camera_of_two_sizes_needs_one(workspace, cache_size):
    write_images(workspace, [picture(1)] * 2, [picture(2, size=(96, 160))] * 2)
    with pytest.raises(RobodataError, match=r"80x48 and, in episode 1.*160x96.*size: \[48, 80\]"):
        export(workspace, fps=10, **cache_size)
    exported = export(workspace, {"size": [48, 80]}, fps=10, **cache_size)
    assert [one.images(key("top"))[0].shape for one in exported.episodes] == [(48, 80, 3)] * 2


def test_a_source_without_a_rate(workspace):
    write_images(workspace, [picture(1)] * 2)
    with pytest.raises(RobodataError, match="Set `fps`"):
        export(workspace, format="hdf5", state="observations/qpos", action="action")


def test_an_absent_camera_is_black_and_an_empty_slot_is_no_camera(workspace):
    hdf5.write_aloha(workspace.source, takes(2))
    with h5py.File(workspace.source / "episode_0.hdf5", "a") as file:
        file["observations/images/cam_low"][...] = 0
    exported = export(workspace, cameras=["cam_high", None, "cam_low"], fps=10)
    assert exported.cameras == [key("cam_high"), key("cam_low")]
    blank, shown = (np.array(one.images(key("cam_low"))) for one in exported.episodes)
    assert blank.shape == (9, 48, 80, 3) and blank.max() <= 1 < shown.max()
    assert "black frames" in workspace.warnings and "in 1 episode" in workspace.warnings


def test_paused_steps_are_said_to_stay(workspace):
    recorded = take(0, 60)
    ramp = np.r_[:15, [15] * 30, 16:31][:, None].astype(np.float32)
    recorded.state, recorded.action = ramp * [1, 2, 3], ramp * [1, 2]
    write_v2(workspace.source, [recorded], ["top"])
    export(workspace, transforms=["skip_pauses"]).assert_holds([recorded], TOP)
    assert "keeps every step" in workspace.warnings


def test_dimensions_follow_the_transforms(workspace):
    write_v2(workspace.source, recorded := takes(1), [])
    exported = export(workspace, transforms=[{"select": {"state": [2, 0], "action": ["a1"]}}])
    assert exported.info["features"]["observation.state"]["names"] == ["o2", "o0"]
    assert exported.info["video_path"] is None
    assert np.array_equal(exported.episodes[0].columns["action"], recorded[0].action[:, 1:])
    assert exported.stats["action"]["max"] == [recorded[0].action[:, 1].max()]


def test_depth_is_said_to_be_left_out(workspace):
    write_images(workspace, [picture(1)] * 2)
    with h5py.File(workspace.source / "episode_0.hdf5", "a") as file:
        file["observations/images/top_depth"] = np.full((2, 48, 80), 900, np.uint16)
    exported = export(workspace, fps=10, depth=["top_depth"], depth_unit=0.001)
    assert exported.cameras == [key("top")]
    assert "leaves out depth" in workspace.warnings


@pytest.mark.parametrize("version", VERSIONS)
def test_statistics_are_exact_and_raw(workspace, version):
    write_v2(workspace.source, takes(8), ["top"])
    exported = export(workspace, {"version": version}, validation_fraction=0.3, action_form="delta")

    def assert_describes(stats, values):
        expected = {name: getattr(np, name)(values, 0) for name in ("mean", "std", "min", "max")}
        expected |= {f"q{q:02d}": np.percentile(values, q, 0) for q in (1, 10, 50, 90, 99)}
        assert stats.get("count", [len(values)]) == [len(values)]
        for name, figures in expected.items():
            np.testing.assert_allclose(stats[name], figures, rtol=1e-12, atol=1e-12)

    floats = {"observation.state", "action", "timestamp"}
    assert exported.stats.keys() == ({*exported.info["features"]} if version == "v3.0" else floats)
    for dataset in (exported, ExportedSet(f"{exported.root}-validation")):
        for name in dataset.stats.keys() - dataset.cameras:
            values = np.concatenate([episode.columns[name] for episode in dataset.episodes])
            assert_describes(dataset.stats[name], values)
    if version == "v2.1":
        of_last = lines(exported.root / "meta/episodes_stats.jsonl")[-1]["stats"]["action"]
    else:
        of_last = {k.removeprefix("stats/action/"): v for k, v in exported.listing[-1].items()}
    assert_describes(of_last, exported.episodes[-1].columns["action"])


def test_a_cameras_statistics(workspace):
    write_images(workspace, *([scenery((48, 80), n), scenery((48, 80), n + 2)] for n in range(2)))
    exported = export(workspace, fps=10)
    stats = exported.stats[key("top")]
    pixels = np.array([one.images(key("top")) for one in exported.episodes]).reshape(-1, 3) / 255
    assert stats["count"] == [4]
    expected = {name: getattr(np, name)(pixels, 0) for name in ("mean", "std", "min", "max")}
    for name, figures in (expected | {"q10": np.quantile(pixels, 0.1, 0)}).items():
        np.testing.assert_allclose(stats[name], figures[:, None, None], atol=0.004)


def test_a_pool_keeps_a_cameras_name_and_a_robot_type_that_all_share(workspace):
    recorded, index = takes(2), workspace.folder / "index.json"
    for name, camera, episode in zip("ab", ("top", "side"), recorded, strict=True):
        edit_info(write_v2(workspace.source / name, [episode], [camera]), robot_type="so101")
    chosen = [{"dataset": name, "episode_index": at} for at, name in enumerate("ab")]
    index.write_text(json.dumps({"episodes": chosen}))
    exported = export(workspace, index=str(index))
    assert (exported.cameras, exported.info["robot_type"]) == ([key("side")], "so101")
    edit_info(workspace.source / "b", robot_type="koch")
    assert export(workspace, index=str(index)).info["robot_type"] is None


def test_without_shards(workspace):
    write_v2(workspace.source, recorded := takes(2))
    workspace.configure(shards=False, exports=["lerobot"], stats_formats=["openpi"])
    workspace.robodata("build")
    ExportedSet(workspace.folder / EXPORT).assert_holds(recorded, BOTH)
    out = workspace.folder / "out/arm"
    assert not [*out.rglob("*.tar")]
    stats = json.loads(next(out.glob("*/stats-openpi.json")).read_text())["norm_stats"]["state"]
    states = np.concatenate([one.state for one in recorded])
    np.testing.assert_allclose(stats["mean"], states.mean(axis=0), rtol=1e-6)
    assert workspace.status()["state"] == "current"
    assert "the lerobot export is whole" in workspace.robodata("verify", "arm", "--source")
    with pytest.raises(RobodataError, match="`shards: false`"):
        open_dataset(out)
    with pytest.raises(RobodataError, match="a mixture needs shards"):
        workspace.mix(arm=1)

    workspace.configure(exports=["lerobot"])
    assert workspace.status()["state"] == "stale"
    workspace.run_stages()
    assert len(open_dataset(out)) == len(states)
    assert workspace.export("lerobot").written == 0
