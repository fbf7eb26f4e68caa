"""Runs the review server on a socket until it is told to stop."""

import signal
import socket
from contextlib import suppress

import uvicorn
from starlette.types import ASGIApp

from robodata_pipeline.cli.ports import LOOPBACK
from robodata_pipeline.cli.terminal import say


def address_of(server: socket.socket, secret: str) -> str:
    return f"http://{LOOPBACK}:{server.getsockname()[1]}/{secret}/"


def serve_app(app: ASGIApp, server: socket.socket, greeting: str) -> None:
    """Prints a greeting, answers a web app's requests, and returns at Ctrl-C or SIGTERM."""
    # Uvicorn raises the signal again once it has stopped, which would look like a failure.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    config = uvicorn.Config(
        app, log_level="warning", lifespan="off", ws="none", timeout_graceful_shutdown=5
    )
    with suppress(KeyboardInterrupt):
        say(greeting, bold=True)
        uvicorn.Server(config).run([server])
