"""`robodata verify` on video shards."""

import os

import numpy as np
import pytest

from robodata_pipeline.ingest.cache import Cache
from robodata_pipeline.media import mp4
from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline.shards import stretches
from robodata_pipeline_tests.cli.test_verify import other_action, rot, swapped_cameras
from robodata_pipeline_tests.support.lerobot import table_path, write_v2
from robodata_pipeline_tests.support.replay_buffer import ends_of, joined_arrays, write_arrays
from robodata_pipeline_tests.support.takes import TASKS, steps_of, take, takes

SETTINGS = {"shards": "video", "max_samples": 25, "validation_fraction": 0.3}


@pytest.fixture
def source(workspace):
    write_v2(workspace.source, takes(5))


def test_a_sound_version_is_compared_without_storing_a_frame(workspace, source, monkeypatch):
    assert workspace.build(**SETTINGS).shards("validation")
    assert "is whole" in workspace.robodata("verify", "arm")
    workspace.configure(image={"size": 32})
    monkeypatch.delattr(Codecs, "encode")
    monkeypatch.delattr(Cache, "save_video")
    assert "equal to the source" in workspace.robodata("verify", "arm", "--source")


@pytest.mark.parametrize(
    ("name", "spoil"), [("shard-00001.tar", rot), ("val-00000.tar", os.unlink), ("index.npz", rot)]
)
def test_damage_is_named_and_the_next_build_replaces_it(workspace, source, name, spoil):
    built = workspace.build(**SETTINGS)
    whole = built.files()
    spoil(built.version_folder / name)
    for options in ([], ["--source"]):
        message = workspace.robodata("verify", "arm", *options, status=1)
        assert name in message and "shard-00000.tar" not in message
    assert list(workspace.run_stages().packed.damage) == [name]
    assert workspace.published().files() == whole


@pytest.mark.parametrize("field", ["offset", "steps", "samples", "head_size", "videos", "tasks"])
def test_an_index_that_was_written_wrong(workspace, source, monkeypatch, field):
    make_index = stretches._index

    def wrong_index(*arguments):
        index = make_index(*arguments)
        arrays = {"videos": index.videos["offset"], "tasks": index.tasks}
        (arrays[field] if field in arrays else index.stretches[field])[-1] += 1
        return index

    monkeypatch.setattr(stretches, "_index", wrong_index)
    workspace.build(**SETTINGS)
    assert "does not match index.npz" in workspace.robodata("verify", "arm", status=1)


def test_a_table_of_packets_that_was_written_wrong(workspace, source, monkeypatch):
    spans = mp4.frame_spans
    monkeypatch.setattr(mp4, "frame_spans", lambda content: spans(content)[::-1])
    workspace.build(**SETTINGS)
    assert "does not match index.npz" in workspace.robodata("verify", "arm", status=1)


def one_frame_late(root):
    recorded = takes(5)
    recorded[2].marks[7] = recorded[2].marks[6]
    table_path(root, 2).unlink()
    write_v2(root, recorded)


def shorter(root):
    table_path(root, 0).unlink()
    write_v2(root, [steps_of(take(0), slice(5)), *takes(5)[1:]])


DIFFERENCES = {
    "episode 1: frame 4 differs in action": other_action,
    "episode 1: frame 0 differs in cam0.mp4 (": swapped_cameras,
    "episode 2: frame 7 differs in cam0.mp4, cam1.mp4": one_frame_late,
    "frame 0 differs in task": lambda root: write_v2(root, takes(5), tasks=TASKS[::-1]),
    "episode 5 is in the source, but not packed": lambda root: write_v2(root, takes(6)),
    "episode 0 has another length": shorter,
}


@pytest.mark.parametrize("difference", DIFFERENCES)
def test_a_source_that_says_otherwise(workspace, source, difference):
    workspace.build(**SETTINGS)
    DIFFERENCES[difference](workspace.source)
    said = workspace.robodata("verify", "arm", "--source", status=1)
    assert difference in said
    assert "mp4" in difference or "mp4" not in said


def test_colours_that_were_swapped_on_the_way(workspace, source, monkeypatch):
    def swapped(codecs, frame, *camera):
        return ready(codecs, codecs.pixels(frame, *camera)[..., ::-1].copy())

    ready = Codecs.video_frame
    with monkeypatch.context() as patch:
        patch.setattr(Codecs, "video_frame", swapped)
        workspace.build(**SETTINGS)
    assert "frame 0 differs in cam0.mp4" in workspace.robodata(
        "verify", "arm", "--source", status=1
    )


@pytest.mark.parametrize("quality", [1, 50, 90, 100])
def test_the_loss_in_pure_noise_is_no_difference(workspace, quality):
    recorded = take(0, 9)
    noise = np.random.default_rng(0).integers(0, 256, (9, 64, 48, 3), np.uint8)
    arrays = joined_arrays([recorded], (), np.uint8) | {"top": noise}
    write_arrays(workspace.source, ends_of([recorded]), arrays)
    workspace.build(shards="video", image={"quality": quality})
    assert "equal to the source" in workspace.robodata("verify", "arm", "--source")
