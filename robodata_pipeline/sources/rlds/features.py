"""Reads features.json, which says what each step holds and how a record stores it."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.sources.arrays import as_text
from robodata_pipeline.sources.image_arrays import is_image
from robodata_pipeline.sources.metadata import read_json, reading

FEATURES = "features.json"
STEPS = "steps/"

_ANY_SIDE = 64  # stands for a side that is not declared


@dataclass(frozen=True, slots=True)
class Leaf:
    """One array, image or text that an RLDS dataset declares for each step or each episode."""

    key: str  # like "observation/state"; in a record, `prefix` stands before it
    kind: str  # "tensor", "image", "text" or "nested"
    dtype: str
    shape: tuple[int, ...]  # of one step; -1 where it is unknown
    encoding: str
    prefix: str = STEPS  # empty for what belongs to the whole episode

    @property
    def is_image(self) -> bool:
        shape = [side if side >= 0 else _ANY_SIDE for side in self.shape]
        return self.kind == "image" or (self._holds_numbers and is_image(shape, self.dtype))

    @property
    def is_numeric(self) -> bool:
        return self._holds_numbers and min(self.shape, default=1) > 0

    @property
    def is_text(self) -> bool:
        return self.dtype == "string" and not self.shape and self.kind != "nested"

    @property
    def is_tag(self) -> bool:
        """Tells whether an RLDS feature is a single number or text for the whole episode."""
        return not self.prefix and (self.is_text or (self.is_numeric and not self.shape))

    @property
    def tag_name(self) -> str:
        return self.key.removeprefix("episode_metadata/")

    @property
    def _holds_numbers(self) -> bool:
        return self.kind == "tensor" and self.dtype.startswith(("float", "int", "uint", "bool"))

    def feature_in(self, example: dict[str, Any]) -> Any:
        """Returns an RLDS feature's entry in a parsed record. Raises BadEpisode if it has none."""
        if self.prefix + self.key not in example:
            raise BadEpisode(f"has no key '{self.key}' in its record")
        return example[self.prefix + self.key]

    def array(self, example: dict[str, Any]) -> NDArray[Any]:
        """Returns an RLDS feature's values in one episode's parsed record, as [T, *shape]."""
        feature, width = self.feature_in(example), math.prod(self.shape)
        if self.is_text:
            return np.array([as_text(text) for text in feature.bytes.value], object)
        try:
            if self.encoding in ("bytes", "zlib"):
                if len(feature.bytes.value) * width > limits.ARRAY_VALUES:
                    raise BadEpisode(f"has over {limits.ARRAY_VALUES:,} values in '{self.key}'")
                return np.array([*self.buffers(example)]).reshape(-1, *self.shape)
            if self.dtype.startswith("float"):
                return np.array(feature.floats.value, np.float32).reshape(-1, *self.shape)
            return (
                np.array(feature.ints.value, np.int64).astype(self.dtype).reshape(-1, *self.shape)
            )
        except (ValueError, TypeError):
            raise self._misfit() from None

    def buffers(self, example: dict[str, Any]) -> Iterator[NDArray[Any]]:
        """Yields each step's array of an RLDS feature that is stored as raw or compressed bytes."""
        try:
            size = math.prod(self.shape) * np.dtype(self.dtype).itemsize
            for content in self.feature_in(example).bytes.value:
                raw = (
                    zlib.decompressobj().decompress(content, size + 1)
                    if self.encoding == "zlib"
                    else content
                )
                yield np.frombuffer(raw, self.dtype).reshape(self.shape)
        except (ValueError, TypeError, zlib.error):
            raise self._misfit() from None

    def _misfit(self) -> BadEpisode:
        return BadEpisode(
            f"holds values in '{self.key}' that are not {self.dtype}{list(self.shape)}"
        )


def read_leaves(folder: Path) -> dict[str, Leaf]:
    """Reads the arrays, images and texts that an RLDS dataset's features.json declares, by key.

    If a step and the episode have the same key, the step's is kept. Of sequences other than the
    steps, only images are listed, with the kind "nested".
    """
    with reading(FEATURES):
        top = read_json(folder / FEATURES)
        features = dict((top.get("featuresDict") or top["content"])["features"])
        of_steps = _leaves(features.pop("steps")["sequence"]["feature"], "")
        others = (leaf for name, node in features.items() for leaf in _leaves(node, name))
        leaves = [*(replace(leaf, prefix="") for leaf in others), *of_steps]
        return {leaf.key: leaf for leaf in sorted(leaves, key=lambda leaf: leaf.key)}


def _leaves(node: dict[str, Any], key: str) -> Iterator[Leaf]:
    """Yields the arrays, images and texts that lie under one node of features.json."""
    if "featuresDict" in node:
        for name, child in node["featuresDict"].get("features", {}).items():
            yield from _leaves(child, f"{key}/{name}".lstrip("/"))
    if "sequence" in node:
        inner = _leaves(node["sequence"]["feature"], key)
        yield from (replace(leaf, kind="nested") for leaf in inner if leaf.is_image)
    if "video" in node:
        yield Leaf(key, "nested", "uint8", (), "none")
    for kind in {"tensor", "image", "text"} & set(node):
        details = node[kind]
        shape = tuple(int(side) for side in details.get("shape", {}).get("dimensions", ()))
        if math.prod(shape) > 3 * limits.IMAGE_SIDE**2:
            raise ValueError(f"the shape of '{key}' is over the limit")
        dtype, encoding = details.get("dtype", "string"), details.get("encoding", "none")
        yield Leaf(key, kind, str(dtype), shape, str(encoding).lower())
