"""Raw, compressed and video topics, and depth."""

import gzip
import io
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
import zstandard
from PIL import Image

from robodata_pipeline.core.priority import keeping_priority
from robodata_pipeline_tests.support import bags
from robodata_pipeline_tests.support.bags import compressed, raw, still_arm
from robodata_pipeline_tests.support.media import (
    assert_faithful,
    decode,
    encode,
    noisy,
    read_video,
    scenery,
)
from robodata_pipeline_tests.support.takes import picture, read_picture

RGB = scenery((120, 160))
ALPHA = np.full((120, 160, 1), 9, np.uint8)


@pytest.fixture
def record(workspace):
    def write(frames, steps=3):
        bags.write_mcap(workspace.source / "run.mcap", [*still_arm(steps), *frames])

    return write


def thrice(make, *arguments, **options):
    return [make(time, *arguments, **options) for time in (0, 100, 200)]


# BT.601 in the limited range, as webcams give it.
_TO_YUV = [[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]]
YUV = RGB / 255 @ np.transpose(_TO_YUV) + [16, 128, 128]


def packed_yuv(luma_first):
    chroma = ((YUV[:, ::2, 1:] + YUV[:, 1::2, 1:]) / 2).reshape(120, 160)
    planes = (YUV[..., 0], chroma) if luma_first else (chroma, YUV[..., 0])
    return np.rint(np.dstack(planes)).astype(np.uint8)


def mosaic(order):
    rows, columns = np.indices((120, 160))
    colours = np.array(["rgb".index(letter) for letter in order]).reshape(2, 2)
    return RGB[rows, columns, colours[rows % 2, columns % 2]]


RAW = {
    "rgb8": RGB,
    "bgr8": RGB[..., ::-1],
    "8UC3": RGB[..., ::-1],
    "rgba8": np.dstack([RGB, ALPHA]),
    "bgra8": np.dstack([RGB[..., ::-1], ALPHA]),
    "mono8": RGB[..., 1],
    "yuv422": packed_yuv(False),
    "yuv422_yuy2": packed_yuv(True),
    "bayer_rggb8": mosaic("rggb"),
    "bayer_gbrg8": mosaic("gbrg"),
    "UYVY": packed_yuv(False),
    "rgb16": (RGB.astype(int) * 257).astype("<u2"),
    "bgra16": (np.dstack([RGB[..., ::-1], ALPHA]).astype(int) << 8).astype(">u2"),
    "bayer_grbg16": (mosaic("grbg").astype(int) << 8).astype(">u2"),
}


@pytest.mark.parametrize("encoding", RAW)
def test_raw_pixels_with_padded_rows(record, build, encoding):
    record(thrice(raw, RAW[encoding], encoding, padding=5))
    shown = decode(build().members("cam0.jpg")[0])
    assert_faithful(shown, RGB[..., [1, 1, 1]] if encoding == "mono8" else RGB)


def planes(encoding):
    if encoding == "nv24":
        return YUV[..., 0], YUV[..., 1:].reshape(120, 320)
    chroma = YUV[..., 1:].reshape(60, 2, 80, 2, 2).mean(axis=(1, 3))
    if encoding == "i420":
        return YUV[..., 0], chroma[..., 0], chroma[..., 1]
    return YUV[..., 0], chroma[..., :: 1 if encoding == "NV12" else -1].reshape(60, 160)


@pytest.mark.parametrize(
    ("encoding", "step", "padding"),
    [
        ("NV12", 160, 0),
        ("NV12", 240, 0),
        ("nv21", 176, 0.1),
        ("nv24", 176, 0.1),
        ("i420", 176, 0.1),
    ],
)
def test_raw_pixels_in_planes(record, build, encoding, step, padding):
    padded = (np.pad(p, ((0, 0), (0, round(p.shape[1] * padding)))) for p in planes(encoding))
    data = np.rint(np.concatenate([plane.ravel() for plane in padded])).astype(np.uint8)
    fields = {"height": 120, "width": 160, "encoding": encoding, "step": step, "data": data}
    record([bags.Message("/top", "sensor_msgs/msg/Image", t, fields) for t in (0, 100, 200)])
    assert_faithful(decode(build().members("cam0.jpg")[0]), RGB)


def test_mono16_can_be_chosen_as_a_picture(record, build):
    record(thrice(raw, RGB[..., 1].astype("<u2") << 8, "mono16", "/infrared"))
    assert_faithful(decode(build(cameras=["infrared"]).members("cam0.jpg")[0]), RGB[..., [1, 1, 1]])


@pytest.mark.parametrize(
    ("format", "stored"),
    [
        ("bayer_rggb8; png compressed ", mosaic("rggb")),
        ("bayer_gbrg8; jpeg compressed ", mosaic("gbrg")),
        ("bayer_bggr16; png compressed ", mosaic("bggr").astype(np.uint16) << 8),
        ("bayer_rggb8; jpeg compressed bgr8", RGB),
        ("rgb8; jpeg compressed rgb8", RGB[..., ::-1]),
        ("bgr8; png compressed ", RGB[..., ::-1]),
        ("rgb8; tiff compressed ", RGB[..., ::-1]),
        ("bgr8; tiff compressed ", RGB),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_whole_format_is_obeyed(record, build, format, stored):
    buffer = io.BytesIO()
    Image.fromarray(stored).save(
        buffer, kind := format.split()[1], **({"quality": 100} if kind == "jpeg" else {})
    )
    record(thrice(compressed, buffer.getvalue(), format=format))
    assert_faithful(decode(build().members("cam0.jpg")[0]), RGB)


def zstd_transport(pixels, encoding, topic, compress=gzip.compress):
    header = struct.pack("<IIBII", *pixels.shape[:2], 0, pixels[0].nbytes, len(encoding))
    content = header + encoding.encode() + compress(pixels.tobytes())
    return thrice(compressed, content, topic, "zstd")


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress])
def test_the_zstd_transport(record, build, compress):
    colour = zstd_transport(RGB[..., ::-1], "bgr8", "/top/zstd", compress)
    record([*colour, *zstd_transport(MILLIMETRES, "16UC1", "/depth/zstd", compress)])
    built = build(depth=["depth"])
    assert_faithful(decode(built.members("cam0.jpg")[0]), RGB)
    assert np.array_equal(depth_of(built), MILLIMETRES)


def test_a_camera_counts_once_however_many_transports_carry_it(record, build):
    record(
        [
            *thrice(compressed, encode(RGB)),
            *zstd_transport(RGB, "rgb8", "/top/zstd"),
            *thrice(compressed, b"unknown", "/top/theora", "theora"),
        ]
    )
    assert build().manifest["left_out_cameras"] == {
        "/top/theora": "is compressed as 'theora', which is not read",
        "/top/zstd": "repeats '/top/compressed'",
    }


@pytest.mark.parametrize("format", ["jpeg", "", "bgr8; jpeg compressed bgr8", "png"])
def test_compressed_images(record, build, format):
    content = encode(RGB, "PNG" if format == "png" else "JPEG")
    record(thrice(compressed, content, format=format))
    (shown, _) = build().members("cam0.jpg")
    assert_faithful(decode(shown), RGB)
    assert (shown == content) == (format != "png")


@pytest.mark.parametrize("workers", [1, 2])
def test_a_damaged_image_counts_only_where_a_step_shows_it(workspace, record, build, workers):
    workspace.config["workers"] = workers
    jpeg = encode(RGB)
    record([compressed(100 * at, noisy(jpeg) if at == 3 else jpeg) for at in range(7)], steps=7)
    assert "the /top/compressed image of step 3 in run.mcap is truncated" in workspace.refusal()
    assert build(fps=5).members("cam0.jpg") == [jpeg] * 3


def test_what_is_left_out_is_named(record, build):
    record(
        [
            *thrice(raw, RGB, "rgb8"),
            *thrice(compressed, encode(RGB), "/top/image_raw/compressed"),
            *thrice(raw, RGB.astype("<f4"), "32FC3", "/hdr"),
            *thrice(raw, RGB[..., 0].astype("<u2"), "16UC1", "/range"),
        ]
    )
    manifest = build().manifest
    assert manifest["cameras"] == ["/top/image_raw"]
    assert manifest["left_out_cameras"] == {
        "/hdr": "has pixels in the encoding '32fc3', which is not read",
        "/range": "holds depth",
        "/top/image_raw/compressed": "repeats '/top/image_raw'",
    }


ENCODERS = {
    "h264": ("libx264", {"x264-params": "keyint=8:scenecut=0:bframes=0:repeat-headers=1"}),
    "h265": (
        "libx265",
        {"x265-params": "keyint=8:scenecut=0:bframes=0:repeat-headers=1:log-level=none:pools=none"},
    ),
    "vp9": ("libvpx-vp9", {"g": "8", "lag-in-frames": "0", "deadline": "realtime", "b": "1M"}),
    "av1": ("libsvtav1", {"g": "8", "preset": "12", "svtav1-params": "pred-struct=1"}),
}


def video(format, count=24, options=None):
    name, usual = ENCODERS[format]
    encoder = av.CodecContext.create(name, "w")
    encoder.height, encoder.width, encoder.pix_fmt = 96, 160, "yuv420p"
    encoder.time_base, encoder.options = Fraction(1, 10), options or usual
    with keeping_priority():
        encoder.open()
    packets = []
    for mark in range(count):
        frame = av.VideoFrame.from_ndarray(picture(mark, size=(96, 160)), "rgb24")
        frame.pts = mark
        packets += encoder.encode(frame)
    packets += encoder.encode()
    return [
        compressed(100 * at, bytes(one), "/top/video", format) for at, one in enumerate(packets)
    ]


@pytest.mark.parametrize("format", ENCODERS)
def test_video_that_starts_between_key_frames(workspace, record, build, format):
    record(video(format)[3:], steps=24)
    built = build()
    assert built.state[:, 0].tolist() == [*range(800, 2300, 100)]
    shown = [read_picture(decode(jpeg)) for jpeg in built.members("cam0.jpg")]
    assert shown == [(mark, "top") for mark in range(8, 23)]
    assert workspace.stats()["observation.state"]["min"][0] == 800


def test_an_export_reads_the_same_frames(workspace, record, build):
    record(video("h264")[3:], steps=24)
    build(exports=["lerobot"])
    workspace.export("lerobot")
    (file,) = (workspace.folder / "out/arm/exports/lerobot").glob("videos/**/*.mp4")
    assert [read_picture(frame)[0] for frame in read_video(file)] == [*range(8, 23)]


def test_video_that_cannot_be_used(workspace, record):
    record(video("h264")[1:7], steps=7)
    assert "/top/video has no key frame" in workspace.refusal()
    record(video("h264", options={"x264-params": "bframes=2:b-adapt=0:scenecut=0"}), steps=24)
    assert "/top/video is video with B-frames" in workspace.refusal()
    frames = video("h264")
    frames[8].fields["data"] = frames[8].fields["data"][:-40]
    record(frames, steps=24)
    assert "/top/video has damaged video in message 9" in workspace.refusal()


_random = np.random.default_rng(0)
MILLIMETRES = (_random.integers(300, 9000, (30, 40)) * (_random.random((30, 40)) > 0.3)).astype(
    "<u2"
)
METRES = np.where(MILLIMETRES, MILLIMETRES / 1000, np.nan).astype("<f4")


def rvl(depth):
    nibbles, values, previous, at = [], depth.ravel().tolist(), 0, 0

    def put(number):
        while number >> 3:
            nibbles.append(number & 7 | 8)
            number >>= 3
        nibbles.append(number)

    while at < len(values):
        start = next((i for i in range(at, len(values)) if values[i]), len(values))
        stop = next((i for i in range(start, len(values)) if not values[i]), len(values))
        put(start - at)
        put(stop - start)
        for value in values[start:stop]:
            put(2 * (value - previous) if value >= previous else 2 * (previous - value) - 1)
            previous = value
        at = stop
    digits = "".join(f"{nibble:x}" for nibble in nibbles) + "0" * (-len(nibbles) % 8)
    words = np.frombuffer(bytes.fromhex(digits), ">u4").astype("<u4")
    return struct.pack("<II", *depth.shape[::-1]) + words.tobytes()


def png(values):
    buffer = io.BytesIO()
    Image.fromarray(values).save(buffer, "PNG")
    return buffer.getvalue()


def transported(format, content, a=0, b=0):
    return thrice(compressed, struct.pack("<iff", 0, a, b) + content, "/depth", format)


def depth_of(built):
    return np.asarray(Image.open(io.BytesIO(built.members("depth0.png")[0])))


DEPTH = {
    "16UC1": thrice(raw, MILLIMETRES, "16UC1", "/depth", padding=3),
    "big-endian": thrice(raw, MILLIMETRES.astype(">u2"), "16UC1", "/depth"),
    "32FC1": thrice(raw, METRES, "32FC1", "/depth"),
    "compressedDepth": transported("16UC1; compressedDepth", png(MILLIMETRES)),
    "compressedDepth png": transported("16UC1; compressedDepth png", png(MILLIMETRES)),
    "compressedDepth rvl": transported("16UC1; compressedDepth rvl", rvl(MILLIMETRES)),
    "plain png": thrice(compressed, png(MILLIMETRES), "/depth", "16UC1; png compressed "),
}


@pytest.mark.parametrize("kind", DEPTH)
def test_depth_is_exact(record, build, kind):
    record(DEPTH[kind])
    assert np.array_equal(depth_of(build(depth=["depth"])), MILLIMETRES)


def test_compressed_floats_hold_the_inverse_of_depth(record, build):
    a, b = 100 * 101, 1 - 100 * 101 / 10
    codes = np.nan_to_num(a / METRES + b).astype(np.uint16)
    record(transported("32FC1; compressedDepth png", png(codes), a, b))
    expected = np.where(codes, np.rint(1000 * a / (codes - b)), 0)
    assert np.array_equal(depth_of(build(depth=["depth"])), expected)
    assert np.allclose(expected, MILLIMETRES, rtol=1e-3)


def test_the_unit_of_mono16_is_asked_for_unless_the_bag_states_it(workspace, record, build):
    topic = "/device_0/sensor_0/Depth_0/image/data"
    record(frames := thrice(raw, MILLIMETRES * 4, "mono16", topic))
    assert "`depth_unit`" in workspace.refusal(depth=[topic])
    assert np.array_equal(depth_of(build(depth=[topic], depth_unit=0.00025)), MILLIMETRES)
    option = "/device_0/sensor_0/option/Depth Units/value"
    record([*frames, bags.Message(option, "std_msgs/msg/Float32", 0, {"data": 0.00025})])
    assert np.array_equal(depth_of(build(depth=[topic], action="next_state")), MILLIMETRES)


def test_depth_in_another_unit_than_the_rest(workspace):
    for number, kind in enumerate(["16UC1", "16UC1", "32FC1"]):
        bags.write_mcap(workspace.source / f"{number}.mcap", [*still_arm(3), *DEPTH[kind]])
    assert "/depth is 32fc1, unlike in the other recordings" in workspace.refusal(depth=["depth"])
