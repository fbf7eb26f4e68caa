"""Defines the names and members of a sample, for the writer, the loader and `verify` alike."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

META, TASK = "meta.npz", "task.txt"
TEXTS = "texts.json"  # the columns of text, where the samples have any


def sample_key(dataset: str, episode: int, step: int) -> str:
    """Returns the key that starts the name of each of a sample's files in its shard."""
    return f"{dataset}_{episode:06d}_{step:05d}"


def episode_and_step(key: str) -> tuple[int, int]:
    """Returns the episode's number and the step that a sample's key holds."""
    episode, step = key.split("_")[-2:]
    return int(episode), int(step)


def image_member(camera: int) -> str:
    return f"cam{camera}.jpg"


def depth_member(camera: int) -> str:
    return f"depth{camera}.png"


def frame_members(cameras: int, depth: int) -> list[str]:
    """Lists the names of a sample's images, and then those of its depth maps."""
    return [*map(image_member, range(cameras)), *map(depth_member, range(depth))]


def members(cameras: int, depth: int, has_texts: bool = False) -> list[str]:
    """Lists the suffixes of a WebDataset sample's files, in the order that a shard has them.

    A dataset with a single camera also gets cam1.jpg, which is empty.
    """
    texts = [TEXTS] if has_texts else []
    return [*frame_members(2 if cameras == 1 else cameras, depth), *texts, META, TASK]


def blank_meta(
    state_width: int, action_width: int, chunk: int, embodiment_id: int, is_delta: bool
) -> dict[str, NDArray[Any]]:
    """Returns the arrays that every meta.npz has, with zeros in those that vary by sample."""
    return {
        "state": np.zeros(state_width, "<f4"),
        "action_chunk": np.zeros((chunk, action_width), "<f4"),
        "action_is_pad": np.zeros(chunk, bool),
        "action_dim": np.array(action_width, "<i4"),
        "state_dim": np.array(state_width, "<i4"),
        "task_index": np.array(0, "<i4"),
        "embodiment_id": np.array(embodiment_id, "<i4"),
    } | ({"previous_action": np.zeros(action_width, "<f4")} if is_delta else {})
