"""The commands that serve pages serve them to this machine alone."""

import os
import socket

from robodata_pipeline.core.errors import RobodataError

LOOPBACK = "127.0.0.1"


def listen(port: int) -> socket.socket:
    """Port 0 is any free one."""
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise RobodataError(
            f"cannot use port {port} ({os.strerror(error.errno or 0)}). Choose another with --port."
        ) from None
