"""Random access to the samples of one split of one version."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.source import Ints
from robodata_pipeline.format.manifest import CHECKSUM_TYPE, CHECKSUMS, INDEX, INDEX_TYPE, Manifest
from robodata_pipeline.storage.folder import Folder, Span


class Version:
    def __init__(self, folder: Folder, manifest: Manifest, split: str) -> None:
        """`manifest` is the one inside `folder`."""
        if not manifest.shards:
            raise RobodataError(f"{folder} has no shards. Build it without `shards: false`.")
        self.folder, self.manifest = folder, manifest
        side = manifest if split == "train" else manifest.validation
        self._shards, self.samples = side.shards, side.samples
        stored, listed = folder.files(), manifest.all_files
        has_checksums = CHECKSUMS in listed
        for name in (*self._shards, INDEX, *[CHECKSUMS] * has_checksums):
            if name not in stored or stored[name].size != listed[name].size:
                raise self.damaged(name, "is truncated" if name in stored else "is missing")
        first = 0 if split == "train" else manifest.samples
        self._sizes = self._by_sample(INDEX, INDEX_TYPE, first)
        self._checksums = (
            self._by_sample(CHECKSUMS, CHECKSUM_TYPE, first) if has_checksums else None
        )
        self._firsts = np.cumsum([0, *(manifest.shard_info[name].samples for name in self._shards)])

    def _by_sample(self, name: str, dtype: str, first: int) -> NDArray[Any]:
        """This split's part of a file that holds one number for each sample."""
        content = self.folder.read(name)
        if hashlib.sha256(content).hexdigest() != self.manifest.file_info[name].sha256:
            raise self.damaged(name, "fails its checksum")
        return np.frombuffer(content, dtype)[first : first + self.samples]

    def read(self, samples: Ints) -> Iterator[tuple[str, bytes]]:
        """Each sample's shard, and its bytes there."""
        shards = np.searchsorted(self._firsts, samples, side="right") - 1
        sizes, offsets = self._sizes[samples], np.empty(len(samples), np.int64)
        for shard in np.unique(shards):
            first, wanted = self._firsts[shard], shards == shard
            ends = np.cumsum(self._sizes[first : samples[wanted].max() + 1], dtype=np.int64)
            offsets[wanted] = ends[samples[wanted] - first] - sizes[wanted]
        names = [self._shards[shard] for shard in shards]
        spans = list(map(Span, names, offsets.tolist(), sizes.tolist()))
        checksums = [] if self._checksums is None else self._checksums[samples].tolist()
        try:
            contents = self.folder.read_spans(spans)
            for at, (span, content) in enumerate(zip(spans, contents, strict=True)):
                if len(content) != span.size:
                    raise self.damaged(span.name, "is truncated")
                if checksums and xxh3_64_intdigest(content) != checksums[at]:
                    fault = f"the one at byte {span.offset:,} fails its checksum"
                    raise self.damaged(span.name, f"holds a damaged sample ({fault})")
                yield span.name, content
        except FileNotFoundError:
            raise self.damaged("", "lost a shard while it was being read") from None

    def damaged(self, file: str, fault: str) -> RobodataError:
        name = self.manifest.name
        return RobodataError(
            f"{name}: {self.folder / file} {fault}. Copy it again, or run "
            f"`robodata verify {name}` and then `robodata build {name}`."
        )
