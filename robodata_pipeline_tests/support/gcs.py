"""An emulator of Google Cloud Storage on loopback, with the methods of `S3Server`."""

import json
import sys
from contextlib import ExitStack, suppress
from urllib.parse import quote
from urllib.request import Request, urlopen

from robodata_pipeline_tests.support.workspace import free_port, running, until

# It answers one request at a time, so the others need room to wait.
_SERVE = """
import http.server, sys
from gcp_storage_emulator.server import create_server
http.server.HTTPServer.request_queue_size = 256
create_server("127.0.0.1", int(sys.argv[1]), in_memory=True, default_bucket="robots").run()
"""


class GcsServer(ExitStack):
    scheme, endpoint_variable = "gs", "STORAGE_EMULATOR_HOST"

    def __init__(self, folder):
        super().__init__()
        self._folder, self._port = folder, free_port()
        self.endpoint = f"http://127.0.0.1:{self._port}"
        self.environment = {
            "STORAGE_EMULATOR_HOST": self.endpoint,
            "NO_GCE_CHECK": "true",
            "GCSFS_NO_TELEMETRY": "true",
        }

    def start(self):
        log = self.enter_context(open(self._folder / "log", "ab"))  # noqa: SIM115
        command = [sys.executable, "-c", _SERVE, self._port]
        self.enter_context(running(command, cwd=self._folder, stdout=log, stderr=log))
        until(self._answers)

    def _answers(self):
        with suppress(OSError):
            return self._ask("GET", "storage/v1/b/robots")

    def _ask(self, method, path, content=None):
        headers = {"Content-Type": "application/octet-stream"} if content is not None else {}
        with urlopen(Request(f"{self.endpoint}/{path}", content, headers, method=method)) as answer:
            return answer.read()

    def put(self, key, content):
        self._ask(
            "POST", f"upload/storage/v1/b/robots/o?uploadType=media&name={quote(key)}", content
        )

    def get(self, key):
        return self._ask("GET", f"download/storage/v1/b/robots/o/{quote(key, safe='')}?alt=media")

    def delete(self, key):
        self._ask("DELETE", f"storage/v1/b/robots/o/{quote(key, safe='')}")

    def times(self, prefix):
        found = json.loads(self._ask("GET", f"storage/v1/b/robots/o?prefix={quote(prefix)}"))
        return {item["name"]: item["updated"] for item in found["items"]}
