"""Shows in Dagster what `robodata status` says of datasets and mixtures, and reads that back.

Each one's status is an observation of `manifest` or `mixtures`, which its partition's page shows.
One check on that asset, which the graph counts, lists those that are out of date. It has no
partitions, since outside a run Dagster stores only one result for each partition, ever.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import dagster as dg

from robodata_pipeline.core.errors import readable
from robodata_pipeline.defs.metadata import literal
from robodata_pipeline.pipeline.status import STATE_WORDS, Status

VERSION_TAG = "dagster/data_version"  # as Dagster documents it for reported materializations
_CHECK, _LABEL, _UNKNOWN = "up_to_date", "status", "not looked at yet"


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
        texts = self.recorded(instance)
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

    def recorded(self, instance: dg.DagsterInstance) -> dict[str, str]:
        """Returns the latest recorded status of each dataset or mixture, by its name."""
        keys, texts = self.partitions.get_partition_keys(), dict[str, str]()
        while names := [name for name in keys if name not in texts]:
            wanted = dg.AssetRecordsFilter(self.key, asset_partitions=names)
            if not (records := instance.fetch_observations(wanted, len(names)).records):
                break
            texts |= {str(record.partition_key): status_in(record) for record in reversed(records)}
        return dict.fromkeys(keys, _UNKNOWN) | texts


def status_text(status: Status) -> str:
    """Formats a dataset's status as one line, such as "out of date: it has 2 episodes more"."""
    words = STATE_WORDS[status.state]
    return readable(f"{words}: {'; '.join(status.reasons)}") if status.reasons else words


def status_in(record: dg.EventLogRecord) -> str:
    """Returns the dataset's or mixture's status that a Dagster observation holds."""
    facts = record.asset_observation.metadata if record.asset_observation else {}
    return str(facts[_LABEL].value) if _LABEL in facts else _UNKNOWN


def latest_materialization(
    instance: dg.DagsterInstance, key: dg.AssetKey, partition: str
) -> dg.EventLogRecord | None:
    wanted = dg.AssetRecordsFilter(key, asset_partitions=[partition])
    return next(iter(instance.fetch_materializations(wanted, limit=1).records), None)


def version_in(record: dg.EventLogRecord | None) -> str | None:
    """Returns the data version of a Dagster materialization, if there is one."""
    event = record.asset_materialization if record else None
    return (event.tags or {}).get(VERSION_TAG) if event else None
