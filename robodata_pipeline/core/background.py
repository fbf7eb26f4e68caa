"""Runs long work in a child process that gives way to its parent, and never outlives it."""

import fcntl
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, Generic, NamedTuple, TypeVar

from robodata_pipeline.core.errors import OUT_OF_MEMORY, RobodataError, explain_os_error
from robodata_pipeline.core.progress import Advance, Progress

# On a busy core it gets a tenth of the time. At 19 it would all but stop beside a training run.
_NICENESS = 10

T = TypeVar("T")


def start_child(
    main: Callable[..., None], *arguments: str, pass_fds: Sequence[int] = ()
) -> "subprocess.Popen[bytes]":
    """Calls a top-level function in a new Python process, which ends when its `stdin` is closed.

    The system closes that when this process ends, however it ends. Ctrl-C does not reach the child.
    """
    code = (
        f"import sys, {__name__}; {__name__}._exit_with_parent(); "
        f"import {main.__module__}; {main.__module__}.{main.__name__}(*sys.argv[1:])"
    )
    return subprocess.Popen(
        [sys.executable, "-P", "-c", code, *arguments],
        stdin=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        pass_fds=pass_fds,
        process_group=0,
    )


def _exit_with_parent() -> None:
    """Makes this process exit when the pipe on its standard input is closed.

    It asks for a signal, since a thread that waited for this would keep workers from forking.
    """
    signal.signal(signal.SIGIO, lambda *_: os._exit(0))
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        os.read(0, 1)  # returns only if the pipe was closed already
        os._exit(0)


class Activity(NamedTuple):
    """What a background process is doing, and the share of it that is done, if that is known."""

    label: str
    share: float | None = None


class Background(Generic[T]):
    """A function that runs in a child process at low priority, and reports its progress.

    The function and its result must be fit to be pickled.
    """

    def __init__(self, task: Callable[[Progress], T]) -> None:
        self.activity: Activity | None = Activity("Starting")  # None once it has ended
        self._task, self._ended = task, threading.Event()
        from_child, to_parent = os.pipe()
        from_parent, to_child = os.pipe()
        theirs = from_parent, to_parent
        self._process = start_child(_serve, *map(str, theirs), pass_fds=theirs)
        for end in theirs:
            os.close(end)
        self._ours = from_child, to_child
        niceness = os.getpriority(os.PRIO_PROCESS, 0) + _NICENESS
        os.setpriority(os.PRIO_PROCESS, self._process.pid, niceness)

    def follow(self, succeeded: Callable[[T], None], failed: Callable[[str], None]) -> None:
        """Starts a thread that hands the child process's result, or its error, to a callback."""

        def run() -> None:
            try:
                succeeded(self._result())
            except RobodataError as error:
                failed(str(error))
            finally:
                self.stop()

        threading.Thread(target=run, daemon=True).start()

    def wait(self) -> None:
        """Waits until the background process has ended, and its result has been handed over."""
        self._ended.wait()

    def stop(self) -> None:
        """Kills the background process and its workers, even in mid-job."""
        with self._process, suppress(ProcessLookupError):
            if self._process.poll() is None:
                os.killpg(self._process.pid, signal.SIGKILL)
        self.activity = None
        self._ended.set()

    def _result(self) -> T:
        try:
            with open(self._ours[0], "rb") as from_child:
                with open(self._ours[1], "wb") as to_child:
                    pickle.dump(self._task, to_child)
                while isinstance(message := pickle.load(from_child), Activity):
                    self.activity = message
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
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


def _serve(from_parent: str, to_parent: str) -> None:
    """Runs, in a background process, the function that its parent sends, and sends the outcome."""
    with open(int(from_parent), "rb") as incoming, open(int(to_parent), "wb") as outgoing:
        reporter = _Reporter(outgoing)
        try:
            outcome = pickle.load(incoming)(reporter)
        except RobodataError as error:
            outcome = RobodataError(str(error))
        except OSError as error:
            outcome = RobodataError(explain_os_error(error))
        except MemoryError:
            outcome = RobodataError(OUT_OF_MEMORY)
        reporter.send(outcome)
