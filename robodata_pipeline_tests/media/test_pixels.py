import io

import numpy as np
import pytest
from PIL import Image

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.media.stills import StillEncoder
from robodata_pipeline_tests.support.lerobot import video_path, write_v2
from robodata_pipeline_tests.support.media import (
    assert_faithful,
    decode,
    encode,
    read_video,
    resized,
    scenery,
    write_video,
)
from robodata_pipeline_tests.support.takes import take

BT709, BT601, LIMITED, FULL = 1, 6, 1, 2


def packed_frame(workspace, image, size, **video):
    write_v2(workspace.source, [take(0, 2)], ["top"])
    write_video(video_path(workspace.source, 0), [image] * 2, **video)
    return decode(workspace.build(image={"size": size}).samples()[0]["cam0.jpg"])


@pytest.mark.parametrize("size", [None, (224, 224)])
@pytest.mark.parametrize(
    "colour", [(BT601, LIMITED), (BT601, FULL), (BT709, LIMITED), (BT709, FULL)]
)
def test_colour_range_and_matrix_are_respected(workspace, colour, size):
    image = scenery((240, 320))
    packed = packed_frame(workspace, image, size, colour=colour)
    assert_faithful(packed, resized(image, size) if size else image)


@pytest.mark.parametrize(
    ("pixels", "shape"),
    [
        ("yuv420p10le", (240, 320)),
        ("yuv444p", (241, 323)),
        ("yuv422p", (250, 170)),
        ("yuvj420p", (246, 330)),
        ("gray", (240, 320)),
    ],
)
@pytest.mark.parametrize("size", [None, (225, 223)])
def test_other_pixel_formats_and_odd_sizes(workspace, pixels, shape, size):
    packed = packed_frame(workspace, scenery(shape), size, pixels=pixels)
    plain = next(read_video(video_path(workspace.source, 0)))
    assert_faithful(packed, resized(plain, size) if size else plain)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("shape", [(720, 1280), (501, 333), (100, 100)])
def test_stills_are_scaled_and_padded_like_the_plain_route(kind, shape):
    encoded = encode(scenery(shape), kind)
    jpeg = StillEncoder((224, 224), 90).encode(encoded)
    assert_faithful(decode(jpeg.content), resized(decode(encoded), (224, 224)))


@pytest.mark.parametrize(("mode", "kind"), [("L", "PNG"), ("RGBA", "PNG"), ("CMYK", "JPEG")])
def test_stills_of_other_modes_become_rgb(mode, kind):
    buffer = io.BytesIO()
    Image.fromarray(scenery((200, 200))).convert(mode).save(buffer, kind, quality=98)
    content = StillEncoder(None, 90).encode(buffer.getvalue()).content
    assert Image.open(io.BytesIO(content)).mode == "RGB"
    assert_faithful(decode(content), decode(buffer.getvalue()))


@pytest.mark.parametrize("size", [None, (32, 32)])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (encode(scenery((64, 64)))[:-300], "truncated"),
        (encode(scenery((64, 64)), "PNG")[:-300], "truncated"),
        (b"not an image", "undecodable"),
        (encode(np.zeros((8, 8), np.uint16), "PNG"), "depth"),
        (encode(np.zeros((1, 9000, 3), np.uint8)), "the limit"),
    ],
    ids=["short JPEG", "short PNG", "text", "depth", "too wide"],
)
def test_unusable_stills(content, cause, size):
    with pytest.raises(BadEpisode, match=cause):
        StillEncoder(size, 90).encode(content)
