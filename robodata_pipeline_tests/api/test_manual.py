"""Runs the examples of docs/python.md, and the cases of docs/repairs.md that have numbers."""

import runpy

import pytest

from robodata_pipeline import BadEpisode, open_episodes
from robodata_pipeline_tests.support.docs import write_example
from robodata_pipeline_tests.support.lerobot import (
    edit_info,
    edit_listing,
    key,
    video_path,
    write_v2,
    write_v3,
)
from robodata_pipeline_tests.support.media import write_video
from robodata_pipeline_tests.support.takes import picture, read_picture, take, takes


def test_the_examples(workspace, capsys):
    root = workspace.folder / "data/cube"
    write_v2(root, takes(4))
    workspace.configure("cube", path=root)

    def printed(heading, script):
        write_example("python.md", heading, workspace.folder)
        runpy.run_path(script)
        return capsys.readouterr().out

    assert printed("open_episodes", "look.py") == (
        "4 (18, 3) pick up the cube\n(48, 80, 3) (4, 48, 80, 3)\nTrue\n54\n"
    )
    assert printed("build", "publish.py") == "True manifest.json\n(50, 2)\n"
    video_path(root, 2).unlink()
    assert printed("Episodes that are left out", "check.py").startswith(
        "cube, episode 2 is bad: missing videos/"
    )


def first_marks(root):
    """Each episode's first picture's mark, or None for a bad episode."""
    episodes, marks = open_episodes(root), []
    for position in range(len(episodes)):
        try:
            marks.append(read_picture(episodes[position].images("top")[0])[0])
        except BadEpisode:
            marks.append(None)
    return marks


@pytest.mark.parametrize(
    ("rows", "frames", "videos"),
    [
        ((10, 12, 14), (10, 12, 14), [1, 2, 3]),
        ((10, 12, 14), (12, 14, 9), [None, 1, 2]),
        ((10, 10, 10), (10, 10, 10), [None] * 3),
    ],
)
def test_which_video_is_an_episodes(workspace, rows, frames, videos):
    write_v2(workspace.source, [take(*numbered) for numbered in enumerate(rows)], ["top"])
    video_path(workspace.source, 0).unlink()
    for number, count in enumerate(frames, 1):
        write_video(video_path(workspace.source, number), [picture(number)] * count)
    assert first_marks(workspace.source) == videos


SUMS = (0, 1), (1, 3), (3, 6)


@pytest.mark.parametrize(
    ("seconds", "frames", "total", "first_frames"),
    [
        (SUMS, 60, 3, [0, 10, 30]),
        (((5, 6), (0, 2), (2, 5)), 60, 3, [50, 0, 20]),
        (((7, 8), (8, 10), (10, 13)), 60, 3, [0, 10, 30]),
        (((5, 6), (0, 0), (0, 0)), 60, 3, [None] * 3),
        (SUMS, 64, 3, [0, None, None]),
        (SUMS, 56, 3, [None] * 3),
        (SUMS, 75, 4, [0, 10, 30]),
    ],
)
def test_where_an_episode_lies_in_a_shared_video(workspace, seconds, frames, total, first_frames):
    root, column = workspace.source, f"videos/{key('top')}"
    write_v3(root, [take(number, 10 * (number + 1)) for number in range(3)], {"top": 3})
    write_video(root / column / "chunk-000/file-000.mp4", map(picture, range(frames)))

    def set_times(rows):
        for row, (start, end) in zip(rows, seconds, strict=True):
            row |= {f"{column}/from_timestamp": float(start), f"{column}/to_timestamp": float(end)}

    edit_listing(root, set_times)
    edit_info(root, total_episodes=total)
    assert first_marks(root) == first_frames
