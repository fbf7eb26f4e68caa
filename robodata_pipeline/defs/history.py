"""Reads the past runs of a dataset or mixture, to decide whether to launch another."""

import time
from dataclasses import dataclass
from typing import Self

import dagster as dg

from robodata_pipeline.config.project import Project
from robodata_pipeline.defs.freshness import Shown, status_text
from robodata_pipeline.defs.mount import BUILD_JOB, PARTITION_TAG, REPORT_TAG, Mount
from robodata_pipeline.defs.stages import stages_of
from robodata_pipeline.pipeline.changes import pending_changes
from robodata_pipeline.pipeline.paths import project_output
from robodata_pipeline.pipeline.status import Status

MOST_ATTEMPTS = 3
INPUTS_TAG = "robodata/inputs"

_RECENT_RUNS = 25  # how far back to look for runs that were launched by hand


@dataclass(frozen=True)
class History:
    """The latest Dagster runs of one dataset or mixture, and whether one is still under way."""

    mount: Mount
    job: str
    name: str
    shown: Shown
    latest: list[dg.RunRecord]  # newest first
    is_under_way: bool

    @classmethod
    def read(cls, instance: dg.DagsterInstance, mount: Mount, job: str, name: str) -> Self:
        """Finds a dataset's or mixture's latest Dagster runs, ignoring other projects'."""
        partition = {PARTITION_TAG: name}
        of_jobs = dg.RunsFilter(tags=partition | mount.run_tags)
        records = list(instance.get_run_records(of_jobs, _RECENT_RUNS))
        # The Materialize button uses no job of ours, so its runs are known by their assets.
        stages = stages_of(mount.project) if job == BUILD_JOB else {}
        others = [mount.key(asset) for asset, stage in stages.items() if stage.is_for(name)]
        keys = {mount.status_assets[job].key, *others}
        for record in instance.get_run_records(dg.RunsFilter(tags=partition), _RECENT_RUNS):
            run = record.dagster_run
            checked = (check.asset_key for check in run.asset_check_selection or ())
            if keys.intersection([*(run.asset_selection or ()), *checked]):
                records.append(record)
        by_id = {record.storage_id: record for record in records}
        newest_first = [by_id[number] for number in sorted(by_id, reverse=True)]
        runs = [record.dagster_run for record in newest_first]
        is_under_way = any(mount.owns(run) and not run.is_finished for run in runs)
        failed_at = 0.0
        if runs and not runs[0].is_success and (ended := newest_first[0].end_time):
            failed_at = newest_first[0].start_time or ended
        shown = Shown.read(instance, mount.status_assets[job], others, name, failed_at)
        return cls(mount, job, name, shown, newest_first[:MOST_ATTEMPTS], is_under_way)

    def observe(self, instance: dg.DagsterInstance, status: Status) -> bool:
        """Records a dataset's or mixture's status in Dagster if it is new, and tells if it was."""
        if self.is_under_way or self.shown.status == status_text(status):  # a run records its own
            return False
        self.mount.status_assets[self.job].observe(instance, status)
        return True

    def reason_to_wait(self, inputs: str, pause: float) -> str | None:
        """Returns why an automatic build must not start now, or None if it may.

        It waits for a run that is under way. It also waits `pause` seconds for each failed run with
        the same `inputs` hash, and gives up after several.
        """
        if self.is_under_way:
            return "a run is under way"
        failed = [
            record
            for record in self.latest
            if record.dagster_run.tags.get(INPUTS_TAG) == inputs
            and not record.dagster_run.is_success
        ]
        if len(failed) == MOST_ATTEMPTS:
            return f"{MOST_ATTEMPTS} runs failed; the next needs a change, or a build by hand"
        if failed and time.time() - (failed[0].end_time or 0) < pause * len(failed):
            return "a run has just failed"
        return None

    def request(self, inputs: str, tags: dict[str, str] | None = None) -> dg.RunRequest:
        """Returns a Dagster run request for a build, tagged with the hash of its `inputs`."""
        # Dagster launches each run key once. With the last run in the key, a retry is launched
        # too, and so is a source that has gone back to an earlier state.
        last = self.latest[0].dagster_run.run_id if self.latest else ""
        return dg.RunRequest(
            run_key=f"{self.name}:{inputs}:{last}",
            job_name=self.mount.name(self.job),
            partition_key=self.name,
            tags={INPUTS_TAG: inputs, **(tags or {})},
        )

    def correction(self, project: Project, version: str) -> dg.RunRequest | None:
        """Requests a run that builds nothing, if Dagster does not show a version that is current.

        That happens when a failure's cause has gone, and after a build outside Dagster.
        """
        if self.shown.version == version or self.reason_to_wait(version, project.settle_seconds):
            return None
        last = self.latest[0].dagster_run if self.latest else None
        if last and last.is_success and last.tags.get(INPUTS_TAG) == version:
            return None  # another would do no better
        if self.job == BUILD_JOB:
            published = project_output(project, self.name).published()
            if pending_changes(project, self.name, published, [], estimate=False)[0]:
                return None  # the cache is gone, so the run would have to decode
        return self.request(version, {REPORT_TAG: "true"})
