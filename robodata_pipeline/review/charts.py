"""Draws charts as SVG, which needs no plotting library and has the browser's fonts."""

import base64
import html
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from robodata_pipeline.core.arrays import Floats, Ints
from robodata_pipeline.core.errors import readable
from robodata_pipeline.core.source import SourceIndex
from robodata_pipeline.normalize import CONSTANT_BELOW
from robodata_pipeline.review.tables import dimension_labels
from robodata_pipeline.stats.measure import HISTOGRAM_BINS, Measured

MOST_CHARTS = 100
_COLUMNS, _WIDTH, _HEIGHT, _MARGIN = 5, 176, 104, 8
_INK, _FAINT, _BAR, _ALARM = "#1c1f33", "#6b7085", "#4f43dd", "#d2352b"
_LINE, _SHADE = "#a9adc0", "#fde9c8"


class _Chart(NamedTuple):
    """One histogram: its title, the count of each bin, and the range that the bins cover."""

    title: str
    counts: Sequence[int]
    low: float
    high: float
    is_odd: bool = False


def dimension_histograms(measured: Measured, feature: str, source: SourceIndex) -> str:
    """Draws a histogram of each dimension of the state or the action, as an SVG's data URL.

    Dimensions that are constant, or nearly always are, stand out in red.
    """
    stats, counts = measured.table[feature], measured.motion[feature]["histogram"]
    resting = np.subtract(stats["q99"], stats["q01"]) < CONSTANT_BELOW
    titles = dimension_labels(feature, len(counts), source)
    charts = map(_Chart, titles, counts, stats["min"], stats["max"], resting)
    return _histograms(list(charts)[:MOST_CHARTS], _WIDTH, _HEIGHT)


def length_histogram(lengths: Sequence[int]) -> str:
    """Draws a histogram of the episodes' lengths, as an SVG's data URL."""
    low, high = min(lengths), max(lengths)
    counts, _ = np.histogram(lengths, HISTOGRAM_BINS)
    title = f"Steps per episode: median {np.median(lengths):g}, {len(lengths):,} in all"
    return _histograms([_Chart(title, counts.tolist(), low, high)], 3 * _WIDTH, 140)


def _histograms(charts: Sequence[_Chart], width: int, height: int) -> str:
    shapes = []
    for index, chart in enumerate(charts):
        left, top = index % _COLUMNS * width + _MARGIN, index // _COLUMNS * height + _MARGIN
        right, floor = left + width - 2 * _MARGIN, top + height - 2 * _MARGIN - 14
        title, most = " ".join(chart.title.split()), width // 7
        title = title if len(title) <= most else f"{title[:6]}…{title[7 - most :]}"
        step, tallest = (right - left) / len(chart.counts), max(chart.counts)
        bars = "".join(
            # At least two pixels, so that a lone outlier shows.
            f"M{left + (position + 0.5) * step:.1f} {floor}"
            f"v-{max(2, (floor - top - 18) * count / tallest):.0f}"
            for position, count in enumerate(chart.counts)
            if count
        )
        shapes += [
            _text(title, left, top + 11, _ALARM if chart.is_odd else _INK),
            _path(bars, _ALARM if chart.is_odd else _BAR, step - 1),
            _path(f"M{left} {floor + 0.5}H{right}", _FAINT),
        ]
        if chart.low == chart.high:
            centre = (left + right) // 2
            shapes.append(_text(f"always {chart.low:.4g}", centre, floor + 14, anchor="middle"))
        else:
            shapes.append(_text(f"{chart.low:.5g}", left, floor + 14))
            shapes.append(_text(f"{chart.high:.5g}", right, floor + 14, anchor="end"))
    return _svg(
        shapes, min(len(charts), _COLUMNS) * width, math.ceil(len(charts) / _COLUMNS) * height
    )


def line_plot(
    title: str, values: Floats, steps: Ints, marked: set[int], shaded: Sequence[tuple[int, int]]
) -> str:
    """Plots `values` [T, D] over the source's `steps`, as an SVG's data URL.

    The `marked` dimensions are red, and the `shaded` ranges of steps have a background.
    """
    width, height, left, top = 440, 130, 48, 18
    right, floor = width - _MARGIN, height - 18
    first, last = int(steps.min()), int(steps.max())
    low, high = float(values.min()), float(values.max())

    def x_of(step: Ints | int) -> Floats:
        return np.asarray(np.interp(step, (first, max(last, first + 1)), (left, right)))

    shapes = [
        f'<rect x="{x_of(start) - 1:.1f}" y="{top}" width="{x_of(stop - 1) - x_of(start) + 2:.1f}" '
        f'height="{floor - top}" fill="{_SHADE}"/>'
        for start, stop in shaded
    ]
    ys = floor - (values - low) / (high - low or 1) * (floor - top)
    # Each column of pixels keeps its lowest and its highest point, so that no spike is lost.
    starts = np.arange(0, len(steps), -(-len(steps) // (right - left)))
    xs = x_of(steps[starts])
    if len(starts) < len(steps):
        ends = np.minimum.reduceat(ys, starts), np.maximum.reduceat(ys, starts)
        xs, ys = xs.repeat(2), np.stack(ends, axis=1).reshape(2 * len(starts), -1)
    shown = {*range(min(values.shape[1], MOST_CHARTS)), *marked}
    for dimension in sorted(shown, key=marked.__contains__):
        points = " ".join(f"{x:.0f} {y:.1f}" for x, y in zip(xs, ys[:, dimension], strict=True))
        colour = _ALARM if dimension in marked else _LINE
        shapes.append(_path(f"M{points}", colour, 1.5 if dimension in marked else 0.8))
    shapes += [
        _text(title, left, 12, _INK),
        _text(f"{high:.3g}", left - 4, top + 8, anchor="end"),
        _text(f"{low:.3g}", left - 4, floor, anchor="end"),
        _text(f"step {first}", left, floor + 14),
        _text(str(last), right, floor + 14, anchor="end"),
    ]
    return _svg(shapes, width, height)


def _path(outline: str, colour: str, width: float = 1) -> str:
    return f'<path d="{outline}" fill="none" stroke="{colour}" stroke-width="{width:.1f}"/>'


def _text(text: str, x: int, y: int, colour: str = _FAINT, anchor: str = "start") -> str:
    # XML allows no control character, even as an entity.
    plain = html.escape("".join(filter(str.isprintable, readable(text))))
    return f'<text x="{x}" y="{y}" fill="{colour}" text-anchor="{anchor}">{plain}</text>'


def _svg(shapes: Sequence[str], width: int, height: int) -> str:
    content = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="system-ui, sans-serif" font-size="11">'
        f'<rect width="100%" height="100%" fill="white"/>{"".join(shapes)}</svg>'
    )
    return data_url(content.encode(), "svg+xml")


def data_url(image: bytes, kind: str) -> str:
    """Returns a URL that holds an image itself. `kind` is its type, such as "jpeg"."""
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"
