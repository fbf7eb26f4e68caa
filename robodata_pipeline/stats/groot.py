"""Makes a meta/stats.json that GR00T takes as it is.

GR00T computes the file anew unless it covers every float feature of meta/info.json. Newer
releases also want a fingerprint of each, and rewrite a file that holds anything else.
"""

import hashlib
import json
import math
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from robodata_pipeline.core import limits
from robodata_pipeline.core.arrays import Floats, StatsTable
from robodata_pipeline.core.source import EpisodeRef, SourceIndex
from robodata_pipeline.core.steps import StepReader, Steps
from robodata_pipeline.stats.blocks import Block, write_blocks
from robodata_pipeline.stats.exact import summarise

FIGURES = ("mean", "std", "min", "max", "q01", "q99")
FINGERPRINTS = "__fingerprints__"

Features = Mapping[str, Mapping[str, Any]]  # as in meta/info.json


def completed(measured: StatsTable, source: SourceIndex, with_fingerprints: bool) -> dict[str, Any]:
    """Returns GR00T's stats.json: state and action statistics, plus the other float features'."""
    features = source.float_features
    others = {key: feature for key, feature in features.items() if key not in measured}
    content: dict[str, Any] = measured | _measure(source, others)
    if features and with_fingerprints:
        content |= fingerprints({key: features[key] for key in features if key in content})
    return content


def fingerprints(features: Features) -> dict[str, dict[str, str]]:
    """Returns the `__fingerprints__` entry of GR00T's stats.json: a hash of each feature's type."""
    return {FINGERPRINTS: {key: _fingerprint(key, feature) for key, feature in features.items()}}


def _fingerprint(key: str, feature: Mapping[str, Any]) -> str:
    described = {"dtype": feature["dtype"], "feature": key, "shape": feature.get("shape")}
    return (
        "sha256:"
        + hashlib.sha256(json.dumps(described, separators=(",", ":")).encode()).hexdigest()
    )


def _measure(source: SourceIndex, features: Features) -> StatsTable:
    """Computes statistics of a source's features over all episodes, omitting non-finite ones."""
    episodes = [episode for episode in source.episodes if episode.is_usable]
    widths = {}
    for key, feature in features.items():
        shape = [side or 1 for side in feature.get("shape") or []]
        if len(shape) <= 2 and math.prod(shape) <= limits.DIMENSIONS:
            # A few episodes show whether the tables have the column that is declared.
            for steps in _read(source, episodes[:3], [key]):
                widths[key] = steps.state.shape[1]
    if not widths:
        return {}
    table, start = {}, 0
    with tempfile.TemporaryDirectory(prefix="robodata-stats-") as scratch:
        blocks = write_blocks(_read(source, episodes, list(widths)), Path(scratch))
        blocks = [block for block in blocks if block.widths[0] == sum(widths.values())]
        for key, width in widths.items():
            columns, start = range(start, start + width), start + width
            shape = features[key].get("shape") or []
            # GR00T takes the rows of a matrix for samples.
            row = shape[1] if len(shape) == 2 and shape[1] and width % shape[1] == 0 else width
            found = [_summary(blocks, columns[at::row]) for at in range(row)]
            if all(found):
                table[key] = {name: [summary[name] for summary in found] for name in FIGURES}
    return table


def _read(source: SourceIndex, episodes: Sequence[EpisodeRef], keys: list[str]) -> Iterator[Steps]:
    """Yields the steps of each readable episode, with the columns `keys` loaded as its state."""
    assert source.reader_of
    parts: dict[StepReader, list[int]] = defaultdict(list)
    for episode in episodes:
        reader, part = source.reader_of(episode, tuple(keys))
        parts[reader].append(part)
    for reader, wanted in parts.items():
        results = reader.read(source.root, wanted)
        yield from (steps for steps in results if isinstance(steps, Steps))


def _summary(blocks: Sequence[Block], columns: range) -> dict[str, float]:
    def pieces() -> Iterator[Floats]:
        return (block.column("state", column) for block in blocks for column in columns)

    return summarise(pieces)[1] if all(np.isfinite(piece).all() for piece in pieces()) else {}
