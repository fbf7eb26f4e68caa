"""The RLDS export: what TFDS and our own source read from it, and how it changes."""

import signal
import subprocess
import sys

import numpy as np
import pytest
import simplejpeg
import yaml

from robodata_pipeline import open_episodes
from robodata_pipeline.exports.rlds import records, stage
from robodata_pipeline.media.tfrecord.framing import read_record, record_offsets
from robodata_pipeline.media.tfrecord.messages import parse_example
from robodata_pipeline.sources.rlds.features import read_leaves
from robodata_pipeline_tests.exports.test_lerobot_versions import contents
from robodata_pipeline_tests.publish.test_buckets import needs_server, prefix  # noqa: F401
from robodata_pipeline_tests.support.columns import add_columns
from robodata_pipeline_tests.support.lerobot import key, write_v2
from robodata_pipeline_tests.support.media import encode
from robodata_pipeline_tests.support.takes import TASKS, picture, read_picture, takes
from robodata_pipeline_tests.support.tensorflow import ask_tfds
from robodata_pipeline_tests.support.workspace import flip_byte

EXPORT = "out/arm/exports/rlds"
HELD_OUT = {"validation_fraction": 0.3, "validation_seed": 2}


@pytest.fixture
def small_files(monkeypatch):
    monkeypatch.setattr(stage, "STEPS_IN_A_FILE", 30)


def export(workspace, options=None, **settings):
    workspace.build(exports={"rlds": options}, shards=False, **settings)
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
        "phase": [f"Schritt {step // 4} 手" for step in steps],
    }


def tags_of(number):
    tags = {"score": number / 3, "tries": number, "tidy": number % 2 == 0, "by/whom": "Zoë"}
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
    assert "dataset_2_arms:1.0.0" in (workspace.folder / "given/README.md").read_text()
    bridge = real_data / "rlds-bridge"
    workspace.build("again", path=bridge, exports=["rlds"], shards=False, last_step="keep")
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
        *("dataset_2_arms", workspace.folder / "given"),
        *("again", workspace.folder / "out/again/exports/rlds"),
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
    fresh = workspace.build("fresh", exports={"rlds": {"name": "arm"}}, edits="edits.yaml").folder
    assert contents(root / "arm") == contents(fresh / "exports/rlds/arm")


def test_it_is_kept_checked_mended_and_cleaned_up(workspace):
    write_v2(workspace.source, takes(4))
    root = export(workspace, **HELD_OUT)
    assert workspace.status()["state"] == "current"
    workspace.robodata("keep", "arm", "--as", "paper")
    kept = workspace.export("rlds").folders["version"].path
    export(workspace, {"quality": 80})
    unkept = workspace.export("rlds").folders["version"].path

    # As OpenVLA does when it first reads a dataset. It would be wrong for other episodes.
    (note := root / "arm/1.0.0/dataset_statistics_5f.json").write_text("{}")
    assert workspace.status()["state"] == "current"
    export(workspace, {"size": 32})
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


def test_missing_images_are_black_and_mixed_sizes_are_left_open(workspace):
    recorded, sources = takes(2), [{"path": name} for name in "ab"]
    write_v2(workspace.folder / "a", recorded, ["top", "wrist"], stills="JPEG")
    write_v2(workspace.folder / "b", recorded, ["top"], stills="JPEG")
    larger = encode(picture(0, size=(96, 160)), "JPEG")
    add_columns(
        workspace.folder / "b", recorded, lambda take: {key("top"): [{"bytes": larger}] * len(take)}
    )
    entry = {"sources": sources, "exports": ["rlds"], "image": {"size": 32}}
    entry["cameras"] = {"top": "top", "wrist": "wrist"}
    workspace.config["datasets"]["arm"] = entry
    workspace.save()
    warnings = "".join(workspace.export("rlds").warnings)
    assert "has black frames" in warnings
    assert "last 5%" in warnings

    folder = workspace.folder / EXPORT / "arm/1.0.0"
    shapes = {name: leaf.shape for name, leaf in read_leaves(folder).items()}
    assert (shapes["observation/top"], shapes["observation/wrist"]) == ((-1, -1, 3), (48, 80, 3))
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
    assert "Try 'my_cube'" in workspace.refusal(exports={"rlds": {"name": "My-Cube"}})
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
def test_on_s3(workspace, prefix, small_files):  # noqa: F811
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
        assert sum(name.startswith("arm/1.0.0/") for name in files) == 6
    assert all(given[name] == stored[name] for name in stored if name.startswith("arm/"))
    assert_reads_back(workspace.folder / "given", recorded)
