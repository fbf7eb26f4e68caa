import shutil

import pytest

from robodata_pipeline.config.project import load_project
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.format.manifest import CHECKSUMS
from robodata_pipeline.pipeline.build import open_build
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.takes import takes
from robodata_pipeline_tests.support.workspace import Workspace, tree


@pytest.fixture(autouse=True)
def source(workspace):
    write_v2(workspace.source, takes())


def test_it_asks_and_spares_the_current_the_pinned_and_the_foreign(workspace):
    pinned = workspace.build(chunk=2).version_folder
    workspace.mix(arm=1)
    del workspace.config["mixtures"]
    old, annotated = (
        workspace.build(chunk=chunk, image={"size": 16}).version_folder for chunk in (3, 4)
    )
    (old / CHECKSUMS).touch()
    (annotated / "notes.txt").write_text("mine")
    (workspace.folder / ".robodata/cache/mine").write_text("mine")
    current = workspace.build(chunk=5)

    before = tree(workspace.folder)
    for typed in ("n\n", None):
        shown = workspace.robodata("gc", typed=typed)
        assert old.name in shown and "cache" in shown and pinned.name not in shown
        assert tree(workspace.folder) == before

    assert "Freed" in workspace.robodata("gc", typed="y\n")
    assert not old.exists() and [path.name for path in annotated.iterdir()] == ["notes.txt"]
    assert tree(pinned) == {
        path: content for path, content in before.items() if path.parent == pinned
    }
    assert (workspace.folder / ".robodata/cache/mine").exists()
    current.assert_holds(takes())
    assert len(tree(workspace.folder / ".robodata/cache/entries")) == 4 * 3
    assert workspace.run_stages().catalog.decoded == 0
    assert "Nothing to free" in workspace.robodata("gc")


def test_without_a_manifest_no_version_is_taken(workspace):
    versions = [workspace.build(chunk=chunk).version_folder for chunk in (2, 3)]
    (workspace.folder / "out/arm/manifest.json").unlink()
    workspace.robodata("gc", "--yes")
    assert all((folder / "shard-00000.tar").exists() for folder in versions)


def test_a_shared_cache_keeps_what_another_project_uses(workspace):
    workspace.build("removed", image={"size": 16})
    workspace.config = {"workers": 1, "output": "other", "datasets": {}}
    workspace.configure(image={"size": 24})
    workspace.run_stages()
    workspace.config = {"workers": 1, "datasets": {}}
    workspace.build()
    assert "left for you to delete: out/removed" in workspace.robodata("gc", "--yes")
    assert len(tree(workspace.folder / ".robodata/cache/entries")) == 4 * (1 + 2 + 2)
    workspace.robodata("verify", "arm")
    assert (workspace.folder / "out/removed/manifest.json").exists()


def test_a_version_whose_statistics_are_pinned_stays(workspace):
    first = workspace.build().version_folder
    workspace.build(normalization={"stats": str(first / "stats.json")}, episodes={"exclude": 0})
    workspace.robodata("gc", "--yes")
    assert workspace.status()["state"] == "current" and (first / "stats.json").exists()
    workspace.configure(normalization={"stats": str(first / "stats.json")}, chunks="misspelt")
    workspace.robodata("gc", "--yes")
    assert (first / "stats.json").exists()


def project_in(folder, name, **settings):
    """Its cache, and maybe its output, lie in the parent folder."""
    folder.mkdir(exist_ok=True)
    project = Workspace(folder)
    project.config |= {"cache": "../cache", "output": settings.pop("output", "out")}
    project.configure(name, path="../source", **settings)
    return project


@pytest.mark.parametrize("output", ["out", "../out"])
@pytest.mark.parametrize("name", ["arm", "other"])
def test_a_shared_cache_keeps_a_running_builds_entries(workspace, name, output):
    theirs = project_in(workspace.folder / "theirs", name, output=output, image={"size": 24})
    ours = project_in(workspace.folder / "ours", "arm", output=output, image={"size": 16})
    ours.run_stages()
    shutil.copytree(ours.folder / ".robodata", theirs.folder / ".robodata")  # a copied project
    project_in(ours.folder, "arm", output=output, image={"size": 8}).run_stages()

    with open_build(load_project(theirs.config_file), name, Progress()) as build:
        build.episodes()
        if (name, output) != ("arm", "../out"):  # there, gc waits for the dataset's lock
            assert "Freed" in ours.robodata("gc", "--yes", "--config", ours.config_file)
        assert build.publish().catalog.decoded == 4
    ours.run_stages()
    ours.robodata("gc", "--yes", "--config", ours.config_file)
    assert len(tree(workspace.folder / "cache/entries")) == 4 * (1 + 2 + 2)
    assert theirs.run_stages(name).catalog.decoded == 0


def test_projects_that_lie_at_the_same_path_as_in_containers(workspace):
    place = workspace.folder / "mounted"
    project_in(place, "theirs", image={"size": 24}).run_stages("theirs")
    place.rename(workspace.folder / "unmounted")
    ours = project_in(place, "arm")
    ours.run_stages()
    assert "Nothing to free" in ours.robodata("gc", "--yes", "--config", ours.config_file)


def test_a_project_that_moved_with_its_cache_still_frees_it(workspace):
    (folder := workspace.folder / "before").mkdir()
    Workspace(folder).build(path="../source", image={"size": 16})
    moved = Workspace(folder.rename(workspace.folder / "after"))
    moved.build(path="../source")
    moved.robodata("gc", "--yes", "--config", moved.config_file)
    assert len(tree(moved.folder / ".robodata/cache/entries")) == 4 * 3
