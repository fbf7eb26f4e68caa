"""Gets a summary of every planned episode, and reads only the episodes that the cache lacks."""

from typing import Any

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
    types, cached = cache.get(_INFOS) or (list[str](), dict[str, list[Any]]())
    infos: dict[str, EpisodeInfo] = {}
    pending = []
    for planned in plan.episodes:
        info = planned.left_out
        if row := cached.get(planned.key):
            info = EpisodeInfo._make([*row[:-1], types[row[-1]]])
        if info and (not info.is_sound or all(map(cache.has, planned.entry_keys()))):
            infos[planned.key] = info
        else:
            pending.append(planned)
    return infos, pending


def load_all(
    context: Context, plan: Plan, force: bool
) -> tuple[dict[str, EpisodeInfo], Extraction]:
    """Reads and checks the episodes that the cache lacks, and returns every episode's summary."""
    cache = context.cache
    infos, pending = cached_infos(cache, plan)
    if force:
        pending = [planned for planned in plan.episodes if not planned.left_out]
    cache.mark_in_use(IN_USE, plan.entry_keys())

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
        _keep_infos(cache, infos)
    return infos, extraction


def _keep_infos(cache: Cache, infos: dict[str, EpisodeInfo]) -> None:
    """Caches the episodes' summaries, storing each distinct list of column types only once."""
    types: dict[str, int] = {}
    rows = {
        key: [*info[:-1], types.setdefault(info.column_types, len(types))]
        for key, info in infos.items()
    }
    cache.put(_INFOS, [[*types], rows])
