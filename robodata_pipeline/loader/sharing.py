"""Shares the record of which epoch comes next between a process and its DataLoader's workers."""

import fcntl
import multiprocessing
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import DupFd
from typing import Any

from torch.utils.data import get_worker_info

from robodata_pipeline.loader.passes import Passes, PassRecord


class SharedPassRecord(PassRecord):
    """A training dataset's epoch and resume position, shared with its DataLoader's workers.

    It lies in a file without a name, whose lock works however the workers are started.

    A script may also hand its dataset to ranks that it starts. They inherit the file but must
    not advance each other's epoch, so it holds an entry for each process that trains.
    """

    _file: int
    _trainer: int  # the process whose entry a new one starts from

    def __init__(self, passes: Passes) -> None:
        self._adopt(_nameless_file(), os.getpid())
        os.write(self._file, pickle.dumps({self._trainer: passes}))

    @contextmanager
    def opened(self) -> Iterator[Passes]:
        parent = multiprocessing.parent_process() if get_worker_info() else None
        trainer = parent.pid if parent and parent.pid else os.getpid()
        fcntl.lockf(self._file, fcntl.LOCK_EX)
        try:
            os.lseek(self._file, 0, os.SEEK_SET)
            entries = pickle.loads(os.read(self._file, os.fstat(self._file).st_size))
            if trainer not in entries:
                entries[trainer] = deepcopy(entries[self._trainer])
            yield entries[trainer]
            os.pwrite(self._file, pickle.dumps(entries), 0)
            self._trainer = trainer
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles a training dataset's epoch and resume position.

        A process that is being spawned goes on sharing them with this one. Any other copy gets its
        own.
        """
        if get_spawning_popen():
            return _inherited, (DupFd(self._file), self._trainer)
        with self.opened() as passes:
            return SharedPassRecord, (passes,)

    def _adopt(self, file: int, trainer: int) -> None:
        self._file, self._trainer = file, trainer
        weakref.finalize(self, os.close, file)


def _inherited(file: Any, trainer: int) -> SharedPassRecord:
    record = SharedPassRecord.__new__(SharedPassRecord)
    record._adopt(file.detach(), trainer)
    return record


def _nameless_file() -> int:
    if hasattr(os, "memfd_create"):  # a cluster's temporary folder may have no locks
        return os.memfd_create("robodata-passes")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
