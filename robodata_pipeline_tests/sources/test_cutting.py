"""Episodes that lie end to end in one table."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robodata_pipeline import BadEpisode
from robodata_pipeline.sources.cutting import find_stretches
from robodata_pipeline.sources.files.readers import FileRows
from robodata_pipeline.sources.resolver.steps import Recipe, StepsFromRows
from robodata_pipeline.sources.tracks import ByRow, Clip
from robodata_pipeline_tests.support.published import joined
from robodata_pipeline_tests.support.takes import take

STRETCHES = [range(3), range(3, 5), range(5, 9)]


def flags(*rows):
    return np.isin(np.arange(9), rows)


@pytest.mark.parametrize(
    "markers",
    [
        {"episode_index": [7, 7, 7, 2, 2, 7, 7, 7, 7]},
        {"meta/episode_ends": [3, 5, 9]},
        {"episode_ends": flags(2, 4, 8)},
        {"episode_starts": [0, 3, 5]},
        {"is_first": flags(0, 3, 5)},
        {"episode_lengths": [3, 2, 4]},
        {"terminals": flags(1, 2), "timeouts": flags(4)},
    ],
    ids=lambda markers: "+".join(markers),
)
def test_every_kind_of_marker_gives_the_same_episodes(markers):
    assert find_stretches([(key, np.array(v)) for key, v in markers.items()], 9) == STRETCHES


@pytest.mark.parametrize(
    ("key", "values", "cause"),
    [
        ("episode_ends", [2, 4, 8], "ends at row 8, but the table has 9"),
        ("episode_ends", [5, 3, 9], "rising row numbers"),
        ("episode_index", [0, 1], "2 values for 9 rows"),
    ],
)
def test_a_marker_that_does_not_fit_the_table_is_refused(key, values, cause):
    with pytest.raises(BadEpisode, match=f"'{key}' .*{cause}"):
        find_stretches([(key, np.array(values))], 9)


def test_each_episode_gets_its_own_rows_frames_and_next_states(tmp_path):
    pq.write_table(pa.table({"x": np.arange(9.0)}), tmp_path / "all.parquet")
    table = FileRows((("all.parquet", ""),), ("x",), stretches=tuple(STRETCHES))
    reader = StepsFromRows(table, Recipe(state=("x",), action=()))
    track = ByRow((Clip("a.mp4"), Clip("b.mp4")), "the video", surplus=None)
    last, middle = reader.read(tmp_path, [2, 1])
    assert (middle.state.tolist(), middle.action.tolist()) == ([[3]], [[4]])
    assert last.action.ravel().tolist() == [6, 7, 8]
    shown = track.align(last, [np.zeros(6), np.zeros(3)])
    assert (shown.streams.tolist(), shown.positions.tolist()) == ([0, 1, 1], [5, 0, 1])
    with pytest.raises(BadEpisode, match="has 7 frames"):
        track.align(last, [np.zeros(6), np.zeros(1)])
    assert len(set(reader.identify(tmp_path, [0, 1, 2]))) == 3


def write_bare_table(folder, markers):
    recorded = [take(number, len(rows)) for number, rows in enumerate(STRETCHES)]
    vectors = {name: joined(recorded, name).tolist() for name in ("state", "action")}
    folder.mkdir()
    pq.write_table(pa.table(vectors | markers), folder / "train-00000-of-00001.parquet")
    return recorded


@pytest.mark.parametrize(
    "markers",
    [
        {"episode_index": [7, 7, 7, 2, 2, 7, 7, 7, 7], "terminals": flags(0)},
        {"episode_index": [0, 0, 0, 1, 1, 2, 2, 2, 2], "frame_index": [0, 1, 2, 0, 1, 0, 1, 2, 3]},
        {"episode_id": [*"aaabbcccc"], "frame_index": [0, 1, 2, 0, 1, 0, 1, 2, 3]},
        {"terminals": flags(2), "timeouts": flags(4)},
    ],
    ids=lambda markers: "+".join(markers),
)
def test_a_bare_table_is_cut_into_its_episodes(workspace, markers):
    recorded = write_bare_table(workspace.source, markers)
    workspace.build(cameras=[]).assert_holds(recorded, [], tasks=[""] * 3)


def test_a_table_that_is_named_as_one_episode_stays_whole(workspace):
    write_bare_table(workspace.source, {"terminals": flags(2)})
    next(workspace.source.iterdir()).rename(workspace.source / "episode_4.parquet")
    assert workspace.build(cameras=[]).manifest["episodes"] == 1
