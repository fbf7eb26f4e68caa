"""Turns stored samples into their fields, with the images still encoded.

Many samples are worked on at once, since NumPy's cost for each call would outweigh a small image's.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.columns import Column
from robodata_pipeline.core.hashing import seeded_fraction
from robodata_pipeline.format.lineup import SampleLayout
from robodata_pipeline.format.mixture import mask_of
from robodata_pipeline.loader.slicing import Slice
from robodata_pipeline.loader.threads import map_reads
from robodata_pipeline.loader.timeline import View
from robodata_pipeline.loader.version import Request, Rows, Stored, Version, objects
from robodata_pipeline.normalize import Normalizer

JPEGS, GOAL_JPEGS, PNGS = "jpegs", "goal_jpegs", "pngs"


@dataclass(frozen=True)
class Padding:
    """The fields that a mixture's samples get even if their dataset lacks them, for batching."""

    previous_action: int  # its width, or 0 if none of the datasets has that field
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
        self, version: Version, layout: SampleLayout | None, fields: Fields, chosen: Slice | None
    ) -> None:
        """Sets up the reading of samples with these `fields` from one published dataset.

        `layout` says where its dimensions and cameras go, if it is in a mixture. With `chosen`,
        only that slice of the dataset is read.
        """
        self.version, self._fields, self.chosen = version, fields, chosen
        self.samples = (chosen or version).samples
        maps = len(version.manifest.depth)
        self._layout = layout
        self._cameras = layout.cameras if layout else range(len(version.manifest.cameras))
        self._depth = [at if at < maps else None for at in range(fields.depth)]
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
        if self._layout and fields.padding:
            return self._lined_up(rows, self._layout, fields.padding)
        return rows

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

    def _lined_up(self, rows: Rows, layout: SampleLayout, to: Padding) -> Rows:
        """Gives one dataset's samples the dimensions, masks and columns that a mixture's have."""
        count = len(rows["state"])
        rows |= {
            "dataset": objects([self.version.manifest.name] * count),
            "state": layout.state.to_mixture(rows["state"]),
            "state_mask": layout.state.mask[None].repeat(count, axis=0),
            "action_chunk": layout.action.to_mixture(rows["action_chunk"]),
            "action_mask": layout.action.mask[None].repeat(count, axis=0),
        }
        if "past_actions" in rows:
            rows["past_actions"] = layout.action.to_mixture(rows["past_actions"])
        if to.previous_action:
            # It stays in the robot's own order, in which its normalizer takes it.
            previous = np.zeros((count, to.previous_action), np.float32)
            previous[:, : layout.action.own_width] = rows.get("previous_action", 0)
            rows["previous_action"] = previous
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
    storage = readers[0].version.folder

    def fetch(dataset: int) -> tuple[Ints, Callable[[slice], Rows]]:
        turns = np.flatnonzero(datasets == dataset)
        return turns, readers[dataset].fetch(numbers[turns], by_index, turns, draw_seed)

    fetched = map_reads(fetch, np.unique(datasets).tolist(), storage)

    def piece_at(start: int) -> Rows:
        stop, reads = start + piece_size, []
        for turns, read in fetched:
            first, last = turns.searchsorted([start, stop]).tolist()
            if first < last:
                reads.append(partial(read, slice(first, last)))
        parts = map_reads(lambda read: read(), reads, storage)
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
