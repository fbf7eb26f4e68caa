"""Defines the sensor that records what `status` finds, and builds the datasets that are watched."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import dagster as dg

from robodata_pipeline.config.project import Project, load_project
from robodata_pipeline.core.errors import RobodataError, about
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.defs.background import Background
from robodata_pipeline.defs.history import History
from robodata_pipeline.defs.mistakes import mistakes_in
from robodata_pipeline.defs.mount import BUILD_JOB, MIXTURE_JOB, Mount
from robodata_pipeline.defs.schedules import with_cron_checked
from robodata_pipeline.pipeline.mixtures import draft_mixture, published_mixture
from robodata_pipeline.pipeline.status import STATE_WORDS, Status, dataset_status, mixture_status
from robodata_pipeline.pipeline.tree_fingerprint import fingerprint_tree
from robodata_pipeline.storage.local import LocalFolder

# Each look at a remote source or output is a request, or for S3 a listing that is paid for.
SETTLES_BETWEEN_REMOTE_LOOKS = 3
# Mixtures and unwatched datasets get a look this seldom, or after this many times the looks take.
SECONDS_BETWEEN_LOOKS, SECONDS_BETWEEN_REMOTE_LOOKS = 20, 600


class _Seen(NamedTuple):
    """What the Dagster sensor's cursor holds of a watched dataset from one tick to the next."""

    fingerprint: str = ""  # of a dataset's files and settings
    since: float = 0  # when the sensor first saw it
    next_look: float = 0
    next_status: float = 0  # while it cannot be built yet, its status is not found before this
    current_at: float = 0  # when it was last up to date


class _Decision(NamedTuple):
    action: dg.RunRequest | str  # a run to launch, or the reason not to
    status: Status | None = None
    seen: _Seen = _Seen()
    seconds: float = 0  # that it took


def watch_sensor(loaded: Mount, jobs: Sequence[dg.JobDefinition]) -> dg.SensorDefinition:
    ticks = _Ticks(loaded)

    @dg.sensor(
        name=loaded.name("watch_datasets"),
        description="Records which datasets and mixtures are out of date. Builds the watched "
        "datasets once their files have changed and come to rest, and publishes the mixtures that "
        "hold a watched or scheduled dataset anew.",
        jobs=jobs,
        minimum_interval_seconds=max(1, min(10, int(loaded.project.settle_seconds / 2))),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def watch_datasets(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        try:
            mount = replace(loaded, project=with_cron_checked(load_project(loaded.project.file)))
        except RobodataError as error:
            mount, result = loaded, ticks.on_unreadable(context, str(error))
        else:
            result = ticks.tick(context, mount)
        for asset in mount.status_assets.values():
            if asset.partitions.get_partition_keys():
                asset.sum_up(context.instance)
        return result

    return watch_datasets


class _Ticks:
    """Carries out the Dagster sensor's ticks, and remembers when each dataset is due a look."""

    def __init__(self, loaded: Mount) -> None:
        self._loaded = loaded
        self._background: Background[_Decision] = Background()
        # By job and name. These stay out of the cursor, all of which the sensor's page prints.
        self._next_looks: dict[tuple[str, str], float] = {}
        self._seconds: dict[tuple[str, str], float] = {}
        self._reasons: dict[tuple[str, str], str] = {}

    def tick(self, context: dg.SensorEvaluationContext, mount: Mount) -> dg.SensorResult:
        """Records the status of each dataset and mixture that is due a look, and requests runs."""
        self._background.begin_tick()
        cursor, requests = json.loads(context.cursor or "{}"), []
        watched, loaded = _watched(mount.project), _partitions(self._loaded)
        recorded = mount.status_assets[BUILD_JOB].recorded(context.instance)
        for job, name in dict.fromkeys([*watched, *_partitions(mount)]):
            key, began = (job, name), time.time()
            is_watched = key in watched and key in loaded
            seen = _Seen(*cursor.get(name, ())) if is_watched else _Seen()
            is_paused = began < max(seen.next_look, self._next_looks.get(key, 0))
            if is_paused or (self._background.is_late and not is_watched):
                continue
            history = History(context.instance, mount, job, name)
            look = partial(_look, history, is_watched, seen, recorded, began)
            # With the run in its name, a slow look that a run has overtaken is never used.
            decision = self._background.result((key, history.last_run_id), look)
            if not decision:
                self._reasons[key] = "still checking it, which is slow"
                continue
            if decision.status:
                history.observe(context.instance, decision.status)
            if key not in loaded:
                self._reasons[key] = "reload the definitions to make it a partition"
            elif isinstance(decision.action, str):
                self._reasons[key] = decision.action
            else:
                self._reasons[key] = "a run was launched"
                requests.append(decision.action)
            if is_watched:
                cursor[name] = decision.seen
            if not is_watched or job == MIXTURE_JOB:
                self._pause(key, decision.seconds, not is_watched and _is_remote(mount, name))
        lines = [f"{key[1]}: {self._reasons.get(key, 'not due a look yet')}" for key in watched]
        lines = [*(lines or ["No dataset has `watch: true`"]), *mistakes_in(mount.project)]
        return dg.SensorResult(requests, None if requests else "; ".join(lines), json.dumps(cursor))

    def _pause(self, key: tuple[str, str], seconds: float, is_remote: bool) -> None:
        """Sets the time of the next look at a dataset or mixture, whose last took `seconds`."""
        self._seconds[key] = seconds
        # So many datasets share one small part of a core, and a slow one delays no quick one.
        together = sum(min(seconds, other) for other in self._seconds.values())
        self._next_looks[key] = _after_a_pause(together, is_remote)

    def on_unreadable(self, context: dg.SensorEvaluationContext, why: str) -> dg.SensorResult:
        """Records that nothing can be built from a faulty datasets.yaml, and logs that once."""
        self._next_looks.clear()
        is_new = False
        for job, name in _partitions(self._loaded):
            history = History(context.instance, self._loaded, job, name)
            is_new |= history.observe(context.instance, Status(name, "broken", [why]))
        if is_new:
            context.log.error(why)
        return dg.SensorResult(skip_reason=why, cursor="{}")


def _partitions(mount: Mount) -> list[tuple[str, str]]:
    """Lists the Dagster job and the partition key of each of a project's datasets and mixtures."""
    assets = mount.status_assets.items()
    return [(job, name) for job, asset in assets for name in asset.partitions.get_partition_keys()]


def _watched(project: Project) -> list[tuple[str, str]]:
    """Lists the Dagster job and the name of each dataset and mixture that the sensor builds."""
    datasets = project.sound_datasets()
    automated = {name for name, config in datasets.items() if config.watch or config.schedule}
    mixtures = [name for name in project.mixtures if automated & {*project.members_of(name)}]
    return [
        *((BUILD_JOB, name) for name, config in datasets.items() if config.watch),
        *((MIXTURE_JOB, name) for name in mixtures),
    ]


def _is_remote(mount: Mount, name: str) -> bool:
    """Tells whether finding a dataset's or mixture's status takes requests to a server."""
    config = mount.project.sound_datasets().get(name)
    return bool(config and config.url) or not isinstance(mount.project.output, LocalFolder)


def _after_a_pause(seconds: float, is_remote: bool) -> float:
    """Returns when to find a dataset's status again, given how long finding it takes."""
    least = SECONDS_BETWEEN_REMOTE_LOOKS if is_remote else SECONDS_BETWEEN_LOOKS
    return time.time() + max(least, SECONDS_BETWEEN_LOOKS * seconds)


def _look(
    history: History, is_watched: bool, seen: _Seen, recorded: Mapping[str, str], began: float
) -> _Decision:
    """Finds a dataset's or mixture's status, and decides whether to launch a run of it.

    `recorded` is the status that Dagster shows for each dataset.
    """
    name = history.name
    try:
        with about(name):
            if history.is_under_way:
                decision = _Decision("a run is under way", None, seen)
            elif history.job == MIXTURE_JOB:
                decision = _on_mixture(history, is_watched, seen, recorded)
            elif is_watched:
                decision = _on_watched(history, seen)
            else:
                status = dataset_status(history.mount.project, name)
                decision = _without_building(history, status, seen)
    except Exception as error:  # one dataset must not hold up the others
        reason = f"unexpected {type(error).__name__}; `robodata status {name}` shows it"
        if isinstance(error, RobodataError):
            reason = str(error).removeprefix(f"{name}: ")
        decision = _Decision(reason, Status(name, "broken", [reason]))
    return decision._replace(seconds=time.time() - began)


def _without_building(history: History, status: Status, seen: _Seen) -> _Decision:
    """Decides on a dataset or mixture that is not to be built: at most, its UI is corrected."""
    if status.state != "current":
        return _Decision(", ".join(status.reasons), status, seen)
    action = history.correction(status.version) or "up to date"
    return _Decision(action, status, seen._replace(current_at=time.time()))


def _on_watched(history: History, seen: _Seen) -> _Decision:
    """Decides whether to build a dataset now: its files must have changed and then settled."""
    project, name, began = history.mount.project, history.name, time.time()
    config = project.dataset(name)
    tree = fingerprint_tree(config)
    if seen.fingerprint != tree.key:
        seen = _Seen(tree.key, time.time())
    is_at_rest = max(began - seen.since, 0) >= project.settle_seconds
    if is_at_rest and config.url:
        pause = SETTLES_BETWEEN_REMOTE_LOOKS * project.settle_seconds
        seen = seen._replace(next_look=began + pause)
    reason = history.reason_to_wait(tree.key, project.settle_seconds, seen.current_at)
    reason = reason if is_at_rest else "waiting for its files to come to rest"
    if reason and began < seen.next_status:
        return _Decision(reason, None, seen)
    status = dataset_status(project, name, tree)
    seen = seen._replace(next_status=_after_a_pause(time.time() - began, bool(config.url)))
    if status.state != "current" or not is_at_rest:
        return _Decision(reason or history.request(tree.key), status, seen)
    return _without_building(history, status, seen)


def _on_mixture(
    history: History, is_watched: bool, seen: _Seen, recorded: Mapping[str, str]
) -> _Decision:
    """Decides whether to publish a mixture anew: all its datasets must be up to date."""
    project, name = history.mount.project, history.name
    status = mixture_status(project, name)
    if status.state == "current" and (published := published_mixture(project.output / name)):
        status = replace(status, version=key_of(published.model_dump()))
    if status.state != "stale" or not is_watched:
        return _without_building(history, status, seen)
    if any(recorded[member] != STATE_WORDS["current"] for member in project.members_of(name)):
        return _Decision("waiting for its datasets", status, seen)
    inputs = key_of("publish", draft_mixture(project, name).model_dump())
    reason = history.reason_to_wait(inputs, project.settle_seconds, seen.current_at)
    return _Decision(reason or history.request(inputs), status, seen)
