"""Writes video shards, in which each sample is a stretch of an episode, and their index."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from robodata_pipeline.core.arrays import Floats
from robodata_pipeline.core.columns import number_texts
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.format import tar
from robodata_pipeline.format.manifest import FileInfo, Manifest
from robodata_pipeline.format.sample import sample_key
from robodata_pipeline.format.stretches import (
    FACTS,
    PACKET,
    PACKETS,
    STEPS,
    STRETCH,
    STRETCH_INDEX,
    STRETCH_STEPS,
    VIDEO,
    StretchIndex,
    column_array,
    npy_bytes,
    npz_bytes,
    packet_checksum,
    video_members,
)
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.reader import Accepted, EpisodeReader
from robodata_pipeline.publish.update import Destination, Update
from robodata_pipeline.shards.plan import ShardPlan
from robodata_pipeline.shards.videos import Published, gather_videos
from robodata_pipeline.shards.writer import write_or_discard
from robodata_pipeline.storage.folder import Folder, Span

# The rows that one shard has in index.npz: of its stretches, and of their videos.
IndexRows = tuple[NDArray[Any], NDArray[Any]]


@dataclass(frozen=True)
class StretchFormat:
    """The dataset name, cameras and columns with which video shards' samples are written."""

    name: str
    members: list[str]  # the suffix of each video slot
    cameras: list[int | None]  # the source's camera for each of them
    columns: list[str]

    @classmethod
    def of(cls, name: str, catalog: Catalog) -> Self:
        members = video_members(len(catalog.slots), len(catalog.depth))
        return cls(name, members, [*catalog.slots, *catalog.depth], [*catalog.sample_columns])

    def image_mask(self, frames: NDArray[Any]) -> NDArray[np.bool_]:
        """Returns a mask [steps, cameras] of where a video shard's cameras have an image."""
        has_image = np.zeros((len(frames), len(self.cameras)), bool)
        for slot, camera in enumerate(self.cameras):
            has_image[:, slot] = camera is not None and frames["size"][:, camera] > 0
        return has_image


class _Packed(NamedTuple):
    """One sample of a video shard as tar blocks, with its entries for index.npz."""

    blocks: list[bytes]
    record: NDArray[Any]  # one STRETCH
    videos: NDArray[Any]  # [videos] of VIDEO


@dataclass(frozen=True)
class _ShardJob:
    name: str
    reader: EpisodeReader
    format: StretchFormat
    episodes: list[tuple[Accepted, list[list[str]]]]  # each with its videos' keys, by slot
    destination: Destination | None  # None where only its rows of the index are wanted


def write_video_files(
    context: Context,
    catalog: Catalog,
    plan: ShardPlan,
    update: Update,
    donor: Manifest | None,
    kept: Mapping[str, str],
) -> None:
    """Writes a dataset version's missing video shards and index.npz, noting it in `update`.

    `donor` is another version, whose MP4 files may be copied. `kept` maps each shard that was
    reused from it whole to its name there.
    """
    folder = context.output.version_folder(donor.version) if donor else None
    rows, published = _read_index(folder, donor) if folder and donor else ({}, {})
    rows = {name: rows[source] for name, source in kept.items()}
    episodes = {group.names[0]: group.episodes for group in plan.groups}
    # The index covers every shard, so without it sound ones are assembled too, but not written.
    lacks_index = STRETCH_INDEX in update.lacking
    needed = [
        name for name in episodes if name not in kept and (lacks_index or name in update.lacking)
    ]
    keys = gather_videos(
        context, catalog, [e for name in needed for e in episodes[name]], published
    )

    format = StretchFormat.of(context.name, catalog)
    jobs = [
        _ShardJob(
            name,
            catalog.reader(context.cache),
            format,
            [(accepted, keys[accepted.number]) for accepted in episodes[name]],
            update.destination if name in update.lacking else None,
        )
        for name in needed
    ]
    meter = context.progress.meter("Writing shards", "shards")
    for job, (info, rows[job.name]) in context.workers.run(_write_shard, jobs, meter):
        if info:
            update.add(job.name, info)
    if lacks_index:
        index = _index([rows[name] for name in episodes], catalog.episodes)
        update.add(STRETCH_INDEX, update.destination.put(STRETCH_INDEX, [index.to_bytes()]))


def _read_index(
    folder: Folder, manifest: Manifest
) -> tuple[dict[str, IndexRows], dict[str, Published]]:
    """Reads index.npz, and returns its rows by shard and each MP4's location by cache key."""
    stretches, videos, _ = StretchIndex.from_bytes(folder.read(STRETCH_INDEX))
    names = manifest.all_shards
    bounds = np.searchsorted(stretches["shard"], range(1, len(names)))
    parts = zip(np.split(stretches, bounds), np.split(videos, bounds), strict=True)
    published = {
        key.decode(): Published(folder, Span(names[shard], start + offset, size), checksum)
        for (shard, start), own in zip(stretches[["shard", "offset"]].tolist(), videos, strict=True)
        for key, offset, size, checksum in own.tolist()
    }
    return dict(zip(names, parts, strict=True)), published


def _index(shards: Sequence[IndexRows], episodes: Sequence[Accepted]) -> StretchIndex:
    """Builds index.npz from each video shard's rows, adding shard numbers and task indices."""
    stretches, videos = map(np.concatenate, zip(*shards, strict=True))
    stretches["shard"] = np.repeat(range(len(shards)), [len(rows) for rows, _ in shards])
    tasks: list[int] = []
    first_task = {}
    for accepted in episodes:
        first_task[accepted.number] = len(tasks)
        tasks += [accepted.tasks[task] for task in accepted.texts]
    stretches["first_task"] = [first_task[number] for number in stretches["episode"].tolist()]
    return StretchIndex(stretches, videos, np.array(tasks, "<i4"))


def _write_shard(job: _ShardJob) -> tuple[FileInfo | None, IndexRows]:
    """Builds one video shard, and returns its size and checksum and its rows of index.npz.

    If the job has no destination, nothing is written and only the rows are returned.
    """
    records, videos = [], []

    def pieces() -> Iterator[bytes]:
        offset = 0
        for accepted, keys in job.episodes:
            for packed in _stretches_of(job.reader, job.format, accepted, keys):
                packed.record["offset"] = offset
                offset += sum(map(len, packed.blocks))
                records.append(packed.record)
                videos.append(packed.videos)
                yield from packed.blocks
        yield tar.END_OF_ARCHIVE

    info = write_or_discard(job.destination, job.name, pieces())
    return info, (np.stack(records), np.stack(videos))


def _stretches_of(
    reader: EpisodeReader, format: StretchFormat, accepted: Accepted, keys: list[list[str]]
) -> Iterator[_Packed]:
    """Yields an episode as samples of a video shard: one, or several if the episode is long."""
    episode, frames = reader.read_with_addresses(accepted)
    has_image = format.image_mask(frames)
    for number, first in enumerate(range(0, len(episode), STRETCH_STEPS)):
        steps = slice(first, first + STRETCH_STEPS)
        facts, arrays = _values(accepted, episode, steps, format.columns)
        arrays["image_mask"] = has_image[steps]
        key = sample_key(format.name, episode.number, first)
        own = [of_slot[number] for of_slot in keys]
        mp4s = [reader.cache.load_video(video) if video else b"" for video in own]
        packed = _lay_out(key, facts, arrays, dict(zip(format.members, mp4s, strict=True)))
        packed.record["episode"], packed.record["first_step"] = episode.number, first
        packed.videos["key"] = own
        yield packed


def _values(
    accepted: Accepted, episode: Episode, steps: slice, columns: Sequence[str]
) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """Returns the content of a video shard sample's JSON and steps.npz, for a range of steps."""
    positions = {task: position for position, task in enumerate(accepted.texts)}
    arrays = {
        "state": _narrowed(episode.state[steps]),
        "action": _narrowed(episode.action[steps]),
        "task_index": np.array([positions[task] for task in episode.tasks[steps].tolist()], "<i4"),
        "starts_sample": episode.starts_sample[steps],
    }
    texts = {}
    for column in columns:
        texts[column], arrays[column_array(column)] = number_texts(episode.columns[column][steps])
    facts = {
        "episode": episode.number,
        "name": episode.name,
        "first_step": steps.start,
        "episode_steps": len(episode),
        "fps": accepted.fps,
        "tags": accepted.info.tags,
        "instructions": [text or "" for text in accepted.texts.values()],
        "texts": {column: distinct for column, distinct in texts.items() if distinct is not None},
    }
    return facts, arrays


def _narrowed(values: Floats) -> NDArray[Any]:
    """Returns an array as float32 if that changes no value, and else as it is."""
    narrow = values.astype("<f4")
    return narrow if np.array_equal(narrow, values) else values


def _lay_out(
    key: str,
    facts: Mapping[str, Any],
    arrays: Mapping[str, NDArray[Any]],
    mp4s: Mapping[str, bytes],
) -> _Packed:
    """Builds the tar blocks of one sample of a video shard, and its entries for index.npz."""
    from robodata_pipeline.media.mp4 import frame_spans

    def member(suffix: str, content: bytes) -> bytes:
        return tar.member(f"{key}.{suffix}", content)

    packets = np.zeros(arrays["image_mask"].shape, PACKET)
    videos, blocks = np.zeros(len(mp4s), VIDEO), []
    values = member(FACTS, json.dumps(facts).encode()) + member(STEPS, npz_bytes(arrays))
    end = len(values) + len(member(PACKETS, npy_bytes(packets)))
    for slot, (suffix, mp4) in enumerate(mp4s.items()):
        if mp4:
            start = end + tar.BLOCK
            videos[slot] = "", start, len(mp4), xxh3_64_intdigest(mp4)
            packets[:, slot] = [
                (start + offset, size, packet_checksum(mp4[offset : offset + size]))
                for offset, size in frame_spans(mp4)
            ]
            blocks.append(member(suffix, mp4))
            end += len(blocks[-1])
    head = values + member(PACKETS, npy_bytes(packets))
    record = np.zeros((), STRETCH)
    record["steps"], record["samples"] = len(packets), arrays["starts_sample"].sum()
    record["head_size"], record["head_checksum"] = len(head), xxh3_64_intdigest(head)
    return _Packed([head, *blocks], record, videos)
