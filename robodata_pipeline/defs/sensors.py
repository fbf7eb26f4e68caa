"""Defines two sensors: one acts on what `status` finds, and one fails crashed runs."""

import json
import time
from collections.abc import Sequence
from dataclasses import replace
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
from robodata_pipeline.pipeline.mixtures import draft_mixture, published_mixture
from robodata_pipeline.pipeline.status import Status, dataset_status, mixture_status
from robodata_pipeline.pipeline.tree_fingerprint import fingerprint_tree

# Each look at a remote source is a request, or for S3 a listing that is paid for.
SETTLES_BETWEEN_REMOTE_LOOKS = 3
# What is not watched gets a look this seldom. After a slow look, it is this many times its length.
SECONDS_BETWEEN_LOOKS, SECONDS_BETWEEN_REMOTE_LOOKS = 20, 600


class _Seen(NamedTuple):
    """What the Dagster sensor remembers of a dataset's files from one tick to the next."""

    fingerprint: str = ""  # of a dataset's files and settings
    since: float = 0  # when the sensor first saw it
    next_look: float = 0
    next_status: float = 0  # while it cannot be built yet, its status is not found before this


class _Decision(NamedTuple):
    action: dg.RunRequest | str  # a run to launch, or the reason not to
    status: Status | None = None
    seen: _Seen = _Seen()


def watch_sensor(mount: Mount, jobs: Sequence[dg.JobDefinition]) -> dg.SensorDefinition:
    background: Background[_Decision] = Background()
    # Of what is not watched. It stays out of the cursor, all of which the sensor's page prints.
    pauses: dict[tuple[str, str], _Seen] = {}

    @dg.sensor(
        name=mount.name("watch_datasets"),
        description="Records which datasets and mixtures are out of date. Builds the watched "
        "datasets once their files have changed and come to rest, and publishes the mixtures that "
        "hold a watched or scheduled dataset anew.",
        jobs=jobs,
        minimum_interval_seconds=max(1, min(10, int(mount.project.settle_seconds / 2))),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def watch_datasets(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        try:
            project = with_cron_checked(load_project(mount.project.file))
        except RobodataError as error:
            pauses.clear()
            result = _on_unreadable(context, mount, str(error))
        else:
            result = _tick(context, mount, project, background, pauses)
        for asset in mount.status_assets.values():
            if asset.partitions.get_partition_keys():
                asset.sum_up(context.instance)
        return result

    return watch_datasets


def _tick(
    context: dg.SensorEvaluationContext,
    mount: Mount,
    project: Project,
    background: Background[_Decision],
    pauses: dict[tuple[str, str], _Seen],
) -> dg.SensorResult:
    """Records the status of each dataset and mixture that is due a look, and requests runs."""
    background.begin_tick()
    cursor, watched = json.loads(context.cursor or "{}"), _watched(project)
    requests, reasons = [], {}
    for job, name in _loaded(mount):
        is_watched = (job, name) in watched
        seen = _Seen(*cursor.get(name, ())) if is_watched else pauses.get((job, name), _Seen())
        if time.time() < seen.next_look:
            reasons[job, name] = "up to date when its URL was last asked"
            continue
        history = History.read(context.instance, mount, job, name)
        look = partial(_look, project, history, is_watched, seen)
        slow = _Decision("still checking it, which is slow", None, seen)
        action, status, seen = background.result(f"{job}/{name}", look) or slow
        if not is_watched:
            pauses[job, name] = seen
        elif job == BUILD_JOB:
            cursor[name] = seen
        if status:
            history.observe(context.instance, status)
        if isinstance(action, str):
            reasons[job, name] = action
        elif history.is_under_way:  # a slow decision may be older than that run
            reasons[job, name] = "a run is under way"
        else:
            requests.append(action)
    unloaded = "reload the definitions to make it a partition"
    lines = [f"{name}: {reasons.get((job, name), unloaded)}" for job, name in watched]
    lines = [*(lines or ["No dataset has `watch: true`"]), *mistakes_in(project)]
    return dg.SensorResult(requests, None if requests else "; ".join(lines), json.dumps(cursor))


def _loaded(mount: Mount) -> list[tuple[str, str]]:
    """Lists the job and the name of each dataset and mixture that is a partition in Dagster."""
    assets = mount.status_assets.items()
    return [(job, name) for job, asset in assets for name in asset.partitions.get_partition_keys()]


def _watched(project: Project) -> list[tuple[str, str]]:
    """Lists the job and the name of each dataset and mixture that the sensor is to build."""
    datasets = project.sound_datasets()
    automated = {name for name, config in datasets.items() if config.watch or config.schedule}
    mixtures = [name for name in project.mixtures if automated & {*project.members_of(name)}]
    return [
        *((BUILD_JOB, name) for name, config in datasets.items() if config.watch),
        *((MIXTURE_JOB, name) for name in mixtures),
    ]


def _on_unreadable(context: dg.SensorEvaluationContext, mount: Mount, why: str) -> dg.SensorResult:
    """Records that nothing can be built from a faulty datasets.yaml, and logs the fault once."""
    is_new = False
    for job, name in _loaded(mount):
        history = History.read(context.instance, mount, job, name)
        is_new |= history.observe(context.instance, Status(name, "broken", [why]))
    if is_new:
        context.log.error(why)
    return dg.SensorResult(skip_reason=why, cursor="{}")


def _look(project: Project, history: History, is_watched: bool, seen: _Seen) -> _Decision:
    """Finds a dataset's or mixture's status, and decides whether to launch a run of it."""
    name, began = history.name, time.time()
    try:
        with about(name):
            if history.job == MIXTURE_JOB:
                decision = _on_mixture(project, history, is_watched)
            elif is_watched:
                decision = _on_watched(project, history, seen)
            else:
                decision = _unless_outdated(project, history, dataset_status(project, name))
    except RobodataError as error:
        reason = str(error).removeprefix(f"{name}: ")
        decision = _Decision(reason, Status(name, "broken", [reason]))
    except Exception as error:  # one dataset must not hold up the others
        reason = f"unexpected {type(error).__name__}; `robodata status {name}` shows it"
        decision = _Decision(reason, Status(name, "broken", [reason]))
    if is_watched:
        return decision
    return decision._replace(seen=_Seen(next_look=_after_a_pause(project, name, began)))


def _after_a_pause(project: Project, name: str, began: float) -> float:
    """Returns when to find a status again that no build waits for, given when this look began."""
    config, now = project.sound_datasets().get(name), time.time()
    pause = SECONDS_BETWEEN_REMOTE_LOOKS if config and config.url else SECONDS_BETWEEN_LOOKS
    return now + max(pause, SECONDS_BETWEEN_LOOKS * (now - began))


def _unless_outdated(project: Project, history: History, status: Status) -> _Decision:
    """Decides on a dataset or mixture that is not to be built: at most, its UI is corrected."""
    if status.state != "current" or not status.version:
        return _Decision(", ".join(status.reasons), status)
    return _Decision(history.correction(project, status.version) or "up to date", status)


def _on_watched(project: Project, history: History, seen: _Seen) -> _Decision:
    """Decides whether to build a dataset now: its files must have changed and then settled."""
    name, began = history.name, time.time()
    config = project.dataset(name)
    tree = fingerprint_tree(config)
    if seen.fingerprint != tree.key:
        seen = _Seen(tree.key, time.time())
    is_at_rest = max(began - seen.since, 0) >= project.settle_seconds
    reason = history.reason_to_wait(tree.key, project.settle_seconds)
    reason = reason if is_at_rest else "waiting for its files to come to rest"
    if reason and (history.is_under_way or began < seen.next_status):
        return _Decision(reason, None, seen)
    status = dataset_status(project, name, tree)
    seen = seen._replace(next_status=_after_a_pause(project, name, began))
    if status.state != "current" or not is_at_rest:
        return _Decision(reason or history.request(tree.key), status, seen)
    if config.url:
        pause = SETTLES_BETWEEN_REMOTE_LOOKS * project.settle_seconds
        seen = seen._replace(next_look=began + pause)
    return _unless_outdated(project, history, status)._replace(seen=seen)


def _on_mixture(project: Project, history: History, is_watched: bool) -> _Decision:
    """Decides whether to publish a mixture anew: all its datasets must be up to date."""
    name = history.name
    status = mixture_status(project, name)
    if status.state == "current" and (published := published_mixture(project.output / name)):
        version = key_of(published.model_dump())
        return _unless_outdated(project, history, replace(status, version=version))
    if status.state != "stale" or not is_watched:
        return _Decision(", ".join(status.reasons), status)
    if any(
        dataset_status(project, member).state != "current" for member in project.members_of(name)
    ):
        return _Decision("waiting for its datasets", status)
    inputs = key_of("publish", draft_mixture(project, name).model_dump())
    reason = history.reason_to_wait(inputs, project.settle_seconds)
    return _Decision(reason or history.request(inputs), status)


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
