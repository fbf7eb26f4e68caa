"""Reports a build's progress as lines in its run's log."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from robodata_pipeline.core.errors import readable
from robodata_pipeline.core.progress import Advance, Progress

SECONDS_BETWEEN_LINES = 10


class LoggedProgress(Progress):
    """A progress reporter that writes to a Dagster step's log, and forwards to another reporter."""

    def __init__(self, log: logging.Logger, also: Progress) -> None:
        self._log, self._also = log, also

    @contextmanager
    def task(self, label: str, total: int, unit: str) -> Iterator[Advance]:
        started = logged = time.monotonic()
        done = 0

        def advance(count: int) -> None:
            nonlocal done, logged
            done += count
            pass_on(count)
            if done == total or time.monotonic() - logged >= SECONDS_BETWEEN_LINES:
                logged = time.monotonic()
                layout = "{desc}: {n_fmt} of {total_fmt}{unit}, {rate_noinv_fmt}, {remaining} left"
                self._log.info(
                    tqdm.format_meter(
                        done,
                        total,
                        logged - started,
                        prefix=label,
                        unit=f" {unit}",
                        unit_scale=total > 9999,
                        bar_format=layout,
                    )
                )

        with self._also.task(label, total, unit) as pass_on:
            yield advance

    def note(self, message: str) -> None:
        self._log.warning(readable(message))
        self._also.note(message)
