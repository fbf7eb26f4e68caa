"""Knows the usual names of instructions and of marks of success, and what such a mark says."""

import re
from collections.abc import Collection, Iterable, Sequence

PLURALS = ("language_instructions", "instructions")
INSTRUCTIONS = (
    "language_instruction",
    "natural_language_instruction",
    "instruction",
    "task_description",
    "language_raw",
    "language",
    "lang",
    "prompt",
    *PLURALS,
    "operator_prompt",
)
# These often hold only a name, like "Lift", so a text under one of the above outranks them.
TASKS = ("current_task", "task")
USUAL_TEXTS = (*INSTRUCTIONS, *TASKS, "task_name")
SUCCESS = ("success", "successful", "is_success")

_NO = ("false", "no", "0", "fail", "failed", "failure", "unsuccessful")


def usual_instruction(
    keys: Iterable[str], names: Sequence[str] = (*INSTRUCTIONS, *TASKS)
) -> str | None:
    """Picks the key that most likely holds the instruction, by the order of the usual `names`."""
    by_end = {re.split(r"[./]", key)[-1].lower(): key for key in reversed(list(keys))}
    return next((by_end[name] for name in names if name in by_end), None)


def success_column(keys: Collection[str]) -> str | None:
    """Returns the key, such as `next.success`, that flags the steps at which a task is solved."""
    usual = (*(f"next.{name}" for name in SUCCESS), *SUCCESS)
    return next((key for key in usual if key in keys), None)


def says_failed(flags: Sequence[object]) -> bool:
    """Tells whether an episode's success flags mean failure: there are some, and none is set."""
    return bool(flags) and not any(map(_is_set, flags))


def _is_set(flag: object) -> bool:
    flag = flag.decode(errors="replace") if isinstance(flag, bytes) else flag
    return flag.strip().lower() not in _NO if isinstance(flag, str) else bool(flag)
