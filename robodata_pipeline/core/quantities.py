"""Tells what a dimension measures, as far as its key and its name show."""

import re

from robodata_pipeline.core.source import Vector

POSITIONS, VELOCITIES, DELTAS, FORCES = "positions", "velocities", "deltas", "forces"

# The first match counts: "delta_position" is a delta.
_WORDS = {
    VELOCITIES: r"(q|lin|ang)?vels?|velocit(y|ies)|qv|qd|dq|qdot|speeds?|twist|[vw][xyz]",
    DELTAS: r"deltas?|diffs?|displacements?|rel(ative)? actions?|world vector"
    r"|d(x|y|z|rx|ry|rz|roll|pitch|yaw|pos|rot)",
    FORCES: r"torques?|efforts?|forces?|wrench",
    POSITIONS: r"q?pos|positions?|poses?|angles?",
}


def quantities(vector: Vector, width: int) -> list[str | None]:
    """Infers from names whether each state or action dimension is a position, velocity or so on.

    The other kinds are deltas and forces. A dimension gets None where its names do not tell.
    """
    of_keys = {_named_in(key) for key in vector.keys if "gripper" not in key.lower()}
    found = [of_keys.pop() if len(of_keys) == 1 and not vector.renamed else None] * width
    for group, bounds in vector.groups.items():
        for index in range(width)[slice(*bounds)]:
            found[index] = _narrowed(found[index], _named_in(group))
    for index, name in enumerate(vector.names_for(width)):
        is_apart = len(vector.keys) > 1 and "gripper" in name.lower()
        found[index] = _narrowed(None if is_apart else found[index], _named_in(name))
    return found


def named_grippers(vector: Vector, width: int) -> list[int]:
    """Returns the state or action dimensions whose own name, or whose group's, says gripper."""
    names = vector.names_for(width)
    found = {index for index, name in enumerate(names) if "gripper" in name.lower()}
    for group, bounds in vector.groups.items():
        if "gripper" in group.lower():
            found.update(range(width)[slice(*bounds)])
    return sorted(found)


def _narrowed(whole: str | None, part: str | None) -> str | None:
    """Picks what a state or action dimension measures, such as velocity, from two guesses.

    `whole` comes from the vector's key and `part` from the dimension's name. `part` wins, unless it
    is unknown or only says position: "pos_x" within "delta_action" is still a delta.
    """
    return whole if whole and part in (None, POSITIONS) else part


def _named_in(text: str) -> str | None:
    """Returns the physical quantity in a name, such as "velocities" for "jointVel", or None."""
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)).lower()
    matches = (name for name, pattern in _WORDS.items() if re.search(rf"\b({pattern})\b", words))
    return next(matches, None)
