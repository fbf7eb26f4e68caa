"""Reads training samples from format 1, in which each holds its own JPEGs and normalised values.

Packing lays the samples out in *rows*, one episode after another, and shuffles the rows into their
*places*. That shuffle can be undone from the manifest, so no table of it is stored.
"""

import json
import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.format.manifest import (
    CHECKSUM_TYPE,
    CHECKSUMS,
    EPISODES,
    INDEX,
    INDEX_TYPE,
    Manifest,
)
from robodata_pipeline.format.members import split_members
from robodata_pipeline.format.npz import NpzLayout
from robodata_pipeline.format.sample import META, TASK, TEXTS, episode_and_step, frame_members
from robodata_pipeline.format.shuffle import GroupShuffle
from robodata_pipeline.loader.order import FINE
from robodata_pipeline.loader.timeline import interval_of
from robodata_pipeline.loader.version import (
    Encoded,
    Request,
    Rows,
    Stored,
    Version,
    objects,
)
from robodata_pipeline.storage.folder import Folder, Span

_MOST_IN_A_READ = 128  # the system cuts a read short at 2 GB
_KEYS_AT_ONCE = 512


class _Sample(NamedTuple):
    """A training sample as it lies in its shard."""

    key: str
    members: dict[str, bytes]  # by suffix
    place: int  # its number in the split's stored order, shard after shard


class JpegVersion(Version):
    """Reads and checks the training samples in one split of a dataset's JPEG shards."""

    def __init__(self, folder: Folder, manifest: Manifest, split: str) -> None:
        super().__init__(folder, manifest, split)
        # Where each sample would start, and the last end, if all lay in one file.
        self._bounds = np.zeros(self.samples + 1, np.int64)
        np.cumsum(self._by_sample(INDEX, INDEX_TYPE), dtype=np.int64, out=self._bounds[1:])
        has_checksums = CHECKSUMS in manifest.file_info
        self._checksums = self._by_sample(CHECKSUMS, CHECKSUM_TYPE) if has_checksums else None
        self._layout: NpzLayout | None = None

    def _by_sample(self, name: str, dtype: str) -> NDArray[Any]:
        """Reads this split's part of a file with one number per sample, such as index.bin."""
        first = 0 if self.split == "train" else self.manifest.samples
        return np.frombuffer(self.file(name), dtype)[first : first + self.samples]

    def groups_of(self, places: Ints) -> Ints:
        return places // FINE.run

    def fetch(self, request: Request) -> Callable[[slice], Stored]:
        # JPEGs are large, so none is read before its slice is due.
        return lambda piece: self._stored(request.numbers[piece], request)

    def _stored(self, numbers: Ints, request: Request) -> Stored:
        view, cameras = request.view, len(self.manifest.cameras)
        samples = self._at_indices(numbers) if request.by_index else self._at_places(numbers)
        shown, is_pad, frame_values = samples, np.zeros((len(samples), 1), bool), {}
        if view.frames or view.goal:
            own = self._indices_of(samples)
            indices, is_pad = self.timeline.shown_by(own, view)
            shown = self._of_same_episodes(samples, own, indices)
        if view.frames:
            frames = objects(shown).reshape(len(samples), -1)[:, : len(view.frames)]
            frame_values = self._arrays(frames.ravel().tolist(), chunk=1)
        suffixes = frame_members(cameras, len(self.manifest.depth))
        encoded = [
            Encoded(content, self, place) if (content := members.get(suffix)) else None
            for _, members, place in shown
            for suffix in suffixes
        ]
        images = objects(encoded).reshape(len(samples), view.steps, len(suffixes))
        values = self._arrays(samples, request.chunk) | self._texts(samples)
        return Stored(values, images[..., :cameras], images[..., cameras:], frame_values, is_pad)

    def _arrays(self, samples: Sequence[_Sample], chunk: int) -> Rows:
        """Stacks the arrays of N samples' meta.npz, and cuts action chunks to `chunk` steps."""
        assert self._layout
        arrays = self._layout.read([sample.members[META] for sample in samples])
        return arrays | {key: arrays[key][:, :chunk] for key in ("action_chunk", "action_is_pad")}

    def _texts(self, samples: Sequence[_Sample]) -> Rows:
        """Returns training samples' keys, instructions and text columns, as object arrays."""
        keys = [key for key, column in self.manifest.columns.items() if column.is_text]
        texts = [json.loads(sample.members[TEXTS]) for sample in samples] if keys else []
        return {
            "__key__": objects([sample.key for sample in samples]),
            "task": objects(list(map(self._task, samples))),
            **{key: np.array([text[key] for text in texts], object) for key in keys},
        }

    def _task(self, sample: _Sample) -> str:
        try:
            return str(sample.members[TASK], "utf-8")
        except (KeyError, ValueError) as error:
            raise self.damaged_sample(sample.place, error) from None

    def _at_places(self, places: Ints) -> list[_Sample]:
        """Reads the training samples at these positions in the shards' stored order.

        Neighbours in a shard take one read, in whatever order they are asked for.
        """
        unique, order = np.unique(places, return_inverse=True)
        shards = interval_of(self._firsts, unique)
        is_first = np.diff(unique, prepend=-2) != 1
        is_first |= (unique == self._firsts[shards]) | (unique % _MOST_IN_A_READ == 0)
        firsts, shards = unique[is_first], shards[is_first]
        stops = unique[np.roll(is_first, -1)] + 1
        offsets = self._bounds[firsts] - self._bounds[self._firsts[shards]]
        sizes = self._bounds[stops] - self._bounds[firsts]
        names = [self._shards[shard] for shard in shards.tolist()]
        spans = list(map(Span, names, offsets.tolist(), sizes.tolist()))
        runs, samples = map(range, firsts.tolist(), stops.tolist()), list[_Sample]()
        for run, span, content in zip(runs, spans, self.read_spans(spans), strict=True):
            samples += self._opened(run, span, content)
        return [samples[at] for at in order.tolist()]

    def _opened(self, places: range, span: Span, content: bytes) -> Iterator[_Sample]:
        view, bounds = memoryview(content), self._bounds[places.start : places.stop + 1].tolist()
        checksums = (
            [] if self._checksums is None else self._checksums[places.start : places.stop].tolist()
        )
        for at, place in enumerate(places):
            start, end = bounds[at] - bounds[0], bounds[at + 1] - bounds[0]
            try:
                if checksums and xxh3_64_intdigest(view[start:end]) != checksums[at]:
                    raise ValueError(f"the one at byte {span.offset + start:,} fails its checksum")
                key, members = split_members(content, start, end)
                self._layout = self._layout or NpzLayout(members[META])
                if not checksums:
                    self._layout.check(members[META])
            except (ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
                raise self.damaged_sample(place, error) from None
            yield _Sample(key, members, place)

    @cached_property
    def _shuffle(self) -> GroupShuffle:
        settings = self.manifest.settings
        sizes = self.manifest.shuffle_groups.get(self.split) or [self.samples]
        return GroupShuffle(sizes, settings["seed"] if settings["shuffle"] else None)

    @cached_property
    def _first_rows(self) -> Ints:
        # Episodes were packed in the source's order, which nearly always is that of their
        # numbers. `_at_indices` notices where it is not.
        return np.asarray(self.timeline.episode_bounds[:-1])

    def _at_indices(self, indices: Ints) -> list[_Sample]:
        """Reads the samples with these indices, which count in the order of episodes and time."""
        samples = self._at_rows(self._rows_of(indices))
        if not np.array_equal(self._indices_of(samples), indices):
            self._first_rows = self._find_first_rows()
            samples = self._checked(self._at_rows(self._rows_of(indices)), indices)
        return samples

    def _of_same_episodes(self, samples: list[_Sample], own: Ints, indices: Ints) -> list[_Sample]:
        """Returns the samples at other steps of N samples' episodes, as a flat list of N * K.

        `own` holds the N samples' indices, and `indices` [N, K] the wanted ones, such as their
        history.
        """
        offsets = indices - own[:, None]
        rows = self._shuffle.items_at(np.array([sample.place for sample in samples]))
        others = self._at_rows((rows[:, None] + offsets)[offsets != 0])
        shown = np.repeat(objects(samples)[:, None], indices.shape[1], axis=1)
        shown[offsets != 0] = objects(self._checked(others, indices[offsets != 0]))
        return list(shown.flat)

    def _at_rows(self, rows: Ints) -> list[_Sample]:
        return self._at_places(self._shuffle.places_of(rows)) if len(rows) else []

    def _rows_of(self, indices: Ints) -> Ints:
        bounds = self.timeline.episode_bounds
        episodes = interval_of(bounds, indices)
        return np.asarray(self._first_rows[episodes] + indices - bounds[episodes])

    def _indices_of(self, samples: Sequence[_Sample]) -> Ints:
        """Returns each sample's index in its split, from the episode and step in its key."""
        keys = np.array([episode_and_step(sample.key) for sample in samples], np.int64)
        return self.timeline.indices_of(*keys.reshape(-1, 2).T)

    def _checked(self, samples: list[_Sample], indices: Ints) -> list[_Sample]:
        if not np.array_equal(self._indices_of(samples), indices):
            raise self.damaged(EPISODES, "does not describe the shards")
        return samples

    def _find_first_rows(self) -> Ints:
        """Finds where each episode's samples start in the order that they had before shuffling.

        It reads only some samples: the step in one's key tells where its episode starts, and the
        episode's length then tells where the next one does.
        """
        bounds = self.timeline.episode_bounds
        first_rows, lengths = np.full(len(bounds) - 1, -1), np.diff(bounds)
        untried, tried = self._first_rows, np.array([self.samples])
        while len(rows := untried[:_KEYS_AT_ONCE]):
            indices = self._indices_of(self._at_rows(rows))
            episodes = interval_of(bounds, indices)
            first_rows[episodes] = rows - (indices - bounds[episodes])
            ends, tried = (first_rows + lengths)[first_rows >= 0], np.append(tried, rows)
            untried = np.setdiff1d(np.append(untried, ends), np.append(tried, first_rows))
        return first_rows
