"""Publishing to a bucket gives what a folder does, also with several publishers at once."""

import shutil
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
from robodata_pipeline_tests.support.buckets import on_both_stores
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.publishing import PIPED, build, needs_server
from robodata_pipeline_tests.support.takes import take, takes
from robodata_pipeline_tests.support.workspace import (
    ROBODATA,
    Workspace,
    running,
    until,
)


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
