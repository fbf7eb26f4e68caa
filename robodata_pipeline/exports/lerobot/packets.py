"""Copies a stretch of video into an MP4 of its own, without decoding it."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.bitstream import BitStreamFilterContext
from av.container import InputContainer

from robodata_pipeline.media.video import open_container

# The most frames that H.264 and HEVC may store ahead of one that is shown before them.
_REORDERED = 16
# The index comes first, so that a player can start before it has the whole file.
MP4_OPTIONS = {"movflags": "faststart"}


class Packets(NamedTuple):
    """A run of consecutive packets of a video that can be decoded without the rest of the video."""

    sought: int  # the timestamp to seek
    skipped: int  # packets after that
    places: list[int]  # each one's position among them when they are shown
    lead: int  # how many are shown before the first frame that was asked for

    @property
    def delay(self) -> int:
        """Returns the most frames by which a video's decoding order lags its display order."""
        return max(stored - shown for stored, shown in enumerate(self.places))


def find_packets(path: Path, origin: int, first: int, count: int) -> Packets | None:
    """Finds the packets that must be copied to get `count` frames of a video without decoding.

    The frames start `first` frames after the one whose timestamp is `origin`. Returns None if they
    cannot be copied, as when they are decoded from frames that come after them.
    """
    found, ahead = [], 0
    with open_container(path) as container:
        if "avi" in container.format.name:  # it keeps no times of showing
            return None
        for packet in _packets(container, origin):
            if packet.pts is None or ahead > first + count + _REORDERED:
                break
            found.append((packet.pts, packet.is_keyframe, packet.is_discard))
            ahead += packet.pts >= origin
    times, is_key, is_discarded = np.array(found, np.int64).reshape(-1, 3).T
    if origin not in times or len(np.unique(times)) < len(times):
        return None
    places = times.argsort().argsort()
    start = int(places[times == origin][0]) + first
    if not len(keys := np.flatnonzero(is_key & (places <= start))):
        return None
    key = int(keys[-1])
    lead = start - int(places[key])
    run = slice(key, key + lead + count)
    shown = (places[run] - places[key]).tolist()
    if sorted(shown) != list(range(lead + count)) or is_discarded[run].any():
        return None
    return Packets(origin, key, shown, lead)


def copy_packets(source: Path, packets: Packets, target: Path, rate: Fraction, delay: int) -> None:
    """Copies a run of a video's packets into a new MP4, without decoding them.

    The frames get even times from 0, whatever the recorder's clock gave them.
    """
    with open_container(source) as reading, av.open(str(target), "w", "mp4", MP4_OPTIONS) as mp4:
        template = reading.streams.video[0]
        stream = mp4.add_stream_from_template(template, opaque=True)
        # Joined videos keep only the first one's header, so each keyframe must bring its own.
        # FFmpeg sees to that as it joins H.264, and AV1 always has it.
        is_hevc = template.codec_context.codec.canonical_name == "hevc"
        headed = BitStreamFilterContext("hevc_mp4toannexb" if is_hevc else "null", template, stream)
        stream.time_base = 1 / rate
        run = islice(_packets(reading, packets.sought), packets.skipped, None)
        for stored, (shown, packet) in enumerate(zip(packets.places, run, strict=False)):
            (packet,) = headed.filter(packet)
            packet.stream, packet.time_base = stream, 1 / rate
            packet.pts, packet.dts, packet.duration = shown, stored - delay, 1
            mp4.mux(packet)


def _packets(container: InputContainer, timestamp: int) -> Iterator["av.Packet[av.VideoStream]"]:
    stream = container.streams.video[0]
    container.seek(timestamp, stream=stream)
    return (packet for packet in container.demux(stream) if packet.size)
