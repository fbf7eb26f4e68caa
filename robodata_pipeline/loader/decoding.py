"""Decodes the images of stored samples, and gives them singly or in whole batches."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from robodata_pipeline.core.errors import BadEpisode, RobodataError
from robodata_pipeline.loader.memory import Recycler
from robodata_pipeline.loader.reading import GOAL_JPEGS, JPEGS, PNGS, count_of
from robodata_pipeline.loader.threads import thread_pool
from robodata_pipeline.loader.version import Encoded, Rows
from robodata_pipeline.media.depth import fit_depth, read_depth
from robodata_pipeline.media.geometry import Size
from robodata_pipeline.media.pixels import to_pixels

if TYPE_CHECKING:
    from robodata_pipeline.loader.h264 import VideoFrame

Sample = dict[str, Any]  # or a batch of them

# One keeps the threads busy while the trainer waits for the other.
_BATCHES_UNDER_WAY = 2


# How to decode, what, and where to. An absent image leaves zeros.
_DecodeJob = tuple[Callable[[Any, NDArray[Any]], None], Encoded | None, NDArray[Any]]


@dataclass(frozen=True)
class ImageDecoder:
    """Turns an array of encoded images, [..., cameras], into pixels."""

    sizes: Sequence[Size | None]  # for each camera. None keeps each image's own
    all_fit: bool = False  # whether every image is known to have its size already

    encoded_field, field = JPEGS, "images"
    dtype: ClassVar[str] = "u1"
    channels: ClassVar[tuple[int, ...]] = (3,)

    def prepare(
        self, encoded: NDArray[Any], empty: Callable[..., NDArray[Any]] = np.empty
    ) -> tuple[Any, list[_DecodeJob]]:
        """Allocates arrays for some images' pixels, and returns them with the jobs that fill them.

        All cameras share one array, unless their image sizes differ: then each has its own.
        """
        sizes: Sequence[Any] = self.sizes if all(self.sizes) else self._own_sizes(encoded)
        is_one = len(set(sizes)) <= 1
        parts = [encoded] if is_one else [encoded[..., at] for at in range(len(sizes))]
        arrays, jobs = [], list[_DecodeJob]()
        for part, size in zip(parts, sizes or [(0, 0)], strict=False):
            targets = empty((part.size, *size, *self.channels), self.dtype)
            jobs += zip(repeat(self._decode), part.flat, targets)
            arrays.append(targets.reshape(part.shape + targets.shape[1:]))
        return arrays[0] if is_one else arrays, jobs

    def _own_sizes(self, encoded: NDArray[Any]) -> list[Size]:
        sizes = []
        for camera, size in enumerate(self.sizes):
            images = filter(None, encoded[..., camera].flat)
            found = {size} if size else {_guarded(self._size_of, image) for image in images}
            if len(found) > 1:
                raise RobodataError("these images differ in size. Open them with an `image_size`.")
            sizes.append(found.pop() if found else None)
        # An absent image of unknown size takes that of another camera, so that the two stack.
        usual = next(filter(None, sizes), (1, 1))
        return [size or usual for size in sizes]

    def _size_of(self, content: "bytes | VideoFrame") -> Size:
        if not isinstance(content, bytes):
            return content.size()
        height, width, *_ = simplejpeg.decode_jpeg_header(content, strict=False)
        return height, width

    def _decode(self, content: "bytes | VideoFrame", target: NDArray[Any]) -> None:
        if not isinstance(content, bytes):
            pixels = content.pixels()
            fits = pixels.shape == target.shape
            target[:] = pixels if fits else to_pixels(pixels, (target.shape[0], target.shape[1]))
        elif self.all_fit or self._size_of(content) == target.shape[:2]:
            simplejpeg.decode_jpeg(content, buffer=target, strict=False)
        else:
            target[:] = to_pixels(content, (target.shape[0], target.shape[1]))


class GoalDecoder(ImageDecoder):
    """Turns the encoded images of training samples' goals, [..., cameras], into pixels."""

    encoded_field, field = GOAL_JPEGS, "goal_images"


class DepthDecoder(ImageDecoder):
    """Turns an array of depth PNGs, [..., cameras], into maps of 16-bit values."""

    encoded_field, field, dtype, channels = PNGS, "depth", "u2", ()

    def _size_of(self, content: Any) -> Size:
        height, width = read_depth(content).shape
        return height, width

    def _decode(self, content: Any, target: NDArray[Any]) -> None:
        target[:] = fit_depth(read_depth(content), (target.shape[0], target.shape[1]))


@dataclass(frozen=True)
class Decoder:
    """Decodes the images of training samples, and yields single samples or whole batches."""

    kinds: Sequence[ImageDecoder]  # those to decode. JPEGs that are not among them stay bytes

    def samples(self, rows: Rows) -> Iterator[Sample]:
        """Decodes training samples' images, and yields the samples, which share no arrays."""
        plain = self._plain(rows)
        for row in range(count_of(rows)):
            sample = {}
            for kind in self.kinds:
                sample[kind.field], jobs = kind.prepare(rows[kind.encoded_field][row])
                _run(jobs)
            for name, values in plain.items():
                value = values[row]
                sample[name] = value.copy() if isinstance(value, np.ndarray) else value
            yield sample

    def batches(self, batches: Iterable[Rows], threads: int, memory: Recycler) -> Iterator[Sample]:
        """Yields training batches in order, with their images decoded on a pool of threads.

        The threads share the work of one batch at a time, so that few batches are in memory.
        """
        started: deque[tuple[Sample, list[Future[None]]]] = deque()
        with thread_pool(threads) as pool:
            for rows in batches:
                started.append(self._start(rows, memory, pool, threads))
                if len(started) == _BATCHES_UNDER_WAY:
                    yield _finished(*started.popleft())
            while started:
                yield _finished(*started.popleft())

    def _start(
        self, rows: Rows, memory: Recycler, pool: Executor, threads: int
    ) -> tuple[Sample, list[Future[None]]]:
        batch, jobs = {}, []
        for kind in self.kinds:
            batch[kind.field], more = kind.prepare(rows[kind.encoded_field], memory.empty)
            jobs += more
        runs = iter(_runs(jobs, threads))
        futures = [pool.submit(_run, chain.from_iterable(runs)) for _ in jobs[:threads]]
        for name, values in self._plain(rows).items():
            batch[name] = values.copy() if isinstance(values, np.ndarray) else values
        return batch, futures

    def _plain(self, rows: Rows) -> dict[str, Any]:
        """Returns the fields of a training batch that need no decoding, with texts as lists."""
        decoded = {kind.encoded_field for kind in self.kinds}
        plain = {name: values for name, values in rows.items() if name not in decoded}
        for name in plain.keys() & {JPEGS, GOAL_JPEGS}:
            plain[name] = _as_bytes(plain[name])
        return {
            name: values.tolist() if values.dtype == object else values
            for name, values in plain.items()
        }


_as_bytes = np.frompyfunc(lambda image: image.content if image else b"", 1, 1)


def _runs(jobs: list[_DecodeJob], threads: int) -> list[list[_DecodeJob]]:
    """Divides a batch's images into runs of neighbours, for decoding threads to take in turn.

    Long runs keep threads from waiting for the same group of video frames. The last are short, so
    that all threads finish together.
    """
    runs, start = [], 0
    while start < len(jobs):
        runs.append(jobs[start : start + max(1, (len(jobs) - start) // (2 * threads))])
        start += len(runs[-1])
    return runs


def _finished(batch: Sample, futures: list[Future[None]]) -> Sample:
    for future in futures:
        future.result()
    return batch


def _run(jobs: Iterable[_DecodeJob]) -> None:
    for decode, image, target in jobs:
        if image:
            _guarded(decode, image, target)
        else:
            target.fill(0)


def _guarded(function: Callable[..., Any], image: Encoded, *more: Any) -> Any:
    """Returns `function` of an image's bytes, or raises an error naming its damaged shard."""
    try:
        return function(image.content, *more)
    except (ValueError, BadEpisode) as error:
        raise image.version.damaged_sample(image.place, error) from None
