"""Writes one camera's video of one episode, by copying if it needs no change, else by encoding."""

import base64
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.errors import BadEpisode, RobodataError
from robodata_pipeline.exports.lerobot import LeRobotExporter
from robodata_pipeline.exports.lerobot.cameras import PlannedVideo
from robodata_pipeline.exports.lerobot.encoding import encode_video
from robodata_pipeline.exports.lerobot.packets import copy_packets, find_packets
from robodata_pipeline.exports.pixels import Pixels, pixels_by_step
from robodata_pipeline.format.manifest import FileInfo
from robodata_pipeline.ingest.reader import Accepted, EpisodeReader
from robodata_pipeline.ingest.selection import label
from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline.media.frames import FrameEncoder
from robodata_pipeline.media.geometry import Size
from robodata_pipeline.publish.update import Destination
from robodata_pipeline.storage.atomic import partial_file
from robodata_pipeline.storage.fingerprints import Signature, ensure_unchanged

STEPS_PER_SAMPLE = 30  # for the camera's statistics
FEWEST_SAMPLES = 4
_SAMPLED_SIDE = 150
# v3 says where in its file an episode starts, so a copy may begin at the keyframe before that.
MOST_LEAD = 15


class WrittenVideo(NamedTuple):
    """The size, codec and pixel statistics of an exported video, for LeRobot's metadata.

    It is kept as JSON in .robodata-export.json.
    """

    height: int
    width: int
    codec: str
    pixels: str
    lead: int  # frames before the episode's first
    samples: int
    packed_levels: str

    @property
    def size(self) -> Size:
        return self.height, self.width

    def levels(self) -> Ints:
        """Returns the RGB histograms of the frames sampled from an exported video, as [3, 256]."""
        content = zlib.decompress(base64.b64decode(self.packed_levels))
        return np.frombuffer(content, "<i8").reshape(3, 256)


@dataclass(frozen=True)
class VideoJob:
    """One video of a LeRobot export that a worker is to copy or encode."""

    video: PlannedVideo
    accepted: Accepted
    reader: EpisodeReader
    root: Path
    signatures: Mapping[str, Signature]
    rate: Fraction
    settings: LeRobotExporter
    destination: Destination
    blank_size: Size | None  # set where the video is to be black


def write_video(job: VideoJob) -> tuple[FileInfo, WrittenVideo]:
    """Writes one video of a LeRobot export. Returns its checksum, size and pixel statistics."""
    with partial_file(job.destination.scratch) as partial:
        try:
            facts = _write(job, partial)
        except BadEpisode as fault:
            camera = job.reader.cameras[job.video.camera].key
            raise RobodataError(
                f"{label(job.accepted.episode)} cannot be exported: camera '{camera}' "
                f"{fault}. Mend it, or leave the episode out."
            ) from None
        finally:
            ensure_unchanged(job.root, job.signatures)
        return job.destination.move_in(job.video.name, partial), facts


def _write(job: VideoJob, target: Path) -> WrittenVideo:
    images: Iterator[Pixels]
    if size := job.blank_size:
        images = repeat(np.zeros((*size, 3), np.uint8), job.accepted.info.steps)
    else:
        index = job.video.camera
        track, camera = job.accepted.episode.tracks[index], job.reader.cameras[index]
        alignment = job.reader.read_with_alignments(job.accepted)[1][index]
        assert track and alignment, "else it would be blank"
        if facts := _copy(job, alignment.positions, target):
            return facts
        pixels = pixels_by_step(job.root, camera, track, alignment, job.settings.size)
        size, images = _filled(pixels, job)
    encode_video(images, size, target, job.rate, job.video.coding, job.settings)
    return _look_at(target, job, lead=0)


def _copy(job: VideoJob, positions: Ints, target: Path) -> WrittenVideo | None:
    """Copies frames of a source video to an MP4 without re-encoding, or else returns None."""
    clip, delay = job.video.clip, job.video.coding.delay
    if not clip or np.any(np.diff(positions) != 1):
        return None
    with Codecs(None) as codecs:
        _, frame = next(clip.frames(job.root, codecs))
    is_scaled = job.settings.size not in (None, (frame.height, frame.width))
    if is_scaled or any(FrameEncoder.turn_of(frame)):
        return None
    packets = find_packets(job.root / clip.file, frame.pts, int(positions[0]), len(positions))
    most_lead = MOST_LEAD if job.settings.version == "v3.0" else 0
    if not packets or packets.lead > most_lead or packets.delay > delay:
        return None
    copy_packets(job.root / clip.file, packets, target, job.rate, delay)
    with suppress(BadEpisode):  # what is marked as a keyframe may still need earlier frames
        return _look_at(target, job, packets.lead)
    return None


def _filled(images: Iterator[Pixels | None], job: VideoJob) -> tuple[Size, Iterator[Pixels]]:
    """Replaces a camera's missing images by black ones. Returns the image size and the images."""
    absent, first = next(
        ((n, image) for n, image in enumerate(images) if image is not None), (0, None)
    )
    if first is None:
        raise BadEpisode("has no image in the steps that are kept")
    black = np.zeros_like(first)

    def checked(image: Pixels | None) -> Pixels:
        if image is not None and image.shape != black.shape:
            raise mixed_sizes(job, black.shape[:2], image.shape[:2])
        return black if image is None else image

    return first.shape[:2], map(checked, chain(repeat(None, absent), [first], images))


def mixed_sizes(job: VideoJob, usual: Size, other: Size) -> RobodataError:
    """Returns the error for a camera whose images have two sizes, which LeRobot cannot hold."""
    return RobodataError(
        f"camera '{job.reader.cameras[job.video.camera].key}' has images of {usual[1]}x{usual[0]} "
        f"and, in {label(job.accepted.episode)}, of {other[1]}x{other[0]}. A LeRobot "
        f"camera has one size: set it, as in `exports: {{lerobot: {{size: {list(usual)}}}}}`."
    )


def _look_at(path: Path, job: VideoJob, lead: int) -> WrittenVideo:
    """Returns an exported video's size, codec and RGB histograms, from sampled frames.

    Raises BadEpisode if one of those frames is missing.
    """
    steps, levels = job.accepted.info.steps, np.zeros((3, 256), "<i8")
    count = min(max(steps // STEPS_PER_SAMPLE, FEWEST_SAMPLES), steps)
    with Codecs(None) as codecs:
        for step in np.linspace(0, steps - 1, count).round().astype(int).tolist():
            start, end = (float((lead + at) / job.rate) for at in (step, step + 1))
            if len(found := list(codecs.frames(path, start, end))) != 1:
                raise BadEpisode(f"gives a video without the frame of step {step}")
            frame = found[0][1]
            stride = max(max(frame.height, frame.width) // _SAMPLED_SIDE, 1)
            pixels = codecs.pixels(frame)[::stride, ::stride].reshape(-1, 3)
            levels += [np.bincount(channel, minlength=256) for channel in pixels.T]
    packed = base64.b64encode(zlib.compress(levels.tobytes())).decode()
    kind = job.video.coding.codec, frame.format.name
    return WrittenVideo(frame.height, frame.width, *kind, lead, count, packed)
