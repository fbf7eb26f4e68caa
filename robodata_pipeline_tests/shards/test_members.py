"""Our own tar and npz writers against the standard ones."""

import io
import tarfile
import zipfile

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from robodata_pipeline.format import tar
from robodata_pipeline.format.npz import NpzTemplate

NAMES = st.text("abzAZ09_-.", min_size=1, max_size=100)


@given(st.lists(st.tuples(NAMES, st.integers(0, 8**11 - 1)), min_size=1, max_size=5))
def test_tar_headers_are_tarfiles(members):
    names, sizes = zip(*members, strict=True)
    for header, (name, size) in zip(tar.headers(names, np.array(sizes)), members, strict=True):
        info = tarfile.TarInfo(name)
        info.size = size
        assert header.tobytes() == info.tobuf(tarfile.USTAR_FORMAT)


@given(
    shape=st.lists(st.integers(1, 40), max_size=2),
    dtype=st.sampled_from(["<f4", "<i4", "?", "<f8"]),
    count=st.integers(1, 4),
)
def test_npz_members_are_those_of_np_save(shape, dtype, count):
    varying = np.random.default_rng(0).integers(0, 5, (count, *shape)).astype(dtype)
    template = NpzTemplate({"varying": np.zeros(shape, dtype), "fixed": np.array(7, "<i4")})
    files = np.empty((count, template.size), np.uint8)
    template.fill(files, {"varying": varying})
    for file, expected in zip(files, varying, strict=True):
        assert zipfile.ZipFile(io.BytesIO(file)).testzip() is None
        loaded = np.load(io.BytesIO(file))
        assert loaded.files == ["varying", "fixed"]
        np.testing.assert_array_equal(loaded["varying"], expected, strict=True)
        np.testing.assert_array_equal(loaded["fixed"], np.int32(7), strict=True)
