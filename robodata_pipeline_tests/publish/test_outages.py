"""Builds and training outlast a bucket's short outages, and explain its refusals."""

import time

import pytest

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.loader import open_dataset
from robodata_pipeline.normalize import Normalizer
from robodata_pipeline_tests.support.buckets import on_gcs
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.publishing import PIPED, build, needs_server
from robodata_pipeline_tests.support.s3 import KEY
from robodata_pipeline_tests.support.takes import take, takes
from robodata_pipeline_tests.support.workspace import (
    ROBODATA,
    running,
    until,
)


@needs_server
def test_a_server_that_stops_leaves_the_old_version_and_the_upload_resumes(
    workspace, server, prefix
):
    write_v2(workspace.source, [take(number, 500) for number in range(4)], [])
    old = build(workspace)
    whole = prefix.version(old)
    workspace.configure(max_samples=10)

    def uploaded():
        return {
            name: modified
            for name, modified in prefix.listing().items()
            if name.endswith(".tar") and old not in name
        }

    with running([*ROBODATA, "build"], **PIPED) as process:
        before = until(lambda: len(found := uploaded()) > 5 and found, pause=0.01)
        server.kill()
        printed = process.communicate(timeout=120)[0]
    server.start()
    assert (
        process.returncode == 1 and "cannot reach s3://" in printed and "Traceback" not in printed
    )
    assert (
        f"version {old} is whole" in workspace.robodata("verify", "arm")
        and prefix.version(old) == whole
    )

    workspace.run_stages()
    assert before.items() < uploaded().items() and len(uploaded()) == 200
    assert "200 shards" in workspace.robodata("verify", "arm")


@needs_server
@pytest.mark.parametrize("fault", [500, 503, "no answer", "half an answer"])
def test_training_outlasts_an_outage(workspace, prefix, proxy, monkeypatch, fault):
    write_v2(workspace.source, takes(), [])
    build(workspace, max_samples=20)
    dataset = open_dataset(f"{prefix.url}/arm")
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)  # so that a short outage outlasts s3fs
    proxy.fail(fault, seconds=3)
    assert len({sample["__key__"] for sample in dataset}) == 54 and proxy.failures


@needs_server
def test_a_build_outlasts_an_outage(workspace, prefix, proxy):
    write_v2(workspace.source, takes(), [])

    def fail_at_the_first_shard(method, path):
        if method == "PUT" and path.endswith(".tar") and not proxy.failures:
            proxy.fail(500, seconds=2)

    proxy.on_request = fail_at_the_first_shard
    build(workspace)
    assert proxy.failures and "is whole" in workspace.robodata("verify", "arm")


@needs_server
@pytest.mark.parametrize(
    ("setting", "attempts"),
    [("AWS_MAX_ATTEMPTS=2", 2), ("AWS_RETRY_MODE=standard", 3), ("max_attempts=1", 1)],
)
def test_the_users_retry_settings_win(workspace, prefix, proxy, monkeypatch, setting, attempts):
    if setting.startswith("AWS_"):
        monkeypatch.setenv(*setting.split("="))
    else:
        (file := workspace.folder / "aws-config").write_text(f"[default]\n{setting}")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(file))
    proxy.fail(500, seconds=600)
    with pytest.raises(RobodataError, match="S3 answered 500"):
        Normalizer.from_manifest(f"{prefix.url}/arm")
    assert proxy.failures == attempts


@needs_server
def test_a_long_outage_ends_in_an_error(prefix, proxy, monkeypatch, caplog):
    monkeypatch.setattr("robodata_pipeline.storage.retrying.RETRY_SECONDS", 2)
    proxy.fail(503, seconds=600)
    started = time.monotonic()
    with pytest.raises(RobodataError, match="S3 answered 503"):
        Normalizer.from_manifest(f"{prefix.url}/arm")
    assert 2 < time.monotonic() - started < 40
    assert "Trying again for up to 2 s" in caplog.text


@needs_server
@pytest.mark.parametrize(
    ("status", "code", "remedy"),
    [
        (501, "NotImplemented", "AWS_REQUEST_CHECKSUM_CALCULATION=when_required"),
        (400, "XAmzContentSHA256Mismatch", "AWS_REQUEST_CHECKSUM_CALCULATION=when_required"),
        (507, "XMinioStorageFull", "is full"),
        (403, "QuotaExceeded", "is full"),
        (500, "InternalError", "its free space"),
        (400, "ExpiredToken", "Renew them"),
        (403, "RequestTimeTooSkewed", "clock is wrong"),
        (418, "Teapot", "Look that code up"),
    ],
)
def test_a_refusal_has_its_code_and_a_remedy(
    workspace, prefix, proxy, monkeypatch, status, code, remedy
):
    write_v2(workspace.source, takes(1), [])
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    proxy.on_request = lambda method, path: (status, code) if method == "PUT" else None
    message = workspace.refusal()
    assert f"S3 answered {status} {code} for s3://" in message and remedy in message
    assert "network" not in message and KEY not in message


@needs_server
@on_gcs
@pytest.mark.parametrize(
    ("status", "remedy"), [(401, "gcloud auth"), (403, "gcloud"), (418, "URL")]
)
def test_a_refusal_of_gcs_has_a_remedy(workspace, prefix, proxy, status, remedy):
    write_v2(workspace.source, takes(1), [])
    proxy.fail((status, "Refused"), 60)
    message = workspace.refusal()
    assert f"answered {status} for gs://" in message and remedy in message and KEY not in message


@needs_server
@on_gcs
@pytest.mark.parametrize("fault", [503, "half an answer"])
def test_training_outlasts_an_outage_of_gcs(workspace, prefix, proxy, fault):
    write_v2(workspace.source, takes(), [])
    build(workspace, max_samples=20)
    dataset = open_dataset(f"{prefix.url}/arm")
    proxy.fail(fault, seconds=0.9)
    assert len({sample["__key__"] for sample in dataset}) == 54 and proxy.failures
