"""The statistics of an export's features: of each episode, and of all together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.batching import batched
from robodata_pipeline.core.source import Floats, Ints, StatsTable, Steps
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.exports.lerobot.layout import Clock, Entry, Layout
from robodata_pipeline.exports.lerobot.tables import columns_of
from robodata_pipeline.exports.lerobot.videos import VideoFacts
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.reader import EpisodeReader
from robodata_pipeline.stats.blocks import BLOCK_VALUES, Block, write_blocks
from robodata_pipeline.stats.exact import QUANTILES, STATISTICS, summarise

Figures = NDArray[np.float64]  # [STATISTICS, width]


@dataclass(frozen=True)
class Statistics:
    whole: StatsTable
    _columns: Mapping[str, slice]  # where each feature lies in an episode's figures
    _by_episode: Sequence[Figures]
    _videos: Mapping[str, VideoFacts]

    def of_episode(self, entry: Entry) -> StatsTable:
        figures = self._by_episode[entry.index]
        table = {key: _named(figures[:, at], len(entry)) for key, at in self._columns.items()}
        return table | {
            feature: _of_camera([self._videos[video.name]])
            for feature, video in entry.videos.items()
        }


def measure(
    context: Context,
    layout: Layout,
    reader: EpisodeReader,
    videos: Mapping[str, VideoFacts],
    scratch: Path,
) -> Statistics:
    """Of the values as the tables hold them. `videos` are by name."""
    columns, width = dict[str, slice](), 0
    for key, values in columns_of(layout.entries[0], reader, layout.clock).items():
        columns[key] = slice(width, width := width + values.shape[1])
    workers = context.workers if layout.rows * width > BLOCK_VALUES else Workers(1)
    jobs = [
        _Job(table, reader, layout.clock, scratch)
        for table in batched(layout.entries, lambda entry: len(entry) * width, BLOCK_VALUES)
    ]
    results = workers.map(_describe, jobs)
    blocks = [block for _, found in results for block in found]
    figures = np.array(workers.map(partial(_of_column, blocks), [*range(width)])).T
    whole = {key: _named(figures[:, at], layout.rows) for key, at in columns.items()}
    for feature in layout.entries[0].videos:
        whole[feature] = _of_camera([videos[e.videos[feature].name] for e in layout.entries])
    return Statistics(whole, columns, [one for found, _ in results for one in found], videos)


@dataclass(frozen=True)
class _Job:
    entries: Sequence[Entry]
    reader: EpisodeReader
    clock: Clock
    scratch: Path


def _describe(job: _Job) -> tuple[list[Figures], list[Block]]:
    figures, steps, none = [], [], np.zeros(0, np.int64)
    for entry in job.entries:
        columns = columns_of(entry, job.reader, job.clock)
        values = np.hstack([*columns.values()], dtype=np.float64)
        moments = [values.mean(axis=0), values.std(axis=0), values.min(axis=0), values.max(axis=0)]
        figures.append(np.vstack([moments, np.quantile(values, [*QUANTILES.values()], axis=0)]))
        # A block's state stands for all the columns.
        steps.append(Steps(values, values[:, :0], none, none, values[:0, 0]))
    return figures, write_blocks(steps, job.scratch)


def _of_column(blocks: Sequence[Block], column: int) -> list[float]:
    def pieces() -> Iterator[Floats]:
        return (block.column("state", column) for block in blocks)

    summary = summarise(pieces)[1]
    return [summary[name] for name in STATISTICS]


def _of_camera(videos: Sequence[VideoFacts]) -> dict[str, Any]:
    """Each figure is [3, 1, 1], for levels from 0 to 1."""
    levels = np.zeros((3, 256), np.int64)
    for video in videos:
        levels += video.levels()
    figures = np.array([_of_levels(channel) for channel in levels]).T / 255
    return _named(figures[:, :, None, None], sum(video.samples for video in videos))


def _of_levels(counts: Ints) -> list[float]:
    levels, total = np.arange(256), counts.sum()
    mean = counts @ levels / total
    std = np.sqrt(counts @ (levels - mean) ** 2 / total)
    ranks = np.array([0, 1, *QUANTILES.values()]) * (total - 1)
    return [mean, std, *np.searchsorted(counts.cumsum(), ranks.round(), side="right")]


def _named(figures: Figures, count: int) -> dict[str, Any]:
    return {**dict(zip(STATISTICS, figures.tolist(), strict=True)), "count": [count]}
