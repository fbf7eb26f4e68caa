"""Puts a camera's frames into the order of an episode's steps, in one pass over the source."""

from collections.abc import Callable, Iterator, Sequence

from robodata_pipeline.core.cameras import Alignment, Frame, FrameStream
from robodata_pipeline.core.errors import BadEpisode, naming
from robodata_pipeline.core.steps import path_of


def frames_by_step(
    streams: Sequence[FrameStream],
    alignment: Alignment,
    read: Callable[[FrameStream], Iterator[tuple[float, Frame]]],
) -> Iterator[Frame]:
    """Yields the frame that each step of an episode shows, as it is stored, or None for no image.

    `read` opens a video or image sequence. Each is opened once, and closed after its last step. A
    frame that a later step needs waits in memory.
    """
    places = list(zip(alignment.streams.tolist(), alignment.positions.tolist(), strict=True))
    last_use = {place: step for step, place in enumerate(places)}
    last_step = {stream: step for step, (stream, _) in enumerate(places)}
    held: dict[tuple[int, int], Frame] = {}
    readers: dict[int, Iterator[tuple[int, tuple[float, Frame]]]] = {}
    names = [path_of(stream) for stream in streams]
    for step, place in enumerate(places):
        stream = place[0]
        with naming(names[stream]):
            if stream not in readers:
                readers[stream] = enumerate(read(streams[stream]))
            while place not in held:
                if (numbered := next(readers[stream], None)) is None:
                    raise BadEpisode(f"has no frame for step {step}")
                position, (_, frame) = numbered
                if (stream, position) in last_use:
                    held[stream, position] = frame
            if step == last_step[stream]:
                # Read to its end, a part of a video leaves the file open for the next episode.
                next(readers.pop(stream), None)
        yield held.pop(place) if last_use[place] == step else held[place]
