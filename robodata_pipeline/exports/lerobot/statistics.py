"""Computes the statistics of a LeRobot export's features, by episode and for all together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Floats, Ints, StatsTable
from robodata_pipeline.core.batching import batched
from robodata_pipeline.core.columns import holds_texts
from robodata_pipeline.core.steps import Steps
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.exports.lerobot.layout import ExportedEpisode, ExportLayout, Timing
from robodata_pipeline.exports.lerobot.tables import columns_of
from robodata_pipeline.exports.lerobot.videos import WrittenVideo
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.reader import EpisodeReader
from robodata_pipeline.stats.blocks import BLOCK_VALUES, Block, write_blocks
from robodata_pipeline.stats.exact import QUANTILES, STATISTICS, summarise

Figures = NDArray[np.float64]  # [STATISTICS, width]


class _FeaturePlace(NamedTuple):
    """Where one LeRobot feature lies in the flat arrays of all features' values and statistics.

    `values` indexes the numbers of one step, and `figures` the statistics. A feature that is a
    matrix has one statistic for each column, as in lerobot and GR00T.
    """

    values: range
    figures: slice

    def samples(self) -> list[range]:
        """Returns which of a step's numbers go into each dimension of a feature's statistics.

        They are indices into the flattened step: one for a vector's element, and one per row for a
        matrix's column.
        """
        width = self.figures.stop - self.figures.start
        return [self.values[first::width] for first in range(width)]


@dataclass(frozen=True)
class ExportStatistics:
    """The statistics of a LeRobot export's numeric and image features, overall and by episode."""

    whole: StatsTable
    _places: Mapping[str, _FeaturePlace]
    _by_episode: Sequence[Figures]
    _videos: Mapping[str, WrittenVideo]

    def of_episode(self, entry: ExportedEpisode) -> StatsTable:
        table = _by_feature(self._by_episode[entry.index], self._places, len(entry))
        return table | {
            feature: _of_camera([self._videos[video.name]])
            for feature, video in entry.videos.items()
        }


def measure(
    context: Context,
    layout: ExportLayout,
    reader: EpisodeReader,
    videos: Mapping[str, WrittenVideo],
    scratch: Path,
) -> ExportStatistics:
    """Computes a LeRobot export's statistics, from the values as its tables hold them.

    `videos` describes each written video, by its file name.
    """
    places, width, figure_count = dict[str, _FeaturePlace](), 0, 0
    for key, values in columns_of(layout.entries[0], reader, layout.clock).items():
        if not holds_texts(values):
            last_side = values.shape[-1] if values.ndim > 1 else 1
            place = _FeaturePlace(
                range(width, width + values[0].size), slice(figure_count, figure_count + last_side)
            )
            places[key], width, figure_count = place, place.values.stop, place.figures.stop
    samples = [dimensions for place in places.values() for dimensions in place.samples()]
    workers = context.workers if layout.rows * width > BLOCK_VALUES else Workers(1)
    jobs = [
        _StatisticsJob(table, reader, layout.clock, scratch, samples)
        for table in batched(layout.entries, lambda entry: len(entry) * width, BLOCK_VALUES)
    ]
    results = workers.map(_describe, jobs)
    blocks = [block for _, found in results for block in found]
    figures = np.array(workers.map(partial(_of_dimensions, blocks), samples)).T
    whole = _by_feature(figures, places, layout.rows)
    for feature in layout.entries[0].videos:
        whole[feature] = _of_camera([videos[e.videos[feature].name] for e in layout.entries])
    by_episode = [of_episode for found, _ in results for of_episode in found]
    return ExportStatistics(whole, places, by_episode, videos)


@dataclass(frozen=True)
class _StatisticsJob:
    entries: Sequence[ExportedEpisode]
    reader: EpisodeReader
    clock: Timing
    scratch: Path
    samples: Sequence[range]  # for each figure, the dimensions of a step that it describes


def _describe(job: _StatisticsJob) -> tuple[list[Figures], list[Block]]:
    """Returns some episodes' LeRobot statistics, and scratch files holding their values.

    The statistics of the whole dataset are later computed from those files.
    """
    figures, steps, none = [], [], np.zeros(0, np.int64)
    firsts = [dimensions[0] for dimensions in job.samples]
    is_plain = np.array([len(dimensions) == 1 for dimensions in job.samples])
    for entry in job.entries:
        columns = columns_of(entry, job.reader, job.clock).values()
        numbers = [column.reshape(len(entry), -1) for column in columns if not holds_texts(column)]
        values = np.hstack(numbers, dtype=np.float64)
        # Most dimensions are done in one go. Those of a matrix, or with a NaN, take their own.
        together = is_plain & np.isfinite(values[:, firsts]).all(axis=0)
        found = np.empty((len(STATISTICS), len(firsts)))
        found[:, together] = _figures(values[:, np.compress(together, firsts)])
        for at in np.flatnonzero(~together).tolist():
            finite = _finite(values[:, job.samples[at]])
            found[:, at] = _figures(finite[:, None])[:, 0] if len(finite) else 0
        figures.append(found)
        # A block's state stands for all the columns.
        steps.append(Steps(values, values[:, :0], none, none, values[:0, 0]))
    return figures, write_blocks(steps, job.scratch)


def _figures(values: Floats) -> Figures:
    moments = [values.mean(axis=0), values.std(axis=0), values.min(axis=0), values.max(axis=0)]
    return np.vstack([moments, np.quantile(values, [*QUANTILES.values()], axis=0)])


def _of_dimensions(blocks: Sequence[Block], dimensions: range) -> list[float]:
    """Computes one set of statistics over some dimensions' finite values, or zeros if none."""

    def pieces() -> Iterator[Floats]:
        columns = (block.column("state", at) for block in blocks for at in dimensions)
        return filter(len, map(_finite, columns))

    summary = summarise(pieces)[1]
    return [summary.get(name, 0.0) for name in STATISTICS]


def _finite(values: Floats) -> Floats:
    return values[np.isfinite(values)]


def _by_feature(figures: Figures, places: Mapping[str, _FeaturePlace], count: int) -> StatsTable:
    return {key: _named(figures[:, place.figures], count) for key, place in places.items()}


def _of_camera(videos: Sequence[WrittenVideo]) -> dict[str, Any]:
    """Returns the pixel statistics of a camera's videos, each [3, 1, 1], on a scale of 0 to 1."""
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
