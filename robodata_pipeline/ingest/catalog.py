"""The `raw_episodes` stage: every selected episode is checked and in the cache, or ruled out."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from robodata_pipeline.core.errors import RobodataError, counted, some_of
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.source import FAILED, EpisodeRef, Ints, SourceIndex, Steps
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.format.manifest import Skipped
from robodata_pipeline.ingest.bad_episodes import enforce_limit, set_failed_aside
from robodata_pipeline.ingest.cache import IN_USE, Cache
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.extract import Extraction
from robodata_pipeline.ingest.instructions import Instructions
from robodata_pipeline.ingest.load import EpisodeInfo, LoadJob, load_episodes
from robodata_pipeline.ingest.plan import Plan, Planned
from robodata_pipeline.ingest.selection import is_held_out
from robodata_pipeline.ingest.validation import find_faults

EPISODES_WORTH_A_WORKER = 500


@dataclass(frozen=True, slots=True)
class Accepted:
    planned: Planned
    info: EpisodeInfo
    tasks: Mapping[int, int]  # from its table's task numbers to the output's

    def task_numbers(self, steps: Steps) -> Ints:
        """The output's task number of each step."""
        own, output = np.array(sorted(self.tasks.items())).T
        return np.asarray(output[np.searchsorted(own, steps.task)])


@dataclass(frozen=True)
class Catalog:
    key: str
    source: SourceIndex
    train: list[Accepted]
    validation: list[Accepted]
    skipped: list[Skipped]
    failed: list[int]  # the numbers of those that the source marks so, which are left out
    cameras: list[int]  # those of the source's that have any image, or a placeholder
    tasks: dict[int, str]
    warnings: list[str]
    read: int  # episodes whose steps were read just now
    decoded: int  # episodes whose frames were

    @property
    def episodes(self) -> list[Accepted]:
        return self.train + self.validation

    @property
    def widths(self) -> tuple[int, int]:
        return self.train[0].info.state_width, self.train[0].info.action_width

    def skipped_lines(self) -> list[str]:
        return [f"skipped episode {bad.episode}: {bad.reason}" for bad in self.skipped]


def count_steps(episodes: list[Accepted]) -> int:
    return sum(episode.info.steps for episode in episodes)


def catalog_episodes(context: Context, plan: Plan, force: bool) -> Catalog:
    config, source = context.config, plan.source
    infos, extraction = load_all(context, plan, force)
    loaded = [(planned.episode, infos[planned.key]) for planned in plan.episodes]
    faults = find_faults(source, config, loaded)
    left_out, failed = set(faults), set_failed_aside(faults, len(loaded))
    meant = [episode for episode, info in loaded if info.fault != FAILED]
    enforce_limit(meant, faults, config.max_bad_fraction)

    instructions = Instructions(source.tasks, config.prompts, config.seed)
    train: list[Accepted] = []
    validation: list[Accepted] = []
    for planned in plan.episodes:
        episode, info = planned.episode, infos[planned.key]
        if episode.number not in left_out:
            tasks = {task: instructions.number(episode, task, info.texts) for task in info.tasks}
            held_out = is_held_out(episode, config.validation_fraction, config.validation_seed)
            (validation if held_out else train).append(Accepted(planned, info, tasks))
    if not train:
        raise RobodataError("every episode fell to validation. Lower `validation_fraction`.")

    sound = [(episode, info) for episode, info in loaded if episode.number not in left_out]
    cameras = [
        index
        for index in range(len(source.cameras))
        if any(info.images[index] or info.placeholders[index] for _, info in sound)
    ]
    warnings = oddities(source, sound)
    if config.validation_fraction and not validation:
        warnings.append("no episode fell to validation; raise `validation_fraction` to get some")
    if not any(instructions.texts.values()):
        warnings.append(
            "the source has no instructions, so task.txt is empty; `prompts` gives some"
        )
    elif mute := sum(
        not all(map(instructions.texts.get, e.tasks.values())) for e in train + validation
    ):
        warnings.append(f"task.txt is empty in {counted(mute, 'episode')} without an instruction")
    texts = dict(sorted(instructions.texts.items()))
    content = [
        [(e.planned.episode.number, e.planned.episode.name, e.info.digest, e.tasks) for e in side]
        for side in (train, validation)
    ]
    return Catalog(
        key=key_of(content, texts, faults, failed),
        source=source,
        train=train,
        validation=validation,
        skipped=[Skipped(episode=number, reason=reason) for number, reason in faults.items()],
        failed=failed,
        cameras=cameras,
        tasks=texts,
        warnings=plan.warnings + warnings,
        read=extraction.read,
        decoded=extraction.decoded,
    )


def cached_infos(cache: Cache, plan: Plan) -> tuple[dict[str, EpisodeInfo], list[Planned]]:
    """The infos that still hold, by key; and the episodes that are new or lost an entry."""
    cached = cache.get("findings") or {}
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
    if pending:
        context.begin_work(f"{counted(len(pending), 'episode')} new, changed or not in the cache")
    if not context.dry_run and (keys := plan.entry_keys()) != cache.get(IN_USE):
        cache.put(IN_USE, keys)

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
        cache.put("findings", infos)
    return infos, extraction


def oddities(source: SourceIndex, loaded: list[tuple[EpisodeRef, EpisodeInfo]]) -> list[str]:
    """Warnings of what is unusual in episodes that are sound."""
    numbers = defaultdict(list)
    for episode, info in loaded:
        for note in info.notes:
            numbers[note].append(episode.number)
    warnings = [f"in episode {some_of(found)}, {note}" for note, found in numbers.items()]
    for index, camera in enumerate(source.cameras):
        others = [info for _, info in loaded if not info.placeholders[index]]
        if black := len(loaded) - len(others):
            warnings.append(
                f"camera '{camera.key}' is a black placeholder in {counted(black, 'episode')}, "
                "whose samples have no image from it"
            )
        images, steps = sum(one.images[index] for one in others), sum(one.steps for one in others)
        if 0 < images < steps:
            warnings.append(
                f"camera '{camera.key}' has no image in {counted(steps - images, 'step')}"
            )
    return warnings
