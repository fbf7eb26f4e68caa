"""Runs a build's work on Dask workers that it starts through Slurm when it first needs them."""

import logging
import math
import shlex
import socket
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from robodata_pipeline.config.cluster import Slurm
from robodata_pipeline.core.cluster import ClusterWorkers, silence_dask
from robodata_pipeline.core.errors import RobodataError, counted, missing_extra
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.core.workers import Job, Result
from robodata_pipeline.pipeline.slurm_jobs import SlurmJobs

# Administrators ask for few calls of squeue, so the wait between two doubles up to the longest.
SHORTEST_POLL_SECONDS, LONGEST_POLL_SECONDS = 2, 60
ROUNDS_WITHOUT_RESULT = 3  # how often all Slurm jobs may be replaced while no work gets done
_NO_STATUS_PAGE = "127.0.0.1:0"  # Dask always opens a port for one


class SlurmWorkers(ClusterWorkers):
    """Runs a build's work in Slurm jobs, and replaces those that are pre-empted or time out."""

    def __init__(
        self,
        slurm: Slurm,
        cache: Path,
        progress: Progress,
        source: Path | None,
        written: list[Path],
    ) -> None:
        super().__init__("", source, written)
        self.count = slurm.jobs * slurm.cores
        self._slurm, self._cache, self._progress = slurm, cache, progress
        self._stack, self._script = ExitStack(), ""  # the script is empty until workers are needed
        self._wanted = 0  # Slurm jobs that the work can keep busy
        self._queued = 0  # Slurm jobs that run or wait
        self._ended = 0  # Slurm jobs that have ended since work last got done
        self._connected = 0  # Dask workers
        self._next_poll, self._poll_seconds, self._waiting_for = 0.0, SHORTEST_POLL_SECONDS, ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        self._stack.close()

    def _runs_here(self, jobs: int, alongside: bool) -> bool:
        return jobs <= 1 and not self._script

    def _run(
        self, task: Callable[[Job], Result], jobs: Sequence[Job], alongside: bool
    ) -> Iterator[tuple[Job, Result]]:
        if not self._runs_here(len(jobs), alongside):
            self._script = self._script or self._start_scheduler()
            enough = min(self._slurm.jobs, math.ceil(len(jobs) / self._slurm.cores))
            self._wanted = max(self._wanted, enough)
            self._fill_queue()
        for finished in super()._run(task, jobs, alongside):
            self._ended = 0
            yield finished

    def _start_scheduler(self) -> str:
        """Starts a Dask scheduler in this process, and returns the Slurm script of its workers."""
        try:
            import dask
            import distributed
            from dask_jobqueue.slurm import SLURMJob

            # Other people share a cluster, and whoever reaches a scheduler can run code with it.
            security = distributed.Security.temporary()
        except ImportError:
            raise missing_extra("`cluster.slurm`", "slurm") from None
        silence_dask()
        slurm = self._slurm
        try:
            with dask.config.set({"distributed.scheduler.http.routes": []}):
                scheduler = distributed.LocalCluster(
                    n_workers=0,
                    security=security,
                    host=None if slurm.interface else socket.gethostname(),
                    interface=slurm.interface,
                    dashboard_address=_NO_STATUS_PAGE,
                    scheduler_kwargs={"dashboard": False},
                    silence_logs=logging.CRITICAL,
                )
        except (RuntimeError, ValueError) as error:
            raise RobodataError(f"{error}. Name a network in `cluster.slurm.interface`.") from None
        self._stack.enter_context(scheduler)
        self._address = scheduler.scheduler_address
        self._client = self._stack.enter_context(
            distributed.Client(self._address, security=security, set_as_default=False)
        )
        self._executor = self._client.get_executor(pure=False)
        self._mark_shared_folders()
        self._jobs = SlurmJobs(self._cache)
        self._stack.callback(self._jobs.close)
        job = SLURMJob(
            self._address,
            name="$SLURM_JOB_ID",
            queue=slurm.queue,
            account=slurm.account,
            walltime=math.ceil(slurm.hours * 60),
            cores=slurm.cores,
            processes=slurm.cores,
            memory=int(slurm.memory),
            interface=slurm.interface,
            python=shlex.quote(sys.executable),
            worker_extra_args=[*map(shlex.quote, self._worker_arguments(security))],
        )
        return str(job.job_script())

    def _worker_arguments(self, security: Any) -> list[str]:
        """Writes the Dask workers' TLS keys to files, and returns their command-line arguments."""
        # At its own memory limit Dask pauses a worker for good, as ours hold nothing it could free.
        arguments = ["--memory-limit=0", "--no-dashboard", f"--dashboard-address={_NO_STATUS_PAGE}"]
        keys = security.get_tls_config_for_role("worker")
        for kind in ("ca_file", "cert", "key"):
            (file := self._jobs.folder / kind).write_text(keys[kind])
            arguments.append(f"--tls-{kind.replace('_', '-')}={file}")
        return arguments

    def _fill_queue(self) -> None:
        """Submits Slurm jobs until as many run or wait as the build can keep busy."""
        if missing := max(self._wanted - self._queued, 0):
            self._jobs.submit(self._script, missing, self._slurm.sbatch)
            self._queued = self._wanted
            self._poll_in(SHORTEST_POLL_SECONDS)

    def _recount(self) -> None:
        """Asks Slurm for its jobs while some workers are missing, and replaces those that ended."""
        if not self._script:
            return
        self._staffed_at = time.monotonic()  # a queue may take hours
        before, self._connected = self._connected, len(self._client.nthreads())
        if self._connected < before:
            self._poll_in(SHORTEST_POLL_SECONDS)
        is_complete = self._connected >= self._wanted * self._slurm.cores
        if is_complete or time.monotonic() < self._next_poll:
            return
        self._poll_in(min(2 * self._poll_seconds, LONGEST_POLL_SECONDS))
        if (reasons := self._jobs.reasons()) is None:
            return
        ended = max(self._queued - len(reasons), 0)
        self._ended += ended
        if self._ended >= ROUNDS_WITHOUT_RESULT * self._wanted:
            raise self._jobs_fail()
        if ended:
            self._progress.note(f"Replacing {counted(ended, 'Slurm job')} that ended early")
        self._queued = len(reasons)
        self._fill_queue()
        waiting_for = ", ".join(sorted({*reasons} - {"None"}))
        if waiting_for and waiting_for != self._waiting_for and not self._connected:
            self._progress.note(f"Slurm's jobs {self._jobs.name} are waiting ({waiting_for})")
            self._waiting_for = waiting_for

    def _poll_in(self, seconds: int) -> None:
        self._poll_seconds, self._next_poll = seconds, time.monotonic() + seconds

    def _jobs_fail(self) -> RobodataError:
        log = self._jobs.last_log()
        return RobodataError(
            f"{counted(self._ended, 'Slurm job')} ended without finishing any work. The nodes must "
            f"see {self._cache} and {sys.executable}, and reach {self._address} (else set "
            "`interface`), and the jobs need enough `memory` and `hours`. Finished episodes are "
            f"kept. {'The last job printed:' if log else 'No job wrote a log.'}\n{log}".rstrip()
        )
