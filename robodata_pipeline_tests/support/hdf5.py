"""Writes takes as RoboSet, ALOHA, LIBERO and DROID recordings."""

import json

import h5py
import numpy as np

from robodata_pipeline_tests.support.media import encode, write_video
from robodata_pipeline_tests.support.takes import TASKS, picture

DROID_CAMERAS = {"varied_camera_1": "top", "hand_camera": "wrist", "varied_camera_2": "side"}
SERIALS = {"varied_camera_1": "20", "hand_camera": "17", "varied_camera_2": "28"}


def frames(take, camera="top", size=(48, 80)):
    return np.array([picture(mark, camera, size) for mark in take.marks])


def create(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return h5py.File(path, "w")


def write_roboset(path, takes, images=frames):
    """The takes have 8 and 8 dimensions. Two rows of filler follow each."""
    with create(path) as file:
        for take in takes:
            state, action = (
                np.r_[take.state, take.state[-2:]],
                np.r_[take.action, take.action[-2:] * np.nan],
            )
            arrays = {
                "qp_arm": state[:, :7],
                "qp_ee": state[:, 7],
                "qv_arm": -state[:, :7],
                "qv_ee": -state[:, 7],
            }
            arrays |= {"ctrl_arm": action[:, :7], "ctrl_ee": action[:, 7:]}
            for key, camera in (("rgb_left", "top"), ("rgb_right", "side"), ("rgb_top", "wrist")):
                shown = images(take, camera)
                arrays[key] = np.r_[shown, shown[-2:]]
            for key, values in arrays.items():
                file.create_dataset(
                    f"Trial{take.number}/data/{key}", data=values, compression="gzip"
                )


def write_aloha(root, takes, jpeg=False, swapped=False):
    for take in takes:
        with create(root / f"episode_{take.number}.hdf5") as file:
            file["observations/qpos"], file["observations/qvel"], file["action"] = (
                take.state,
                -take.state,
                take.action,
            )
            for key, camera in (
                ("cam_high", "top"),
                ("cam_left_wrist", "wrist"),
                ("cam_low", "side"),
            ):
                shown = frames(take, camera)[..., :: -1 if swapped else 1]
                if jpeg:
                    shown = np.array(
                        [list(encode(image).ljust(4000, b"\0")) for image in shown], np.uint8
                    )
                file.create_dataset(
                    f"observations/images/{key}", data=shown, chunks=(1, *shown.shape[1:])
                )


def write_libero(path, takes, instruction=TASKS[0]):
    """The takes have 8 state dimensions. As in LIBERO, the images are upside down."""
    with create(path) as file:
        for take in takes:
            demo = file.create_group(f"data/demo_{take.number}")
            demo["actions"], demo["states"] = take.action, np.zeros((len(take), 40))
            demo["obs/ee_states"], demo["obs/gripper_states"] = take.state[:, :6], take.state[:, 6:]
            demo["obs/agentview_rgb"] = frames(take)[:, ::-1]
            demo["obs/eye_in_hand_rgb"] = frames(take, "wrist")[:, ::-1]
        file["data"].attrs["problem_info"] = json.dumps({"language_instruction": instruction})
        file["data"].attrs["macros_image_convention"] = "opengl"


def write_droid(folder, take, skip=None):
    """The take has 8 and 8 dimensions, and a row for each step, skipped or not."""
    with create(folder / "trajectory.h5") as file:
        file["observation/robot_state/joint_positions"] = take.state[:, :7]
        file["observation/robot_state/gripper_position"] = take.state[:, 7]
        file["action/joint_velocity"], file["action/gripper_position"] = (
            take.action[:, :7],
            take.action[:, 7],
        )
        file["action/cartesian_velocity"] = -take.action[:, :6]
        file["observation/timestamp/skip_action"] = np.isin(np.arange(len(take)), skip or [])
        for key, serial in SERIALS.items():
            file[f"observation/camera_type/{serial}"] = np.full(
                len(take), int(key != "hand_camera")
            )
        file.attrs["current_task"] = TASKS[take.task]


def write_droid_frames(folder, marks, size=(48, 80), image=picture):
    for key, camera in DROID_CAMERAS.items():
        (inside := folder / "recordings/frames" / key).mkdir(parents=True)
        for index, mark in enumerate(marks):
            (inside / f"{index}.jpg").write_bytes(encode(image(mark, camera, size)))


def write_droid_videos(folder, marks, stereo=False):
    for key, camera in DROID_CAMERAS.items():
        shown = [picture(mark, camera) for mark in marks]
        if stereo:
            shown = [np.hstack([image, 255 - image]) for image in shown]
        write_video(
            folder / f"recordings/MP4/{SERIALS[key]}{'-stereo' * stereo}.mp4", shown, fps=60
        )
