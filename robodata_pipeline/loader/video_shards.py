"""Makes training samples from format 2, in which each episode has videos and its raw values."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.format.manifest import Manifest
from robodata_pipeline.format.sample import sample_key
from robodata_pipeline.format.stretches import GROUP_FRAMES
from robodata_pipeline.loader.stretches import StretchReader
from robodata_pipeline.loader.version import Encoded, Request, Rows, Stored, Version, objects
from robodata_pipeline.normalize import Normalizer, sample_values
from robodata_pipeline.storage.folder import Folder


class VideoVersion(Version):
    """Reads and checks the training samples in one split of a dataset's video shards.

    They are stored in the order of episodes and time, so a sample's place is also its index.
    """

    def __init__(self, folder: Folder, manifest: Manifest, split: str) -> None:
        super().__init__(folder, manifest, split)
        if manifest.cameras and not find_spec("av"):
            raise RobodataError(
                f"{manifest.name} has video shards, which need PyAV. Install robodata-client with "
                "its extra `video`, or run `pip install av`."
            )
        self.stretches, self.normalizer = StretchReader(self), Normalizer(manifest.normalization)
        self.video_bytes_per_step = self.stretches.video_bytes_per_step

    def groups_of(self, places: Ints) -> Ints:
        episodes, steps = self.timeline.steps_of(places)
        return self.stretches.extents(episodes)[0] + steps - steps % GROUP_FRAMES

    def fetch(self, request: Request) -> Callable[[slice], Stored]:
        return _FetchedSamples(self, request).stored


class _FetchedSamples:
    """Many training samples read from video shards, undecoded, to be handed out a few at a time.

    H.264 is small, and far cheaper to read in long pieces, so it is read for all samples at once.
    """

    def __init__(self, version: VideoVersion, request: Request) -> None:
        self._version, self._request, timeline = version, request, version.timeline
        self._episodes, self._steps = timeline.steps_of(request.numbers)
        shown_indices, self._is_pad = timeline.shown_by(request.numbers, request.view)
        _, self._shown_steps = timeline.steps_of(shown_indices)
        starts, stops = version.stretches.extents(self._episodes)
        own, shown = starts + self._steps, starts[:, None] + self._shown_steps
        within = self._shown_steps % GROUP_FRAMES
        # A frame needs its group from the key frame on, and a delta needs the action before it.
        firsts = np.column_stack([own - 1, shown - np.maximum(within, 1)])
        ends = np.column_stack([own + request.chunk, shown + 1])
        numbers = _covered(np.maximum(firsts, starts[:, None]), np.minimum(ends, stops[:, None]))
        self._table, self._remaining = version.stretches.steps(numbers), stops - own
        self._own_rows, self._rows = np.searchsorted(numbers, own), np.searchsorted(numbers, shown)
        self._videos = []
        if cameras := len(version.manifest.cameras):
            from robodata_pipeline.loader.h264 import camera_frames

            needed = _covered(self._rows - within, self._rows + 1)
            packets = np.full((len(numbers), cameras), None)
            packets[needed] = version.stretches.packets(self._table.packets[needed, :cameras])
            has_image = self._table.has_image[self._rows, :cameras]
            self._videos = camera_frames(
                packets, self._rows, within, has_image, request.turns, version.manifest.image_sizes
            )

    def stored(self, piece: slice) -> Stored:
        """Returns the normalised values and the encoded images of a slice of training samples."""
        manifest, view, table = self._version.manifest, self._request.view, self._table
        own, rows, steps = self._own_rows[piece], self._rows[piece], self._steps[piece]
        values = self._normalised(own, steps, self._remaining[piece], self._request.chunk)
        for key in ("action_dim", "state_dim", "embodiment_id"):
            values[key] = np.full(len(own), getattr(manifest, key), np.int32)
        values |= {key: column[own] for key, column in table.copied.items()}
        pairs = zip(self._episodes[piece].tolist(), steps.tolist(), strict=True)
        values["__key__"] = objects([sample_key(manifest.name, *pair) for pair in pairs])
        frame_values = {}
        if view.frames:
            at = piece, slice(len(view.frames))
            shown, shown_steps = self._rows[at].ravel(), self._shown_steps[at].ravel()
            frame_values = self._normalised(shown, shown_steps, np.ones_like(shown), chunk=1)
        cameras, images = len(self._videos), self._images(piece, rows)
        return Stored(
            values, images[..., :cameras], images[..., cameras:], frame_values, self._is_pad[piece]
        )

    def _normalised(self, rows: Ints, steps: Ints, remaining: Ints, chunk: int) -> Rows:
        """Makes samples' normalised states and action chunks from rows of a table of raw steps."""
        state, around = self._table.state[rows], rows[:, None] + np.arange(-1, chunk)
        actions = self._table.action.take(around, axis=0, mode="clip")
        return sample_values(self._version.normalizer, state, actions, steps, remaining)

    def _images(self, piece: slice, rows: Ints) -> NDArray[Any]:
        """Returns training samples' undecoded video frames and depth PNGs, as [N, steps, cameras].

        The depth cameras come after the colour ones.
        """
        has_image, cameras = self._table.has_image[rows], len(self._videos)
        images = np.full(has_image.shape, None)
        for camera, video in enumerate(self._videos):
            images[..., camera] = objects(video.frames_of(piece)).reshape(rows.shape)
        if self._version.manifest.depth:  # it is large, so none is read before it is due
            maps = self._table.packets[rows, cameras:]
            images[..., cameras:] = self._version.stretches.packets(maps)
        places = self._request.numbers[piece][np.nonzero(has_image)[0]].tolist()
        pairs = zip(images[has_image].tolist(), places, strict=True)
        images[has_image] = objects([Encoded(image, self._version, at) for image, at in pairs])
        images[~has_image] = None
        return images


def _covered(starts: Ints, stops: Ints) -> Ints:
    """Returns, in order, each integer that lies in any of the ranges from `starts` to `stops`."""
    order = np.argsort(starts, axis=None)
    starts, stops = starts.ravel()[order], np.maximum.accumulate(stops.ravel()[order])
    starts[1:] = np.maximum(starts[1:], stops[:-1])
    counts = stops - starts
    return np.asarray(np.repeat(stops - np.cumsum(counts), counts) + np.arange(counts.sum()))
