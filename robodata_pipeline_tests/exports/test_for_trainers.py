"""What openpi, GR00T, starVLA and lerobot's tools need of an export, checked without them."""

import json
from fractions import Fraction

import av
import numpy as np
import pyarrow.parquet as pq
import pytest

from robodata_pipeline_tests.exports.test_lerobot import B_FRAMES, VERSIONS, export
from robodata_pipeline_tests.support.exported import lines
from robodata_pipeline_tests.support.lerobot import edit_info, key, video_path, write_v2
from robodata_pipeline_tests.support.media import read_video, write_video
from robodata_pipeline_tests.support.takes import picture, read_picture, take, takes
from robodata_pipeline_tests.support.workspace import flip_byte, tree

FIGURES = ("mean", "std", "min", "max", "q01", "q99")
CODINGS = [
    {"options": B_FRAMES | {"x264-params": "keyint=250:bframes=3:b-adapt=0:scenecut=0"}},
    {"options": {"g": "250"}, "pixels": "yuvj444p"},
    {"options": {"g": "250"}, "colour": (1, 1)},
    {"codec": "hevc"},
    {"codec": "libsvtav1", "options": {"g": "250"}},
]


def joined(videos, folder):
    """Joins videos one by one without decoding them, after the check that lerobot makes."""
    kinds, result = set(), videos[0]
    for video in videos:
        with av.open(str(video)) as opened:
            stream = opened.streams.video[0]
            kinds.add((stream.codec.canonical_name, stream.pix_fmt, stream.base_rate))
    assert len(kinds) == 1
    for number, video in enumerate(videos[1:]):
        (folder / "list").write_text(f"ffconcat version 1.0\nfile '{result}'\nfile '{video}'\n")
        result = folder / f"joined{number}.mp4"
        both = av.open(str(folder / "list"), format="concat", options={"safe": "0"})
        with both, av.open(str(result), "w") as mp4:
            stream = mp4.add_stream_from_template(both.streams.video[0], opaque=True)
            for packet in both.demux():
                if packet.size:
                    packet.stream = stream
                    mp4.mux(packet)
    return result


def assert_can_be_joined(exported, folder):
    videos = [episode.files[key("top")] for episode in exported.episodes]
    for order in (videos, videos[::-1]):
        apart = [image for video in order for image in read_video(video)]
        result = joined(order, folder)
        assert np.array_equal([*read_video(result)], apart)
        with av.open(str(result)) as opened:
            times = [frame.time for frame in opened.decode(0)]
        np.testing.assert_allclose(times, np.arange(len(apart)) / 10, atol=1e-5)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("coding", CODINGS, ids=range(len(CODINGS)))
def test_copied_and_encoded_videos_can_be_joined(workspace, version, coding):
    write_v2(workspace.source, recorded := [take(n, 30) for n in range(3)], ["top"], **coding)
    exported = export(workspace, {"version": version}, {1: {"keep": [20, 29]}})
    exported.assert_holds(recorded, {key("top"): "top"}, {1: slice(20, 29)})
    assert_can_be_joined(exported, workspace.folder)


def test_a_source_whose_videos_are_coded_in_several_ways(workspace):
    write_v2(workspace.source, recorded := takes(len(CODINGS) + 2), ["top"])
    for episode, coding in zip(recorded, CODINGS, strict=False):
        images = map(picture, episode.marks)
        write_video(video_path(workspace.source, episode.number), images, **coding)
    exported = export(workspace)
    exported.assert_holds(recorded, {key("top"): "top"})
    assert_can_be_joined(exported, workspace.folder)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("fps", [30, 29.97, 7.5])
def test_the_frame_that_plays_at_a_timestamp_is_the_steps_own(workspace, version, fps):
    """GR00T N1.5 asks torchcodec for that frame, and lerobot for one within 0.1 ms."""
    write_v2(workspace.source, [recorded := take(0, 100)], ["top"])
    (episode,) = export(workspace, {"version": version}, fps=fps).episodes
    with av.open(str(episode.files[key("top")])) as video:
        frames = list(video.decode(0))
    starts = [frame.pts * frame.time_base for frame in frames]
    for step, timestamp in enumerate(episode.columns["timestamp"].ravel()):
        assert 0 <= Fraction(timestamp) - starts[step] < 1e-4
        assert read_picture(frames[step].to_ndarray(format="rgb24"))[0] == recorded.marks[step]


def test_lerobots_tolerance_holds_in_a_long_episode(workspace):
    write_v2(workspace.source, [take(0, 7000)], [])
    (episode,) = export(workspace, fps=3).episodes
    frames = np.float32(np.arange(7000) / 3)  # lerobot compares in float32
    assert np.abs(episode.columns["timestamp"].ravel() - frames).max() < 1e-4


def test_what_the_readers_of_v2_open(workspace):
    write_v2(workspace.source, recorded := takes(3))
    exported = export(workspace, {"version": "v2.1"})
    # openpi's lerobot takes every table under data/, in the order of their names.
    tables = sorted(exported.root.glob("data/**/*.parquet"))
    actions = np.concatenate([pq.read_table(table)["action"].to_pylist() for table in tables])
    assert np.array_equal(actions, np.concatenate([episode.action for episode in recorded]))
    for row in lines(exported.root / "meta/episodes_stats.jsonl"):
        assert all(figures["count"] for figures in row["stats"].values())
    # GR00T and starVLA compute statistics from these, and find a camera's size by name.
    assert sorted(exported.root.glob("data/*/*.parquet")) == tables
    for camera in exported.cameras:
        feature = exported.info["features"][camera]
        assert dict(zip(feature["names"], feature["shape"], strict=True))["width"] == 80
        assert (feature["info"]["video.channels"], feature["info"]["video.fps"]) == (3, 10)
    # N1.5 wants six figures in every entry, and indexes all that it finds by dimension.
    for name, figures in exported.stats.items():
        assert figures.keys() >= {*FIGURES}
        assert {np.shape(v) for v in figures.values()} == {
            (*exported.info["features"][name]["shape"],)
        }


def test_groots_groups_and_fingerprints(workspace):
    write_v2(workspace.source, takes(1, state=4), ["top"])
    names = ["lift", "left_Gripper", "turn", "right_gripper"]
    features = json.loads((workspace.source / "meta/info.json").read_text())["features"]
    features["observation.state"]["names"] = names
    edit_info(workspace.source, features=features)
    exported = export(workspace, {"version": 2.1}, stats_formats=["groot"])
    groups = ["arm", "gripper", "arm_2", "gripper_3"]
    assert exported.modality["state"] == {
        name: {"start": at, "end": at + 1} for at, name in enumerate(groups)
    }
    assert exported.modality["action"] == {"all": {"start": 0, "end": 2}}
    assert exported.modality["video"] == {"top": {"original_key": key("top")}}
    # Current GR00T rewrites a file that has more or less than this.
    floats = ["observation.state", "action", "timestamp"]
    assert [*exported.stats.pop("__fingerprints__")] == [*exported.stats] == floats

    own = {"state": {"base": {"start": 0, "end": 3}, "hand": {"start": 3, "end": 4}}}
    (workspace.source / "meta/modality.json").write_text(json.dumps(own))
    exported = export(workspace, {"version": 2.1})
    assert exported.modality["state"] == own["state"]
    assert "__fingerprints__" not in exported.stats


def recompute_statistics(root, scale=1):
    """Writes stats.json in place and in float32, as GR00T does with a file that it dislikes."""
    table, stats = pq.read_table([*root.glob("data/*/*.parquet")]), {}
    for name in ("observation.state", "action"):
        values = np.array(table[name].to_pylist(), np.float32) * scale
        figures = [values.mean(0), values.std(0), values.min(0), values.max(0)]
        figures += [*np.quantile(values, [0.01, 0.99], axis=0)]
        stats[name] = dict(zip(FIGURES, np.array(figures).tolist(), strict=True))
    (root / "meta/stats.json").write_text(json.dumps(stats, indent=4))
    (root / "meta/relative_stats.json").write_text("{}")


def test_training_with_groot_harms_no_version(workspace):
    write_v2(workspace.source, takes(2))
    root = export(workspace, {"version": "v2.1"}).root
    workspace.run_stages()
    (version,) = root.parent.glob("lerobot-versions/*/")
    before = tree(version)
    recompute_statistics(root)
    assert tree(version) == before
    recompute_statistics(version)
    assert "the lerobot export is whole" in workspace.robodata("verify", "arm")
    assert workspace.status()["state"] == "current"
    assert workspace.export("lerobot").written == 0

    recompute_statistics(version, scale=2)
    assert "stats.json has" in workspace.robodata("verify", "arm", status=1)
    workspace.export("lerobot")
    flip_byte(version / "meta/stats.json", 60)
    assert "stats.json fails its checksum" in workspace.robodata("verify", "arm", status=1)


def test_statistics_that_were_written_anew_are_not_lost(workspace):
    write_v2(workspace.source, takes(2))
    root = export(workspace, {"version": "v2.1"}).root
    (version,) = root.parent.glob("lerobot-versions/*/")
    for folder in (root, version):
        recompute_statistics(folder)
    theirs = (root / "meta/stats.json").read_bytes()
    export(workspace, {"version": "v2.1"}, {0: {"drop": True}})
    workspace.run_stages()
    workspace.robodata("gc", "--yes")
    (aside,) = root.parent.glob("lerobot-set-aside/*/")
    assert not [*version.rglob("*.mp4")]
    for folder in (aside, version):
        assert (folder / "meta/stats.json").read_bytes() == theirs
    assert (root / "meta/stats.json").read_bytes() != theirs

    export(workspace, {"version": "v2.1"})  # going back overwrites nothing either
    assert [path.read_bytes() for path in root.parent.rglob("stats.json")].count(theirs) == 2
