"""Reads an episode's labels as tags: single values, members of JSON objects, and marks."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.columns import Tag
from robodata_pipeline.core.errors import BadEpisode, counted
from robodata_pipeline.sources.arrays import as_text
from robodata_pipeline.sources.description import Keys, Rows
from robodata_pipeline.sources.hdf5.files import stored_values
from robodata_pipeline.sources.hdf5.numbered import with_number
from robodata_pipeline.sources.hdf5.places import Label, LabelGroup, Seat
from robodata_pipeline.sources.labels import (
    INSTRUCTIONS,
    PLURALS,
    SUCCESS,
    USUAL_TEXTS,
    says_failed,
)

# The members of these JSON objects keep their own names. Others' are named like "env_args_type".
_METADATA = ("ep_meta", "problem_info", "metadata", "meta")
_LONGEST_TAG = 1_000  # characters. robomimic keeps a whole scene's XML with each demo


def read_success(near: Sequence[LabelGroup], seat: Seat, by_last_step: bool = False) -> bool | None:
    """Reads whether an HDF5 episode succeeded from the nearest success flag. None if it has none.

    A flag for each step counts if it is ever set, unless only the last step is to count.
    """
    for label in (label for place in near for label in place.labels(SUCCESS, seat)):
        try:
            flags, sharers = _own_values(label)
        except BadEpisode:  # recording broke off, and reading the episode will say so
            return None
        if sharers > 1 and len({says_failed([flag]) for flag in flags}) > 1:
            raise BadEpisode(
                f"has {len(flags):,} flags in '{label.name}' for {counted(sharers, 'episode')}, "
                "so the failed ones cannot be told; `episodes: {failed: keep}` takes all"
            )
        if flags:
            return not says_failed(flags[-1:] if by_last_step else flags)
    return None


def read_labels(
    near: Sequence[LabelGroup], seat: Seat, steps: int, singles: Keys, named: str | None
) -> Rows:
    """Reads an episode's metadata from HDF5 groups, as tags and as columns of per-step texts.

    If a name occurs in several groups, the one nearest to the episode wins. `singles` are the keys
    of one-value datasets to read too, and `named` is the key that the user set as `instruction`.
    """
    found: dict[str, list[Any]] = {}
    inherited = set()
    for place in near:
        # The listing has read the mark of success, which may be a flag for each step.
        others = [name for name in (*place.names(seat), *singles) if name not in SUCCESS]
        for label in place.labels(dict.fromkeys([*USUAL_TEXTS, *_METADATA, *others]), seat):
            for name, values in _unpacked(label, is_needed=not named):
                # A number, such as the task's, does not hide a text that lies further away.
                if name not in found or (_is_text(values) and not _is_text(found[name])):
                    found[name] = values
                    inherited.update([name] if place.is_above else [])
    if named:
        found[named] = _named_texts(near, seat, named)

    columns: dict[str, NDArray[Any]] = {}
    tags: dict[str, Tag] = {}
    for name, values in found.items():
        if len(values) > 1 and (name == named or len(values) in (steps, steps + 1)):
            # One text too many belongs to the observation after the last action.
            columns[name] = np.array(values[:steps] if len(values) == steps + 1 else values, object)
        else:  # several texts are wordings of one instruction
            tags[name] = values[0]
    return Rows(columns, tags=tags, inherited_tags=tuple(inherited))


def _named_texts(near: Sequence[LabelGroup], seat: Seat, name: str) -> list[str]:
    """Reads the HDF5 attribute or dataset that the user named as instruction: one text, or many."""
    key = with_number(name, seat.number)
    for label in (label for place in near for label in place.labels([key], seat)):
        own = label if key == name else label._replace(shared_by=None)
        if not _is_text(texts := _own_values(own, wants_text=True, may_be_codes=True)[0]):
            raise BadEpisode(f"should have text in '{key}'")
        return [_wording(text, name) for text in texts]
    path = f"{near[0].group.name}/{key}".lstrip("/")
    raise BadEpisode(f"has no key '{path}'")


def _unpacked(label: Label, is_needed: bool) -> Iterator[tuple[str, list[Any]]]:
    """Yields the tags in an HDF5 attribute or dataset, by name. A JSON object holds several."""
    name, is_usual = label.name, label.name in USUAL_TEXTS
    try:
        # A task's bytes are its number, and no character codes.
        values, sharers = _own_values(label, wants_text=True, may_be_codes=name in INSTRUCTIONS)
    except (BadEpisode, TypeError):  # the latter for a type that NumPy lacks
        if is_usual and is_needed:
            raise
        return
    if is_usual and _is_text(values):
        # A table of all the file's tasks need not begin with this episode's.
        is_table = name in PLURALS or (label.shared_by and label.shared_by.stretch)
        if any(values) and not (is_table and sharers > 1 and len(set(values)) > 1):
            yield name, [_wording(text, name) for text in values]
    elif _is_text(values) and values[0].lstrip().startswith("{"):
        members = [_members(text, name) for text in values]
        for key, value in members[0].items():
            of_rows = [row.get(key, "") for row in members] if key in USUAL_TEXTS else [value]
            if name not in _METADATA:
                yield f"{name}_{key}", [value]
            elif key not in SUCCESS:
                yield key, of_rows
    elif len(values) == 1 and is_short_tag(values[0]):
        yield name, values


def is_short_tag(value: object) -> bool:
    """Tells whether a value is a number, a flag, or a text that is short enough to be a tag."""
    if isinstance(value, str):
        return 0 < len(value) <= _LONGEST_TAG and value == value.encode(errors="replace").decode()
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63)


def _own_values(
    label: Label, wants_text: bool = False, may_be_codes: bool = False
) -> tuple[list[Any], int]:
    """Reads one episode's metadata values from an HDF5 attribute or dataset.

    Also returns the number of episodes that share those values, which is 1 if no other does.
    """
    stored, seat, own = label.stored, label.shared_by, None
    if stored is None or getattr(stored, "shape", ()) is None:  # declared, but empty
        return [], 1
    if not isinstance(stored, h5py.Dataset):
        stored = np.asarray(stored, object if isinstance(stored, str) else None)
    is_codes = may_be_codes and stored.dtype == np.uint8 and stored.ndim in (1, 2)
    if wants_text and stored.dtype.kind not in "OSU" and stored.size > 1 and not is_codes:
        return [], 1  # such as an embedding
    if isinstance(stored, h5py.Dataset):
        if seat and stored.ndim and not (is_codes and stored.ndim == 1):
            own = seat.share_of(len(stored))
        stored = stored_values(stored, own, is_whole=bool(own and seat and seat.stretch))
    values = _from_codes(stored) if is_codes else stored.ravel().tolist()
    if wants_text:
        values = [as_text(value) if isinstance(value, str | bytes) else value for value in values]
    if own or not seat:
        return values, 1
    own = seat.share_of(len(values))
    return (values[own], 1) if own else (values, seat.count_of_all)


def _is_text(values: Sequence[Any]) -> bool:
    return bool(values) and isinstance(values[0], str)


def _from_codes(codes: NDArray[np.uint8]) -> list[str]:
    """Decodes UTF-8 from an array of bytes, which may be padded and have a row for each step."""
    with suppress(UnicodeError):
        texts = [row.tobytes().rstrip(b"\0").decode() for row in np.atleast_2d(codes)]
        is_number = codes.size > 1 and codes.min() == codes.max()  # repeated at each step
        return texts if all(map(str.isprintable, texts)) and not is_number else []
    return []


def _wording(text: str, holder: str) -> str:
    """Returns an instruction as it is, or taken out of the JSON list or object that it lies in."""
    if text.lstrip().startswith("["):
        text = _members(f'{{"instruction": {text}}}', holder).get("instruction") or text
    elif text.lstrip().startswith("{"):
        members = _members(text, holder)
        return next((members[name] for name in USUAL_TEXTS if _is_text([members.get(name)])), text)
    return text


def _members(text: str, holder: str) -> dict[str, Any]:
    """Returns the single values and instructions in a JSON object's text, or {} for other text."""
    try:
        content = dict(json.loads(text))
    except (ValueError, TypeError, RecursionError):
        return {}
    members = {}
    for name, value in content.items():
        is_texts = isinstance(value, str | list) and all(isinstance(part, str) for part in value)
        if name in USUAL_TEXTS and value and is_texts:
            # LIBERO's can come in pieces, quoted. Anyone else's list has several wordings.
            is_one = isinstance(value, str) or holder == "problem_info"
            members[name] = as_text("".join(value) if is_one else value[0]).strip('"')
        elif is_short_tag(name) and is_short_tag(value):
            members[name] = value
    return members
