"""A real S3 server, SeaweedFS, on loopback."""

import json
import os
import subprocess
from contextlib import ExitStack

from robodata_pipeline_tests.support.workspace import free_port, running, until

KEY, SECRET = "dummy-access-key", "dummy-secret-key"


class S3Server(ExitStack):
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

        once = botocore.config.Config(retries={"total_max_attempts": 1}, read_timeout=10)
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
