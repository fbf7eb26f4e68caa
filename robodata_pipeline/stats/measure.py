"""Takes all the statistics that a dataset's settings call for, one dimension to a job."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from robodata_pipeline.core.arrays import Floats, StatsTable
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.format.manifest import ACTION, ACTION_DELTA, STATE, ActionForm
from robodata_pipeline.stats.blocks import Block, Feature
from robodata_pipeline.stats.exact import STATISTICS, Moments, summarise
from robodata_pipeline.stats.forms import Pairs
from robodata_pipeline.stats.series import Ahead, Chunks, Differences, Series, Values

HISTOGRAM_BINS = 40
# Fewer values than this are done before a worker could start.
VALUES_WORTH_A_WORKER = 1_000_000


Features = Mapping[str, Sequence[Values | Differences]]  # a series for each dimension


class Request(NamedTuple):
    """The options that say which statistics to compute beyond those of states and actions.

    One example is statistics over action chunks. All fields can be written as JSON.
    """

    form: Mapping[str, Any]  # an ActionForm
    chunk: int = 0  # 0 where nothing covers chunks
    whole_chunks: bool = False
    filtered: bool = False
    horizons: Mapping[str, Pairs] = {}  # by group
    histograms: bool = False


class Measured(NamedTuple):
    """All the statistics that were taken of a dataset's steps."""

    episodes: int
    table: StatsTable  # stats.json
    motion: StatsTable  # of the state and the action: `moves`, `jump` and `histogram`
    whole_chunks: dict[str, Any]
    filtered: StatsTable  # `count`, `mean` and `std` of the rows inside q01..q99
    horizons: dict[str, list[dict[str, Any]]]  # by group, then by steps ahead


@dataclass(frozen=True)
class _SeriesJob:
    blocks: Sequence[Block]
    series: Series
    with_motion: bool = False
    with_histogram: bool = False

    def pieces(self) -> Iterator[Floats]:
        return (piece for block in self.blocks for piece in self.series.of(block))


def measure(blocks: Sequence[Block], request: Request, workers: Workers) -> Measured:
    """Computes state and action statistics, and any others requested, from scratch files."""
    if sum(block.steps * sum(block.widths) for block in blocks) < VALUES_WORTH_A_WORKER:
        workers = Workers(1)
    form, chunk = ActionForm(**request.form), request.chunk
    states, actions = (range(width) for width in blocks[0].widths)

    def describe(series: Collection[Series], with_motion: bool = False) -> dict[str, Any]:
        histogram = with_motion and request.histograms
        return _by_dimension(
            workers.map(
                _describe,
                [_SeriesJob(blocks, dimension, with_motion, histogram) for dimension in series],
            )
        )

    plain: Features = {
        STATE: [Values("state", dimension) for dimension in states],
        ACTION: [Values("action", dimension) for dimension in actions],
        ACTION_DELTA: [Differences("action", dimension) for dimension in actions],
    }
    table = {name: describe(series, name != ACTION_DELTA) for name, series in plain.items()}
    motion = {
        feature: {name: table[feature].pop(name) for name in ("moves", "jump", "histogram")}
        for feature in (STATE, ACTION)
    }
    whole_chunks = {}
    if request.whole_chunks or form.is_relative:
        whole_chunks = describe([Chunks(form, chunk, dimension) for dimension in actions])
    if form.is_relative:
        table[form.feature] = whole_chunks
    elif form.kind == "delta":
        table[form.feature] = describe([Chunks(form, 1, dimension) for dimension in actions])
    filtered = _inside_quantiles(blocks, plain, table, workers) if request.filtered else {}
    horizons = {
        group: [
            describe([Ahead(form, ahead, chunk, *pair) for pair in pairs]) for ahead in range(chunk)
        ]
        for group, pairs in request.horizons.items()
    }
    episodes = sum(len(block.lengths) for block in blocks)
    return Measured(episodes, table, motion, whole_chunks, filtered, horizons)


def _describe(job: _SeriesJob) -> tuple[int, dict[str, Any]]:
    count, summary = summarise(job.pieces)
    if not (job.with_motion and isinstance(job.series, Values)):
        return count, summary
    motion = _motion(job.blocks, job.series.feature, job.series.dimension)
    histogram = _histogram(job.pieces(), summary) if job.with_histogram else []
    return count, {**summary, **motion, "histogram": histogram}


def _by_dimension(described: Sequence[tuple[int, dict[str, Any]]]) -> dict[str, Any]:
    """Regroups statistics given by dimension into `count` and one list for each statistic."""
    count, first = described[0]
    lists = {name: [summary[name] for _, summary in described] for name in first}
    return {"count": count, **{name: [] for name in STATISTICS}, **lists}


def _motion(blocks: Sequence[Block], feature: Feature, dimension: int) -> dict[str, float]:
    """Counts the steps in which a state or action dimension changes, and finds its largest jump."""
    moves, jump = 0, 0.0
    for block in blocks:
        for differences in Differences(feature, dimension).of(block):
            moves += int(np.count_nonzero(differences != 0))  # booleans are counted faster
            jump = max(jump, float(np.abs(differences).max(initial=0)))
    return {"moves": moves, "jump": jump}


def _histogram(pieces: Iterator[Floats], summary: Mapping[str, float]) -> list[int]:
    low, spread = summary["min"], summary["max"] - summary["min"]
    counts = np.zeros(HISTOGRAM_BINS, np.int64)
    for values in pieces:
        shares = (values - low) / spread if spread else np.full(len(values), 0.5)
        bins = np.minimum((shares * HISTOGRAM_BINS).astype(np.int64), HISTOGRAM_BINS - 1)
        counts += np.bincount(bins, minlength=HISTOGRAM_BINS)
    return list(counts.tolist())


def _inside_quantiles(
    blocks: Sequence[Block], plain: Features, table: StatsTable, workers: Workers
) -> StatsTable:
    """Returns the count, mean and std of the vectors whose every dimension is within q01 to q99."""
    of_blocks, filtered = workers.map(partial(_inside, plain, table), blocks), {}
    for name, series in plain.items():
        moments = [Moments() for _ in series]
        for of_block in of_blocks:
            for whole, part in zip(moments, of_block[name], strict=True):
                whole.merge(part)
        kept = moments if moments[0].count else []
        means, stds = [moment.mean for moment in kept], [moment.std for moment in kept]
        filtered[name] = {"count": moments[0].count, "mean": means, "std": stds}
    return filtered


def _inside(plain: Features, table: StatsTable, block: Block) -> dict[str, list[Moments]]:
    """Accumulates each dimension's mean and spread over one scratch file, without outliers.

    A state or action vector counts only if all its dimensions lie within their q01 to q99.
    """
    moments = {name: [Moments() for _ in series] for name, series in plain.items()}
    for name, series in plain.items():
        if not table[name]["count"]:  # episodes of one step have no differences
            continue
        columns = [next(dimension.of(block)) for dimension in series]
        inside = np.ones(len(columns[0]), bool)
        for column, low, high in zip(columns, table[name]["q01"], table[name]["q99"], strict=True):
            inside &= (low <= column) & (column <= high)
        for moment, column in zip(moments[name], columns, strict=True):
            moment.add(column[inside])
    return moments
