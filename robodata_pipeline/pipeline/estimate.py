"""Roughly what a build would take, from the published version or a glance at a few episodes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean

from robodata_pipeline.core.errors import BadEpisode, about
from robodata_pipeline.core.source import EpisodeRef, Steps
from robodata_pipeline.format.manifest import Manifest
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.plan import Plan
from robodata_pipeline.media.codecs import Codecs

EPISODES_GLANCED_AT = 5
_TAR_BYTES_PER_MEMBER = 768
_NPZ_HEADERS = 1800


@dataclass(frozen=True)
class Work:
    episodes: int
    episodes_to_decode: int  # at most: a large file that was only touched counts as changed
    cache_bytes: int
    output_bytes: int


def estimate_work(context: Context, plan: Plan, published: Manifest | None) -> Work:
    sound = [planned for planned in plan.episodes if not planned.fault]
    to_decode = sum(not all(map(context.cache.has, one.entry_keys()[1:])) for one in sound)
    glanced = [one.episode for one in sound[:: max(len(sound) // EPISODES_GLANCED_AT, 1)]]
    with about(context.name):
        steps, arrays, jpegs = _glance(context, plan, glanced)
    if published:
        steps = published.samples / published.episodes
    sample = jpegs + arrays + _NPZ_HEADERS + _TAR_BYTES_PER_MEMBER * (len(plan.source.cameras) + 2)
    return Work(
        len(sound), to_decode, round(to_decode * steps * jpegs), round(len(sound) * steps * sample)
    )


def _glance(
    context: Context, plan: Plan, episodes: Sequence[EpisodeRef]
) -> tuple[float, float, float]:
    """An episode's mean steps, and a sample's mean bytes of arrays and of JPEGs."""
    root, config, seen = plan.source.root, context.config, []
    with Codecs(config.image.size, config.image.quality) as codecs:
        for episode in episodes:
            steps = next(episode.step_reader.read(root, [episode.part]))
            if not isinstance(steps, Steps):
                continue
            jpegs = 0
            for stream in (
                stream for track in episode.tracks if track for stream in track.streams[:1]
            ):
                with suppress(BadEpisode):
                    _, frame = next(stream.frames(root, codecs), (0, None))
                    jpegs += 0 if frame is None else len(codecs.jpeg(frame).content)
            arrays = 4 * (steps.state.shape[1] + config.chunk * steps.action.shape[1])
            seen.append((len(steps), arrays, jpegs))
    lengths, arrays_each, jpegs_each = zip(*seen or [(0, 0, 0)], strict=True)
    return fmean(lengths), fmean(arrays_each), fmean(jpegs_each)
