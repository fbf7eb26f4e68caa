import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("robodata_pipeline_tests.support")

from robodata_pipeline_tests.support.buckets import server, start_bucket_server  # noqa: E402, F401
from robodata_pipeline_tests.support.workspace import Workspace  # noqa: E402

RUN_ALL = bool(os.environ.get("ROBODATA_TEST_ALL"))
REAL_DATA = (folder := os.environ.get("ROBODATA_TEST_DATA")) and Path(folder).resolve()

# Google's libraries must never ask for a metadata server, and read this when they are imported.
os.environ["NO_GCE_CHECK"] = os.environ["GCSFS_NO_TELEMETRY"] = "true"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if (mark := item.get_closest_marker("needs")) and not RUN_ALL:
        pytest.skip(f"needs {mark.args[0]}; .ci/run provides it and sets ROBODATA_TEST_ALL")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if RUN_ALL and report.skipped:
        report.outcome, report.longrepr = "failed", f"nothing may skip here: {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for variable in ("ROBODATA_CONFIG", "DAGSTER_HOME"):
        monkeypatch.delenv(variable, raising=False)
    if s3fs := sys.modules.get("s3fs"):  # each client keeps the settings that it began with
        s3fs.S3FileSystem.clear_instance_cache()
    if gcsfs := sys.modules.get("gcsfs.core"):
        gcsfs.GCSFileSystem.clear_instance_cache()


@pytest.fixture(autouse=True)
def usual_priority():
    """Fails a test that leaves real-time priority behind, with which a later one would hang."""
    policy = getattr(os, "sched_getscheduler", lambda _: None)
    before = policy(0)
    yield
    assert policy(0) == before


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Workspace(tmp_path)


@pytest.fixture
def real_data():
    if not REAL_DATA:
        pytest.skip("needs the real datasets: set ROBODATA_TEST_DATA to their folder")
    return REAL_DATA
