"""Publishes a workspace to a bucket on loopback, and looks at what arrives there."""

import subprocess

import pytest

from robodata_pipeline_tests.support.s3 import FlakyProxy

PIPED = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
needs_server = pytest.mark.needs("an S3 server or an emulator of GCS")


class Prefix:
    """Looks at what was published, without fsspec."""

    def __init__(self, server, name):
        self.server, self.key = server, f"{name}/arm/"
        self.url = f"{server.scheme}://robots/{name}"

    def listing(self):
        found = self.server.times(self.key)
        return {key.removeprefix(self.key): time for key, time in found.items()}

    def read(self, name):
        return self.server.get(self.key + name)

    def spoil(self, name):
        self.server.put(self.key + name, self.read(name)[::-1])

    def delete(self, *names):
        for name in names:
            self.server.delete(self.key + name)

    def leases(self):
        return [name for name in self.listing() if name.startswith(".robodata-leases/")]

    def version(self, version):
        names = (name for name in self.listing() if name.startswith(version))
        return {name.removeprefix(f"{version}/"): self.read(name) for name in names}


@pytest.fixture
def prefix(server, workspace):
    prefix = Prefix(server, workspace.folder.name)
    workspace.config["output"] = prefix.url
    return prefix


def build(workspace, **settings):
    workspace.configure(**settings)
    return workspace.run_stages().packed.manifest.version


@pytest.fixture
def proxy(server, prefix, monkeypatch):
    """Stands before the server, for a client that has no retry settings."""
    with FlakyProxy(server.endpoint) as proxy:
        monkeypatch.setenv(server.endpoint_variable, proxy.endpoint)
        monkeypatch.delenv("AWS_MAX_ATTEMPTS", raising=False)
        monkeypatch.delenv("AWS_RETRY_MODE", raising=False)
        yield proxy
