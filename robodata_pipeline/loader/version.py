"""Reads the samples of one split of a published version, in any order."""

import hashlib
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.format.manifest import CHECKSUM_TYPE, CHECKSUMS, INDEX, INDEX_TYPE, Manifest
from robodata_pipeline.format.members import split_members
from robodata_pipeline.format.npz import NpzLayout
from robodata_pipeline.format.sample import META
from robodata_pipeline.storage.folder import Folder, Span

_MOST_IN_A_READ = 128  # the system cuts a read short at 2 GB


class StoredSample(NamedTuple):
    """A sample as it lies in its shard."""

    key: str
    members: dict[str, bytes]  # by suffix
    place: int  # its number in the split's stored order, shard after shard


class Version:
    """Reads and checks the stored samples of one split of a published dataset version."""

    def __init__(self, folder: Folder, manifest: Manifest, split: str) -> None:
        """Opens the published dataset version in `folder`, and checks its shards' sizes."""
        if not manifest.shards:
            raise RobodataError(f"{folder} has no shards. Build it without `shards: false`.")
        self.folder, self.manifest, self.split = folder, manifest, split
        side = manifest if split == "train" else manifest.validation
        self._shards, self.samples = side.shards, side.samples
        stored, listed = folder.files(), manifest.all_files
        has_checksums = CHECKSUMS in listed
        lists = [INDEX, CHECKSUMS] if has_checksums else [INDEX]
        for name in (*self._shards, *lists):
            if name not in stored or stored[name].size != listed[name].size:
                raise self.damaged(name, "is truncated" if name in stored else "is missing")
        # Where each sample would start, and the last end, if all lay in one file.
        self._bounds = np.zeros(self.samples + 1, np.int64)
        np.cumsum(self._by_sample(INDEX, INDEX_TYPE), dtype=np.int64, out=self._bounds[1:])
        self._checksums = self._by_sample(CHECKSUMS, CHECKSUM_TYPE) if has_checksums else None
        self._firsts = np.cumsum([0, *(manifest.shard_info[name].samples for name in self._shards)])
        self._layout: NpzLayout | None = None

    def file(self, name: str) -> bytes:
        """Reads a file that lies beside the shards, such as stats.json, and checks its checksum."""
        try:
            content = self.folder.read(name)
        except FileNotFoundError:
            raise self.damaged(name, "is missing") from None
        if hashlib.sha256(content).hexdigest() != self.manifest.file_info[name].sha256:
            raise self.damaged(name, "fails its checksum")
        return content

    def _by_sample(self, name: str, dtype: str) -> NDArray[Any]:
        """Reads this split's part of a file with one number per sample, such as index.bin."""
        first = 0 if self.split == "train" else self.manifest.samples
        return np.frombuffer(self.file(name), dtype)[first : first + self.samples]

    def read(self, places: Ints) -> list[StoredSample]:
        """Reads the training samples at these positions in the shards' stored order.

        Neighbours in a shard take one read, in whatever order they are asked for.
        """
        unique, order = np.unique(places, return_inverse=True)
        shards = np.searchsorted(self._firsts, unique, side="right") - 1
        is_first = np.diff(unique, prepend=-2) != 1
        is_first |= (unique == self._firsts[shards]) | (unique % _MOST_IN_A_READ == 0)
        firsts, shards = unique[is_first], shards[is_first]
        stops = unique[np.roll(is_first, -1)] + 1
        offsets = self._bounds[firsts] - self._bounds[self._firsts[shards]]
        sizes = self._bounds[stops] - self._bounds[firsts]
        names = [self._shards[shard] for shard in shards.tolist()]
        spans = list(map(Span, names, offsets.tolist(), sizes.tolist()))
        runs, samples = map(range, firsts.tolist(), stops.tolist()), list[StoredSample]()
        try:
            for run, span, content in zip(runs, spans, self.folder.read_spans(spans), strict=True):
                samples += self._opened(run, span, content)
        except FileNotFoundError:
            raise self.damaged("", "lost a shard while it was being read") from None
        return [samples[at] for at in order.tolist()]

    def _opened(self, places: range, span: Span, content: bytes) -> Iterator[StoredSample]:
        if len(content) != span.size:
            raise self.damaged(span.name, "is truncated")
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
            yield StoredSample(key, members, place)

    def arrays(self, samples: Sequence[StoredSample]) -> dict[str, NDArray[Any]]:
        """Returns the arrays in the meta.npz of one or more samples, each stacked to [N, ...]."""
        assert self._layout
        return self._layout.read([sample.members[META] for sample in samples])

    def damaged_sample(self, place: int, cause: object) -> RobodataError:
        shard = self._shards[np.searchsorted(self._firsts, place, side="right") - 1]
        return self.damaged(shard, f"holds a damaged sample ({cause})")

    def damaged(self, file: str, fault: str) -> RobodataError:
        name = self.manifest.name
        return RobodataError(
            f"{name}: {self.folder / file} {fault}. Copy it again, or run "
            f"`robodata verify {name}` and then `robodata build {name}`."
        )
