"""Lists a replay buffer as episodes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from statistics import median

import numpy as np

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.batching import batched
from robodata_pipeline.core.errors import BadEpisode, counted, naming
from robodata_pipeline.core.identity import is_signal
from robodata_pipeline.core.source import (
    Camera,
    CameraTrack,
    EpisodeRef,
    Floats,
    SourceIndex,
    Vector,
)
from robodata_pipeline.sources.arrays import NEXT_STATE
from robodata_pipeline.sources.cameras import Unfit, choose_with_levels, judge_shape
from robodata_pipeline.sources.image_arrays import Levels, is_image
from robodata_pipeline.sources.keys import Keys, choose_vectors
from robodata_pipeline.sources.next_state import with_next_state
from robodata_pipeline.sources.replay_buffer.buffer import Buffer
from robodata_pipeline.sources.replay_buffer.layout import RECORDED, TIMESTAMP, VIDEOS
from robodata_pipeline.sources.replay_buffer.readers import (
    BufferSteps,
    Chunks,
    InChunks,
    SampledVideo,
    cut_at_chunks,
)
from robodata_pipeline.sources.tracks import ByRow, Clip
from robodata_pipeline.sources.walk import natural

_STATE: list[Keys] = [("state",), ("robot_eef_pose",), ("agent_pos",)]
_ACTION: list[Keys] = [("action",), ("actions",)]
_OF_AN_UMI_ARM = "eef_pos", "eef_rot_axis_angle", "gripper_width"
_UMI_CAMERA = re.compile(r"camera\d+_rgb")  # each rides on a gripper
_GRIPPER = re.compile("grip|jaw|finger", re.IGNORECASE)

_FRAMES_SAMPLED, _CHUNKS_SAMPLED = 128, range(3, 17)


def open_source(config: DatasetConfig, may_fill: bool) -> SourceIndex:
    buffer = Buffer(config.path, may_fill)
    of_umi = _umi_keys(buffer)
    offered = {key: (array.dtype, array.shape[1:]) for key, array in buffer.arrays.items()}
    # UMI records no commands. Its trainer takes the poses that follow for them.
    follows = bool(of_umi) and not config.action and "action" not in offered
    chosen = config.model_copy(update={"action": (NEXT_STATE,)}) if follows else config
    state, action = choose_vectors(
        chosen, offered, [of_umi, *_STATE] if of_umi else _STATE, _ACTION
    )

    videos = _videos(buffer) if config.wants_images else {}
    found: dict[str, Unfit | None] = {
        key: judge_shape(key, np.broadcast_to(np.zeros((), dtype), shape))
        for key, (dtype, shape) in offered.items()
        if config.wants_images and is_image(shape, dtype) and key not in state.keys + action.keys
    }
    choice, levels = choose_with_levels(
        config.cameras,
        found | dict.fromkeys(videos),
        buffer.root,
        lambda key: [] if key in videos else _sampled(buffer, key),
        lambda key: Camera(key, on_arm=True if of_umi and _UMI_CAMERA.fullmatch(key) else None),
        config.depth,
    )
    times = list(map(buffer.times_reader(), buffer.episodes))
    fps = _rate([one for one in times if not isinstance(one, BadEpisode | None)])
    chunks_of = cache(partial(_chunks, buffer))

    def track(key: str, number: int, rows: range) -> CameraTrack:
        if key in videos:
            return _video_track(videos[key].format(number), times[number], len(rows), config.fps)
        cuts = cut_at_chunks(buffer.arrays[key], rows)
        return InChunks(tuple(chunks_of(key, cut, levels.get(key)) for cut in cuts), rows)

    episodes = []
    in_arrays = [*state.keys, *action.keys, *(key for key in choice.keys if key not in videos)]
    for number, (reader, part) in enumerate(_step_readers(buffer, state, action)):
        rows = buffer.episodes[number]
        episode = EpisodeRef(number, f"episode {number}", reader, part, (), {}, fps=fps)
        try:
            with naming("it"):
                buffer.check_whole(in_arrays, rows)
                tracks = tuple(track(key, number, rows) for key in choice.keys)
            episodes.append(replace(episode, tracks=tracks))
        except BadEpisode as fault:
            episodes.append(replace(episode, tracks=(None,) * len(choice.keys), fault=str(fault)))
    lacks_videos = buffer.path.name == RECORDED and config.cameras is None and not choice.cameras
    source = SourceIndex(
        format="zarr",
        root=buffer.root,
        episodes=episodes,
        state=state,
        action=action,
        cameras=choice.cameras,
        tasks={},
        warnings=(
            *buffer.warnings,
            *choice.warnings,
            *_spare_rows(buffer, in_arrays),
            *([] if config.state else _missed_grippers(buffer, state, in_arrays)),
            *[f"it has no images, and no {VIDEOS}/ was found beside {RECORDED}"] * lacks_videos,
        ),
        left_out=choice.left_out,
        left_out_columns=dict.fromkeys([key for key in offered if key != TIMESTAMP], "is not read"),
        listed_from=buffer.signatures,
    )
    return with_next_state(source) if follows else source


def _umi_keys(buffer: Buffer) -> Keys:
    arms = [
        key.partition("_")[0] for key in buffer.arrays if re.fullmatch(r"robot\d+_eef_pos", key)
    ]
    keys = tuple(f"{arm}_{part}" for arm in sorted(arms, key=natural) for part in _OF_AN_UMI_ARM)
    return keys if set(keys) <= set(buffer.arrays) else ()


def _step_readers(buffer: Buffer, *vectors: Vector) -> Iterator[tuple[BufferSteps, int]]:
    """For each episode. A reader's rows outnumber a chunk's, so no chunk has three readers."""
    state, action = (tuple(buffer.arrays[key] for key in vector.keys) for vector in vectors)
    signals = tuple(a for a in buffer.arrays.values() if is_signal(a.dtype, a.shape[1:]))
    arrays = dict.fromkeys((*state, *action, *signals))
    for group in batched(buffer.episodes, len, max(array.chunk[0] for array in arrays)):
        rows = range(group[0].start, group[-1].stop)
        files = dict.fromkeys(file for array in arrays for file in buffer.files(array, rows))
        reader = BufferSteps.of(state, action, signals, group, tuple(files))
        yield from ((reader, part) for part in range(len(group)))


def _chunks(buffer: Buffer, key: str, rows: range, levels: Levels | None) -> Chunks:
    array = buffer.arrays[key]
    return Chunks(array, rows, buffer.files(array, rows), levels)


def _sampled(buffer: Buffer, key: str) -> list[Chunks]:
    """A few chunks from the first to the last, to tell the range of the pixels by."""
    array, size = buffer.arrays[key], buffer.arrays[key].chunk[0]
    if array.dtype == "uint8" or not len(array):
        return []
    count = min(max(_FRAMES_SAMPLED // size, _CHUNKS_SAMPLED[0]), _CHUNKS_SAMPLED[-1])
    rows = np.linspace(0, len(array) - 1, count, dtype=int).tolist()
    cuts = dict.fromkeys(array.widened(range(row, row + 1)) for row in rows)
    sampled = [_chunks(buffer, key, cut, None) for cut in cuts]
    buffer.note_read(file for one in sampled for file in one.files)
    return sampled


def _videos(buffer: Buffer) -> dict[str, str]:
    """By camera, the path of its videos with a gap for the episode's number."""
    files = buffer.root.glob(f"{VIDEOS}/*/*.mp4") if buffer.path.name == RECORDED else ()
    names = sorted({file.stem for file in files if file.stem.isdigit()}, key=natural)
    videos = {f"camera_{name}": f"{VIDEOS}/{{}}/{name}.mp4" for name in names}
    return {key: path for key, path in videos.items() if key not in buffer.arrays}


def _video_track(
    file: str, times: Floats | BadEpisode | None, steps: int, fps: float | None
) -> CameraTrack:
    if isinstance(times, BadEpisode):
        raise times
    if times is None and fps:
        times = np.arange(steps) / fps
    if times is None:
        return ByRow((Clip(file),), f"there is no '{TIMESTAMP}' or `fps` to pair by, and {file}")
    return SampledVideo(file, times.tobytes())


def _rate(times: Sequence[Floats]) -> float | None:
    """Rounded, since seconds since 1970 leave a float few digits."""
    rates = [(len(one) - 1) / one[-1] for one in times if len(one) > 1]
    return round(float(median(rates)), 2) if rates else None


def _missed_grippers(buffer: Buffer, state: Vector, used: Sequence[str]) -> list[str]:
    """Warns of gripper arrays beside the default state.

    They do not join it unasked: labs name them freely, and one that holds the commands would show
    a policy its own answer.
    """
    grippers = [
        key
        for key, array in buffer.arrays.items()
        if _GRIPPER.search(key) and len(array.shape) <= 2 and key not in used
    ]
    if not grippers or any(map(_GRIPPER.search, state.keys)):
        return []
    return [
        f"the state leaves out {', '.join(grippers)}. If that is where the gripper was measured "
        f"to be, set `state: [{', '.join([*state.keys, *grippers])}]`"
    ]


def _spare_rows(buffer: Buffer, keys: Sequence[str]) -> list[str]:
    end = buffer.episodes[-1].stop if buffer.episodes else 0
    return [
        f"'{key}' has {counted(spare, 'row')} after the last episode's end, left out"
        for key in dict.fromkeys(keys)
        if (spare := len(buffer.arrays[key]) - end) > 0
    ]
