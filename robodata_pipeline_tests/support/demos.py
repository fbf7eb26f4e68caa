"""Takes that move as a teleoperated arm does, and the faults to plant in them."""

from dataclasses import replace

import numpy as np

from robodata_pipeline_tests.support.takes import BARS, Take

LAG = 2


def demo(number, length=100, joints=5, wait=0, seed=0):
    """Smooth joints and a gripper. The state follows LAG steps later, with a sensor's noise."""
    random = np.random.default_rng([seed, number])
    time = np.maximum(np.arange(length + wait) - wait, 0)[:, None, None]
    pace, phase = random.uniform(0.08, 0.25, (3, joints)), random.uniform(0, 7, (3, joints))
    action = 0.3 * np.sin(time * pace + phase).sum(axis=1)
    grip = random.uniform(0.2, 0.4) * length
    action = np.c_[action, (time[:, 0, 0] > grip) & (time[:, 0, 0] < 2 * grip)]
    state = delayed(action, LAG) + random.normal(0, 1e-4, action.shape)
    marks = (number * 37 + np.arange(len(action))) % 2**BARS
    return Take(number, state.astype(np.float32), action.astype(np.float32), marks=marks)


def demos(count=20, **options):
    return [demo(number, 90 + number * 7 % 25, **options) for number in range(count)]


def delayed(values, steps):
    return values[np.maximum(np.arange(len(values)) - steps, 0)]


def taken(take, steps, number=None):
    arrays = {name: getattr(take, name)[steps].copy() for name in ("state", "action", "marks")}
    return replace(take, number=take.number if number is None else number, **arrays)


def shaken(values, noise, seed=0):
    return (values + np.random.default_rng(seed).normal(0, noise, values.shape)).astype(np.float32)


def noisy_copy(take, number, noise):
    state, action = shaken(take.state, noise, 1), shaken(take.action, noise, 2)
    return replace(take, number=number, state=state, action=action)
