"""Video shards of odd sources are right, or are refused with the cause."""

import io
import shutil

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robodata_pipeline.config.project import load_project
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.loader import open_indexed
from robodata_pipeline.media.video import VideoDecoder
from robodata_pipeline.pipeline.build import open_build
from robodata_pipeline.sources.hdf5.frames import ImageRows
from robodata_pipeline_tests.sources.bags.test_images import video
from robodata_pipeline_tests.support.bags import still_arm, write_mcap
from robodata_pipeline_tests.support.hdf5 import write_aloha
from robodata_pipeline_tests.support.lerobot import (
    table_of,
    table_path,
    video_path,
    write_table,
    write_v2,
)
from robodata_pipeline_tests.support.media import encode, write_video
from robodata_pipeline_tests.support.replay_buffer import ends_of, joined_arrays, write_arrays
from robodata_pipeline_tests.support.shard_builder import write_shard_builder
from robodata_pipeline_tests.support.takes import picture, read_picture, take, takes
from robodata_pipeline_tests.support.video_shards import assert_video_holds, stretches
from robodata_pipeline_tests.support.workspace import truncate


def loaded(workspace, **settings):
    """Builds video shards, has them verified, and returns all their samples in order."""
    published = workspace.build(shards="video", **settings)
    assert "equal to the source" in workspace.robodata("verify", "arm", "--source")
    return open_indexed(published.folder)[:]


@pytest.mark.parametrize("size", [(1, 1), (2, 2), (3, 5), (1, 64), (17, 16)])
def test_tiny_and_odd_frames(workspace, size):
    recorded = take(0, 6)
    colours = np.array([[40 * step, 100, 220 - 40 * step] for step in range(6)], np.uint8)
    images = np.broadcast_to(colours[:, None, None], (6, *size, 3))
    arrays = joined_arrays([recorded], (), np.uint8) | {"top": images}
    write_arrays(workspace.source, ends_of([recorded]), arrays)
    assert np.allclose(loaded(workspace, cameras=["top"])["images"][:, 0], images, atol=8)


@pytest.mark.parametrize("fps", [0.001, 0.3, 29.97, 1234.5678])
def test_odd_rates(workspace, fps):
    recorded = take(0, 9)
    write_arrays(
        workspace.source, ends_of([recorded]), joined_arrays([recorded], ("top",), np.uint8)
    )
    published = workspace.build(shards="video", fps=fps)
    assert_video_holds(published, [recorded], ("top",))
    with av.open(io.BytesIO(stretches(published)[0].videos["cam0"])) as container:
        assert [frame.time for frame in container.decode(video=0)] == pytest.approx(
            np.arange(9) / fps, rel=1e-4
        )


@pytest.mark.parametrize("size", [None, 40])
@pytest.mark.parametrize("pixels", ["yuv420p10le", "yuv422p", "gray"])
def test_deep_and_grey_video(workspace, pixels, size):
    recorded = take(1, 6)
    write_v2(workspace.source, [recorded], ["top"], pixels=pixels)
    settings = {"image": {"size": size and [24, size]}}
    images = loaded(workspace, **settings)["images"][:, 0]
    assert [read_picture(image)[0] for image in images] == recorded.marks.tolist()
    as_jpeg = open_indexed(workspace.build(**settings).folder)[:]["images"][:, 0]
    assert np.allclose(images[:, -3], as_jpeg[:, -3], atol=5)


def test_no_cameras_at_all(workspace):
    recorded = takes(3)
    write_v2(workspace.source, recorded, [])
    assert len(loaded(workspace)["state"]) == sum(map(len, recorded))
    assert_video_holds(workspace.published(), recorded, ())


def test_an_episode_in_which_no_step_starts_a_sample(workspace):
    write_v2(workspace.source, takes(2), ["top"])
    code = "def f(e):\n    return e.replace(starts_sample=(e.source_steps >= {}) & (e.number > 0))"
    for first in (3, 5):
        (workspace.folder / "mine.py").write_text(code.format(first))
        samples = loaded(workspace, transforms={"python": "mine.py:f"}, max_samples=1)
        assert [read_picture(images[0])[0] for images in samples["images"]] == [
            *range(37 + first, 49)
        ]


@pytest.mark.parametrize("name", ["file", "a/b.npy", "starts_sample", "Größe"])
def test_columns_of_any_name(workspace, name):
    recorded = take(0, 4)
    write_v2(workspace.source, [recorded], ["top"])
    texts = ["greifen", "放下", "", "greifen"]
    write_table(table_path(workspace.source, 0), table_of(recorded, **{name: texts}))
    assert loaded(workspace, columns=[name])[name] == texts
    write_table(table_path(workspace.source, 0), table_of(recorded, **{name: texts[::-1]}))
    said = workspace.robodata("verify", "arm", "--source", status=1)
    assert "frame 1 differs in" in said and name in said


def builder_with(workspace, recorded, image_of):
    """Writes a shard builder's folder, whose wrist camera may lack images and vary in size."""
    write_shard_builder(workspace.source, recorded, parts=1)
    file = workspace.source / "shards/shard-0.parquet"
    rows = pq.read_table(file).to_pylist()
    for row in rows:
        row["cam1"] = image_of(row["episode_index"], row["frame_index"], row["cam1"])
    write_table(file, pa.Table.from_pylist(rows))


def test_images_that_are_missing_at_some_steps(workspace):
    recorded, missing = take(0, 10), {0, 1, 5, 9}
    builder_with(workspace, [recorded], lambda _, step, jpeg: None if step in missing else jpeg)
    samples = loaded(workspace)
    for step, (images, mask) in enumerate(
        zip(samples["images"], samples["image_mask"], strict=True)
    ):
        assert mask.tolist() == [True, step not in missing]
        assert read_picture(images[1]) == (step, "wrist") if mask[1] else not images[1].any()


def test_a_camera_that_changes_its_size_within_an_episode(workspace):
    def image_of(episode, step, jpeg):
        return encode(picture(37 + step, "wrist", (24, 40))) if episode and step > 4 else jpeg

    recorded = takes(2)
    builder_with(workspace, recorded, image_of)
    message = workspace.refusal(shards="video")
    assert (
        "episode 1: its cam1 changes from 80x48 to 40x24" in message and "image: {size" in message
    )
    assert_video_holds(workspace.build(shards="video", image={"size": [48, 80]}), recorded)


def test_a_jpeg_that_is_damaged_inside(workspace):
    def image_of(episode, step, jpeg):
        return jpeg[:700] + jpeg[-2:] if (episode, step) == (1, 3) else jpeg

    builder_with(workspace, takes(2), image_of)
    message = workspace.refusal(shards="video")
    assert "episode 1" in message and "cam1" in message and "undecodable" in message


def test_a_bags_video_topic_that_starts_between_key_frames(workspace):
    write_mcap(workspace.source / "run.mcap", [*still_arm(24), *video("h264")[3:]])
    shown = [read_picture(images[0]) for images in loaded(workspace)["images"]]
    assert shown == [(mark, "top") for mark in range(8, 23)]


def test_the_estimate_passes_over_a_bags_frames_before_the_first_key_frame(workspace):
    write_mcap(workspace.source / "run.mcap", [*still_arm(60), *video("h264", 60)[3:]])
    for shards in (True, "video"):
        workspace.configure(shards=shards)
        estimate = workspace.status()["work"]["output_bytes"]
        (info,) = workspace.build(shards=shards).manifest["shard_info"].values()
        assert estimate == pytest.approx(info["size"], rel=0.25)
        shutil.rmtree(workspace.folder / "out")


def test_an_episodes_file_is_let_go_once_its_frames_are_read(workspace, monkeypatch):
    """Else a worker's share of short episodes would hold hundreds of files, and their images."""
    write_aloha(workspace.source, [take(number, 3) for number in range(12)])
    workspace.build(shards=False)
    reading, counts, frames = [], [], ImageRows.frames

    def watched(stream, *arguments):
        reading.append(stream)
        counts.append(len(reading))
        try:
            yield from frames(stream, *arguments)
        finally:
            reading.remove(stream)

    monkeypatch.setattr(ImageRows, "frames", watched)
    workspace.build(shards="video", transforms={"shift_action": {"steps": 1}})
    assert "equal to the source" in workspace.robodata("verify", "arm", "--source")
    assert max(counts) == 1


def cached_bytes(workspace):
    files = workspace.folder.glob(".robodata/cache/**/*")
    return sum(file.stat().st_size for file in files if file.is_file())


@pytest.mark.parametrize("shards", [True, "video"])
def test_a_review_stores_no_frames_and_a_build_after_it_is_the_same(workspace, shards):
    write_v2(workspace.source, [take(number, 200) for number in range(2)], ["top"])
    workspace.configure(shards=shards)
    workspace.robodata("episodes", "arm")
    assert cached_bytes(workspace) < 400 * 200
    assert workspace.status()["work"]["episodes_to_decode"] == 2
    after_a_review = workspace.build(shards=shards).files()
    for folder in ("out", ".robodata"):
        shutil.rmtree(workspace.folder / folder)
    assert workspace.build(shards=shards).files() == after_a_review


@pytest.mark.parametrize("shards", [True, "video"])
def test_a_review_after_a_build_decodes_nothing(workspace, shards, monkeypatch):
    write_v2(workspace.source, takes(2), ["top"])
    workspace.build(shards=shards)
    monkeypatch.delattr(VideoDecoder, "frames")
    workspace.robodata("episodes", "arm")
    assert workspace.run_stages().packed.written == 0


@pytest.mark.parametrize("change", ["other frames", "fewer frames", "cut off", "other size"])
def test_a_source_that_changes_between_the_stages(workspace, change):
    recorded = takes(2)
    write_v2(workspace.source, recorded, ["top"])
    workspace.build(shards=False)
    workspace.configure(shards="video")
    file, marks = video_path(workspace.source, 1), recorded[1].marks
    original = file.read_bytes()
    with open_build(load_project(workspace.config_file), "arm", Progress()) as build:
        build.stats()
        match change:
            case "other frames":
                write_video(file, map(picture, marks[::-1]))
            case "fewer frames":
                write_video(file, map(picture, marks[:5]))
            case "cut off":
                truncate(file, by=900)
            case "other size":
                write_video(file, (picture(mark, size=(32, 40)) for mark in marks))
        with pytest.raises(
            RobodataError, match=r"arm: episode 1: .* Run again if the source has changed"
        ):
            build.publish()
    file.write_bytes(original)
    assert_video_holds(workspace.build(shards="video"), recorded, ("top",))


def test_cached_videos_that_a_power_cut_has_damaged(workspace):
    recorded = takes(4)
    write_v2(workspace.source, recorded, ["top"])
    workspace.configure(shards="video")
    with open_build(load_project(workspace.config_file), "arm", Progress()) as build:
        build.episodes()
    waiting = [*workspace.folder.glob(".robodata/cache/**/videos/*")]
    assert len(waiting) == 4
    for file in waiting[:3]:
        truncate(file)
    assert_video_holds(workspace.build(shards="video"), recorded, ("top",))
