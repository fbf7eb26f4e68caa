"""Fills the gaps in the episode cache."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain

from robodata_pipeline.core.source import Readable, Table
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.jobs import (
    ReelsJob,
    Signatures,
    TablesJob,
    WantedReel,
    cache_reels,
    cache_tables,
)
from robodata_pipeline.ingest.plan import Plan, Planned
from robodata_pipeline.storage.local import LocalFolder
from robodata_pipeline.storage.space import check_space, same_disk

EPISODES_PER_JOB = 200
JOBS_TO_JUDGE_BY = 3
SOURCE_BYTES_PER_JOB = 16 << 20
# Each cut of a video costs a seek, and decoding again from the keyframe before it.
SOURCE_BYTES_PER_SEEK = 2 << 20


class Extraction:
    """Reads what the cache lacks of some episodes: first their steps, then their pictures."""

    def __init__(self, context: Context, plan: Plan, episodes: list[Planned], force: bool) -> None:
        self._context, self._plan, self._force = context, plan, force
        self.faults: dict[str, str] = {}  # by entry key
        self._attempted: set[str] = set()
        self._read_tables(episodes)
        self._decode([planned for planned in episodes if planned.steps_key not in self.faults])
        self.read = sum(planned.steps_key in self._attempted for planned in episodes)
        self.decoded = sum(not self._attempted.isdisjoint(p.entry_keys()[1:]) for p in episodes)

    def faults_of(self, episodes: Iterable[Planned]) -> dict[str, str]:
        keys = (key for planned in episodes for key in planned.entry_keys())
        return {key: self.faults[key] for key in keys if key in self.faults}

    def _claim(self, key: str) -> bool:
        """Whether this entry is still to be made."""
        if key in self._attempted or (not self._force and self._context.cache.has(key)):
            return False
        self._attempted.add(key)
        return True

    def _signatures(self, readable: Readable) -> Signatures:
        return {file: self._plan.fingerprints[file].signature for file in readable.files}

    def _read_tables(self, episodes: Iterable[Planned]) -> None:
        wanted: dict[Table, dict[str, int]] = defaultdict(dict)
        for planned in episodes:
            if self._claim(planned.steps_key):
                wanted[planned.episode.table][planned.steps_key] = planned.episode.part
        if not wanted:
            return
        context, weights = self._context, [len(parts) for parts in wanted.values()]
        tables = [(table, parts, self._signatures(table)) for table, parts in wanted.items()]
        batches = context.workers.batches(tables, weights, EPISODES_PER_JOB)
        jobs = [TablesJob(self._plan.source.root, context.cache, batch) for batch in batches]
        with context.progress.task("Reading steps", sum(weights), "episodes") as advance:
            for job, faults in context.workers.run(cache_tables, jobs):
                self.faults |= faults
                advance(sum(len(parts) for _, parts, _ in job.tables))

    def _decode(self, episodes: Iterable[Planned]) -> None:
        wanted: list[WantedReel] = []
        for planned in episodes:
            for camera, footage, keys in zip(
                self._plan.source.cameras, planned.episode.footage, planned.reel_keys, strict=True
            ):
                for reel, key in zip(footage.reels if footage else (), keys, strict=True):
                    if self._claim(key):
                        wanted.append(WantedReel(reel, camera, key, self._signatures(reel)))
        if not wanted:
            return
        wanted.sort(key=lambda item: item.reel.files)
        sharers = Counter(one.reel.files for one in wanted)
        weights = {
            key: 1 + sum(signature[0] for signature in signatures.values()) // sharers[reel.files]
            for reel, _, key, signatures in wanted
        }
        context, image = self._context, self._context.config.image
        runs = _runs(wanted, weights)
        run_weights = (sum(weights[one.key] for one in run) for run in runs)
        root = self._plan.source.root
        jobs = [
            ReelsJob(root, context.cache, image.size, image.quality, [*chain.from_iterable(batch)])
            for batch in context.workers.batches(runs, run_weights, SOURCE_BYTES_PER_JOB)
        ]
        total, done, made = sum(weights.values()), 0, 0
        with context.progress.task("Reading images", total, "B") as advance:
            for count, (job, faults) in enumerate(context.workers.run(cache_reels, jobs), 1):
                self.faults |= faults
                weight = sum(weights[one.key] for one in job.reels)
                done += weight
                made += sum(context.cache.size(one.key) for one in job.reels)
                if count >= JOBS_TO_JUDGE_BY:
                    self._check_space(made, made * (total - done) // done)
                advance(weight)

    def _check_space(self, made: int, to_come: int) -> None:
        """Stops hours of decoding early, if even half of what is expected would not fit."""
        cache, output = self._context.cache.scratch, self._context.output
        shards = made + to_come if isinstance(output.folder, LocalFolder) else 0
        if same_disk(cache, output.scratch):
            check_space(cache, to_come + shards, "the cache and the shards", 0.5)
        else:
            check_space(cache, to_come, "the cache", 0.5)
            check_space(output.scratch, shards, "the shards", 0.5)


def _runs(reels: list[WantedReel], weights: dict[str, int]) -> list[list[WantedReel]]:
    """Neighbouring stretches of one file, for one worker to decode straight through."""
    runs: list[list[WantedReel]] = []
    load = 0
    for one in reels:
        if not runs or runs[-1][0].reel.files != one.reel.files or load >= SOURCE_BYTES_PER_SEEK:
            runs.append([])
            load = 0
        runs[-1].append(one)
        load += weights[one.key]
    return runs
