"""From a path to a dataset that is pinned to the versions found there."""

from importlib.util import find_spec

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.format.manifest import INDEX, MANIFEST, Manifest
from robodata_pipeline.format.mixture import MIXTURE, Mixture
from robodata_pipeline.loader.dataset import Dataset, check_ranks
from robodata_pipeline.loader.decoding import Decoder, Padding
from robodata_pipeline.loader.version import Version
from robodata_pipeline.media.geometry import Size
from robodata_pipeline.storage.folder import Folder
from robodata_pipeline.storage.opening import Location, locate

_SPLITS = {"train": "train", "validation": "validation", "val": "validation"}


def open_dataset(
    path: Location,
    *,
    split: str = "train",
    rank: int | None = None,
    world_size: int | None = None,
    seed: int = 0,
    shuffle: bool = True,
    image_size: Size | int | None = None,
    samples_per_epoch: int | None = None,
) -> Dataset:
    """Opens a dataset's output folder, one version's folder, or a mixture.

    `rank` and `world_size` default to those of torch.distributed, else of the environment.
    `image_size` is a height and width to fit all images into. `samples_per_epoch` counts over all
    ranks, and defaults to as many as there are.
    """
    if split not in _SPLITS:
        raise ValueError(f"split is 'train' or 'validation', not {split!r}")
    if (rank is None) != (world_size is None):
        raise ValueError("give both rank and world_size, or neither")
    if samples_per_epoch is not None and samples_per_epoch < 1:
        raise ValueError(f"samples_per_epoch cannot be {samples_per_epoch}")
    if isinstance(image_size, int):
        image_size = image_size, image_size
    split, size = _SPLITS[split], (image_size[0], image_size[1]) if image_size else None
    folder, name = locate(path, "")
    found = {name} if name else {MANIFEST, MIXTURE}.intersection(folder.children())
    if len(found) > 1:
        raise RobodataError(f"{folder} holds both {MANIFEST} and {MIXTURE}. Give one's path.")
    is_mixture = MIXTURE in found
    decoders, weights = (
        _mixture(folder, split, size) if is_mixture else _single(folder, split, size)
    )
    stored = [decoder.version.samples for decoder in decoders]
    if not sum(stored):
        raise RobodataError(
            f"{folder} has no {split} samples. Build it with `validation_fraction`."
        )
    # Validation is to see each sample once, whatever the weights.
    shares, total = weights if split == "train" else stored, samples_per_epoch or sum(stored)
    ranks = None if rank is None or world_size is None else check_ranks(rank, world_size)
    return _dataset_class()(decoders, shares, total, split, int(seed) if shuffle else None, ranks)


def _single(folder: Folder, split: str, size: Size | None) -> tuple[list[Decoder], list[float]]:
    manifest = Manifest.load(folder)
    if INDEX not in manifest.file_info:  # it leads into the current version
        folder /= manifest.version
        manifest = _manifest_of(folder)
    if len(set(manifest.image_sizes)) <= 1:
        size = size or next(iter(manifest.image_sizes), (0, 0))
    cameras = range(len(manifest.cameras))
    return [Decoder(Version(folder, manifest, split), cameras, size, None)], [1]


def _mixture(folder: Folder, split: str, size: Size | None) -> tuple[list[Decoder], list[float]]:
    mixture = Mixture.load(folder)
    folders = [folder.parent / member.name / member.version for member in mixture.datasets]
    versions = [Version(one, _manifest_of(one), split) for one in folders]
    has_deltas = any(one.manifest.normalization.action_form.kind == "delta" for one in versions)
    padding = Padding(mixture.chunk, mixture.state_dim, mixture.action_dim, has_deltas)
    size = size or mixture.image_size or (0, 0)
    decoders = []
    for member, version in zip(mixture.datasets, versions, strict=True):
        slots = range(len(version.manifest.cameras)) if member.slots is None else member.slots
        cameras = [slots.index(at) if at in slots else None for at in range(mixture.cameras)]
        decoders.append(Decoder(version, cameras, size, padding))
    return decoders, [member.weight for member in mixture.datasets]


def _manifest_of(version: Folder) -> Manifest:
    manifest = Manifest.load(version)
    if manifest.version != version.name:
        raise RobodataError(f"{version} holds another version, {manifest.version}. Build it again.")
    return manifest


def _dataset_class() -> type[Dataset]:
    if find_spec("torch") is None:
        return Dataset
    from robodata_pipeline.loader.pytorch import TorchDataset

    return TorchDataset
