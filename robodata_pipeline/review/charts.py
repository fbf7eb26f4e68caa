"""Histograms, side by side. Plain bars need no plotting library."""

import base64
import io
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from robodata_pipeline.core.source import SourceIndex
from robodata_pipeline.normalize import CONSTANT_BELOW
from robodata_pipeline.review.tables import dimension_labels
from robodata_pipeline.stats.measure import HISTOGRAM_BINS, Measured

MOST_CHARTS = 100
_COLUMNS, _WIDTH, _HEIGHT, _MARGIN = 5, 176, 104, 8
_INK, _FAINT, _BAR, _ALARM = "#1c1f33", "#6b7085", "#4f43dd", "#d2352b"


class _Chart(NamedTuple):
    title: str
    counts: Sequence[int]
    low: float
    high: float
    is_odd: bool = False


def dimension_histograms(measured: Measured, feature: str, source: SourceIndex) -> str:
    """A data URL. Dimensions that are constant, or nearly always are, stand out in red."""
    stats, counts = measured.table[feature], measured.motion[feature]["histogram"]
    resting = np.subtract(stats["q99"], stats["q01"]) < CONSTANT_BELOW
    titles = dimension_labels(feature, len(counts), source)
    charts = map(_Chart, titles, counts, stats["min"], stats["max"], resting)
    return _draw(list(charts)[:MOST_CHARTS], _WIDTH, _HEIGHT)


def length_histogram(lengths: Sequence[int]) -> str:
    low, high = min(lengths), max(lengths)
    counts, _ = np.histogram(lengths, HISTOGRAM_BINS)
    title = f"Steps per episode: median {np.median(lengths):g}, {len(lengths):,} in all"
    return _draw([_Chart(title, counts.tolist(), low, high)], 3 * _WIDTH, 140)


def _draw(charts: Sequence[_Chart], width: int, height: int) -> str:
    size = min(len(charts), _COLUMNS) * width, math.ceil(len(charts) / _COLUMNS) * height
    image = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(12)
    for index, chart in enumerate(charts):
        left, top = index % _COLUMNS * width + _MARGIN, index // _COLUMNS * height + _MARGIN
        right, floor = left + width - 2 * _MARGIN, top + height - 2 * _MARGIN - 14
        title, most = " ".join(chart.title.split()), width // 7
        title = title if len(title) <= most else f"{title[:6]}...{title[9 - most :]}"
        draw.text((left, top), title, _ALARM if chart.is_odd else _INK, font)
        step, tallest = (right - left) / len(chart.counts), max(chart.counts)
        for position, count in enumerate(chart.counts):
            if count:  # at least two pixels, so that a lone outlier shows
                x, bar = left + position * step, max(2, (floor - top - 18) * count / tallest)
                draw.rectangle(
                    (x, floor - bar, x + step - 2, floor), _ALARM if chart.is_odd else _BAR
                )
        draw.line((left, floor, right, floor), _FAINT)
        if chart.low == chart.high:
            draw.text(
                ((left + right) / 2, floor + 2), f"always {chart.low:.4g}", _FAINT, font, "ma"
            )
        else:
            draw.text((left, floor + 2), f"{chart.low:.5g}", _FAINT, font)
            draw.text((right, floor + 2), f"{chart.high:.5g}", _FAINT, font, "ra")
    return data_url(image, "png")


def data_url(image: Image.Image, kind: str) -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
