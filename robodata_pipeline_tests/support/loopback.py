"""The base of the HTTP servers that tests run in their own process."""

import sys
import threading
from http.server import ThreadingHTTPServer


class LoopbackServer(ThreadingHTTPServer):
    """Serves on a free port from when it is made until its `with` block ends."""

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        # Clients hang up: tests kill them, and gcsfs drops the slower of two requests. A traceback
        # would land in the output of whichever command is running in this process.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)
