"""Writes processed_demo.npz: an episode's arrays, its frames at 224 px, and their embeddings."""

import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.exports.demos.embeddings import SIDE, Embedder
from robodata_pipeline.exports.pixels import Pixels

_FRAME = SIDE, SIDE, 3


def save_frames(path: Path, frames: Iterable[Pixels | None]) -> None:
    """Writes one camera's raw pixels to a scratch file. Raises BadEpisode if a step has none."""
    with open(path, "wb") as file:
        for step, frame in enumerate(frames):
            if frame is None:
                raise BadEpisode(f"a camera has no image at step {step}")
            file.write(frame.data)


def write_demo(path: Path, episode: Episode, frames: Mapping[str, Path], embed: Embedder) -> None:
    """Writes an episode's processed_demo.npz, embedding its frames a batch at a time.

    `frames` has, by camera, the file that `save_frames` wrote.
    """
    prompt = np.array(episode.instructions[0])
    with zipfile.ZipFile(path, "w") as archive:
        small = {"state": episode.state, "actions": episode.action, "prompt": prompt}
        for name, array in small.items():
            _add(archive, name, array.dtype, array.shape, [array])
        for name, file in frames.items():
            _add(archive, name, np.dtype(np.uint8), (len(episode), *_FRAME), _batches(file, 64))
            embeddings = map(embed, _batches(file, embed.batch))
            shape = len(episode), embed.width
            _add(archive, f"{name}_embeddings", np.dtype(np.float32), shape, embeddings)


def _batches(path: Path, count: int) -> Iterator[Pixels]:
    with open(path, "rb") as file:
        while len(batch := np.fromfile(file, np.uint8, count * SIDE * SIDE * 3)):
            yield batch.reshape(-1, *_FRAME)


def _add(
    archive: zipfile.ZipFile,
    name: str,
    dtype: np.dtype[Any],
    shape: Sequence[int],
    pieces: Iterable[NDArray[Any]],
) -> None:
    header = {"descr": dtype.str, "fortran_order": False, "shape": tuple(shape)}
    with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
        np.lib.format.write_array_header_1_0(member, header)
        for piece in pieces:
            member.write(piece.tobytes())
