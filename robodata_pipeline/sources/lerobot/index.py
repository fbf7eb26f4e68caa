"""Reads an index file, which says which episodes of which datasets to pool."""

from collections import defaultdict
from pathlib import Path, PurePosixPath

from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.sources.metadata import read_json, reading

_SHAPE = '{"episodes": [{"dataset": "user/name", "episode_index": 3}, ...]}'


def read_index(file: Path) -> dict[str, list[int]]:
    """Reads the file that chooses episodes to pool, as each dataset's sorted, distinct numbers.

    The datasets come in the order in which the file first names them.
    """
    if not file.is_file():
        raise RobodataError(f"the index {file} does not exist. Check the path.")
    if file.stat().st_size > limits.INDEX_BYTES:
        raise RobodataError(f"{file} is over {limits.INDEX_BYTES >> 20} MiB, the limit. Split it.")
    wanted = defaultdict(set)
    with reading(str(file)):
        entries = _value(read_json(file), "episodes")
        if not isinstance(entries, list) or not entries:
            raise ValueError(f"it should look like {_SHAPE}")
        for position, entry in enumerate(entries, 1):
            name, number = _value(entry, "dataset"), _value(entry, "episode_index")
            try:
                wanted[_folder(name)].add(_number(number))
            except ValueError as error:
                raise ValueError(f"entry {position}: {error}") from None
    return {name: sorted(numbers) for name, numbers in wanted.items()}


def _value(entry: object, key: str) -> object:
    """Returns the value of a JSON object's key, in whatever case and spacing it was typed."""
    if not isinstance(entry, dict):
        return None
    if key in entry:
        return entry[key]
    return next((value for name, value in entry.items() if name.strip().lower() == key), None)


def _folder(name: object) -> str:
    """Converts a dataset's name in an index file, like "user/name", to its folder's relative path.

    Raises ValueError if the name is not text, or would lead outside the root.
    """
    if not isinstance(name, str):
        raise ValueError(f'"dataset" should be text like "user/name", not {name!r:.80}')
    path = PurePosixPath(name.strip().replace("\\", "/"))
    if not path.parts or path.is_absolute() or ".." in path.parts or not name.strip().isprintable():
        raise ValueError(f"the dataset {name!r:.80} is not a folder under the root")
    return str(path)


def _number(value: object) -> int:
    # Spreadsheets and pandas turn 3 into "3" or 3.0.
    digits = str(value).strip().removesuffix(".0")
    if not digits.isdecimal() or int(digits) >= limits.EPISODE_NUMBER:
        raise ValueError(f'"episode_index" should be a whole number, not {value!r:.80}')
    return int(digits)
