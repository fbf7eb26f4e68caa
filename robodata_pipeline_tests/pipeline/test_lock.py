"""A choice of an episode stays with the recording, and the moments, that it was made for."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml

from robodata_pipeline.storage import fingerprints
from robodata_pipeline_tests.support.bags import joints, still_arm, write_mcap
from robodata_pipeline_tests.support.lerobot import table_path, vectors, video_path, write_v2
from robodata_pipeline_tests.support.renumbering import (
    SETTINGS,
    WRITERS,
    packed,
    recordings,
    rewrite,
)
from robodata_pipeline_tests.support.takes import steps_of
from robodata_pipeline_tests.support.workspace import tree, truncate

RAW = {"normalization": {"method": "none"}, "cameras": [], "prompts": ["as recorded"], "chunk": 1}
TAKES = recordings(8)
WHOLE = (list(range(10)), "as recorded")


def write_edits(workspace, text):
    (workspace.folder / "edits.yaml").write_text(f"episodes:\n  {text}\n")


def build(workspace, **settings):
    return workspace.build(**RAW | {"edits": "edits.yaml"} | settings)


def refusal(workspace, **settings):
    return workspace.refusal(**RAW | {"edits": "edits.yaml"} | settings)


def relocked(workspace, *options):
    workspace.printed = workspace.robodata("relock", "arm", *options)
    workspace.run_stages()
    return workspace.published()


@pytest.mark.parametrize("format", WRITERS)
def test_choices_follow_their_recordings_in_every_format(workspace, monkeypatch, format):
    monkeypatch.setattr(fingerprints, "SETTLED_AFTER_NS", -1)  # so that identities are cached
    takes = recordings(8, format)
    rewrite(workspace.source, takes[:7], format)
    edits = ["2: {drop: true}  # it fell", "3: {drop: true}", "4: {keep: [2, 5], instruction: go}"]
    write_edits(workspace, "\n  ".join(edits))
    settings = {"episodes": {"exclude": [5]}, **SETTINGS.get(format, {})}
    meant = {0: WHOLE, 1: WHOLE, 4: ([2, 3, 4], "go"), 6: WHOLE}
    assert packed(build(workspace, **settings), takes) == meant

    rewrite(workspace.source, takes, format)
    meant[7] = WHOLE
    before = build(workspace, **settings)
    assert packed(before, takes) == meant

    rewrite(workspace.source, takes[1:], format)
    message = refusal(workspace, **settings)
    assert "edits, 4: its recording is now episode 3" in message
    assert "episodes.exclude, 5: its recording is now episode 4" in message
    assert workspace.published().manifest == before.manifest
    del meant[0]
    assert packed(relocked(workspace), takes) == meant
    assert "1: {drop: true}  # it fell" in (workspace.folder / "edits.yaml").read_text()


@pytest.mark.parametrize("seed", range(4))
def test_any_history_of_a_source_leaves_each_edit_with_its_recording(workspace, seed):
    random, takes = np.random.default_rng(seed), recordings(16)
    order, texts = list(range(10)), {at: f"text {at % 3}" for at in range(0, 10, 2)}
    rewrite(workspace.source, takes[:10], "v3")
    write_edits(workspace, json.dumps({at: {"instruction": text} for at, text in texts.items()}))
    build(workspace)
    for appended in range(10, 14):
        order.pop(random.integers(len(order)))
        order.insert(random.integers(len(order) + 1), appended)
        order = random.permutation(order).tolist() if appended == 12 else order
        rewrite(workspace.source, [takes[at] for at in order], "v3")
        meant = {at: (WHOLE[0], texts.get(at, WHOLE[1])) for at in order}
        assert packed(relocked(workspace, "--remove-lost"), takes) == meant


def test_the_lock_travels_with_the_project_and_only_a_build_writes_it(workspace):
    rewrite(workspace.source, TAKES)
    write_edits(workspace, "7: {drop: true}")
    workspace.configure(**RAW, edits="edits.yaml")
    assert workspace.status()["state"] == "stale"
    assert not (workspace.folder / "datasets.locks").exists()
    workspace.run_stages()
    assert workspace.status()["state"] == "current"
    lock = workspace.folder / "datasets.locks/arm.jsonl"
    lock.write_bytes(b"\xef\xbb\xbf" + lock.read_bytes().replace(b"\n", b"\r\n\r\n"))
    shutil.rmtree(workspace.folder / ".robodata")
    shutil.rmtree(workspace.folder / "out")
    rewrite(workspace.source, TAKES[1:])
    assert "is now episode 6" in workspace.status(status=1)["reasons"][0]
    assert "is now episode 6" in refusal(workspace)
    lock.write_text("<<<<<<< HEAD\n")
    assert "arm.jsonl, line 1 is damaged" in refusal(workspace)


def test_what_leaves_a_recording_as_it_is_stops_nothing(workspace):
    write_v2(workspace.source, TAKES[:3], ["top"])
    video = video_path(workspace.source, 1).read_bytes()
    video_path(workspace.source, 1).unlink()
    write_edits(workspace, "1: {drop: true}\n  2: {keep: [1, 4]}")
    build(workspace, cameras=["top"])
    lock = tree(workspace.folder / "datasets.locks")

    video_path(workspace.source, 1).write_bytes(video)
    table = pq.read_table(table_path(workspace.source, 2))
    pq.write_table(table.append_column("next.reward", [range(10)]), table_path(workspace.source, 2))
    moved = workspace.source.rename(workspace.folder / "moved")
    for settings in (
        {"cameras": ["top"], "image": {"size": 32}},
        {"state": "action", "action": "next_state"},
        {"transforms": {"resample": {"fps": 5, "sum": []}}},
    ):
        assert build(workspace, path=moved, **settings).manifest["dropped_episodes"] == [1]
        assert tree(workspace.folder / "datasets.locks") == lock
    write_edits(workspace, "0: {drop: true}\n  2: {keep: [1, 3]}")
    assert packed(build(workspace, path=moved), TAKES) == {1: WHOLE, 2: ([1, 2], WHOLE[1])}


@pytest.mark.parametrize("replacement", [TAKES[7], steps_of(TAKES[1], slice(3, None))])
def test_a_recording_that_is_made_again_or_trimmed_loses_its_edit(workspace, replacement):
    rewrite(workspace.source, TAKES[:2])
    write_edits(workspace, "1: {keep: [4, 6], instruction: opne}")
    build(workspace)
    rewrite(workspace.source, [TAKES[0], replacement])
    write_edits(workspace, "1: {keep: [4, 6], instruction: open}  # the lid")
    assert "edits, 1: its recording is gone, or has changed" in refusal(workspace)
    assert "--remove-lost" in workspace.robodata("relock", "arm", status=1)
    assert len(relocked(workspace, "--remove-lost").samples()) == 10 + len(replacement)
    assert '"instruction": "open"' in workspace.printed
    assert (workspace.folder / "edits.yaml").read_text() == "episodes:\n  # the lid\n"


def test_the_user_may_answer_by_hand(workspace):
    rewrite(workspace.source, TAKES)
    write_edits(workspace, "3: {drop: true}\n  4: {drop: true}\n  6: {keep: [4, 6]}")
    build(workspace, episodes={"include": [2, 3, 4, 5, 6]})
    rewrite(workspace.source, TAKES[1:])
    write_edits(workspace, "2: {drop: true}\n  3: {drop: true}\n  5: {keep: [4, 6]}")
    assert "include, 6: its recording is now" in refusal(workspace, episodes={"include": [5, 6]})
    meant = {2: WHOLE, 5: WHOLE, 6: ([4, 5], WHOLE[1])}
    assert packed(build(workspace, episodes={"include": [1, 2, 3, 4, 5]}), TAKES) == meant

    rewrite(workspace.source, [*TAKES[1:6], steps_of(TAKES[6], slice(3, None))])
    write_edits(workspace, "5: {keep: [1, 3]}")
    assert packed(build(workspace), TAKES)[6] == meant[6]
    table = pq.read_table(table_path(workspace.source, 5))
    velocity = vectors(np.arange(14.0).reshape(7, 2))
    pq.write_table(table.append_column("velocity", velocity), table_path(workspace.source, 5))
    assert "--as-written" in refusal(workspace)
    assert packed(relocked(workspace, "--as-written"), TAKES)[6] == meant[6]


def test_edits_that_are_half_corrected_are_not_merged(workspace):
    rewrite(workspace.source, TAKES)
    write_edits(workspace, "{3: {drop: true}, 4: {drop: true}, 6: {drop: true}}")
    build(workspace)
    rewrite(workspace.source, TAKES[1:])
    write_edits(workspace, "{2: {drop: true}, 3: {drop: true}, 6: {drop: true}}")
    assert "has one already" in workspace.robodata("relock", "arm", status=1)


def test_an_unreadable_episode_passes_its_exclusion_to_no_other(workspace):
    rewrite(workspace.source, TAKES)
    truncate(table_path(workspace.source, 2))
    assert "is bad" in refusal(workspace, edits=None, episodes={"include": [1, 2]})
    build(workspace, edits=None, episodes={"exclude": [2]})
    build(workspace, edits=None, episodes={"exclude": [2]})
    rewrite(workspace.source, TAKES[:2] + TAKES[3:])
    assert "could not be read when" in refusal(workspace, edits=None, episodes={"exclude": [2]})
    assert len(packed(relocked(workspace, "--remove-lost"), TAKES)) == 7


def test_a_bags_keep_without_a_lock_is_checked_against_the_published_rate(workspace):
    rewrite(workspace.source, TAKES[:2], "bags")
    write_edits(workspace, "0: {keep: [1, 4]}")
    for settings in ({"transforms": {"resample": {"fps": 5, "sum": []}}}, {}, {}):
        build(workspace, **settings)
        shutil.rmtree(workspace.folder / "datasets.locks")
    assert "had 10 steps a second and this has 5" in refusal(workspace, fps=5)


def test_a_pools_index_stays_with_its_recordings(workspace):
    def write_index(*numbers):
        episodes = [{"dataset": "lab", "episode_index": number} for number in numbers]
        (workspace.folder / "index.json").write_text(json.dumps({"episodes": episodes}))

    rewrite(workspace.source / "lab", TAKES[:7])
    write_index(2, 3)
    write_edits(workspace, '"lab#3": {keep: [0, 2]}')
    build(workspace, index="index.json")
    rewrite(workspace.source / "lab", TAKES)
    write_index(2, 3, 5)
    meant = {2: WHOLE, 3: ([0, 1], WHOLE[1]), 5: WHOLE}
    before = build(workspace, index="index.json")
    assert packed(before, TAKES) == meant

    rewrite(workspace.source / "lab", TAKES[1:])
    message = refusal(workspace, index="index.json")
    assert "index, lab#5: it is another recording now" in message
    assert "Give the index file the numbers" in message
    printed = workspace.robodata("relock", "arm", "--remove-lost", status=1)
    assert "Give the index file" in printed
    assert workspace.published().manifest == before.manifest
    write_index(1, 2, 4)
    assert packed(relocked(workspace), TAKES) == meant


def test_swapped_and_renamed_files_in_a_pool_of_names(workspace):
    takes = recordings(3, "demos")
    for name, recorded in zip(("a", "b", "c 1"), takes, strict=True):
        WRITERS["demos"](workspace.source / name, [replace(recorded, number=0)])
    write_edits(workspace, '"a/demos.hdf5#data/demo_0": {keep: [0, 2]}')
    build(workspace, episodes={"exclude": ["b/demos.hdf5#data/demo_0"]})
    for old, new in (("a", "ä: [x]"), ("b", "a"), ("c 1", "b")):
        (workspace.source / old).rename(workspace.source / new)
    assert packed(relocked(workspace), takes) == {0: ([0, 1], WHOLE[1]), 2: WHOLE}
    entry = yaml.safe_load(workspace.config_file.read_text())["datasets"]["arm"]
    assert entry["episodes"] == {"exclude": ["a/demos.hdf5#data/demo_0"]}


@pytest.mark.parametrize("appended", [[], [steps_of(TAKES[7], slice(5))]])
def test_choices_without_a_lock_are_checked_against_the_published_version(workspace, appended):
    rewrite(workspace.source, TAKES[:5])
    write_edits(workspace, "2: {drop: true}")
    build(workspace)
    shutil.rmtree(workspace.folder / "datasets.locks")
    rewrite(workspace.source, TAKES[:6])
    build(workspace)
    shutil.rmtree(workspace.folder / "datasets.locks")
    rewrite(workspace.source, TAKES[1:6] + appended)
    assert "Check them by hand" in refusal(workspace)
    write_edits(workspace, "1: {drop: true}")
    assert 2 not in packed(relocked(workspace, "--as-written"), TAKES)


@pytest.mark.parametrize("change", [{"fps": 5}, {"fps": 20}, {"action": "/late"}])
def test_keep_follows_its_moments_when_a_bags_steps_move(workspace, change):
    def kept_times(published):
        samples = (sample for sample in published.samples() if sample["episode"] == 0)
        return sorted({int(sample["meta"]["state"][0]) for sample in samples})

    for number in range(3):
        late = [joints(step * 100, [number, step, 0], topic="/late") for step in range(2, 20)]
        write_mcap(workspace.source / f"run_{number}.mcap", [*still_arm(20), *late])
    settings = {"state": "/joint_states", "action": "next_state", "fps": 10}
    write_edits(workspace, "1: {drop: true}\n  2: {instruction: go}")
    build(workspace, **settings)
    build(workspace, **settings | change)

    write_edits(workspace, "0: {keep: [6, 12]}")
    assert kept_times(build(workspace, **settings)) == [*range(600, 1200, 100)]
    build(workspace, **settings, sync={"max_age": 1})
    assert "the moments of its `keep` are now" in refusal(workspace, **settings | change)
    period = 200 if change == {"fps": 5} else 100
    assert kept_times(relocked(workspace)) == [*range(600, 1200, period)]
