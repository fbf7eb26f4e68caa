"""A read that fails once says nothing about the file."""

import errno

import av
import h5py
import pyarrow.parquet as pq
import pytest
import simplejpeg

from robodata_pipeline_tests.support.hdf5 import write_aloha
from robodata_pipeline_tests.support.lerobot import write_v2, write_v3
from robodata_pipeline_tests.support.takes import takes


def in_hdf5(root, recorded):
    write_aloha(root, recorded, jpeg=True)


HDF5_WORDS = "Unable to open object (file read failed: errno = 5, error message = 'I/O error')"
FAILURES = {
    "video disk": (write_v2, av, "open", av.error.OSError(errno.EIO, "Input/output error")),
    "video network": (write_v3, av, "open", av.error.TimeoutError(errno.ETIMEDOUT, "Timed out")),
    "video memory": (write_v2, av, "open", av.error.MemoryError(errno.ENOMEM, "No memory")),
    "table disk": (write_v3, pq.ParquetFile, "read", OSError(errno.ESTALE, "Stale file handle")),
    "table memory": (write_v2, pq.ParquetFile, "read", MemoryError()),
    "hdf5 network": (in_hdf5, h5py, "File", OSError(errno.ETIMEDOUT, "Timed out")),
    "hdf5 in words": (in_hdf5, h5py.Dataset, "__getitem__", KeyError(HDF5_WORDS)),
    "jpeg memory": (in_hdf5, simplejpeg, "decode_jpeg", ValueError("Insufficient memory (case 4)")),
}


def fail_once(monkeypatch, owner, name, error, turn):
    real, calls = getattr(owner, name), []

    def flaky(*arguments, **options):
        calls.append(1)
        if len(calls) == turn:
            raise error
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, flaky)
    return calls


@pytest.mark.parametrize("turn", [1, 3])
@pytest.mark.parametrize("kind", FAILURES)
def test_it_fails_this_build_and_no_later_one(workspace, monkeypatch, kind, turn):
    write, *failure = FAILURES[kind]
    write(workspace.source, takes(3))
    settings = {"max_bad_fraction": 1, "swap_red_blue": False, "prompts": "go"}
    with monkeypatch.context() as patch:
        fail_once(patch, *failure, turn)
        assert "bad" not in workspace.refusal(**settings).replace(str(workspace.folder), "")
    workspace.build(**settings).assert_holds(takes(3), tasks=["go"] * 3)


def test_one_that_passes_for_damage_does_not_recur(workspace, monkeypatch):
    write_v2(workspace.source, takes(3))
    calls = fail_once(monkeypatch, av, "open", av.error.InvalidDataError(1, "Invalid data"), 2)
    workspace.build(max_bad_fraction=1).assert_holds(takes(3))
    assert len(calls) == 7
