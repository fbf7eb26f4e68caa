"""Gives every episode of a source its row, whether it is packed or not."""

from collections.abc import Iterator, Mapping

from robodata_pipeline.core.source import FAILED
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.plan import Plan
from robodata_pipeline.ingest.reader import Accepted
from robodata_pipeline.ingest.validation import RuledOut
from robodata_pipeline.review.rows import Row, Status


def episode_rows(plan: Plan, catalog: Catalog) -> list[Row]:
    """In the source's order."""
    sides: dict[Status, list[Accepted]] = {"train": catalog.train, "validation": catalog.validation}
    packed = {
        ref.number: Row(ref.number, ref.name, status, "", _instruction(one), one.info.steps)
        for status, side in sides.items()
        for one in side
        for ref in [one.planned.episode]
    }
    faults = {bad.episode: bad.reason for bad in catalog.skipped}
    return list(with_left_out(plan, RuledOut(faults, catalog.failed), packed))


def with_left_out(plan: Plan, ruled_out: RuledOut, packed: Mapping[int, Row]) -> Iterator[Row]:
    selected, failed = {one.episode.number for one in plan.episodes}, set(ruled_out.failed)
    for ref in plan.source.episodes:
        if ref.number in packed:
            yield packed[ref.number]
            continue
        status: Status
        if ref.number not in selected:
            status, reason = "excluded", "`episodes` leaves it out"
        elif ref.number in ruled_out.faults:
            status, reason = "bad", ruled_out.faults[ref.number]
        elif ref.number in failed:
            status, reason = "failed", FAILED
        else:
            status, reason = "dropped", "`edits` or `transforms` drops it"
        instruction = ref.instruction or " / ".join(ref.listed_tasks)
        yield Row(ref.number, ref.name, status, reason, instruction, ref.listed_steps)


def _instruction(accepted: Accepted) -> str:
    return " / ".join(dict.fromkeys(filter(None, accepted.texts.values())))
