"""Schedules and sensors. They launch only what `status` finds out of date."""

import json
import time
from collections.abc import Iterator
from typing import Any

import dagster as dg

from robodata_pipeline.config.dataset import ScheduleSettings
from robodata_pipeline.config.project import Project, load_project
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.defs.liveness import fail_crashed_runs
from robodata_pipeline.defs.resources import SETTLE_TAG
from robodata_pipeline.pipeline.mixtures import draft_mixture
from robodata_pipeline.pipeline.status import dataset_status, mixture_status
from robodata_pipeline.pipeline.tree_fingerprint import fingerprint_tree

BUILD_JOB, MIXTURE_JOB = "build_dataset", "build_mixture"
MOST_ATTEMPTS = 3
INPUTS_TAG = "robodata/inputs"

_PARTITION_TAG = "dagster/partition"
_Status = dg.DagsterRunStatus
_UNFINISHED = [
    _Status.QUEUED,
    _Status.NOT_STARTED,
    _Status.STARTING,
    _Status.STARTED,
    _Status.CANCELING,
]


class _History:
    """The runs of one partition, as far as they bear on launching another for these inputs."""

    def __init__(self, instance: dg.DagsterInstance, name: str, inputs: str) -> None:
        self._instance, self._name, self._inputs = instance, name, inputs
        self._latest = instance.get_run_records(
            dg.RunsFilter(tags={_PARTITION_TAG: name}), MOST_ATTEMPTS
        )

    def reason_to_wait(self, pause: float) -> str | None:
        unfinished = dg.RunsFilter(tags={_PARTITION_TAG: self._name}, statuses=_UNFINISHED)
        if self._instance.get_runs_count(unfinished):
            return "a run is under way"
        failed = [
            record
            for record in self._latest
            if record.dagster_run.tags.get(INPUTS_TAG) == self._inputs
            and not record.dagster_run.is_success
        ]
        if len(failed) == MOST_ATTEMPTS:
            return f"{MOST_ATTEMPTS} runs failed; the next needs a change, or a build by hand"
        if failed and time.time() - (failed[0].end_time or 0) < pause * len(failed):
            return "a run has just failed"
        return None

    def request(self, job: str, tags: dict[str, str]) -> dg.RunRequest:
        # With the inputs alone as the key, neither A, B, A nor a retry would launch anything.
        last = self._latest[0].dagster_run.run_id if self._latest else ""
        return dg.RunRequest(
            run_key=f"{self._name}:{self._inputs}:{last}",
            job_name=job,
            partition_key=self._name,
            tags={INPUTS_TAG: self._inputs, **tags},
        )


def dataset_schedule(project: Project, name: str, when: ScheduleSettings) -> dg.ScheduleDefinition:
    # Dagster's names have no hyphen, and a-b must not collide with a_b.
    plain = name.replace("-", "_") + (f"_{key_of(name)[:4]}" if "-" in name else "")

    @dg.schedule(
        name=f"repack_{plain}",
        description=f"Builds `{name}` if it is out of date.",
        job_name=BUILD_JOB,
        cron_schedule=when.cron,
        execution_timezone=when.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def repack(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        now = load_project(project.file)
        fail_crashed_runs(now, context.instance)
        tree = fingerprint_tree(now.dataset(name))
        history = _History(context.instance, name, tree.key)
        if reason := history.reason_to_wait(0):
            return dg.SkipReason(f"{name}: {reason}")
        if dataset_status(now, name, tree).state == "current":
            return dg.SkipReason(f"{name}: up to date")
        # The next tick may be a day away, so it is the run that waits for the source.
        return history.request(BUILD_JOB, {SETTLE_TAG: "true"})

    return repack


def watch_sensor(project: Project, jobs: list[Any]) -> dg.SensorDefinition:
    @dg.sensor(
        jobs=jobs,
        minimum_interval_seconds=max(1, min(10, int(project.settle_seconds / 2))),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def watch_datasets(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Builds the datasets with `watch: true` once their files have changed and come to rest.

        It also re-pins the mixtures that hold a watched or scheduled dataset.
        """
        now = load_project(project.file)
        fail_crashed_runs(now, context.instance)
        seen = json.loads(context.cursor or "{}")
        decisions = [
            *_watch_datasets(project, now, context.instance, seen),
            *_watch_mixtures(project, now, context.instance),
        ]
        requests = [one for one in decisions if isinstance(one, dg.RunRequest)]
        reasons = None if requests else "; ".join(map(str, decisions)) or "nothing to do"
        return dg.SensorResult(requests, reasons, json.dumps(seen))

    return watch_datasets


def _watch_datasets(
    loaded: Project, now: Project, instance: dg.DagsterInstance, seen: dict[str, tuple[str, float]]
) -> Iterator[dg.RunRequest | str]:
    """`seen` holds each dataset's last tree fingerprint, and since when it has had it."""
    for name, entry in now.entries.items():
        if isinstance(entry, RobodataError):
            yield str(entry)
        elif entry.watch and name not in loaded.entries:
            yield f"{name}: reload the definitions to make it a partition"
        elif entry.watch:
            tree = fingerprint_tree(entry)
            if seen.get(name, [None])[0] != tree.key:
                seen[name] = tree.key, time.time()
            history = _History(instance, name, tree.key)
            if time.time() - seen[name][1] < now.settle_seconds:
                yield f"{name}: waiting for its files to come to rest"
            elif reason := history.reason_to_wait(now.settle_seconds):
                yield f"{name}: {reason}"
            elif dataset_status(now, name, tree).state == "current":
                yield f"{name}: up to date"
            else:
                yield history.request(BUILD_JOB, {})


def _watch_mixtures(
    loaded: Project, now: Project, instance: dg.DagsterInstance
) -> Iterator[dg.RunRequest | str]:
    automated = {name for name, one in now.sound_datasets().items() if one.watch or one.schedule}
    for name in filter(loaded.members_of, filter(now.mixtures.__contains__, loaded.mixtures)):
        members = now.members_of(name)
        if automated.isdisjoint(members) or mixture_status(now, name).state != "stale":
            continue
        if any(dataset_status(now, member).state != "current" for member in members):
            yield f"{name}: waiting for its datasets"
            continue
        history = _History(instance, name, key_of(draft_mixture(now, name).model_dump()))
        reason = history.reason_to_wait(now.settle_seconds)
        yield f"{name}: {reason}" if reason else history.request(MIXTURE_JOB, {})


def crash_sensor(project: Project) -> dg.SensorDefinition:
    @dg.sensor(minimum_interval_seconds=15, default_status=dg.DefaultSensorStatus.RUNNING)
    def free_crashed_runs(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Marks a run whose process died as failed, so that its dataset can run again."""
        crashed = fail_crashed_runs(project, context.instance)
        return dg.SkipReason(f"Marked as failed: {', '.join(crashed) or 'none'}")

    return free_crashed_runs
