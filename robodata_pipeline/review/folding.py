"""Folds warnings that differ only in whom they are about, and in their numbers, into one line."""

import re
from collections import defaultdict
from collections.abc import Iterable

from robodata_pipeline.core.errors import some_of

FOLDED_FROM = 3  # two warnings are as quick to read as one that stands for both

_SUBJECT = re.compile(
    r"episode \d+(?: \([^()]*\))?(?:, \d+)*(?: and [\d,]+ more)?"
    r"|dimension \d+(?: \([^()]*\))?"
    r"|(?<!\w)'[^']*'"  # a key or a name
    r"|(?<![^\s(])[^\s/(]+/[^\s:,)]*"  # a path
)
_NUMBER = re.compile(r"-?\d[\d,.]*(?:e[-+]?\d+)?")


def fold_warnings(warnings: Iterable[str]) -> list[str]:
    """Merges warnings that differ only in their numbers or in what they name, such as a camera.

    The first is kept in full, followed by "Likewise" and what the others name.
    """
    by_wording = defaultdict(list)
    for warning in warnings:
        by_wording[_NUMBER.sub("\0", _SUBJECT.sub("\1", warning))].append(warning)
    folded = []
    for first, *others in by_wording.values():
        if 1 + len(others) < FOLDED_FROM:
            folded += [first, *others]
        else:
            known = _SUBJECT.findall(first)
            new = (next((s for s in _SUBJECT.findall(w) if s not in known), None) for w in others)
            subjects = some_of([*dict.fromkeys(filter(None, new))], 8)
            likewise = f"Likewise {subjects}" if subjects else f"And {len(others):,} more like it"
            folded.append(f"{first.rstrip('.')}. {likewise}")
    return folded
