"""Lets readers open a remote source's file in the same way, whether or not it is downloaded."""

from abc import ABC, abstractmethod
from pathlib import Path, PosixPath
from typing import BinaryIO


class LazyPath(PosixPath, ABC):
    """A path in the local copy of a remote source, where a file's content may be on the server.

    Such a file is empty on the disk, but the method `open` gives its content all the same. Paths
    that are made from this one with `/`, `parent` or `glob` are of its class, also in workers.
    """

    @abstractmethod
    def listed(self) -> tuple[int, str] | None:
        """Returns the size and the hash of a file that is downloaded only for a while, else None.

        Both come from the server's list of files, so they are the same while it is not here.
        """

    @abstractmethod
    def open_remote(self) -> BinaryIO | None:
        """Opens a file for reading from the server, or returns None if it is whole on the disk."""


def remote_file(path: Path) -> BinaryIO | None:
    """Opens a source's file if it is only on a server, for libraries that bypass `Path.open`."""
    return path.open_remote() if isinstance(path, LazyPath) else None
