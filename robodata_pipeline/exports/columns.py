"""Chooses and types the columns and tags that an export keeps beside the state and the action."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from robodata_pipeline.core.columns import Column
from robodata_pipeline.core.errors import RobodataError, did_you_mean, some_of
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.columns import settle_columns
from robodata_pipeline.ingest.reader import Accepted


def choose_columns(
    catalog: Catalog,
    chosen: Sequence[str] | None,
    kind: str,
    why_unfit: Callable[[str, Column, str | None], str | None],
) -> tuple[dict[str, Column], dict[str, str]]:
    """Returns the requested columns that an export can hold, and why each other one is left out.

    `chosen` has the keys that the user asked for, or None for all. `why_unfit` gets a column's key,
    its type, and words on the episodes that lack it, if any do.
    """
    source, found = catalog.source, catalog.columns
    unreadable = source.left_out_columns.items()
    reasons = {key: why for key, why in unreadable if key not in found.described}
    types = {accepted.number: accepted.info.column_types for accepted in catalog.recorded}
    read = settle_columns(source.columns, types)
    for key in source.columns:
        if not any(key in keys for keys in (read.described, read.conflicts, found.described)):
            reasons[key] = (
                "could not be read from any episode. To see why, name it in the entry's `columns`"
            )
    reasons |= found.conflicts
    for key, column in found.described.items():
        if reason := why_unfit(key, column, found.lacking.get(key)):
            reasons[key] = reason
    known = [*found.described, *reasons]
    if chosen is None:  # a key that is the whole state or action is there already
        vectors = source.state.keys, source.action.keys
        chosen = [key for key in known if (key,) not in vectors]
    elif unknown := [key for key in chosen if key not in known]:
        hint = did_you_mean(unknown[0], known) or f" They have: {some_of(known, 50) or 'none'}."
        raise RobodataError(
            f"the {kind} export's `columns` names '{unknown[0]}', which the episodes lack.{hint}"
        )
    wanted = {key: found.described[key] for key in chosen if key not in reasons}
    return wanted, {key: reasons[key] for key in chosen if key in reasons}


def column_omissions(
    catalog: Catalog, kept: Collection[str], left_out: Mapping[str, str], kind: str
) -> Iterator[str]:
    """Yields warnings of each column that an export leaves out, or has for some episodes only."""
    for reason in dict.fromkeys(left_out.values()):
        keys = [f"'{key}'" for key, own in left_out.items() if own == reason]
        which = "which" if len(keys) == 1 else "each of which"
        yield f"the {kind} export leaves out {', '.join(keys)}, {which} {reason}"
    for key, gap in catalog.columns.lacking.items():
        if key in kept:
            yield f"'{key}' {gap}, so the {kind} export has no value of it there"


def tag_types(episodes: Sequence[Accepted]) -> dict[str, type]:
    """Returns, for each tag of some episodes, the one type that holds all its values."""
    kinds: dict[str, set[type]] = {}
    for accepted in episodes:
        for tag, value in accepted.info.tags.items():
            is_too_long = isinstance(value, int) and abs(value) >= 2**63
            kinds.setdefault(tag, set()).add(str if is_too_long else type(value))
    return {
        tag: next(kind for kind in (str, float, int, bool) if kind in found)
        for tag, found in kinds.items()
    }


def free_name(name: str, taken: Collection[str]) -> str:
    """Returns a column name that is not `taken`, by putting `source.` before `name` as needed."""
    while name in taken:
        name = f"source.{name}"
    return name


def steps_key(accepted: Accepted) -> tuple[object, ...]:
    """Returns the values whose hash shows whether an episode's exported steps must be rewritten.

    They cover the steps both as transformed and as recorded, since the recorded timestamps decide
    the times of LeRobot's language messages.
    """
    return (
        accepted.transformed,
        accepted.steps_key,
        accepted.info.steps,
        accepted.info.columns_digest,
    )
