"""An episode's instruction and its mark of success, from the places where labs keep them."""

import json
from contextlib import suppress
from typing import Any

import h5py
import numpy as np

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.sources.arrays import as_text
from robodata_pipeline.sources.hdf5.files import dataset, each_row, find, numbers

_INSTRUCTIONS = (
    "language_instruction",
    "natural_language_instruction",
    "instruction",
    "task_description",
    "language_raw",
    "language",
    "lang",
    "prompt",
    "current_task",
    "task",
)
_IN_JSON = ("ep_meta", "problem_info", "metadata", "meta")
_SUBGROUPS = ("obs", "observation", "observations", "metadata", "meta")
_SUCCESS = ("success", "successful", "is_success")


def named_texts(group: Any, name: str) -> list[str]:
    """From the attribute or the dataset that the user names: one text, or one for each row."""
    holder = next((one for one in _outwards(group) if name in one.attrs), None)
    values = _values(holder.attrs[name] if holder is not None else dataset(group, name))
    if not all(isinstance(value, str | bytes) for value in values):
        raise BadEpisode(f"should have text in '{name}'")
    return [_in_json(text) or text for text in map(as_text, values)]


def usual_texts(group: Any, rows: int) -> list[str]:
    """The nearest text under a usual name. `rows` is the number of actions."""
    inner = (found for name in _SUBGROUPS if isinstance(found := _child(group, name), h5py.Group))
    episode, *outer = _outwards(group)
    for holder in (episode, *inner, *outer):
        attributes = set(holder.attrs)
        for name in (*_INSTRUCTIONS, *_IN_JSON):
            stored = holder.attrs[name] if name in attributes else _child(holder, name)
            if isinstance(stored, h5py.Dataset):
                stored = dataset(holder, name) if stored.dtype.kind in "OS" else None
            if stored is None or isinstance(stored, h5py.Group):
                continue
            values = _values(stored)
            texts = [as_text(value) for value in values if isinstance(value, str | bytes)]
            texts = [_in_json(text) or text * (name not in _IN_JSON) for text in texts]
            if any(texts):  # other counts are several wordings of one instruction
                return texts if len(texts) in (rows, rows + 1) else texts[:1]
    return []


def has_failed(group: Any, by_last_step: bool = False) -> bool:
    """A flag for each step counts if it is ever set, or else only `by_last_step`."""
    for name in _SUCCESS:
        if name in group.attrs:
            flags = np.ravel(group.attrs[name])
        elif isinstance(found := _child(group, name), h5py.Dataset) and found.dtype.kind in "fiub":
            flags = np.ravel(numbers(group, name) if found.ndim else found[()])
        else:
            continue
        if flags.dtype.kind not in "fiub":
            return any(as_text(flag).strip().lower() in ("false", "no", "0") for flag in flags[-1:])
        return bool(len(flags) and not flags[-1 if by_last_step else 0 :].any())
    return False


def _child(group: Any, name: str) -> Any:
    with suppress(BadEpisode):  # a link that leads out of the file is no label of ours
        return find(group, name) if group.id.links.exists(name.encode()) else None
    return None


def _outwards(group: Any) -> list[Any]:
    groups = [group]
    while groups[-1].name != "/":
        groups.append(groups[-1].parent)
    return groups


def _values(stored: Any) -> list[Any]:
    if isinstance(stored, h5py.Dataset):
        stored = np.array([*each_row(stored)] if stored.ndim else stored[()], object)
    return list(np.ravel(stored).tolist())


def _in_json(text: str) -> str:
    """The instruction in a JSON object; empty for any other text."""
    with suppress(ValueError, RecursionError):
        content = json.loads(text) if text.lstrip().startswith("{") else {}
        for said in filter(None, map(content.get, _INSTRUCTIONS)):
            if isinstance(said, str | list) and all(isinstance(piece, str) for piece in said):
                return as_text("".join(said)).strip('"')  # LIBERO's can come in pieces, quoted
    return ""
