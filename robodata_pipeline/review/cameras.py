"""Tells a dead camera from a few of an episode's frames."""

from collections.abc import Sequence

import numpy as np
import simplejpeg

BLACK_UP_TO = 16  # the brightest level
FROZEN_WITHIN = 2  # levels; video coding alone makes equal frames differ a little
FRAMES_LOOKED_AT = 5


def camera_fault(jpegs: Sequence[bytes]) -> str | None:
    try:
        # At an eighth of their size, which costs little and averages noise away.
        frames = [
            simplejpeg.decode_jpeg(one, "GRAY", min_height=1, min_width=1, strict=False)
            for one in jpegs
        ]
    except ValueError:
        return "undecodable"
    if frames and max(frame.max() for frame in frames) <= BLACK_UP_TO:
        return "black"
    comparable = len(frames) == FRAMES_LOOKED_AT and len({frame.shape for frame in frames}) == 1
    return "frozen" if comparable and np.ptp(frames, axis=0).max() <= FROZEN_WITHIN else None
