"""Has an EpisodeInfo for every planned episode, and reads only those that the cache lacks."""

from robodata_pipeline.core.workers import Workers
from robodata_pipeline.ingest.cache import IN_USE, Cache
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.extract import Extraction
from robodata_pipeline.ingest.info import EpisodeInfo
from robodata_pipeline.ingest.load import LoadJob, load_episodes
from robodata_pipeline.ingest.plan import Plan, Planned

EPISODES_WORTH_A_WORKER = 500


def cached_infos(cache: Cache, plan: Plan) -> tuple[dict[str, EpisodeInfo], list[Planned]]:
    """The infos that still hold, by key; and the episodes that are new or lost an entry."""
    cached = cache.get("infos") or {}
    infos: dict[str, EpisodeInfo] = {}
    pending = []
    for planned in plan.episodes:
        row = [planned.fault] if planned.fault else cached.get(planned.key)
        if row and (EpisodeInfo(*row).fault or all(map(cache.has, planned.entry_keys()))):
            infos[planned.key] = EpisodeInfo(*row)
        else:
            pending.append(planned)
    return infos, pending


def load_all(
    context: Context, plan: Plan, force: bool
) -> tuple[dict[str, EpisodeInfo], Extraction]:
    cache = context.cache
    infos, pending = cached_infos(cache, plan)
    if force:
        pending = [planned for planned in plan.episodes if not planned.fault]
    cache.mark_in_use(IN_USE, plan.entry_keys())

    extraction = Extraction(context, plan, pending, force)
    if pending:
        workers = context.workers if len(pending) > EPISODES_WORTH_A_WORKER else Workers(1)
        jobs = [
            LoadJob(cache, plan.source.cameras, batch, extraction.faults_of(batch))
            for batch in workers.batches(pending, EPISODES_WORTH_A_WORKER)
        ]
        meter = context.progress.meter("Checking episodes", "episodes", lambda j: len(j.episodes))
        for job, results in workers.run(load_episodes, jobs, meter):
            infos |= zip((planned.key for planned in job.episodes), results, strict=True)
        cache.put("infos", infos)
    return infos, extraction
