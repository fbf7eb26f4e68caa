import json
import pickle
import shutil
import sys
import zipfile
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from robodata_pipeline import open_episodes
from robodata_pipeline_tests.support.hdf5 import write_aloha
from robodata_pipeline_tests.support.lerobot import edit_json
from robodata_pipeline_tests.support.media import assert_faithful, decode, write_video
from robodata_pipeline_tests.support.published import assert_stats, joined
from robodata_pipeline_tests.support.replay_buffer import (
    ends_of,
    joined_arrays,
    write_arrays,
    write_buffer,
    write_recorded,
)
from robodata_pipeline_tests.support.takes import Take, picture, take, takes
from robodata_pipeline_tests.support.workspace import flip_byte, truncate

TAKES = takes(4)  # their rows end at 9, 21, 36 and 54
UNSAID = {"tasks": [""] * 3}


def zipped(folder, file, prefix="", method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file, "w", method) as archive:
        for path in sorted(folder.rglob("*")):
            archive.write(path, prefix + str(path.relative_to(folder)))
    return file


@pytest.fixture
def decompressed(monkeypatch):
    """How often Blosc was given each chunk."""
    import numcodecs

    counts, plain = Counter(), numcodecs.Blosc.decode

    def counting(self, content, out=None):
        counts[bytes(content)] += 1
        return plain(self, content, out)

    monkeypatch.setattr(numcodecs.Blosc, "decode", counting)
    return counts


def assert_equal_to(published, ends, state, action, images, last=0):
    """`last` steps of each episode are left out."""
    spans = [slice(a, b - last) for a, b in zip([0, *ends], ends, strict=False)]
    truth = [Take(n, state[rows], action[rows]) for n, rows in enumerate(spans)]
    published.assert_holds(truth, [], **UNSAID)
    for sample in published.samples():
        row = spans[sample["episode"]].start + sample["frame"]
        assert_faithful(decode(sample["cam0.jpg"]), images[row])


def test_push_t_equals_zarrs_own_reading(workspace, real_data, decompressed):
    import zarr

    published = workspace.build(path=real_data / "pusht.zarr")
    assert len(decompressed) >= 3 * 9 and max(decompressed.values()) == 2
    group = zarr.open_group(real_data / "pusht.zarr", mode="r")
    state, action, images = (group[f"data/{key}"][:] for key in ("state", "action", "img"))
    assert_equal_to(published, group["meta/episode_ends"][:], state, action, images.astype("u1"))
    assert (published.manifest["samples"], published.manifest["fps"]) == (1347, None)


def test_umi_equals_its_files_read_without_zarr(workspace, real_data):
    from imagecodecs import jpegxl_decode

    file = real_data / "stand-ins/umi-jpegxl.zarr.zip"
    assert "umi-jpegxl: zarr, 3 episodes" in workspace.robodata("add", file)
    workspace.robodata("build")
    workspace.robodata("verify", "umi-jpegxl", "--source")
    with zipfile.ZipFile(file) as archive:

        def numbers(key, width):
            content = b"".join(archive.read(f"data/robot0_{key}/{n}.0") for n in range(3))
            return np.frombuffer(content, "<f4").reshape(-1, width)[:60]

        parts = numbers("eef_pos", 3), numbers("eef_rot_axis_angle", 3), numbers("gripper_width", 1)
        images = [jpegxl_decode(archive.read(f"data/camera0_rgb/{n}.0.0.0")) for n in range(60)]
    assert workspace.published("umi-jpegxl").manifest["wrist_cameras"] == ["camera0_rgb"]
    state = np.hstack(parts)
    assert_equal_to(workspace.published("umi-jpegxl"), [25, 45, 60], state, state[1:], images, 1)


@pytest.mark.parametrize("seed", range(8))
def test_any_chunks_give_the_same_episodes_for_two_decompressions(workspace, decompressed, seed):
    random = np.random.default_rng(seed)
    some = [take(number, int(random.choice([1, 2, 5, 8, 40]))) for number in range(7)]
    for one, start in zip(some, [0, *ends_of(some)], strict=False):
        one.marks = start + np.arange(len(one))  # so that no two chunks are equal
    arrays = joined_arrays(some, dtype=np.float32 if seed % 2 else np.uint8)
    rows = {key: int(random.choice([1, 4, 5, 33, 300])) for key in arrays}
    write_arrays(workspace.source, ends_of(some), arrays, rows)
    workspace.build().assert_holds(some, **UNSAID)
    assert len(decompressed) > 3 and max(decompressed.values()) <= 2


@pytest.mark.parametrize(
    "options",
    [
        {"compressors": None, "order": "F"},
        {"chunk_key_encoding": {"name": "v2", "separator": "/"}},
        {"version": 3},
        {"version": 3, "shards": "auto"},
    ],
)
@pytest.mark.filterwarnings("ignore:Automatic shard")
def test_ways_of_storing(workspace, options):
    write_buffer(workspace.source, TAKES, rows=4, **options)
    workspace.build().assert_holds(TAKES, **UNSAID)


def test_jpeg_2000_nested_keys_and_chunks_across_a_frame(workspace):
    import zarr
    from imagecodecs.numcodecs import Jpeg2k, register_codecs

    register_codecs(verbose=False)
    arrays = joined_arrays(TAKES)
    top, wrist = arrays.pop("top"), arrays.pop("wrist")
    arrays["obs/joints"] = arrays.pop("state")
    group = zarr.open_group(write_arrays(workspace.source, ends_of(TAKES), arrays))
    group.create_array("data/top", data=top, chunks=(1, 48, 80, 3), compressors=Jpeg2k(level=50))
    group.create_array(
        "data/wrist", data=wrist, chunks=(5, 30, 30, 2), config={"write_empty_chunks": True}
    )
    group.create_array("data/notes", shape=(54,), dtype=str)
    assert "obs/joints  float32[3]" in workspace.refusal()
    workspace.build(state=["joints"]).assert_holds(TAKES, **UNSAID)


def test_zips_and_the_folders_that_hold_a_buffer(workspace):
    folder = write_buffer(workspace.folder / "a/arm.zarr", TAKES)
    (workspace.folder / "b").mkdir()
    plain = zipped(folder, workspace.folder / "b/Arm.ZARR.ZIP")
    nested = zipped(folder, workspace.folder / "ärm 1.zip", "x/arm.zarr/", zipfile.ZIP_DEFLATED)
    workspace.config["workers"] = 2
    for path in (folder.parent, plain.parent, nested):
        workspace.build(path=path).assert_holds(TAKES, **UNSAID)
    assert_stats(workspace.stats(path=plain)["action"], joined(TAKES, "action"))

    write_aloha(plain.parent, takes(1))  # now the zip is a trainer's cache
    assert workspace.build(path=plain.parent).manifest["settings"]["format"] == "aloha"
    truncate(nested, 100)
    assert "ärm 1.zip is truncated" in workspace.refusal(path=nested)
    other = zipped(folder / "data", workspace.folder / "other.zip")
    assert "holds no meta/episode_ends" in workspace.refusal(path=other)


def test_workers_end_without_a_warning(workspace):
    write_buffer(workspace.source, TAKES)
    process = workspace.start("pack", "--src", workspace.source, "--out", "flat", "--workers", 2)
    printed = process.communicate()[0]
    assert process.returncode == 0 and "Warning" not in printed, printed


def test_appending_decodes_only_the_last_chunks(workspace):
    write_buffer(workspace.source, TAKES)
    workspace.build()
    write_buffer(workspace.source, takes(5))
    assert workspace.run_stages().catalog.decoded == 2
    workspace.published().assert_holds(takes(5), **UNSAID)


@pytest.mark.parametrize(
    ("file", "damage", "bad", "reason"),
    [
        ("data/top/1.0.0.0", lambda path: path.unlink(), [0, 1], "lacks the chunk data/top/1."),
        ("data/top/4.0.0.0", truncate, [2], "has a truncated data/top/4.0.0.0"),
        ("data/action/6.0", truncate, [3], "it has a truncated data/action/6.0"),
        ("data/action/5.0", lambda path: flip_byte(path, 0), [2, 3], "has a damaged chunk"),
        (
            "data/state/.zarray",
            lambda path: edit_json(path, lambda array: array.update(shape=[50, 3])),
            [3],
            "it ends at row 54, but data/state has 50",
        ),
    ],
)
def test_damage_spoils_only_the_episodes_in_that_chunk(workspace, file, damage, bad, reason):
    damage(write_buffer(workspace.source, TAKES) / file)
    assert reason in workspace.refusal()
    published = workspace.build(max_bad_fraction=1)
    assert list(published.skipped) == bad
    published.assert_holds([one for one in TAKES if one.number not in bad], **UNSAID)


def test_chunks_that_the_writer_left_out(workspace):
    still = [replace(one, action=abs(one.action) * (one.number < 2)) for one in TAKES]
    write_buffer(workspace.source, still, config={"write_empty_chunks": False})
    assert "set `missing_chunks: fill`" in workspace.refusal()
    workspace.build(missing_chunks="fill").assert_holds(still, **UNSAID)


@pytest.mark.parametrize(
    ("ends", "message"),
    [
        ([9, 5, 54], "does not count up"),
        ([9.5, 54], "does not count up"),
        ([9, 9, 54], "it has 0 steps"),
        ([9, 2**60], "steps; 1 to 10,000,000 are allowed"),
        (np.zeros(0, int), "lists no episodes"),
    ],
)
def test_ends_that_make_no_sense(workspace, ends, message):
    write_arrays(workspace.source, ends, joined_arrays(TAKES))
    assert message in workspace.refusal()


def test_rows_after_the_last_end_are_named(workspace):
    write_arrays(workspace.source, ends_of(TAKES[:3]), joined_arrays(TAKES))
    published = workspace.build()
    published.assert_holds(TAKES[:3], **UNSAID)
    assert "'action' has 18 rows after the last" in str(published.manifest["warnings"])


class _Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


def test_a_buffer_cannot_run_code_or_claim_all_memory(workspace):
    write_buffer(workspace.source, TAKES)
    top = workspace.source / "data/top"
    edit_json(top / ".zarray", lambda array: array.update(compressor={"id": "pickle"}))
    (top / "0.0.0.0").write_bytes(pickle.dumps(_Trap()))
    wrist = workspace.source / "data/wrist/.zarray"
    edit_json(wrist, lambda array: array.update(chunks=[10**9, 48, 80, 3]))
    warnings = json.dumps(workspace.build().manifest["warnings"])
    assert "the codec 'pickle', which is not read" in warnings and "values are allowed" in warnings
    assert not (workspace.folder / "sprung").exists()


def test_a_copy_without_hidden_files(workspace):
    for hidden in list(write_buffer(workspace.source, TAKES).rglob(".z*")):
        hidden.unlink()
    assert "lacks meta/episode_ends/.zarray" in workspace.refusal()


@pytest.mark.parametrize("inside", ["", "replay_buffer.zarr"])
def test_videos_beside_the_buffer_are_sampled_by_time(workspace, inside):
    write_recorded(workspace.source, TAKES)
    published = workspace.build(path=workspace.source / inside)
    published.assert_holds(TAKES, **UNSAID)
    assert (published.manifest["fps"], published.manifest["cameras"]) == (
        10,
        ["camera_0", "camera_1"],
    )


def test_a_change_to_the_videos_beside_is_noticed(workspace, monkeypatch):
    monkeypatch.setattr("robodata_pipeline.pipeline.tree_fingerprint.SETTLED_AFTER_NS", 0)
    write_recorded(workspace.source, TAKES[:1])
    workspace.build(path=workspace.source / "replay_buffer.zarr")
    assert workspace.status()["state"] == "current"
    shutil.copy(workspace.source / "videos/0/1.mp4", workspace.source / "videos/0/0.mp4")
    assert workspace.status()["state"] == "stale"


def test_videos_that_do_not_fit(workspace):
    def record(number, frames):
        marks = np.repeat(TAKES[number].marks, 3)[:frames]
        write_video(workspace.source / f"videos/{number}/0.mp4", map(picture, marks), fps=30)

    write_recorded(workspace.source, TAKES)
    record(0, 3 * 8)
    record(1, 3 * 5)
    shutil.rmtree(workspace.source / "videos/2")
    published = workspace.build(max_bad_fraction=1)
    assert published.skipped[1] == "videos/1/0.mp4 ends before step 5 of 12, at 0.50 s"
    assert published.skipped[2].startswith("missing videos/2/0.mp4")
    first = TAKES[0]
    trimmed = Take(0, first.state[:8], first.action[:8], marks=first.marks)
    published.assert_holds([trimmed, TAKES[3]], **UNSAID)


def test_videos_without_timestamps_need_the_rate(workspace):
    write_recorded(workspace.source, TAKES[:2], timestamps=False)
    assert "no 'timestamp' or `fps` to pair by" in workspace.refusal()
    workspace.build(fps=10).assert_holds(TAKES[:2], **UNSAID)


def test_without_the_extra(workspace, monkeypatch):
    write_buffer(workspace.source, TAKES[:1], ())
    monkeypatch.setitem(sys.modules, "zarr", None)
    assert "pip install '.[zarr]'" in workspace.refusal()
    other = zipped(workspace.source / "data", workspace.folder / "other.zip")
    assert "Unpack it" in workspace.refusal(path=other)


def write_marked(root, markers, group="data/", version=2):
    """Writes the takes into a store that has these arrays in place of meta/episode_ends."""
    import zarr

    store = zarr.open_group(root, mode="w", zarr_format=version)
    arrays = {group + key: values for key, values in joined_arrays(TAKES).items()} | markers
    for key, values in arrays.items():
        values, keep_all = np.asarray(values), {"write_empty_chunks": True}
        store.create_array(key, data=values, chunks=(7, *values.shape[1:]), config=keep_all)
    return root


def flags(*rows):
    return np.isin(np.arange(54), rows)


@pytest.mark.parametrize(
    ("markers", "group", "version"),
    [
        ({"meta/episode_starts": [0, 9, 21, 36]}, "data/", 2),
        ({"data/terminals": flags(8, 35), "data/timeouts": flags(20)}, "data/", 3),
        ({"episode_lengths": [9, 12, 15, 18]}, "", 2),
        ({"episode_id": np.repeat([5, 2, 5, 0], [9, 12, 15, 18]), "terminals": flags(3)}, "", 3),
    ],
)
def test_other_markers_of_episodes(workspace, markers, group, version):
    folder = write_marked(workspace.folder / "arm.zarr", markers, group, version)
    for path in (folder, zipped(folder, workspace.folder / "arm.zip", "arm.zarr/")):
        workspace.build(path=path).assert_holds(TAKES, **UNSAID)


def test_a_marker_that_does_not_fit_the_arrays_is_refused(workspace):
    write_marked(workspace.source, {"meta/episode_lengths": [9, 12, 15]})
    assert "'meta/episode_lengths' ends at row 36, but the table has 54" in workspace.refusal()


def test_arrays_of_episodes_are_tags_and_a_short_array_spoils_only_those_who_want_it(workspace):
    arrays = {"meta/episode_ends": ends_of(TAKES), "meta/seed": [7, 8, 9, 10]}
    arrays |= {"meta/success": [True, False, True, True], "data/reward": np.arange(40.0)}
    episodes = list(open_episodes(write_marked(workspace.source, arrays)))
    assert [episode.tags["seed"] for episode in episodes] == [7, 9, 10]
    assert episodes[1].columns["reward"].tolist() == [*range(21, 36)]
    assert "reward" not in episodes[2].columns
    assert workspace.build().manifest["failed_episodes"] == [1]
    assert "ends at row 54, but data/reward has 40" in workspace.refusal(columns=["reward"])
