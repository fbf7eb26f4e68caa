"""The `norm_stats` stage: exact statistics of the training episodes, and the scaling to apply."""

from collections.abc import Iterator
from dataclasses import dataclass

from robodata_pipeline.episode import Source, StatsTable, Steps
from robodata_pipeline.errors import RobodataError, some_of
from robodata_pipeline.hashing import key_of
from robodata_pipeline.manifest import ACTION, STATE, ActionForm, Normalization
from robodata_pipeline.normalize import CONSTANT_BELOW, scaling_for
from robodata_pipeline.stages.context import Context
from robodata_pipeline.stages.episodes import Catalog
from robodata_pipeline.stats.columns import Columns
from robodata_pipeline.stats.features import native_stats
from robodata_pipeline.stats.given import read_pinned, usable_for

STATS_VERSION = 1


@dataclass(frozen=True)
class Statistics:
    key: str
    exact: StatsTable  # stats.json
    applied: StatsTable  # the manifest's norm_stats
    normalization: Normalization
    warnings: list[str]
    reused: bool


def compute_statistics(context: Context, catalog: Catalog) -> Statistics:
    exact_key = key_of(STATS_VERSION, [episode.finding.arrays_digest for episode in catalog.train])
    exact: StatsTable
    remembered_key, exact = context.cache.recall("stats") or (None, {})
    if remembered_key != exact_key:
        exact = _compute(context, catalog)
        context.cache.remember("stats", (exact_key, exact))

    method = context.config.normalization.method
    widths = dict(zip((STATE, ACTION), catalog.widths, strict=True))
    origin, given, warnings = _given_stats(context, catalog.source, widths)
    applied = given or {feature: exact[feature] for feature in widths}
    state, action = (scaling_for(method, applied[f], width) for f, width in widths.items())
    for feature, scaling in ((STATE, state), (ACTION, action)):
        spreads = enumerate(zip(scaling.scale, exact[feature]["std"], strict=True))
        if lost := [
            index for index, (scale, std) in spreads if not scale and std >= CONSTANT_BELOW
        ]:
            warnings.append(
                f"{feature} moves in dimension {some_of(lost)}, which the {origin} stats call "
                "constant, so it packs as 0; `normalization: {stats: computed}` keeps it"
            )
    return Statistics(
        key=key_of(exact_key, method, origin, applied),
        exact=exact,
        applied=applied,
        normalization=Normalization(
            method=method,
            stats=origin,
            state=state,
            action=action,
            action_form=ActionForm(kind="absolute", dimensions=[], state_dimensions=[]),
        ),
        warnings=warnings,
        reused=remembered_key == exact_key,
    )


def _compute(context: Context, catalog: Catalog) -> StatsTable:
    with context.progress.task("Computing stats", len(catalog.train), "episodes") as advance:

        def episodes() -> Iterator[Steps]:
            for episode in catalog.train:
                yield context.cache.load_steps(episode.planned.steps_key)
                advance(1)

        with Columns(episodes(), context.cache.scratch) as columns:
            return native_stats(columns)


def _given_stats(
    context: Context, source: Source, widths: dict[str, int]
) -> tuple[str, StatsTable | None, list[str]]:
    """Where the statistics to apply come from; those, unless they are ours; and warnings."""
    settings = context.config.normalization
    if file := settings.pinned_file:
        pinned = usable_for(settings.method, read_pinned(file), widths, f"the stats in {file}")
        return "pinned", pinned, []
    if settings.stats == "source" or (settings.stats is None and source.prefers_shipped_stats):
        try:
            if source.shipped_stats is None:
                raise RobodataError("the source ships no statistics.")
            shipped = source.shipped_stats()
            return "source", usable_for(settings.method, shipped, widths, "the source's stats"), []
        except RobodataError as error:
            if settings.stats == "source":
                raise RobodataError(f"{error} Use `normalization: {{stats: computed}}`.") from None
            return "computed", None, [f"{error} Computed statistics are applied instead"]
    return "computed", None, []
