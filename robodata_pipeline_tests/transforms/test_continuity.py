"""A smooth motion stays smooth in every form of `rotation`, and stays the same motion."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from robodata_pipeline.core.episode import Episode
from robodata_pipeline.transforms.rotation import Rotation as Transform

READERS = {
    "quat_xyzw": Rotation.from_quat,
    "quat_wxyz": lambda values: Rotation.from_quat(values, scalar_first=True),
    "axis_angle": Rotation.from_rotvec,
    "euler_xyz": lambda values: Rotation.from_euler("xyz", values),
    "euler_zyz": lambda values: Rotation.from_euler("zyz", values),
    "euler_intrinsic_zyx": lambda values: Rotation.from_euler("ZYX", values),
    "euler_intrinsic_xzx": lambda values: Rotation.from_euler("XZX", values),
}
EULER_FORMS = [form for form in READERS if form.startswith("euler")]


def written(turns, form):
    """Checks on the way that the values are these orientations."""
    values, steps = turns.as_quat(canonical=True), np.arange(len(turns))
    episode = Episode("", 0, 10, values, values, (), (), {}, steps, steps * 0, {}, steps >= 0)
    options = {"of": "action", "dimensions": [0, 1, 2, 3], "from": "quat_xyzw", "to": form}
    result = Transform.model_validate(options)(episode).action
    assert (READERS[form](result) * turns.inv()).magnitude().max() < 1e-5
    return result


def largest_step(values):
    return np.abs(np.diff(values, axis=0)).max()


@pytest.mark.parametrize("form", READERS)
def test_a_gripper_that_points_down_has_the_same_values_in_every_episode(form):
    sway = 0.05 * np.sin(np.linspace(0, 12, 60))
    rolls = np.pi + sway, np.pi - sway, np.pi + 0.1 + sway, np.pi - 0.1 + sway
    tilt = np.tile([0.3, 0.8], (60, 1))
    episodes = [written(Rotation.from_euler("xyz", np.c_[roll, tilt]), form) for roll in rolls]
    assert np.ptp(np.concatenate(episodes), axis=0).max() < 1.2


@given(seed=st.integers(0, 10**6), form=st.sampled_from(EULER_FORMS))
def test_euler_angles_pass_whole_turns_and_the_gimbal_lock(seed, form):
    start, end = np.random.default_rng(seed).uniform(-7, 7, (2, 3))
    assert largest_step(written(READERS[form](np.linspace(start, end, 300)), form)) < 0.05


@pytest.mark.parametrize("form", EULER_FORMS)
@pytest.mark.parametrize("side", [0, 1])
def test_euler_angles_may_rest_in_the_gimbal_lock(form, side):
    lock = side * np.pi + (0 if form[-1] == form[-3] else np.pi / 2)
    middle = lock + np.r_[np.linspace(-0.5, 0, 20), np.zeros(5), np.linspace(0, 0.4, 20)]
    angles = np.c_[np.full(45, 0.7), middle, np.full(45, -1.1)]
    assert largest_step(written(READERS[form](angles), form)) < 0.05


@given(seed=st.integers(0, 10**6), form=st.sampled_from(["quat_xyzw", "quat_wxyz", "axis_angle"]))
def test_spinning_about_an_axis_is_continuous_through_rest_and_whole_turns(seed, form):
    axis = Rotation.random(random_state=seed).apply([1, 0, 0])
    angles = np.r_[0, 0, np.linspace(0, -2, 50), np.linspace(-2, 9, 200)]
    assert largest_step(written(Rotation.from_rotvec(np.outer(angles, axis)), form)) < 0.06
