"""Fills environment variables, written as `${NAME}`, into the paths of datasets.yaml."""

import os
import re
from pathlib import Path
from typing import Any

from robodata_pipeline.config.settings import folded

# The keys whose values are or hold paths. In any other, such as a prompt, `${NAME}` is plain text.
PATH_KEYS = {
    *("output", "cache", "path", "sources", "index", "edits", "tags_file", "stats", "model"),
    *("format", "python", "function"),
}
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}", re.ASCII)

Place = tuple[str, ...]


def with_variables(value: Any, place: Place, folder: Path, unset: dict[Place, str]) -> Any:
    """Returns YAML values with each `${NAME}` in a path replaced from the environment.

    A variable that is unset or empty stays as written, and is noted in `unset` by its key path.
    A path that exists as written, relative to `folder`, is left alone.
    """
    key = next((folded(key) for key in reversed(place) if not key.isdecimal()), "")
    if isinstance(value, dict) and (key != "tags" or len(place) == 2):  # or a dataset of that name
        return {
            name: with_variables(item, (*place, str(name)), folder, unset)
            for name, item in value.items()
        }
    if isinstance(value, list):
        items = enumerate(value)
        return [with_variables(item, (*place, str(at)), folder, unset) for at, item in items]
    if not isinstance(value, str) or key not in PATH_KEYS or os.path.lexists(folder / value):
        return value
    for name in _VARIABLE.findall(value):
        if not os.environ.get(name):
            unset.setdefault(place, name)
    return _VARIABLE.sub(lambda match: os.environ.get(match[1]) or match[0], value)
