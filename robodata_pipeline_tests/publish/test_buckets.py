import shutil
import subprocess
import time
from dataclasses import replace

import numpy as np
import pytest

from robodata_pipeline.config.project import load_project
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.loader import open_dataset, open_indexed
from robodata_pipeline.media.mp4 import H264Encoder
from robodata_pipeline.normalize import Normalizer
from robodata_pipeline.pipeline.build import open_build
from robodata_pipeline.pipeline.paths import project_output
from robodata_pipeline_tests.support.buckets import on_both_stores, on_gcs
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.s3 import KEY, SECRET, FlakyProxy
from robodata_pipeline_tests.support.takes import take, takes
from robodata_pipeline_tests.support.workspace import (
    ROBODATA,
    Workspace,
    free_port,
    running,
    tree,
    until,
)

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


@needs_server
@on_both_stores
def test_a_mixtures_datasets_are_read_together_and_in_order(workspace, prefix):
    write_v2(workspace.source, takes(2), ["top"])
    here = Workspace(workspace.folder / "here")
    here.folder.mkdir()
    parts = ["*", {"dataset": "video", "where": "episode = 1"}]
    for project in (workspace, here):
        for name, shards in (("jpeg", True), ("video", "video")):
            project.configure(name, path=workspace.source, shards=shards)
            project.run_stages(name)
        project.mix(parts=parts, action=["a1", "a0"])
    (there,), (local,) = (
        open_dataset(f"{output}/mix", batch_size=64) for output in (prefix.url, here.folder / "out")
    )
    assert all(np.array_equal(there[field], local[field]) for field in local)


@needs_server
@on_both_stores
def test_everything_works_there_as_here(workspace, prefix):
    write_v2(workspace.source, takes())
    old = build(workspace, chunk=3)
    workspace.config |= {"workers": 2, "mixtures": {"mix": {"arm": 1}}}
    workspace.configure(max_samples=20, exports=["tfrecord"])
    assert f"{prefix.url}/arm/manifest.json" in workspace.robodata("build")
    version = workspace.status()["version"]
    assert workspace.status()["state"] == "current"
    assert len([name for name in prefix.listing() if name.endswith(".tfrecord")]) == 4

    here = Workspace(workspace.folder / "here")
    here.folder.mkdir()
    local = here.build(path=workspace.source, max_samples=20, exports=["tfrecord"])
    assert prefix.version(version) == local.files()
    for one, other in zip(
        open_dataset(f"{prefix.url}/arm"), open_dataset(local.folder), strict=True
    ):
        assert one["__key__"] == other["__key__"] and (one["images"] == other["images"]).all()
    assert len(list(open_dataset(f"{prefix.url}/mix"))) == 54
    (batch,) = open_dataset(f"{prefix.url}/mix", batch_size=54, history=3)
    in_order = open_indexed(local.folder, history=3)[:]["images"]
    assert (batch["images"][sorted(range(54), key=batch["__key__"].__getitem__)] == in_order).all()
    assert (open_indexed(f"{prefix.url}/arm", history=3)[0]["images"] == in_order[0]).all()
    assert Normalizer.from_manifest(f"{prefix.url}/arm").action_dim == 2

    shard = f"{version}/shard-00001.tar"
    prefix.spoil(shard)
    assert f"{shard} fails its checksum" in workspace.robodata("verify", "arm", status=1)
    assert "repaired 1" in workspace.robodata("build", "arm")
    workspace.robodata("verify", "arm", "--source")
    assert old in workspace.robodata("gc", "--yes")
    assert not prefix.version(old) and prefix.version(version) == local.files()


@needs_server
def test_video_shards_grow_there_from_the_published_videos(workspace, prefix, monkeypatch):
    settings = {"shards": "video", "max_samples": 25}
    write_v2(workspace.source, takes(3))
    build(workspace, **settings)
    write_v2(workspace.source, takes(4))
    shutil.rmtree(workspace.folder / ".robodata")
    workspace.robodata("episodes", "arm")  # so that only packing has videos to make
    encoded, finish = [], H264Encoder.finish
    monkeypatch.setattr(H264Encoder, "finish", lambda self: encoded.append(1) or finish(self))
    version = build(workspace, **settings | {"max_samples": 40})
    assert len(encoded) == 2  # the new episode's cameras
    assert "equal to the source" in workspace.robodata("verify", "arm", "--source")

    here = Workspace(workspace.folder / "here")
    here.folder.mkdir()
    local = here.build(path=workspace.source, **settings | {"max_samples": 40})
    assert prefix.version(version) == local.files()
    url, options = f"{prefix.url}/arm", {"frames": [-5, 0, 1], "goal": "future"}
    np.testing.assert_equal(
        *([*open_dataset(path, batch_size=16, **options)] for path in (url, local.folder))
    )
    np.testing.assert_equal(*(open_indexed(path, **options)[::7] for path in (url, local.folder)))

    shard = f"{version}/shard-00001.tar"
    prefix.spoil(shard)
    with pytest.raises(RobodataError, match=f"{shard} holds a damaged sample"):
        list(open_dataset(url))
    assert f"{shard} fails its checksum" in workspace.robodata("verify", "arm", status=1)
    assert workspace.run_stages().packed.written == 1
    workspace.robodata("gc", "--yes")
    assert prefix.version(version) == local.files()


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
@pytest.mark.parametrize("other_chunk", [50, 7])
def test_two_publishers_at_once(workspace, prefix, other_chunk):
    write_v2(workspace.source, [take(number, 100) for number in range(4)], [])
    other = Workspace(workspace.folder / "other")
    other.folder.mkdir()
    other.config["output"] = prefix.url
    other.configure(path=workspace.source, max_samples=10, chunk=other_chunk)
    workspace.configure(max_samples=10)
    with (
        running([*ROBODATA, "build"], **PIPED) as one,
        running([*ROBODATA, "build"], cwd=other.folder, **PIPED) as two,
    ):
        assert (one.wait(120), two.wait(120)) == (0, 0)
    assert "equal to the source" in workspace.robodata("verify", "arm", "--source")


@needs_server
@on_both_stores
def test_gc_waits_for_a_build_on_another_machine(workspace, prefix):
    write_v2(workspace.source, takes(), [])
    old, _ = build(workspace, chunk=3), build(workspace)
    elsewhere = replace(load_project(workspace.config_file), cache=workspace.folder / "elsewhere")
    with project_output(elsewhere, "arm").lock(Progress()):
        gc = workspace.start("gc", "--yes")
        until(lambda: "Waiting for a build" in gc.stdout.readline(), pause=0)
        assert prefix.version(old)
    assert gc.wait(60) == 0 and not prefix.version(old)


@needs_server
@pytest.mark.parametrize("mishap", ["shard", "lease deleted", "lease expired"])
@on_both_stores
def test_a_build_that_lost_something_publishes_nothing(workspace, prefix, monkeypatch, mishap):
    write_v2(workspace.source, takes(), [])
    old = build(workspace, chunk=3)
    workspace.configure()
    with open_build(load_project(workspace.config_file), "arm", Progress()) as running_build:
        shard = f"{running_build.shards().manifest.version}/shard-00000.tar"
        with monkeypatch.context() as patch:
            if mishap == "lease expired":
                patch.setattr("robodata_pipeline.publish.remote.LEASE_SECONDS", 1)
                time.sleep(3)
            else:
                prefix.delete(*([shard] if mishap == "shard" else prefix.leases()))
            message = "shard-00000.tar of version" if mishap == "shard" else "lease on .* lapsed"
            for _ in range(2):  # a renewal does not undo a lapse
                with pytest.raises(RobodataError, match=f"arm: .*{message}"):
                    running_build.publish()
    assert f"version {old} is whole" in workspace.robodata("verify", "arm")
    assert f"version {build(workspace)} is whole" in workspace.robodata("verify", "arm")


@needs_server
def test_gc_stops_when_its_lease_lapses(workspace, prefix, proxy):
    write_v2(workspace.source, takes(), [])
    old, _ = build(workspace, max_samples=10), build(workspace)
    before = prefix.version(old)

    def sleep_through_the_lease(method, path):
        if method == "DELETE" and old in path:
            prefix.delete(*prefix.leases())
            time.sleep(1.1)

    proxy.on_request = sleep_through_the_lease
    assert "lapsed" in workspace.robodata("gc", "--yes", status=1)
    assert before.keys() - prefix.version(old).keys() == {"manifest.json"}


@needs_server
def test_publishers_of_exports_take_turns(workspace, prefix):
    other = Workspace(workspace.folder / "other")
    other.config["output"] = prefix.url
    write_v2(workspace.source, takes(2), [])
    write_v2(other.source, [take(number, state=5) for number in range(3)], [])
    for one in (workspace, other):
        one.configure(exports=["tfrecord"])
    with open_build(load_project(workspace.config_file), "arm", Progress()) as first:
        second = other.start("build")
        assert "Waiting for a build" in second.stdout.readline()
        first.publish(), first.export("tfrecord")
    assert second.wait(60) == 0
    assert "equal" in other.robodata("verify", "arm", "--source", "--config", other.config_file)


@pytest.fixture
def proxy(server, prefix, monkeypatch):
    """Stands before the server, for a client that has no retry settings."""
    with FlakyProxy(server.endpoint) as proxy:
        monkeypatch.setenv(server.endpoint_variable, proxy.endpoint)
        monkeypatch.delenv("AWS_MAX_ATTEMPTS", raising=False)
        monkeypatch.delenv("AWS_RETRY_MODE", raising=False)
        yield proxy


@needs_server
@on_both_stores
def test_unchanged_shards_are_copied_on_the_server_unless_damaged(workspace, prefix, proxy):
    settings = {"shuffle": "groups", "max_samples": 10, "normalization": {"method": "none"}}
    write_v2(workspace.source, takes(16), stills="JPEG")
    shard = f"{build(workspace, **settings)}/shard-00001.tar"
    prefix.spoil(shard)
    write_v2(workspace.source, takes(17), stills="JPEG")
    proxy.sent = 0
    packed = workspace.run_stages().packed
    assert (packed.written, list(packed.damage)) == (2, [shard])
    version = prefix.version(packed.manifest.version)
    assert proxy.sent < sum(map(len, version.values())) / 5
    (here := Workspace(workspace.folder / "here")).folder.mkdir()
    assert version == here.build(path=workspace.source, **settings).files()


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
    proxy.on_request = lambda method, path: proxy.fail((status, code), 60 * (method == "PUT"))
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
