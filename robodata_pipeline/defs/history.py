"""Reads what Dagster holds of a dataset or mixture, to decide whether to launch a run of it."""

import time
from collections.abc import Sequence

import dagster as dg

from robodata_pipeline.defs.freshness import (
    latest_materialization,
    status_in,
    status_text,
    version_in,
)
from robodata_pipeline.defs.mount import BUILD_JOB, INPUTS_TAG, PARTITION_TAG, REPORT_TAG, Mount
from robodata_pipeline.defs.stages import stages_of
from robodata_pipeline.pipeline.changes import pending_changes
from robodata_pipeline.pipeline.paths import project_output
from robodata_pipeline.pipeline.status import Status

MOST_ATTEMPTS = 3

_RECENT_RUNS = 25  # how far back to look for runs that were launched by hand


class History:
    """The latest Dagster runs of one dataset or mixture, and the status and version in the UI."""

    def __init__(self, instance: dg.DagsterInstance, mount: Mount, job: str, name: str) -> None:
        self.mount, self.job, self.name = mount, job, name
        self._asset = mount.status_assets[job]
        stages = stages_of(mount.project) if job == BUILD_JOB else {}
        keys = [mount.key(asset) for asset, stage in stages.items() if stage.is_for(name)]
        self._read_runs(instance, {self._asset.key, *keys})
        self._read_events(instance, keys)

    def _read_runs(self, instance: dg.DagsterInstance, keys: set[dg.AssetKey]) -> None:
        """Finds the latest runs of this Dagster partition, apart from other projects' runs."""
        partition = {PARTITION_TAG: self.name}
        of_jobs = dg.RunsFilter(tags=partition | self.mount.run_tags)
        records = {run.storage_id: run for run in instance.get_run_records(of_jobs, _RECENT_RUNS)}
        of_anyone = instance.get_run_records(dg.RunsFilter(tags=partition), _RECENT_RUNS)
        # The Materialize button uses no job of ours, so its runs are known by their assets.
        for record in of_anyone:
            run = record.dagster_run
            checked = (check.asset_key for check in run.asset_check_selection or ())
            if keys.intersection([*(run.asset_selection or ()), *checked]):
                records[record.storage_id] = record
        self._latest = [records[number] for number in sorted(records, reverse=True)]
        runs = [record.dagster_run for record in self._latest]
        self.last_run_id = runs[0].run_id if runs else ""
        self.is_under_way = any(self.mount.owns(run) and not run.is_finished for run in runs)
        self._may_be_under_way = any(not record.dagster_run.is_finished for record in of_anyone)

    def _read_events(self, instance: dg.DagsterInstance, keys: Sequence[dg.AssetKey]) -> None:
        """Reads the status that a Dagster partition shows, and the version if all assets agree."""
        key, name = self._asset.key, self.name
        published = latest_materialization(instance, key, name)
        published_at, failed_at = published.timestamp if published else 0.0, 0.0
        if self._latest and not (last := self._latest[0]).dagster_run.is_success and last.end_time:
            failed_at = last.start_time or last.end_time
        since = max(failed_at, published_at)  # the page leaves out a status from before a run
        wanted = dg.AssetRecordsFilter(key, asset_partitions=[name], after_timestamp=since)
        self._status = next(map(status_in, instance.fetch_observations(wanted, 1).records), None)

        # The user's own jobs can fail it too, and `failed_at` does not cover those.
        states = instance.get_status_by_partition(key, [name], self._asset.partitions) or {}
        has_failed = failed_at > published_at or states.get(name) == dg.AssetPartitionStatus.FAILED
        others = (latest_materialization(instance, other, name) for other in keys if other != key)
        is_whole = published and all(other and other.run_id == published.run_id for other in others)
        self._version = version_in(published) if is_whole and not has_failed else None

    def observe(self, instance: dg.DagsterInstance, status: Status) -> bool:
        """Records a dataset's or mixture's status in Dagster if it is new, and tells if it was."""
        if self.is_under_way or self._status == status_text(status):  # a run records its own
            return False
        self._asset.observe(instance, status)
        return True

    def reason_to_wait(self, inputs: str, pause: float, current_at: float = 0) -> str | None:
        """Returns why an automatic run must not start now, or None if it may.

        It waits `pause` seconds for each failed run with the same `inputs` hash, and gives up after
        several. A run that succeeded counts too, unless the dataset was up to date afterwards, at
        the time `current_at`: on a file server whose clock is ahead, large files always look new.
        """
        if self.is_under_way:
            return "a run is under way"
        latest = self._latest[:MOST_ATTEMPTS]
        tried = [record for record in latest if record.dagster_run.tags.get(INPUTS_TAG) == inputs]
        failed = [record.end_time or 0 for record in tried if not record.dagster_run.is_success]
        in_vain = [r for r in tried if r.dagster_run.is_success and (r.end_time or 0) > current_at]
        if len(failed) + len(in_vain) == MOST_ATTEMPTS:
            outcome = "left it out of date" if in_vain else "failed"
            return f"{MOST_ATTEMPTS} runs {outcome}; the next needs a change, or a build by hand"
        if failed and time.time() - failed[0] < pause * len(failed):
            return "a run has just failed"
        return None

    def request(self, inputs: str, tags: dict[str, str] | None = None) -> dg.RunRequest:
        """Returns a Dagster run request for a build, tagged with the hash of its `inputs`."""
        # Dagster launches each run key once. With the last run in the key, a retry is launched
        # too, and so is a source that has gone back to an earlier state.
        return dg.RunRequest(
            run_key=f"{self.name}:{inputs}:{self.last_run_id}",
            job_name=self.mount.name(self.job),
            partition_key=self.name,
            tags={INPUTS_TAG: inputs, **(tags or {})},
        )

    def correction(self, version: str | None) -> dg.RunRequest | None:
        """Requests a run that builds nothing, if Dagster does not show a dataset's current version.

        That happens when a failure's cause has gone, and after a build outside Dagster.
        """
        project = self.mount.project
        if not version or version == self._version or self._may_be_under_way:
            return None
        if self.reason_to_wait(version, project.settle_seconds):
            return None
        if self.job == BUILD_JOB:
            published = project_output(project, self.name).published()
            if pending_changes(project, self.name, published, [], estimate=False)[0]:
                return None  # the cache is gone, so the run would have to decode
        return self.request(version, {REPORT_TAG: "true"})
