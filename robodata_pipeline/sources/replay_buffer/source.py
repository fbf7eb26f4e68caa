"""Describes a replay buffer."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, partial
from statistics import median

import numpy as np

from robodata_pipeline.core.arrays import Floats
from robodata_pipeline.core.batching import batched
from robodata_pipeline.core.cameras import Camera
from robodata_pipeline.core.columns import Column
from robodata_pipeline.core.errors import BadEpisode, counted, naming
from robodata_pipeline.core.identity import is_signal
from robodata_pipeline.core.steps import MOST_FILLER_STEPS
from robodata_pipeline.sources.arrays import NEXT_STATE
from robodata_pipeline.sources.base import ScanRequest
from robodata_pipeline.sources.cameras import judge_shape
from robodata_pipeline.sources.description import (
    Description,
    FoundImages,
    Keys,
    ListedEpisode,
    RowReader,
    Selection,
)
from robodata_pipeline.sources.image_arrays import Levels, is_image
from robodata_pipeline.sources.replay_buffer.array import check_length
from robodata_pipeline.sources.replay_buffer.buffer import Buffer
from robodata_pipeline.sources.replay_buffer.layout import RECORDED, TIMESTAMP, VIDEOS
from robodata_pipeline.sources.replay_buffer.readers import (
    BufferRows,
    ChunkFrames,
    SampledVideo,
    cut_at_chunks,
)
from robodata_pipeline.sources.tracks import ByRow, Clip
from robodata_pipeline.sources.walk import natural

_STATE: list[Keys] = [("state",), ("robot_eef_pose",), ("agent_pos",)]
_OF_AN_UMI_ARM = "eef_pos", "eef_rot_axis_angle", "gripper_width"
_UMI_CAMERA = re.compile(r"camera\d+_rgb")  # each rides on a gripper
_GRIPPER = re.compile("grip|jaw|finger", re.IGNORECASE)

_FRAMES_SAMPLED, _CHUNKS_SAMPLED = 128, range(3, 17)


class BufferDescription(Description):
    """The episodes, columns and cameras found in a Zarr replay buffer.

    Each episode's `place` field holds its position in the buffer.
    """

    infers_failure = True  # an array meta/success is all zeros until somebody fills it in

    def __init__(self, request: ScanRequest, may_fill: bool) -> None:
        buffer = self._buffer = Buffer(request.path, may_fill)
        self.root, self.listed_from = buffer.root, buffer.signatures
        self._request = request
        self.columns = {
            key: Column(array.dtype, array.shape[1:]) for key, array in buffer.arrays.items()
        }
        self.unreadable_columns = buffer.unreadable
        of_umi = _umi_keys(buffer)
        self.usual_state = [of_umi, *_STATE] if of_umi else _STATE
        # UMI records no commands. Its trainer takes the poses that follow for them.
        self.usual_action = [("action",), (NEXT_STATE,) if of_umi else ("actions",)]

        self._videos = _videos(buffer) if request.wants_images else {}
        self.images = {
            key: _found_images(buffer, key, is_umi=bool(of_umi))
            for key, column in self.columns.items()
            if request.wants_images and is_image(column.shape, column.dtype)
        } | dict.fromkeys(self._videos, FoundImages())

        self._times = list(map(buffer.times_reader(), buffer.episodes))
        fps = _rate([times for times in self._times if isinstance(times, np.ndarray)])
        self.episodes = [
            ListedEpisode(f"episode {number}", number, number, fps=fps, tags=buffer.tags(number))
            for number in range(len(buffer.episodes))
        ]
        self._readers = cache(lambda keys: list(_readers(buffer, keys)))
        self._chunks = cache(partial(_chunks, buffer))

    def reader(self, episode: ListedEpisode, selection: Selection) -> tuple[RowReader, int]:
        position: int = episode.place
        return self._readers(selection.columns)[position]

    def track(self, episode: ListedEpisode, key: str, levels: Levels | None) -> ByRow:
        rows = self._buffer.episodes[episode.place]
        with naming("it"):
            if key in self._videos:
                file, times = self._videos[key].format(episode.place), self._times[episode.place]
                return _video_track(file, times, rows, self._request.fps)
            array = self._buffer.arrays[key]
            self._buffer.check_whole(array, rows)
        cuts = cut_at_chunks(array, rows)
        streams = tuple(self._chunks(key, cut, levels) for cut in cuts)
        first, lengths = rows.start - cuts[0].start, tuple(map(len, cuts))
        return ByRow(streams, array.key, surplus=None, first=first, lengths=lengths)

    def warnings(self, selection: Selection) -> list[str]:
        buffer, request = self._buffer, self._request
        keys = (*selection.state, *selection.action, *selection.cameras)
        used = [key for key in dict.fromkeys(keys) if key in buffer.arrays]
        warnings = [*buffer.warnings, *_spare_rows(buffer, used)]
        if not request.state:
            warnings += _missed_grippers(buffer, selection.state, used)
        if buffer.path.name == RECORDED and request.judges_images and not selection.cameras:
            warnings.append(f"it has no images, and no {VIDEOS}/ was found beside {RECORDED}")
        return warnings


def _umi_keys(buffer: Buffer) -> Keys:
    """Returns the keys of every UMI arm's pose and gripper, or none if the buffer is not UMI's."""
    arms = [
        key.partition("_")[0] for key in buffer.arrays if re.fullmatch(r"robot\d+_eef_pos", key)
    ]
    keys = tuple(f"{arm}_{part}" for arm in sorted(arms, key=natural) for part in _OF_AN_UMI_ARM)
    return keys if set(keys) <= set(buffer.arrays) else ()


def _found_images(buffer: Buffer, key: str, is_umi: bool) -> FoundImages:
    """Describes a Zarr array of images as a possible camera, with any reason not to use it.

    Only its name, type and shape are looked at.
    """
    array, on_arm = buffer.arrays[key], True if is_umi and _UMI_CAMERA.fullmatch(key) else None
    unfit = judge_shape(key, array.shape[1:], array.dtype)
    return FoundImages(unfit, partial(_sampled, buffer, key), partial(Camera, key, on_arm=on_arm))


def _readers(buffer: Buffer, keys: Keys) -> Iterator[tuple[BufferRows, int]]:
    """Yields, for each episode, a reader of these Zarr arrays and the episode's number in it.

    Consecutive episodes share a reader until they fill a chunk, so at most two read any chunk.
    """
    chosen = {key: buffer.arrays[key] for key in keys}
    signals = tuple(
        array for array in buffer.arrays.values() if is_signal(array.dtype, array.shape[1:])
    )
    arrays = dict.fromkeys((*chosen.values(), *signals))
    for group in batched(buffer.episodes, len, max(array.chunk[0] for array in arrays)):
        rows = range(group[0].start, group[-1].stop)
        files = dict.fromkeys(file for array in arrays for file in buffer.files(array, rows))
        reader = BufferRows.of(buffer.store, chosen, signals, group, tuple(files))
        yield from ((reader, part) for part in range(len(group)))


def _chunks(buffer: Buffer, key: str, rows: range, levels: Levels | None) -> ChunkFrames:
    array = buffer.arrays[key]
    return ChunkFrames(array, rows, buffer.files(array, rows), levels)


def _sampled(buffer: Buffer, key: str) -> list[ChunkFrames]:
    """Picks a few chunks from across a Zarr array of images, to measure their pixel range."""
    array, size = buffer.arrays[key], buffer.arrays[key].chunk[0]
    if array.dtype == "uint8" or not len(array):
        return []
    count = min(max(_FRAMES_SAMPLED // size, _CHUNKS_SAMPLED[0]), _CHUNKS_SAMPLED[-1])
    rows = np.linspace(0, len(array) - 1, count, dtype=int).tolist()
    cuts = dict.fromkeys(array.widened(range(row, row + 1)) for row in rows)
    sampled = [_chunks(buffer, key, cut, None) for cut in cuts]
    buffer.note_read(file for chunks in sampled for file in chunks.files)
    return sampled


def _videos(buffer: Buffer) -> dict[str, str]:
    """Returns each camera's video path in a replay buffer, with a gap for the episode's number."""
    files = buffer.root.glob(f"{VIDEOS}/*/*.mp4") if buffer.path.name == RECORDED else ()
    names = sorted({file.stem for file in files if file.stem.isdigit()}, key=natural)
    videos = {f"camera_{name}": f"{VIDEOS}/{{}}/{name}.mp4" for name in names}
    return {key: path for key, path in videos.items() if key not in buffer.arrays}


def _video_track(
    file: str, times: Floats | BadEpisode | None, rows: range, fps: float | None
) -> ByRow:
    """Returns a `ByRow` track that gives each step of an episode one frame of its video.

    Frames are picked by timestamps or `fps`. Without either, frame N goes with step N.
    """
    if isinstance(times, BadEpisode):
        raise times
    check_length(rows)
    if times is None and fps:
        times = np.arange(len(rows)) / fps
    if times is None:
        return ByRow((Clip(file),), f"there is no '{TIMESTAMP}' or `fps` to pair by, and {file}")
    surplus = tuple(range(-MOST_FILLER_STEPS, 1))
    return ByRow((SampledVideo(file, times.tobytes()),), file, surplus)


def _rate(times: Sequence[Floats]) -> float | None:
    """Returns episodes' median steps per second, rounded, since Unix times in floats are coarse."""
    rates = [(len(seconds) - 1) / seconds[-1] for seconds in times if len(seconds) > 1]
    return round(float(median(rates)), 2) if rates else None


def _missed_grippers(buffer: Buffer, state: Keys, used: Sequence[str]) -> list[str]:
    """Warns of gripper arrays in a replay buffer that the default state leaves out.

    They do not join it unasked: labs name them freely, and one that holds the commands would show
    a policy its own answer.
    """
    grippers = [
        key
        for key, array in buffer.arrays.items()
        if _GRIPPER.search(key) and len(array.shape) <= 2 and key not in used
    ]
    if not grippers or any(map(_GRIPPER.search, state)):
        return []
    return [
        f"the state leaves out {', '.join(grippers)}. If that is where the gripper was measured "
        f"to be, set `state: [{', '.join([*state, *grippers])}]`"
    ]


def _spare_rows(buffer: Buffer, keys: Sequence[str]) -> list[str]:
    """Warns of Zarr arrays that have rows left over after the replay buffer's last episode."""
    end = buffer.episodes[-1].stop if buffer.episodes else 0
    return [
        f"'{key}' has {counted(spare, 'row')} after the last episode's end, left out"
        for key in keys
        if (spare := len(buffer.arrays[key]) - end) > 0
    ]
