"""Opens the versions of the dataset or mixture at a path, ready to be read."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

from robodata_pipeline.core.arrays import StatsTable
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.format.manifest import MANIFEST, Manifest, find_version, version_manifest
from robodata_pipeline.format.mixture import MIXTURE, Mixture, mixed_columns
from robodata_pipeline.loader.decoding import Decoder, DepthDecoder, GoalDecoder, ImageDecoder
from robodata_pipeline.loader.jpeg_shards import JpegVersion
from robodata_pipeline.loader.reading import Fields, Padding, Reader
from robodata_pipeline.loader.slicing import Slice, slices_where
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
    readers: Sequence[Reader]
    weights: Sequence[float]
    decoder: Decoder
    image_size: Size | None  # that all images are fitted into
    where: str | None

    @property
    def sizes(self) -> list[int]:
        return [reader.samples for reader in self.readers]


class Opened:
    """The base of the training datasets, which holds their manifests, normalizers and stats."""

    def __init__(self, contents: OpenSplit) -> None:
        self._contents = contents
        self.manifests = {
            reader.version.manifest.name: reader.version.manifest for reader in contents.readers
        }
        self.normalizers = {
            name: Normalizer.of(m, contents.image_size) for name, m in self.manifests.items()
        }

    @property
    def normalizer(self) -> Normalizer:
        """Returns the dataset's normalizer. Raises ValueError for a mixture of several."""
        if len(self.normalizers) > 1:
            raise ValueError('a mixture has one for each dataset: normalizers[sample["dataset"]]')
        return next(iter(self.normalizers.values()))

    def stats(self, dataset: str | None = None) -> StatsTable:
        """Returns stats.json, in the robot's units. For a mixture, name one of its datasets."""
        versions = {
            reader.version.manifest.name: reader.version for reader in self._contents.readers
        }
        if dataset is None and len(versions) == 1:
            (dataset,) = versions
        if dataset not in versions:
            raise ValueError(f"name one of its datasets: {', '.join(versions)}")
        return dict(json.loads(versions[dataset].file("stats.json")))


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

    `path` leads to a published dataset, or to a mixture, which has a reader and a weight for each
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
    if MIXTURE in found:
        mixture = Mixture.load(folder)
        folders = [folder.parent / member.name / member.version for member in mixture.datasets]
        versions = [_opened(location, version_manifest(location), split) for location in folders]
        size = size or mixture.image_size or _largest_depth(versions)
        chunk = chunk or mixture.chunk
        weights = [member.weight for member in mixture.datasets]
        padding, cameras = _padding(mixture, versions), _cameras(mixture, versions)
    else:
        versions, weights, padding = [_opened(*find_version(folder), split)], [1], None
        chunk = chunk or versions[0].manifest.chunk
        cameras = [list(range(len(versions[0].manifest.cameras)))]
    if not any(version.samples for version in versions):
        raise RobodataError(
            f"{folder} has no {split} samples. Build it with `validation_fraction`."
        )
    slices: Sequence[Slice | None] = [None] * len(versions)
    if where:
        slices = kept = slices_where(where, versions)
        weights = [weight if own.samples else 0 for weight, own in zip(weights, kept, strict=True)]
        if not any(weights):
            raise RobodataError(f"{folder}: `where` keeps no {split} episode. Change it.")
    for version in versions:
        _check_format(version, chunk, decode)
        if view != View() or isinstance(version, VideoVersion):
            _ = version.timeline  # made now, or each worker would make it anew in each epoch
    depth = max(len(version.manifest.depth) for version in versions)
    fields = Fields(view, is_history, chunk, normalized, depth, padding)
    readers = [
        Reader(version, order, fields, chosen)
        for version, order, chosen in zip(versions, cameras, slices, strict=True)
    ]
    kinds = []
    if decode:
        packed = [shape for version in versions for shape in version.manifest.image_sizes]
        sizes = [size] * len(cameras[0]) if size else packed
        all_fit = not size or set(packed) == {size}
        kinds.append(ImageDecoder(sizes, all_fit))
        if view.goal:
            kinds.append(GoalDecoder(sizes, all_fit))
    if depth:
        kinds.append(
            DepthDecoder([size] * depth if size or padding else versions[0].manifest.depth_sizes)
        )
    return OpenSplit(split, fields, readers, weights, Decoder(kinds), size, where or None)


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


def _padding(mixture: Mixture, versions: Sequence[Version]) -> Padding:
    has_deltas = any(
        version.manifest.normalization.action_form.kind == "delta" for version in versions
    )
    columns = mixed_columns([version.manifest for version in versions])
    return Padding(mixture.state_dim, mixture.action_dim, has_deltas, columns)


def _cameras(mixture: Mixture, versions: Sequence[Version]) -> list[list[int | None]]:
    """Returns, for each dataset of a mixture, which camera fills each image slot of a sample."""
    cameras = []
    for member, version in zip(mixture.datasets, versions, strict=True):
        slots = range(len(version.manifest.cameras)) if member.slots is None else member.slots
        cameras.append([slots.index(at) if at in slots else None for at in range(mixture.cameras)])
    return cameras
