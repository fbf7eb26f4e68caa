"""Compares the stretches of a video shard with index.npz, and with the source."""

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from robodata_pipeline.core.cameras import Camera, Frame
from robodata_pipeline.core.errors import BadEpisode, RobodataError
from robodata_pipeline.format import tar
from robodata_pipeline.format.manifest import Manifest
from robodata_pipeline.format.sample import episode_and_step
from robodata_pipeline.format.stretches import (
    FACTS,
    PACKETS,
    STEPS,
    STRETCH_INDEX,
    StretchIndex,
    column_array,
    packet_checksum,
)
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.reader import Accepted, EpisodeReader
from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline.media.geometry import Size
from robodata_pipeline.shards.inspection import (
    HashedFile,
    Inspected,
    Inspection,
    Sample,
    by_tarfile,
    samples_of,
)
from robodata_pipeline.shards.stretches import StretchFormat
from robodata_pipeline.shards.videos import source_frames
from robodata_pipeline.storage.folder import Folder

TASK = "task"  # the loader's name for the instruction, which no column may have


@dataclass(frozen=True)
class _Source:
    """The episodes that one video shard should hold, according to a fresh reading of the source."""

    root: Path
    reader: EpisodeReader
    format: StretchFormat
    size: Size | None
    quality: int
    episodes: dict[int, Accepted]  # by number, in the shard's order


@dataclass(frozen=True)
class VideoInspection(Inspection):
    """A job of verifying one video shard against index.npz, and optionally against the source."""

    stretches: NDArray[Any]
    videos: NDArray[Any]
    instructions: list[list[str | None]]  # of each stretch, by the index's numbers for them
    source: _Source | None

    def check_samples(self, stream: HashedFile) -> Inspected:
        """Reads a video shard, and returns any damage and how episodes differ from the source.

        Damage is a mismatch with index.npz. The source is compared only if one was given.
        """
        differences, count, offset = dict[int, str](), 0, 0
        with _Judge(self.source) if self.source else ExitStack() as judge:
            for count, sample in enumerate(samples_of(by_tarfile(stream)), 1):
                if count > len(self.stretches) or not self._is_indexed(count - 1, sample, offset):
                    return Inspected(f"does not match {STRETCH_INDEX}", {})
                offset += sample.size
                if isinstance(judge, _Judge) and (why := judge.compare(sample)):
                    differences.setdefault(episode_and_step(sample.key)[0], why)
        if count != len(self.stretches) or self.stretches["samples"].sum() != self.info.samples:
            return Inspected(f"does not match {STRETCH_INDEX}", {})
        return Inspected(None, differences)

    def _is_indexed(self, row: int, sample: Sample, offset: int) -> bool:
        """Tells whether a video shard's sample matches what index.npz and packets.npy say of it."""
        record, members = self.stretches[row], sample.members
        blocks = b"".join(tar.member(f"{sample.key}.{name}", members[name]) for name in members)
        starts_sample = np.load(io.BytesIO(members[STEPS]))["starts_sample"]
        episode, first_step = episode_and_step(sample.key)
        found = {
            "episode": episode,
            "first_step": first_step,
            "steps": len(starts_sample),
            "samples": starts_sample.sum(),
            "offset": offset,
            "head_checksum": xxh3_64_intdigest(blocks[: record["head_size"]]),
        }
        packets = np.load(io.BytesIO(members[PACKETS]))
        return (
            all(int(record[name]) == value for name, value in found.items())
            and json.loads(members[FACTS])["instructions"] == self.instructions[row]
            and packets.shape == (len(starts_sample), len(self.videos[row]))
            and all(
                _leads_to_frames(memoryview(blocks), video, frames)
                for video, frames in zip(self.videos[row], packets.T, strict=True)
            )
        )


def video_inspections(
    folder: Folder, manifest: Manifest, reread: tuple[Context, Catalog] | None
) -> Iterator[VideoInspection]:
    """Yields a verification job for each video shard of a dataset version.

    With `reread`, the source as it was just read again, the jobs also compare samples with that.
    """
    stretches, videos, tasks = StretchIndex.from_bytes(folder.read(STRETCH_INDEX))
    firsts = np.unique(stretches["first_task"])
    instructions = {
        first: [manifest.tasks.get(task) for task in own.tolist()]
        for first, own in zip(firsts.tolist(), np.split(tasks, firsts[1:]), strict=True)
    }
    fresh = {accepted.number: accepted for accepted in reread[1].episodes} if reread else {}
    for number, (name, info) in enumerate(manifest.shard_info.items()):
        rows = slice(*np.searchsorted(stretches["shard"], [number, number + 1]))
        own, source = stretches[rows], None
        if reread:
            # Episodes that are gone or have another length are found by the list of episodes.
            extents = own[["episode", "first_step", "steps"]]
            lengths = {n: first + steps for n, first, steps in extents.tolist()}
            same = {
                n: fresh[n] for n in lengths if n in fresh and fresh[n].info.steps == lengths[n]
            }
            context, catalog = reread
            reader, image = catalog.reader(context.cache), context.config.image
            format = StretchFormat.of(context.name, catalog)
            source = _Source(catalog.source.root, reader, format, image.size, image.quality, same)
        texts = [instructions[first] for first in own["first_task"].tolist()]
        yield VideoInspection(folder, name, info, own, videos[rows], texts, source)


def _leads_to_frames(stretch: memoryview, video: np.void, packets: NDArray[Any]) -> bool:
    """Tells whether an MP4 and each of its frames match their recorded offsets and checksums."""
    _, start, size, checksum = video.tolist()
    if not size:
        return not packets["size"].any()
    starts, stops = packets["offset"], packets["offset"] + packets["size"]
    return bool(
        xxh3_64_intdigest(stretch[start : start + size]) == checksum
        and start < starts[0] < stops[-1] <= start + size
        and np.array_equal(starts[1:], stops[:-1])
        and all(packet_checksum(stretch[at : at + n]) == check for at, n, check in packets.tolist())
    )


class _Judge(ExitStack):
    """A checker that says where a video shard's samples differ from the source recordings.

    It compares both steps and frames, and must be given the samples in order.
    """

    def __init__(self, source: _Source) -> None:
        super().__init__()
        self._source = source
        self._cameras: dict[int, tuple[Codecs, Iterator[Frame]]] = {}  # by slot
        for slot, camera in enumerate(source.format.cameras):
            if camera is not None:
                codecs = self.enter_context(Codecs(source.size))
                tracks = [(e, camera) for e in source.episodes.values() if e.episode.tracks[camera]]
                frames = source_frames(source.root, source.reader, tracks, codecs)
                self._cameras[slot] = codecs, frames

    def compare(self, sample: Sample) -> str | None:
        """Says at which step a video shard's sample first differs from the source, and in what."""
        source, (number, first) = self._source, episode_and_step(sample.key)
        if (accepted := source.episodes.get(number)) is None:
            return None
        episode, addresses = source.reader.read_with_addresses(accepted)
        stored = _stored_values(sample.members)
        steps, has_image = len(stored["state"]), source.format.image_mask(addresses)
        expected = {
            "state": episode.state,
            "action": episode.action,
            TASK: np.array([accepted.texts[task] or "" for task in episode.tasks], object),
            "starts_sample": episode.starts_sample,
            "image_mask": has_image,
            **{column_array(column): episode.columns[column] for column in source.format.columns},
        }
        wrong = {
            name: _other_rows(stored.get(name), values[first : first + steps])
            for name, values in expected.items()
        }
        for slot, (codecs, frames) in self._cameras.items():
            camera, member = source.format.cameras[slot], source.format.members[slot]
            if camera is not None and accepted.episode.tracks[camera]:
                mp4, shown = sample.members.get(member), has_image[first : first + steps, slot]
                try:
                    own = zip(shown, islice(frames, steps), strict=True)
                    images = (frame if is_shown else None for is_shown, frame in own)
                    cameras, quality = source.reader.cameras, source.quality
                    wrong[member] = [*_other_frames(mp4, images, cameras[camera], codecs, quality)]
                except BadEpisode as fault:  # it was sound a moment ago
                    raise RobodataError(f"episode {number}: {fault}. Run again.") from None
        if (step := min((at[0] for at in wrong.values() if at), default=None)) is None:
            return None
        names = [name for name, at in wrong.items() if step in at]
        return f"frame {first + step} differs in {', '.join(names)}"


def _stored_values(members: Mapping[str, bytes]) -> dict[str, NDArray[Any]]:
    """Returns the arrays of a sample's steps.npz, with texts in place of the numbers for them."""
    facts, arrays = json.loads(members[FACTS]), dict(np.load(io.BytesIO(members[STEPS])))
    distinct = {column_array(column): own for column, own in facts["texts"].items()}
    texts = {name: np.array(own, object)[arrays[name]] for name, own in distinct.items()}
    instructions = np.array(facts["instructions"], object)[arrays["task_index"]]
    return arrays | texts | {TASK: instructions}


def _other_rows(stored: NDArray[Any] | None, fresh: NDArray[Any]) -> Sequence[int]:
    """Returns the steps at which two arrays of values differ. A NaN equals a NaN."""
    if stored is None or stored.shape != fresh.shape:
        return range(len(fresh))
    differs = (stored != fresh) & ((stored == stored) | (fresh == fresh))
    return np.flatnonzero(differs.any(axis=tuple(range(1, differs.ndim)))).tolist()


def _other_frames(
    mp4: bytes | None, images: Iterator[Frame], camera: Camera, codecs: Codecs, quality: int
) -> Iterator[int]:
    """Yields the steps at which an MP4's frame is missing or differs from the source's image.

    Steps at which the source has no image are skipped.
    """
    from robodata_pipeline.media.mp4 import LossMeter, decoded_frames

    meter = LossMeter(quality)
    for step, (packed, image) in enumerate(zip_longest(decoded_frames(mp4) if mp4 else (), images)):
        if image is None:
            continue
        if packed is None:
            yield step
        elif camera.is_depth:
            if not np.array_equal(
                packed.to_ndarray(format="gray16le"), codecs.pixels(image, camera)
            ):
                yield step
        elif not meter.is_same_picture(packed, codecs.video_frame(image, camera)):
            yield step
