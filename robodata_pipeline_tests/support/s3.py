"""A real S3 server, SeaweedFS, and a proxy that fails on demand. Both on loopback."""

import http.client
import json
import os
import subprocess
import time
from contextlib import ExitStack, closing
from functools import cached_property
from http.server import BaseHTTPRequestHandler

from robodata_pipeline_tests.support.loopback import LoopbackServer
from robodata_pipeline_tests.support.workspace import free_port, running, until

KEY, SECRET = "dummy-access-key", "dummy-secret-key"


class S3Server(ExitStack):
    scheme, endpoint_variable = "s3", "AWS_ENDPOINT_URL"

    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        self._ports = {
            part + kind: free_port()
            for part in ("master", "volume", "filer", "s3")
            for kind in (".port", ".port.grpc")
        }
        self.endpoint = f"http://127.0.0.1:{self._ports['s3.port']}"
        self.environment = {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_MAX_ATTEMPTS": "1",
        }
        identity = {
            "name": "test",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def client(self):
        import botocore.config
        import botocore.session

        # In its first 15 seconds, the server can hold up an upload until those are over.
        once = botocore.config.Config(retries={"total_max_attempts": 1}, read_timeout=30)
        return botocore.session.Session().create_client(
            "s3",
            "us-east-1",
            endpoint_url=self.endpoint,
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            config=once,
        )

    def start(self):
        command = [os.environ["ROBODATA_TEST_WEED"], "server", f"-dir={self._folder}", "-s3"]
        command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
        command += [f"-s3.config={self._folder}/s3.json", "-s3.port.iceberg=0"]
        command += ["-master.volumeSizeLimitMB=64", "-volume.max=100", "-volume.minFreeSpace=0"]
        command += [f"-{name}={port}" for name, port in self._ports.items()]
        log = self.enter_context(open(self._folder / "log", "ab"))  # noqa: SIM115
        self._process = self.enter_context(
            running(command, cwd=self._folder, stdout=log, stderr=subprocess.STDOUT)
        )
        until(self._takes_objects, 90, 0.3)

    @cached_property
    def _client(self):
        return self.client()

    def put(self, key, content):
        self._client.put_object(Bucket="robots", Key=key, Body=content)

    def get(self, key):
        return self._client.get_object(Bucket="robots", Key=key)["Body"].read()

    def delete(self, key):
        self._client.delete_object(Bucket="robots", Key=key)

    def times(self, prefix):
        found = self._client.list_objects_v2(Bucket="robots", Prefix=prefix).get("Contents", [])
        return {item["Key"]: item["LastModified"] for item in found if item["Key"][-1] != "/"}

    def kill(self):
        self.close()

    def _takes_objects(self):
        from botocore.exceptions import BotoCoreError, ClientError

        assert self._process.poll() is None, (self._folder / "log").read_text()[-2000:]
        try:
            client = self.client()
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket="robots")
            client.put_object(Bucket="robots", Key="ready", Body=bytes(5000))
            return client.get_object(Bucket="robots", Key="ready")["Body"].read()
        except (BotoCoreError, ClientError):
            return False


class FlakyProxy(LoopbackServer):
    def __init__(self, target):
        super().__init__(_Relay)
        self.target = target.removeprefix("http://")
        self.sent = 0  # bytes, towards the server
        # May return a fault, as `fail` takes, for that request alone.
        self.on_request = lambda method, path: None
        self.fault, self.failing_until, self.failures = None, 0, 0

    def fail(self, fault, seconds):
        """`fault` is an HTTP status, one with a code, "no answer", "half an answer" or "zeros"."""
        self.fault, self.failing_until = fault, time.monotonic() + seconds


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # for "Expect: 100-continue"

    def relay(self):
        proxy, self.close_connection = self.server, True
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.sent += len(sent)
        fault = proxy.on_request(self.command, self.path)
        if time.monotonic() < proxy.failing_until:
            fault = proxy.fault
        proxy.failures += bool(fault)
        if isinstance(fault, int):
            self.send_error(fault)
        elif isinstance(fault, tuple):
            body = f"<Error><Code>{fault[1]}</Code><Message>{KEY}</Message></Error>".encode()
            self.send_response(fault[0])
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)
        elif fault != "no answer":
            with closing(http.client.HTTPConnection(proxy.target)) as upstream:
                upstream.request(self.command, self.path, sent, dict(self.headers))
                answer = upstream.getresponse()
                body = answer.read()
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                if name.lower() not in ("transfer-encoding", "connection"):
                    self.send_header(name, value)
            self.send_header("Connection", "close")
            self.end_headers()
            spoilt = {"half an answer": body[: len(body) // 2], "zeros": bytes(len(body))}
            self.wfile.write(spoilt.get(fault, body))

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *arguments):
        pass
