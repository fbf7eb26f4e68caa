"""Writes statistics in each trainer's own file format, and with that trainer's meaning."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from robodata_pipeline.config.dataset import DatasetConfig, StatsFileSettings
from robodata_pipeline.config.registries import STATS_FORMATS
from robodata_pipeline.core.arrays import StatsTable
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.source import SourceIndex
from robodata_pipeline.format.manifest import ACTION, ACTION_DELTA, STATE, ActionForm
from robodata_pipeline.stats import groot, open_x
from robodata_pipeline.stats.exact import STATISTICS
from robodata_pipeline.stats.forms import relative_groups
from robodata_pipeline.stats.measure import Measured, Request

_FOUR = ("mean", "std", "q01", "q99")


@dataclass(frozen=True)
class Subject:
    """What is needed about a dataset to write a trainer's statistics file for it.

    That is its name, its source, and the width of each source key in its state and action.
    """

    name: str
    source: SourceIndex
    key_widths: Mapping[str, int]


def request_for(
    config: DatasetConfig, source: SourceIndex, form: ActionForm, widths: tuple[int, int]
) -> Request:
    """Returns a request for the statistics that a dataset's settings call for.

    They depend on its `action_form` and `stats_formats`.
    """
    formats = config.stats_formats
    over_chunks = form.is_relative or {"openpi", "groot_relative"} & set(formats)
    return Request(
        form=form.model_dump(),
        chunk=config.chunk if over_chunks else 0,
        whole_chunks="openpi" in formats,
        filtered="genie" in formats and not formats["genie"].unfiltered,
        horizons=relative_groups(source, form, widths) if "groot_relative" in formats else {},
        histograms=True,
    )


def render(format: str, settings: StatsFileSettings, measured: Measured, subject: Subject) -> Any:
    return STATS_FORMATS[format](measured, subject, settings)


def warnings(
    format: str, settings: StatsFileSettings, measured: Measured, source: SourceIndex
) -> list[str]:
    """Warns if the gripper mask in a statistics file for OpenVLA or Octo may be wrong."""
    if format not in open_x.TRAINERS:
        return []
    return list(open_x.warnings(format, settings, measured, source.action))


def shares_kept(measured: Measured) -> str:
    """Says what percentage of states and of actions have every dimension within q01 to q99.

    Genie's statistics are computed from those alone.
    """
    return ", ".join(
        f"{kept['count'] / max(measured.table[feature]['count'], 1):.1%} of {feature}"
        for feature, kept in measured.filtered.items()
    )


def _only(stats: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: stats[name] for name in names}


def for_openpi(measured: Measured, subject: Subject, settings: StatsFileSettings) -> Any:
    state, actions = _only(measured.table[STATE], _FOUR), _only(measured.whole_chunks, _FOUR)
    return {"norm_stats": {"state": state, "actions": actions}}


def for_lerobot(measured: Measured, subject: Subject, settings: StatsFileSettings) -> Any:
    """Returns LeRobot's stats.json, copying the source's statistics of unmeasured features."""
    shipped = subject.source.stats_by_key() if subject.source.stats_by_key else {}
    shipped.pop(groot.FINGERPRINTS, None)  # LeRobot would take them for a feature
    return shipped | _by_key((*STATISTICS, "count"), measured, subject)


def for_groot(measured: Measured, subject: Subject, settings: StatsFileSettings) -> Any:
    table = _by_key(groot.FIGURES, measured, subject)
    return groot.completed(table, subject.source, settings.fingerprints)


def _by_key(names: tuple[str, ...], measured: Measured, subject: Subject) -> StatsTable:
    """Returns the state and action statistics split up by the source column they came from.

    A vector that cannot be split keeps one entry. Only the statistics in `names` are included.
    """
    source, table = subject.source, {}
    for feature, vector in ((STATE, source.state), (ACTION, source.action)):
        stats, start = measured.table[feature], 0
        widths = {feature: len(stats["mean"])}
        if source.stats_by_key and set(vector.keys) <= set(subject.key_widths):
            widths = _only(subject.key_widths, vector.keys)
        for key, width in widths.items():
            table[key] = {
                name: [stats[name]] if name == "count" else stats[name][start : start + width]
                for name in names
            }
            start += width
    return table


def for_groot_relative(measured: Measured, subject: Subject, settings: StatsFileSettings) -> Any:
    if any(not horizon[0]["count"] for horizon in measured.horizons.values()):
        raise RobodataError("groot_relative needs an episode as long as `chunk`. Lower it.")
    return {
        group: {name: [step[name] for step in horizon] for name in groot.FIGURES}
        for group, horizon in measured.horizons.items()
    }


def _open_x(format: str, measured: Measured, subject: Subject, settings: StatsFileSettings) -> Any:
    name = settings.name or subject.name
    return open_x.render(format, settings, measured, subject.source.action, name)


for_openvla, for_octo = partial(_open_x, "openvla"), partial(_open_x, "octo")


def for_genie(measured: Measured, subject: Subject, settings: StatsFileSettings) -> Any:
    content = {}
    for feature, infix in ((ACTION, ""), (ACTION_DELTA, "_delta"), (STATE, "_state")):
        stats = measured.table[feature] | measured.filtered.get(feature, {})
        if not measured.table[feature]["count"]:
            raise RobodataError("genie needs action deltas, but no episode has two steps.")
        if not stats["count"]:
            raise RobodataError(
                f"no row of {feature} lies inside q01 to q99 in every dimension, so Genie's filter "
                f"leaves nothing (it keeps {shares_kept(measured)}). Pass --unfiltered, or set "
                "`stats_formats: {genie: {unfiltered: true}}`."
            )
        content[f"{settings.name or subject.name}{infix}_{settings.space}"] = _only(stats, _FOUR)
    return content
