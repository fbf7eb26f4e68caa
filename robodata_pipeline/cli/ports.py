"""Opens the ports on which commands serve their pages, to this machine alone."""

import os
import socket

from robodata_pipeline.core.errors import RobodataError

LOOPBACK = "127.0.0.1"


def listen(port: int) -> socket.socket:
    """Opens a listening socket on loopback. Port 0 stands for any free port."""
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise RobodataError(
            f"cannot use port {port} ({os.strerror(error.errno or 0)}). Choose another with --port."
        ) from None
