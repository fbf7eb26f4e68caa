"""Keeps a library from giving this process real-time priority."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def keeping_priority() -> Iterator[None]:
    """Undoes a change of scheduling policy within the block, also in threads that started there.

    Run as root, SVT-AV1 gives the thread that opens it the highest real-time priority, for good.
    Every later thread and child process inherits that, and a few busy ones freeze the machine.
    """
    if not hasattr(os, "sched_getscheduler"):  # macOS
        yield
        return
    policy, priority = os.sched_getscheduler(0), os.sched_getparam(0)
    others = _threads() - {threading.get_native_id()}
    try:
        yield
    finally:
        if os.sched_getscheduler(0) != policy:
            for thread in _threads() - others:
                with suppress(ProcessLookupError):  # it has just ended
                    os.sched_setscheduler(thread, policy, priority)


def _threads() -> set[int]:
    return {int(name) for name in os.listdir("/proc/self/task")}
