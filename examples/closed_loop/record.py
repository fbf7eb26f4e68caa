"""Records demonstrations of a scripted operator, who works at a person's pace, as .npz files.

A share of them is spoilt as operators spoil them: by a long wait, by shaking, or by giving up.
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from simulator import FPS, Robot

DEMONSTRATIONS = 100
FAULTS = ("wait", "shaking", "abandoned")
USUAL_SECONDS, LONGEST_SECONDS = 2.5, 25  # that a try takes


def intention(state: NDArray) -> tuple[NDArray, float]:
    """Returns where the operator steers at full speed, and the grip: 1 closes the hand.

    Meta-World's own expert relies on its speed, and at a person's pace closes above the puck.
    """
    opening, to_puck, to_goal = state[3], state[4:7], state[7:]
    to_grasp = to_puck + np.array([-0.005, 0, 0.03])
    if np.linalg.norm(to_grasp) < 0.02 or opening < 0.73:
        way, grip = to_goal if opening < 0.6 else to_grasp, 1.0
    else:
        is_above = np.linalg.norm(to_grasp[:2]) < 0.02
        way, grip = to_grasp if is_above else to_grasp + np.array([0, 0, 0.07]), 0.0
    return np.clip(20 * way, -1, 1), grip


def demonstrate(robot: Robot, fault: str, random: np.random.Generator) -> dict[str, NDArray]:
    """Has the operator try the task once, with one of FAULTS or none, and returns its steps."""
    times = np.arange(LONGEST_SECONDS * FPS) / FPS
    pace = random.uniform(0.15, 0.25)  # of the robot's top speed
    is_waiting = times < random.uniform(0, 0.5)  # nobody starts at once
    unsteadiness = random.normal(0, 0.05 * pace, (len(times), 3))
    end = LONGEST_SECONDS
    if fault == "wait":  # before starting, or somewhere on the way
        start = random.choice([0, random.uniform(0.2, 0.8) * USUAL_SECONDS])
        is_waiting |= (times >= start) & (times < start + random.uniform(2, 10))
    elif fault == "shaking":
        waves = 2 * np.pi * (random.uniform(3, 8, 3) * times[:, None] + random.random(3))
        unsteadiness += random.uniform(0.5, 2) * pace * np.sin(waves)
    elif fault == "abandoned":  # the operator lets go, and stops the recording a moment later
        gives_up = random.uniform(0.3, 0.8) * USUAL_SECONDS
        is_waiting |= times >= gives_up
        end = gives_up + random.uniform(0.2, 2)

    states, actions, grip = [], [], 0.0
    while not robot.succeeded and (step := len(states)) < int(end * FPS):
        velocity = np.zeros(3)
        if not is_waiting[step]:
            direction, grip = intention(robot.state)
            velocity = pace * direction + unsteadiness[step]
        states.append(robot.state)
        actions.append(np.float32([*velocity, grip]))
        robot.step(actions[-1])
    return {"state": np.array(states), "action": np.array(actions)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--spoilt", type=float, default=1 / 3, help="the share to spoil")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    count, random = DEMONSTRATIONS, np.random.default_rng(options.seed)
    robot = Robot(options.seed, count)
    spoilt = random.permutation(count)[: round(options.spoilt * count)]
    faults = {scene: FAULTS[at % len(FAULTS)] for at, scene in enumerate(spoilt)}
    options.folder.mkdir(parents=True, exist_ok=True)
    for scene in range(count):
        robot.reset(scene)
        # The tag `fault` lets you see what the flags found. Nothing that is built depends on it.
        fault = faults.get(scene, "none")
        steps = demonstrate(robot, fault, random)
        tags = {"fps": FPS, "instruction": "put the puck at the goal", "fault": fault}
        np.savez(options.folder / f"episode_{scene}.npz", **steps, **tags)
    print(f"Recorded {count} demonstrations in {options.folder}, {len(faults)} of them spoilt")


if __name__ == "__main__":
    main()
