"""Reads the past runs of a dataset or mixture, to decide whether to launch another."""

import time
from dataclasses import dataclass
from typing import Self

import dagster as dg

from robodata_pipeline.config.registries import EXPORTERS
from robodata_pipeline.defs.mount import PARTITION_TAG, Mount
from robodata_pipeline.defs.stages import STAGES

MOST_ATTEMPTS = 3
INPUTS_TAG = "robodata/inputs"

_RECENT_RUNS = 25  # how far back to look for runs that were launched by hand


@dataclass(frozen=True)
class History:
    """The latest Dagster runs of one dataset or mixture, and whether one is still under way."""

    mount: Mount
    name: str
    latest: list[dg.RunRecord]  # newest first
    is_under_way: bool

    @classmethod
    def read(cls, instance: dg.DagsterInstance, mount: Mount, name: str) -> Self:
        """Finds a dataset's or mixture's latest Dagster runs, ignoring other projects'."""
        partition = {PARTITION_TAG: name}
        of_jobs = dg.RunsFilter(tags=partition | mount.run_tags)
        records = list(instance.get_run_records(of_jobs, _RECENT_RUNS))
        # The Materialize button uses no job of ours, so its runs are known by their assets.
        names = [*STAGES, *(export.asset for export in EXPORTERS.values()), "mixtures"]
        keys = set(map(mount.key, names))
        for record in instance.get_run_records(dg.RunsFilter(tags=partition), _RECENT_RUNS):
            if keys.intersection(record.dagster_run.asset_selection or ()):
                records.append(record)
        by_id = {record.storage_id: record for record in records}
        newest_first = [by_id[number] for number in sorted(by_id, reverse=True)]
        runs = [record.dagster_run for record in newest_first]
        is_under_way = any(mount.owns(run) and not run.is_finished for run in runs)
        return cls(mount, name, newest_first[:MOST_ATTEMPTS], is_under_way)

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

    def request(self, job: str, inputs: str, tags: dict[str, str] | None = None) -> dg.RunRequest:
        """Returns a Dagster run request for a build, tagged with the hash of its `inputs`."""
        # Dagster launches each run key once. With the last run in the key, a retry is launched
        # too, and so is a source that has gone back to an earlier state.
        last = self.latest[0].dagster_run.run_id if self.latest else ""
        return dg.RunRequest(
            run_key=f"{self.name}:{inputs}:{last}",
            job_name=self.mount.name(job),
            partition_key=self.name,
            tags={INPUTS_TAG: inputs, **(tags or {})},
        )
