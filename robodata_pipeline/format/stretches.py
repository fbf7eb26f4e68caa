"""Defines format 2, for its writer, the loader and `verify` alike. docs/output.md describes it.

One WebDataset sample of format 2 is a stretch: a whole episode, or a part of a long one. Its files
are, in this order:

    KEY.json          the episode's name, tags and instructions
    KEY.steps.npz     the values of each step, in the robot's units
    KEY.packets.npy   where each frame lies in the videos, and its checksum
    KEY.cam0.mp4 ...  H.264, with one frame for each step
    KEY.depth0.mp4 .. 16-bit PNG, likewise

The first three are its head. KEY is the key that its first step has in format 1.
"""

import io
import zipfile
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from robodata_pipeline.core.hashing import KEY_LENGTH

FACTS, STEPS, PACKETS = "json", "steps.npz", "packets.npy"
STRETCH_INDEX = "index.npz"

# A camera's video has a key frame this often, and no frame refers to one outside its group.
GROUP_FRAMES = 4
# Every stretch of an episode but the last has this many steps, which is a whole number of groups.
STRETCH_STEPS = 2048

# An entry of packets.npy, which is [steps, videos]. The offset counts from the stretch's start.
# A camera without a video has the size 0.
PACKET = np.dtype([("offset", "<u8"), ("size", "<u4"), ("checksum", "<u4")])

STRETCH = np.dtype(
    [
        ("episode", "<i8"),
        ("first_step", "<u4"),
        ("steps", "<u4"),
        ("samples", "<u4"),  # how many of its steps start a training sample
        ("shard", "<u4"),  # counted through the training shards, then those of validation
        ("offset", "<u8"),  # of its first tar header in that shard
        ("head_size", "<u4"),
        ("head_checksum", "<u8"),  # the XXH3 of the head's tar blocks
        ("first_task", "<u4"),  # where its episode's numbers start in `StretchIndex.tasks`
    ]
)

# One MP4 file. Its key is a hash of all that it is made from. An absent camera has the size 0.
VIDEO = np.dtype(
    [("key", f"S{KEY_LENGTH}"), ("offset", "<u8"), ("size", "<u8"), ("checksum", "<u8")]
)


class StretchIndex(NamedTuple):
    """The content of index.npz, which says where each episode lies in a version's video shards.

    It has a row for each stretch: a whole episode, or a part of a long one. The rows are in stored
    order: by split, then by episode number, then by step.
    """

    stretches: NDArray[Any]  # [N] of STRETCH
    videos: NDArray[Any]  # [N, videos] of VIDEO, with offsets from the stretch's start
    # The `task_index` of each of an episode's instructions. One new instruction can renumber all
    # others, so these are kept out of the shards.
    tasks: NDArray[np.int32]

    @classmethod
    def from_bytes(cls, content: bytes) -> "StretchIndex":
        with np.load(io.BytesIO(content)) as arrays:
            return cls(**arrays)

    def to_bytes(self) -> bytes:
        return npz_bytes(self._asdict())


def video_members(cameras: int, depth: int) -> list[str]:
    """Lists the suffixes of a video shard sample's MP4 files: cam0.mp4 on, then depth0.mp4 on."""
    return [f"cam{at}.mp4" for at in range(cameras)] + [f"depth{at}.mp4" for at in range(depth)]


def column_array(column: str) -> str:
    """Names the array in steps.npz that holds one of an episode's columns, such as a reward."""
    # A column may have one of these two names, though not those of the file's other arrays.
    return f"column.{column}" if column in ("action", "starts_sample") else column


def packet_checksum(content: bytes | memoryview) -> int:
    """Returns the checksum that packets.npy records for one compressed video frame."""
    return xxh3_64_intdigest(content) & 0xFFFFFFFF


def npz_bytes(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """Returns an uncompressed .npz file of these arrays, whose bytes depend on nothing else."""
    # Not `np.savez`, which would take a column named `file` for its own argument.
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), npy_bytes(array))
    return content.getvalue()


def npy_bytes(array: NDArray[Any]) -> bytes:
    """Returns an array as a .npy file."""
    content = io.BytesIO()
    np.save(content, np.ascontiguousarray(array), allow_pickle=False)
    return content.getvalue()
