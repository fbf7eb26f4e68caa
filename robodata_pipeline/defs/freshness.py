"""Shows in Dagster what `robodata status` says of datasets and mixtures, and reads that back.

Each one's status is an observation of `manifest` or `mixtures`, which its partition's page shows.
One check on that asset, which the graph counts, lists those that are out of date. It has no
partitions, since outside a run Dagster stores only one result for each partition, ever.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import dagster as dg

from robodata_pipeline.core.errors import readable
from robodata_pipeline.defs.metadata import literal
from robodata_pipeline.pipeline.status import STATE_WORDS, Status

VERSION_TAG = "dagster/data_version"  # as Dagster documents it for reported materializations
_CHECK, _LABEL = "up_to_date", "status"


@dataclass(frozen=True)
class StatusAsset:
    """The Dagster asset that shows which datasets, or which mixtures, are out of date."""

    key: dg.AssetKey
    partitions: dg.StaticPartitionsDefinition

    @property
    def check_spec(self) -> dg.AssetCheckSpec:
        description = "Fails for what `robodata status` calls out of date, or says cannot be built."
        return dg.AssetCheckSpec(_CHECK, asset=self.key, description=description)

    def observe(self, instance: dg.DagsterInstance, status: Status) -> None:
        """Records one dataset's or mixture's status for the page of its Dagster partition."""
        facts = {_LABEL: status_text(status)}
        event = dg.AssetObservation(self.key, partition=status.name, metadata=facts)
        instance.report_runless_asset_event(event)

    def report(self, instance: dg.DagsterInstance, status: Status) -> Iterator[dg.AssetCheckResult]:
        """Records a status at the end of a Dagster step, and yields the result of `up_to_date`."""
        self.observe(instance, status)
        yield dg.AssetCheckResult(**self.verdict(instance))
        self.sum_up(instance)

    def sum_up(self, instance: dg.DagsterInstance) -> None:
        """Records the result of the check `up_to_date`, unless Dagster shows that result already.

        Dagster shows the result of the run that was launched last, and only if that run made the
        asset's latest materialization. It shows one without a run if it is from a later second.
        """
        verdict = self.verdict(instance)
        made = instance.get_latest_materialization_event(self.key)
        shown = instance.get_latest_asset_check_evaluation_record(self.check_spec.key)
        if shown and isinstance(shown.evaluation, dg.AssetCheckEvaluation):  # and not just planned
            is_later = not made or (not shown.run_id and shown.create_timestamp > made.timestamp)
            is_valid = is_later or (made and made.run_id == shown.run_id)
            if is_valid and shown.evaluation.description == verdict["description"]:
                return
        if made and 0 < (wait := math.ceil(made.timestamp) - time.time()) < 1:
            time.sleep(wait + 0.01)
        instance.report_runless_asset_event(dg.AssetCheckEvaluation(**verdict))

    def verdict(self, instance: dg.DagsterInstance) -> dict[str, Any]:
        """Returns the fields of a check result that lists what is out of date, and why."""
        texts = self._observed(instance)
        due = {name: text for name, text in texts.items() if text != STATE_WORDS["current"]}
        lines = ["- " + literal(f"{name}: {due[name]}") for name in sorted(due)]
        return {
            "asset_key": self.key,
            "check_name": _CHECK,
            "passed": not due,
            # With WARN, the asset would stay green in a graph that is zoomed out to fit a laptop.
            "severity": dg.AssetCheckSeverity.ERROR,
            "description": "\n".join(lines) or "All are up to date.",
        }

    def _observed(self, instance: dg.DagsterInstance) -> dict[str, str]:
        """Returns the latest recorded status of each dataset or mixture that has one."""
        texts: dict[str, str] = {}
        while names := [name for name in self.partitions.get_partition_keys() if name not in texts]:
            wanted = dg.AssetRecordsFilter(self.key, asset_partitions=names)
            if not (records := instance.fetch_observations(wanted, len(names)).records):
                break
            texts |= {str(record.partition_key): _text_in(record) for record in reversed(records)}
        return texts


def status_text(status: Status) -> str:
    """Formats a dataset's status as one line, such as "out of date: it has 2 episodes more"."""
    words = STATE_WORDS[status.state]
    return readable(f"{words}: {'; '.join(status.reasons)}") if status.reasons else words


def _text_in(record: dg.EventLogRecord) -> str:
    facts = record.asset_observation.metadata if record.asset_observation else {}
    return str(facts[_LABEL].value) if _LABEL in facts else "not known"


def latest_version(instance: dg.DagsterInstance, key: dg.AssetKey, name: str) -> str | None:
    """Returns the data version that Dagster shows for one partition of an asset, if any."""
    return _version(_latest(instance, key, name))


def _latest(instance: dg.DagsterInstance, key: dg.AssetKey, name: str) -> dg.EventLogRecord | None:
    wanted = dg.AssetRecordsFilter(key, asset_partitions=[name])
    return next(iter(instance.fetch_materializations(wanted, limit=1).records), None)


def _version(record: dg.EventLogRecord | None) -> str | None:
    event = record.asset_materialization if record else None
    return (event.tags or {}).get(VERSION_TAG) if event else None


@dataclass(frozen=True)
class Shown:
    """What the Dagster UI shows of one dataset or mixture: its status, and its built version."""

    status: str | None  # None if a later run has not reported it
    version: str | None  # None unless every asset and check shows one whole build

    @classmethod
    def read(
        cls,
        instance: dg.DagsterInstance,
        asset: StatusAsset,
        others: Sequence[dg.AssetKey],
        name: str,
        failed_at: float,
    ) -> Self:
        """Reads a dataset's or mixture's latest events, of `asset` and its `others`, from Dagster.

        `failed_at` is when its latest run was launched, if that did not succeed, and otherwise 0.
        """
        published = _latest(instance, asset.key, name)
        published_at = published.timestamp if published else 0.0
        wanted = dg.AssetRecordsFilter(
            asset.key, asset_partitions=[name], after_timestamp=max(failed_at, published_at)
        )
        status = next(map(_text_in, instance.fetch_observations(wanted, limit=1).records), None)
        # The user's own jobs can fail it too, and `failed_at` does not cover those.
        states = instance.get_status_by_partition(asset.key, [name], asset.partitions) or {}
        has_failed = failed_at > published_at or states.get(name) == dg.AssetPartitionStatus.FAILED
        if not published or has_failed:
            return cls(status, None)
        records = (_latest(instance, key, name) for key in others)
        is_whole = all(record and record.run_id == published.run_id for record in records)
        return cls(status, _version(published) if is_whole else None)
