"""Writes an episode as a TFRecord file, with one example for each step."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.exports.jobs import ExportJob
from robodata_pipeline.exports.pixels import Pixels
from robodata_pipeline.format.manifest import FileInfo
from robodata_pipeline.media.tfrecord.framing import framed
from robodata_pipeline.media.tfrecord.messages import Values, serialize_example, serialize_tensor

Row = Mapping[str, NDArray[Any] | str]

_NO_IMAGE = np.zeros((0, 0, 3), np.uint8)


def write_tfrecord(job: ExportJob) -> FileInfo | BadEpisode:
    """Writes one episode's TFRecord file. Returns its size and checksum, or the episode's fault."""

    def content() -> Iterator[bytes]:
        with job.reading_source():
            if job.verbatim:
                yield from records(job.verbatim.rows(job.root))
            else:
                episode, cameras = job.pixels(None)
                yield from records(plain_rows(episode, cameras))

    try:
        return job.destination.put(job.name, content())
    except BadEpisode as fault:
        return fault


def records(rows: Iterable[Row]) -> Iterator[bytes]:
    """Yields the bytes of a TFRecord example for each step, and marks the last as the end."""
    for row, following in pairwise(chain(rows, [None])):
        features: dict[str, Values] = {
            name: [value.encode() if isinstance(value, str) else serialize_tensor(value)]
            for name, value in (row or {}).items()
        }
        features["terminate_episode"] = np.array(following is None)
        yield from framed(serialize_example(features))


def plain_rows(episode: Episode, cameras: Mapping[str, Iterator[Pixels | None]]) -> Iterator[Row]:
    """Yields each step's state, action, images and instruction, by their TFRecord names."""
    for state, action, instruction, *images in zip(
        episode.state, episode.action, episode.instructions, *cameras.values(), strict=True
    ):
        yield {
            "state": state.astype(np.float32),
            "action": action.astype(np.float32),
            **{
                f"rgb_{name}": _NO_IMAGE if image is None else image
                for name, image in zip(cameras, images, strict=True)
            },
            "instruction": instruction,
        }
