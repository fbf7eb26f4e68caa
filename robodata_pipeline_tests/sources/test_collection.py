"""Several sources as one dataset, found by a pattern or listed under `sources`."""

import base64
import json
import pickle
import random
import shutil
import zlib
from dataclasses import replace

import numpy as np
import pytest
import yaml

from robodata_pipeline import build, open_episodes
from robodata_pipeline.config.project import load_project
from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.loader import open_dataset
from robodata_pipeline.pipeline import tree_fingerprint
from robodata_pipeline.pipeline.paths import project_cache
from robodata_pipeline.sources import opening
from robodata_pipeline.storage import fingerprints
from robodata_pipeline_tests.support import bags, files, replay_buffer, rlds
from robodata_pipeline_tests.support.hdf5 import write_aloha
from robodata_pipeline_tests.support.lerobot import FPS, edit_json, write_v2, write_v3
from robodata_pipeline_tests.support.shard_builder import write_shard_builder
from robodata_pipeline_tests.support.takes import read_picture, take, takes
from robodata_pipeline_tests.support.video_shards import stretches
from robodata_pipeline_tests.support.workspace import Workspace

PATTERN = "sessions/{operator}/{day}"
CAMERAS = {"top": ["top", "cam_high"], "wrist": ["wrist", "cam_left_wrist"]}


@pytest.fixture(autouse=True)
def files_settle_at_once(monkeypatch):
    for module in (tree_fingerprint, fingerprints):
        monkeypatch.setattr(module, "SETTLED_AFTER_NS", 0)


def session(seed, count=2):
    """Takes that are numbered from 0, with values and pictures that no other seed has."""
    return [replace(take(10 * seed + number, 6), number=number) for number in range(count)]


def record(workspace, name, seed, cameras=("top", "wrist")):
    return write_v2(workspace.folder / "sessions" / name, session(seed), cameras, stills="PNG")


def build_sources(workspace, sources, **settings):
    workspace.config["datasets"]["arm"] = {"sources": sources, **settings}
    workspace.save()
    build(workspace.config_file, "arm")
    return workspace.published()


def by_name(published):
    return {stretch.facts["name"]: stretch for stretch in stretches(published)}


def assert_shows(stretch, recorded, cameras=("top", "wrist")):
    assert np.array_equal(stretch.steps["state"], recorded.state)
    assert np.array_equal(stretch.steps["action"], recorded.action)
    for slot, camera in enumerate(cameras):
        assert stretch.pictures(f"cam{slot}") == [(mark, camera) for mark in recorded.marks]


def test_sessions_in_several_formats_become_one_dataset_with_named_cameras_and_tags(workspace):
    sessions = workspace.folder / "sessions"
    write_v2(sessions / "alice/2027-01-02", session(1))
    write_v3(sessions / "bob/2027-01-02", session(2))
    write_aloha(sessions / "carol/2027-01-03", session(3))
    (sessions / "bob/2027-01-09").mkdir()
    (sessions / "bob/notes.csv").write_text("day,weather\n")
    settings = {"path": PATTERN, "cameras": CAMERAS, "fps": FPS, "exports": ["lerobot"]}
    published = workspace.build(shards="video", **settings)

    found = by_name(published)
    assert len(found) == 6 and published.manifest["cameras"] == ["top", "wrist"]
    for seed, name in enumerate(["alice/2027-01-02", "bob/2027-01-02", "carol/2027-01-03"], 1):
        for recorded in session(seed):
            stretch = found[f"{name}#{recorded.number}"]
            assert_shows(stretch, recorded)
            tags, number = stretch.facts["tags"], stretch.facts["episode"]
            assert [tags["operator"], tags["day"]] == name.split("/")
            assert number % 10**6 == recorded.number and float(number) == number
    for episode in published.episodes():
        folder = sessions / episode["source"].partition("#")[0]
        assert episode["files"] and all((folder / file).exists() for file in episode["files"])
    info = json.loads((published.folder / "exports/lerobot/meta/info.json").read_text())
    assert {"observation.images.top", "observation.images.wrist"} < info["features"].keys()
    assert info["total_episodes"] == 6
    assert len({sample["__key__"] for sample in open_dataset(published.folder)}) == 36
    workspace.robodata("verify", "arm", "--source")
    assert workspace.status()["state"] == "current"

    write_v2(sessions / "aaron/2027-01-01", session(4))
    assert workspace.status()["state"] == "stale"


def test_jpeg_shards_statistics_and_episodes_come_from_every_source(workspace):
    record(workspace, "b/1", 1)
    record(workspace, "a/2", 2, cameras=("wrist", "top"))
    published = workspace.build(path=PATTERN)
    numbers = {episode["source"]: episode["episode"] for episode in published.episodes()}
    recorded = {
        f"{name}#{each.number}": each
        for name, seed in (("a/2", 2), ("b/1", 1))
        for each in session(seed)
    }
    published.assert_holds([replace(recorded[name], number=numbers[name]) for name in recorded])
    workspace.robodata("verify", "arm", "--source")

    states = np.concatenate([each.state for each in recorded.values()])
    stats = workspace.stats(path=workspace.folder / PATTERN)
    assert np.allclose(stats["observation.state"]["mean"], states.mean(axis=0))
    episodes = open_episodes(workspace.folder / PATTERN, episodes={"exclude": ["*#1"]})
    assert [episode.name for episode in episodes] == ["a/2#0", "b/1#0"]
    assert episodes[0].tags == {"operator": "a", "day": 2}
    assert read_picture(episodes[1].images("wrist")[3]) == (session(1)[0].marks[3], "wrist")


def _write_bags(root, recorded):
    root.mkdir(parents=True)
    for each in recorded:
        bags.write_mcap(root / f"run_{each.number}.mcap", bags.arm(each))


def _write_rlds(root, recorded):
    rlds.write_rlds(root, {"train": [[replace(t, action=abs(t.action)) for t in recorded]]})


def _write_for_reader(root, recorded):
    files.npz_with_all(root, recorded)
    (root.parents[1] / "reader.py").write_text(
        "import numpy as np\n"
        "def read(path):\n"
        "    frames = np.full((4, 32, 32, 3), len(path.read_bytes()) % 256, np.uint8)\n"
        "    return {'state': np.eye(4), 'action': -np.eye(4), 'frames': {'top': frames}}\n"
    )


@pytest.mark.parametrize(
    ("write", "settings"),
    [
        (_write_bags, {}),
        (files.npz_beside_video, {}),
        (files.folders, {}),
        (replay_buffer.write_buffer, {}),
        (write_shard_builder, {}),
        (write_aloha, {}),
        (write_v3, {}),
        (_write_rlds, {"action": "action/move"}),
        (_write_for_reader, {"format": "reader.py:read", "recordings": "*/*.npz"}),
    ],
)
def test_each_format_gives_in_a_collection_what_it_gives_alone(
    workspace, monkeypatch, write, settings
):
    folder = workspace.folder / "sessions/a"
    write(folder, takes(2))
    alone = stretches(workspace.build("alone", path=folder, shards="video", **settings))
    workspace.build(path="sessions/*", shards="video", **settings)

    # A second build has the cached listing alone to go by.
    monkeypatch.setattr(opening, "_scan_and_resolve", None)
    build(workspace.config_file, "arm")
    for ours, theirs in zip(stretches(workspace.published()), alone, strict=True):
        assert np.array_equal(ours.steps["action"], theirs.steps["action"])
        assert sorted(ours.videos.values()) == sorted(theirs.videos.values()) != []


def test_a_source_has_settings_and_tags_of_its_own(workspace):
    record(workspace, "alice/1", 1)
    turned = session(2)
    write_v2(workspace.folder / "sessions/bob/1", turned)
    write_aloha(workspace.folder / "old/aloha", session(3), swapped=True)
    sources = [
        PATTERN,
        {"path": "sessions/bob/1", "orientation": "mirror", "tags": {"mirrored": True}},
        {
            "path": "old/aloha",
            "swap_red_blue": True,
            "cameras": {"top": "cam_high", "wrist": "cam_left_wrist"},
            "tags": {"operator": "dave"},
        },
    ]
    found = by_name(build_sources(workspace, sources, cameras=["top", "wrist"], shards="video"))
    assert_shows(found["alice/1#1"], session(1)[1])
    assert_shows(found["old/aloha#1"], session(3)[1])
    mirrored = [read_picture(frame[:, ::-1]) for frame in found["bob/1#0"].frames("cam0")]
    assert mirrored == [(mark, "top") for mark in turned[0].marks]
    assert found["bob/1#0"].facts["tags"] == {"operator": "bob", "day": 1, "mirrored": True}
    assert found["old/aloha#0"].facts["tags"]["operator"] == "dave"
    workspace.robodata("verify", "arm", "--source")
    assert workspace.status()["state"] == "current"
    record(workspace, "carol/1", 4)
    assert workspace.status()["state"] == "stale"


def test_one_source_can_rename_its_cameras(workspace):
    write_aloha(workspace.source, session(1))
    published = workspace.build(cameras={"hand": "cam_left_wrist", "front": ["x", "cam_low"]})
    assert published.manifest["cameras"] == ["hand", "front"]
    assert published.manifest["wrist_cameras"] == ["hand"]
    workspace.robodata("verify", "arm", "--source")
    assert "'cam_hihg'" in workspace.refusal(cameras={"top": "cam_hihg"})


def test_a_renamed_camera_is_refused_until_it_is_named_and_a_missing_one_stays_empty(workspace):
    record(workspace, "alice/1", 1)
    record(workspace, "bob/1", 2, cameras=("side", "wrist"))
    record(workspace, "carol/1", 3, cameras=("top",))
    assert "side, wrist in bob/1" in workspace.refusal(path=PATTERN)
    refusal = workspace.refusal(path=PATTERN, cameras={"top": "top", "wrist": "wrist"})
    assert "bob/1: it has no camera 'top', but observation.images.side" in refusal

    cameras = {"top": ["top", "side"], "wrist": "wrist"}
    published = workspace.build(path=PATTERN, cameras=cameras, shards="video")
    assert_shows(by_name(published)["bob/1#0"], session(2)[0], ("side", "wrist"))
    assert by_name(published)["carol/1#0"].steps["image_mask"][0].tolist() == [True, False]
    assert any("carol/1 has no camera 'wrist'" in line for line in published.manifest["warnings"])


def test_dimensions_match_by_name_in_the_order_that_most_sources_have(workspace):
    for name, seed in (("b/1", 1), ("c/1", 2)):
        record(workspace, name, seed, cameras=())
    backwards = [replace(each, state=each.state[:, ::-1].copy()) for each in session(3)]
    info = write_v2(workspace.folder / "sessions/a/1", backwards, ()) / "meta/info.json"
    edit_json(info, lambda values: values["features"]["observation.state"]["names"].reverse())
    published = workspace.build(path=PATTERN, shards="video")
    assert published.manifest["state_names"] == ["o0", "o1", "o2"]
    assert_shows(by_name(published)["a/1#1"], session(3)[1], ())

    selected = [{"select": {"state": ["o2", "o0"]}}]
    only_odd = workspace.build(path="sessions/a/*", shards="video", transforms=selected)
    assert np.array_equal(by_name(only_odd)["1#1"].steps["state"], session(3)[1].state[:, [2, 0]])

    edit_json(info, lambda values: values["features"]["action"].update(names=["x", "y"]))
    assert "a0, a1 in b/1, but x, y in a/1" in workspace.refusal(path=PATTERN)
    workspace.build(path=PATTERN, episodes={"exclude": ["a/*"]})


def test_a_broken_source_is_named_and_can_be_excluded(workspace):
    record(workspace, "alice/1", 1, cameras=())
    (record(workspace, "bob/1", 2, cameras=()) / "meta/info.json").write_text("{")
    refusal = workspace.refusal(path=PATTERN)
    assert "1 of 2 sources cannot be used:\n  bob/1: " in refusal and "['bob/1#*']" in refusal
    published = workspace.build(path=PATTERN, episodes={"exclude": ["bob/1#*"]})
    assert [episode["source"] for episode in published.episodes()] == ["alice/1#0", "alice/1#1"]
    refusal = workspace.refusal(path=PATTERN, episodes={"exclude": ["bob/*", "dave/*"]})
    assert "The source has episode alice/1#0, episode alice/1#1." in refusal


def test_messages_name_episodes_and_not_their_numbers(workspace):
    record(workspace, "alice/1", 1, cameras=())
    folder = record(workspace, "bob/1", 2, cameras=())
    next(folder.rglob("*000001.parquet")).write_bytes(b"")
    refusal = workspace.refusal(path=PATTERN)
    workspace.configure(path=PATTERN, max_bad_fraction=0.5)
    for text in (refusal, workspace.robodata("build", "arm")):
        assert "bob/1#1" in text and "000001" not in text.replace("episode_000001", "")


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("sessions/*/nothing*", "no recording fits the pattern"),
        ("sessions/**", "cannot have `**`"),
        ("sessions/{alice,bob}/*", "cannot have `{alice,bob}`"),
        ("sessions/{a}/{a}", "use each name once"),
        ("sessions", "give the path"),
        ("*/*", "nothing is ever written into a source"),
    ],
)
def test_a_wrong_path_is_explained(workspace, path, expected):
    record(workspace, "alice/1", 1, cameras=())
    assert expected in workspace.refusal(path=path)


def test_a_path_that_exists_is_no_pattern(workspace):
    record(workspace, "{day}*", 1, cameras=())
    record(workspace, "monday", 2, cameras=())
    episodes = workspace.build(path="sessions/{day}*").episodes()
    assert [episode["episode"] for episode in episodes] == [0, 1]


def test_a_session_that_a_link_leads_to_again_is_taken_once(workspace):
    session = record(workspace, "alice/monday", 1, cameras=())
    elsewhere = write_v2(workspace.folder / "disk/bob", takes(1), ())
    for link, target in (("current", session), ("tuesday", elsewhere), ("x", elsewhere)):
        session.with_name(link).symlink_to(target)
    names = open_episodes(workspace.folder / PATTERN).names
    assert names == ["alice/monday#0", "alice/monday#1", "alice/tuesday#0"]


def test_sources_whose_numbers_would_collide_are_refused(workspace, monkeypatch):
    for seed, name in enumerate(("a/1", "b/1")):
        record(workspace, name, seed, cameras=())
    with pytest.raises(RobodataError, match="would get the same numbers"):
        build_sources(workspace, ["sessions/a/*", "sessions/b/*"])
    published = build_sources(workspace, ["sessions/a/*", {"path": "sessions/b/*", "name": "b"}])
    assert {episode["source"] for episode in published.episodes()} == {
        *("1#0", "1#1", "b/1#0", "b/1#1")
    }
    monkeypatch.setattr(limits, "SOURCE_HASHES", limits.SOURCE_HASHES[:1])
    assert "'a/1' and 'b/1'" in workspace.refusal(path=PATTERN)


def test_a_new_session_lists_no_other_again_and_a_cached_listing_runs_no_code(
    workspace, monkeypatch
):
    for seed in range(3):
        record(workspace, f"alice/{seed}", seed, cameras=())
    workspace.build(path=PATTERN)
    listed, scan = [], opening._scan_and_resolve

    def noting(format, config, *others):
        listed.append(config.path.name)
        return scan(format, config, *others)

    monkeypatch.setattr(opening, "_scan_and_resolve", noting)
    record(workspace, "aaron/9", 9, cameras=())
    assert len(workspace.build(path=PATTERN).episodes()) == 8 and listed == ["9"]

    class Harmful:
        def __reduce__(self):
            return open, (str(workspace.folder / "harm"), "w")

    cache = project_cache(load_project(workspace.config_file), "arm")
    text = base64.b64encode(zlib.compress(pickle.dumps(Harmful()))).decode()
    stored = cache.get("listings")
    cache.put("listings", {task: dict.fromkeys(keys, text) for task, keys in stored.items()})
    assert len(workspace.build(path=PATTERN).episodes()) == 8
    assert len(listed) == 5 and not (workspace.folder / "harm").exists()


def test_the_lock_file_follows_a_renamed_session_and_gc_deletes_old_shards(workspace):
    first = record(workspace, "alice/1", 1, cameras=())
    record(workspace, "bob/1", 2, cameras=())
    edits = workspace.folder / "edits.yaml"
    edits.write_text("episodes:\n  'alice/1#1': {drop: true}\n")
    settings = {"path": PATTERN, "edits": "edits.yaml", "shards": "video"}
    old = workspace.build(**settings).version_folder
    assert len((workspace.folder / "datasets.locks/arm.jsonl").read_text().splitlines()) == 1

    first.rename(first.with_name("2"))
    assert "its recording is now episode alice/2#1" in workspace.refusal(**settings)
    workspace.robodata("relock", "arm")
    assert by_name(workspace.build(**settings)).keys() == {"alice/2#0", "bob/1#0", "bob/1#1"}
    workspace.robodata("gc", "--yes")
    assert not old.exists()


def test_a_version_keeps_its_name_when_the_project_moves_away_from_a_source(workspace):
    outside = record(workspace, "alice/1", 1)
    (folder := workspace.folder / "project").mkdir()
    sources = [{"path": str(outside), "name": "old"}]
    before = build_sources(Workspace(folder), sources, shards="video").manifest["version"]
    (workspace.folder / "deeper").mkdir()
    moved = Workspace(folder.rename(workspace.folder / "deeper/project"))
    assert build_sources(moved, sources, shards="video").manifest["version"] == before


def test_a_session_whose_videos_have_not_arrived_is_to_be_fetched(workspace):
    record(workspace, "alice/1", 1)
    shutil.rmtree(write_v2(workspace.folder / "sessions/bob/1", session(2)) / "videos")
    refusal = workspace.refusal(path=PATTERN, cameras=CAMERAS)
    assert "bob/1: 'observation.images.top' is declared but has no files. Fetch them" in refusal


def test_episodes_without_an_instruction_are_named(workspace):
    record(workspace, "alice/1", 1)
    write_aloha(workspace.folder / "sessions/carol/1", session(3))
    warnings = workspace.build(path=PATTERN, cameras=CAMERAS).manifest["warnings"]
    assert any("lacking in 2 episodes (carol/1#0, carol/1#1);" in line for line in warnings)


def test_the_labels_of_a_session_are_shown_changed_and_taken_out_with_it(workspace):
    record(workspace, "alice/1", 1, cameras=())
    folder = record(workspace, "bob/2", 2, cameras=())
    (table := workspace.folder / "tags.csv").write_text("episode,grade\nbob/2#0,2\n")
    settings = {"path": PATTERN, "tags_file": "tags.csv", "where": "grade is not 3"}
    workspace.build(**settings)
    printed = workspace.robodata("episodes", "arm")
    assert "grade=2" in printed and "operator=" not in printed and "day=" not in printed

    table.write_text("episode,grade\nbob/2#0,3\n")
    assert "their labels have changed" in workspace.robodata("status")
    shutil.rmtree(folder)
    assert "take out those that are gone" in workspace.refusal(**settings)
    table.write_text("episode,grade\n*,1\n")
    assert len(workspace.build(**settings).episodes()) == 2


def test_nothing_is_written_into_one_of_the_sources(workspace):
    record(workspace, "alice/1", 1, cameras=())
    workspace.config["output"] = "sessions/alice/1/out"
    with pytest.raises(RobodataError, match=r"arm, source 2: .* nothing is ever written"):
        build_sources(workspace, ["old/*", {"path": PATTERN}])


def test_add_finds_the_datasets_in_a_folder(workspace):
    record(workspace, "alice/1", 1)
    record(workspace, "bob/1", 2)
    assert "4 episodes" in workspace.robodata("add", workspace.folder / "sessions")
    write_aloha(workspace.folder / "sessions/carol/1", session(3))
    printed = workspace.robodata("add", workspace.folder / "sessions", "--name", "mixed")
    assert "cam_high, cam_left_wrist, cam_low in carol/1" in printed
    assert "holds images" not in printed
    assert "the rate is unknown in carol/1, but 10 steps a second in alice/1 and 1 more" in printed
    assert "the state has no names in carol/1, so it is matched by position" in printed
    entries = yaml.safe_load(workspace.config_file.read_text())["datasets"]
    assert entries["sessions"]["path"] == entries["mixed"]["path"] == "sessions/*/*"
    assert "cameras" not in entries["mixed"]


@pytest.mark.parametrize(
    ("seed", "settings"),
    [
        (0, {"shards": "video"}),
        (1, {"shuffle": "groups", "normalization": {"method": "none"}}),
    ],
)
def test_adding_and_removing_sessions_disturbs_nothing_else(tmp_path, seed, settings):
    draw, growing = random.Random(seed), Workspace(tmp_path / "growing")
    growing.folder.mkdir()
    edits = growing.folder / "edits.yaml"
    edits.write_text("episodes: {'m/0#1': {keep: [1, 4]}}")
    settings = settings | {
        "path": growing.folder / PATTERN,
        "cameras": CAMERAS,
        "edits": str(edits),
        "validation_fraction": 0.3,
        "max_samples": 10,
        "fps": FPS,
    }
    record(growing, "m/0", 0)
    present, before = [], {}
    for turn in range(1, 7):
        if len(present) > 1 and draw.random() < 0.5:
            shutil.rmtree(present.pop(draw.randrange(len(present))))
        else:
            present.append(growing.folder / f"sessions/{draw.choice('alz')}/{draw.random():.4f}")
            write = draw.choice([write_aloha, write_v2, write_v3])
            write(present[-1], session(turn, draw.randint(1, 3)))
        published = growing.build(**settings)
        fresh = Workspace(tmp_path / f"fresh-{turn}")
        fresh.folder.mkdir()
        assert published.files() == fresh.build(**settings).files()

        now = _whereabouts(published)
        assert {name: now[name] for name in now.keys() & before.keys()} == {
            name: before[name] for name in now.keys() & before.keys()
        }
        assert now["m/0#1"][0]["length"] == 3
        before = now


def _whereabouts(published):
    """By name, each episode's record, and the name and the checksum of each shard that holds it."""
    shards = {
        shard.rpartition("/")[2]: (published.folder / shard).read_bytes()
        for shard in published.manifest["shard_info"]
    }
    return {
        episode["source"]: (
            {key: episode[key] for key in ("episode", "split", "length", "files")},
            {
                name: zlib.crc32(content)
                for name, content in shards.items()
                if f"arm_{episode['episode']}_".encode() in content
            },
        )
        for episode in published.episodes()
    }
