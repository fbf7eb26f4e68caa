"""What a robot did, before it is written in any format."""

from dataclasses import dataclass, field, replace

import numpy as np

TASKS = ["pick up the cube", "Würfel ablegen", "把方块放进盒子"]
COLOURS = {"top": (200, 40, 40), "wrist": (40, 40, 200), "side": (40, 200, 40)}
BARS = 10


@dataclass
class Take:
    number: int
    state: np.ndarray
    action: np.ndarray
    task: int = 0
    marks: np.ndarray = field(default_factory=lambda: np.zeros(0))  # what each frame's bars show

    def __len__(self):
        return len(self.action)


def take(number, length=12, state=3, action=2, dtype=np.float32):
    random = np.random.default_rng(number)
    return Take(
        number,
        random.normal(5, 2, (length, state)).astype(dtype),
        random.normal(-1, 3, (length, action)).astype(dtype),
        task=number % len(TASKS),
        marks=(number * 37 + np.arange(length)) % 2**BARS,
    )


def takes(count=4, **options):
    return [take(number, 9 + 3 * (number % 4), **options) for number in range(count)]


def steps_of(one, at):
    return replace(one, state=one.state[at], action=one.action[at], marks=one.marks[at])


def picture(mark, camera="top", size=(48, 80)):
    """The mark as bars, lowest bit on the left, above the camera's colour."""
    image = np.empty((*size, 3), np.uint8)
    image[:] = COLOURS[camera]
    bits = int(mark) >> (np.arange(size[1]) * BARS // size[1]) & 1
    image[: size[0] // 2] = 255 * bits[None, :, None]
    return image


def read_picture(image):
    """The mark and the camera of a picture, which may be padded above and below."""
    height, width, _ = image.shape
    columns = ((np.arange(BARS) + 0.5) * width / BARS).astype(int)
    mark = int((image[height * 3 // 8, columns].mean(axis=1) > 128) @ 2 ** np.arange(BARS))
    colour = image[height * 5 // 8, width // 2].astype(int)
    cameras = [name for name, rgb in COLOURS.items() if np.abs(colour - rgb).max() < 16]
    return mark, cameras[0] if cameras else tuple(colour)
