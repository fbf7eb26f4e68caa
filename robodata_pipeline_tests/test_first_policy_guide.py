"""Follows the guide "From your first recording to a trained policy", with real lerobot.

There is no arm, so lerobot only parses the two commands that need one. Its own writer records.
"""

import json
import re
import shlex

import numpy as np
import pytest

from robodata_pipeline_tests.support.docs import code_blocks
from robodata_pipeline_tests.support.exported import ExportedSet, ask_lerobot, in_lerobot
from robodata_pipeline_tests.support.reviewing import reviewing
from robodata_pipeline_tests.support.workspace import Workspace
from robodata_pipeline_tests.test_growing_dataset_guide import SMALL_AND_SHORT

GUIDE = "guides/train-a-policy.md"

# Adds three episodes of ten steps. Each action holds its episode's number and its step.
RECORD = """
import numpy as np
from lerobot.configs import parser
from lerobot.scripts.lerobot_record import RecordConfig

@parser.wrap()
def record(cfg: RecordConfig):
    joints = {"dtype": "float32", "shape": (2,), "names": ["shoulder_pan.pos", "gripper.pos"]}
    video = {"dtype": "video", "shape": (64, 64, 3), "names": ["height", "width", "channels"]}
    cameras = {f"observation.images.{name}": video for name in cfg.robot.cameras}
    repo_id, root = cfg.dataset.repo_id, cfg.dataset.root
    if cfg.resume:
        dataset = LeRobotDataset.resume(repo_id, root=root)
    else:
        features = {"observation.state": joints, "action": joints, **cameras}
        dataset = LeRobotDataset.create(repo_id, cfg.dataset.fps, features=features, root=root)
    for episode in range(dataset.meta.total_episodes, dataset.meta.total_episodes + 3):
        random = np.random.default_rng(episode)
        for step in range(10):
            values = np.float32([episode, step])
            frame = {key: random.integers(0, 255, (64, 64, 3), np.uint8) for key in cameras}
            frame |= {"observation.state": values, "action": values}
            dataset.add_frame(frame | {"task": cfg.dataset.single_task})
        dataset.save_episode()
    dataset.finalize()

answer = record()
"""

ROLL_OUT = """
from lerobot.configs import parser
from lerobot.scripts.lerobot_rollout import RolloutConfig

@parser.wrap()
def inputs(cfg: RolloutConfig):
    return set(cfg.policy.input_features), list(cfg.robot.cameras)

answer = inputs()
"""


def commands(heading):
    """Returns the words of each shell command in a section of the guide."""
    blocks = [code for language, code in code_blocks(GUIDE, heading) if language == "sh"]
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines]


def exported_steps(folder):
    episodes = ExportedSet(folder / "out/cube/exports/lerobot").episodes
    return [episode.columns["action"].tolist() for episode in episodes]


def steps_of(episode, start=0):
    return [[episode, step] for step in range(start, 10)]


@pytest.mark.needs("lerobot and a server")
def test_the_guide(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workspace = Workspace(tmp_path)
    ((_, *record),) = commands("1. Record")
    ask_lerobot(tmp_path, RECORD, *record)

    ((_, _, path),) = commands("2. Review")
    with reviewing(tmp_path, path, waits=False) as server:
        server.edit(1, drop=True, tags={"success": False})
        server.edit(2, keep=[3, None])
        for number in range(3):
            server.post(f"episodes/{number}/seen", {})

    (_, settings), _ = code_blocks(GUIDE, "3. Build")
    assert settings.splitlines()[:-2] == workspace.config_file.read_text().splitlines()
    workspace.config_file.write_text(settings)
    ((_, *build),) = commands("3. Build")
    workspace.robodata(*build)
    reviewed = [steps_of(0), steps_of(2, start=3)]
    assert exported_steps(tmp_path) == reviewed

    ((program, *train),) = commands("4. Train")
    module = f"lerobot.scripts.{program.replace('-', '_')}"
    printed = in_lerobot(tmp_path, "-m", module, *train, *SMALL_AND_SHORT)
    losses = [float(loss) for loss in re.findall(r" loss:(\S+)", printed)]
    assert len(losses) == 2 and np.isfinite(losses).all()

    ((_, *roll_out),) = commands("5. Run it on the robot")
    inputs, (camera,) = ask_lerobot(tmp_path, ROLL_OUT, *roll_out)
    assert inputs == {"observation.state", f"observation.images.{camera}"}
    recorded = json.loads((tmp_path / path / "meta/info.json").read_text())["features"]
    exported = ExportedSet(tmp_path / "out/cube/exports/lerobot").info["features"]
    for key in (*inputs, "action"):
        assert all(exported[key][fact] == recorded[key][fact] for fact in ("shape", "names"))

    ask_lerobot(tmp_path, RECORD, *record, "--resume=true")
    (_, _, name), (_, *build) = commands("6. Record more")
    with reviewing(tmp_path, name, waits=False) as server:
        assert sorted(server.numbers("show=unseen")) == [3, 4, 5]
    workspace.robodata(*build)
    assert exported_steps(tmp_path) == [*reviewed, *map(steps_of, (3, 4, 5))]
