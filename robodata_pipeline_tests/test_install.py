"""The package as users get it, away from this checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.needs("a package index")
def test_a_wheel_and_a_git_url_both_run_the_demo(tmp_path):
    clone = tmp_path / "clone"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(CHECKOUT / "robodata_pipeline", clone / "robodata_pipeline", ignore=ignored)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, clone)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        run(*git, *arguments, cwd=clone)

    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    pip = [tmp_path / "env/bin/pip", "--quiet"]
    run(*pip, "wheel", "--no-deps", clone, cwd=tmp_path)
    for index, target in enumerate([next(tmp_path.glob("*.whl")), f"git+{clone.as_uri()}"]):
        run(*pip, "install", "--constraint", CHECKOUT / "constraints.txt", target, cwd=tmp_path)
        (folder := tmp_path / f"user{index}").mkdir()
        assert "demo: built" in run(tmp_path / "env/bin/robodata", "demo", cwd=folder)
        assert json.loads((folder / "out/demo/manifest.json").read_text())["samples"] > 1000
        run(*pip, "uninstall", "--yes", "robodata-pipeline", cwd=tmp_path)
