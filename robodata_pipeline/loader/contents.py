"""Opens the versions of the dataset or mixture at a path, ready to be read."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from robodata_pipeline.core.arrays import StatsTable
from robodata_pipeline.core.errors import RobodataError, about
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.format.inputs import Inputs
from robodata_pipeline.format.lineup import SampleLayout
from robodata_pipeline.format.manifest import (
    MANIFEST,
    STATE,
    Manifest,
    find_version,
    version_manifest,
)
from robodata_pipeline.format.mixture import MIXTURE, Mixture, mixed_columns
from robodata_pipeline.loader.decoding import Decoder, DepthDecoder, GoalDecoder, ImageDecoder
from robodata_pipeline.loader.jpeg_shards import JpegVersion
from robodata_pipeline.loader.reading import Fields, Padding, Reader
from robodata_pipeline.loader.slicing import episodes_where, weighted_slices
from robodata_pipeline.loader.threads import map_reads
from robodata_pipeline.loader.timeline import View
from robodata_pipeline.loader.version import Version
from robodata_pipeline.loader.video_shards import VideoVersion
from robodata_pipeline.media.geometry import Size
from robodata_pipeline.normalize import Normalizer
from robodata_pipeline.storage.folder import Folder
from robodata_pipeline.storage.opening import Location, locate

_SPLITS = {"train": "train", "validation": "validation", "val": "validation"}


@dataclass(frozen=True)
class OpenSplit:
    """The readers, weights and decoder for one split of a dataset, or of a mixture's datasets."""

    split: str
    fields: Fields
    versions: Mapping[str, Version]  # by the dataset's name
    layouts: Mapping[str, SampleLayout]  # likewise, for a mixture
    readers: Sequence[Reader]  # of disjoint samples. Several may share a version
    weights: Sequence[float]
    decoder: Decoder
    image_size: Size | None  # that all images are fitted into
    where: str | None
    parts_key: str | None  # a hash of the episodes of a mixture's parts, if any has a `where`

    @property
    def sizes(self) -> list[int]:
        return [reader.samples for reader in self.readers]


class Opened:
    """The base of the training datasets, which holds their manifests, normalizers and stats."""

    def __init__(self, contents: OpenSplit) -> None:
        self._contents = contents
        self.manifests = {name: version.manifest for name, version in contents.versions.items()}
        self.normalizers = {
            name: Normalizer.of(manifest, contents.image_size, contents.layouts.get(name))
            for name, manifest in self.manifests.items()
        }

    @property
    def normalizer(self) -> Normalizer:
        """Returns the dataset's normalizer. Raises ValueError for a mixture of several."""
        if len(self.normalizers) > 1:
            raise ValueError('a mixture has one for each dataset: normalizers[sample["dataset"]]')
        return next(iter(self.normalizers.values()))

    def stats(self, dataset: str | None = None) -> StatsTable:
        """Returns stats.json, in the robot's units. For a mixture, name one of its datasets.

        Where a mixture lines dimensions up by name, the figures are in its order, with 0 in gaps.
        """
        versions = self._contents.versions
        if dataset is None and len(versions) == 1:
            (dataset,) = versions
        if dataset is None or dataset not in versions:
            raise ValueError(f"name one of its datasets: {', '.join(versions)}")
        table = dict(json.loads(versions[dataset].file("stats.json")))
        layout = self._contents.layouts.get(dataset)
        for feature, figures in table.items():
            lineup = layout and (layout.state if feature == STATE else layout.action)
            if lineup and lineup.is_by_name:
                for figure in figures.keys() - {"count"}:
                    figures[figure] = lineup.to_mixture(np.array(figures[figure])).tolist()
        return table


def open_contents(
    path: Location,
    split: str,
    where: str | None,
    image_size: Size | int | None,
    view: View,
    is_history: bool,
    chunk: int | None,
    normalized: bool,
    decode: bool,
) -> OpenSplit:
    """Returns the sample readers, weights and image decoder for a train or validation split.

    `path` leads to a published dataset, or to a mixture, which has readers and weights for each
    of its datasets.
    """
    if split not in _SPLITS:
        raise ValueError(f"split is 'train' or 'validation', not {split!r}")
    if image_size and not decode:
        raise ValueError("image_size needs decoding. With decode=False, resize after your own.")
    if isinstance(image_size, int):
        image_size = image_size, image_size
    split, size = _SPLITS[split], (image_size[0], image_size[1]) if image_size else None
    folder, name = locate(path, "")
    found = {name} if name else {MANIFEST, MIXTURE}.intersection(folder.children())
    if len(found) > 1:
        raise RobodataError(f"{folder} holds both {MANIFEST} and {MIXTURE}. Give one's path.")
    parts: dict[str, list[tuple[float, list[int] | None]]]  # by dataset: weights and episodes
    layouts, padding = {}, None
    if MIXTURE in found:
        mixture = Mixture.load(folder)
        members = mixture.by_dataset()
        folders = [folder.parent / name / first.version for name, (first, *_) in members.items()]
        versions = map_reads(partial(open_version, split=split), folders, folder)
        size = size or mixture.image_size or _largest_depth(versions)
        chunk, cameras = chunk or mixture.chunk, mixture.cameras
        parts = {name: [(p.weight, p.episodes) for p in own] for name, own in members.items()}
        for (name, (first, *_)), version in zip(members.items(), versions, strict=True):
            layouts[name] = mixture.layout_of(first, Inputs.of(version.manifest))
        padding = _padding(versions)
    else:
        versions = [_opened(*find_version(folder), split)]
        manifest = versions[0].manifest
        chunk, cameras = chunk or manifest.chunk, len(manifest.cameras)
        parts = {manifest.name: [(1, None)]}
    if not any(version.samples for version in versions):
        raise RobodataError(
            f"{folder} has no {split} samples. Build it with `validation_fraction`."
        )
    kept: Sequence[list[int] | None] = [None] * len(versions)
    if where:
        with about(names := ", ".join(parts)):
            chosen, kept = episodes_where(where, versions)
            chosen.announce(names)
    depth = max(len(version.manifest.depth) for version in versions)
    fields = Fields(view, is_history, chunk, normalized, depth, padding)
    readers, weights = [], []
    for name, version, episodes in zip(parts, versions, kept, strict=True):
        _check_format(version, chunk, decode)
        if view != View() or isinstance(version, VideoVersion):
            _ = version.timeline  # made now, or each worker would make it anew in each epoch
        for weight, subset in weighted_slices(version, parts[name], episodes):
            readers.append(Reader(version, layouts.get(name), fields, subset))
            weights.append(weight)
    if not any(reader.samples for reader in readers):
        raise RobodataError(f"{folder}: `where` keeps no {split} episode. Change it.")
    kinds = []
    if decode:
        packed = [shape for version in versions for shape in version.manifest.image_sizes]
        sizes = [size] * cameras if size else packed
        all_fit = not size or set(packed) == {size}
        kinds.append(ImageDecoder(sizes, all_fit))
        if view.goal:
            kinds.append(GoalDecoder(sizes, all_fit))
    if depth:
        kinds.append(
            DepthDecoder([size] * depth if size or padding else versions[0].manifest.depth_sizes)
        )
    taken = [episodes for own in parts.values() for _, episodes in own]
    return OpenSplit(
        split,
        fields,
        dict(zip(parts, versions, strict=True)),
        layouts,
        readers,
        weights,
        Decoder(kinds),
        size,
        where or None,
        key_of(taken) if any(taken) else None,
    )


def open_version(folder: Folder, split: str = "train") -> Version:
    """Opens one split of the published dataset version in `folder`, for reading its samples."""
    return _opened(folder, version_manifest(folder), split)


def _opened(folder: Folder, manifest: Manifest, split: str) -> Version:
    if not manifest.shards:
        raise RobodataError(f"{folder} has no shards. Build it without `shards: false`.")
    return (VideoVersion if manifest.has_video_shards else JpegVersion)(folder, manifest, split)


def _check_format(version: Version, chunk: int, decode: bool) -> None:
    """Raises if the loader's `chunk` or `decode=False` asks for what a dataset's shards lack."""
    name, packed = version.manifest.name, version.manifest.chunk
    if isinstance(version, JpegVersion) and chunk > packed:
        raise RobodataError(
            f"{name}: its JPEG shards hold chunks of {packed} actions, not {chunk}. Build it with "
            f"`chunk: {chunk}`, or with `shards: video`, which gives any length."
        )
    if isinstance(version, VideoVersion) and not decode:
        raise RobodataError(
            f"{name}: its shards hold video, so decode=False has no JPEGs to give. Leave that "
            "option out, or build it with `shards: true`."
        )


def _largest_depth(versions: Sequence[Version]) -> Size | None:
    sizes = (size for version in versions for size in version.manifest.depth_sizes if size)
    return max(sorted(sizes), key=math.prod, default=None)


def _padding(versions: Sequence[Version]) -> Padding:
    manifests = [version.manifest for version in versions]
    has_deltas = any(manifest.normalization.action_form.kind == "delta" for manifest in manifests)
    widest = max(manifest.action_dim for manifest in manifests)
    return Padding(widest if has_deltas else 0, mixed_columns(manifests))
