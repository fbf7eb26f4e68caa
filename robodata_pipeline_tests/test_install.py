"""The package as users get it, away from this checkout."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import metadata
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
needs_index = pytest.mark.needs("a package index and the newest Python")


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture
def clone(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    clone, ignored = tmp_path / "clone", shutil.ignore_patterns("__pycache__")
    shutil.copytree(CHECKOUT / "robodata_pipeline", clone / "robodata_pipeline", ignore=ignored)
    for name in ("pyproject.toml", "README.md", "LICENSE", "Makefile", "constraints.txt"):
        shutil.copy(CHECKOUT / name, clone)
    return clone


def commit_all(clone):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        run(*git, *arguments, cwd=clone)


def assert_demo_runs(python, *install, folder):
    run(python, "-m", "venv", "env", cwd=folder)
    run(folder / "env/bin/pip", "--quiet", "install", *install, cwd=folder)
    (user := folder / "user").mkdir()
    assert "demo: built" in run(folder / "env/bin/robodata", "demo", cwd=user)
    assert json.loads((user / "out/demo/manifest.json").read_text())["samples"] > 1000


@needs_index
def test_the_wheel_with_the_newest_python_and_dependencies(clone, tmp_path):
    python = os.environ["ROBODATA_TEST_NEWEST_PYTHON"]
    run(python, "-m", "pip", "--quiet", "wheel", "--no-deps", clone, cwd=tmp_path)
    assert_demo_runs(python, next(tmp_path.glob("*.whl")), folder=tmp_path)


@needs_index
def test_make_demo_with_the_newest_python_and_the_pinned_dependencies(clone):
    python = os.environ["ROBODATA_TEST_NEWEST_PYTHON"]
    assert "demo: built" in run("make", "demo", f"PYTHON={python}", cwd=clone)


@pytest.mark.needs("a package index")
def test_a_git_url(clone, tmp_path):
    commit_all(clone)
    pinned = ["--constraint", clone / "constraints.txt"]
    assert_demo_runs(sys.executable, *pinned, f"git+{clone.as_uri()}", folder=tmp_path)


def test_it_claims_the_pythons_that_dagster_runs_on():
    ours = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["requires-python"]
    assert set(ours.split(",")) == set(metadata("dagster")["Requires-Python"].split(","))
