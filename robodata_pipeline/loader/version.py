"""Defines what the loader needs of a published version, whichever format its shards have."""

import hashlib
import io
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.format.manifest import EPISODES, Manifest
from robodata_pipeline.loader.timeline import Timeline, View, interval_of
from robodata_pipeline.storage.folder import Folder, Span

if TYPE_CHECKING:
    from robodata_pipeline.loader.h264 import VideoFrame

_BYTES_PARSED_AT_ONCE = 1 << 17

# Fields of N samples, each [N, ...]. Text and encoded images are arrays of objects.
Rows = dict[str, NDArray[Any]]


class Encoded(NamedTuple):
    """A compressed image from a shard, with its sample's position for reporting any damage."""

    content: "bytes | VideoFrame"
    version: "Version"
    place: int


class Request(NamedTuple):
    """A request for training samples from one dataset, with the steps and chunk length wanted."""

    numbers: Ints  # their places in the stored order, or their indices in a `Timeline`
    by_index: bool
    turns: Ints  # when each one is due, counted in samples of all of a mixture's datasets
    view: View
    chunk: int


class Stored(NamedTuple):
    """The normalised values and encoded images of N samples, read from JPEG or video shards."""

    values: Rows  # those of meta.npz, `__key__`, `task` and the columns of text
    images: NDArray[Any]  # [N, steps of the view, cameras] of Encoded, or None where absent
    depth: NDArray[Any]  # likewise
    # With `frames`, the arrays of each frame's own sample, as [N * frames, ...] with a chunk of 1.
    frame_values: Rows
    frames_is_pad: NDArray[np.bool_]


class Version(ABC):
    """Reads and checks the training samples of one split of a published dataset version."""

    video_bytes_per_step = 0.0  # of all cameras together, on average

    def __init__(self, folder: Folder, manifest: Manifest, split: str) -> None:
        """Opens the published dataset version in `folder`, and checks its shards' sizes."""
        self.folder, self.manifest, self.split = folder, manifest, split
        side = manifest if split == "train" else manifest.validation
        self._shards, self.samples = side.shards, side.samples
        stored = folder.files()
        for name in self._shards:
            if name not in stored or stored[name].size != manifest.shard_info[name].size:
                raise self.damaged(name, "is truncated" if name in stored else "is missing")
        self._firsts = np.cumsum([0, *(manifest.shard_info[name].samples for name in self._shards)])

    @property
    def bytes_per_sample(self) -> float:
        """Returns how many bytes of a dataset version's shards there are for each sample."""
        shards = self.manifest.shard_info.values()
        return sum(shard.size for shard in shards) / sum(shard.samples for shard in shards)

    @abstractmethod
    def fetch(self, request: Request) -> Callable[[slice], Stored]:
        """Returns a function that reads the requested training samples, one `slice` at a time.

        Each sample may be read only once.
        """

    @abstractmethod
    def groups_of(self, places: Ints) -> Ints:
        """Returns a group number for each sample, the same for samples that are read together."""

    @cached_property
    def timeline(self) -> Timeline:
        """Returns the index that finds a dataset's samples by episode and step.

        It is made on first use, since that takes a list of all episodes.
        """
        return Timeline(self.episodes(), self.split)

    def episodes(self) -> Iterator[dict[str, Any]]:
        """Yields the records of both splits' episodes from a version's episodes.jsonl."""
        content = io.BytesIO(self.file(EPISODES))
        # Parsing many lines at once halves the time.
        while lines := content.readlines(_BYTES_PARSED_AT_ONCE):
            yield from json.loads(b"[" + b",".join(lines) + b"]")

    def file(self, name: str) -> bytes:
        """Reads a file that lies beside the shards, such as stats.json, and checks its checksum."""
        try:
            content, info = self.folder.read(name), self.manifest.file_info[name]
        except FileNotFoundError:
            raise self.damaged(name, "is missing") from None
        if hashlib.sha256(content).hexdigest() != info.sha256:
            is_short = len(content) < info.size
            raise self.damaged(name, "is truncated" if is_short else "fails its checksum")
        return content

    def read_spans(self, spans: Sequence[Span]) -> Iterator[bytes]:
        """Yields the content of byte ranges of the shards, and raises if one is cut or missing."""
        try:
            for span, content in zip(spans, self.folder.read_spans(spans), strict=True):
                if len(content) != span.size:
                    raise self.damaged(span.name, "is truncated")
                yield content
        except FileNotFoundError:
            raise self.damaged("", "lost a shard while it was being read") from None

    def damaged_sample(self, place: int, cause: object) -> RobodataError:
        shard = self._shards[interval_of(self._firsts, np.array(place))]
        return self.damaged(shard, f"holds a damaged sample ({cause})")

    def damaged(self, file: str, fault: str) -> RobodataError:
        name = self.manifest.name
        return RobodataError(
            f"{name}: {self.folder / file} {fault}. Copy it again, or run "
            f"`robodata verify {name}` and then `robodata build {name}`."
        )


def objects(values: Sequence[object]) -> NDArray[Any]:
    """Returns a list as a flat NumPy array of objects, even if its items are tuples."""
    return np.fromiter(values, object, len(values))
