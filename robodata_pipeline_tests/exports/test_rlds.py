"""The RLDS export: what TFDS and our own source read from it, and how it changes."""

import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import simplejpeg
import yaml
from PIL import Image

from robodata_pipeline import open_episodes
from robodata_pipeline.exports.rlds import records, stage
from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline.media.tfrecord.framing import read_record, record_offsets
from robodata_pipeline.media.tfrecord.messages import parse_example
from robodata_pipeline.sources.rlds.features import read_leaves
from robodata_pipeline_tests.exports.test_lerobot_versions import contents
from robodata_pipeline_tests.support.buckets import on_both_stores
from robodata_pipeline_tests.support.columns import add_columns
from robodata_pipeline_tests.support.lerobot import key, write_v2
from robodata_pipeline_tests.support.media import encode
from robodata_pipeline_tests.support.publishing import needs_server, prefix  # noqa: F401
from robodata_pipeline_tests.support.takes import TASKS, picture, read_picture, takes
from robodata_pipeline_tests.support.tensorflow import ask_tfds
from robodata_pipeline_tests.support.workspace import flip_byte

EXPORT, NAME = "out/arm/exports/rlds", "robodata_arm"
HELD_OUT = {"validation_fraction": 0.3, "validation_seed": 2}


@pytest.fixture
def small_files(monkeypatch):
    monkeypatch.setattr(stage, "STEPS_IN_A_FILE", 30)


def export(workspace, options=None, **settings):
    workspace.build(exports={"rlds": options}, **{"shards": False} | settings)
    return workspace.folder / EXPORT


def columns_of(take):
    steps = np.arange(len(take))
    return {
        "next.reward": (steps / 7).astype(np.float32),
        "clock": 1.8e9 + steps / 30,
        "pressed": steps % 3 == 0,
        "counts": np.c_[steps, -steps * 2**40],
        "observation/force": np.c_[steps, steps].astype(np.float64) / 3,
        "observation": steps.astype(np.uint8),
        "Kraft 手/x (N)": steps.astype(np.float16),
        "phase": [f"Schritt {step // 4} 手" for step in steps],
    }


def tags_of(number):
    tags = {"score": number / 3, "tries": number, "tidy": number % 2 == 0, "by/whom": "Zoë"}
    tags |= {"Größe 手": [True, 2, 0.5][number % 3], "episode_name": [7, "x"][number % 2]}
    return tags | ({"checked": True} if number == 1 else {})


def write_rich(workspace, recorded):
    """A source with videos and every kind of column, and the settings that give it tags."""
    add_columns(write_v2(workspace.source, recorded), recorded, columns_of)
    edits = {take.number: {"tags": tags_of(take.number)} for take in recorded}
    (workspace.folder / "edits.yaml").write_text(yaml.safe_dump({"episodes": edits}))
    return {"edits": "edits.yaml"}


def assert_reads_back(root, recorded, **settings):
    episodes = open_episodes(root, **settings)
    assert [episode.tags["episode_number"] for episode in episodes] == [t.number for t in recorded]
    for episode, source in zip(episodes, recorded, strict=True):
        assert np.array_equal(episode.state, source.state)
        assert np.array_equal(episode.action, source.action)
        assert [*episode.instructions] == [TASKS[source.task]] * len(source)
        for camera in ("top", "wrist"):
            pictures = map(read_picture, episode.images(f"observation/{camera}"))
            assert [*pictures] == [(mark, camera) for mark in source.marks]
    return episodes


@pytest.mark.needs("TensorFlow")
def test_tfds_loads_every_step_of_the_source(workspace, small_files, real_data):
    recorded = takes(7)
    settings = write_rich(workspace, recorded) | HELD_OUT
    built = workspace.build("2-Arms", exports=["rlds"], **settings)
    workspace.robodata("export", "2-Arms", "--format", "rlds", "--to", "given")
    assert "robodata_2_arms:1.0.0" in (workspace.folder / "given/README.md").read_text()
    bridge = real_data / "rlds-bridge"
    workspace.build("bridge", path=bridge, exports=["rlds"], shards=False, last_step="keep")
    code = """
        answer = []
        for name, folder in zip(arguments[::2], arguments[1::2]):
            splits = tfds.as_numpy(tfds.load(name, data_dir=folder))
            answer.append({
                str(split): [episode | {"steps": list(episode["steps"])} for episode in episodes]
                for split, episodes in splits.items()
            })
    """
    found, again, original = ask_tfds(
        workspace.folder,
        code,
        *("robodata_2_arms", workspace.folder / "given"),
        *("robodata_bridge", workspace.folder / "out/bridge/exports/rlds"),
        *("bridge_dataset", bridge),
    )

    sides = {"train": "train", "val": "validation"}
    assert found.keys() == sides.keys()
    for split, episodes in found.items():
        numbers = [episode["episode_metadata"]["episode_number"] for episode in episodes]
        wanted = [row["episode"] for row in built.episodes() if row["split"] == sides[split]]
        assert sorted(numbers) == wanted
        for number, episode in zip(numbers, episodes, strict=True):
            source, tags = recorded[number], episode["episode_metadata"]
            assert (tags["score"], tags["tries"]) == (number / 3, number)
            assert (tags["tidy"], tags["by.whom"]) == (number % 2 == 0, "Zoë".encode())
            assert tags["Größe 手"] == [1, 2, 0.5][number % 3]
            assert tags["source.episode_name"] == [b"7", b"x"][number % 2]
            assert tags["checked"] == (b"True" if number == 1 else b"")
            assert len(episode["steps"]) == len(source)
            for at, step in enumerate(episode["steps"]):
                seen, is_last = step["observation"], at == len(source) - 1
                assert np.array_equal(seen["state"], source.state[at])
                assert np.array_equal(step["action"], source.action[at])
                assert step["language_instruction"].decode() == TASKS[source.task]
                assert (step["is_first"], step["is_last"]) == (at == 0, is_last)
                for camera in ("top", "wrist"):
                    assert read_picture(seen[camera]) == (source.marks[at], camera)
                step |= {"observation/force": seen["force"], "phase": step["phase"].decode()}
                step["observation"] = step["source.observation"]
                step["Kraft 手/x (N)"] = step["Kraft 手"]["x (N)"]
                for name, values in columns_of(source).items():
                    assert np.array_equal(step[name], values[at]), name

    # Real episodes, whose JPEGs are copied, come out as TFDS reads them from the source.
    assert again.keys() == {"train"}
    for ours, theirs in zip(again["train"], original["train"], strict=True):
        assert ours["episode_metadata"].items() >= theirs["episode_metadata"].items()
        for step, expected in zip(ours["steps"], theirs["steps"], strict=True):
            seen, recorded_seen = step.pop("observation"), expected.pop("observation")
            assert seen.keys() >= {"state", "image_0"}
            assert np.array_equal(seen["image_0"], recorded_seen["image_0"])
            assert np.array_equal(seen["state"], recorded_seen["state"])
            assert not expected["is_last"]  # Bridge marks no step so
            for name, value in (expected | {"is_last": step is ours["steps"][-1]}).items():
                assert np.array_equal(step[name], value), name


def test_our_own_source_reads_it_back_whole(workspace):
    recorded = takes(3)
    root = export(workspace, **write_rich(workspace, recorded))
    for episode, source in zip(assert_reads_back(root, recorded), recorded, strict=True):
        assert episode.tags["score"] == source.number / 3
        for name, values in columns_of(source).items():
            name = "source.observation" if name == "observation" else name
            assert np.array_equal(episode.columns[name], values), name
    assert len(open_episodes(root, last_step="drop")[0]) == len(recorded[0]) - 1
    assert workspace.build("again", path=root, exports=["rlds"]).manifest["episodes"] == 3


def test_added_episodes_rename_the_other_files_and_do_not_write_them(workspace, small_files):
    write_v2(workspace.source, takes(4))
    root = export(workspace)
    before = {path.stat().st_ino: path.name for path in root.rglob("*.tfrecord-*")}
    first = workspace.export("rlds")
    assert (first.written, len(before)) == (0, 3)
    earlier = contents(first.folders["version"].path)

    write_v2(workspace.source, recorded := takes(6))
    assert workspace.status()["state"] == "stale"
    assert workspace.export("rlds").written == 3  # one file of episodes, and two of metadata
    after = {path.stat().st_ino: path.name for path in root.rglob("*.tfrecord-*")}
    assert {inode: after[inode].replace("of-00004", "of-00003") for inode in before} == before
    assert contents(first.folders["version"].path) == earlier
    assert_reads_back(root, recorded)

    (workspace.folder / "edits.yaml").write_text("episodes: {5: {instruction: stack}}")
    workspace.configure(exports=["rlds"], shards=False, edits="edits.yaml")
    assert workspace.export("rlds").written == 3
    fresh = workspace.build("fresh", exports={"rlds": {"name": NAME}}, edits="edits.yaml").folder
    assert contents(root / NAME) == contents(fresh / "exports/rlds" / NAME)


def images_in(root):
    """Returns each exported episode's JPEGs, by camera."""
    files = sorted(root.rglob("*.tfrecord-*"))
    examples = [parse_example(read_record(f, at)) for f in files for at in record_offsets(f)]
    return [
        {name: [*example[f"steps/observation/{name}"].bytes.value] for name in ("top", "wrist")}
        for example in examples
    ]


def test_a_frame_is_decoded_once_and_is_the_same_with_any_shards(workspace, monkeypatch):
    write_v2(workspace.source, recorded := takes(2))
    opened, frames = [], Codecs.frames
    monkeypatch.setattr(Codecs, "frames", lambda *given: opened.append(1) or frames(*given))
    image = {"size": [20, 30], "cameras": {"top": {"crop": [3, 4, 40, 60], "swap_red_blue": True}}}
    workspace.configure(exports=["rlds"], shards=False, image=image)
    workspace.export("rlds")
    whole = images_in(root := workspace.folder / EXPORT)

    opened.clear()
    (workspace.folder / "edits.yaml").write_text("episodes: {0: {drop: true}, 1: {keep: [2, 9]}}")
    workspace.configure(exports=["rlds"], shards=False, image=image, edits="edits.yaml")
    workspace.export("rlds")
    assert images_in(root) == [{name: jpegs[2:9] for name, jpegs in whole[1].items()}]
    assert not opened

    workspace.configure(exports=["rlds"], shards="video", image=image, edits="edits.yaml")
    from_cache = images_in(root)
    assert workspace.export("rlds").written == 3
    assert opened
    assert images_in(root) == from_cache
    for at, mark in enumerate(recorded[1].marks[2:9]):
        top = picture(mark, "top")[3:43, 4:64, ::-1]
        expected = np.asarray(Image.fromarray(top).resize((30, 20)), float)
        found = simplejpeg.decode_jpeg(from_cache[0]["top"][at])
        assert np.abs(found - expected).mean() < 8


def test_a_changed_column_rewrites_its_episodes_file(workspace, small_files):
    write_v2(workspace.source, recorded := takes(4), [])
    workspace.configure(exports=["rlds"], shards=False)
    for changed, written in ((None, 5), (3, 3)):

        def columns(take, changed=changed):
            return {"force": np.full(len(take), take.number == changed, np.float32)}

        add_columns(workspace.source, recorded, columns)
        assert workspace.export("rlds").written == written
    assert open_episodes(workspace.folder / EXPORT)[3].columns["force"].all()


def test_a_damaged_jpeg_in_the_cache_is_made_again(workspace):
    write_v2(workspace.source, recorded := takes(2))
    workspace.configure(exports=["rlds"], shards=False)
    workspace.export("rlds")
    for entry in workspace.folder.glob(".robodata/cache/entries/*/*"):
        if entry.read_bytes().startswith(b"\xff\xd8"):
            flip_byte(entry, 700)
    shutil.rmtree(workspace.folder / "out")
    workspace.export("rlds")
    assert_reads_back(workspace.folder / EXPORT, recorded)


def test_a_renamed_export_without_cameras_leaves_nothing_of_its_old_name(workspace):
    write_v2(workspace.source, recorded := takes(2))
    export(workspace, cameras=[])
    workspace.configure(exports={"rlds": {"name": "cube"}}, shards=False, cameras=[])
    assert workspace.export("rlds").written == 2  # the metadata
    assert [path.name for path in (workspace.folder / EXPORT).glob("[!.]*")] == ["cube"]
    for episode, source in zip(open_episodes(workspace.folder / EXPORT), recorded, strict=True):
        assert np.array_equal(episode.action, source.action)


def test_no_column_hides_another_whose_name_it_was_given(workspace):
    recorded, names = takes(1), ["source.x..y/z", "x//y"]
    ramp = np.arange(len(recorded[0]))
    columns = {name: ramp + at for at, name in enumerate(names)}
    add_columns(write_v2(workspace.source, recorded, []), recorded, lambda take: columns)
    (episode,) = open_episodes(export(workspace))
    assert (episode.columns["source.x..y/z"][0], episode.columns["source.source.x..y"][0]) == (0, 1)


def test_it_is_kept_checked_mended_and_cleaned_up(workspace):
    write_v2(workspace.source, takes(4))
    root = export(workspace, **HELD_OUT)
    assert workspace.status()["state"] == "current"
    workspace.robodata("keep", "arm", "--as", "paper")
    kept = workspace.export("rlds").folders["version"].path
    export(workspace, image={"quality": 80})
    unkept = workspace.export("rlds").folders["version"].path

    # As OpenVLA does when it first reads a dataset. It would be wrong for other episodes.
    (note := root / NAME / "1.0.0/dataset_statistics_5f.json").write_text("{}")
    assert workspace.status()["state"] == "current"
    export(workspace, image={"size": 32})
    assert not note.exists()
    assert not [*root.rglob("*-val.*")]
    workspace.robodata("gc", "--yes")
    assert kept.exists()
    assert not unkept.exists()

    whole = contents(root)
    flip_byte(next(root.rglob("*.tfrecord-*")), 500)
    assert "fails its checksum" in workspace.robodata("verify", "arm", status=1)
    workspace.export("rlds")
    assert contents(root) == whole
    workspace.robodata("export", "arm", "--format", "rlds", "--version", "paper", "--to", "a.tar")
    assert "is whole" in workspace.robodata("verify", "a.tar")


@pytest.mark.parametrize(
    ("shards", "size", "declared"), [(False, (96, 160), (-1, -1)), ("video", (48, 80), (48, 80))]
)
def test_missing_images_are_black_and_mixed_sizes_are_left_open(workspace, shards, size, declared):
    recorded, sources = takes(2), [{"path": name} for name in "ab"]
    write_v2(workspace.folder / "a", recorded, ["top", "wrist"], stills="JPEG")
    write_v2(workspace.folder / "b", recorded, ["top"], stills="JPEG")
    other = encode(picture(0, size=size), "JPEG")
    add_columns(
        workspace.folder / "b", recorded, lambda take: {key("top"): [{"bytes": other}] * len(take)}
    )
    entry = {"sources": sources, "exports": ["rlds"], "shards": shards}
    entry["cameras"] = {"top": "top", "wrist": "wrist"}
    workspace.config["datasets"]["arm"] = entry
    workspace.save()
    warnings = "".join(workspace.export("rlds").warnings)
    assert "has black frames" in warnings
    assert "last 5%" in warnings

    folder = workspace.folder / EXPORT / NAME / "1.0.0"
    shapes = {name: leaf.shape for name, leaf in read_leaves(folder).items()}
    assert (shapes["observation/top"], shapes["observation/wrist"]) == ((*declared, 3), (48, 80, 3))
    (file,) = folder.glob("*.tfrecord-*")
    examples = [parse_example(read_record(file, offset)) for offset in record_offsets(file)]
    assert len(examples) == 4
    for example in examples:
        name = example["episode_metadata/episode_name"].bytes.value[0]
        jpegs = example["steps/observation/wrist"].bytes.value
        images = np.array([*map(simplejpeg.decode_jpeg, jpegs)])
        assert images.shape == (len(recorded[int(name[2:])]), 48, 80, 3)
        assert images.any() == name.startswith(b"a#")


def test_a_name_or_an_episode_that_tfds_cannot_take_is_refused(workspace, monkeypatch):
    write_v2(workspace.source, takes(2))
    assert "lower-case letters" in workspace.refusal(exports={"rlds": {"name": "My-Cube"}})
    monkeypatch.setattr(records, "MOST_IMAGE_BYTES", 1000)
    assert "episode 0: its images take over 2 GB" in workspace.refusal(exports=["rlds"])
    assert not (workspace.folder / EXPORT).exists()


KILLED_AT_THE_LAST_FILE = """
import os, signal
from robodata_pipeline import build
from robodata_pipeline.exports.rlds import stage
from robodata_pipeline.publish import journal

def write_or_die(job, write=stage.write_records):
    if job.name.endswith("00003-of-00004"):
        os.kill(os.getpid(), signal.SIGKILL)
    return write(job)

stage.STEPS_IN_A_FILE, stage.write_records = 30, write_or_die
journal._SECONDS_BETWEEN_SAVES, journal._BYTES_SAVED_A_SECOND = 0, 1e12
build("datasets.yaml", "arm")
"""


def test_a_killed_export_shows_nothing_and_keeps_its_work(workspace, small_files):
    write_v2(workspace.source, takes(2))
    before = contents(root := export(workspace))
    write_v2(workspace.source, recorded := takes(6))
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_THE_LAST_FILE], cwd=workspace.folder)
    assert killed.returncode == -signal.SIGKILL
    assert contents(root) == before
    assert workspace.status()["state"] == "stale"
    assert workspace.export("rlds").written == 3  # the last file, and two of metadata
    assert_reads_back(root, recorded)
    assert "the rlds export is whole" in workspace.robodata("verify", "arm")


@needs_server
@on_both_stores
def test_in_a_bucket(workspace, prefix, small_files):  # noqa: F811
    write_v2(workspace.source, takes(4))
    workspace.configure(exports=["rlds"], shards=False)
    workspace.export("rlds")
    write_v2(workspace.source, recorded := takes(6))
    assert "wrote 3" in workspace.robodata("build")
    assert "arm: rlds export" in workspace.robodata("gc", "--yes")
    assert "the rlds export is whole" in workspace.robodata("verify", "arm")
    assert workspace.status()["state"] == "current"

    stored = prefix.version("exports/rlds")
    assert sum(".tfrecord-" in name for name in prefix.listing()) == 8
    workspace.robodata("export", "arm", "--format", "rlds", "--to", "given")
    given = contents(workspace.folder / "given")
    for files in (stored, given):
        assert sum(name.startswith(f"{NAME}/1.0.0/") for name in files) == 6
    assert all(given[name] == stored[name] for name in stored if name.startswith(NAME))
    assert_reads_back(workspace.folder / "given", recorded)
