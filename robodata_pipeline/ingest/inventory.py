"""Gets a summary of every planned episode, and reads only the episodes that the cache lacks."""

from collections.abc import Iterator
from typing import NamedTuple

from robodata_pipeline.core.workers import Workers
from robodata_pipeline.ingest.cache import IN_USE, Cache
from robodata_pipeline.ingest.choosing import identifier_for
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.extract import Extraction
from robodata_pipeline.ingest.info import EpisodeInfo
from robodata_pipeline.ingest.load import LoadJob, load_episodes
from robodata_pipeline.ingest.plan import Plan, Planned
from robodata_pipeline.ingest.turns import in_turns

EPISODES_WORTH_A_WORKER = 500
_INFOS = "episode-infos"


def cached_infos(cache: Cache, plan: Plan) -> tuple[dict[int, EpisodeInfo], list[Planned]]:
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

    infos: dict[int, EpisodeInfo]  # by the episodes' keys
    read: int  # episodes whose steps were read
    decoded: int  # episodes whose frames were decoded


def load_all(context: Context, plan: Plan, force: bool) -> Inventory:
    """Reads and checks the episodes that the cache lacks, and returns every episode's summary."""
    cache = context.cache
    cache.mark_in_use(IN_USE, plan.entry_keys())
    infos, pending = cached_infos(cache, plan)
    if force:
        pending = [planned for planned in plan.episodes if not planned.left_out]

    read, decoded = [], []

    def load(episodes: list[Planned]) -> None:
        extraction = Extraction(context, plan, episodes, force)
        infos.update(_summaries(context, plan, episodes, extraction))
        # After each turn, so that a restarted build does not fetch a bad episode's files again.
        cache.put_records(_INFOS, ((key, *info) for key, info in infos.items()))
        if context.config.budget:
            # Mixtures and edits need the recordings' IDs, and would fetch these files again.
            identifier_for(context, plan.source).identities(own.episode for own in episodes)
        read.append(extraction.read)
        decoded.append(extraction.decoded)

    def files_to_read(planned: Planned) -> Iterator[str]:
        readables = planned.episode.step_reader, *planned.episode.streams()
        for readable, key in zip(readables, planned.entry_keys(), strict=True):
            if force or not cache.has(key):
                yield from readable.files

    in_turns(context, plan.source.root, pending, files_to_read, load)
    return Inventory(infos, sum(read), sum(decoded))


def _summaries(
    context: Context, plan: Plan, episodes: list[Planned], extraction: Extraction
) -> Iterator[tuple[int, EpisodeInfo]]:
    """Checks episodes that were just read into the cache, and yields their keys and summaries."""
    workers = context.workers if len(episodes) > EPISODES_WORTH_A_WORKER else Workers(1)
    cameras, columns = plan.source.cameras, context.config.columns
    jobs = [
        LoadJob(context.cache, cameras, batch, extraction.faults_of(batch), columns)
        for batch in workers.batches(episodes, EPISODES_WORTH_A_WORKER)
    ]
    meter = context.progress.meter("Checking episodes", "episodes", lambda job: len(job.episodes))
    for job, results in workers.run(load_episodes, jobs, meter):
        yield from zip((planned.key for planned in job.episodes), results, strict=True)
