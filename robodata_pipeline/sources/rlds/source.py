"""Describes one split of a TFDS folder."""

import glob
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from robodata_pipeline.core import limits
from robodata_pipeline.core.columns import TEXT, Column
from robodata_pipeline.core.errors import BadEpisode, RobodataError, counted, some_of
from robodata_pipeline.core.identity import is_signal
from robodata_pipeline.media.tfrecord.framing import record_offsets
from robodata_pipeline.sources.base import ScanRequest
from robodata_pipeline.sources.description import (
    Description,
    FoundImages,
    ListedEpisode,
    RowReader,
    Selection,
)
from robodata_pipeline.sources.image_arrays import Levels
from robodata_pipeline.sources.metadata import read_json, reading
from robodata_pipeline.sources.rlds import Rlds
from robodata_pipeline.sources.rlds.features import Leaf, read_leaves
from robodata_pipeline.sources.rlds.images import find_images
from robodata_pipeline.sources.rlds.readers import InRecord, RecordImages, RecordRows
from robodata_pipeline.sources.tracks import ByRow
from robodata_pipeline.sources.walk import spread
from robodata_pipeline.storage.fingerprints import signature_of
from robodata_pipeline.storage.lazy_path import LazyPath

INFO = "dataset_info.json"

_USUAL_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_FILES_AT_ONCE = 32

_Record = tuple[int, str | None]  # an episode's offset in its file, or else why it is missing


class Split(Description):
    """The episodes, columns and cameras found in one split of an RLDS dataset.

    Each episode's `place` field holds its TFRecord file and its byte offset there.
    """

    usual_state = (("observation/state",), ("observation/proprio",), ("observation/robot_state",))
    usual_action = (("action",), ("actions",))

    def __init__(self, request: ScanRequest, options: Rlds) -> None:
        root = self.root = _version_folder(request.path)
        self._leaves, self._warnings = read_leaves(root), list[str]()
        shards, other_splits = _shards(root, options.split or "train", self._warnings)
        # In our own export, the last step has a recorded action like any other.
        is_ours = read_json(root / INFO).get("moduleName") == "robodata_pipeline"
        self._trusts_last_action = options.last_step == "keep" if options.last_step else is_ours
        self._warnings += [
            f"the split '{name}' ({counted(count, 'episode')}) is left out; `split` chooses one"
            for name, count in other_splits.items()
            if not options.split
        ]
        self.listed_from = {file: signature_of(root, file) for file in shards}
        episodes: list[ListedEpisode] = []
        for file, records in zip(shards, _records_of_each(root, shards), strict=True):
            for position, (offset, fault) in enumerate(records):
                record = InRecord(file, offset)
                episodes.append(ListedEpisode(f"{file}#{position}", record, len(episodes), fault))
        self.episodes = episodes

        leaves = list(self._leaves.values())
        of_steps = [leaf for leaf in leaves if leaf.prefix]
        self.columns = {
            leaf.key: Column(TEXT) if leaf.is_text else Column(leaf.dtype, leaf.shape)
            for leaf in of_steps
            if leaf.is_numeric or leaf.is_text
        }
        self.unreadable_columns = {
            leaf.key: f"holds {leaf.dtype}{list(leaf.shape)}, which is not read"
            for leaf in of_steps
            if leaf.key not in self.columns
        }
        self._signals = tuple(
            leaf for leaf in of_steps if leaf.is_numeric and is_signal(leaf.dtype, leaf.shape)
        )
        self._tags = tuple(leaf for leaf in leaves if leaf.is_tag)
        self.text_tags = tuple(leaf.tag_name for leaf in self._tags if leaf.is_text)

        sound = spread([episode.place for episode in episodes if not episode.fault])
        found = find_images(root, leaves, sound if request.wants_images else ())
        self._image_leaves = {leaf.key: leaf for leaf in found}
        self.images = {
            leaf.key: FoundImages(unfit, partial(_samples, leaf, sound))
            for leaf, unfit in found.items()
        }

    def reader(self, episode: ListedEpisode, selection: Selection) -> tuple[RowReader, int]:
        file, offset = episode.place.file, episode.place.offset
        leaves = tuple(self._leaves[key] for key in selection.columns)
        trusts_last = self._trusts_last_action
        return RecordRows(file, offset, leaves, self._tags, self._signals, trusts_last), 0

    def track(self, episode: ListedEpisode, key: str, levels: Levels | None) -> ByRow:
        record = episode.place
        stream = RecordImages(record.file, record.offset, self._image_leaves[key], levels)
        return ByRow((stream,), f"its '{key}'")

    def warnings(self, selection: Selection) -> list[str]:
        return self._warnings


def _samples(leaf: Leaf, records: Sequence[InRecord]) -> list[RecordImages]:
    """Returns a frame reader for each RLDS episode, to measure a camera's pixel range.

    The list is empty for encoded images and uint8 tensors, whose range is known.
    """
    if leaf.kind != "tensor" or leaf.dtype == "uint8":
        return []
    return [RecordImages(record.file, record.offset, leaf) for record in records]


def _version_folder(path: Path) -> Path:
    """Finds the one folder with a dataset_info.json, at `path` or up to two levels below it."""
    found = sorted(file.parent for depth in range(3) for file in path.glob("*/" * depth + INFO))
    if not found:
        raise RobodataError(f"{path} holds no {INFO}. Give the folder of a TFDS dataset.")
    if len(found) > 1 and path not in found:
        raise RobodataError(f"it holds several TFDS datasets. Give one of: {some_of(found)}.")
    return found[0]


def _shards(root: Path, name: str, warnings: list[str]) -> tuple[dict[str, int], dict[str, int]]:
    """Reads the declared episode counts of each TFRecord file in a split, and of other splits."""
    with reading(INFO):
        info = read_json(root / INFO)
        if info.get("fileFormat", "tfrecord") != "tfrecord":
            raise RobodataError(f"its files are {info['fileFormat']}. Prepare it as tfrecord.")
        splits = {split["name"]: split for split in info["splits"]}
        if name not in splits:
            raise RobodataError(
                f"it has no split '{name}'. Set `split` to one of: {', '.join(splits)}."
            )
        lengths = [int(length) for length in splits[name]["shardLengths"]]
        if sum(map(abs, lengths)) > limits.EPISODES:
            raise ValueError(f"it declares over {limits.EPISODES:,} episodes, the limit")
        template = splits[name].get("filepathTemplate", _USUAL_TEMPLATE)
        dataset = _name_on_disk(root, info["name"], name) if template == _USUAL_TEMPLATE else None
        if dataset:
            warnings.append(
                f"{INFO} names it '{info['name']}', but its files are named '{dataset}'"
            )
        shards = {}
        for index, length in enumerate(lengths):
            file = template
            for field, value in {
                "DATASET": dataset or info["name"],
                "SPLIT": name,
                "FILEFORMAT": "tfrecord",
                "SHARD_X_OF_Y": f"{index:05d}-of-{len(lengths):05d}",
                "SHARD_INDEX": f"{index:05d}",
                "NUM_SHARDS": f"{len(lengths):05d}",
            }.items():
                file = file.replace(f"{{{field}}}", value)
            if file.startswith("/") or ".." in file.split("/") or "\0" in file or file in shards:
                raise ValueError(f"{file!r} is no file of its own in the dataset")
            shards[file] = length
        others = {
            other: sum(map(int, split.get("shardLengths", ())))
            for other, split in splits.items()
            if other != name
        }
        return shards, others


def _name_on_disk(root: Path, declared: str, split: str) -> str | None:
    """Returns the dataset name in a split's TFRecord file names, if it is not the declared one."""
    ending = f"-{split}.tfrecord-"
    names = {file.name.rpartition(ending)[0] for file in root.glob(f"[!.]*{glob.escape(ending)}*")}
    return names.pop() if len(names) == 1 and declared not in names else None


def _records_of_each(root: Path, shards: dict[str, int]) -> Iterator[Iterable[_Record]]:
    """Yields where the episodes lie in each of some TFRecord files, given their declared counts."""
    lazily = (_records(root, file, declared) for file, declared in shards.items())
    if not isinstance(root, LazyPath):
        yield from lazily
        return
    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:  # each record's header takes a request
        yield from pool.map(list, lazily)


def _records(root: Path, file: str, declared: int) -> Iterator[_Record]:
    """Yields each episode's offset in a TFRecord file, and an error for each that is missing."""
    found = 0
    try:
        for offset in record_offsets(root / file):
            found += 1
            yield offset, None
        lost, cause = declared - found, f"is truncated: it holds {found:,} of {declared:,} episodes"
    except FileNotFoundError:
        lost, cause = declared, "is missing"
    except BadEpisode as fault:
        lost, cause = max(declared - found, 1), str(fault)
    yield from [(0, f"{file} {cause}")] * lost
