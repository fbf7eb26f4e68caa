"""Looks for what is legal but probably not meant: dead cameras and repeated episodes."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from robodata_pipeline.core.errors import counted, some_of
from robodata_pipeline.core.source import Camera
from robodata_pipeline.core.versions import PREVIEW_VERSION
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.ingest.cache import Cache
from robodata_pipeline.ingest.catalog import EPISODES_WORTH_A_WORKER, Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.load import EpisodeLoader
from robodata_pipeline.ingest.plan import Planned
from robodata_pipeline.ingest.selection import label
from robodata_pipeline.review.cameras import FRAMES_LOOKED_AT, camera_fault


@dataclass(frozen=True)
class Health:
    dead_cameras: list[str]
    duplicates: list[str]


def check_health(context: Context, catalog: Catalog) -> Health:
    alike = defaultdict(list)
    for accepted in catalog.episodes:
        alike[accepted.info.arrays_digest].append(label(accepted.planned.episode))
    duplicates = [
        f"{some_of(group)} have the same states and actions"
        for group in alike.values()
        if len(group) > 1
    ]
    return Health(_dead_cameras(context, catalog) if catalog.cameras else [], duplicates)


def _dead_cameras(context: Context, catalog: Catalog) -> list[str]:
    cameras, memory = catalog.source.cameras, f"cameras-{PREVIEW_VERSION}"
    cached = context.cache.get(memory) or {}
    episodes = [accepted.planned for accepted in catalog.episodes]
    faults = {one.key: cached[one.key] for one in episodes if one.key in cached}
    if pending := [one for one in episodes if one.key not in faults]:
        workers = context.workers if len(pending) > EPISODES_WORTH_A_WORKER // 10 else Workers(1)
        jobs = workers.batches(pending, EPISODES_WORTH_A_WORKER)
        meter = context.progress.meter("Checking cameras", "episodes", len)
        for found in workers.map(partial(_look, context.cache, cameras), jobs, meter):
            faults |= found
        context.cache.put(memory, faults)

    numbers = defaultdict(list)
    for one, accepted in zip(episodes, catalog.episodes, strict=True):
        for at, camera in enumerate(cameras):
            if fault := "black" if accepted.info.placeholders[at] else faults[one.key][at]:
                numbers[camera.key, fault].append(one.episode.number)
    return [
        f"camera '{key}' is {fault} in {len(found):,} of {counted(len(episodes), 'episode')}: "
        + some_of(sorted(found))
        for (key, fault), found in sorted(numbers.items())
    ]


def _look(
    cache: Cache, cameras: tuple[Camera, ...], episodes: list[Planned]
) -> dict[str, list[str | None]]:
    loader = EpisodeLoader(cache, cameras)
    return {
        one.key: [*map(camera_fault, loader.sample_jpegs(one, FRAMES_LOOKED_AT))]
        for one in episodes
    }
