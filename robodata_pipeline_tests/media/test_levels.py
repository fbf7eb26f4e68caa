"""JPEGs of video frames, against the plain way through FFmpeg's scaler."""

import av
import numpy as np
import pytest
import simplejpeg
from av.video.reformatter import ColorRange, Colorspace, Interpolation

from robodata_pipeline.media.codecs import Codecs


@pytest.mark.parametrize("levels", [0, 1, 2])
@pytest.mark.parametrize("matrix", [1, 2, 5, 6])
def test_an_unscaled_frame_gets_the_scalers_levels(matrix, levels):
    noise = np.random.default_rng(0).integers(0, 256, (90, 70), np.uint8)
    frame = av.VideoFrame.from_ndarray(noise, "yuv420p")
    frame.colorspace, frame.color_range = matrix, levels
    exact = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.BITEXACT
    scaled = frame.reformat(
        dst_colorspace=Colorspace.ITU601, dst_color_range=ColorRange.JPEG, interpolation=exact
    )
    luma, chroma = np.split(scaled.to_ndarray(), [60])
    expected = simplejpeg.encode_jpeg_yuv_planes(luma, *chroma.reshape(2, 30, 35), quality=100)
    assert Codecs(None).encode(frame).content == expected
