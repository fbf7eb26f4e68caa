"""A bucket's credentials are not searched for, and never reach a log or a file."""

import pytest

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.loader import open_dataset
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.publishing import needs_server
from robodata_pipeline_tests.support.s3 import KEY, SECRET
from robodata_pipeline_tests.support.takes import takes
from robodata_pipeline_tests.support.workspace import (
    free_port,
    tree,
)


@needs_server
@pytest.mark.parametrize(
    ("given", "token"),
    [
        ({}, "anon"),
        ({"GOOGLE_APPLICATION_CREDENTIALS": "key.json"}, "google_default"),
        ({"CLOUDSDK_CONFIG": "gcloud"}, "google_default"),
        ({"CLOUDSDK_CONFIG": "gcloud", "STORAGE_EMULATOR_HOST": "127.0.0.1:1"}, "anon"),
    ],
)
def test_gcsfs_is_never_left_to_search_for_credentials(workspace, monkeypatch, given, token):
    def refuse(self, **options):
        raise RobodataError(options["token"])

    monkeypatch.setattr("gcsfs.core.GCSFileSystem.__init__", refuse)
    monkeypatch.setenv("HOME", str(workspace.folder))
    for variable in ("GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG", "STORAGE_EMULATOR_HOST"):
        monkeypatch.setenv(variable, given.get(variable, ""))
    (workspace.folder / "gcloud").mkdir()
    (workspace.folder / "gcloud/application_default_credentials.json").touch()
    with pytest.raises(RobodataError, match=token):
        open_dataset("gs://robots/arm")


@needs_server
@pytest.mark.parametrize(
    ("variable", "value", "expected"),
    [
        ("AWS_SECRET_ACCESS_KEY", f"{SECRET}-wrong", "is denied"),
        ("AWS_ACCESS_KEY_ID", "", "no credentials"),
        ("AWS_ENDPOINT_URL", f"http://{KEY}:{SECRET}@127.0.0.1:{{port}}", "cannot reach"),
        ("UNRELATED", "", "arm: built"),
    ],
    ids=["denied", "none", "unreachable", "fine"],
)
def test_no_secret_reaches_a_log_or_a_file(
    workspace, prefix, monkeypatch, variable, value, expected
):
    write_v2(workspace.source, takes(1), [])
    workspace.configure()
    monkeypatch.setenv(variable, value.format(port=free_port()))
    printed = workspace.start("build").communicate(timeout=120)[0]
    assert expected in printed
    stored = [
        *tree(workspace.folder).values(),
        *map(prefix.read, prefix.listing()),
        printed.encode(),
    ]
    assert not any(secret.encode() in content for content in stored for secret in (KEY, SECRET))


@pytest.mark.parametrize(
    "url",
    [
        f"s3://{KEY}:{SECRET}@robots/x",
        f"s3://robots/x?key={SECRET}",
        f"gs://robots/x?access_token={SECRET}",
        "az://robots",
    ],
)
def test_a_url_that_will_not_do_is_not_repeated(workspace, url):
    workspace.config["output"] = url
    workspace.configure()
    message = workspace.robodata("build", status=1)
    assert "s3://bucket/prefix" in message and SECRET not in message
