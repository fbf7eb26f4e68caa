"""Where each HDF5 format keeps its episodes, and which keys it trains on."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from robodata_pipeline.errors import BadEpisode
from robodata_pipeline.sources.arrays import as_text
from robodata_pipeline.sources.hdf5.files import find, matching_groups
from robodata_pipeline.sources.keys import Keys


@dataclass(frozen=True)
class FileFacts:
    instruction: str = ""
    upside_down: bool = False


@dataclass(frozen=True)
class Preset:
    groups: str  # a pattern; empty where a file is one episode
    state: Sequence[Keys]  # the first that the source has in full
    action: Sequence[Keys]
    inside: str = ""  # the subgroup of an episode that holds its keys
    facts: Callable[[Any, str], FileFacts] = lambda file, name: FileFacts()
    verbatim: tuple[tuple[str, str], ...] = ()  # keys, each with its name in a TFRecord


def _libero_facts(file: Any, name: str) -> FileFacts:
    demos = matching_groups(file, "data/demo_*")
    if not demos:
        return FileFacts()
    attributes = find(file, "data").attrs
    if "problem_info" in attributes:
        try:
            said = json.loads(attributes["problem_info"])["language_instruction"]
            instruction = as_text(said if isinstance(said, str) else "".join(said)).strip('"')
        except (ValueError, KeyError, TypeError):
            raise BadEpisode("has no language_instruction in its problem_info") from None
    elif find(file, f"{demos[0]}/obs/agentview_rgb") is not None:
        # OpenVLA's regenerated files lose the attributes, and are named after their task.
        words = re.sub(r"^[A-Z_]+SCENE\d+_|_demo$", "", PurePosixPath(name).stem)
        instruction = words.replace("_", " ")
    else:
        return FileFacts()
    return FileFacts(
        instruction, as_text(attributes.get("macros_image_convention", "")) != "opencv"
    )


PRESETS = {
    "roboset": Preset(
        groups="Trial*",
        inside="data",
        state=[("qp_arm", "qp_ee")],
        action=[("ctrl_arm", "ctrl_ee")],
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
    "aloha": Preset(groups="", state=[("observations/qpos",)], action=[("action",)]),
    "robomimic": Preset(
        groups="data/demo_*",
        state=[
            ("obs/ee_states", "obs/gripper_states"),
            ("obs/robot0_eef_pos", "obs/robot0_eef_quat", "obs/robot0_gripper_qpos"),
        ],
        action=[("actions",)],
        facts=_libero_facts,
    ),
    "hdf5": Preset(groups="", state=[("state",), ("qpos",)], action=[("action",), ("actions",)]),
}


def recognise(file: Any) -> str:
    trials = matching_groups(file, "Trial*")
    if any(find(file, f"{trial}/data/ctrl_arm") is not None for trial in trials[:3]):
        return "roboset"
    if find(file, "observations/qpos") is not None:
        return "aloha"
    return "robomimic" if matching_groups(file, "data/demo_*") else "hdf5"


def numbered_groups(file: Any) -> str:
    """A pattern like "Trial*", where the file holds nothing but such groups; else empty."""
    prefixes = {match and match[1] for match in (re.fullmatch(r"(\D*)\d+", name) for name in file)}
    if len(prefixes) != 1 or None in prefixes:
        return ""
    pattern = f"{prefixes.pop()}*"
    return pattern if len(matching_groups(file, pattern)) == len(file) else ""
