"""Runs the loader's work on background threads. Reading and decoding release Python's lock."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from robodata_pipeline.core.workers import usable_cores
from robodata_pipeline.storage.folder import Folder
from robodata_pipeline.storage.local import LocalFolder

T = TypeVar("T")
R = TypeVar("R")

# Past this many, they mostly wait for Python's lock, and keep the trainer waiting for it too.
MOST_THREADS = 8


def default_threads(workers: int) -> int:
    """Returns how many decoding threads a process gets, given the DataLoader workers per rank."""
    processes = workers * int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(1, min(usable_cores() // processes, MOST_THREADS))


@contextmanager
def thread_pool(threads: int) -> Iterator[Executor]:
    """Yields a pool of threads that is shut down afterwards without waiting for them.

    It must not wait, since an abandoned iterator may be garbage-collected on any thread.
    """
    pool = ThreadPoolExecutor(threads, "robodata-loader")
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_reads(read: Callable[[T], R], items: Sequence[T], storage: Folder) -> list[R]:
    """Returns `read` of each item, such as a mixture's datasets, several at once from a bucket.

    One after another, 40 datasets would wait for the server 40 times as long as one. On a disk,
    threads would only contend for Python's lock.
    """
    if isinstance(storage, LocalFolder) or len(items) == 1:
        return list(map(read, items))
    with thread_pool(MOST_THREADS) as pool:
        return list(pool.map(read, items))


def one_ahead(items: Iterator[T], pool: Executor) -> Iterator[T]:
    """Yields an iterator's items, prefetching the next on another thread while one is in use."""
    coming = pool.submit(next, items, None)
    while (item := coming.result()) is not None:
        coming = pool.submit(next, items, None)
        yield item
