"""A remote source that is larger than its `download_budget`."""

import io
import json
import shutil
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

from robodata_pipeline import open_episodes
from robodata_pipeline.media.mp4 import H264Encoder
from robodata_pipeline_tests.support import bags, hdf5, lerobot
from robodata_pipeline_tests.support.hub import URL
from robodata_pipeline_tests.support.reviewing import reviewing
from robodata_pipeline_tests.support.rlds import write_rlds
from robodata_pipeline_tests.support.takes import read_picture, take, takes
from robodata_pipeline_tests.support.video_shards import assert_video_holds
from robodata_pipeline_tests.support.workspace import ROBODATA, Workspace, running, until

pytestmark = pytest.mark.needs("huggingface_hub")

COUNT = 12
BULK = (".parquet", ".mp4", ".hdf5", ".h5", ".mcap", ".bag", ".tfrecord")


def v2(root, count=COUNT):
    lerobot.write_v2(root, takes(count))


def v2_with_stills(root):
    lerobot.write_v2(root, takes(COUNT), stills="PNG")


def v3(root):
    lerobot.write_v3(root, takes(2 * COUNT), {"top": 2, "wrist": 3})


def aloha(root, count=COUNT):
    hdf5.write_aloha(root, takes(count))


def droid(root):
    for recorded in takes(COUNT, state=8, action=8):
        folder = root / f"2025-03-14_stack_the_cups/demo{recorded.number}"
        hdf5.write_droid(folder, recorded)
        hdf5.write_droid_videos(folder, recorded.marks)


def rlds(root):
    some = takes(2 * COUNT, action=4)
    for recorded in some:
        recorded.action[:, -1] = 1
    write_rlds(root, {"train": [some[at : at + 2] for at in range(0, len(some), 2)]})


def mcap(root):
    for recorded in takes(COUNT):
        bags.write_ros2(root / f"run_{recorded.number}", bags.arm(recorded), "MCAP")


def ros1(root):
    for recorded in takes(COUNT):
        bags.write_ros1(root / f"run_{recorded.number}.bag", bags.arm(recorded))


def is_bulk(name):
    return any(kind in str(name) for kind in BULK) and "meta/" not in str(name)


class Watched:
    """Notes what the Hub sends, and how much of it is on the disk whenever it sends more."""

    def __init__(self, workspace, hub):
        self.workspace, self.hub, self.peak, self.sent = workspace, hub, 0, []
        hub.send, hub.entries_per_page = self.send, 1000

    def publish(self, share=0.5):
        self.files = self.hub.commits[self.hub.commit(self.workspace.source)]
        self.budget = int(sum(map(len, self.files.values())) * share) // 1000 * 1000
        return {"path": URL, "shards": "video", "download_budget": f"{self.budget // 1000}kB"}

    def on_disk(self):
        sizes = {}
        for path in self.workspace.folder.glob(".robodata/cache/mirrors/*/blobs/*"):
            with suppress(FileNotFoundError):
                sizes[path.name.removesuffix(".part")] = path.stat().st_size
        return sum(sizes.values())

    def send(self, name, content):
        links = self.workspace.folder.glob(f".robodata/cache/mirrors/*/snapshots/*/files/*/{name}")
        is_download = any(link.resolve().with_suffix(".part").exists() for link in links)
        self.peak = max(self.peak, self.on_disk() + (len(content) if is_download else 0))
        self.sent.append((name, is_download))
        return [content]

    def asked(self):
        """Returns the large files that were downloaded whole, and those that were read in part."""
        sent, self.sent = [request for request in self.sent if is_bulk(request[0])], []
        whole = sorted(name for name, is_whole in sent if is_whole)
        return whole, {name for name, is_whole in sent if not is_whole}


@pytest.fixture
def watched(workspace, hub):
    return Watched(workspace, hub)


def built_locally(workspace, settings):
    (here := Workspace(workspace.folder / "here")).folder.mkdir(exist_ok=True)
    local = settings | {"path": workspace.source, "download_budget": None}
    return here.build(**local)


def assert_same(published, local):
    assert published.manifest["version"] == local.manifest["version"]
    ours, theirs = published.files(), local.files()
    assert ours.pop("manifest.json") and theirs.pop("manifest.json") and ours == theirs


@pytest.mark.parametrize(
    ("write", "more"),
    [
        (v2, {"shards": True}),
        (v2_with_stills, {}),
        (v3, {"validation_fraction": 0.3}),
        (aloha, {}),
        (droid, {}),
        (rlds, {"action": ["move", "grip"]}),
        (mcap, {}),
        (ros1, {}),
    ],
)
def test_each_format_gives_a_local_builds_bytes_within_the_budget(workspace, watched, write, more):
    write(workspace.source)
    settings = watched.publish() | more
    assert_same(workspace.build(**settings), built_locally(workspace, settings))
    assert watched.budget / 4 < watched.peak <= watched.budget
    assert watched.on_disk() < watched.budget / 2
    assert watched.asked()[0] == sorted(filter(is_bulk, watched.files))


@pytest.mark.parametrize(("write", "more"), [(v2, {}), (rlds, {"action": ["move", "grip"]})])
def test_an_rlds_export_fetches_each_file_once(workspace, watched, write, more):
    write(workspace.source)
    settings = watched.publish() | {"shards": False, "exports": ["rlds"]} | more
    ours, local = (
        {path.name: path.read_bytes() for path in built.folder.glob("exports/rlds/*/1.0.0/*")}
        for built in (workspace.build(**settings), built_locally(workspace, settings))
    )
    assert len(ours) == 3 and ours == local
    assert watched.peak <= watched.budget
    assert watched.asked()[0] == sorted(filter(is_bulk, watched.files))
    workspace.build(**settings)
    _, listed = watched.asked()  # a budget this small cannot keep the files' indexes
    assert workspace.build(**settings, validation_fraction=0.3).manifest["validation"]["episodes"]
    whole, in_part = watched.asked()
    assert not whole and len(in_part - listed) <= 1  # as for any new version, without an export


def test_a_pool_that_takes_some_episodes_of_shared_videos(workspace, watched):
    lerobot.write_v3(workspace.source / "one", takes(6), {"top": 2, "wrist": 3})
    chosen = [{"dataset": "one", "episode_index": number} for number in (1, 4)]
    (index := workspace.folder / "index.json").write_text(json.dumps({"episodes": chosen}))
    settings = watched.publish(share=2) | {"index": str(index)}
    assert_same(workspace.build(**settings), built_locally(workspace, settings))


def test_the_next_files_are_fetched_while_these_are_converted(workspace, watched, monkeypatch):
    aloha(workspace.source, 6)
    finish = H264Encoder.finish

    def finish_once_another_is_fetched(encoder):
        until(lambda: ("episode_1.hdf5", True) in watched.sent, seconds=10)
        return finish(encoder)

    monkeypatch.setattr(H264Encoder, "finish", finish_once_another_is_fetched)
    published = workspace.build(**watched.publish(share=0.4))  # one file in each turn
    assert published.manifest["episodes"] == 6


def test_later_builds_fetch_only_what_they_must(workspace, watched):
    workspace.config["workers"] = 2
    aloha(workspace.source)
    settings = watched.publish(share=0.35)
    workspace.build(**settings)
    assert watched.asked()[0] == sorted(watched.files)  # each once

    workspace.build(**settings)
    settings |= {"chunk": 3, "normalization": {"method": "quantile"}, "prompts": ["stack"]}
    workspace.configure(**settings)
    assert workspace.status()["state"] == "stale"
    workspace.build(**settings)
    assert watched.asked() == ([], set())

    edits = workspace.folder / "edits.yaml"
    edits.write_text("episodes: {5: {keep: [2, 7]}}")
    settings["edits"] = str(edits)
    workspace.build(**settings)
    assert watched.asked() == (["episode_5.hdf5"], set())

    hdf5.write_aloha(workspace.source, [take(3, 11), take(COUNT)])
    watched.publish(share=0.35)
    assert workspace.status()["state"] == "stale" and watched.asked() == ([], set())
    assert_same(workspace.build(**settings), built_locally(workspace, settings))
    assert watched.asked()[0] == ["episode_12.hdf5", "episode_3.hdf5"]

    watched.asked()
    workspace.robodata("gc", "--yes")
    workspace.build(**settings)
    assert watched.asked() == ([], set())
    assert "equal to the source" in workspace.robodata("verify", "arm", "--source")
    assert watched.peak <= watched.budget


def test_a_mixture_that_holds_episodes_out_does_not_read_the_source_again(workspace, watched):
    rlds(workspace.source)
    workspace.build(**watched.publish(), action=["move", "grip"], validation_fraction=0.3)
    watched.asked()
    workspace.mix(arm=1)
    whole, in_part = watched.asked()
    assert not whole and len(in_part) <= 1  # the last episode shows whether it was renumbered


def test_a_killed_build_goes_on_with_what_it_had_not_converted(workspace, watched):
    aloha(workspace.source)
    workspace.configure(**(settings := watched.publish(share=0.35)))

    def stall(name, content):
        pieces = watched.send(name, content)
        if (name, True) in watched.sent and name == "episode_8.hdf5":
            stalled.append(name)
            return [content[:1000]]
        return pieces

    stalled, watched.hub.send = [], stall
    with running([*ROBODATA, "build"]):
        until(lambda: stalled)
    watched.hub.send = watched.send
    watched.asked()
    assert_video_holds(workspace.build(**settings), takes(COUNT), ["top", "wrist", "side"])
    assert not {f"episode_{number}.hdf5" for number in range(8)} & set(watched.asked()[0])
    assert watched.peak <= watched.budget


def test_some_episodes_touch_no_other_file(workspace, watched):
    rlds(workspace.source)
    settings = watched.publish() | {"action": ["move", "grip"], "episodes": {"include": [0, 9]}}
    assert_same(workspace.build(**settings), built_locally(workspace, settings))
    whole, in_part = watched.asked()
    assert len(whole) == 2 and in_part <= set(whole)


def test_looking_at_episodes_downloads_none(workspace, watched):
    aloha(workspace.source)
    workspace.configure(**(settings := watched.publish()))
    episode = open_episodes(URL, download_budget=settings["download_budget"])[7]
    assert np.array_equal(episode.action, takes(COUNT)[7].action)
    assert read_picture(episode.images("cam_high")[2])[0] == takes(COUNT)[7].marks[2]
    assert "robodata build arm` first" in workspace.robodata("episodes", "arm", status=1)
    assert not watched.asked()[0]
    workspace.build(**settings)
    watched.asked()
    with reviewing(workspace.folder) as server:
        shown = np.asarray(Image.open(io.BytesIO(server.frames(7, 2)[0])))
    assert read_picture(shown) == (takes(COUNT)[7].marks[2], "top")
    assert watched.asked() == ([], {"episode_7.hdf5"})


@pytest.mark.parametrize("write", [v3, aloha, rlds, mcap, ros1])
def test_a_failed_request_makes_no_episode_bad(workspace, watched, write):
    write(workspace.source)
    settings = watched.publish() | ({"action": ["move", "grip"]} if write is rlds else {})
    for suffix in (".parquet", ".mp4") if write is v3 else ("",):

        def refuse(name, content, suffix=suffix):
            return 403 if is_bulk(name) and name.endswith(suffix) else [content]

        watched.hub.send = refuse
        message = workspace.refusal(**settings, max_bad_fraction=1)
        assert "answered 403" in message and "permissions" not in message


def test_what_cannot_fit_is_refused_before_any_download(workspace, watched):
    aloha(workspace.source, 2)
    settings = watched.publish(share=0.4)
    assert "Raise `download_budget`" in workspace.refusal(**settings)
    assert "exports read the whole" in workspace.refusal(**settings, exports=["lerobot"])
    assert "without video shards" in workspace.refusal(**settings, exports=["rlds"])
    assert "like 50GB" in workspace.refusal(**settings | {"download_budget": 50})
    shutil.rmtree(workspace.source)
    for recorded in takes(3):
        bags.write_ros2(workspace.source / f"run_{recorded.number}", bags.arm(recorded))
    assert "must stay on the disk" in workspace.refusal(**watched.publish())
    assert not watched.asked()[0] and not any(".db3" in name for name in watched.hub.fetched())
