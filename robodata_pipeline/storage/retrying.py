"""Repeats a request that failed, by the same rules for the Hub and for buckets."""

import logging
import random
import time
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

from robodata_pipeline.core.errors import RobodataError

T = TypeVar("T")

RETRY_SECONDS = 60
RATE_LIMIT_SECONDS = 15 * 60  # three of the Hub's windows
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5
_SECONDS_BETWEEN_NOTES = 20


class PassingFailure(RobodataError):
    """A network error that a retry may overcome. `wait` is the seconds that the server asks."""

    def __init__(self, cause: str, remedy: str, wait: float | None = None) -> None:
        super().__init__(f"{cause}. {remedy}")
        self.cause, self.wait = cause, wait


def retrying(request: Callable[[], T], sleep: Callable[[float], object] = time.sleep) -> T:
    """Retries a network request after temporary failures, long enough to outlast a short outage.

    Its last failure is raised as a plain RobodataError, so that no caller repeats it further.
    """
    deadline, pause, waited = None, _FIRST_PAUSE, 0.0
    while True:
        try:
            return request()
        except PassingFailure as error:
            failure = error
        if failure.wait:
            seconds, deadline, waited = failure.wait, None, waited + failure.wait
            plan = f"Waiting {seconds:g} s, as the server asks"
        else:
            seconds, pause = pause * random.uniform(0.5, 1), min(2 * pause, _LONGEST_PAUSE)
            deadline = deadline or time.monotonic() + RETRY_SECONDS
            plan = f"Trying again for up to {RETRY_SECONDS} s"
        if waited > RATE_LIMIT_SECONDS or (deadline and time.monotonic() > deadline):
            raise RobodataError(str(failure))
        note_wait(f"{failure.cause}. {plan}.")
        sleep(seconds)


def note_wait(message: str) -> None:
    """Logs why a network request is waiting, only once for requests that fail together."""
    _log_once(message, time.monotonic() // _SECONDS_BETWEEN_NOTES)


@lru_cache
def _log_once(message: str, period: float) -> None:
    # Through `logging`, since trainers and workers wait too. Left alone, it writes to stderr.
    logging.getLogger("robodata").warning("robodata: %s", message)
