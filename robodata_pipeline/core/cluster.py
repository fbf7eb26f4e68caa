"""Runs the same jobs on a Dask cluster whose workers share storage with this machine."""

import logging
import pickle
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Self

from robodata_pipeline.core.errors import RobodataError, missing_extra
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.workers import Job, Result, Workers

CONNECT_SECONDS = 5
SECONDS_WITHOUT_WORKERS = 120
_RECOUNT_SECONDS = 1


class ClusterWorkers(Workers):
    """Runs jobs on a Dask cluster, whose workers must have this code and see the same files."""

    are_local = False

    def __init__(self, address: str, source: Path | None, written: list[Path]) -> None:
        super().__init__(1)
        self._address, self._source, self._written = address, source, written
        self._shared: list[str] = []
        self._submitted: set[Future[Any]] = set()
        self._counted_at = self._staffed_at = time.monotonic()

    def __enter__(self) -> Self:
        try:
            import distributed
        except ImportError:
            raise missing_extra("`cluster`", "dask") from None
        silence_dask()
        try:
            self._client = distributed.Client(
                self._address, timeout=CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, TypeError, ValueError):
            raise RobodataError(
                f"cannot reach a Dask scheduler at {self._address}. Start it, or drop `cluster`."
            ) from None
        try:
            self._check_workers()
        except BaseException:
            self._client.close()
            raise
        self._executor = self._client.get_executor(pure=False)
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        with suppress(OSError, TimeoutError):  # the scheduler may be gone
            self._client.close()

    def stop(self) -> None:
        """Cancels the Dask jobs that are waiting. Those that have begun run on harmlessly."""
        while self._submitted:
            self._submitted.pop().cancel()

    def batches(
        self, items: Sequence[Job], heaviest: float, weight: Callable[[Job], float] = lambda _: 1
    ) -> list[list[Job]]:
        self._recount()
        return super().batches(items, heaviest, weight)

    def _recount(self) -> None:
        """Updates the count of the Dask cluster's worker threads, unless that was done just now.

        The count decides how many jobs are submitted at a time.
        """
        if time.monotonic() - self._counted_at >= _RECOUNT_SECONDS:
            if self._client.status != "running":
                raise self._lost()
            with suppress(OSError):
                if threads := sum(self._client.nthreads().values()):
                    self.count, self._staffed_at = threads, time.monotonic()
            self._counted_at = time.monotonic()

    def _check_workers(self) -> None:
        """Raises unless the Dask cluster has workers, all with our code and shared folders."""
        with suppress(TimeoutError):
            self._client.wait_for_workers(1, timeout=CONNECT_SECONDS)
        self.count = sum(self._client.nthreads().values())
        if not self.count:
            raise RobodataError(f"the cluster at {self._address} has no workers. Start some.")
        self._mark_shared_folders()
        for worker, fault in self._client.run(_inspector(), code_version(), self._shared).items():
            if fault:
                raise RobodataError(f"the Dask worker {worker} {fault}")

    def _mark_shared_folders(self) -> None:
        """Picks or makes a file for Dask workers to look for, in each folder that they must see.

        The folder's name is not enough, since a worker could have another folder of that name.
        """
        if source := self._source:
            self._shared.append(str(next(source.iterdir(), source) if source.is_dir() else source))
        for folder in self._written:
            (token := folder / f"shared-{time.time_ns()}").touch()
            self._shared.append(str(token))

    def _runs_here(self, jobs: int, alongside: bool) -> bool:
        return False

    def _submit(self, task: Callable[[Job], Result], job: Job) -> Future[Result]:
        # As bytes, since Dask would search lists and dataclasses for tasks of its own.
        call = pickle.dumps((task, job))
        try:
            future: Future[Result] = self._executor.submit(
                _call, call, code_version(), tuple(self._shared)
            )
        except Exception:
            raise self._lost() from None
        self._submitted.add(future)
        return future

    def _wait(self, running: Collection[Future[Result]]) -> set[Future[Result]]:
        """Waits until some Dask jobs have finished, and returns those.

        It returns early, with none, if the cluster grows, so that the new workers can be given
        jobs.
        """
        before, self._staffed_at = self.count, time.monotonic()
        while True:
            done = wait(running, _RECOUNT_SECONDS, FIRST_COMPLETED).done
            self._recount()
            if done or self.count > before:
                return done
            if time.monotonic() - self._staffed_at > SECONDS_WITHOUT_WORKERS:
                raise self._lost()

    def _result(self, future: Future[Result]) -> Result:
        import distributed

        self._submitted.discard(future)
        try:
            return future.result()
        except distributed.KilledWorker:
            raise RobodataError(
                "one job killed several Dask workers, perhaps for lack of memory. Give them more, "
                "and run again; finished episodes are kept."
            ) from None
        except CancelledError:
            raise self._lost() from None

    def _lost(self) -> RobodataError:
        return RobodataError(
            f"lost the Dask scheduler at {self._address}, or all its workers. Run again when they "
            "are back; finished episodes are kept."
        )


def silence_dask() -> None:
    """Turns off Dask's logging, whose tracebacks would repeat failures that we report in words."""
    for name in list(logging.root.manager.loggerDict):
        if name.startswith(("distributed", "tornado", "asyncio")):
            logging.getLogger(name).setLevel(logging.CRITICAL)


@cache
def code_version() -> str:
    """Returns a hash of this package's code: two clones can differ under one version number."""
    package = Path(__file__).parents[1]
    return key_of([file.read_text("utf-8") for file in sorted(package.rglob("*.py"))])[:8]


def _inspector() -> Callable[[str, Collection[str]], str | None]:
    """Returns a function for checking that a Dask worker has our code and sees our folders.

    That function returns what is wrong, or None. It is nested so that Dask sends its code along,
    and so it runs even on a worker that lacks this package.
    """

    def inspect(version: str, shared: Collection[str]) -> str | None:
        import os

        try:
            from robodata_pipeline.core.cluster import code_version

            theirs = code_version()
        except ImportError:
            theirs = "none"
        if theirs != version:
            return (
                f"has another version of robodata-pipeline (code {theirs}, here {version}). "
                "Install the same one there, and restart it."
            )
        for path in shared:
            if not os.path.lexists(path):
                return f"cannot see {os.path.dirname(path)}. Mount it there under the same path."
        return None

    return inspect


def _call(call: bytes, version: str, shared: Collection[str]) -> Any:
    """Runs a pickled job on a Dask worker, after checking the worker, which may be new."""
    if fault := _inspector()(version, shared):
        raise RobodataError(f"a Dask worker {fault}")
    task, job = pickle.loads(call)
    return task(job)
