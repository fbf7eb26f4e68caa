from dataclasses import replace

import h5py
import numpy as np
import pytest

from robodata_pipeline_tests.support.hdf5 import (
    create,
    frames,
    write_aloha,
    write_libero,
    write_roboset,
)
from robodata_pipeline_tests.support.media import decode
from robodata_pipeline_tests.support.published import assert_stats, joined
from robodata_pipeline_tests.support.takes import TASKS, read_picture, take
from robodata_pipeline_tests.support.workspace import truncate

THREE = ["top", "wrist", "side"]
NO_TEXT = [""] * 3


def eights(*numbers, dtype=np.float32):
    return [take(number, 7 + number % 3, 8, 8, dtype) for number in numbers]


def test_roboset_trims_its_filler_and_counts_trials_as_numbers(workspace):
    recorded = eights(0, 2, 10, dtype=np.float16)
    write_roboset(workspace.source / "a/set.h5", recorded)
    published = workspace.build()
    published.assert_holds(recorded, ["top", "side", "wrist"], tasks=NO_TEXT)
    assert (published.manifest["settings"]["format"], published.manifest["trimmed_steps"]) == (
        "roboset",
        6,
    )
    assert_stats(workspace.stats()["action"], joined(recorded, "action"))

    write_roboset(workspace.source / "b/set.h5", eights(0))
    assert workspace.run_stages().catalog.decoded == 1
    names = ["a/set.h5#Trial0", "a/set.h5#Trial2", "a/set.h5#Trial10", "b/set.h5#Trial0"]
    assert [episode["source"] for episode in workspace.published().episodes()] == names


@pytest.mark.parametrize("jpeg", [False, True])
def test_aloha(workspace, jpeg):
    write_aloha(workspace.source, eights(1, 12), jpeg)
    assert "aloha, 2 episodes" in workspace.robodata("add", workspace.source)
    published = workspace.build(prompts="go", swap_red_blue=False if jpeg else None)
    published.assert_holds(eights(1, 12), THREE, tasks=["go"] * 3)
    assert all(sample["cam0.jpg"].endswith(b"\xff\xd9") for sample in published.samples())


def test_jpegs_of_aloha_wait_for_their_colour_order(workspace):
    write_aloha(workspace.source, eights(0), jpeg=True, swapped=True)
    assert "set `swap_red_blue`" in workspace.refusal()
    as_stored = workspace.build(swap_red_blue=False).samples()[0]["cam0.jpg"]
    assert read_picture(decode(as_stored))[1] == "wrist"  # blue
    workspace.build(swap_red_blue=True).assert_holds(eights(0), THREE, tasks=NO_TEXT)


def test_a_stray_file_does_not_decide_the_format(workspace):
    write_aloha(workspace.source, eights(0), jpeg=True)
    with create(workspace.source / "calibration.h5") as file:
        file["intrinsics"] = np.eye(3)
    assert "set `swap_red_blue`" in workspace.refusal(max_bad_fraction=0.5)


def test_libero_has_its_instruction_masks_and_upright_images(workspace):
    recorded = [replace(one, task=1) for one in eights(0, 2, 10)]
    file = workspace.source / "task_demo.hdf5"
    write_libero(file, recorded, TASKS[1])
    with h5py.File(file, "a") as opened:
        opened["mask/train"] = [b"demo_10", b"demo_0"]
    workspace.build().assert_holds(recorded)
    workspace.build(path=file, mask="train").assert_holds(recorded[::2])
    assert "no mask 'valid' (it has: train)" in workspace.refusal(mask="valid")


@pytest.mark.parametrize(
    ("orientation", "corner"), [(None, (-1, 0)), ("stored", (0, 0)), ("rotate_180", (-1, -1))]
)
def test_a_marked_corner(workspace, orientation, corner):
    write_libero(workspace.source / "a.hdf5", eights(0))
    with h5py.File(workspace.source / "a.hdf5", "a") as file:
        images = file["data/demo_0/obs/agentview_rgb"]
        images[:] = 0
        images[:, :8, :8] = 255
    image = decode(workspace.build(orientation=orientation).samples()[0]["cam0.jpg"])
    assert [(y, x) for y in (0, -1) for x in (0, -1) if image[y, x, 0] > 128] == [corner]


def test_robomimic_is_upright_as_it_is(workspace):
    (one,) = recorded = [take(0, 6, 9, 7)]
    with create(workspace.source / "image.hdf5") as file:
        demo = file.create_group("data/demo_0")
        demo["actions"] = one.action
        for key, part in zip(
            ("eef_pos", "eef_quat", "gripper_qpos"), np.split(one.state, [3, 7], 1), strict=True
        ):
            demo[f"obs/robot0_{key}"] = part
        demo["obs/agentview_image"] = demo["next_obs/agentview_image"] = frames(one)
    published = workspace.build()
    published.assert_holds(recorded, ["top"], tasks=NO_TEXT)
    assert published.manifest["cameras"] == ["obs/agentview_image"]


def test_any_layout_by_naming_its_groups_and_keys(workspace):
    with create(workspace.source / "lab.h5") as file:
        file["notes"] = "no episode"
        for one in eights(3, 4):
            group = file.create_group(f"runs/run{one.number}")
            group["arm/q"], group["cmd"], group["video/front"] = one.state, one.action, frames(one)
            group["said"] = TASKS[one.task]
    assert "arm/q  float32[8]" in workspace.refusal(groups="runs/run*")
    settings = {"groups": "runs/run*", "state": "q", "action": "cmd", "cameras": "front"}
    workspace.build(**settings, instruction="said").assert_holds(eights(3, 4), ["top"])
    assert "`split` does not apply" in workspace.refusal(**settings, split="val")


def replacing(key, make=None):
    def spoil(path):
        with h5py.File(path, "a") as file:
            old = file[key][()]
            del file[key]
            if make:
                make(file, key, old)

    return spoil


def half_written(file, key, old):
    file.create_dataset(key, old.shape, old.dtype, chunks=(1, *old.shape[1:]))[:3] = old[:3]


CAMERA = "observations/images/cam_high"
FAULTS = {
    "has no key 'action'": replacing("action"),
    f"has no key '{CAMERA}'": replacing(CAMERA),
    "has 6 frames for 7 steps": replacing(
        CAMERA, lambda f, k, old: f.create_dataset(k, data=old[1:])
    ),
    "but 6 of 'action'": replacing("action", lambda f, k, old: f.create_dataset(k, data=old[1:])),
    "is truncated or damaged": lambda path: truncate(path, 2000),
    "recording broke off": replacing(CAMERA, half_written),
    "only a part of it": replacing(
        "action", lambda f, k, old: f.create_dataset(k, (10**12, 8), "f4")
    ),
    "leads out of it": replacing(
        "action", lambda f, k, _: f.update({k: h5py.ExternalLink("episode_1.hdf5", k)})
    ),
    "in circles": replacing("action", lambda f, k, _: f.update({k: h5py.SoftLink("/action")})),
    "in other files": replacing(
        "action", lambda f, k, _: f.create_dataset(k, (7, 8), "f4", external="episode_1.hdf5")
    ),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_episode_has_its_cause(workspace, cause):
    write_aloha(workspace.source, eights(0, 1, 2))
    FAULTS[cause](workspace.source / "episode_0.hdf5")
    message = workspace.refusal()
    assert "episode 0 (episode_0.hdf5)" in message and cause in message
    workspace.build(max_bad_fraction=0.4).assert_holds(eights(1, 2), THREE, tasks=NO_TEXT)


def test_a_file_that_cannot_be_listed_is_a_bad_episode(workspace):
    for name in "ab":
        write_roboset(workspace.source / f"{name}.h5", eights(0, 1))
    truncate(workspace.source / "a.h5", 100)
    assert "1 of 3 episodes is bad" in workspace.refusal()
    assert "a.h5 is truncated" in workspace.build(max_bad_fraction=0.5).skipped[0]
