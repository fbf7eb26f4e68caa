"""robodata-client as trainers get it: beside their own pins, away from this checkout."""

import json
import os
import re
import shutil
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp
import pytest

from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.takes import takes
from robodata_pipeline_tests.test_install import CHECKOUT, commit_all, run

CLIENT = tomllib.loads((CHECKOUT / "client/pyproject.toml").read_text())
SCRIPTS, STORED = Path(__file__).with_name("loader"), Path(__file__).with_name("stored")
# Imported only where PyTorch is installed, for video shards, or for s3:// or gs://.
OPTIONAL = {"torch", "av", "s3fs", "aiohttp", "botocore", "gcsfs", "fsspec", "google"}
# The package names these for type checkers, and says that the client lacks them.
BUILDING_ONLY = {"robodata_pipeline.api.building", "robodata_pipeline.api.episodes"}


def shipped_modules():
    for source in CLIENT["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]:
        path = CHECKOUT / source.removeprefix("../")
        assert path.exists(), path
        for file in path.rglob("*.py") if path.is_dir() else [path] * (path.suffix == ".py"):
            parts = file.relative_to(CHECKOUT).with_suffix("").parts
            yield ".".join(parts).removesuffix(".__init__")


def test_it_ships_or_requires_all_that_its_files_import():
    graph = grimp.build_graph("robodata_pipeline", include_external_packages=True, cache_dir=None)
    shipped = set(shipped_modules())
    assert {"robodata_pipeline.loader", "robodata_pipeline.normalize"} <= shipped
    imported = {one for name in shipped for one in graph.find_modules_directly_imported_by(name)}
    others = imported - shipped - sys.stdlib_module_names - OPTIONAL - BUILDING_ONLY
    assert not {name for name in others if name.startswith("robodata_pipeline")}
    providers = packages_distributions()
    needed = {providers[name][0].lower().replace("_", "-") for name in others}
    assert needed == {line.partition(">=")[0] for line in CLIENT["project"]["dependencies"]}


@pytest.mark.parametrize("name", ["open_episodes", "build"])
def test_it_says_which_names_need_the_whole_package(tmp_path, monkeypatch, name):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    (tmp_path / "robodata_pipeline").mkdir()
    shutil.copy(CHECKOUT / "robodata_pipeline/__init__.py", tmp_path / "robodata_pipeline")
    script = f"try: from robodata_pipeline import {name}\nexcept ImportError as error: print(error)"
    printed = run(sys.executable, "-S", "-c", script, cwd=tmp_path)
    assert f"`{name}` is not part of robodata-client" in printed


def test_it_has_the_projects_version():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    assert CLIENT["project"]["version"] == project["version"]


@pytest.mark.needs("a package index and Python 3.10")
@pytest.mark.parametrize("lowest", [False, True], ids=["newest beside NumPy 1.26", "lowest"])
def test_from_a_git_url_on_the_oldest_python(workspace, tmp_path, monkeypatch, lowest):
    tour = SCRIPTS / "tour.py", STORED / "format-1"
    expected = json.loads(run(sys.executable, *tour, cwd=CHECKOUT))
    write_v2(workspace.source, takes(2))
    video_tour = SCRIPTS / "tour.py", "--video", workspace.build(shards="video").folder
    from_video = json.loads(run(sys.executable, *video_tour, cwd=CHECKOUT))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    clone, python = tmp_path / "clone", tmp_path / "env/bin/python"
    for name in ("robodata_pipeline", "client"):
        shutil.copytree(CHECKOUT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(CHECKOUT / "LICENSE", clone)
    commit_all(clone)
    floors = [f"{line.replace('>=', '==')}.*" for line in CLIENT["project"]["dependencies"]]
    pins = floors if lowest else ["numpy==1.26.4"]
    run(os.environ["ROBODATA_TEST_OLDEST_PYTHON"], "-m", "venv", "env", cwd=tmp_path)
    url = f"git+{clone.as_uri()}#subdirectory=client"
    run(python, "-m", "pip", "--quiet", "install", url, *pins, cwd=tmp_path)

    versions = "import numpy, sys; print(sys.version[:4], numpy.__version__[:4])"
    assert run(python, "-c", versions, cwd=tmp_path) == "3.10 1.26\n"
    files = [path for path in (tmp_path / "env").rglob("*") if path.is_file()]
    assert sum(path.lstat().st_size for path in files) < 150e6
    assert json.loads(run(python, *tour, cwd=tmp_path)) == expected

    (av,) = CLIENT["project"]["optional-dependencies"]["video"]
    pin = f"{av.replace('>=', '==')}.*" if lowest else av
    run(python, "-m", "pip", "--quiet", "install", pin, cwd=tmp_path)
    assert json.loads(run(python, *video_tour, cwd=tmp_path)) == from_video


@pytest.fixture(scope="module")
def beside_lerobot(tmp_path_factory):
    """The Python of lerobot's environment, with the client added and nothing else changed."""
    folder = tmp_path_factory.mktemp("lerobot")
    run(
        os.environ["ROBODATA_TEST_LEROBOT"], "-m", "venv", "--system-site-packages", ".", cwd=folder
    )
    python, pip = folder / "bin/python", ["-I", "-m", "pip", "--quiet"]

    def installed():
        return set(run(python, "-I", "-m", "pip", "list", "--format", "freeze", cwd=folder).split())

    before = installed()
    run(python, *pip, "install", CHECKOUT / "client", cwd=folder)
    assert before < installed()
    return python


@pytest.mark.needs("lerobot")
@pytest.mark.parametrize("policy", ["act", "diffusion"])
def test_the_example_trains_lerobots_policy(workspace, beside_lerobot, monkeypatch, policy):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # other tests run beside this one
    write_v2(workspace.source, takes(4))
    workspace.build(chunk=8, action_form="delta", exports=["lerobot"])
    workspace.export("lerobot")
    example = CHECKOUT / "examples/train_lerobot_policy.py"
    options = ["--small", "--steps", "40", "--image-size", "64", "--batch-size", "4"]
    printed = run(beside_lerobot, example, policy, "out/arm", *options, cwd=workspace.folder)
    first, *_, last = map(float, re.findall(r"loss ([\d.]+)", printed))
    assert last < 0.9 * first
    monkeypatch.setenv("PYTHONPATH", str(example.parent))
    assert "compared 54" in run(beside_lerobot, SCRIPTS / "as_lerobot.py", cwd=workspace.folder)
