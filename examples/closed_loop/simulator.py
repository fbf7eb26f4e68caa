"""Wraps Meta-World's pick-and-place task as a robot that takes 20 commands a second."""

import metaworld
import numpy as np
from numpy.typing import NDArray

TASK = "pick-place-v3"
FPS = 20
_TICKS_PER_STEP = 4  # Meta-World's own steps, of which a second has 80


class Robot:
    """An arm that is to carry a puck to a goal, in some scenes that `seed` lays out."""

    def __init__(self, seed: int, scenes: int) -> None:
        self._scenes: list[metaworld.Task] = []
        while len(self._scenes) < scenes:  # each benchmark has 50
            benchmark = metaworld.MT1(TASK, seed=seed * 1000 + len(self._scenes))
            self._scenes += benchmark.train_tasks
        self._env = benchmark.train_classes[TASK]()
        self._env.max_path_length = 10_000  # its own limit is six seconds

    def reset(self, scene: int) -> None:
        self._env.set_task(self._scenes[scene])
        observation, _ = self._env.reset()
        self.state, self.succeeded = _state_of(observation), False

    def step(self, action: NDArray[np.floating]) -> None:
        """Holds a command for one step: the hand's velocity, from -1 to 1, and the grip."""
        command = np.array([*np.clip(action[:3], -1, 1), action[3] > 0.5])  # open or closed
        for _ in range(_TICKS_PER_STEP):
            observation, _, _, _, info = self._env.step(command)
            self.succeeded |= bool(info["success"])
        self.state = _state_of(observation)


def _state_of(observation: NDArray[np.float64]) -> NDArray[np.float32]:
    """Returns the hand's position and opening, and the ways from it to the puck and the goal."""
    hand, opening, puck, goal = observation[:3], observation[3], observation[4:7], observation[-3:]
    return np.float32([*hand, opening, *(puck - hand), *(goal - hand)])
