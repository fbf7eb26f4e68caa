"""Random access to the samples of one split of one version."""

import hashlib
import zipfile
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.source import Ints
from robodata_pipeline.format.manifest import CHECKSUM_TYPE, CHECKSUMS, INDEX, INDEX_TYPE, Manifest
from robodata_pipeline.format.members import split_members
from robodata_pipeline.format.npz import NpzLayout
from robodata_pipeline.format.sample import META
from robodata_pipeline.storage.folder import Folder, Span


class Stored(NamedTuple):
    """A sample as it lies in its shard."""

    key: str
    members: dict[str, memoryview]  # by suffix
    place: int  # its number in the split's stored order, shard after shard


class Version:
    def __init__(self, folder: Folder, manifest: Manifest, split: str) -> None:
        """`manifest` is the one inside `folder`."""
        if not manifest.shards:
            raise RobodataError(f"{folder} has no shards. Build it without `shards: false`.")
        self.folder, self.manifest, self.split = folder, manifest, split
        side = manifest if split == "train" else manifest.validation
        self._shards, self.samples = side.shards, side.samples
        stored, listed = folder.files(), manifest.all_files
        has_checksums = CHECKSUMS in listed
        for name in (*self._shards, INDEX, *[CHECKSUMS] * has_checksums):
            if name not in stored or stored[name].size != listed[name].size:
                raise self.damaged(name, "is truncated" if name in stored else "is missing")
        # Where each sample would start, and the last end, if all lay in one file.
        self._bounds = np.zeros(self.samples + 1, np.int64)
        np.cumsum(self._by_sample(INDEX, INDEX_TYPE), dtype=np.int64, out=self._bounds[1:])
        self._checksums = self._by_sample(CHECKSUMS, CHECKSUM_TYPE) if has_checksums else None
        self._firsts = np.cumsum([0, *(manifest.shard_info[name].samples for name in self._shards)])
        self._layout: NpzLayout | None = None

    def file(self, name: str) -> bytes:
        """One of those beside the shards."""
        try:
            content = self.folder.read(name)
        except FileNotFoundError:
            raise self.damaged(name, "is missing") from None
        if hashlib.sha256(content).hexdigest() != self.manifest.file_info[name].sha256:
            raise self.damaged(name, "fails its checksum")
        return content

    def _by_sample(self, name: str, dtype: str) -> NDArray[Any]:
        """This split's part of a file that holds one number for each sample."""
        first = 0 if self.split == "train" else self.manifest.samples
        return np.frombuffer(self.file(name), dtype)[first : first + self.samples]

    def read(self, places: Ints) -> list[Stored]:
        shards = np.searchsorted(self._firsts, places, side="right") - 1
        starts = self._bounds[places]
        offsets, sizes = (
            starts - self._bounds[self._firsts[shards]],
            self._bounds[places + 1] - starts,
        )
        names = [self._shards[shard] for shard in shards.tolist()]
        spans = list(map(Span, names, offsets.tolist(), sizes.tolist()))
        checksums = (
            [None] * len(spans) if self._checksums is None else self._checksums[places].tolist()
        )
        try:
            contents = list(self.folder.read_spans(spans))
        except FileNotFoundError:
            raise self.damaged("", "lost a shard while it was being read") from None
        return list(map(self._opened, places.tolist(), spans, contents, checksums))

    def _opened(self, place: int, span: Span, content: bytes, checksum: int | None) -> Stored:
        if len(content) != span.size:
            raise self.damaged(span.name, "is truncated")
        try:
            if checksum is not None and xxh3_64_intdigest(content) != checksum:
                raise ValueError(f"the one at byte {span.offset:,} fails its checksum")
            key, members = split_members(content)
            self._layout = self._layout or NpzLayout(members[META])
            if checksum is None:
                self._layout.check(members[META])
        except (ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
            raise self.damaged_sample(place, error) from None
        return Stored(key, members, place)

    def arrays(self, samples: Sequence[Stored]) -> dict[str, NDArray[Any]]:
        """Those of meta.npz, [N, ...], for at least one sample that `read` gave."""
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
