"""Estimates what a build would take, from the published version or a glance at a few episodes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean

from robodata_pipeline.core.errors import BadEpisode, about
from robodata_pipeline.core.source import EpisodeRef
from robodata_pipeline.core.steps import Steps
from robodata_pipeline.format import tar
from robodata_pipeline.format.manifest import Manifest
from robodata_pipeline.format.npz import NpzTemplate
from robodata_pipeline.format.sample import blank_meta, members
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.plan import Plan
from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline.stats.blocks import widths_of

EPISODES_GLANCED_AT = 5
_TAR_BYTES_PER_MEMBER = 3 * tar.BLOCK // 2  # its header, and on average half a block of padding


@dataclass(frozen=True)
class Work:
    """An estimate of how much a build would decode and write."""

    episodes: int
    episodes_to_decode: int  # at most: a large file that was only touched counts as changed
    cache_bytes: int
    output_bytes: int


def estimate_work(context: Context, plan: Plan, published: Manifest | None) -> Work:
    sound = [planned for planned in plan.episodes if not planned.left_out]
    to_decode = sum(not all(map(context.cache.has, planned.frame_keys())) for planned in sound)
    glanced = [planned.episode for planned in sound[:: max(len(sound) // EPISODES_GLANCED_AT, 1)]]
    with about(context.name):
        steps, meta, jpegs = _glance(context, plan, glanced)
    if published and published.shards:
        steps = published.samples / published.episodes
    depth = len(context.config.depth)
    slots = len(context.config.cameras or ()) or len(plan.source.cameras) - depth
    sample = jpegs + meta + _TAR_BYTES_PER_MEMBER * len(members(slots, depth))
    if not context.config.shards:
        sample = 0
    return Work(
        len(sound), to_decode, round(to_decode * steps * jpegs), round(len(sound) * steps * sample)
    )


def _glance(
    context: Context, plan: Plan, episodes: Sequence[EpisodeRef]
) -> tuple[float, float, float]:
    """Returns these episodes' mean length, and a sample's mean bytes of meta.npz and of images."""
    root, config, seen = plan.source.root, context.config, []
    with Codecs(config.image.size, config.image.quality) as codecs:
        for episode in episodes:
            steps = next(episode.step_reader.read(root, [episode.part]))
            if not isinstance(steps, Steps):
                continue
            jpegs = 0
            for camera, track in zip(plan.source.cameras, episode.tracks, strict=True):
                for stream in track.streams[:1] if track else ():
                    with suppress(BadEpisode):
                        _, frame = next(stream.frames(root, codecs), (0, None))
                        jpegs += 0 if frame is None else len(codecs.encode(frame, camera).content)
            widths, is_delta = widths_of(steps), config.action_form.kind == "delta"
            meta = NpzTemplate(blank_meta(*widths, config.chunk, config.embodiment_id, is_delta))
            seen.append((len(steps), meta.size, jpegs))
    lengths, meta_each, jpegs_each = zip(*seen or [(0, 0, 0)], strict=True)
    return fmean(lengths), fmean(meta_each), fmean(jpegs_each)
