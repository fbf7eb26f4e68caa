"""Sound files under metadata that does not fit them."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robodata_pipeline_tests.support.lerobot import (
    edit_info,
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
from robodata_pipeline_tests.support.media import write_video
from robodata_pipeline_tests.support.takes import picture, take, takes
from robodata_pipeline_tests.support.workspace import truncate

TOP = f"videos/{key('top')}"
LISTING = "meta/episodes/chunk-000/file-000.parquet"
EQUAL = [take(number, 10) for number in range(4)]


def warned(published):
    return " | ".join(published.manifest["warnings"])


def setting(position, changes):
    return lambda rows: rows[position].update(changes)


def on_each(column, change):
    def edit(rows):
        for row in rows:
            row[column] = change(row)

    return edit


def without(*endings):
    def edit(rows):
        for row in rows:
            for column in [column for column in row if column.endswith(endings)]:
                del row[column]

    return edit


ONE_READING = {
    "inclusive end": on_each(f"{TOP}/to_timestamp", lambda row: row[f"{TOP}/to_timestamp"] - 0.1),
    "all from 0": on_each(f"{TOP}/from_timestamp", lambda row: 0.0),
    "an end far out": setting(3, {f"{TOP}/to_timestamp": 60.0}),
    "no such video": setting(3, {f"videos/{key('wrist')}/file_index": 9}),
    "no such table": setting(3, {"data/file_index": 9}),
    "another table": setting(3, {"data/file_index": 0}),
    "no places": without("_timestamp", "file_index", "chunk_index"),
    "a wrong length": setting(1, {"length": 99}),
}


@pytest.mark.parametrize("recorded", [takes(), EQUAL], ids=["unequal", "equal"])
@pytest.mark.parametrize("name", ONE_READING)
def test_one_reading_is_taken_with_a_warning(workspace, name, recorded):
    edit_listing(write_v3(workspace.source, recorded), ONE_READING[name])
    published = workspace.build()
    published.assert_holds(recorded)
    assert "episode " in warned(published)


@pytest.mark.parametrize("write", [write_v2, write_v3])
def test_sound_metadata_gives_no_warning(workspace, write):
    edit_info(write(workspace.source, takes()), total_episodes=4)
    assert warned(workspace.build()) == ""


@pytest.mark.parametrize("recorded", [takes(), EQUAL], ids=["unequal", "equal"])
def test_a_listing_that_fits_is_followed_in_any_order(workspace, recorded):
    write_v3(workspace.source, recorded[::-1])
    workspace.build().assert_holds(recorded)


def test_two_readings_are_both_named(workspace):
    write_v3(workspace.source, [EQUAL[1], EQUAL[0]], {"top": 9})
    edit_listing(
        workspace.source, setting(0, {f"{TOP}/from_timestamp": None, f"{TOP}/to_timestamp": None})
    )
    message = workspace.refusal()
    assert "two readings" in message and "frames 0 to 9" in message and "frames 10 to 19" in message


def refilm(root, file, lengths, **video):
    """Writes a shared video anew, with so many frames of each episode."""
    marks = [mark for number, length in lengths.items() for mark in take(number, length).marks]
    write_video(root / f"{TOP}/chunk-000/{file}", map(picture, marks), **video)


def test_spare_frames_without_a_listing_are_not_guessed_at(workspace):
    write_v3(workspace.source, EQUAL, {"top": 9})
    refilm(workspace.source, "file-000.mp4", {0: 10, 1: 10, 2: 10, 3: 13})
    (workspace.source / LISTING).unlink()
    assert "43 frames for 40 rows" in workspace.refusal()


@pytest.mark.parametrize(
    ("file", "lengths", "fps", "bad"),
    [
        (0, {0: 12, 1: 10}, 10, [1]),
        (0, {0: 8, 1: 10}, 10, [0, 1]),
        (1, {2: 11, 3: 10}, 10, [3]),
        (1, {2: 9, 3: 10}, 10, [2, 3]),
        (1, {2: 12, 3: 12}, 5, [2, 3]),
        (1, {2: 10, 3: 10}, 5, []),
        (1, {2: 10, 3: 10}, 30, []),
    ],
)
def test_every_video_must_bear_out_times_that_are_sums_of_rows(workspace, file, lengths, fps, bad):
    write_v3(workspace.source, EQUAL, {"top": 2})
    refilm(workspace.source, f"file-00{file}.mp4", lengths, fps=fps)
    published = workspace.build(max_bad_fraction=1)
    published.assert_holds([one for one in EQUAL if one.number not in bad], ["top"])
    assert list(published.skipped) == bad
    counts = f"{sum(lengths.values())} frames for 20 rows"
    assert all(counts in cause for cause in published.skipped.values())


def test_measured_times_place_episodes_among_spare_frames(workspace):
    write_v3(workspace.source, EQUAL[:2], {"top": 2})
    refilm(workspace.source, "file-000.mp4", {0: 12, 1: 13})
    times = {f"{TOP}/from_timestamp": 1.2, f"{TOP}/to_timestamp": 2.2}
    edit_listing(workspace.source, setting(1, times))
    published = workspace.build()
    published.assert_holds(EQUAL[:2], ["top"])
    assert "are no episode's" in warned(published)


def test_episodes_that_were_cut_off_explain_spare_frames(workspace):
    edit_info(write_v3(workspace.source, EQUAL[:3], {"top": 9}), total_episodes=4)
    refilm(workspace.source, "file-000.mp4", dict.fromkeys(range(4), 10))
    workspace.build().assert_holds(EQUAL[:3], ["top"])


@pytest.mark.parametrize(("per_file", "start"), [(9, 1), (2, 0)], ids=["late", "running on"])
def test_a_listing_in_order_whose_clock_starts_elsewhere(workspace, per_file, start):
    write_v3(workspace.source, EQUAL, {"top": per_file})
    for number in range(4):
        times = {f"{TOP}/from_timestamp": start + number, f"{TOP}/to_timestamp": start + number + 1}
        edit_listing(workspace.source, setting(number, times))
    published = workspace.build()
    published.assert_holds(EQUAL, ["top"])
    assert "by counting rows" in warned(published)


def test_videos_that_roll_over_earlier_than_listed(workspace):
    write_v3(workspace.source, EQUAL[:3], {"top": 2})
    refilm(workspace.source, "file-000.mp4", {0: 10})
    refilm(workspace.source, "file-001.mp4", {1: 10, 2: 10})
    workspace.build().assert_holds(EQUAL[:3], ["top"])


def test_a_shared_avi_with_b_frames_is_refused_for_that(workspace):
    write_v3(workspace.source, EQUAL, {"top": 9})
    (workspace.source / f"{TOP}/chunk-000/file-000.mp4").unlink()
    options = {"preset": "medium", "x264-params": "bframes=3:b-adapt=0:scenecut=0"}
    refilm(workspace.source, "file-000.avi", dict.fromkeys(range(4), 10), options=options)
    message = workspace.refusal(max_bad_fraction=1)
    assert "4 of 4" in message and "Encode it again as MP4" in message


def test_a_lost_table_and_a_lost_video_do_not_cancel_out(workspace):
    recorded = [take(number, 10) for number in range(6)]
    write_v3(workspace.source, recorded, {"top": 3})
    for file in (LISTING, "data/chunk-000/file-000.parquet", f"{TOP}/chunk-000/file-001.mp4"):
        (workspace.source / file).unlink()
    assert "is missing or cut short" in workspace.refusal()


def test_a_video_at_another_rate_than_the_listing_assumes(workspace):
    write_v3(workspace.source, EQUAL, {"top": 9})
    video = workspace.source / f"{TOP}/chunk-000/file-000.mp4"
    write_video(video, (picture(mark) for one in EQUAL for mark in one.marks), fps=30)
    workspace.build(max_bad_fraction=1).assert_holds(EQUAL, ["top"])


def test_a_torn_end_spoils_only_its_own_episodes(workspace):
    write_v3(workspace.source, takes(), {"top": 3})
    edit_info(workspace.source, total_episodes=4)
    edit_listing(workspace.source, lambda rows: rows.pop())
    truncate(workspace.source / "data/chunk-000/file-001.parquet")
    (workspace.source / "meta/episodes/chunk-000/file-001.parquet").write_bytes(b"PAR1")
    assert (
        "episode 3: " in (message := workspace.refusal()) and "file-001.parquet is trunc" in message
    )
    workspace.build(max_bad_fraction=0.25).assert_holds(takes(3), ["top"])
    workspace.build(episodes={"include": [0, 1]}).assert_holds(takes(2), ["top"])


@pytest.mark.parametrize("write", [write_v2, write_v3])
def test_a_short_listing(workspace, write):
    write(workspace.source, takes(5))
    edit_listing(workspace.source, lambda rows: rows.__delitem__(slice(2, None)))
    edit_info(workspace.source, total_episodes=5)
    message = workspace.refusal(max_bad_fraction=1)
    assert (
        "lists 2 episodes" in message and "hold 5" in message and "Delete meta/episodes" in message
    )
    workspace.build(episodes={"include": [1, 4]}).assert_holds(takes(5)[1::3])

    edit_info(workspace.source, total_episodes=2)
    published = workspace.build()
    published.assert_holds(takes(2))
    assert "episode 2, 3, 4 are left out" in warned(published)


def test_a_table_that_was_cut_short(workspace):
    whole = take(0, 20)
    write_v2(workspace.source, [whole])
    write_table(table_path(workspace.source, 0), table_of(whole).slice(0, 5))
    assert "20 frames for 5 rows, and the listing gives it 20" in workspace.refusal()
    write_table(table_path(workspace.source, 0), table_of(whole).slice(5))
    assert "starts at frame 5" in workspace.refusal(cameras=[])


def test_a_longer_video_needs_timestamps(workspace):
    write_v2(workspace.source, EQUAL[:1], ["top"])
    write_video(video_path(workspace.source, 0), map(picture, range(14)))
    published = workspace.build()
    published.assert_holds(EQUAL[:1], ["top"])
    assert "more frames" in warned(published)
    write_table(table_path(workspace.source, 0), table_of(EQUAL[0], timestamp=np.zeros(10)))
    assert "no rising timestamps" in workspace.refusal()


def test_frame_numbers_that_run_on(workspace):
    write_v2(workspace.source, EQUAL)
    for one in EQUAL:
        numbers = 10 * one.number + np.arange(10)
        write_table(table_path(workspace.source, one.number), table_of(one, frame_index=numbers))
    workspace.build().assert_holds(EQUAL)


def test_folders_that_go_by_other_names(workspace):
    write_v2(workspace.source, takes())
    for camera in ("top", "wrist"):
        video_path(workspace.source, 0, camera).parent.rename(workspace.source / "videos" / camera)
    table_path(workspace.source, 0).parent.rename(workspace.source / "tables")
    published = workspace.build()
    published.assert_holds(takes())
    assert published.manifest["cameras"] == [key("top"), key("wrist")]


def test_a_copy_of_a_file_is_named_and_not_packed(workspace):
    write_v2(workspace.source, takes(2))
    for path in (table_path(workspace.source, 0), video_path(workspace.source, 0)):
        shutil.copy(path, path.with_stem("episode_000001 (copy)"))
    published = workspace.build()
    published.assert_holds(takes(2))
    assert warned(published).count("(copy)") == 2


def test_instructions_come_from_the_listing_where_the_tables_name_none(workspace):
    write_v2(workspace.source, takes(), [])
    write_table(table_path(workspace.source, 1), table_of(takes()[1]).drop_columns("task_index"))
    workspace.build().assert_holds(takes(), [])
    edit_listing(workspace.source, without("tasks"))
    assert "episode 1: its table has no task_index" in workspace.refusal()


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ([["x", "gripper"]], ["x", "gripper"]),
        ({"arm": ["x"], "hand": ["gripper"]}, ["x", "gripper"]),
        ({"left": ["x"], "right": ["x"]}, ["left.x", "right.x"]),
        ({"gripper": 1, "x": 0}, ["x", "gripper"]),
        (["motors"], []),
    ],
)
def test_names_in_any_nesting(workspace, names, expected):
    write_v2(workspace.source, takes(1), [])
    edit_json(
        workspace.source / "meta/info.json", lambda i: i["features"]["action"].update(names=names)
    )
    assert workspace.build().manifest["action_names"] == expected


def test_another_tools_modality_file(workspace):
    write_v2(workspace.source, takes(1), [])
    (workspace.source / "meta/modality.json").write_text(json.dumps({"action": ["action"]}))
    assert "modality.json is not laid out as GR00T's" in warned(workspace.build())


def test_a_repeated_column(workspace):
    write_v2(workspace.source, takes(2), [])
    table = table_of(takes()[1])
    write_table(table_path(workspace.source, 1), table.append_column("action", table["action"]))
    assert "two columns named 'action'" in workspace.refusal()


@pytest.mark.parametrize("write", [write_v2, write_v3])
def test_a_listing_past_the_limit_is_refused_before_it_is_read(workspace, write):
    write(workspace.source, takes(1))
    if write is write_v2:
        (workspace.source / "meta/episodes.jsonl").write_bytes(b"{}\n" * 5_000_001)
    else:
        pq.write_table(pa.table({"length": np.ones(5_000_001)}), workspace.source / LISTING)
    assert "over 5,000,000 episodes" in workspace.refusal()
