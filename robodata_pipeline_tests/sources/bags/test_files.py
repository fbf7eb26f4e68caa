"""Every kind of recording gives the same episodes, and a damaged one is named."""

import shutil
import sqlite3
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
import yaml
import zstandard
from mcap.writer import CompressionType, IndexType

from robodata_pipeline.config.project import load_project
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.pipeline.build import open_build
from robodata_pipeline_tests.support import bags
from robodata_pipeline_tests.support.takes import TASKS, take, takes
from robodata_pipeline_tests.support.workspace import flip_byte, tree, truncate


def mcap(path, messages, **options):
    bags.write_mcap(path.with_suffix(".mcap"), messages, **options)


def ros1(path, messages, **options):
    bags.write_ros1(path.with_suffix(".bag"), messages, **options)


def edit_metadata(folder, change):
    content = yaml.safe_load((folder / "metadata.yaml").read_text())
    change(content["rosbag2_bagfile_information"])
    (folder / "metadata.yaml").write_text(yaml.safe_dump(content))


def split(path, messages, storage="SQLITE3"):
    """Three parts, listed as early versions did: with the folder's name."""
    messages, parts = bags.in_log_order(messages), []
    bags.write_ros2(path, messages, storage)
    (whole,) = path.glob(f"{path.name}.*")
    whole.unlink()
    for at in range(3):
        some = messages[at * len(messages) // 3 : (at + 1) * len(messages) // 3]
        bags.write_ros2(path / "part", some, storage)
        parts.append(f"{path.name}/{path.name}_{at}{whole.suffix}")
        (path / f"part/part{whole.suffix}").rename(path.parent / parts[-1])
        shutil.rmtree(path / "part")
    edit_metadata(path, lambda bag: bag.update(relative_file_paths=parts))


def execute(folder, statement):
    with closing(sqlite3.connect(next(folder.glob("*.db3")))) as database, database:
        database.execute(statement)


def without_definitions(path, messages):
    bags.write_ros2(path, messages)
    execute(path, "DROP TABLE message_definitions")


def compressed_afterwards(path, messages):
    bags.write_ros2(path, messages)
    (file,) = path.glob("*.db3")
    Path(f"{file}.zstd").write_bytes(zstandard.compress(file.read_bytes()))
    file.unlink()


WRITERS = {
    "ros1": ros1,
    "ros1 bz2": partial(ros1, compression="BZ2"),
    "ros1 lz4": partial(ros1, compression="LZ4"),
    "sqlite": bags.write_ros2,
    "sqlite split": split,
    "sqlite without definitions": without_definitions,
    "sqlite zstd file": partial(bags.write_ros2, compression="FILE"),
    "sqlite zstd messages": partial(bags.write_ros2, compression="MESSAGE"),
    "sqlite compressed afterwards": compressed_afterwards,
    "ros2 mcap": partial(bags.write_ros2, storage="MCAP"),
    "ros2 mcap split": partial(split, storage="MCAP"),
    "ros2 mcap zstd file": partial(bags.write_ros2, storage="MCAP", compression="FILE"),
    "mcap": mcap,
    "mcap lz4": partial(mcap, compression=CompressionType.LZ4),
    "mcap without chunks": partial(mcap, use_chunking=False),
    "mcap without message indexes": partial(mcap, index_types=IndexType.CHUNK),
    "mcap without a summary": partial(
        mcap,
        index_types=IndexType.NONE,
        repeat_channels=False,
        repeat_schemas=False,
        use_statistics=False,
        use_summary_offsets=False,
    ),
    "mcap json": partial(mcap, encoder=bags.as_json),
}


def record(folder, recorded, write=mcap):
    for one in recorded:
        write(folder / f"run_{one.number}", [*bags.arm(one), bags.text(250, TASKS[one.task])])
    return recorded


@pytest.mark.parametrize("kind", WRITERS)
def test_each_kind_of_recording(workspace, kind):
    source = workspace.folder / "the läb's #1 runs?"
    recorded = record(workspace.source, takes(2), WRITERS[kind])
    workspace.source.rename(source)
    before = tree(source)
    published = workspace.build(path=source)
    published.assert_holds(recorded)
    assert published.manifest["fps"] == 10
    assert published.manifest["state_names"] == list(bags.JOINTS)
    assert tree(source) == before


@pytest.mark.parametrize("kind", ["ros1", "sqlite", "mcap"])
def test_a_recording_alone_on_threads(workspace, kind):
    recorded = record(workspace.source, [take(0, 60)], WRITERS[kind])
    workspace.config["workers"] = 3
    workspace.build(path=next(workspace.source.iterdir())).assert_holds(recorded)


def test_kinds_mixed_in_folders(workspace):
    recorded = takes(3)
    for one, write in zip(recorded, (ros1, bags.write_ros2, mcap), strict=True):
        record(workspace.source / f"day {one.number % 2}", [one], write)
    (workspace.source / "day 0/run_0.bag").rename(workspace.source / "day 0/RUN_0.BAG")
    (workspace.source / "day 0/metadata.yaml").write_text("operator: Kim")
    workspace.build().assert_holds(recorded)
    workspace.robodata("verify", "arm", "--source")


def halve(pattern):
    def damage(folder):
        file = next(folder.glob(pattern))
        truncate(file, file.stat().st_size // 2)

    return damage


def unclosed(folder):
    content = bytearray((folder / "run_3.bag").read_bytes())
    at = content.index(b"index_pos=") + 10
    content[at : at + 8] = bytes(8)
    (folder / "run_3.bag.active").write_bytes(content)
    (folder / "run_3.bag").unlink()


LOSE_JOINTS = (
    "DELETE FROM messages WHERE id = (SELECT max(id) FROM messages WHERE length(data) < 200)"
)
DAMAGE = {
    "mcap cut": (mcap, halve("run_3.mcap"), "run_3.mcap was cut off"),
    "mcap empty": (mcap, lambda at: (at / "run_3.mcap").write_bytes(b""), "was cut off"),
    "mcap chunk": (
        partial(mcap, compression=CompressionType.NONE),
        lambda at: flip_byte(at / "run_3.mcap", 3000),
        "run_3.mcap is truncated or damaged",
    ),
    "lfs": (
        mcap,
        lambda at: (at / "run_3.mcap").write_text("version https://git-lfs.github.com/spec/v1"),
        "git lfs pull",
    ),
    "ros1 cut": (ros1, halve("run_3.bag"), "run_3.bag was cut off"),
    "ros1 unclosed": (ros1, unclosed, "rosbag reindex"),
    "sqlite cut": (bags.write_ros2, halve("run_3/*.db3"), "run_3.db3 was cut off"),
    "zstd cut": (WRITERS["sqlite zstd file"], halve("run_3/*.zstd"), "cut off"),
    "messages lost": (
        bags.write_ros2,
        lambda at: execute(at / "run_3", LOSE_JOINTS),
        "declares 36 messages of /joint_states, and 35 are there",
    ),
    "part lost": (split, lambda at: (at / "run_3/run_3_1.db3").unlink(), "missing run_3/run_3_1"),
    "no metadata": (split, lambda at: (at / "run_3/metadata.yaml").unlink(), "it was cut off"),
    "metadata cut": (bags.write_ros2, halve("run_3/metadata.yaml"), "cut off or damaged"),
}


@pytest.mark.parametrize("case", DAMAGE)
def test_a_damaged_recording_is_a_bad_episode(workspace, case):
    write, damage, words = DAMAGE[case]
    recorded = record(workspace.source, takes(3)) + record(workspace.source, takes(4)[3:], write)
    damage(workspace.source)
    assert words in workspace.refusal()
    published = workspace.build(max_bad_fraction=0.25)
    published.assert_holds(recorded[:3])
    assert words in published.skipped[3]


def test_the_only_recording_is_cut_off(workspace):
    record(workspace.source, takes(1))
    truncate(workspace.source / "run_0.mcap")
    assert "run_0.mcap was cut off" in workspace.robodata("add", workspace.source, status=1)


def opened_build(workspace):
    return open_build(load_project(workspace.config_file), "arm", Progress())


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.parametrize("kind", ["ros1", "sqlite", "mcap"])
def test_one_pass_reads_the_steps_and_all_cameras(workspace, kind):
    write = partial(mcap, compression=CompressionType.NONE) if kind == "mcap" else WRITERS[kind]
    record(workspace.source, [take(0, 10)], write)
    workspace.build()  # so that all is imported
    shutil.rmtree(workspace.source)
    padding = [bags.text(100 * step, "x" * 30_000, "/notes") for step in range(150)]
    write(workspace.source / "run_0", [*bags.arm(take(0, 150)), *padding])
    size = sum(map(len, tree(workspace.source).values()))
    with opened_build(workspace) as opened:
        opened.plan()  # lists and hashes
        before = bytes_read()
        assert opened.episodes().decoded == 1
        assert bytes_read() - before < 1.3 * size


def test_only_what_changed_is_read_again(workspace):
    def work(**settings):
        workspace.configure(**settings)
        with opened_build(workspace) as opened:
            catalog = opened.episodes()
        return catalog.read, catalog.decoded

    recorded = record(workspace.source, takes(2))
    assert work() == (2, 2)
    assert work() == (0, 0)
    recorded += record(workspace.source, takes(3)[2:])
    assert work() == (1, 1)
    assert work(fps=5) == (3, 0)
    assert work(image={"size": 32}) == (0, 3)
    workspace.source.rename(workspace.folder / "moved")
    assert work(path=workspace.folder / "moved") == (0, 0)
    workspace.build(path=workspace.folder / "moved").assert_holds(recorded)


def test_without_the_libraries(workspace, monkeypatch):
    record(workspace.source, takes(1))
    monkeypatch.setitem(sys.modules, "rosbags", None)
    assert "pip install '.[bags]'" in workspace.refusal()


def test_the_time_in_a_name_is_no_episode_number(workspace):
    for one, time in zip(takes(2), ("18_01_47", "18_02_13"), strict=True):
        mcap(workspace.source / f"rosbag2_2025_05_09-{time}", [*bags.arm(one)])
    assert [one["episode"] for one in workspace.build().episodes()] == [0, 1]


def test_bags_beside_hdf5_files_need_the_format_named(workspace):
    recorded = record(workspace.source / "bags", takes(1))
    (workspace.source / "converted").mkdir()
    (workspace.source / "converted/run.h5").touch()
    assert "run.h5" in workspace.refusal()
    workspace.build(format="bag").assert_holds(recorded)
