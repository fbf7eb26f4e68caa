"""Looks for what is legal but probably not meant: dead cameras and repeated episodes."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from robodata_pipeline.core.errors import counted, some_of
from robodata_pipeline.core.versions import PREVIEW_VERSION
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.reader import Accepted, EpisodeReader
from robodata_pipeline.ingest.selection import label
from robodata_pipeline.review.cameras import FRAMES_LOOKED_AT, camera_fault

_EPISODES_WORTH_A_WORKER, _EPISODES_PER_JOB = 50, 500


@dataclass(frozen=True)
class Health:
    dead_cameras: list[str]
    duplicates: list[str]

    @property
    def warnings(self) -> list[str]:
        return self.dead_cameras + self.duplicates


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
    kept_as, episodes = f"cameras-{PREVIEW_VERSION}", catalog.episodes
    cached = context.cache.get(kept_as) or {}
    faults = {key: cached[key] for one in episodes if (key := one.info.digest) in cached}
    if pending := [one for one in episodes if one.info.digest not in faults]:
        workers = context.workers if len(pending) > _EPISODES_WORTH_A_WORKER else Workers(1)
        jobs = workers.batches(pending, _EPISODES_PER_JOB)
        meter = context.progress.meter("Checking cameras", "episodes", len)
        for found in workers.map(
            partial(_camera_faults, catalog.reader(context.cache)), jobs, meter
        ):
            faults |= found
        context.cache.put(kept_as, faults)

    numbers = defaultdict(list)
    for one in episodes:
        for at in catalog.cameras:
            if fault := "black" if one.info.placeholders[at] else faults[one.info.digest][at]:
                numbers[catalog.source.cameras[at].key, fault].append(one.planned.episode.number)
    return [
        f"camera '{key}' is {fault} in {len(found):,} of {counted(len(episodes), 'episode')}: "
        + some_of(sorted(found))
        for (key, fault), found in sorted(numbers.items())
    ]


def _camera_faults(reader: EpisodeReader, episodes: list[Accepted]) -> dict[str, list[str | None]]:
    return {
        one.info.digest: [*map(camera_fault, reader.sample_jpegs(one, FRAMES_LOOKED_AT))]
        for one in episodes
    }
