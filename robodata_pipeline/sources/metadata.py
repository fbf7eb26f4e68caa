"""Reads the small files that describe a source. A fault in one stops the whole dataset."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from robodata_pipeline.config.settings import problems
from robodata_pipeline.core.errors import BadEpisode, RobodataError


@contextmanager
def reading(file: str, remedy: str = " Mend it, or fetch it again.") -> Iterator[None]:
    """Turns errors in parsing a dataset's metadata file into an error that names that file."""
    try:
        yield
        return
    except FileNotFoundError:
        cause = "is missing"
    except BadEpisode as fault:
        cause = str(fault)
    except ValidationError as error:
        place, text = problems(error)[0]
        cause = f"is malformed at {'.'.join(place) or 'its top'}: {text.rstrip('.')}"
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        cause = f"is truncated or not valid JSON ({error})"
    except KeyError as error:
        cause = f"lacks {error}"
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        cause = f"is malformed ({error})"
    raise RobodataError(f"{file} {cause}.{remedy}" if remedy else f"{file} {cause}")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def read_json_lines(path: Path) -> Iterator[Any]:
    with open(path, encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    yield json.loads(line)
            except json.JSONDecodeError:
                raise BadEpisode(f"is truncated or not valid JSON at line {number}") from None


def add_task(tasks: dict[int, str], index: Any, text: Any) -> None:
    if not isinstance(text, str):
        raise ValueError(f"task {index} should be text, not {text!r:.40}")
    text.encode()  # JSON can spell half a surrogate pair, which UTF-8 cannot
    if not 0 <= int(index) < 2**31:
        raise ValueError(f"the task number {index} is out of range")
    if tasks.setdefault(int(index), text) != text:
        raise ValueError(f"task {index} is both {tasks[int(index)]!r} and {text!r}")
