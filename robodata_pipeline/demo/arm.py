"""Simulates a planar arm that reaches for one of two cubes, and draws what its cameras see."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from robodata_pipeline.core.arrays import Floats

JOINTS = ("shoulder", "elbow", "wrist", "gripper")
CUBES = {"red": (205, 50, 45), "blue": (45, 90, 205)}
TASKS = tuple(f"pick up the {colour} cube" for colour in CUBES)
HEIGHT, WIDTH = 96, 128

_LINKS = np.array([0.42, 0.36, 0.14])
_HOME = np.array([1.57, -0.3, -0.3, 1.0])
_CUBE_HALF = 0.04
_OVERSAMPLE = 2


@dataclass(frozen=True)
class Demonstration:
    task: int
    cubes: Floats  # [2, 2] metres, in the order of CUBES
    state: Floats  # [T, 4]: three angles in radians and the gripper's opening, 0 to 1
    action: Floats  # [T, 4]: the commanded state


def demonstrate(seed: int) -> Demonstration:
    """Simulates one episode in which the arm moves to a cube and grips it."""
    random = np.random.default_rng(seed)
    task = seed % len(TASKS)
    bearings = np.array([0.75, 2.0]) + random.uniform(-0.3, 0.3, 2)
    reaches = random.uniform(0.6, 0.8, 2)
    cubes = reaches[:, None] * np.c_[np.cos(bearings), np.sin(bearings)]

    over_cube = np.r_[_joints_reaching(bearings[task], reaches[task]), 1.0]
    holding = over_cube * [1, 1, 1, 0.3]
    start = _HOME + np.r_[random.uniform(-0.2, 0.2, 3), 0]
    moves = [
        (start, over_cube, int(random.integers(35, 50))),
        (over_cube, holding, 12),
        (holding, holding, 6),
    ]
    action = np.concatenate(
        [
            a + (b - a) * (1 - np.cos(np.linspace(0, np.pi, steps)))[:, None] / 2
            for a, b, steps in moves
        ]
    )
    state = np.empty_like(action)
    state[0] = start
    for step in range(1, len(state)):  # the motors lag behind their commands
        state[step] = state[step - 1] + 0.6 * (action[step - 1] - state[step - 1])
    return Demonstration(task, cubes, state, action)


def _joints_reaching(bearing: float, reach: float) -> Floats:
    """Returns the demo arm's joint angles that put its gripper at a point in polar coordinates.

    `bearing` is the angle and `reach` the distance. The gripper points away from the base.
    """
    upper, lower, hand = _LINKS
    distance = reach - hand
    elbow = -np.arccos((distance**2 - upper**2 - lower**2) / (2 * upper * lower))
    shoulder = bearing - np.arctan2(lower * np.sin(elbow), upper + lower * np.cos(elbow))
    return np.array([shoulder, elbow, bearing - shoulder - elbow])


def render(state: Floats, cubes: Floats, camera: str) -> Image.Image:
    """Draws the arm and the cubes as the top or the wrist camera sees them."""
    headings = np.cumsum(state[:3])
    directions = np.c_[np.cos(headings), np.sin(headings)]
    joints = np.cumsum(np.r_[[[0.0, 0.0]], _LINKS[:, None] * directions], axis=0)
    forward = directions[-1]
    right = np.array([forward[1], -forward[0]])
    if camera == "wrist":
        centre, axes, metres = joints[-1] + 0.08 * forward, np.c_[right, -forward], 0.5
    else:
        centre, axes, metres = np.array([0.0, 0.45]), np.diag([1.0, -1.0]), 1.6

    size = np.array([WIDTH, HEIGHT]) * _OVERSAMPLE
    scale = size[0] / metres
    image = Image.new("RGB", tuple(size.tolist()), (226, 221, 208))
    draw = ImageDraw.Draw(image)

    def pixels(*points: Floats) -> list[float]:
        return list(((np.array(points) - centre) @ axes * scale + size / 2).ravel())

    def bar(start: Floats, end: Floats, thickness: float, colour: tuple[int, int, int]) -> None:
        draw.line(pixels(start, end), colour, round(thickness * scale))

    for cube, colour in zip(cubes, CUBES.values(), strict=True):
        bar(cube - [_CUBE_HALF, 0], cube + np.array([_CUBE_HALF, 0]), 2 * _CUBE_HALF, colour)
    palm, spread = joints[-1] - 0.06 * forward, right * (0.04 + 0.04 * state[3])
    for start, end in zip(joints[:-1], [*joints[1:-1], palm], strict=True):
        bar(start, end, 0.05, (70, 74, 84))
    for joint in joints[:-1]:
        draw.circle(pixels(joint), 0.04 * scale, (240, 160, 30))
    bar(palm - spread, palm + spread, 0.025, (30, 32, 38))
    for knuckle in (palm - spread, palm + spread):
        bar(knuckle, knuckle + 0.1 * forward, 0.02, (30, 32, 38))
    return image.reduce(_OVERSAMPLE)
