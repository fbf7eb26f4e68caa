"""Gets a summary of every planned episode, and reads only the episodes that the cache lacks."""

from typing import NamedTuple

from robodata_pipeline.core.workers import Workers
from robodata_pipeline.ingest.cache import IN_USE, Cache
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.extract import Extraction
from robodata_pipeline.ingest.info import EpisodeInfo
from robodata_pipeline.ingest.load import LoadJob, load_episodes
from robodata_pipeline.ingest.plan import Plan, Planned

EPISODES_WORTH_A_WORKER = 500
_INFOS = "episode-infos"


def cached_infos(cache: Cache, plan: Plan) -> tuple[dict[str, EpisodeInfo], list[Planned]]:
    """Returns the cached summaries of episodes by key, and the episodes that must be read."""
    keys = {planned.key: planned for planned in plan.episodes}
    infos = {planned.key: planned.left_out for planned in plan.episodes if planned.left_out}
    for key, *fields in cache.get_records(_INFOS):
        if planned := keys.get(key):
            info = EpisodeInfo._make(fields)
            if not info.is_sound or all(map(cache.has, planned.entry_keys())):
                infos[planned.key] = info
    return infos, [planned for planned in plan.episodes if planned.key not in infos]


class Inventory(NamedTuple):
    """The summaries of a dataset's episodes, with counts of those that were not in the cache."""

    infos: dict[str, EpisodeInfo]  # by the episodes' keys
    read: int  # episodes whose steps were read
    decoded: int  # episodes whose frames were decoded


def load_all(context: Context, plan: Plan, force: bool) -> Inventory:
    """Reads and checks the episodes that the cache lacks, and returns every episode's summary."""
    cache = context.cache
    cache.mark_in_use(IN_USE, plan.entry_keys())
    infos, pending = cached_infos(cache, plan)
    if force:
        pending = [planned for planned in plan.episodes if not planned.left_out]

    extraction = Extraction(context, plan, pending, force)
    if pending:
        workers = context.workers if len(pending) > EPISODES_WORTH_A_WORKER else Workers(1)
        jobs = [
            LoadJob(
                cache,
                plan.source.cameras,
                batch,
                extraction.faults_of(batch),
                context.config.columns,
            )
            for batch in workers.batches(pending, EPISODES_WORTH_A_WORKER)
        ]
        meter = context.progress.meter("Checking episodes", "episodes", lambda j: len(j.episodes))
        for job, results in workers.run(load_episodes, jobs, meter):
            infos |= zip((planned.key for planned in job.episodes), results, strict=True)
        cache.put_records(_INFOS, ((key, *info) for key, info in infos.items()))
    return Inventory(infos, extraction.read, extraction.decoded)
