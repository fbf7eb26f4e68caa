"""Chooses the keys of a source that make up the state and the action."""

import math
from collections.abc import Collection, Mapping, Sequence

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core import limits
from robodata_pipeline.core.columns import Column
from robodata_pipeline.core.errors import RobodataError, did_you_mean
from robodata_pipeline.sources.arrays import NEXT_STATE
from robodata_pipeline.sources.description import Keys

MOST_LISTED = 200


def choose_keys(
    config: DatasetConfig,
    offered: Mapping[str, Column],
    state: Sequence[Keys],
    action: Sequence[Keys],
    hint: str = "",
) -> tuple[Keys, Keys]:
    """Chooses the columns that make up the state and the action: the user's, or else the defaults.

    With `action: next_state`, the action gets no columns, since it is derived from the state.
    """
    found: list[Keys] = []
    mistakes = []
    for role, chosen, usual in (("state", config.state, state), ("action", config.action, action)):
        keys = tuple(in_full(key, offered) for key in chosen or ()) or next(
            (keys for keys in usual if set(keys) <= {*offered, NEXT_STATE}), ()
        )
        if role == "action" and keys == (NEXT_STATE,) and NEXT_STATE not in offered:
            found.append(())
            continue
        if not keys:
            mistake = f"no key is evidently the {role}: set `{role}: [key, ...]` (or --{role})."
            if role == "action":
                mistake += " Where no commands were recorded, set `action: next_state`."
            mistakes.append(mistake)
        mistakes += [
            f"`{role}` names '{key}', which is no numeric key of the source."
            + did_you_mean(key, offered)
            for key in keys
            if key not in offered
        ]
        width = sum(math.prod(offered[key].shape) for key in keys if key in offered)
        if width > limits.DIMENSIONS:
            mistakes.append(
                f"the {role} ({', '.join(keys)}) has {width:,} dimensions; the limit is "
                f"{limits.DIMENSIONS:,}. Choose other keys with `{role}` (or --{role})."
            )
        found.append(keys)
    if mistakes:
        lines = [f"  {key}  {own.dtype}{list(own.shape) or [1]}" for key, own in offered.items()]
        lines = [*mistakes, hint, "The source's numeric keys are:", *lines[:MOST_LISTED]]
        raise RobodataError("\n".join(filter(None, lines)))
    return found[0], found[1]


def plain_keys(config: DatasetConfig, state: str, action: str) -> tuple[Keys, Keys]:
    """Returns the state and action keys that datasets.yaml sets, or else the given defaults.

    It does not check that the dataset has such columns.
    """
    chosen = config.state or (state,)
    return chosen, chosen if config.action == (NEXT_STATE,) else config.action or (action,)


def in_full(key: str, known: Collection[str]) -> str:
    """Expands `key` to the one nested column key that ends in it, or returns it unchanged."""
    matches = [name for name in known if name.endswith(f"/{key}")]
    return matches[0] if key not in known and len(matches) == 1 else key
