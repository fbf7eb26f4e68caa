import pytest

from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.takes import takes
from robodata_pipeline_tests.support.workspace import tree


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
