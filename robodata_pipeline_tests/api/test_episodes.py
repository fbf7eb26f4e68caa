"""`open_episodes` gives what a build packs, and reads no more than it is asked for."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest

from robodata_pipeline import BadEpisode, Episode, RobodataError, open_episodes
from robodata_pipeline.ingest import cursors
from robodata_pipeline.media import video
from robodata_pipeline_tests.support import bags, hdf5
from robodata_pipeline_tests.support.depth import packed_depth
from robodata_pipeline_tests.support.lerobot import (
    table_of,
    table_path,
    video_path,
    write_table,
    write_v2,
    write_v3,
)
from robodata_pipeline_tests.support.media import (
    TURNED,
    decibels,
    decode,
    read_video,
    resized,
    write_video,
)
from robodata_pipeline_tests.support.replay_buffer import write_buffer, write_recorded
from robodata_pipeline_tests.support.rlds import write_rlds
from robodata_pipeline_tests.support.shard_builder import write_shard_builder
from robodata_pipeline_tests.support.takes import TASKS, picture, read_picture, take, takes
from robodata_pipeline_tests.support.workspace import tree, truncate

B_FRAMES = {"preset": "medium", "x264-params": "keyint=10:bframes=3:b-adapt=0:scenecut=0"}
READER = """
import numpy as np
def read(path):
    with np.load(path) as arrays:
        frames = {"top": path.with_suffix(".avi"), "wrist": arrays["wrist"]}
        return {"state": arrays["state"], "action": arrays["action"], "frames": frames}
"""


def droid_with_short_stereo_videos(root):
    for recorded in takes(2, state=8, action=8):
        folder = root / f"success/{recorded.number}"
        hdf5.write_droid(folder, recorded, [0, 3])
        hdf5.write_droid_videos(folder, recorded.marks[:-1], stereo=True)


def droid_with_frames(root):
    recorded = take(0, 10, 8, 8)
    hdf5.write_droid(root / "success/one", recorded)
    hdf5.write_droid_frames(root / "success/one", recorded.marks)


def recorded_buffer_with_a_short_video(root):
    first, _ = recorded = takes(2)
    write_recorded(root, recorded)
    shown = [picture(mark) for mark in first.marks[:-2].repeat(3)]
    write_video(root / "videos/0/0.mp4", shown, fps=30)


def lerobot_paired_by_time(root):
    (recorded,) = takes(1)
    ticks = [100 * step + late for step in range(len(recorded)) for late in (0, 30)]
    shown = [picture(mark) for mark in recorded.marks for mark in (mark, 1023)]
    write_v2(root, [recorded])
    write_video(video_path(root, 0), shown, ticks=ticks)


def rlds(root):
    recorded = takes(3, action=4, dtype=np.float64)
    for episode in recorded:
        episode.action = episode.action.astype(np.float32)
        episode.action[:, -1] = np.arange(len(episode)) % 2
    write_rlds(root, {"train": [recorded[:1], recorded[1:]]})
    return {"action": ["move", "grip"]}


def own_reader_with_an_avi(root):
    recorded = take(0, 20)
    write_video(root / "a.avi", hdf5.frames(recorded), options=B_FRAMES)
    arrays = {"state": recorded.state, "action": recorded.action}
    np.savez(root / "a.npz", wrist=hdf5.frames(recorded, "wrist"), **arrays)
    (root.parent / "rig.py").write_text(READER)
    return {"format": "rig.py:read", "recordings": "*.npz", "fps": 10}


def mcap(root):
    for recorded in takes(2):
        bags.write_mcap(root / f"{recorded.number}.mcap", [*bags.arm(recorded)])


SOURCES = {
    "LeRobot v2": lambda root: write_v2(root, takes(2)),
    "LeRobot v3": lambda root: write_v3(root, takes(4), options=B_FRAMES),
    "LeRobot stills": lambda root: write_v2(root, takes(2), stills="PNG"),
    "LeRobot by time": lerobot_paired_by_time,
    "LIBERO": lambda root: hdf5.write_libero(root / "a.hdf5", takes(2, state=8)),
    "RoboSet": lambda root: hdf5.write_roboset(root / "a.h5", takes(2, state=8, action=8)),
    "DROID videos": droid_with_short_stereo_videos,
    "DROID frames": droid_with_frames,
    "Zarr": lambda root: write_buffer(root, takes(3)),
    "Zarr and videos": recorded_buffer_with_a_short_video,
    "RLDS": rlds,
    "shard builder": lambda root: write_shard_builder(root, takes(3)),
    "own reader": own_reader_with_an_avi,
    "bags": mcap,
}


def assert_as_packed(workspace, path, is_same_image, **settings):
    """Compares every step with its sample, and returns the published dataset."""
    raw = {"normalization": {"method": "none"}, "chunk": 1, "shuffle": False}
    published = workspace.build(path=path, **raw, **settings)
    samples = iter(published.samples())
    for episode in open_episodes(path, **settings):
        cameras = [episode.images(key) for key in published.manifest["cameras"]]
        for step in np.flatnonzero(episode.starts_sample):
            sample = next(samples)
            assert sample["episode"] == episode.number
            assert np.array_equal(sample["meta"]["state"], episode.state[step].astype("f4"))
            assert np.array_equal(
                sample["meta"]["action_chunk"][0], episode.action[step].astype("f4")
            )
            assert sample["task.txt"].decode() == episode.instructions[step]
            for slot, images in enumerate(cameras):
                if jpeg := sample[f"cam{slot}.jpg"]:
                    assert is_same_image(images[step], decode(jpeg))
    assert next(samples, None) is None
    return published


def has_same_mark(image, packed):
    return image.shape == packed.shape and read_picture(image) == read_picture(packed)


@pytest.mark.parametrize("kind", SOURCES)
def test_every_format_gives_what_a_build_packs(workspace, kind):
    written = SOURCES[kind](workspace.source)
    settings = written if isinstance(written, dict) else {}
    assert_as_packed(workspace, workspace.source, has_same_mark, **settings)

    episodes = open_episodes(workspace.source, **settings)
    assert [len(episode) for episode in reversed(episodes)] == [*map(len, episodes)][::-1]
    for key in episodes[0].frames:
        in_order = np.array(episodes[0].images(key))
        images = open_episodes(workspace.source, **settings)[0].images(key)
        for step in np.random.default_rng(0).permutation(len(images)):
            assert np.array_equal(images[step], in_order[step])


REAL = {
    "cr5-v21-av1": {"episodes": {"include": [4]}, "image": {"size": 112}},
    "counter-v30-video": {"transforms": [{"resample": {"fps": 10}}]},
    "rlds-bridge": {},
    "pusht.zarr": {"episodes": {"include": [1, 2]}},
    "stand-ins/arm-protobuf.mcap": {},
    "stand-ins/arm-sqlite": {"depth": ["depth"]},
    "stand-ins/lerobot071-depth-video": {"depth": ["top_depth"]},
}


@pytest.mark.parametrize("name", REAL)
def test_real_recordings_give_what_a_build_packs(workspace, real_data, name):
    path, settings = real_data / name, REAL[name]
    published = assert_as_packed(workspace, path, lambda a, b: decibels(a, b) > 27, **settings)
    if "depth" in settings:
        episodes = open_episodes(path, **settings)
        depth = np.concatenate([episode.images([*episode.frames][-1]) for episode in episodes])
        assert depth.dtype == np.uint16 and np.array_equal(depth, packed_depth(published))


def test_edits_and_transforms_apply_as_in_a_build(workspace):
    write_v3(workspace.source, takes(4))
    edits = "episodes:\n  0: {drop: true}\n  2: {keep: [3, 12], instruction: wave}\n"
    (workspace.folder / "edits.yaml").write_text(edits)
    settings = {
        "edits": "edits.yaml",
        "episodes": {"exclude": [1]},
        "transforms": [{"resample": {"fps": 5}}, {"select": {"state": [2, 0]}}],
    }
    assert_as_packed(workspace, workspace.source, has_same_mark, **settings)
    episodes = open_episodes(workspace.source, **settings)
    assert episodes.names == ["episode 2", "episode 3"]
    assert episodes[0].source_steps.tolist() == [3, 5, 7, 9, 11]


def marks(images):
    return [read_picture(image)[0] for image in images]


def test_it_is_a_sequence_and_so_are_its_images(workspace):
    recorded = takes(4)
    write_v3(workspace.source, recorded)
    before = tree(workspace.folder)
    episodes = open_episodes("source", cameras=["wrist"])
    assert len(episodes) == 4 and [episode.number for episode in episodes[::-2]] == [3, 1]
    with pytest.raises(IndexError, match="source has 4 episodes, and none at 4"):
        episodes[4]
    episode = episodes[np.int64(-2)]
    assert isinstance(episode, Episode) and np.array_equal(episode.state, recorded[2].state)
    assert "4 episodes" in repr(episodes) and "observation.images.wrist" in repr(episodes)
    assert "episode 2: 15 steps at 10 fps" in repr(episode) and TASKS[2] in repr(episode)

    images, shown = episode.images("wrist"), recorded[2].marks
    assert read_picture(images[-1]) == (shown[-1], "wrist")
    assert marks(images[9:2:-3]) == shown[9:2:-3].tolist()
    assert marks(np.array(images[[5, 1, 5]])) == shown[[5, 1, 5]].tolist()
    shorter = episode.take(slice(4, None)).replace(instructions="wave").take([2, 0])
    assert marks(shorter.images("wrist")) == shown[[6, 4]].tolist()
    with pytest.raises(RobodataError, match=r"top' is not among `cameras`"):
        episode.images("top")
    with pytest.raises(RobodataError, match=r"episode 2.*'side'.*observation\.images\.wrist"):
        episode.images("side")
    assert tree(workspace.folder) == before


def test_pixels_are_exact_and_obey_the_cameras_settings(workspace):
    write_v2(workspace.source, takes(1))
    stored = [*read_video(video_path(workspace.source, 0))][5]
    assert np.array_equal(open_episodes("source")[0].images("top")[5], stored)
    top = {"orientation": "rotate_90", "swap_red_blue": True, "crop": [10, 4, 60, 40]}
    episodes = open_episodes("source", image={"size": [32, 32], "cameras": {"top": top}})
    expected = resized(TURNED["rotate_90"](stored)[10:70, 4:44, ::-1], (32, 32))
    assert np.array_equal(episodes[0].images("top")[5], expected)


def test_only_the_frames_near_the_wanted_one_are_decoded(workspace, monkeypatch):
    recorded = take(0, 200)
    write_v2(workspace.source, [recorded], ["top"], options=B_FRAMES)
    decoded, decode_all = [], video._OpenVideo._decode

    def counting(self):
        return (decoded.append(frame) or frame for frame in decode_all(self))

    monkeypatch.setattr(video._OpenVideo, "_decode", counting)
    images = open_episodes("source")[0].images("top")
    assert not decoded
    assert marks([images[155]]) == [recorded.marks[155]] and len(decoded) < 25
    decoded.clear()
    assert marks(images) == recorded.marks.tolist() and len(decoded) == 200


def test_a_loop_reads_a_shared_table_once(workspace, monkeypatch):
    write_v3(workspace.source, takes(3), {})
    episodes, opened, open_file = open_episodes("source"), [], pq.ParquetFile.__init__
    monkeypatch.setattr(
        pq.ParquetFile, "__init__", lambda *args, **kw: opened.append(1) or open_file(*args, **kw)
    )
    episodes[0]
    for_one = len(opened)
    assert for_one and len([*episodes]) == 3 and len(opened) == 2 * for_one


def test_picking_episodes_soon_stops_reading_their_table(workspace, monkeypatch):
    recorded = takes(3)
    write_v3(workspace.source, recorded, {})
    episodes = open_episodes("source")
    for position in (1, 2, 0, 1, 2):
        episodes[position].action[:] = 0  # the caller's own copy
    monkeypatch.setattr(pq, "ParquetFile", None)
    for position in (2, 0, 1):
        assert np.array_equal(episodes[position].action, recorded[position].action)


def test_every_column_is_there(workspace):
    (recorded,) = takes(1)
    write_v2(workspace.source, [recorded], [])
    rewards = np.arange(len(recorded), dtype=np.float32)
    write_table(table_path(workspace.source, 0), table_of(recorded, **{"next.reward": rewards}))
    (episode,) = open_episodes("source", transforms=[{"resample": {"fps": 10}}])
    assert np.array_equal(episode.take([4, 2]).columns["next.reward"], [4, 2])
    assert "next.reward" in repr(episode)


def test_stills_past_the_memory_that_holds_them(workspace, monkeypatch):
    monkeypatch.setattr(cursors, "_BYTES_HELD", 30_000)
    (recorded,) = takes(1, state=8)
    hdf5.write_libero(workspace.source / "a.hdf5", [recorded])
    images = open_episodes("source")[0].images("agentview_rgb")
    images[0][:] = 0  # the caller's own copy
    assert marks(images[[7, 0, 8, 4, 4]]) == recorded.marks[[7, 0, 8, 4, 4]].tolist()


def test_threads_and_pickles_get_the_same_images(workspace):
    recorded = take(0, 60)
    write_v2(workspace.source, [recorded], ["top"], options=B_FRAMES)
    episodes = open_episodes("source")
    images = episodes[0].images("top")
    with ThreadPoolExecutor(4) as threads:
        assert marks(threads.map(images.__getitem__, range(60))) == recorded.marks.tolist()
    for copy in (pickle.loads(pickle.dumps(episodes))[0], pickle.loads(pickle.dumps(episodes[0]))):
        assert marks(copy.images("top")[40:42]) == recorded.marks[40:42].tolist()


FORKED = """
import os
from robodata_pipeline import open_episodes

images = open_episodes("source")[0].images("top")
expected = [image.tobytes() for image in images]
images[0]
if not os.fork():
    os._exit([image.tobytes() for image in images] != expected)
print(os.wait()[1], [image.tobytes() for image in images[1:]] == expected[1:])
"""


def test_a_forked_process_does_not_move_its_parents_place_in_a_video(workspace):
    write_v2(workspace.source, [take(0, 40)], ["top"])
    noise = np.random.default_rng(0).integers(256, size=(40, 48, 80, 3), dtype=np.uint8)
    write_video(video_path(workspace.source, 0), noise)  # larger than FFmpeg's buffer
    assert subprocess.check_output([sys.executable, "-c", FORKED], text=True) == "0 True\n"


def test_a_bad_episode_raises_only_when_it_is_asked_for(workspace):
    recorded = takes(4)
    write_v2(workspace.source, recorded)
    write_video(video_path(workspace.source, 2), hdf5.frames(recorded[2])[:5])
    truncate(table_path(workspace.source, 1))
    video_path(workspace.source, 3).unlink()
    episodes = open_episodes("source")
    assert len(episodes[0]) == 9
    for number, cause in {1: "episode_000001.parquet", 2: "5 frames for 15", 3: "missing"}.items():
        with pytest.raises(BadEpisode, match=f"source, episode {number} is bad: .*{cause}"):
            episodes[number]
    with pytest.raises(BadEpisode, match="episode 1"):
        list(episodes)
    with pytest.warns(UserWarning, match="is bad") as warned:
        assert [e.number for e in open_episodes("source", max_bad_fraction=0.75)] == [0]
    assert len(warned) == 3


def test_a_damaged_image_raises_when_it_is_decoded(workspace):
    droid_with_frames(workspace.source)
    (workspace.source / "success/one/recordings/frames/hand_camera/4.jpg").write_bytes(b"no")
    images = open_episodes("source")[0].images("hand_camera")
    assert images[5].shape == (48, 80, 3)
    with pytest.raises(BadEpisode, match=r"success/one.* is bad: .*hand_camera.*undecodable"):
        images[4]


def test_failed_and_dropped_episodes_are_left_out(workspace):
    hdf5.write_libero(workspace.source / "a.hdf5", takes(4, state=8))
    with h5py.File(workspace.source / "a.hdf5", "a") as file:
        for number in range(4):
            file[f"data/demo_{number}"].attrs["success"] = number != 1
    assert len(open_episodes("source", episodes={"failed": "keep"})) == 4
    assert [episode.number for episode in open_episodes("source")] == [0, 2, 3]

    (workspace.folder / "fixes.py").write_text("def long(e): return e if len(e) > 9 else None")
    episodes = open_episodes("source", transforms={"python": {"function": "fixes.py:long"}})
    with pytest.raises(RobodataError, match=r"episode 0.* is left out, since a transform drops it"):
        episodes[0]
    with pytest.warns(UserWarning, match="episode 0 is left out"):
        assert [episode.number for episode in episodes] == [2, 3]


def test_mistakes_in_the_settings_are_named(workspace):
    write_v2(workspace.source, takes(1))
    with pytest.raises(RobodataError, match=r"source: camera: .*Did you mean 'cameras'"):
        open_episodes("source", camera=["top"])
    with pytest.raises(RobodataError, match=r"image\.size"):
        open_episodes("source", image={"size": 0})
    with pytest.raises(RobodataError, match="does not exist"):
        open_episodes("sauce")


def test_importing_the_package_imports_nothing_else():
    script = "import sys, robodata_pipeline; print([m for m in sys.modules if 'numpy' in m])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
