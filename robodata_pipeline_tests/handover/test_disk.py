"""A dataset that is handed over as a folder or a tar file, and `verify PATH`."""

import hashlib
import json
import os
import pty
import shutil
import signal
import tarfile

import pytest

from robodata_pipeline.loader import open_dataset, open_indexed
from robodata_pipeline.pipeline.handover import disk
from robodata_pipeline_tests.exports.test_lerobot import BOTH, TOP, VERSIONS
from robodata_pipeline_tests.support.exported import ExportedSet
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.takes import read_picture, takes
from robodata_pipeline_tests.support.workspace import flip_byte, tree, truncate


@pytest.fixture
def recorded(workspace):
    write_v2(workspace.source, recorded := takes(3), ["top"])
    workspace.configure(exports=["lerobot"])
    return recorded


def hand_over(workspace, to="given", *options, status=0):
    return workspace.robodata("export", "arm", "--to", to, *options, status=status)


def contents(folder):
    return {str(path.relative_to(folder)): content for path, content in tree(folder).items()}


def leftovers(workspace):
    return list(workspace.folder.glob(".*partial*"))


@pytest.mark.parametrize("version", VERSIONS)
def test_a_folder_is_an_ordinary_dataset_with_its_validation_episodes_apart(workspace, version):
    write_v2(workspace.source, recorded := takes(6))
    workspace.configure(exports={"lerobot": {"version": version}}, validation_fraction=0.4)
    printed = hand_over(workspace, "far/away")
    given, published = workspace.folder / "far/away", workspace.published()
    sides = {row["episode"]: row["split"] for row in published.episodes()}
    for split, root in (("train", given), ("validation", given / "validation")):
        kept = [take for take in recorded if sides[take.number] == split]
        ExportedSet(root).assert_holds(kept, BOTH)
        tables = ["data/chunk-000/file-000.parquet"]
        video = "videos/{key}/chunk-000/file-{at:03d}.mp4"
        if version == "v2.1":
            tables = [f"data/chunk-000/episode_{at:06d}.parquet" for at in range(len(kept))]
            video = "videos/chunk-000/{key}/episode_{at:06d}.mp4"
        videos = [video.format(key=key, at=at) for key in BOTH for at in range(len(kept))]
        assert [name for name in contents(root) if name.startswith(("data", "videos"))] == [
            *tables,
            *videos,
        ]

    files, name = contents(given), published.manifest["version"]
    assert all(not path.is_symlink() and path.stat().st_nlink == 1 for path in tree(given))
    assert not any(str(workspace.folder).encode() in content for content in files.values())
    assert json.loads(files[".robodata-version.json"])["version"] == name
    assert name in printed and name in files.pop("README.md").decode()
    title, *listed = files.pop("SHA256SUMS").decode().splitlines()
    assert title.startswith("#") and name in title
    assert listed == [f"{hashlib.sha256(files[n]).hexdigest()}  {n}" for n in sorted(files)]
    assert workspace.status()["state"] == "current"


def test_a_tar_file_holds_the_same_in_one_folder(workspace, recorded):
    hand_over(workspace)
    hand_over(workspace, "Würfel 1.tar")
    with tarfile.open("Würfel 1.tar") as tar:
        assert all(member.isreg() and not (member.uname or member.uid) for member in tar)
        tar.extractall("unpacked", filter="data")
    assert contents(workspace.folder / "unpacked/Würfel 1") == contents(workspace.folder / "given")


@pytest.mark.parametrize("shards", [True, "video"])
def test_shards_open_without_the_project(workspace, recorded, shards):
    workspace.configure(shards=shards, validation_fraction=0.4)
    hand_over(workspace, "given", "--format", "shards")
    held_out = {r["episode"] for r in workspace.published().episodes() if r["split"] != "train"}
    shutil.rmtree("out")
    for split in ("train", "validation"):
        samples = open_dataset("given", split=split)
        shown = sorted(read_picture(sample["images"][0])[0] for sample in samples)
        kept = [take for take in recorded if (take.number in held_out) == (split != "train")]
        assert shown and shown == [mark for take in kept for mark in take.marks]
    assert "is whole" in workspace.robodata("verify", "given")
    assert len(open_indexed("given")) == len(open_dataset("given"))
    os.remove("given/SHA256SUMS")  # the manifest's own checksums hold too
    assert "is whole" in workspace.robodata("verify", "given")


@pytest.mark.parametrize("format", ["lerobot", "shards"])
def test_the_paths_of_several_sources_stay_at_home(workspace, format, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("private")
    roots = [write_v2(elsewhere / day, takes(1), ["top"]) for day in "ab"]
    workspace.config["datasets"]["arm"] = {"sources": [{"path": str(root)} for root in roots]}
    workspace.save()
    hand_over(workspace, "given", "--format", format)
    assert not any(b"private" in content for content in tree(workspace.folder / "given").values())


def test_nothing_is_handed_over_into_a_session_that_is_a_link(workspace):
    disk = write_v2(workspace.folder / "disk/monday", takes(1), []).parent
    workspace.source.mkdir()
    (workspace.source / "alice").symlink_to(disk)
    workspace.configure(path="source/*/*")
    for to in ("disk/monday/given", "source/alice/given"):
        assert "inside the source" in hand_over(workspace, to, status=1)


def test_the_manifests_notes_stay_at_home(workspace, recorded):
    hand_over(workspace, "first", "--format", "shards")
    version = workspace.published().manifest["version"]
    file = workspace.folder / f"out/arm/{version}/manifest.json"
    notes = {"warnings": [f"see {workspace.folder}"], "origin": {"url": "s3://private/arm"}}
    file.write_text(json.dumps(json.loads(file.read_text()) | notes))
    hand_over(workspace, "given", "--format", "shards", "--version", version)
    assert contents(workspace.folder / "given") == contents(workspace.folder / "first")


def test_an_entry_without_the_export_gets_one_and_keeps_its_current_version(workspace, recorded):
    before, config = workspace.build().manifest, workspace.config_file.read_text()
    assert "default settings" in hand_over(workspace)
    ExportedSet("given").assert_holds(recorded, TOP)
    assert (workspace.published().manifest, workspace.config_file.read_text()) == (before, config)
    assert not workspace.run_stages().is_new


def test_it_hands_over_the_episodes_of_now_or_of_a_kept_version(workspace, recorded):
    workspace.build(exports=["lerobot"])
    workspace.robodata("keep", "arm", "--as", "paper")
    workspace.configure(exports=["lerobot"], episodes={"exclude": [1]})
    hand_over(workspace, "now")
    ExportedSet("now").assert_holds(recorded[::2], TOP)
    shutil.rmtree(workspace.source)
    hand_over(workspace, "then", "--version", "paper")
    ExportedSet("then").assert_holds(recorded, TOP)


def test_a_format_that_a_version_lacks_is_refused(workspace, recorded):
    version = workspace.build(shards=False).manifest["version"]
    assert "no LeRobot export" in hand_over(workspace, "given", "--version", version, status=1)
    for options in ([], ["--version", version]):
        assert "no shards" in hand_over(workspace, "given", "--format=shards", *options, status=1)
    assert not os.path.exists("given")


@pytest.mark.parametrize(
    "to, cause",
    [
        (".", "cannot be replaced"),
        ("..", "no record of writing"),
        ("datasets.yaml", "cannot be replaced"),
        ("source/given", "inside the source"),
        ("given.tar.gz", "FILE.tar"),
        ("s3://bucket/given", "FILE.tar"),
        ("hf://lab/arm", "hf://datasets/owner/name"),
        ("", "FILE.tar"),
    ],
)
def test_a_wrong_place_is_refused_before_anything_is_built(workspace, recorded, to, cause):
    before = tree(workspace.folder)
    assert cause in hand_over(workspace, to, "--yes", status=1)
    assert tree(workspace.folder) == before


@pytest.mark.parametrize("to", ["given", "given.tar"])
def test_an_earlier_handover_is_replaced_only_on_request(workspace, recorded, to):
    hand_over(workspace, to)
    before = workspace.robodata("verify", to)
    workspace.configure(exports=["lerobot"], episodes={"exclude": [1]})
    assert "--yes" in workspace.robodata("export", "arm", "--to", to, typed="y\n", status=1)
    assert workspace.robodata("verify", to) == before
    hand_over(workspace, to, "--yes")
    assert workspace.published().manifest["version"] in workspace.robodata("verify", to)
    assert not leftovers(workspace)


def test_a_person_at_a_terminal_is_asked(workspace, recorded):
    (file := workspace.folder / "given.tar").write_text("mine")
    for answer, status in ((b"n\n", 1), (b"y\n", 0)):
        assert file.read_bytes() == b"mine"
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        process = workspace.start("export", "arm", "--to", file, stdin=terminal)
        assert "Overwrite?" in process.communicate()[0] and process.returncode == status
        os.close(keyboard)
        os.close(terminal)
    assert tarfile.is_tarfile(file)


def test_a_folder_with_other_files_is_never_replaced(workspace, recorded):
    (given := workspace.folder / "given").mkdir()
    hand_over(workspace)
    (given / "checkpoint.pt").write_text("weights")
    assert "checkpoint.pt" in hand_over(workspace, "given", "--yes", status=1)
    assert (given / "checkpoint.pt").exists()


@pytest.mark.parametrize("to", ["given", "given.tar"])
def test_a_damaged_file_is_not_handed_over(workspace, recorded, to):
    version = workspace.build(exports=["lerobot"]).manifest["version"]
    video = sorted(workspace.folder.glob(f"out/arm/exports/*/{version}/videos/**/*.mp4"))[-1]
    for damage, fault in ((lambda: flip_byte(video, 900), "checksum"), (video.unlink, "missing")):
        damage()
        printed = hand_over(workspace, to, "--version", version, status=1)
        assert video.name in printed and fault in printed
        assert not os.path.exists(to) and not leftovers(workspace)


def test_a_killed_copy_leaves_the_earlier_one_and_is_cleared(workspace, recorded, monkeypatch):
    hand_over(workspace)
    before = contents(workspace.folder / "given")
    if not (child := os.fork()):
        try:
            monkeypatch.setattr(disk, "sync", lambda path: os.kill(os.getpid(), signal.SIGKILL))
            hand_over(workspace, "given", "--yes")
        finally:
            os._exit(0)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    assert contents(workspace.folder / "given") == before and leftovers(workspace)
    hand_over(workspace, "given", "--yes")
    assert not leftovers(workspace)


def test_verify_finds_any_damage_to_a_folder(workspace, recorded):
    hand_over(workspace)
    workspace.config_file.unlink()
    given = workspace.folder / "given"
    for name, content in contents(given).items():
        if name != "README.md":
            flip_byte(given / name, len(content) // 2)
            workspace.robodata("verify", "given", status=1)
            (given / name).unlink()
            assert name in workspace.robodata("verify", "given", status=1)
            (given / name).write_bytes(content)
    for harmless in ("README.md", "LICENSE", ".gitattributes", "meta/.DS_Store"):
        (given / harmless).write_text("added")
    sums = given / "SHA256SUMS"
    sums.write_bytes(b"\xef\xbb\xbf" + sums.read_bytes().replace(b"\n", b" \r\n"))
    assert "is whole" in workspace.robodata("verify", "given")
    (given / "data/chunk-000/file-001.parquet").write_text("added")
    assert "file-001.parquet is not in" in workspace.robodata("verify", "given", status=1)


def test_verify_finds_damage_to_a_tar_file(workspace, recorded):
    hand_over(workspace, file := workspace.folder / "given.tar")
    with tarfile.open(file) as tar:
        video = next(member for member in tar if member.name.endswith(".mp4"))
    flip_byte(file, video.offset_data)
    assert ".mp4 fails its checksum" in workspace.robodata("verify", file, status=1)
    truncate(file, file.stat().st_size - video.offset_data - 10)
    assert "cut short" in workspace.robodata("verify", file, status=1)
    truncate(file, file.stat().st_size - video.offset)
    assert ".mp4 is missing" in workspace.robodata("verify", file, status=1)


def test_verify_takes_the_folders_of_a_build(workspace, recorded):
    version = workspace.build(exports=["lerobot"]).manifest["version"]
    workspace.robodata("keep", "arm", "--as", "paper")
    shutil.copytree(f"out/arm/{version}", "arm")
    assert "shard" in workspace.robodata("verify", "arm")  # the name wins over the folder
    workspace.config_file.unlink()
    for path in ("arm", "out/arm", "out/arm/paper", "out/arm/exports/lerobot"):
        assert f"version {version} is whole" in workspace.robodata("verify", path)
    flip_byte(workspace.folder / "arm/shard-00000.tar", 600)
    assert "shard-00000.tar fails" in workspace.robodata("verify", "./arm", status=1)
    manifest = workspace.folder / f"out/arm/{version}/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"episodes": 7}))
    assert "do not add up" in workspace.robodata("verify", manifest.parent, status=1)
    for path in ("source", "no/where"):
        assert "found no SHA256SUMS" in workspace.robodata("verify", path, status=1)
