import io
import os
from contextlib import nullcontext
from fractions import Fraction

import av
import numpy as np
from PIL import Image

from robodata_pipeline.core.priority import keeping_priority

os.environ["SVT_LOG"] = "1"  # the AV1 encoder's banner

_OPTIONS = {
    "h264": {"crf": "12", "preset": "ultrafast"},
    "hevc": {"x265-params": "log-level=none:crf=12:pools=none", "preset": "ultrafast"},
    "libsvtav1": {"crf": "20", "g": "2", "preset": "12"},
    "mpeg4": {"qmax": "2"},
}

# By the setting `orientation`.
TURNED = {
    "stored": np.asarray,
    "flip": np.flipud,
    "mirror": np.fliplr,
    "rotate_90": lambda image: np.rot90(image, -1),
    "rotate_180": lambda image: np.rot90(image, 2),
    "rotate_270": np.rot90,
}


def write_video(
    path,
    images,
    codec="h264",
    fps=10,
    pixels="yuv420p",
    options=None,
    colour=None,
    turn=None,
    ticks=None,
):
    """`colour` is the matrix and range to convert with and to declare, as FFmpeg numbers them.

    `turn` is what a player is told to do: degrees anticlockwise, and whether to mirror after that.
    `ticks` are the frames' times in milliseconds, for a variable rate.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, fps, _OPTIONS[codec] | (options or {}))
        encoder = stream.codec_context
        encoder.pix_fmt, encoder.thread_count = pixels, 1
        if ticks:
            stream.time_base = encoder.time_base = Fraction(1, 1000)
        if turn:
            stream.set_display_rotation(*turn)
        for index, image in enumerate(images):
            if index == 0:
                encoder.height, encoder.width = image.shape[:2]
                if colour:
                    encoder.colorspace, encoder.color_range = colour
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            if colour:
                matrix = {1: "ITU709", 6: "ITU601"}[colour[0]]
                frame = frame.reformat(
                    format=pixels, dst_colorspace=matrix, dst_color_range=colour[1]
                )
            frame.pts = ticks[index] if ticks else index
            with nullcontext() if index else keeping_priority():  # the first opens the encoder
                container.mux(stream.encode(frame))
        container.mux(stream.encode())


def read_video(path):
    with av.open(str(path)) as container:
        for frame in container.decode(video=0):
            yield frame.to_ndarray(format="rgb24")


def encode(image, kind="JPEG"):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, kind, quality=95)
    return buffer.getvalue()


def noisy(jpeg):
    middle = len(jpeg) // 2
    return jpeg[:middle] + np.random.default_rng(0).bytes(1024) + jpeg[middle + 1024 :]


def decode(content):
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))


def resized(image, size):
    """The plain route: Pillow's bilinear filter, centred on black."""
    ratio = max(image.shape[0] / size[0], image.shape[1] / size[1])
    height, width = int(image.shape[0] / ratio), int(image.shape[1] / ratio)
    canvas = Image.new("RGB", size[::-1])
    scaled = Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR)
    canvas.paste(scaled, ((size[1] - width) // 2, (size[0] - height) // 2))
    return np.asarray(canvas)


def decibels(image, truth):
    error = np.mean(np.square(image.astype(np.float64) - truth))
    return 10 * np.log10(255**2 / max(error, 1e-9))


def assert_faithful(image, truth):
    assert image.shape == truth.shape
    assert decibels(image, truth) >= 33
    assert np.abs(image.mean(axis=(0, 1)) - truth.mean(axis=(0, 1))).max() <= 3


def scenery(size, seed=0):
    """Smooth colours over the whole range, like a photograph."""
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 7, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize(size[::-1], Image.Resampling.BICUBIC))
