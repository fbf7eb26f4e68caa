import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robodata_pipeline_tests.support.lerobot import edit_json
from robodata_pipeline_tests.support.media import encode, noisy, scenery
from robodata_pipeline_tests.support.shard_builder import builder_stats, write_shard_builder
from robodata_pipeline_tests.support.takes import picture, takes
from robodata_pipeline_tests.support.workspace import truncate


@pytest.mark.parametrize("parts", [1, 3])
def test_rows_in_any_order_with_the_builders_stats(workspace, parts):
    write_shard_builder(workspace.source, takes(), parts=parts)
    published = workspace.build()
    published.assert_holds(takes(), stats=builder_stats(takes()))
    assert published.manifest["norm_stats"] == builder_stats(takes())
    assert published.manifest["fps"] == 20
    assert published.manifest["part"] == (0 if parts == 1 else [0, 1, 2])
    for sample in published.samples():
        mark = takes()[sample["episode"]].marks[sample["frame"]]
        assert sample["cam0.jpg"] == encode(picture(mark))
        assert sample["cam1.jpg"] == encode(picture(mark, "wrist"))


def test_one_camera(workspace):
    write_shard_builder(workspace.source, takes(), wrist=False)
    published = workspace.build()
    assert published.manifest["cameras"] == ["cam0"]
    assert {sample["cam1.jpg"] for sample in published.samples()} == {b""}
    assert not any("cam1.jpg" in s for s in workspace.build(missing_camera="omit").samples())


def test_parts_whose_stats_disagree(workspace):
    write_shard_builder(workspace.source, takes())
    edit_json(workspace.source / "stats-part1.json", lambda s: s["action"].update(mean=[0, 0]))
    published = workspace.build()
    published.assert_holds(takes())
    assert "disagree" in published.manifest["warnings"][0]
    assert "disagree" in workspace.refusal(normalization={"stats": "source"})


def test_conflicting_tasks(workspace):
    write_shard_builder(workspace.source, takes())
    (workspace.source / "tasks-part1.json").write_text(json.dumps({"0": "something else"}))
    assert "task 0 is both" in workspace.refusal()


def without_step(rows):
    return [row for row in rows if (row["episode_index"], row["frame_index"]) != (2, 4)]


def with_step_twice(rows):
    return rows + [row for row in rows if (row["episode_index"], row["frame_index"]) == (2, 4)]


def with_short_jpeg(rows):
    cut = [row | {"cam0": row["cam0"][:-40]} for row in with_step_twice(rows)[len(rows) :]]
    return without_step(rows) + cut


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("frames-part0.parquet", without_step, "has a gap"),
        ("frames-part0.parquet", with_step_twice, "repeats frame 4"),
        ("shards/shard-0.parquet", without_step, "shard-*.parquet has 14 frames for 15 steps"),
        (
            "shards/shard-0.parquet",
            with_short_jpeg,
            "step 4 in shards/shard-0.parquet is truncated",
        ),
    ],
)
def test_a_fault_spoils_only_its_own_episode(workspace, file, change, cause):
    path = write_shard_builder(workspace.source, takes(), parts=1) / file
    pq.write_table(pa.Table.from_pylist(change(pq.read_table(path).to_pylist())), path)
    published = workspace.build(max_bad_fraction=0.25)
    assert cause in published.skipped[2]
    published.assert_holds([t for t in takes() if t.number != 2], stats=builder_stats(takes()))


@pytest.mark.parametrize("file", ["frames-part1.parquet", "shards/shard-1.parquet"])
def test_a_truncated_file_is_named(workspace, file):
    truncate(write_shard_builder(workspace.source, takes()) / file)
    assert f"{file} is truncated" in workspace.refusal()


def test_damage_inside_a_jpeg_is_found_by_verify(workspace):
    path = write_shard_builder(workspace.source, takes(1), parts=1) / "shards/shard-0.parquet"
    rows = pq.read_table(path).to_pylist()
    rows[0]["cam0"] = noisy(encode(scenery((240, 320))))
    pq.write_table(pa.Table.from_pylist(rows), path)
    workspace.build()
    assert "undecodable" in workspace.robodata("verify", "arm", "--source", status=1)


def test_images_that_are_numbered_from_one_are_refused(workspace):
    path = write_shard_builder(workspace.source, takes(1), parts=1) / "shards/shard-0.parquet"
    rows = [
        row | {"frame_index": row["frame_index"] + 1} for row in pq.read_table(path).to_pylist()
    ]
    pq.write_table(pa.Table.from_pylist(rows), path)
    assert "frame 1 stands where 0 should" in workspace.refusal()
