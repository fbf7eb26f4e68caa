"""Runs a module's tests against S3, and those that are marked `on_both_stores` against GCS too."""

from contextlib import ExitStack
from functools import cache

import pytest

from robodata_pipeline_tests.support.gcs import GcsServer
from robodata_pipeline_tests.support.s3 import S3Server

on_both_stores = pytest.mark.parametrize("server", ["s3", "gs"], indirect=True)
on_gcs = pytest.mark.parametrize("server", ["gs"], indirect=True)


@pytest.fixture(scope="module")
def start_bucket_server(tmp_path_factory):
    with ExitStack() as stack:

        @cache
        def start(scheme):
            kind = {"s3": S3Server, "gs": GcsServer}[scheme]
            server = stack.enter_context(kind(tmp_path_factory.mktemp(scheme)))
            server.start()
            return server

        yield start


@pytest.fixture
def server(start_bucket_server, request, monkeypatch):
    server = start_bucket_server(getattr(request, "param", "s3"))
    for variable, value in server.environment.items():
        monkeypatch.setenv(variable, value)
    return server
