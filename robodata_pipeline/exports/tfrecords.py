"""One TFRecord file for an episode, with one example for each step."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.source import Steps
from robodata_pipeline.exports.pixels import Pixels
from robodata_pipeline.media.tfrecord.framing import framed
from robodata_pipeline.media.tfrecord.messages import serialize_example, serialize_tensor

Row = Mapping[str, NDArray[Any] | str]

_NO_IMAGE = np.zeros((0, 0, 3), np.uint8)


def records(rows: Iterable[Row]) -> Iterator[bytes]:
    for row, following in pairwise(chain(rows, [None])):
        features: dict[str, bytes | int] = {
            name: value.encode() if isinstance(value, str) else serialize_tensor(value)
            for name, value in (row or {}).items()
        }
        features["terminate_episode"] = int(following is None)
        yield from framed(serialize_example(features))


def plain_rows(
    steps: Steps, texts: Mapping[int, str], cameras: Sequence[Iterator[Pixels | None]]
) -> Iterator[Row]:
    for state, action, task, *images in zip(
        steps.state, steps.action, steps.task, *cameras, strict=True
    ):
        yield {
            "state": state.astype(np.float32),
            "action": action.astype(np.float32),
            **{
                f"rgb_cam{at}": _NO_IMAGE if image is None else image
                for at, image in enumerate(images)
            },
            "instruction": texts[task],
        }
