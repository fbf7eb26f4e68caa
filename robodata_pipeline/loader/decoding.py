"""From a sample's bytes to what a training step takes."""

import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.source import Ints
from robodata_pipeline.format.members import NpzLayout, split_members
from robodata_pipeline.format.sample import META, TASK, image_member
from robodata_pipeline.loader.version import Version
from robodata_pipeline.media.geometry import Size
from robodata_pipeline.media.pixels import to_pixels

Sample = dict[str, Any]


@dataclass(frozen=True)
class Padding:
    """What the samples of a mixture are brought to, so that they batch."""

    chunk: int
    state_dim: int
    action_dim: int
    previous_action: bool  # whether any of its datasets has that field


class Decoder:
    def __init__(
        self,
        version: Version,
        cameras: Sequence[int | None],
        image_size: Size | None,
        padding: Padding | None,
    ) -> None:
        """`cameras` has the version's camera for each image, or None for a black one.

        Without an `image_size`, each image keeps its own.
        """
        self.version, self._image_size, self._padding = version, image_size, padding
        self._all_fit = set(version.manifest.image_sizes) == {image_size}
        self._suffixes = ["" if camera is None else image_member(camera) for camera in cameras]
        self._layout: NpzLayout | None = None

    def samples(self, numbers: Ints) -> Iterator[Sample]:
        for shard, content in self.version.read(numbers):
            try:
                sample = self._decode(content)
            except (ValueError, TypeError, KeyError, BadEpisode, zipfile.BadZipFile) as error:
                raise self.version.damaged(shard, f"holds a damaged sample ({error})") from None
            yield sample

    def _decode(self, content: bytes) -> Sample:
        key, members = split_members(content)
        self._layout = self._layout or NpzLayout(members[META])
        jpegs = list(map(members.get, self._suffixes))
        sample = {
            "__key__": key,
            "images": self._images(jpegs),
            "image_mask": np.array([bool(jpeg) for jpeg in jpegs], bool),
            "task": str(members[TASK], "utf-8"),
            **self._layout.read(members[META]),
        }
        return sample | self._padded(sample, self._padding) if self._padding else sample

    def _images(self, jpegs: list[memoryview | None]) -> Any:
        if self._image_size is None:
            return self._as_packed(jpegs)
        images = np.empty((len(jpegs), *self._image_size, 3), np.uint8)
        for image, jpeg in zip(images, jpegs, strict=True):
            if not jpeg:
                image.fill(0)
            elif (
                self._all_fit
                or simplejpeg.decode_jpeg_header(jpeg, strict=False)[:2] == self._image_size
            ):
                simplejpeg.decode_jpeg(jpeg, buffer=image, strict=False)
            else:
                image[:] = to_pixels(jpeg, self._image_size)
        return images

    def _as_packed(self, jpegs: list[memoryview | None]) -> Any:
        decoded = [simplejpeg.decode_jpeg(jpeg, strict=False) if jpeg else None for jpeg in jpegs]
        sizes = self.version.manifest.image_sizes
        # An absent image of unknown size takes that of another camera, so that the two stack.
        known = [*(image.shape[:2] for image in decoded if image is not None), *filter(None, sizes)]
        usual = known[0] if known else (1, 1)
        images = [
            np.zeros((*(size or usual), 3), np.uint8) if image is None else image
            for image, size in zip(decoded, sizes, strict=True)
        ]
        return np.stack(images) if len({image.shape for image in images}) == 1 else images

    def _padded(self, sample: Sample, to: Padding) -> Sample:
        fields = {
            "dataset": self.version.manifest.name,
            "state": _widened(sample["state"], to.state_dim),
            "state_mask": np.arange(to.state_dim) < sample["state_dim"],
            "action_chunk": _widened(sample["action_chunk"][: to.chunk], to.action_dim),
            "action_mask": np.arange(to.action_dim) < sample["action_dim"],
            "action_is_pad": sample["action_is_pad"][: to.chunk],
        }
        if to.previous_action:
            fields["previous_action"] = _widened(
                sample.get("previous_action", np.zeros(0)), to.action_dim
            )
        return fields


def _widened(values: NDArray[Any], width: int) -> NDArray[np.float32]:
    wide = np.zeros((*values.shape[:-1], width), np.float32)
    wide[..., : values.shape[-1]] = values
    return wide
