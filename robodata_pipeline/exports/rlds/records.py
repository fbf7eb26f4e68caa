"""Writes one TFRecord file of an RLDS export, in which each record is a whole episode."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.config.cameras import ImageSettings
from robodata_pipeline.core.columns import Column, as_column
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import BadEpisode, RobodataError, naming
from robodata_pipeline.exports.pixels import stored_frames
from robodata_pipeline.exports.rlds import features as names
from robodata_pipeline.exports.rlds.features import Features, is_stored_as_bytes
from robodata_pipeline.format.manifest import FileInfo
from robodata_pipeline.ingest.reader import Accepted, EpisodeReader
from robodata_pipeline.ingest.selection import label
from robodata_pipeline.ingest.spans import SpanReader
from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline.media.stills import to_jpeg
from robodata_pipeline.media.tfrecord.framing import framed
from robodata_pipeline.media.tfrecord.messages import Values, serialize_example
from robodata_pipeline.publish.update import Destination
from robodata_pipeline.storage.fingerprints import Signature, ensure_unchanged

MOST_IMAGE_BYTES = 2_000_000_000  # of an episode. Protobuf parses no message of 2 GiB


@dataclass(frozen=True)
class RecordsJob:
    """The episodes that one worker is to write into one TFRecord file of an RLDS export."""

    name: str
    episodes: Sequence[Accepted]
    features: Features
    image: ImageSettings
    reader: EpisodeReader
    root: Path
    signatures: Mapping[str, Signature]  # of the source's files, if any must be read
    destination: Destination


def write_records(job: RecordsJob) -> FileInfo:
    """Writes episodes as a TFRecord file, and returns its size and checksum."""

    def content() -> Iterator[bytes]:
        for accepted in job.episodes:
            try:
                record = _record(job, accepted)
            except BadEpisode as fault:
                ensure_unchanged(job.root, job.signatures)
                raise RobodataError(f"{label(accepted.episode)}: {fault}") from None
            yield from framed(record)
        ensure_unchanged(job.root, job.signatures)

    return job.destination.put(job.name, content())


def _record(job: RecordsJob, accepted: Accepted) -> bytes:
    """Encodes an episode as one `tf.train.Example`."""
    episode, addresses = job.reader.read_with_addresses(accepted)
    values, image_bytes = _arrays(job.features, episode), 0
    paths = [os.fsencode(job.reader.cache.path(key)) for key in accepted.frame_keys()]
    for name, camera in job.features.cameras.items():
        if not accepted.info.images[camera]:
            jpegs = [b""] * len(episode)
        elif accepted.stores_jpegs:
            with SpanReader(np.array(paths, bytes)) as cached:
                jpegs = cached.contents(addresses[:, camera])
        else:
            jpegs = [*_encode_jpegs(job, accepted, camera)]
        if not all(jpegs):
            # OpenVLA would take an empty string for a missing image, but TFDS cannot decode one.
            height, width = (accepted.info.image_sizes[camera] or job.features.sizes[name])[0]
            black = to_jpeg(np.zeros((height, width, 3), np.uint8), job.image.quality, 420)
            jpegs = [jpeg or bytes(black.content) for jpeg in jpegs]
        values[f"{names.STEPS}/{name}"] = jpegs
        if (image_bytes := image_bytes + sum(map(len, jpegs))) > MOST_IMAGE_BYTES:
            raise BadEpisode(
                "its images take over 2 GB, and in RLDS an episode is one record, which holds no "
                "more. Set a smaller size, as in `image: {size: 256}`."
            )
    return serialize_example(values)


def _arrays(features: Features, episode: Episode) -> dict[str, Values]:
    """Returns all but the images of an episode, by their keys in an RLDS record."""
    steps = np.arange(len(episode))
    arrays: dict[str, NDArray[Any]] = {
        names.STATE: episode.state,
        names.ACTION: episode.action,
        names.INSTRUCTION: np.array(episode.instructions, object),
        names.IS_FIRST: steps == 0,
        names.IS_LAST: steps == steps[-1],
        names.IS_TERMINAL: steps == steps[-1],
    }
    for name, key in features.columns.items():
        arrays[name] = episode.columns.get(key, features.steps[name].blank(len(steps)))
    metadata = features.tag_values(episode.tags)
    metadata |= {names.EPISODE_NAME: episode.name, names.EPISODE_NUMBER: episode.number}
    return {
        f"{names.STEPS}/{name}": _values(array, features.steps[name])
        for name, array in arrays.items()
    } | {
        f"{names.METADATA}/{name}": _values(as_column([value]), features.metadata[name])
        for name, value in metadata.items()
    }


def _values(array: NDArray[Any], column: Column) -> Values:
    """Converts a column's values for all steps to the flat list that TFDS stores them as."""
    if column.is_text:
        return [text.encode(errors="backslashreplace") for text in array.ravel().tolist()]
    if is_stored_as_bytes(column):
        return [row.tobytes() for row in array.astype("<f8")]
    return array.astype(column.dtype, copy=False)


def _encode_jpegs(job: RecordsJob, accepted: Accepted, camera: int) -> Iterator[bytes]:
    """Encodes a camera's image at each step of an episode as a JPEG, which is empty if it has none.

    This reads the source again, since with video shards the cache holds no images.
    """
    frames = job.reader.read_with_cameras(accepted)[1][camera]
    with Codecs(job.image.size, job.image.quality) as codecs:
        for file, frame in stored_frames(job.root, frames.streams, frames.alignment, codecs):
            with naming(file):
                yield b"" if frame is None else bytes(codecs.encode(frame, frames.camera).content)
