"""Reading gzip chunks directly gives what h5py gives."""

import io

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robodata_pipeline.sources.hdf5.chunks import read_rows
from robodata_pipeline_tests.support.hdf5 import create, frames
from robodata_pipeline_tests.support.takes import take
from robodata_pipeline_tests.support.workspace import flip_byte

VALUES = np.random.default_rng(0).integers(0, 250, (9, 100, 120, 3))


class Unsliceable(h5py.Dataset):
    def __getitem__(self, rows):
        raise AssertionError("the library was asked")


@given(
    st.sampled_from(["u1", "<u2", ">i2", "<f2", ">f4", "<f8"]),
    st.tuples(st.integers(1, 9), st.integers(64, 100), st.integers(64, 120), st.integers(1, 3)),
    st.booleans(),
    st.integers(0, 8),
    st.integers(1, 12),
)
def test_any_type_chunks_and_rows(dtype, chunks, shuffle, first, count):
    with h5py.File(io.BytesIO(), "w") as file:
        options = {"chunks": chunks, "compression": 1, "shuffle": shuffle}
        found = file.create_dataset("a", data=VALUES.astype(dtype), **options)
        rows = read_rows(Unsliceable(found.id), first, first + count)
    assert rows.dtype == dtype and np.array_equal(rows, VALUES[first : first + count])


@pytest.mark.parametrize(
    "options", [{}, {"compression": "lzf"}, {"compression": 1, "fletcher32": True}]
)
def test_other_filters(options):
    with h5py.File(io.BytesIO(), "w") as file:
        assert np.array_equal(
            read_rows(file.create_dataset("a", data=VALUES, **options), 0, 9), VALUES
        )


def test_a_chunk_that_was_stored_uncompressed():
    with h5py.File(io.BytesIO(), "w") as file:
        found = file.create_dataset("a", data=VALUES, chunks=(1, 100, 120, 3), compression=1)
        found.id.write_direct_chunk((4, 0, 0, 0), VALUES[0].tobytes(), filter_mask=1)
        assert np.array_equal(read_rows(found, 3, 6), VALUES[[3, 0, 5]])


def test_a_damaged_chunk_spoils_its_episode(workspace):
    for one in (take(0), take(1)):
        with create(path := workspace.source / f"episode_{one.number}.h5") as file:
            file.update({"state": one.state, "action": one.action})
            found = file.create_dataset(
                "top", data=frames(one), chunks=(1, 48, 80, 3), compression=1
            )
            chunk = found.id.get_chunk_info(5)
    flip_byte(path, chunk.byte_offset + chunk.size - 2)  # in its checksum
    assert list(workspace.build(max_bad_fraction=0.5).skipped) == [1]
