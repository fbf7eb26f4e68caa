"""Turns stored samples into their fields, with the images still encoded.

Many samples are worked on at once, since NumPy's cost for each call would outweigh a small image's.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.columns import Column
from robodata_pipeline.core.hashing import seeded_fraction
from robodata_pipeline.format.mixture import mask_of
from robodata_pipeline.loader.slicing import Slice
from robodata_pipeline.loader.timeline import View
from robodata_pipeline.loader.version import Request, Rows, Stored, Version, objects
from robodata_pipeline.normalize import Normalizer

JPEGS, GOAL_JPEGS, PNGS = "jpegs", "goal_jpegs", "pngs"


@dataclass(frozen=True)
class Padding:
    """The sizes and columns that all samples of a mixture are padded to, so that they batch."""

    state_dim: int
    action_dim: int
    previous_action: bool  # whether any of its datasets has that field
    columns: Mapping[str, Column]  # of all its datasets together


@dataclass(frozen=True)
class Fields:
    """The options that decide which fields every sample of an opened dataset has."""

    view: View
    is_history: bool  # whether the view's frames come with `past_actions` and `history_is_pad`
    chunk: int
    normalized: bool
    depth: int  # how many maps
    padding: Padding | None


class Reader:
    """Reads a published dataset's samples into arrays of fields, with the images still encoded."""

    def __init__(
        self, version: Version, cameras: Sequence[int | None], fields: Fields, chosen: Slice | None
    ) -> None:
        """Sets up the reading of samples with these `fields` from one published dataset.

        `cameras` says, for each image of a sample in order, which of the dataset's cameras supplies
        it. None leaves that image absent, as for a dataset with fewer cameras than others in its
        mixture. With `chosen`, only that slice of the dataset is read.
        """
        self.version, self._fields, self.chosen = version, fields, chosen
        self.samples = (chosen or version).samples
        maps = len(version.manifest.depth)
        self._cameras, self._depth = (
            cameras,
            [at if at < maps else None for at in range(fields.depth)],
        )
        self._normalizer = Normalizer(version.manifest.normalization)

    def groups_of(self, numbers: Ints) -> Ints:
        """Returns a group number for each sample, the same for samples that are read together."""
        return self.version.groups_of(self.chosen.indices_of(numbers) if self.chosen else numbers)

    def fetch(
        self, numbers: Ints, by_index: bool, turns: Ints, draw_seed: object
    ) -> Callable[[slice], Rows]:
        """Returns a function that reads the requested training samples, one `slice` at a time.

        `Request` describes the arguments, but for `draw_seed`, which seeds random goal images and
        paraphrases.
        """
        if self.chosen:
            numbers, by_index = self.chosen.indices_of(numbers), True
        view = replace(self._fields.view, seed=draw_seed)
        stored = self.version.fetch(Request(numbers, by_index, turns, view, self._fields.chunk))
        return lambda piece: self._paraphrased(self._rows(stored(piece)), draw_seed)

    def _paraphrased(self, rows: Rows, seed: object) -> Rows:
        """Sets each sample's `task` to a random pick among its instruction and its paraphrases."""
        if paraphrases := self.version.manifest.settings.get("paraphrases"):
            drawn = []
            for key, task in zip(rows["__key__"], rows["task"], strict=True):
                texts = [task, *paraphrases.get(task, ())]
                drawn.append(texts[int(seeded_fraction(seed, "paraphrase", key) * len(texts))])
            rows["task"] = objects(drawn)
        return rows

    def _rows(self, stored: Stored) -> Rows:
        fields, frames, rows = self._fields, self._fields.view.frames, stored.values
        if not fields.normalized:
            rows |= self._in_units(rows)
        if frames:
            rows |= self._at_frames(stored.frame_values, len(frames))
            rows["history_is_pad" if fields.is_history else "frames_is_pad"] = stored.frames_is_pad
        images, steps = _in_slots(stored.images, self._cameras), slice(len(frames)) if frames else 0
        rows[JPEGS], rows["image_mask"] = _with_mask(images[:, steps])
        if fields.view.goal:
            rows[GOAL_JPEGS], rows["goal_image_mask"] = _with_mask(images[:, -1])
        if self._depth:
            maps = _in_slots(stored.depth, self._depth)
            rows[PNGS], rows["depth_mask"] = _with_mask(maps[:, steps])
        return self._padded(rows, fields.padding) if fields.padding else rows

    def _at_frames(self, arrays: Rows, frames: int) -> Rows:
        """Returns each sample's `state` at its `frames` steps, as [N, frames, S], in a dict.

        If the steps are an observation history, `past_actions` has the actions of all but the last.
        `arrays` holds the values of `frames` steps for each sample.
        """
        is_relative = self.version.manifest.normalization.action_form.is_relative
        steps = arrays if self._fields.normalized else self._in_units(arrays)
        count = len(arrays["state"]) // frames
        state = steps["state"].reshape(count, frames, -1)
        if not self._fields.is_history:
            return {"state": state}
        actions = steps["action_chunk"].reshape(count, frames, -1)
        if self._fields.normalized and is_relative:
            # From the latest state, as the chunk that they lead into is.
            commands = self._commands(arrays).reshape(actions.shape)
            latest = self._normalizer.unnormalize_state(state[:, -1])
            actions = self._normalizer.normalize_action(commands, state=latest)
        return {"state": state, "past_actions": actions[:, :-1]}

    def _in_units(self, arrays: Rows) -> Rows:
        return {
            "state": self._normalizer.unnormalize_state(arrays["state"]).astype(np.float32),
            "action_chunk": self._commands(arrays).astype(np.float32),
        }

    def _commands(self, arrays: Rows) -> NDArray[np.float64]:
        return self._normalizer.unnormalize_action(
            arrays["action_chunk"],
            state=self._normalizer.unnormalize_state(arrays["state"]),
            previous_action=arrays.get("previous_action"),
        )

    def _padded(self, rows: Rows, to: Padding) -> Rows:
        count = len(rows["state"])
        rows |= {
            "dataset": objects([self.version.manifest.name] * count),
            "state": _widened(rows["state"], to.state_dim),
            "state_mask": np.arange(to.state_dim) < rows["state_dim"][:, None],
            "action_chunk": _widened(rows["action_chunk"], to.action_dim),
            "action_mask": np.arange(to.action_dim) < rows["action_dim"][:, None],
        }
        if to.previous_action:
            rows.setdefault("previous_action", np.zeros((count, 0)))
        for name in rows.keys() & {"previous_action", "past_actions"}:
            rows[name] = _widened(rows[name], to.action_dim)
        for key, column in to.columns.items():
            rows[mask_of(key)] = np.full(count, key in rows)
            blank = column.blank(count)
            rows[key] = rows.get(key, blank).astype(blank.dtype)
        return rows


def read_mixed(
    readers: Sequence[Reader],
    datasets: Ints,
    numbers: Ints,
    draw_seed: object,
    piece_size: int,
    by_index: bool = False,
) -> Iterator[Rows]:
    """Returns an iterator over chunks of the requested samples from several datasets.

    `datasets` says which reader has each sample. `numbers` are positions in the shards, or with
    `by_index` indices by episode and step. Video shards are read at once, and JPEG shards only as
    each chunk is taken.
    """
    fetched = []
    for at in np.unique(datasets).tolist():
        turns = np.flatnonzero(datasets == at)
        fetched.append((turns, readers[at].fetch(numbers[turns], by_index, turns, draw_seed)))

    def piece_at(start: int) -> Rows:
        parts, stop = list[Rows](), start + piece_size
        for turns, read in fetched:
            own = slice(*np.searchsorted(turns, [start, stop]))
            if own.start < own.stop:
                parts.append(read(own))
        if len(parts) == 1:
            return parts[0]
        return rows_of(_joined(parts), np.argsort(np.argsort(datasets[start:stop], kind="stable")))

    return map(piece_at, range(0, len(numbers), piece_size))


def count_of(rows: Rows) -> int:
    return len(rows["__key__"])


def rows_of(rows: Rows, chosen: slice | Ints) -> Rows:
    return {name: values[chosen] for name, values in rows.items()}


def in_batches(pieces: Iterable[Rows], size: int) -> Iterator[Rows]:
    """Regroups chunks of training samples into batches of `size`. Only the last can be short."""
    rest = None
    for piece in pieces:
        rest = _joined([rest, piece]) if rest else piece
        whole = count_of(rest) - count_of(rest) % size
        for start in range(0, whole, size):
            yield rows_of(rest, slice(start, start + size))
        rest = rows_of(rest, slice(whole, None)) if whole < count_of(rest) else None
    if rest:
        yield rest


def _joined(parts: Sequence[Rows]) -> Rows:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _in_slots(images: NDArray[Any], cameras: Sequence[int | None]) -> NDArray[Any]:
    """Reorders the camera axis of encoded images as `cameras` lists, with None for absent ones."""
    slots = np.full((*images.shape[:-1], len(cameras)), None)
    for slot, camera in enumerate(cameras):
        if camera is not None:
            slots[..., slot] = images[..., camera]
    return slots


def _with_mask(images: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    return images, images.astype(bool)


def _widened(values: NDArray[Any], width: int) -> NDArray[np.float32]:
    wide = np.zeros((*values.shape[:-1], width), np.float32)
    wide[..., : values.shape[-1]] = values
    return wide
