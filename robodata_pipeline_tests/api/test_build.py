"""`build` does what `robodata build` does."""

import subprocess
import sys

import pytest

from robodata_pipeline import RobodataError, build
from robodata_pipeline.loader import open_dataset
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.takes import takes

# A second thread, as in a notebook, has the workers started afresh and not forked.
UNGUARDED = """
import sys, threading
from robodata_pipeline import build

threading.Thread(target=threading.Event().wait, daemon=True).start()
print("started")
print(build("datasets.yaml", "arm").manifest_path, "dagster" in sys.modules)
"""


def test_it_leaves_the_command_nothing_to_do(workspace):
    write_v2(workspace.source, takes(3))
    workspace.configure(exports=["lerobot"])
    workspace.configure("other", chunk=5)
    workspace.config["mixtures"] = {"both": {"arm": 2, "other": 1}}
    workspace.save()
    mixed = build("datasets.yaml", "both")
    arm = mixed.datasets["arm"]
    assert arm.manifest_path == workspace.folder / "out/arm/manifest.json" and arm.is_new
    assert arm.version == workspace.published().manifest["version"]
    assert (arm.exports["lerobot"] / "meta/info.json").exists()
    assert "cuts the chunks of arm" in mixed.warnings[0]
    assert next(iter(open_dataset(mixed.manifest_path)))["action_chunk"].shape == (5, 2)
    assert workspace.robodata("build").count("up to date") == 3

    again = build(workspace.config_file, "arm", force=True)
    assert again.version == arm.version and not again.is_new
    with pytest.raises(RobodataError, match="Did you mean 'arm'"):
        build("datasets.yaml", "army")


def test_a_script_needs_no_main_guard_and_no_dagster(workspace):
    write_v2(workspace.source, takes(4))
    workspace.config["workers"] = 2
    workspace.configure()
    (workspace.folder / "script.py").write_text(UNGUARDED)
    printed = subprocess.check_output([sys.executable, "script.py"], text=True, timeout=120)
    assert printed == f"started\n{workspace.folder}/out/arm/manifest.json False\n"
    workspace.published().assert_holds(takes(4))
