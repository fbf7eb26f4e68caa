"""Measures each episode once. A profile depends on no other episode, so it stays cached."""

import tempfile
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.gaps import Clock
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.records import Records, Sharing
from robodata_pipeline.core.versions import MEASURES_VERSION, TRANSFORMS_VERSION
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.reader import Accepted, EpisodeReader
from robodata_pipeline.review.measures.cameras import camera_stretches
from robodata_pipeline.review.measures.figures import Figures
from robodata_pipeline.review.measures.motion import measure_motion
from robodata_pipeline.review.measures.smoothness import smoothness
from robodata_pipeline.review.measures.stretches import OddStretch, idle_stretches
from robodata_pipeline.review.measures.time_gaps import clocks_of
from robodata_pipeline.transforms.idle import idle_steps

_EPISODES_WORTH_A_WORKER, _EPISODES_PER_JOB = 50, 500
_PROFILES = "profiles"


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


class Profiles(NamedTuple):
    """The quality measures and the motion statistics of all of a dataset's usable episodes."""

    each: Sequence[Profile]
    figures: Figures


def profile_keys(catalog: Catalog) -> tuple[str, Ints]:
    """Returns the cache keys of episodes' quality measures: a shared one, and one per episode.

    The shared key covers the code's version, the dimensions' names and the cameras.
    """
    source = catalog.source
    # The transforms' version covers the rule for idle steps, which they share.
    versions = MEASURES_VERSION, TRANSFORMS_VERSION
    common = key_of(versions, source.state.names, source.action.names, catalog.cameras)
    inputs = (f"{each.steps_key}{each.info.digest}{each.fps}" for each in catalog.episodes)
    return common, np.fromiter((xxh3_64_intdigest(text.encode()) >> 1 for text in inputs), np.int64)


@contextmanager
def profile_episodes(context: Context, catalog: Catalog) -> Iterator[Profiles]:
    """Yields the quality measures of a dataset's episodes, computing those that are not cached."""
    context.cache.home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=context.cache.home) as file:
        figures = Figures(file, len(catalog.episodes), sum(catalog.widths))
        yield Profiles(_load_or_measure(context, catalog, figures), figures)


def _load_or_measure(context: Context, catalog: Catalog, figures: Figures) -> Records[Profile]:
    """Returns each episode's quality measures, and writes its motion statistics to `figures`."""
    episodes, (common, keys) = catalog.episodes, profile_keys(catalog)
    profiles = _from_cache(context.cache.get_records(_PROFILES, common), keys, figures)
    if pending := [at for at, profile in enumerate(profiles) if profile is None]:
        workers = context.workers if len(pending) > _EPISODES_WORTH_A_WORKER else Workers(1)
        jobs = [
            _Job(batch, [episodes[at] for at in batch])
            for batch in workers.batches(pending, _EPISODES_PER_JOB)
        ]
        task = partial(_profile_all, catalog.reader(context.cache), catalog.cameras)
        meter = context.progress.meter("Measuring episodes", "episodes", lambda j: len(j.episodes))
        for job, results in workers.run(task, jobs, meter):
            for at, profile, content in zip(job.positions, *results, strict=True):
                profiles[at] = profile
                figures.write(at, content)
    each = Records(Profile, filter(None, profiles))
    if pending and context.cache.lasting:
        records = (
            (int(keys[at]), b64encode(figures.read(at)).decode(), *profile)
            for at, profile in enumerate(each)
        )
        context.cache.put_records(_PROFILES, records, common)
    return each


def _from_cache(
    records: Iterable[tuple[Any, ...]], keys: Ints, figures: Figures
) -> list[Profile | None]:
    """Returns each episode's cached quality measures, or None where the cache lacks its key.

    It also writes those episodes' cached motion statistics to `figures`.
    """
    profiles: list[Profile | None] = [None] * len(keys)
    order, shared = np.argsort(keys), Sharing()
    ranked = keys[order]
    for key, content, *fields in records:
        first, stop = ranked.searchsorted(key), ranked.searchsorted(key, "right")
        for at in order[first:stop].tolist():
            profile = Profile(*fields)
            profiles[at] = profile._replace(
                clocks=shared([*map(Clock.from_json, profile.clocks)]),
                stretches=shared([*map(OddStretch._make, profile.stretches)]),
            )
            figures.write(at, b64decode(content))
    return profiles


class _Job(NamedTuple):
    positions: list[int]
    episodes: list[Accepted]


def _profile_all(
    reader: EpisodeReader, cameras: list[int], job: _Job
) -> tuple[Records[Profile], list[bytes]]:
    profiles, figures = zip(
        *(_profile(reader, cameras, each) for each in job.episodes), strict=True
    )
    return Records(Profile, profiles), [values.tobytes() for values in figures]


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
