import subprocess
import sys

from robodata_pipeline_tests.support.shard_builder import builder_stats, write_shard_builder
from robodata_pipeline_tests.support.takes import takes
from robodata_pipeline_tests.support.workspace import tree


def pack(workspace, *flags, status=0):
    place = ["--src", "source", "--out", "out/flat", "--workers", 1]
    return workspace.robodata("pack", *place, *flags, status=status)


def listing(workspace):
    return sorted(path.name for path in (workspace.folder / "out/flat").glob("[!.]*"))


def test_a_flat_folder_that_a_shorter_run_leaves_clean(workspace):
    write_shard_builder(workspace.source, takes())
    pack(workspace, "--maxcount", 10)
    pack(workspace, "--name", "arm", "--chunk", 4, "--maxcount", 30, "--embodiment-id", 9)
    published = workspace.published("flat")
    published.assert_holds(takes(), stats=builder_stats(takes()))
    assert published.shards() == ["shard-00000.tar", "shard-00001.tar"]
    side_files = [
        "episodes.jsonl",
        "checksums.bin",
        "digests.bin",
        "index.bin",
        "manifest.json",
        "stats.json",
        "tasks.json",
    ]
    assert listing(workspace) == sorted(published.shards() + side_files)
    assert [published.manifest[key] for key in ("name", "chunk", "embodiment_id")] == ["arm", 4, 9]


def test_other_peoples_files_are_neither_replaced_nor_listed(workspace):
    write_shard_builder(workspace.source, takes())
    (out := workspace.folder / "out/flat").mkdir(parents=True)
    (out / "shard-00001.tar").write_text("theirs")
    assert "no record of writing: shard-00001.tar" in pack(workspace, "--maxcount", 10, status=1)
    assert "left alone: shard-00001.tar" in pack(workspace)
    assert (out / "shard-00001.tar").read_text() == "theirs"
    assert workspace.published("flat").shards() == ["shard-00000.tar"]


def test_bad_flags_lose_nothing(workspace):
    write_shard_builder(workspace.source, takes())
    pack(workspace)
    before = tree(workspace.folder / "out")
    assert "--maxcount" in pack(workspace, "--maxcount", 0, status=1)
    assert "not a safe dataset name" in pack(workspace, "--name", "a.b", status=1)
    assert tree(workspace.folder / "out") == before


def test_it_imports_no_dagster(workspace):
    write_shard_builder(workspace.source, takes(1))
    command = [sys.executable, "-X", "importtime", "-m", "robodata_pipeline", "pack"]
    run = subprocess.run([*command, "--src=source", "--out=out"], capture_output=True, check=True)
    assert b"pyarrow" in run.stderr and b"dagster" not in run.stderr


def test_a_published_version_is_never_packed_over(workspace):
    write_shard_builder(workspace.source, takes())
    published = workspace.build()
    before = published.files()
    options = ["--src", workspace.source, "--out", published.version_folder, "--chunk", 3]
    assert "output of `robodata build`" in workspace.robodata("pack", *options, status=1)
    assert {name: published.files()[name] for name in before} == before
