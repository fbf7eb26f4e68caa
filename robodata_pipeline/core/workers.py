"""Runs independent jobs on all cores."""

import itertools
import os
import signal
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from multiprocessing.connection import Connection
from multiprocessing.context import ForkContext, SpawnContext, SpawnProcess
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from robodata_pipeline.core.batching import batched
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.progress import Meter

Job = TypeVar("Job")
Result = TypeVar("Result")

# Enough batches that no worker idles for long at the end, few enough that each pays its way.
BATCHES_PER_WORKER = 8


def usable_cores() -> int:
    """Counts the processor cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Workers:
    """A pool of processes that starts when first needed, and never outlives its parent."""

    are_local = True

    def __init__(self, count: int | None = None) -> None:
        self.count = count or usable_cores()
        self._pool: ProcessPoolExecutor | None = None
        self._lifeline: tuple[Connection, Connection] | None = None

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def run(
        self,
        task: Callable[[Job], Result],
        jobs: Sequence[Job],
        meter: Meter | None = None,
        *,
        alongside: bool = False,
    ) -> Iterator[tuple[Job, Result]]:
        """Runs `task` on each job in worker processes, and yields each finished job and result.

        `task` must be a top-level function. A single job runs in this process. So do all jobs if
        there is only one worker, unless `alongside` says that this process has other work to do.
        """
        results = self._run(task, jobs, alongside)
        return meter.follow(jobs, results) if meter and jobs else results

    def _run(
        self, task: Callable[[Job], Result], jobs: Sequence[Job], alongside: bool
    ) -> Iterator[tuple[Job, Result]]:
        if self._runs_here(len(jobs), alongside):
            yield from ((job, task(job)) for job in jobs)
            return
        waiting = iter(jobs)
        running: dict[Future[Result], Job] = {}
        try:
            while True:
                room = max(3 * self.count - len(running), 0)  # a cluster may have shrunk
                for job in itertools.islice(waiting, room):
                    running[self._submit(task, job)] = job
                if not running:
                    return
                for future in self._wait(running):
                    yield running.pop(future), self._result(future)
        except BrokenExecutor:
            raise RobodataError(
                "a worker process died, perhaps for lack of memory. Run again, with fewer "
                "`workers` if it recurs; finished episodes are kept."
            ) from None
        finally:
            if running:
                self.stop()

    def map(
        self, task: Callable[[Job], Result], jobs: Sequence[Job], meter: Meter | None = None
    ) -> list[Result]:
        """Runs `task` on each job, and returns the results in the order of `jobs`."""
        results = {id(job): result for job, result in self.run(task, jobs, meter)}
        return [results[id(job)] for job in jobs]

    def batches(
        self, items: Sequence[Job], heaviest: float, weight: Callable[[Job], float] = lambda _: 1
    ) -> list[list[Job]]:
        """Splits work items, in order, into batches, so that each worker process gets several.

        A batch ends at the latest when its total `weight` reaches `heaviest`.
        """
        share = sum(map(weight, items)) / (self.count * BATCHES_PER_WORKER)
        return list(batched(items, weight, min(heaviest, share)))

    def stop(self) -> None:
        """Kills the worker processes at once, even in mid-job: all that they write is atomic."""
        for end in self._lifeline or ():
            end.close()
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
        self._pool, self._lifeline = None, None

    def _runs_here(self, jobs: int, alongside: bool) -> bool:
        return jobs <= 1 or (self.count == 1 and not alongside)

    def _submit(self, task: Callable[[Job], Result], job: Job) -> Future[Result]:
        return (self._pool or self._start(task)).submit(task, job)

    def _wait(self, running: Collection[Future[Result]]) -> set[Future[Result]]:
        return wait(running, return_when=FIRST_COMPLETED).done

    def _result(self, future: Future[Result]) -> Result:
        return future.result()

    def _start(self, task: Callable[[Job], Result]) -> ProcessPoolExecutor:
        context = process_context(imports_main=task.__module__ == "__main__")
        self._lifeline = context.Pipe(duplex=False)
        self._pool = ProcessPoolExecutor(self.count, context, _serve, self._lifeline)
        return self._pool


class _ProcessWithoutMain(SpawnProcess):
    """A spawned worker process that does not import its parent's main script.

    Python normally imports it, to find the functions defined there. A build's tasks need none of
    them, and a script that calls `build` without a `__main__` guard would build in every worker.
    """

    def start(self) -> None:
        script = sys.modules["__main__"]
        sys.modules["__main__"] = ModuleType("__main__")
        try:
            super().start()
        finally:
            sys.modules["__main__"] = script


class _SpawnWithoutMain(SpawnContext):
    Process = _ProcessWithoutMain


def process_context(
    may_fork: bool = True, imports_main: bool = False
) -> ForkContext | SpawnContext:
    """Returns the quickest safe way to start a child process of this one: to fork, or to spawn."""
    # A fork saves the child a second of imports, but is unsafe beside other threads.
    if may_fork and _is_only_thread():
        return ForkContext()
    return SpawnContext() if imports_main else _SpawnWithoutMain()


def _is_only_thread() -> bool:
    """Tells whether this process has a single thread, so that it is safe to fork.

    Libraries' own threads count too: a forked FFmpeg would wait for its helpers for ever.
    """
    try:
        names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    except OSError:
        return False
    # pyarrow's allocator keeps a thread, but is made to be forked.
    return sum(not name.startswith("jemalloc") for name in names) == 1


def _serve(lifeline: Connection, parents_end: Connection) -> None:
    """Sets up a new worker process so that it exits when its parent ends or is killed."""

    def exit_with_parent() -> None:
        lifeline.poll(None)
        os._exit(0)

    parents_end.close()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=exit_with_parent, daemon=True).start()
