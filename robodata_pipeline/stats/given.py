"""Checks statistics that come from outside: a source's own, or a pinned file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from robodata_pipeline.core.arrays import StatsTable
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.format.manifest import ACTION, STATE, ActionForm
from robodata_pipeline.normalize import STATS_NEEDED
from robodata_pipeline.stats.exact import STATISTICS

OPENPI_WIDTH = 32  # what its models pad the state and the actions to


def read_pinned(file: Path, form: ActionForm, widths: Mapping[str, int]) -> StatsTable:
    """Reads pinned statistics from a stats.json, a manifest.json or openpi's norm_stats.json."""
    try:
        content = json.loads(file.read_bytes())
    except ValueError as error:
        raise RobodataError(
            f"the stats file {file} is not valid JSON ({error}). Mend it."
        ) from None
    content = content if isinstance(content, dict) else {}
    features = content.get("norm_stats", content)
    # Only a manifest and openpi keep the statistics of another form under the plain name.
    action = (form.feature, "actions")
    if isinstance(applied := content.get("normalization"), dict):
        if applied.get("action_form") != form.model_dump():
            raise RobodataError(f"{file} was packed with another `action_form`. Use the same.")
        action = (ACTION, "actions")
    table = {}
    for feature, spellings in ((STATE, (STATE, "state")), (ACTION, action)):
        found = [features[n] for n in spellings if isinstance(features, dict) and n in features]
        if not found or not isinstance(found[0], dict):
            raise RobodataError(f"the stats file {file} has no '{spellings[0]}'. Pin a stats.json.")
        table[feature] = found[0]
    if "norm_stats" in content and not applied:
        return {feature: _unpadded(stats, widths[feature]) for feature, stats in table.items()}
    return table


def _unpadded(stats: dict[str, Any], width: int) -> dict[str, Any]:
    """Cuts state or action statistics that openpi has padded back to `width` dimensions.

    They are returned unchanged if the further dimensions hold real data.
    """
    try:
        mean, std = (np.array(stats[name], float).reshape(OPENPI_WIDTH) for name in ("mean", "std"))
    except (KeyError, ValueError, TypeError):
        return stats
    is_blank = np.isclose(mean, 0, atol=1e-5) & np.isin(std.round(5), (0, 1))
    if not is_blank[width:].all():
        return stats
    return {
        name: values[:width] if isinstance(values, list) and len(values) == OPENPI_WIDTH else values
        for name, values in stats.items()
    }


def usable_for(
    method: str, given: StatsTable, widths: Mapping[str, int], origin: str
) -> StatsTable:
    """Returns ready-made statistics, or raises if they do not fit the data or `method`.

    They come from a stats file or the source dataset. Each feature must have the statistics that
    the scaling method needs, with one value per dimension.
    """
    table: StatsTable = {}
    for feature, width in widths.items():
        if lacking := [name for name in STATS_NEEDED[method] if given[feature].get(name) is None]:
            raise RobodataError(
                f"{origin} lack {' and '.join(lacking)} of '{feature}', which {method} needs."
            )
        table[feature] = {
            name: _numbers(given[feature][name], width, f"{origin}: the {name} of '{feature}'")
            for name in STATISTICS
            if given[feature].get(name) is not None
        }
        if min(table[feature].get("std", [0])) < 0:
            raise RobodataError(f"{origin}: the std of '{feature}' is negative.")
    return table


def _numbers(values: Any, width: int, what: str) -> list[float]:
    try:
        array = np.ravel(np.array(values, np.float64))
    except (ValueError, TypeError):
        raise RobodataError(f"{what} is not a list of numbers.") from None
    if len(array) != width:
        raise RobodataError(f"{what} has {len(array)} dimensions, but the data has {width}.")
    if not np.isfinite(array).all():
        raise RobodataError(f"{what} is not finite in dimension {np.isfinite(array).argmin()}.")
    return list(array.tolist())
