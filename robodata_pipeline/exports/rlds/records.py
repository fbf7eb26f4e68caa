"""Writes one TFRecord file of an RLDS export, in which each record is a whole episode."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.columns import Column, as_column
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import BadEpisode, RobodataError, naming
from robodata_pipeline.exports.pixels import stored_frames
from robodata_pipeline.exports.rlds import RldsExporter
from robodata_pipeline.exports.rlds import features as names
from robodata_pipeline.exports.rlds.features import Features, is_stored_as_bytes
from robodata_pipeline.format.manifest import FileInfo
from robodata_pipeline.ingest.cursors import CameraFrames
from robodata_pipeline.ingest.reader import Accepted, EpisodeReader
from robodata_pipeline.ingest.selection import label
from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline.media.geometry import Compressed, Size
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
    models: Mapping[int, Accepted]  # for each camera, an episode that has images of it
    features: Features
    settings: RldsExporter
    reader: EpisodeReader
    root: Path
    signatures: Mapping[str, Signature]
    destination: Destination


def write_records(job: RecordsJob) -> tuple[FileInfo, dict[str, list[Size]]]:
    """Writes episodes as a TFRecord file, and returns its checksum and each camera's sizes."""
    sizes: dict[str, set[Size]] = {name: set() for name in job.features.cameras}

    def content() -> Iterator[bytes]:
        with Codecs(job.settings.size, job.settings.quality) as codecs:
            for accepted in job.episodes:
                try:
                    record = _record(job, accepted, codecs, sizes)
                except BadEpisode as fault:
                    ensure_unchanged(job.root, job.signatures)
                    raise RobodataError(f"{label(accepted.episode)}: {fault}") from None
                yield from framed(record)
        ensure_unchanged(job.root, job.signatures)

    info = job.destination.put(job.name, content())
    return info, {name: sorted(found) for name, found in sizes.items()}


def _record(
    job: RecordsJob, accepted: Accepted, codecs: Codecs, sizes: Mapping[str, set[Size]]
) -> bytes:
    """Encodes an episode as one `tf.train.Example`, and adds its images' sizes to `sizes`."""
    episode, cameras = job.reader.read_with_cameras(accepted)
    values, image_bytes = _arrays(job.features, episode), 0
    for name, camera in job.features.cameras.items():
        images = [*_jpegs(job, cameras[camera], codecs)] if camera in cameras else []
        if not images or not all(images):
            black = _black(job, camera, images, codecs)
            images = [image or black for image in images or [None] * len(episode)]
        shown = [*filter(None, images)]
        sizes[name].update((image.height, image.width) for image in shown)
        values[f"{names.STEPS}/{name}"] = jpegs = [bytes(image.content) for image in shown]
        if (image_bytes := image_bytes + sum(map(len, jpegs))) > MOST_IMAGE_BYTES:
            raise BadEpisode(
                "its images take over 2 GB, and in RLDS an episode is one record, which holds no "
                "more. Set a smaller size, as in `exports: {rlds: {size: 256}}`."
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


def _jpegs(job: RecordsJob, frames: CameraFrames, codecs: Codecs) -> Iterator[Compressed | None]:
    """Yields a camera's JPEG at each step of an episode, or None where it has no image."""
    for file, frame in stored_frames(job.root, frames.streams, frames.alignment, codecs):
        with naming(file):
            # Without the decoded frame, of which an episode has too many to hold.
            yield (
                None if frame is None else codecs.encode(frame, frames.camera)._replace(source=None)
            )


def _black(
    job: RecordsJob, camera: int, images: Sequence[Compressed | None], codecs: Codecs
) -> Compressed:
    """Returns a black JPEG as large as a camera's other images, for the steps that have none.

    OpenVLA would take an empty string for a missing image, but TFDS itself cannot decode one.
    """
    if not (model := next(filter(None, images), None)):
        frames = job.reader.read_with_cameras(job.models[camera])[1][camera]
        model = next(filter(None, _jpegs(job, frames, codecs)))
    return to_jpeg(np.zeros((model.height, model.width, 3), np.uint8), job.settings.quality, 420)
