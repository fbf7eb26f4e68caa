"""Chooses episodes by an SQL condition over their tags and measures, which SQLite evaluates."""

import json
import logging
import re
import sqlite3
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import count

from robodata_pipeline.core.columns import Tag, Tags
from robodata_pipeline.core.errors import RobodataError, counted, did_you_mean, some_of

Values = Sequence[Tag | None]  # one for each episode; None where it has none
Measures = Mapping[str, Tag | None]  # of one episode. All episodes have the same names

# None of these depends on chance or the clock, so every build and rank chooses the same episodes.
_FUNCTIONS = (
    "abs", "avg", "coalesce", "count", "glob", "ifnull", "iif", "instr", "length", "like", "lower",
    "max", "min", "nullif", "round", "substr", "sum", "trim", "upper",
)  # fmt: skip
# SQLite's instructions are counted in thousands. A plain comparison takes three for each episode.
_THOUSANDS_ALLOWED, _THOUSANDS_PER_EPISODE = 2_000, 0.3

_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?\*/|'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`|\[[^]]*]"""
    r"|\d+\.?\d*|\w+|[<>=!]+|\S",
    re.DOTALL,
)
# Each token's role as one letter: t and n are a text and a number, T and N a column of them.
_ROLES = {
    "t": r"'.*",
    "n": r"\d.*|true|false",
    "=": r"[<>=!]+|is|in|between",
    "&": r"and|or",
    "!": r"not",
    "(": r"\(",
    ")": r"\)",
}
# SQLite would answer these without complaint: any text is above any number, and counts as false.
_MISMATCH = re.compile(
    r"(T)!?=!?\(?n|(N)!?=!?\(?t|n=(T)|t=(N)|(?:^|&)[!(]*(T)\)*(?:$|&)",
)
_WITHOUT_MEASURES = (
    " The other measures and the flags work only in the entry's `where` and in `robodata episodes "
    "--where`, since a build takes them over all episodes and no version stores them."
)


@dataclass(frozen=True)
class Chosen:
    """The result of an SQL filter on episodes: whether each is kept, and the values tested."""

    kept: list[bool]  # for each episode
    columns: Mapping[str, Values]

    def __str__(self) -> str:
        text = f"`where` keeps {sum(self.kept):,} of {counted(len(self.kept), 'episode')}"
        lacking = {name: values.count(None) for name, values in self.columns.items()}
        gaps = [f"{number:,} without '{name}'" for name, number in lacking.items() if number]
        return f"{text} ({', '.join(gaps)})" if gaps else text

    def check_any(self) -> None:
        """Raises RobodataError, with the values that are there, if `where` keeps no episode."""
        if not any(self.kept):
            found = [
                f" '{name}' is {some_of([f'{v!r:.40}' for v in dict.fromkeys(values)], 5)}."
                for name, values in self.columns.items()
            ]
            raise RobodataError(f"{self}. Change the condition.{''.join(found)}")

    def announce(self, subject: str) -> None:
        """Logs how many episodes a `where` condition keeps, or raises if it keeps none."""
        self.check_any()
        # At a lower level, a program that has not set up logging would not show it.
        logging.getLogger(__name__).warning("%s: %s", subject, self)


def joined_instructions(instructions: Iterable[str | None]) -> str:
    """Returns an episode's distinct instructions, joined with " / "."""
    return " / ".join(filter(None, dict.fromkeys(instructions)))


def basics_of(number: int, name: str, length: int | None, instruction: str) -> Measures:
    """Returns an episode's number, name, length and instructions, for use in SQL conditions."""
    return {"episode": number, "name": name, "length": length, "instruction": instruction}


def choose_where(where: str, tags: Sequence[Tags], measures: Sequence[Measures]) -> Chosen:
    """Evaluates an SQL condition for each episode, in which its tags and measures are columns.

    A tag hides a measure of its name. Raises RobodataError for an unknown name, a comparison of
    text with numbers, and a condition that is invalid, writes, or takes too long.
    """
    tag_names: set[str] = set().union(*tags)
    known = [*sorted(tag_names), *(measures[0] if measures else ())]
    tokens = [token for token in _TOKEN.findall(where) if not token.startswith(("--", "/*"))]
    names = [_name_of(token, known) for token in tokens]
    columns = {
        name: _of_one_type([own.get(name) for own in (tags if name in tag_names else measures)])
        for name in dict.fromkeys(filter(None, names))
    }
    try:
        kept = _evaluate(_TOKEN.sub(_strictly_quoted, where), columns, len(tags))
    except (sqlite3.Error, sqlite3.Warning, ValueError) as error:
        raise RobodataError(f"`where` {_explained(str(error), known)}") from None
    _check_types(tokens, names, columns)
    return Chosen([position in kept for position in range(len(tags))], columns)


def _name_of(token: str, known: Collection[str]) -> str | None:
    """Returns the tag or measure that an SQL token names, in any case, or None."""
    if token[0] == "'" or token[0].isdigit():
        return None
    word = token[1:-1].replace(token[0] * 2, token[0]) if token[0] in '"`[' else token
    alike = (name for name in known if name.lower() == word.lower())
    return word if word in known else next(alike, None)


def _strictly_quoted(token: re.Match[str]) -> str:
    """Requotes a double-quoted SQL name, so that SQLite rejects it if there is no such column.

    SQLite would silently read an unknown name in double quotes as a string.
    """
    text = token[0]
    return _quoted(text[1:-1].replace('""', '"')) if text[0] == '"' and text[1:] else text


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _of_one_type(values: list[Tag | None]) -> Values:
    """Converts one tag's values in all episodes to a single type, so that SQL can compare them.

    They become text if any is text or an ID too long for a float, and otherwise numbers.
    """
    if str not in set(map(type, values)):
        # As floats, since SQLite divides whole numbers without a remainder.
        numbers = [value if value is None else float(value) for value in values]
        if numbers == values:
            return numbers
    return [v if v is None or isinstance(v, str) else json.dumps(v) for v in values]


def _evaluate(condition: str, columns: Mapping[str, Values], episodes: int) -> set[int]:
    """Returns the positions of the episodes that meet an SQL condition, in a read-only table."""
    with closing(sqlite3.connect(":memory:")) as database:
        fields = ["`#` INTEGER PRIMARY KEY", *map(_quoted, columns)]
        database.execute(f"CREATE TABLE episodes ({', '.join(fields)}) WITHOUT ROWID")
        database.executemany(
            f"INSERT INTO episodes VALUES ({', '.join('?' for _ in fields)})",
            zip(range(episodes), *columns.values(), strict=True),
        )
        thousands, most = count(), _THOUSANDS_ALLOWED + _THOUSANDS_PER_EPISODE * episodes
        database.set_progress_handler(lambda: next(thousands) > most, 1000)
        database.set_authorizer(_authorize)
        rows = database.execute(f"SELECT `#` FROM episodes WHERE ({condition}\n)")
        return {position for (position,) in rows}


def _authorize(action: int, _table: str | None, name: str | None, *_: object) -> int:
    """Tells SQLite to allow selects, reads and the listed functions, and to deny all else."""
    is_plain_call = action == sqlite3.SQLITE_FUNCTION and name in _FUNCTIONS
    is_allowed = is_plain_call or action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ)
    return sqlite3.SQLITE_OK if is_allowed else sqlite3.SQLITE_DENY


def _explained(error: str, known: Sequence[str]) -> str:
    """Turns SQLite's error for a `where` condition into its cause and its remedy."""
    if error.startswith("no such column: "):
        name = error.removeprefix("no such column: ")
        return (
            f"names '{name}', which is no tag or measure here.{did_you_mean(name, known)} Text "
            f"goes in single quotes, and a name with a dot or a space in double quotes. The names "
            f"are: {some_of(known, 60)}.{'' if 'flags' in known else _WITHOUT_MEASURES}"
        )
    if error == "interrupted":
        return "takes too long. Write it without joins or nested subqueries."
    if "function" in error:
        return f"cannot be used: {error}. Its functions are {', '.join(_FUNCTIONS)}."
    return (
        f"cannot be used ({error}). It should be one SQL condition that only reads, such as: "
        "success and operator != 'bob'"
    )


def _check_types(
    tokens: Sequence[str], names: Sequence[str | None], columns: Mapping[str, Values]
) -> None:
    """Raises if an SQL condition compares a text tag with a number, or the other way round."""
    examples = {
        name: next((value for value in values if value is not None), None)
        for name, values in columns.items()
    }
    roles = ""
    for token, name in zip(tokens, names, strict=True):
        if name and examples[name] is not None:
            roles += "T" if isinstance(examples[name], str) else "N"
        else:
            fitting = (role for role, form in _ROLES.items() if re.fullmatch(form, token.lower()))
            roles += next(fitting, "?")
    if found := _MISMATCH.search(roles):
        name = str(names[found.start(found.lastindex or 0)])
        if isinstance(examples[name], str):
            raise RobodataError(
                f"`where` takes '{name}' for a number or a flag, but it holds text, such as "
                f"{examples[name]!r:.40}. Compare it with text in single quotes, or write "
                f"cast({name} as real)."
            )
        raise RobodataError(
            f"`where` compares '{name}' with text, but it holds numbers, or true and false. "
            "Take the quotes away."
        )
