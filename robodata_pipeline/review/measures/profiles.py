"""Measures each episode once. A profile depends on no other episode, so it stays cached."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.gaps import Clock
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.versions import MEASURES_VERSION, TRANSFORMS_VERSION
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.reader import Accepted, EpisodeReader
from robodata_pipeline.review.measures.cameras import camera_stretches
from robodata_pipeline.review.measures.motion import FIGURES, SKETCH_PARTS, Motion, measure_motion
from robodata_pipeline.review.measures.smoothness import smoothness
from robodata_pipeline.review.measures.stretches import OddStretch, idle_stretches
from robodata_pipeline.review.measures.time_gaps import clocks_of
from robodata_pipeline.transforms.idle import idle_steps

_EPISODES_WORTH_A_WORKER, _EPISODES_PER_JOB = 50, 500


class Profile(NamedTuple):
    """One episode's own quality measures: idle time, lag, smoothness, gaps and camera faults."""

    idle_start: int
    idle_end: int
    pauses: int
    lag: int | None
    smoothness: float | None
    clocks: Sequence[Clock]
    sharpness: Sequence[float]  # for each of the catalog's cameras; 0 where no frame tells
    stretches: Sequence[OddStretch]


@dataclass(frozen=True)
class Profiles:
    """The quality measures and the motion statistics of all of a dataset's usable episodes."""

    each: list[Profile]
    figures: NDArray[np.float32]  # [N, FIGURES, S + A]

    @property
    def motion(self) -> Motion:
        return Motion(*self.figures.swapaxes(0, 1)[:-SKETCH_PARTS])

    @property
    def sketches(self) -> NDArray[np.float32]:
        return self.figures[:, -SKETCH_PARTS:]


def profile_keys(catalog: Catalog) -> tuple[str, list[str]]:
    """Returns the cache keys of episodes' quality measures: a shared one, and one per episode.

    The shared key covers the code's version, the dimensions' names and the cameras.
    """
    source = catalog.source
    # The transforms' version covers the rule for idle steps, which they share.
    versions = MEASURES_VERSION, TRANSFORMS_VERSION
    common = key_of(versions, source.state.names, source.action.names, catalog.cameras)
    return common, [
        f"{accepted.steps_key}{accepted.info.digest}{accepted.fps}" for accepted in catalog.episodes
    ]


def profile_episodes(context: Context, catalog: Catalog) -> Profiles:
    """Returns the quality measures of a dataset's episodes, computing those that are not cached."""
    episodes, (common, keys) = catalog.episodes, profile_keys(catalog)
    figures = np.empty((len(keys), FIGURES, sum(catalog.widths)), np.float32)
    profiles = _fill_from_cache(context, common, keys, figures)
    if pending := [at for at in range(len(keys)) if at not in profiles]:
        workers = context.workers if len(pending) > _EPISODES_WORTH_A_WORKER else Workers(1)
        jobs = workers.batches([(at, episodes[at]) for at in pending], _EPISODES_PER_JOB)
        task = partial(_profile_all, catalog.reader(context.cache), catalog.cameras)
        meter = context.progress.meter("Measuring episodes", "episodes", len)
        for job, results in workers.run(task, jobs, meter):
            for (at, _), result in zip(job, results, strict=True):
                profiles[at], figures[at] = result
    each = [profiles[at] for at in range(len(keys))]
    if pending and context.cache.lasting:
        context.cache.put("profiles", [common, keys, each], {"figures": figures})
    return Profiles(each, figures)


def _fill_from_cache(
    context: Context, common: str, keys: list[str], figures: NDArray[np.float32]
) -> dict[int, Profile]:
    """Loads episodes' quality measures from the cache, keyed by episode index, where it has them.

    It also fills those episodes' rows of the array `figures` with their cached motion statistics.
    """
    facts, arrays = context.cache.get_with_arrays("profiles")
    if not facts or facts[0] != common:
        return {}
    _, cached_keys, cached = facts
    places = {key: place for place, key in enumerate(cached_keys)}
    profiles = {}
    for at, key in enumerate(keys):
        if (place := places.get(key)) is not None:
            profile = Profile(*cached[place])
            profiles[at] = profile._replace(
                clocks=[*map(Clock.from_json, profile.clocks)],
                stretches=[*map(OddStretch._make, profile.stretches)],
            )
            figures[at] = arrays["figures"][place]
    return profiles


def _profile_all(
    reader: EpisodeReader, cameras: list[int], job: list[tuple[int, Accepted]]
) -> list[tuple[Profile, NDArray[np.float32]]]:
    return [_profile(reader, cameras, accepted) for _, accepted in job]


def _profile(
    reader: EpisodeReader, cameras: list[int], accepted: Accepted
) -> tuple[Profile, NDArray[np.float32]]:
    episode, looks = reader.read_with_looks(accepted) if cameras else (reader.read(accepted), {})
    idle = idle_steps(episode)
    idle_counts, stretches = idle_stretches(episode, idle)
    clocks = clocks_of(episode, reader.cache.load_steps(accepted.steps_key))
    lag, figures = measure_motion(episode, idle)
    sharpness = dict.fromkeys(cameras, 0.0)
    for camera in filter(looks.__contains__, cameras):
        sharpness[camera], found = camera_stretches(episode, idle, camera, looks[camera])
        stretches += found
    smooth = smoothness(episode, idle)
    return Profile(*idle_counts, lag, smooth, clocks, [*sharpness.values()], stretches), figures
