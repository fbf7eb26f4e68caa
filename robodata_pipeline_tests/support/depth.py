"""Depth maps to record, and the plain way to read and scale them."""

import io
from fractions import Fraction

import av
import numpy as np
from PIL import Image


def distances(take, size=(48, 80)):
    """Millimetres over the whole range of 16 bits, a tenth of them holes."""
    random = np.random.default_rng(take.number)
    depth = random.integers(1, 2**16, (len(take), *size), np.uint16)
    return depth * (random.random(depth.shape) > 0.1)


def write_grey_video(path, values):
    """As LeRobot does: 12 bits, lossless."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        options = {"x265-params": "log-level=none:lossless=1:pools=none", "preset": "ultrafast"}
        stream = container.add_stream("hevc", 10, options)
        stream.pix_fmt, (stream.height, stream.width) = "gray12le", values.shape[1:]
        for frame in values:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray12le")))
        container.mux(stream.encode())


def packed_depth(published, number=0):
    """[samples, H, W], by episode and step."""
    samples = sorted(published.samples(), key=lambda sample: sample["__key__"])
    images = [Image.open(io.BytesIO(sample[f"depth{number}.png"])) for sample in samples]
    assert {(image.format, image.mode) for image in images} == {("PNG", "I;16")}
    return np.array(images)


def nearest(depth, size):
    """Centred on holes. In fractions, since Pillow's rounding decides ties either way."""
    ratio = max(depth.shape[0] / size[0], depth.shape[1] / size[1])
    sides = [max(int(side / ratio), 1) for side in depth.shape]
    rows, columns = (
        [int((at + Fraction(1, 2)) * old / new) for at in range(new)]
        for old, new in zip(depth.shape, sides, strict=True)
    )
    margins = [
        ((whole - side) // 2, (whole - side + 1) // 2)
        for whole, side in zip(size, sides, strict=True)
    ]
    return np.pad(depth[np.ix_(rows, columns)], margins)
