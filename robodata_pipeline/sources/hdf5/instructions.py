"""An episode's instruction, as plain text, as JSON or as character codes."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import h5py
import numpy as np

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.sources.arrays import as_text
from robodata_pipeline.sources.hdf5.files import dataset
from robodata_pipeline.sources.hdf5.places import Place, Seat, places, values_of
from robodata_pipeline.sources.labels import INSTRUCTIONS, PLURALS, TASKS

_IN_JSON = ("ep_meta", "problem_info", "metadata", "meta")
_LAST_RESORT = ("task_name",)
_ALL = (*INSTRUCTIONS, *TASKS, *_LAST_RESORT)


def named_texts(group: Any, seat: Seat, name: str) -> list[str]:
    """From the attribute or the dataset that the user names: one text, or one for each row."""
    key = name.replace("*", seat.number) if seat.number else name
    for place in places(group, seat):
        for _, stored, is_shared in place.stored([key]):
            if not (texts := _texts(stored, may_be_codes=True)):
                raise BadEpisode(f"should have text in '{key}'")
            texts = place.own_share(texts) if is_shared and key == name else texts
            return [_in_json(text, name, _ALL) or text for text in texts]
    dataset(group, key)  # raises, with the cause
    return []


def usual_texts(group: Any, seat: Seat, rows: int) -> list[str]:
    """The nearest text under a usual name. `rows` is the number of actions."""
    near = list(places(group, seat))
    searches = [(place, names) for place in near for names in (INSTRUCTIONS, TASKS)]
    for place, names in (*searches, *((place, _LAST_RESORT) for place in near)):
        if texts := _texts_in(place, names):
            # Other counts are several wordings of one instruction.
            return texts if len(texts) in (rows, rows + 1) else texts[:1]
    return []


def _texts_in(place: Place, names: Sequence[str]) -> list[str]:
    for name, stored, is_shared in place.stored((*names, *_IN_JSON)):
        texts = _texts(stored, may_be_codes=name in INSTRUCTIONS)  # a task's bytes are its number
        texts = place.own_share(texts) if is_shared else texts
        if is_shared and name in PLURALS and place.seat.count > 1 and len(set(texts)) > 1:
            continue  # a table of all the file's tasks, whose first need not be this episode's
        if name in _IN_JSON:
            texts = [_in_json(text, name, names) if _is_object(text) else "" for text in texts]
        else:
            texts = [_in_json(text, name, _ALL) or text for text in texts]
        if any(texts):
            return texts
    return []


def _texts(stored: Any, may_be_codes: bool) -> list[str]:
    """Empty if it holds something else, like an embedding."""
    if isinstance(stored, h5py.Dataset | np.ndarray) and stored.dtype.kind not in "OSU":
        is_codes = may_be_codes and stored.dtype == np.uint8 and stored.ndim in (1, 2)
        return _from_codes(stored) if is_codes else []
    return [as_text(value) for value in values_of(stored) if isinstance(value, str | bytes)]


def _from_codes(stored: Any) -> list[str]:
    """UTF-8 as an array of bytes, perhaps padded with zeros and with a row for each step."""
    with suppress(UnicodeError, BadEpisode):
        codes = np.array(values_of(stored), np.uint8).reshape(stored.shape)
        texts = [row.tobytes().rstrip(b"\0").decode() for row in np.atleast_2d(codes)]
        is_number = codes.size > 1 and codes.min() == codes.max()  # repeated at each step
        return texts if all(map(str.isprintable, texts)) and not is_number else []
    return []


def _is_object(text: str) -> bool:
    return text.lstrip().startswith("{")


def _in_json(text: str, key: str, names: Sequence[str]) -> str:
    """The instruction in a JSON object, or the first of a list. Empty for any other text."""
    if not text.lstrip().startswith(("{", "[")):
        return ""
    with suppress(ValueError, RecursionError):
        content = json.loads(text)
        for said in filter(None, map(content.get, names) if _is_object(text) else [content]):
            if isinstance(said, str | list) and all(isinstance(piece, str) for piece in said):
                # LIBERO's can come in pieces, quoted. Anyone else's list has several wordings.
                is_one = isinstance(said, str) or key == "problem_info"
                return as_text("".join(said) if is_one else said[0]).strip('"')
    return ""
