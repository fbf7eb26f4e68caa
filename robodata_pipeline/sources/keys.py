"""Which of a source's keys make up the state and the action."""

from collections.abc import Mapping, Sequence

from robodata_pipeline.config import DatasetConfig
from robodata_pipeline.errors import RobodataError, did_you_mean

Keys = tuple[str, ...]
MOST_LISTED = 200


def choose_keys(
    config: DatasetConfig, offered: Mapping[str, str], state: Sequence[Keys], action: Sequence[Keys]
) -> tuple[Keys, Keys]:
    """The user's keys, else the first of the usual ones that the source has in full.

    `offered` maps each numeric key to its type and shape.
    """
    found, mistakes = [], []
    for role, chosen, usual in (("state", config.state, state), ("action", config.action, action)):
        keys = chosen or next((keys for keys in usual if set(keys) <= set(offered)), ())
        if not keys:
            mistakes.append(
                f"no key is evidently the {role}: set `{role}: [key, ...]` (or --{role})."
            )
        mistakes += [
            f"`{role}` names '{key}', which is no numeric key of the source."
            + did_you_mean(key, offered)
            for key in keys
            if key not in offered
        ]
        found.append(keys)
    if mistakes:
        lines = [f"  {key}  {shape}" for key, shape in offered.items()][:MOST_LISTED]
        raise RobodataError("\n".join([*mistakes, "The source's numeric keys are:", *lines]))
    return found[0], found[1]
