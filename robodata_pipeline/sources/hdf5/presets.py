"""Says where each HDF5 format keeps its episodes, and which keys it trains on."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from robodata_pipeline.sources.arrays import NEXT_STATE, as_text
from robodata_pipeline.sources.description import Keys
from robodata_pipeline.sources.hdf5.files import find, matching_groups
from robodata_pipeline.sources.metadata import read_json, reading


@dataclass(frozen=True)
class FileFacts:
    """What an HDF5 file, or a JSON file beside it, says about all its episodes, such as the fps."""

    instruction: str = ""
    upside_down: bool = False
    failed: frozenset[str] = frozenset()  # groups
    fps: float | None = None


@dataclass(frozen=True)
class Preset:
    """The groups and keys in which one HDF5 format, such as robomimic's, keeps its episodes."""

    groups: str  # a pattern; empty where a file is one episode
    state: Sequence[Keys]  # the first that the source has in full
    action: Sequence[Keys]
    inside: str = ""  # the subgroup of an episode that holds its keys
    facts: Callable[[Any, Path], FileFacts] = lambda file, path: FileFacts()
    verbatim: tuple[tuple[str, str], ...] = ()  # keys, each with its name in a TFRecord
    on_arm: tuple[str, ...] = ()  # cameras whose names do not say so
    may_end_in_observation: bool = True  # else a state with one row more means a lost action
    success_by_last_step: bool = False
    jpeg_colours_vary: bool = False  # some recorders hand RGB to OpenCV, which expects BGR


def _libero_facts(file: Any, path: Path) -> FileFacts:
    data = find(file, "data")
    if not isinstance(data, h5py.Group):
        return FileFacts()
    instruction = ""
    if "problem_info" not in data.attrs:
        demo = next((name for name in data if name.startswith("demo_")), "")
        if find(data, f"{demo}/obs/agentview_rgb") is None:
            return FileFacts()
        # OpenVLA's regenerated files lose the attributes, and are named after their task.
        words = re.sub(r"^[A-Z_]+SCENE\d+_|_demo$", "", path.stem)
        instruction = words.encode(errors="replace").decode().replace("_", " ")
    return FileFacts(
        instruction, as_text(data.attrs.get("macros_image_convention", "")) != "opencv"
    )


def _robotwin_facts(file: Any, path: Path) -> FileFacts:
    """Returns a RoboTwin episode's instruction as `FileFacts`, empty if it has none.

    That of data/episode3.hdf5 is read from instructions/episode3.json.
    """
    beside = path.parent.parent / "instructions" / f"{path.stem}.json"
    with reading(f"instructions/{beside.name}"), suppress(FileNotFoundError):
        return FileFacts(as_text(next(iter(read_json(beside).get("seen", ())), "")))
    return FileFacts()


def _maniskill_facts(file: Any, path: Path) -> FileFacts:
    """Returns the failed episodes of a ManiSkill HDF5 file, from the JSON file beside it."""
    beside = path.with_suffix(".json")
    with reading(beside.name), suppress(FileNotFoundError):
        episodes = read_json(beside).get("episodes", ())
        # Older versions keep the outcome in `info`.
        failed = (
            episode
            for episode in episodes
            if ((episode.get("info") or {}) | episode).get("success") is False
        )
        return FileFacts(failed=frozenset(f"traj_{episode['episode_id']}" for episode in failed))
    return FileFacts()


_ROBOSUITE_STATE = "obs/robot0_eef_pos", "obs/robot0_eef_quat", "obs/robot0_gripper_qpos"
_ISAAC_STATE = "obs/eef_pos", "obs/eef_quat", "obs/gripper_pos"
# `states` is not among these: in a demo it is the simulator's, which no robot can sense.
_DEMO_STATES = [
    ("obs/ee_states", "obs/gripper_states"),
    _ROBOSUITE_STATE,
    _ISAAC_STATE,
    ("obs/robot0_joint_pos", "obs/robot0_gripper_qpos"),
    *((f"obs/{key}",) for key in ("joint_pos", "robot_joint_pos", "state", "qpos", "proprio")),
]
_PLAIN_STATES = [
    (f"{place}{key}",)
    for key in ("state", "qpos", "proprio", "joint_pos", "joint_positions")
    for place in ("", "observation.", "observation/", "observations/", "obs/")
]

PRESETS = {
    "roboset": Preset(
        groups="Trial*",
        inside="data",
        state=[("qp_arm", "qp_ee")],
        action=[("ctrl_arm", "ctrl_ee")],
        may_end_in_observation=False,
        verbatim=(
            ("ctrl_arm", "action"),
            ("ctrl_ee", "action_gripper"),
            ("qp_arm", "qpos"),
            ("qv_arm", "qvel"),
            ("qp_ee", "qpos_gripper"),
            ("qv_ee", "qvel_gripper"),
            *((key, key) for key in ("rgb_left", "rgb_right", "rgb_top")),
        ),
    ),
    "aloha": Preset(
        groups="",
        state=[("observations/qpos",)],
        action=[("action",)],
        may_end_in_observation=False,
        jpeg_colours_vary=True,
    ),
    "robomimic": Preset("data/demo_*", _DEMO_STATES, [("actions",)], facts=_libero_facts),
    "robocasa": Preset(
        groups="data/demo_*",
        state=[
            _ROBOSUITE_STATE,
            ("obs/robot0_base_to_eef_pos", "obs/robot0_base_to_eef_quat", _ROBOSUITE_STATE[2]),
            *_DEMO_STATES,
        ],
        action=[("actions",)],
    ),
    "isaaclab": Preset("data/demo_*", _DEMO_STATES, [("actions",)]),
    "maniskill": Preset(
        groups="traj_*",
        state=[("obs/agent/qpos",), ("obs/state",), ("obs",)],
        action=[("actions",)],
        facts=_maniskill_facts,
        success_by_last_step=True,
    ),
    "robotwin": Preset(
        groups="",
        state=[
            ("joint_action/vector",),
            tuple(
                f"joint_action/{side}_{part}"
                for side in ("left", "right")
                for part in ("arm", "gripper")
            ),
        ],
        action=[(NEXT_STATE,)],  # as its own converters do: it records the joints, not commands
        facts=_robotwin_facts,
        on_arm=("observation/left_camera/rgb", "observation/right_camera/rgb"),
        jpeg_colours_vary=True,
    ),
    "hdf5": Preset(
        "", [*_PLAIN_STATES, ("states",), ("observations",)], [("action",), ("actions",)]
    ),
}


def recognise(file: Any) -> str:
    """Returns the name of the known layout, such as robomimic's, that an open HDF5 file has."""

    def has(path: str) -> bool:
        return find(file, path) is not None

    if any(has(f"{trial}/data/ctrl_arm") for trial in matching_groups(file, "Trial*")[:3]):
        return "roboset"
    if has("observations/qpos"):
        return "aloha"
    if isinstance(find(file, "joint_action"), h5py.Group):
        return "robotwin"
    trajectories = matching_groups(file, "traj_*")[:3]
    if any(has(f"{group}/env_states") or has(f"{group}/terminated") for group in trajectories):
        return "maniskill"
    if not (demos := matching_groups(file, "data/demo_*")):
        return "hdf5"
    if has(f"{demos[0]}/initial_state") or "Isaac" in str(file["data"].attrs.get("env_args")):
        return "isaaclab"
    kitchen = getattr(find(file, demos[0]), "attrs", {}).get("ep_meta", "")
    return "robocasa" if "layout_id" in str(kitchen) else "robomimic"
