"""Runs long work in a child process that gives way to its parent, and never outlives it."""

import fcntl
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import parent_process
from multiprocessing.connection import Connection
from typing import Any, BinaryIO, Generic, NamedTuple, TypeVar, cast

from robodata_pipeline.core.errors import OUT_OF_MEMORY, RobodataError, explain_os_error
from robodata_pipeline.core.progress import Advance, Progress
from robodata_pipeline.core.workers import process_context

# On a busy core it gets a tenth of the time. At 19 it would all but stop beside a training run.
_NICENESS = 10

T = TypeVar("T")


def start_child(main: Callable[..., None], *arguments: str) -> "subprocess.Popen[bytes]":
    """Calls a top-level function in a new Python process, which ends when its `stdin` is closed.

    The system closes that when this process ends, however it ends. Ctrl-C does not reach the child.
    """
    code = (
        f"import sys, {__name__}; {__name__}._exit_when_closed(0); "
        f"import {main.__module__}; {main.__module__}.{main.__name__}(*sys.argv[1:])"
    )
    return subprocess.Popen(
        [sys.executable, "-P", "-c", code, *arguments],
        stdin=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        process_group=0,
    )


def _exit_when_closed(pipe: int) -> None:
    """Makes this process exit when the other end of a pipe is closed, as its parent's death does.

    It asks for a signal, since a thread that waited for this would keep workers from forking.
    """
    signal.signal(signal.SIGIO, lambda *_: os._exit(0))
    fcntl.fcntl(pipe, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        os.read(pipe, 1)  # returns only if the pipe was closed already
        os._exit(0)


class Activity(NamedTuple):
    """What a background process is doing, and the share of it that is done, if that is known."""

    label: str
    share: float | None = None


class Background(Generic[T]):
    """A function that runs in a child process at low priority, and reports its progress.

    The function and its result must be fit to be pickled.
    """

    def __init__(self, task: Callable[[Progress], T], may_fork: bool) -> None:
        self.activity: Activity | None = Activity("Starting")  # None once it has ended
        self._ended, self._is_stopped = threading.Event(), False
        context = process_context(may_fork)
        self._from_child, to_parent = context.Pipe(duplex=False)
        with to_parent:
            self._process = context.Process(target=_serve, args=(task, to_parent))
            self._process.start()
        self._pid = cast(int, self._process.pid)
        os.setpriority(os.PRIO_PROCESS, self._pid, os.getpriority(os.PRIO_PROCESS, 0) + _NICENESS)

    def follow(self, succeeded: Callable[[T], None], failed: Callable[[str], None]) -> None:
        """Starts a thread that hands the child process's result, or its error, to a callback."""

        def run() -> None:
            try:
                succeeded(self._result())
            except RobodataError as error:
                if not self._is_stopped:
                    failed(str(error))
            finally:
                self.stop()

        threading.Thread(target=run, daemon=True).start()

    def wait(self) -> None:
        """Waits until the background process has ended, and its result has been handed over."""
        self._ended.wait()

    def stop(self) -> None:
        """Kills the background process and its workers, even in mid-job."""
        self._is_stopped = True
        if self._process.is_alive():
            self._process.kill()
            with suppress(ProcessLookupError):  # it had yet to make its group
                os.killpg(self._pid, signal.SIGKILL)
        self._process.join()
        self.activity = None
        self._ended.set()

    def _result(self) -> T:
        try:
            with (
                self._from_child,
                open(self._from_child.fileno(), "rb", closefd=False) as from_child,
            ):
                while isinstance(message := pickle.load(from_child), Activity):
                    self.activity = message
        except (EOFError, pickle.UnpicklingError):
            raise RobodataError(
                "its process died, perhaps for lack of memory. The terminal may say more."
            ) from None
        if isinstance(message, RobodataError):
            raise message
        result: T = message
        return result


class _Reporter(Progress):
    """Sends a background process's progress, and then its result, to its parent through a pipe."""

    def __init__(self, pipe: BinaryIO) -> None:
        self._pipe = pipe

    def send(self, message: Any) -> None:
        pickler = pickle.Pickler(self._pipe)
        pickler.fast = True  # else both sides would keep a table of every object sent
        pickler.dump(message)
        self._pipe.flush()

    @contextmanager
    def task(self, label: str, total: int, unit: str) -> Iterator[Advance]:
        done = 0

        def advance(more: int) -> None:
            nonlocal done
            done += more
            self.send(Activity(label, done / (total or 1)))

        advance(0)
        yield advance

    def note(self, message: str) -> None:
        self.send(Activity(message))


def _serve(task: Callable[[Progress], object], to_parent: Connection) -> None:
    """Runs a function in a background process, and sends its parent the result or the error."""
    os.setpgid(0, 0)  # so that Ctrl-C does not reach it, and its workers can be killed with it
    parent = parent_process()
    assert parent
    _exit_when_closed(parent.sentinel)
    gc.freeze()  # searching what a fork inherits would copy all of its memory
    with open(to_parent.fileno(), "wb", closefd=False) as outgoing:
        reporter = _Reporter(outgoing)
        try:
            outcome = task(reporter)
        except RobodataError as error:
            outcome = RobodataError(str(error))
        except OSError as error:
            outcome = RobodataError(explain_os_error(error))
        except MemoryError:
            outcome = RobodataError(OUT_OF_MEMORY)
        reporter.send(outcome)
