"""Lets a sensor's slow calls outlast a tick, which Dagster ends after 60 seconds."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

T = TypeVar("T")

SECONDS_FOR_ONE = 10
SECONDS_FOR_ALL = 30


class Background(Generic[T]):
    """Runs a Dagster sensor's slow checks in threads, so that they do not hold up the sensor.

    A result that is not ready in time is collected when the sensor next runs.
    """

    def __init__(self) -> None:
        self._calls: dict[Hashable, Future[T]] = {}
        self._deadline = 0.0

    def begin_tick(self) -> None:
        self._deadline = time.monotonic() + SECONDS_FOR_ALL

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self._deadline

    def result(self, name: Hashable, call: Callable[[], T]) -> T | None:
        """Runs `call` in a thread and waits briefly. Returns its result, or None if unfinished.

        Asking again under the same `name` waits for the running call instead of starting another.
        """
        if name not in self._calls:
            self._calls[name] = _start(call)
            left = max(self._deadline - time.monotonic(), 0)
            wait([self._calls[name]], min(SECONDS_FOR_ONE, left))
        return self._calls.pop(name).result() if self._calls[name].done() else None


def _start(call: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    # Not a ThreadPoolExecutor: Python waits for its threads on exit, even one stuck on a mount.
    threading.Thread(target=run, daemon=True).start()
    return future
