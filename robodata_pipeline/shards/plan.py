"""Plans which sample goes into which shard, and hashes what each shard is made from."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core import limits
from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.hashing import key_of, key_of_many
from robodata_pipeline.core.versions import SHARDS_VERSION, VIDEOS_VERSION
from robodata_pipeline.format.manifest import Normalization
from robodata_pipeline.format.shuffle import Shuffle
from robodata_pipeline.ingest.catalog import Catalog, count_samples
from robodata_pipeline.ingest.reader import Accepted
from robodata_pipeline.shards.samples import SampleFormat

MOST_SHARDS_IN_A_GROUP = 6  # one that outgrows them is halved, so most have three to six


@dataclass(frozen=True)
class Division:
    """A range of samples, shuffled and divided into shards whose sizes differ by at most one."""

    rows: range
    shards: int
    seed: int | None  # None keeps the order

    def rows_of(self, shard: int) -> Ints:
        """Returns the indices that a shard's samples had before shuffling, in stored order."""
        places = np.arange(self.start_of(shard), self.start_of(shard + 1))
        return self.rows.start + Shuffle(len(self.rows), self.seed).items_at(places)

    def shards_of(self, rows: Ints) -> Ints:
        """Returns the number of the shard that each of these samples is shuffled into."""
        places = Shuffle(len(self.rows), self.seed).places_of(rows - self.rows.start)
        starts = [self.start_of(shard) for shard in range(1, self.shards)]
        return np.searchsorted(starts, places, side="right")

    def start_of(self, shard: int) -> int:
        size, larger = divmod(len(self.rows), self.shards)
        return shard * size + min(shard, larger)


@dataclass(frozen=True)
class Shard:
    """A planned shard: its file name, and which of the shuffled samples it holds."""

    name: str
    division: Division
    number: int

    @property
    def samples(self) -> int:
        return self.division.start_of(self.number + 1) - self.division.start_of(self.number)

    def rows(self) -> Ints:
        return self.division.rows_of(self.number)


class Group(NamedTuple):
    """Episodes that are packed together: shuffled into JPEG shards, or put in one video shard."""

    split: str
    episodes: Sequence[Accepted]
    samples: int
    names: list[str]  # of its shards
    seed: int | None

    def shards(self, first_row: int = 0) -> list[Shard]:
        division = Division(range(first_row, first_row + self.samples), len(self.names), self.seed)
        return [Shard(name, division, number) for number, name in enumerate(self.names)]


@dataclass(frozen=True)
class ShardPlan:
    """The shards that a dataset version will have, with a hash of what each is made from."""

    groups: list[Group]  # in their stored order: training first, then validation
    format: SampleFormat
    keys: list[str]  # by shard; equal keys mean equal bytes

    def shards(self) -> list[Shard]:
        return [shard for group in self.groups for shard in group.shards()]

    def of_split(self, split: str) -> list[Group]:
        return [group for group in self.groups if group.split == split]


def plan_shards(
    name: str, config: DatasetConfig, catalog: Catalog, normalization: Normalization
) -> ShardPlan:
    """Returns a plan of which samples go in which shard, and a hash of each shard's inputs."""
    is_video = config.shards == "video"
    groups, seed = [], config.seed if config.shuffle and not is_video else None
    sides = ("train", "shard", catalog.train), ("validation", "val", catalog.validation)
    for split, prefix, episodes in sides if config.shards else ():
        for stem, together in _kept_apart(prefix, episodes, config, catalog).items():
            parts, written = [together], 0
            if is_video:
                parts = group_episodes(together, config.max_samples)
            elif config.shuffle == "groups":
                parts = group_episodes(together, MOST_SHARDS_IN_A_GROUP * config.max_samples)
            for part in parts:
                samples = count_samples(part)
                count = 1 if is_video else math.ceil(samples / config.max_samples)
                numbers = range(written, written + count)
                names = [f"{stem}-{number:05d}.tar" for number in numbers]
                groups.append(Group(split, part, samples, names, seed))
                written = numbers.stop
    omit = config.missing_camera == "omit"
    format = SampleFormat(name, config.chunk, config.embodiment_id, omit, normalization)
    # Where the statistics came from does not show in a sample, so pinning them changes no shard.
    scaling = normalization.model_dump(exclude={"method", "stats"})
    layout = catalog.slots, catalog.depth, *map(str, catalog.sample_columns.values())
    if is_video:
        cameras = [camera.cache_key for camera in catalog.source.cameras]
        pictures = VIDEOS_VERSION, config.image.size, config.image.quality, cameras
        common = key_of(SHARDS_VERSION, name, layout, [*catalog.sample_columns], pictures)
        return ShardPlan(groups, format, [_video_key(group, common) for group in groups])
    common = key_of(SHARDS_VERSION, {**vars(format), "normalization": scaling}, layout, seed)
    keys = [key for group in groups for key in _keys(group, common)]
    return ShardPlan(groups, format, keys)


def _kept_apart(
    prefix: str, episodes: list[Accepted], config: DatasetConfig, catalog: Catalog
) -> dict[str, list[Accepted]]:
    """Divides a split's episodes into sets that get separate shards, keyed by shard name prefix.

    In a dataset of several sources, each source is one set, unless all samples are shuffled
    together. Adding a source then neither changes nor renames the shards of the others.
    """
    is_grouped = config.shards == "video" or config.shuffle == "groups"
    if not (catalog.source.is_collection and is_grouped):
        return {prefix: episodes} if episodes else {}
    by_source = defaultdict(list)
    for accepted in episodes:
        by_source[f"{prefix}-{accepted.number // limits.EPISODES_OF_A_SOURCE}"].append(accepted)
    return dict(sorted(by_source.items()))


def group_episodes(episodes: Sequence[Accepted], most_samples: int) -> list[list[Accepted]]:
    """Divides episodes into groups of at most `most_samples` samples, or of one longer episode.

    It halves the range of episode numbers at multiples of powers of two until each part fits.
    Adding, removing or changing an episode thus leaves distant groups, and their shards, as they
    are.
    """
    ordered = sorted(episodes, key=lambda accepted: accepted.number)
    numbers = [accepted.number for accepted in ordered]
    before = [0, *accumulate(accepted.samples for accepted in ordered)]

    def halves(start: int, stop: int) -> Iterator[list[Accepted]]:
        if before[stop] - before[start] <= most_samples or stop - start == 1:
            yield ordered[start:stop]
            return
        bit = (numbers[start] ^ numbers[stop - 1]).bit_length() - 1
        middle = bisect_left(numbers, numbers[stop - 1] >> bit << bit, start, stop)
        yield from halves(start, middle)
        yield from halves(middle, stop)

    return list(halves(0, len(ordered)))


def _video_key(group: Group, common: str) -> str:
    """Hashes all that decides the bytes of the video shard that holds these episodes."""
    episodes = [
        (e.number, e.episode.name, e.fps, e.info.digest, e.info.tags, [*e.texts.values()])
        for e in group.episodes
    ]
    return key_of(common, episodes)


def _keys(group: Group, common: str) -> Iterator[str]:
    """Yields a hash of the inputs of each shard that a group of episodes is packed into."""

    def inputs(episodes: Sequence[Accepted]) -> Iterator[object]:
        return ((e.number, e.info.digest, [*e.tasks.items(), *e.texts.values()]) for e in episodes)

    if group.seed is not None:  # each shard draws on every episode
        whole = key_of_many(common, inputs(group.episodes), len(group.names))
        yield from (key_of(whole, number) for number in range(len(group.names)))
        return
    starts = [0, *accumulate(accepted.samples for accepted in group.episodes)]
    for shard in group.shards():
        start = shard.division.start_of(shard.number)
        first, stop = bisect_right(starts, start) - 1, bisect_left(starts, start + shard.samples)
        episodes = inputs(group.episodes[first:stop])
        yield key_of_many(common, episodes, start - starts[first], shard.samples)
