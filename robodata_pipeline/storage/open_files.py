"""Keeps a bounded number of files open, for many small reads."""

import os

from typing_extensions import Self  # noqa: UP035, since the client runs on Python 3.10

MOST_OPEN = 64


class OpenFiles(dict[str | bytes, int]):
    """A dictionary of file descriptors by path, which opens each file when it is first looked up.

    It limits how many are open, so looking up another path may close an earlier descriptor.
    """

    def __missing__(self, path: str | bytes) -> int:
        if len(self) >= MOST_OPEN:
            # Files are visited in cycles, so the newest is the one needed last.
            os.close(self.popitem()[1])
        self[path] = os.open(path, os.O_RDONLY)
        return self[path]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        while self:
            os.close(self.popitem()[1])
