"""Turns stored samples into their fields, with the images still encoded.

Many samples are worked on at once, since NumPy's cost for each call would outweigh a small image's.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.columns import Column
from robodata_pipeline.format.mixture import mask_of
from robodata_pipeline.format.sample import TASK, TEXTS, depth_member, image_member
from robodata_pipeline.loader.timeline import SampleTimeline
from robodata_pipeline.loader.version import StoredSample, Version
from robodata_pipeline.normalize import Normalizer

# Fields of N samples, each [N, ...]. Text and encoded images are arrays of objects.
Rows = dict[str, NDArray[Any]]
JPEGS, PNGS = "jpegs", "pngs"


class Encoded(NamedTuple):
    """A JPEG or PNG, with the sample that it is from in case it proves damaged."""

    content: bytes
    version: Version
    place: int


@dataclass(frozen=True)
class Padding:
    """The sizes and columns that all samples of a mixture are padded to, so that they batch."""

    chunk: int
    state_dim: int
    action_dim: int
    previous_action: bool  # whether any of its datasets has that field
    columns: Mapping[str, Column]  # of all its datasets together


@dataclass(frozen=True)
class Fields:
    """The options that decide which fields every sample of an opened dataset has."""

    history: int | None
    normalized: bool
    depth: int  # how many maps
    padding: Padding | None


class Reader:
    """Reads a published dataset's samples into arrays of fields, with the images still encoded."""

    def __init__(self, version: Version, cameras: Sequence[int | None], fields: Fields) -> None:
        """Sets up the reading of samples with these `fields` from one published dataset.

        `cameras` says, for each image of a sample in order, which of the dataset's cameras supplies
        it. None leaves that image absent, as for a dataset with fewer cameras than others in its
        mixture.
        """
        self.version, self._fields = version, fields
        self._cameras = ["" if camera is None else image_member(camera) for camera in cameras]
        self._depth = list(map(depth_member, range(fields.depth)))
        self._normalizer = Normalizer(version.manifest.normalization)
        self._timeline = SampleTimeline(version) if fields.history else None
        self._texts = [key for key, column in version.manifest.columns.items() if column.is_text]

    @property
    def timeline(self) -> SampleTimeline:
        """Returns the index that finds a dataset's samples by episode and step.

        It is made on first use, since that takes a list of all episodes.
        """
        self._timeline = self._timeline or SampleTimeline(self.version)
        return self._timeline

    def at_places(self, places: Ints) -> Rows:
        """Reads training samples by their positions in the shards, which are in shuffled order."""
        return self._rows(self.version.read(places))

    def at_indices(self, indices: Ints) -> Rows:
        """Reads training samples by their indices when sorted by episode and then by step."""
        return self._rows(self.timeline.read(indices))

    def _rows(self, samples: list[StoredSample]) -> Rows:
        history, rows = self._fields.history, self.version.arrays(samples)
        shape = (len(samples), history) if history else (len(samples),)
        observed, past = samples, {}
        if history:
            histories, existing = self.timeline.with_earlier(samples, history - 1)
            observed = [sample for steps in histories for sample in steps]
            past = self._past(observed, history)
            past["history_is_pad"] = np.arange(history)[::-1] > existing[:, None]
        if not self._fields.normalized:
            rows |= self._in_units(rows)
        rows |= past
        rows[JPEGS], rows["image_mask"] = self._encoded(observed, self._cameras, shape)
        if self._depth:
            rows[PNGS], rows["depth_mask"] = self._encoded(observed, self._depth, shape)
        rows["__key__"] = _objects([sample.key for sample in samples])
        rows["task"] = _objects(list(map(self._task, samples)))
        if self._texts:
            texts = [json.loads(sample.members[TEXTS]) for sample in samples]
            rows |= {key: np.array([text[key] for text in texts], object) for key in self._texts}
        return self._padded(rows, self._fields.padding) if self._fields.padding else rows

    def _task(self, sample: StoredSample) -> str:
        try:
            return str(sample.members[TASK], "utf-8")
        except (KeyError, ValueError) as error:
            raise self.version.damaged_sample(sample.place, error) from None

    def _encoded(
        self, samples: list[StoredSample], suffixes: list[str], shape: tuple[int, ...]
    ) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Returns samples' encoded images by suffix, None where absent, and a presence mask."""
        images = [
            Encoded(content, self.version, place) if (content := members.get(suffix)) else None
            for _, members, place in samples
            for suffix in suffixes
        ]
        values = _objects(images).reshape(*shape, len(suffixes))
        return values, values.astype(bool)

    def _past(self, observed: list[StoredSample], history: int) -> Rows:
        """Returns the `state` history and the `past_actions` of some training samples.

        `observed` holds `history` consecutive steps for each sample, oldest first.
        """
        arrays = self.version.arrays(observed)
        arrays["action_chunk"] = arrays["action_chunk"][:, :1]
        is_relative = self.version.manifest.normalization.action_form.kind == "relative"
        steps = arrays if self._fields.normalized else self._in_units(arrays)
        count = len(observed) // history
        state = steps["state"].reshape(count, history, -1)
        actions = steps["action_chunk"].reshape(count, history, -1)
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
            "dataset": _objects([self.version.manifest.name] * count),
            "state": _widened(rows["state"], to.state_dim),
            "state_mask": np.arange(to.state_dim) < rows["state_dim"][:, None],
            "action_chunk": _widened(rows["action_chunk"][:, : to.chunk], to.action_dim),
            "action_mask": np.arange(to.action_dim) < rows["action_dim"][:, None],
            "action_is_pad": rows["action_is_pad"][:, : to.chunk],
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
    readers: Sequence[Reader], datasets: Ints, numbers: Ints, by_index: bool = False
) -> Rows:
    """Reads a mixture's samples, each from its own dataset, by stored position or by index."""
    read = Reader.at_indices if by_index else Reader.at_places
    parts = [read(readers[at], numbers[datasets == at]) for at in np.unique(datasets).tolist()]
    if len(parts) == 1:
        return parts[0]
    return rows_of(_joined(parts), np.argsort(np.argsort(datasets, kind="stable")))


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


def _objects(values: Sequence[object]) -> NDArray[Any]:
    return np.fromiter(values, object, len(values))


def _widened(values: NDArray[Any], width: int) -> NDArray[np.float32]:
    wide = np.zeros((*values.shape[:-1], width), np.float32)
    wide[..., : values.shape[-1]] = values
    return wide
