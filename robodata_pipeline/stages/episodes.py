"""The `raw_episodes` stage: every selected episode is checked and in the cache, or ruled out."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from robodata_pipeline.episode import Ints, Source, Steps
from robodata_pipeline.errors import RobodataError, counted
from robodata_pipeline.hashing import key_of
from robodata_pipeline.manifest import Skipped
from robodata_pipeline.stages.bad_episodes import enforce_limit
from robodata_pipeline.stages.context import Context
from robodata_pipeline.stages.examine import ExamineJob, Finding, examine_episodes
from robodata_pipeline.stages.extract import Extraction
from robodata_pipeline.stages.instructions import Instructions
from robodata_pipeline.stages.plan import Plan, Planned
from robodata_pipeline.stages.selection import is_held_out
from robodata_pipeline.stages.verdicts import find_faults
from robodata_pipeline.store.cache import IN_USE, Cache
from robodata_pipeline.workers import Workers

EPISODES_WORTH_A_WORKER = 500


@dataclass(frozen=True, slots=True)
class Accepted:
    planned: Planned
    finding: Finding
    tasks: Mapping[int, int]  # from its table's task numbers to the output's

    def task_numbers(self, steps: Steps) -> Ints:
        """The output's task number of each step."""
        own, output = np.array(sorted(self.tasks.items())).T
        return np.asarray(output[np.searchsorted(own, steps.task)])


@dataclass(frozen=True)
class Catalog:
    key: str
    source: Source
    train: list[Accepted]
    validation: list[Accepted]
    skipped: list[Skipped]
    cameras: list[int]  # those of the source's that have any image
    tasks: dict[int, str]
    warnings: list[str]
    read: int  # episodes whose steps were read just now
    decoded: int  # episodes whose pictures were

    @property
    def episodes(self) -> list[Accepted]:
        return self.train + self.validation

    @property
    def widths(self) -> tuple[int, int]:
        return self.train[0].finding.state_width, self.train[0].finding.action_width

    def skipped_lines(self) -> list[str]:
        return [f"skipped episode {bad.episode}: {bad.reason}" for bad in self.skipped]


def count_steps(episodes: list[Accepted]) -> int:
    return sum(episode.finding.steps for episode in episodes)


def catalog_episodes(context: Context, plan: Plan, force: bool) -> Catalog:
    config, source = context.config, plan.source
    findings, extraction = _examine(context, plan, force)
    examined = [(planned.episode, findings[planned.key]) for planned in plan.episodes]
    faults = find_faults(source, config, examined)
    enforce_limit([episode for episode, _ in examined], faults, config.max_bad_fraction)

    instructions = Instructions(source.tasks, config.prompts, config.seed)
    train: list[Accepted] = []
    validation: list[Accepted] = []
    for planned in plan.episodes:
        episode, finding = planned.episode, findings[planned.key]
        if episode.number not in faults:
            tasks = {
                task: instructions.number(episode, task, finding.texts) for task in finding.tasks
            }
            held_out = is_held_out(episode, config.validation_fraction, config.seed)
            (validation if held_out else train).append(Accepted(planned, finding, tasks))
    if not train:
        raise RobodataError("every episode fell to validation. Lower `validation_fraction`.")

    cameras, warnings = _cameras_with_images(source, train + validation)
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
        [
            (e.planned.episode.number, e.planned.episode.identity, e.finding.digest, e.tasks)
            for e in side
        ]
        for side in (train, validation)
    ]
    return Catalog(
        key=key_of(content, texts, faults),
        source=source,
        train=train,
        validation=validation,
        skipped=[Skipped(episode=number, reason=reason) for number, reason in faults.items()],
        cameras=cameras,
        tasks=texts,
        warnings=plan.warnings + warnings,
        read=extraction.read,
        decoded=extraction.decoded,
    )


def recall_findings(cache: Cache, plan: Plan) -> tuple[dict[str, Finding], list[Planned]]:
    """The findings that still hold, by key; and the episodes that are new or lost an entry."""
    remembered = cache.recall("findings") or {}
    findings: dict[str, Finding] = {}
    pending = []
    for planned in plan.episodes:
        row = [planned.fault] if planned.fault else remembered.get(planned.key)
        if row and (Finding(*row).fault or all(map(cache.has, planned.entry_keys()))):
            findings[planned.key] = Finding(*row)
        else:
            pending.append(planned)
    return findings, pending


def _examine(context: Context, plan: Plan, force: bool) -> tuple[dict[str, Finding], Extraction]:
    cache = context.cache
    findings, pending = recall_findings(cache, plan)
    if force:
        pending = [planned for planned in plan.episodes if not planned.fault]
    if pending:
        context.begin_work(f"{counted(len(pending), 'episode')} new, changed or not in the cache")
    if not context.only_looking and (keys := plan.entry_keys()) != cache.recall(IN_USE):
        cache.remember(IN_USE, keys)

    extraction = Extraction(context, plan, pending, force)
    if pending:
        workers = context.workers if len(pending) > EPISODES_WORTH_A_WORKER else Workers(1)
        jobs = [
            ExamineJob(cache, plan.source.cameras, batch, extraction.faults_of(batch))
            for batch in workers.batches(pending, [1] * len(pending), EPISODES_WORTH_A_WORKER)
        ]
        with context.progress.task("Checking episodes", len(pending), "episodes") as advance:
            for job, results in workers.run(examine_episodes, jobs):
                findings |= zip((planned.key for planned in job.episodes), results, strict=True)
                advance(len(results))
        cache.remember("findings", findings)
    return findings, extraction


def _cameras_with_images(source: Source, episodes: list[Accepted]) -> tuple[list[int], list[str]]:
    cameras, warnings, steps = [], [], count_steps(episodes)
    for index, camera in enumerate(source.cameras):
        images = sum(episode.finding.images[index] for episode in episodes)
        if images:
            cameras.append(index)
        if 0 < images < steps:
            warnings.append(
                f"camera '{camera.key}' has no image in {counted(steps - images, 'step')}"
            )
    return cameras, warnings
