"""Writes replay buffers with the zarr library."""

import numpy as np

from robodata_pipeline_tests.support.media import write_video
from robodata_pipeline_tests.support.takes import picture


def write_arrays(root, ends, arrays, rows=7, version=2, **options):
    """`rows` are a chunk's, for all arrays or by key."""
    import numcodecs
    import zarr

    if version == 2:
        options = {"compressors": numcodecs.Blosc("lz4")} | options
    options.setdefault("config", {"write_empty_chunks": True})
    group = zarr.open_group(root, mode="w", zarr_format=version)
    group.create_array("meta/episode_ends", data=np.asarray(ends))
    for key, values in arrays.items():
        chunks = (rows[key] if isinstance(rows, dict) else rows, *values.shape[1:])
        group.create_array(f"data/{key}", data=values, chunks=chunks, **options)
    return root


def joined_arrays(takes, cameras=("top", "wrist"), dtype=np.uint8):
    marks = np.concatenate([take.marks for take in takes])
    return {
        "state": np.concatenate([take.state for take in takes]),
        "action": np.concatenate([take.action for take in takes]),
        **{key: np.array([picture(mark, key) for mark in marks], dtype) for key in cameras},
    }


def ends_of(takes):
    return np.cumsum([len(take) for take in takes])


def write_buffer(root, takes, cameras=("top", "wrist"), dtype=np.uint8, **options):
    return write_arrays(root, ends_of(takes), joined_arrays(takes, cameras, dtype), **options)


def write_recorded(root, takes, timestamps=True):
    """As Diffusion Policy's recorder: steps at 10 Hz, and videos at 30 that go on a little longer.

    Only the frames at the steps' times have their marks.
    """
    arrays = joined_arrays(takes, ())
    arrays["robot_eef_pose"] = arrays.pop("state")
    if timestamps:
        starts = (1.7e9 + 60 * take.number + np.arange(len(take)) / 10 for take in takes)
        arrays["timestamp"] = np.concatenate(list(starts))
    write_arrays(root / "replay_buffer.zarr", ends_of(takes), arrays, rows=1000)
    for take in takes:
        for number, camera in enumerate(("top", "wrist")):
            marks = [shown for mark in take.marks for shown in (mark, 1023, 1022)] + [1021] * 4
            images = (picture(mark, camera) for mark in marks)
            write_video(root / f"videos/{take.number}/{number}.mp4", images, fps=30)
    return root
