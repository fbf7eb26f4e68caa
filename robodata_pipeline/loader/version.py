"""Random access to the samples of one split of one version."""

import hashlib
from collections.abc import Iterator

import numpy as np

from robodata_pipeline.episode import Ints
from robodata_pipeline.errors import RobodataError
from robodata_pipeline.folders.folder import Folder, Span
from robodata_pipeline.manifest import INDEX, INDEX_TYPE, Manifest


class Version:
    def __init__(self, folder: Folder, manifest: Manifest, split: str) -> None:
        """`manifest` is the one inside `folder`."""
        self.folder, self.manifest = folder, manifest
        side = manifest if split == "train" else manifest.validation
        self._shards, self.samples = side.shards, side.samples
        stored, listed = folder.files(), manifest.all_files
        for name in (*self._shards, INDEX):
            if name not in stored or stored[name].size != listed[name].size:
                raise self.damaged(name, "is truncated" if name in stored else "is missing")
        index = folder.read(INDEX)
        if hashlib.sha256(index).hexdigest() != manifest.file_info[INDEX].sha256:
            raise self.damaged(INDEX, "fails its checksum")
        first = 0 if split == "train" else manifest.samples
        self._sizes = np.frombuffer(index, INDEX_TYPE)[first : first + self.samples]
        self._firsts = np.cumsum([0, *(manifest.shard_info[name].samples for name in self._shards)])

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
        try:
            for span, content in zip(spans, self.folder.read_spans(spans), strict=True):
                if len(content) != span.size:
                    raise self.damaged(span.name, "is truncated")
                yield span.name, content
        except FileNotFoundError:
            raise self.damaged("", "lost a shard while it was being read") from None

    def damaged(self, file: str, fault: str) -> RobodataError:
        name = self.manifest.name
        return RobodataError(
            f"{name}: {self.folder / file} {fault}. Copy it again, or run "
            f"`robodata verify {name}` and then `robodata build {name}`."
        )
