"""Defines two sensors: one launches what `status` finds out of date, one fails crashed runs."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import dagster as dg

from robodata_pipeline.config.project import Project, load_project
from robodata_pipeline.core.errors import RobodataError, about
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.defs.background import Background
from robodata_pipeline.defs.history import History
from robodata_pipeline.defs.liveness import fail_crashed_runs
from robodata_pipeline.defs.mistakes import mistakes_in
from robodata_pipeline.defs.mount import BUILD_JOB, MIXTURE_JOB, Mount
from robodata_pipeline.defs.schedules import with_cron_checked
from robodata_pipeline.pipeline.mixtures import draft_mixture
from robodata_pipeline.pipeline.status import dataset_status, mixture_status
from robodata_pipeline.pipeline.tree_fingerprint import fingerprint_tree

# Each look at a remote source is a request, or for S3 a listing that is paid for.
SETTLES_BETWEEN_REMOTE_LOOKS = 3


class _Seen(NamedTuple):
    """What the Dagster sensor remembers of a dataset's files from one tick to the next."""

    fingerprint: str  # of a dataset's files and settings
    since: float  # when the sensor first saw it
    next_look: float = 0


class _Decision(NamedTuple):
    action: dg.RunRequest | str  # a run to launch, or the reason not to
    seen: _Seen | None = None


def watch_sensor(mount: Mount, jobs: Sequence[dg.JobDefinition]) -> dg.SensorDefinition:
    background: Background[_Decision] = Background()

    @dg.sensor(
        name=mount.name("watch_datasets"),
        description="Builds the watched datasets once their files have changed and come to rest, "
        "and publishes the mixtures that hold a watched or scheduled dataset anew.",
        jobs=jobs,
        minimum_interval_seconds=max(1, min(10, int(mount.project.settle_seconds / 2))),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def watch_datasets(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        background.begin_tick()
        project = with_cron_checked(load_project(mount.project.file))
        seen = {name: _Seen(*pair) for name, pair in json.loads(context.cursor or "{}").items()}
        requests, reasons = [], mistakes_in(project)
        for name, decide in _watched(mount, project, seen):
            history = History.read(context.instance, mount, name)
            try:
                with about(name):
                    decision = background.result(name, partial(decide, history))
            except RobodataError as error:
                reasons.append(str(error))
                continue
            decision = decision or _Decision("still checking it, which is slow")
            if decision.seen:
                seen[name] = decision.seen
            if isinstance(decision.action, str):
                reasons.append(f"{name}: {decision.action}")
            elif not history.is_under_way:  # a slow decision may be older than that run
                requests.append(decision.action)
        skip_reason = None if requests else "; ".join(reasons) or "nothing to do"
        return dg.SensorResult(requests, skip_reason, json.dumps(seen))

    return watch_datasets


def _watched(
    mount: Mount, project: Project, seen: dict[str, _Seen]
) -> Iterator[tuple[str, Callable[[History], _Decision]]]:
    """Yields the name of each dataset and mixture that the Dagster sensor watches.

    With each comes a function that decides, from its past runs, whether to build it now.
    """
    datasets = project.sound_datasets()
    for name, config in datasets.items():
        if config.watch:
            is_loaded = name in mount.project.entries
            yield name, partial(_on_dataset, project, seen.get(name)) if is_loaded else _on_unloaded
    automated = {name for name, config in datasets.items() if config.watch or config.schedule}
    for name in project.mixtures:
        if automated.intersection(project.members_of(name)):
            is_loaded = name in mount.project.mixtures
            yield name, partial(_on_mixture, project) if is_loaded else _on_unloaded


def _on_unloaded(history: History) -> _Decision:
    return _Decision("reload the definitions to make it a partition")


def _on_dataset(project: Project, seen: _Seen | None, history: History) -> _Decision:
    """Decides whether to build a dataset now: its files must have changed and then settled."""
    name, began = history.name, time.time()
    if seen and began < seen.next_look:
        return _Decision("up to date when its URL was last asked")
    config = project.dataset(name)
    tree = fingerprint_tree(config)
    if seen and seen.fingerprint == tree.key:
        seconds_at_rest = began - seen.since
    else:
        seen, seconds_at_rest = _Seen(tree.key, time.time()), 0
    if seconds_at_rest < project.settle_seconds:
        return _Decision("waiting for its files to come to rest", seen)
    if reason := history.reason_to_wait(tree.key, project.settle_seconds):
        return _Decision(reason, seen)
    if dataset_status(project, name, tree).state == "current":
        next_look = began + SETTLES_BETWEEN_REMOTE_LOOKS * project.settle_seconds
        return _Decision("up to date", seen._replace(next_look=next_look) if config.url else seen)
    return _Decision(history.request(BUILD_JOB, tree.key), seen)


def _on_mixture(project: Project, history: History) -> _Decision:
    """Returns a Dagster run request to republish a dataset mixture, or the reason not to.

    A run is requested only if the mixture is out of date and all its datasets are up to date.
    """
    name = history.name
    status = mixture_status(project, name)
    if status.state != "stale":
        return _Decision(", ".join(status.reasons) or "up to date")
    if any(
        dataset_status(project, member).state != "current" for member in project.members_of(name)
    ):
        return _Decision("waiting for its datasets")
    inputs = key_of(draft_mixture(project, name).model_dump())
    reason = history.reason_to_wait(inputs, project.settle_seconds)
    return _Decision(reason or history.request(MIXTURE_JOB, inputs))


def crash_sensor(mount: Mount) -> dg.SensorDefinition:
    @dg.sensor(
        name=mount.name("free_crashed_runs"),
        description="Marks a run whose process died as failed, so that its dataset can run again.",
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def free_crashed_runs(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        crashed = fail_crashed_runs(mount.project, context.instance)
        return dg.SkipReason(f"Marked as failed: {', '.join(crashed) or 'none'}")

    return free_crashed_runs
