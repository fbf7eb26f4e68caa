"""Estimates what a build would take, from the published version or a glance at a few episodes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from statistics import fmean
from typing import NamedTuple

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.batching import evenly_spread
from robodata_pipeline.core.cameras import Camera, Frame
from robodata_pipeline.core.errors import BadEpisode, DamagedCache, RobodataError, about
from robodata_pipeline.core.steps import Steps
from robodata_pipeline.format import tar
from robodata_pipeline.format.manifest import Manifest
from robodata_pipeline.format.npz import NpzTemplate
from robodata_pipeline.format.sample import blank_meta, members
from robodata_pipeline.format.stretches import GROUP_FRAMES, PACKET
from robodata_pipeline.format.where import Chosen
from robodata_pipeline.ingest.catalog import Catalog, cached_catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.inventory import cached_infos
from robodata_pipeline.ingest.plan import Plan, Planned
from robodata_pipeline.ingest.published import packed_episodes
from robodata_pipeline.ingest.videos import VideoSettings, encode_stretch
from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline.review.episodes import choose_measured
from robodata_pipeline.stats.blocks import widths_of

EPISODES_GLANCED_AT = 5
_FRAMES_SEARCHED = 300  # for images: a bag's video has none before its first key frame
_TAR_BYTES_PER_MEMBER = 3 * tar.BLOCK // 2  # its header, and on average half a block of padding
_BYTES_PER_HEAD = 4_000  # of a stretch in a video shard, besides the values of its steps
_CACHED_BYTES_PER_FRAME = 50  # its hash, size, time and look


class DiskUse(NamedTuple):
    """The bytes that some episodes take in the shards and in the episode cache."""

    output: float
    cache: float


@dataclass(frozen=True)
class Work:
    """An estimate of how much a build would decode and write."""

    episodes: int
    episodes_to_decode: int  # at most: a large file that was only touched counts as changed
    cache_bytes: int  # for video shards, with the videos that wait there until they are published
    output_bytes: int


def estimate_work(context: Context, plan: Plan, published: Manifest | None) -> Work:
    """Estimates how many episodes a dataset's next build decodes, and how much disk it takes."""
    config, unwanted = context.config, _left_out_by_where(context, plan)
    sound = [p for p in plan.episodes if not p.left_out and p.number not in unwanted]
    uncached = sum(not all(map(context.cache.has, planned.frame_keys())) for planned in sound)
    steps = published.samples / published.episodes if published and published.shards else None
    with about(context.name):
        each = disk_per_episode(context, plan, evenly_spread(sound, EPISODES_GLANCED_AT), steps)
    to_decode, cache = uncached, uncached * each.cache
    if config.shards == "video" and plan.source.cameras:
        to_decode = max(uncached, _count_to_encode(context, plan, sound, published))
        cache += to_decode * each.output
    return Work(len(sound), to_decode, round(cache), round(len(sound) * each.output))


def _left_out_by_where(context: Context, plan: Plan) -> set[int]:
    """Returns the numbers of the cached episodes that the dataset's `where` filter leaves out."""
    numbers: set[int] = set()

    def choose(context: Context, catalog: Catalog) -> Chosen:
        chosen = choose_measured(context, catalog)
        pairs = zip(catalog.episodes, chosen.kept, strict=True)
        numbers.update(accepted.number for accepted, is_kept in pairs if not is_kept)
        return chosen

    infos = cached_infos(context.cache, plan)[0] if context.config.where else {}
    if cached := [planned for planned in plan.episodes if planned.key in infos]:
        with suppress(RobodataError):  # it may name a tag that only the new episodes have
            cached_catalog(context, replace(plan, episodes=cached), choose)
    return numbers


def _count_to_encode(
    context: Context, plan: Plan, episodes: Sequence[Planned], published: Manifest | None
) -> int:
    """Estimates how many of these episodes the next build must encode for its video shards.

    These are the new and trimmed episodes, or all if the images, fps or transforms have changed.
    """
    now = context.config.model_dump(mode="json", include={"image", "fps"})
    if (
        not (published and published.has_video_shards)
        or any(published.settings.get(key) != now[key] for key in now)
        or context.config.transform_records() != published.transforms
    ):
        return len(episodes)
    known = {bad.episode for bad in published.skipped} | {*published.failed_episodes}
    known.update(published.dropped_episodes)
    with suppress(OSError, ValueError, LookupError):  # a damaged version gives no video
        known.update(line["episode"] for line in packed_episodes(context.output, published.version))
    edits, before = plan.edits.records(), published.curation.edits
    for number in edits | before:
        old, new = before.get(number, {}), edits.get(number, {})
        if any(old.get(setting) != new.get(setting) for setting in ("drop", "keep")):
            known.discard(int(number))
    return sum(planned.number not in known for planned in episodes)


def disk_per_episode(
    context: Context, plan: Plan, episodes: Sequence[Planned], mean_steps: float | None
) -> DiskUse:
    """Estimates the mean bytes of an episode in the shards and the cache, from sample episodes.

    Only their first frames are encoded. `mean_steps` is the mean episode length, if known;
    otherwise that of the samples is used.
    """
    config, found = context.config, []
    encodes = config.shards or config.stores_jpegs
    with Codecs(config.image.size, config.image.quality) as codecs:
        glanced = [(e, steps) for e in episodes if (steps := _steps_of(context, plan, e))]
        length = mean_steps or fmean([len(steps) for _, steps in glanced] or [0])
        for planned, steps in glanced:
            images = 0.0
            for camera, track in zip(plan.source.cameras, planned.episode.tracks, strict=True):
                for stream in track.streams[:1] if track and encodes else ():
                    with suppress(BadEpisode):
                        frames = (frame for _, frame in stream.frames(plan.source.root, codecs))
                        images += _image_bytes(frames, length, camera, config, codecs)
            found.append(_disk_use(config, len(plan.source.cameras), steps, length, images))
    return DiskUse(*map(fmean, zip(*found or [DiskUse(0, 0)], strict=True)))


def _steps_of(context: Context, plan: Plan, planned: Planned) -> Steps | None:
    """Reads an episode's steps from the cache or else the source. Returns None if it is bad."""
    with suppress(DamagedCache):
        return context.cache.load_steps(planned.steps_key)
    steps = next(planned.episode.step_reader.read(plan.source.root, [planned.episode.part]))
    return steps if isinstance(steps, Steps) else None


def _image_bytes(
    frames: Iterator[Frame], length: float, camera: Camera, config: DatasetConfig, codecs: Codecs
) -> float:
    """Estimates the bytes of `length` frames of a camera as JPEGs or video, by encoding a few."""
    is_video = config.shards == "video"
    searched = islice(frames, _FRAMES_SEARCHED)
    images = (frame for frame in searched if not isinstance(frame, BadEpisode | None))
    usable = list(islice(images, 2 * GROUP_FRAMES if is_video else 1))
    if not is_video:
        return length * sum(len(codecs.encode(frame, camera).content) for frame in usable)
    from robodata_pipeline.media.mp4 import frame_spans

    settings = VideoSettings(camera, config.image.size, config.image.quality, fps=None)
    video = encode_stretch((codecs.inspect(frame, camera) for frame in usable), settings, codecs)
    if video is None:
        return 0
    # Only the first group holds the encoder's description of itself, so the last stands for more.
    each = fmean(size for _, size in frame_spans(video.mp4)[-GROUP_FRAMES:])
    return len(video.mp4) + _TAR_BYTES_PER_MEMBER + (length - len(usable)) * each


def _disk_use(
    config: DatasetConfig, cameras: int, steps: Steps, length: float, images: float
) -> DiskUse:
    """Estimates the bytes that one episode takes in the shards and in the cache.

    `images` is the bytes of its encoded images. Its other values and file headers are added.
    """
    arrays = [steps.state, steps.action, steps.task, steps.row, steps.time, *steps.columns.values()]
    values = sum(array.nbytes for array in arrays) / len(steps)
    cache = length * (values + cameras * _CACHED_BYTES_PER_FRAME)
    if not config.shards:
        return DiskUse(images, cache + images)  # it has images only for an RLDS export
    if config.shards == "video":
        step = 4 * sum(widths_of(steps)) + cameras * PACKET.itemsize
        return DiskUse(_BYTES_PER_HEAD + length * step + images, cache)
    depth, is_delta = len(config.depth), config.action_form.kind == "delta"
    meta = NpzTemplate(blank_meta(*widths_of(steps), config.chunk, config.embodiment_id, is_delta))
    files = members(len(config.cameras or ()) or cameras - depth, depth)
    sample = meta.size + _TAR_BYTES_PER_MEMBER * len(files)
    return DiskUse(length * sample + images, cache + images)
