"""Finds the folders and files that a path like `sessions/{operator}/*` stands for."""

import fnmatch
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from robodata_pipeline.core.errors import RobodataError

# Brackets and question marks are not special, since the names of files have their own.
_WILDCARD = re.compile(r"(\*+|\{[^{}]*\})")


@dataclass(frozen=True)
class PathPattern:
    """A path in which `*`, or a name in braces, stands for any text within one folder's name."""

    base: Path  # the folder before the first wildcard
    parts: tuple[str, ...]  # the rest

    @classmethod
    def of(cls, path: Path) -> "PathPattern | None":
        """Returns a path as a pattern, or None if it has no wildcard or exists as written."""
        for at, part in enumerate(path.parts):
            if _WILDCARD.search(part) and not os.path.lexists(Path(*path.parts[: at + 1])):
                return cls(Path(*path.parts[:at]), path.parts[at:])
        return None

    @property
    def ends_in_wildcard(self) -> bool:
        return not _WILDCARD.split(self.parts[-1])[-1]

    def matches(self) -> list[Path]:
        """Lists the folders and files that match a path pattern. Wildcards match no leading dot."""
        paths = [self.base]
        for at in range(len(self.parts)):
            paths = [
                folder / name
                for folder in paths
                if folder.is_dir()
                for name in sorted(os.listdir(folder))
                if self._expressions[at].fullmatch(name)
            ]
        return paths

    def texts_in(self, path: Path) -> list[str] | None:
        """Returns what a pattern's wildcards stand for in a path, or None if it does not fit."""
        parts = path.parts[len(self.base.parts) :]
        if not path.is_relative_to(self.base) or len(parts) != len(self.parts):
            return None
        found = [fit for fit in map(re.fullmatch, self._expressions, parts) if fit]
        return (
            [text for fit in found for text in fit.groups()] if len(found) == len(parts) else None
        )

    def named_texts(self, path: Path) -> dict[str, str]:
        """Returns the text that each name in a pattern's braces stands for in a fitting path."""
        wildcards = [wildcard for part in self.parts for wildcard in _WILDCARD.findall(part)]
        pairs = zip(wildcards, self.texts_in(path) or (), strict=True)
        return {wildcard[1:-1].strip(): text for wildcard, text in pairs if wildcard != "*"}

    def check(self) -> None:
        """Raises if a path pattern has a wildcard other than `*` or `{name}`, or repeats a name."""
        wildcards = [wildcard for part in self.parts for wildcard in _WILDCARD.findall(part)]
        for wildcard in set(wildcards) - {"*"}:
            if not re.fullmatch(r"\{ *\w+ *\}", wildcard) or wildcards.count(wildcard) > 1:
                raise RobodataError(
                    f"the pattern {self} cannot have `{wildcard}` so. For each level of folders, "
                    "write `*`, or a name in braces such as {day}, and use each name once."
                )

    @cached_property
    def _expressions(self) -> list[re.Pattern[str]]:
        expressions = []
        for part in self.parts:
            pieces = _WILDCARD.split(part)
            pieces[::2] = map(re.escape, pieces[::2])
            pieces[1::2] = ["(.*?)" if piece == "*" else "(.+?)" for piece in pieces[1::2]]
            not_hidden = "" if part.startswith(".") else r"(?!\.)"
            expressions.append(re.compile(not_hidden + "".join(pieces), re.DOTALL))
        return expressions

    def __str__(self) -> str:
        return str(self.base.joinpath(*self.parts))


def paths_matching(path: Path) -> list[Path]:
    """Lists the folders and files that fit a pattern, or just the path itself if it is none."""
    pattern = PathPattern.of(path)
    return pattern.matches() if pattern else [path]


def star_expression(pattern: str) -> re.Pattern[str]:
    """Compiles a pattern of episode names, in which `*` stands for any text, even with slashes."""
    return re.compile(fnmatch.translate(re.sub(r"[\[?]", r"[\g<0>]", pattern)))


def fixed_part(path: Path) -> Path:
    """Returns the folder before a pattern's first wildcard, or the path itself if it is none."""
    pattern = PathPattern.of(path)
    return pattern.base if pattern else path
