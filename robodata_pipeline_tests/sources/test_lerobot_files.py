"""LeRobot datasets whose files are named, numbered or filled in unusual ways."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robodata_pipeline_tests.support.lerobot import (
    edit_json,
    edit_listing,
    key,
    table_of,
    table_path,
    video_path,
    write_table,
    write_v2,
    write_v3,
)
from robodata_pipeline_tests.support.media import encode, write_video
from robodata_pipeline_tests.support.takes import TASKS, picture, take, takes

EQUAL = [take(number, 10) for number in range(4)]
TOP = key("top")


def warned(published):
    return " | ".join(published.manifest["warnings"])


def rewrite(root, recorded, columns):
    for one in recorded:
        write_table(table_path(root, one.number), table_of(one, **columns(one)))


@pytest.mark.parametrize("write", [write_v2, write_v3])
@pytest.mark.parametrize("listed", [TASKS[:1], TASKS[::2]])
def test_a_task_on_which_table_and_listing_disagree(workspace, write, listed):
    edit_listing(write(workspace.source, takes()), lambda rows: rows[1].update(tasks=listed))
    message = workspace.refusal()
    assert "1 of 4" in message and f"{TASKS[1]!r} by its table, but {TASKS[0]!r}" in message
    assert not workspace.build(prompts="go").skipped


@pytest.mark.parametrize("listed", [["reworded"], [], [None], None, 7])
def test_a_listing_that_names_no_known_task_gives_way(workspace, listed):
    write_v2(workspace.source, takes(), [])
    edit_listing(workspace.source, lambda rows: rows[1].update(tasks=listed, task=[]))
    published = workspace.build()
    published.assert_holds(takes(), [])
    assert ("episode 1 a task that" in warned(published)) == (listed == ["reworded"])


@pytest.mark.parametrize("first", [0, 2])
@pytest.mark.parametrize("recorded", [takes(), EQUAL], ids=["unequal", "equal"])
def test_videos_whose_numbers_are_shifted(workspace, recorded, first):
    write_v2(workspace.source, recorded, ["top"])
    for number in reversed(range(first, 4)):
        video_path(workspace.source, number).rename(video_path(workspace.source, number + 1))
    if recorded is EQUAL:
        message = workspace.refusal()
        assert f"{4 - first} of 4" in message and "by their numbers or by their order" in message
    else:
        published = workspace.build()
        published.assert_holds(recorded, ["top"])
        assert "paired in order" in warned(published)


def test_lengths_show_that_a_lost_video_and_a_stray_are_no_shift(workspace):
    write_v2(workspace.source, takes(), ["top"])
    video_path(workspace.source, 0).rename(video_path(workspace.source, 4))
    workspace.build(max_bad_fraction=0.25).assert_holds(takes()[1:], ["top"])


@pytest.mark.parametrize("count", [4, 48], ids=["few", "too many to open"])
def test_tables_that_exchanged_their_names(workspace, count):
    recorded = [take(number, 3) for number in range(count)]
    write_v2(workspace.source, recorded, ["top"])
    write_table(table_path(workspace.source, 1), table_of(recorded[2]))
    write_table(table_path(workspace.source, 2), table_of(recorded[1]))
    skipped = workspace.build(max_bad_fraction=1).skipped
    assert list(skipped) == [1, 2] and "of episode 2 or 1" in skipped[1]


@pytest.mark.parametrize(
    ("recorded", "stale"), [(EQUAL, [1, 2, 3, 4]), (EQUAL, [0, 1, 0, 1]), (takes(), [3, 2, 1, 0])]
)
def test_a_stale_episode_index_that_shows_no_other_pairing(workspace, recorded, stale):
    write_v2(workspace.source, recorded)
    rewrite(workspace.source, recorded, lambda t: {"episode_index": [stale[t.number]] * len(t)})
    published = workspace.build()
    published.assert_holds(recorded)
    assert "another episode_index" in warned(published)


@pytest.mark.parametrize(
    "pattern",
    [
        "videos/episode_{number:06d}/{key}.mp4",
        "videos/chunk-000/episode_{number}_{camera}.mp4",
        "videos/chunk-000/{key}/{number:06d}.mp4",
        "episode_{number}/{camera}.mp4",
        "images/{key}/episode_{number:06d}/frame_{step:06d}.png",
        "images/episode-{number}/{camera}/{step}.png",
    ],
)
def test_images_are_found_by_any_plain_naming(workspace, pattern):
    write_v2(workspace.source, takes())
    for one in takes():
        for camera in ("top", "wrist"):
            video_path(workspace.source, one.number, camera).unlink()
            fields = {"number": one.number, "camera": camera, "key": key(camera)}
            images = [picture(mark, camera) for mark in one.marks]
            if pattern.endswith("mp4"):
                write_video(workspace.source / pattern.format(**fields), images)
                continue
            for step, image in enumerate(images):
                path = workspace.source / pattern.format(step=step, **fields)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(encode(image, "PNG"))
    published = workspace.build()
    published.assert_holds(takes())
    assert published.manifest["cameras"] == [TOP, key("wrist")]


def test_what_lies_beside_the_videos_is_no_further_camera(workspace):
    write_v2(workspace.source, takes(1), ["top"])
    write_video(video_path(workspace.source, 0).with_stem("episode_000000_old"), [picture(5)] * 9)
    (folder := workspace.source / "images/top/episode_000000").mkdir(parents=True)
    (folder / "frame_000000.png").write_bytes(encode(picture(5), "PNG"))
    published = workspace.build()
    assert published.manifest["cameras"] == [TOP] and "_old.mp4" in warned(published)


def with_column(root, recorded, stored, kind=None, feature=None):
    rewrite(root, recorded, lambda t: {TOP: pa.array([stored(picture(m)) for m in t.marks], kind)})
    if feature:
        edit_json(root / "meta/info.json", lambda info: info["features"].update({TOP: feature}))


def declared(dtype, *shape):
    return {"dtype": dtype, "shape": shape or (48, 80, 3)}


@pytest.mark.parametrize(
    ("stored", "kind", "feature"),
    [
        (np.ndarray.tobytes, None, declared("uint8")),
        (lambda i: i.transpose(2, 0, 1).tobytes(), None, declared("image", 3, 48, 80)),
        (lambda i: (i / 255).astype("f4").tobytes(), None, declared("float32")),
        (lambda i: list(encode(i)), pa.list_(pa.uint8()), None),
        (lambda i: list(encode(i, "PNG")), None, declared("image")),
    ],
)
def test_raw_pixels_and_lists_of_bytes_are_cameras(workspace, stored, kind, feature):
    with_column(write_v2(workspace.source, takes(2), []), takes(2), stored, kind, feature)
    workspace.build().assert_holds(takes(2), ["top"])


@pytest.mark.parametrize(
    ("stored", "kind", "feature", "reason"),
    [
        (np.ndarray.tobytes, None, None, "holds 11,520 bytes a row"),
        (np.ravel, None, declared("uint8", 11520), "holds 11,520 numbers a row"),
        (lambda i: "text", None, None, "holds string, not images"),
        (lambda i: None, pa.binary(), None, "holds empty values"),
        (
            lambda i: {"path": "0.png"},
            pa.struct({"bytes": pa.binary(), "path": pa.string()}),
            declared("image"),
            "has the paths of its images",
        ),
    ],
)
def test_images_that_cannot_be_read_are_named(workspace, stored, kind, feature, reason):
    with_column(write_v2(workspace.source, takes(2), []), takes(2), stored, kind, feature)
    published = workspace.build()
    assert reason in published.manifest["left_out_cameras"][TOP] and reason in warned(published)


def test_a_first_row_without_an_image_does_not_hide_the_camera(workspace):
    first = picture(takes()[0].marks[0]).tobytes()
    write_v2(workspace.source, takes(1), [])
    with_column(workspace.source, takes(1), lambda i: None if i.tobytes() == first else encode(i))
    assert "image of step 0" in workspace.refusal()


def test_a_camera_that_only_a_later_table_has(workspace):
    recorded = [take(number, 3) for number in range(48)]
    with_column(write_v2(workspace.source, recorded, []), recorded[4:5], encode)
    assert "only some of the tables" in workspace.build().manifest["left_out_cameras"][TOP]
    workspace.build(cameras=["top"], max_bad_fraction=1).assert_holds(recorded[4:5], ["top"])


@pytest.mark.parametrize(
    "kind", [pa.timestamp("ms"), pa.duration("ms"), pa.time32("ms"), pa.string()]
)
def test_timestamps_of_any_type(workspace, kind):
    one = take(0, 10)
    times = pa.array(np.arange(10, dtype="i4" if kind == pa.time32("ms") else "i8") * 100)
    rewrite(
        write_v2(workspace.source, [one], ["top"]), [one], lambda _: {"timestamp": times.cast(kind)}
    )
    workspace.build().assert_holds([one], ["top"])
    write_video(video_path(workspace.source, 0), map(picture, range(30)), fps=30)
    if kind == pa.string():
        assert "no rising timestamps" in workspace.refusal()
    else:
        one.marks = np.arange(10) * 3
        workspace.build().assert_holds([one], ["top"])


def test_the_listing_divides_a_shared_table_without_episode_index(workspace):
    write_v3(workspace.source, EQUAL)
    for at, path in enumerate(sorted(workspace.source.glob("data/*/*"))):
        table = pq.read_table(path).drop_columns("episode_index")
        write_table(path, table.append_column("index", pa.array(30 * at + np.arange(len(table)))))

    def list_rows(start):
        def edit(rows):
            for at, row in enumerate(rows):
                row.update(
                    dataset_from_index=start + 10 * at, dataset_to_index=start + 10 * at + 10
                )

        edit_listing(workspace.source, edit)

    list_rows(0)
    workspace.build().assert_holds(EQUAL)
    list_rows(5)
    assert "do not fit its rows" in workspace.refusal()


def test_a_variable_rate_with_the_right_mean_is_not_taken_for_steady(workspace):
    gaps = np.random.default_rng(0).uniform(60, 140, 29)
    ticks = np.r_[0, gaps.cumsum()].round().astype(int).tolist()
    write_v3(workspace.source, EQUAL[:3], per_file={"top": 3}, ticks=ticks, options={"bf": "3"})
    workspace.build().assert_holds(EQUAL[:3], cameras=["top"])
