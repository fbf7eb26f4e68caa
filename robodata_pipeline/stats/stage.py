"""Runs the `norm_stats` stage: measures the training episodes, and settles their scaling."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from robodata_pipeline.config.action_form import ActionFormSettings
from robodata_pipeline.config.dataset import DatasetConfig, Dimensions
from robodata_pipeline.core.arrays import StatsTable
from robodata_pipeline.core.batching import batched
from robodata_pipeline.core.dimensions import dimension_numbers
from robodata_pipeline.core.errors import RobodataError, about, some_of
from robodata_pipeline.core.hashing import key_of, key_of_many
from robodata_pipeline.core.quantities import quantities
from robodata_pipeline.core.source import SourceIndex, label_of
from robodata_pipeline.core.versions import STATS_VERSION
from robodata_pipeline.format.manifest import (
    ACTION,
    STATE,
    ActionForm,
    Normalization,
    Scaling,
    json_bytes,
)
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.reader import Accepted, EpisodeReader, StepsEntry
from robodata_pipeline.normalize import CONSTANT_BELOW, normalization_for
from robodata_pipeline.stats import audit, formats
from robodata_pipeline.stats.blocks import BLOCK_VALUES, Block, write_blocks
from robodata_pipeline.stats.drift import Drift, largest_drift
from robodata_pipeline.stats.forms import check_no_deltas, resolve_form
from robodata_pipeline.stats.given import read_pinned, usable_for
from robodata_pipeline.stats.measure import Measured, Request, measure
from robodata_pipeline.stats.poses import check_pose_values
from robodata_pipeline.storage.locking import scratch_folder


@dataclass(frozen=True)
class Statistics:
    """The result of a build's `norm_stats` stage: statistics, normalisation and warnings."""

    key: str
    measured: Measured
    applied: StatsTable  # the manifest's norm_stats
    normalization: Normalization
    trainer_files: dict[str, bytes]
    gaps: list[audit.Gap]  # empty unless the training episodes are the whole source
    odd_dimensions: Mapping[str, int]  # each warning, with how many it is about
    other_warnings: list[str]
    drift: Drift | None  # from pinned statistics
    misfits: list[str]  # of those, where it is time to act
    reused: bool

    @property
    def warnings(self) -> list[str]:
        return [*self.misfits, *self.other_warnings, *self.odd_dimensions]


def compute_statistics(context: Context, catalog: Catalog, force: bool) -> Statistics:
    if cached := None if force else cached_statistics(context, catalog):
        return cached
    request, key = _request(context.config, catalog)
    measured = measure_episodes(context, catalog, request)
    context.cache.put("stats", (key, measured))
    return _statistics(context, catalog, request, key, measured, reused=False)


def cached_statistics(context: Context, catalog: Catalog) -> Statistics | None:
    """Returns a dataset's statistics from the cache, or None if they must be measured."""
    request, key = _request(context.config, catalog)
    cached_key, cached = context.cache.get("stats") or (None, ())
    if cached_key != key:
        return None
    return _statistics(context, catalog, request, key, Measured(*cached), reused=True)


def _request(config: DatasetConfig, catalog: Catalog) -> tuple[Request, str]:
    """Returns which statistics to compute of a dataset's episodes, and the result's cache key."""
    form = resolve_form(config.action_form, catalog.source, catalog.widths)
    request = formats.request_for(config, catalog.source, form, catalog.widths)
    digests = (episode.info.arrays_digest for episode in catalog.train)
    # Measuring also checks that the form fits, which goes by the names too.
    checked = form.kind != "absolute" and not config.action_form.force
    vectors = zip((catalog.source.state, catalog.source.action), catalog.widths, strict=True)
    names = [quantities(vector, width) for vector, width in vectors] if checked else None
    key = key_of_many(STATS_VERSION, digests, request, names)
    if form.poses:  # their rotations are checked in the validation episodes too
        key = key_of_many(key, (episode.info.arrays_digest for episode in catalog.validation))
    return request, key


def _statistics(
    context: Context,
    catalog: Catalog,
    request: Request,
    measured_key: str,
    measured: Measured,
    reused: bool,
) -> Statistics:
    """Derives a dataset's normalisation, trainers' stats files and warnings from its statistics."""
    config, source, form = context.config, catalog.source, ActionForm(**request.form)
    origin, given, warnings = _given_stats(config, source, form, catalog.widths)
    true = {STATE: measured.table[STATE], ACTION: measured.table[form.feature]}
    applied = given or true
    normalization = normalization_for(
        config.normalization.method, origin, applied, form, catalog.widths
    )
    normalization = _keeping_raw(normalization, config.normalization.keep_raw, source)
    warnings += _lost_dimensions(normalization, true)
    drift, misfits = largest_drift(applied, true) if origin == "pinned" else None, []
    if drift:
        misfits = audit.misfit_warnings("pinned", applied, true) + drift.warnings(context.name)
    # Statistics of the whole source rightly differ from those of a part.
    gaps = audit.shipped_gaps(source, measured.table)[0] if _is_whole(catalog) else []
    warnings += audit.gap_warnings(gaps)
    if origin == "source" and not gaps:
        warnings += audit.misfit_warnings("source's", applied, true)
    if measured.filtered:
        warnings.append(f"Genie's filter keeps {formats.shares_kept(measured)}")
    for name, settings in sorted(config.stats_formats.items()):
        warnings += formats.warnings(name, settings, measured, source)

    files = _trainer_files(context, catalog, measured)
    return Statistics(
        key=key_of(measured_key, normalization.model_dump(), [f.decode() for f in files.values()]),
        measured=measured,
        applied=applied,
        normalization=normalization,
        trainer_files=files,
        gaps=gaps,
        odd_dimensions=audit.dimension_warnings(measured, normalization, source),
        other_warnings=warnings,
        drift=drift,
        misfits=misfits,
        reused=reused,
    )


def _is_whole(catalog: Catalog) -> bool:
    """Tells whether the training split holds every episode and step of the source."""
    return len(catalog.train) == len(catalog.source.episodes) and not catalog.curation.removed


def audit_source(context: Context, catalog: Catalog, stats: Statistics) -> list[audit.Gap]:
    """Returns how far the statistics that came with a source are from the measured ones.

    They are measured on all recorded episodes, so the list is empty if some were not read because
    they are excluded, failed or bad.
    """
    source = catalog.source
    if _is_whole(catalog):
        return stats.gaps
    can_compare = audit.shipped_gaps(source, stats.measured.table)[0]
    if not can_compare or len(catalog.recorded) < len(source.episodes):
        return []
    absolute = resolve_form(ActionFormSettings(), source, catalog.widths)
    whole = replace(catalog, train=catalog.recorded)
    table = measure_episodes(context, whole, Request(absolute.model_dump())).table
    return audit.shipped_gaps(source, table)[0]


@dataclass(frozen=True)
class _BlocksJob:
    reader: EpisodeReader
    episodes: list[StepsEntry]  # of up to tens of thousands, so no more than is needed
    scratch: Path


def _write_blocks(job: _BlocksJob) -> list[Block]:
    return write_blocks(map(job.reader.read_trajectory, job.episodes), job.scratch)


def measure_episodes(context: Context, catalog: Catalog, request: Request) -> Measured:
    reader, width = catalog.reader(context.cache), sum(catalog.widths)
    form = ActionForm(**request.form)

    def blocks_of(episodes: list[Accepted], scratch: Path) -> list[Block]:
        entries = (accepted.steps_entry for accepted in episodes)
        # Where sums are cut shows in their last bits, so the cuts must not depend on the workers.
        batches = batched(entries, lambda entry: entry.steps * width, BLOCK_VALUES)
        jobs = [_BlocksJob(reader, batch, scratch) for batch in batches]
        meter = context.progress.meter("Computing stats", "episodes", lambda job: len(job.episodes))
        return [*chain.from_iterable(context.workers.map(_write_blocks, jobs, meter))]

    with scratch_folder(context.cache.scratch / "blocks") as scratch:
        blocks = blocks_of(catalog.train, scratch)
        check_no_deltas(context.config.action_form, catalog.source, form, blocks)
        if form.poses:
            names = [label_of(each.number, each.episode.name) for each in catalog.episodes]
            check_pose_values(form, blocks + blocks_of(catalog.validation, scratch), names)
        return measure(blocks, request, context.workers)


def _trainer_files(context: Context, catalog: Catalog, measured: Measured) -> dict[str, bytes]:
    subject = formats.Subject(context.name, catalog.source, catalog.train[0].info.key_widths)
    return {
        f"stats-{name}.json": json_bytes(formats.render(name, settings, measured, subject))
        for name, settings in sorted(context.config.stats_formats.items())
    }


def _keeping_raw(
    normalization: Normalization, chosen: Dimensions, source: SourceIndex
) -> Normalization:
    """Returns the normalisation with the `keep_raw` dimensions left unscaled."""
    scalings = {}
    for what, dimensions in chosen:
        scaling: Scaling = getattr(normalization, what)
        offset, scale = list(scaling.offset), list(scaling.scale)
        with about("`normalization.keep_raw`"):
            names = getattr(source, what).names_for(len(scale))
            for index in dimension_numbers(dimensions, names, len(scale), what):
                offset[index], scale[index] = 0.0, 1.0
        scalings[what] = Scaling(offset=offset, scale=scale)
    return normalization.model_copy(update=scalings)


def _lost_dimensions(normalization: Normalization, true: StatsTable) -> list[str]:
    """Warns of dimensions that vary in the data but would be packed as 0.

    That happens where pinned statistics, or the source's own, say that they are constant.
    """
    warnings = []
    for feature, scaling in ((STATE, normalization.state), (ACTION, normalization.action)):
        spreads = enumerate(zip(scaling.scale, true[feature]["std"], strict=True))
        if lost := [
            index for index, (scale, std) in spreads if not scale and std >= CONSTANT_BELOW
        ]:
            warnings.append(
                f"{feature} moves in dimension {some_of(lost)}, which the {normalization.stats} "
                "stats call constant, so it packs as 0; `normalization: {stats: computed}` keeps it"
            )
    return warnings


def _given_stats(
    config: DatasetConfig, source: SourceIndex, form: ActionForm, widths: tuple[int, int]
) -> tuple[str, StatsTable | None, list[str]]:
    """Returns where the normalisation statistics come from, their values, and any warnings.

    The origin is "pinned", "source" or "computed". For "computed", the values are None.
    """
    settings, by_feature = config.normalization, {STATE: widths[0], ACTION: widths[1]}
    if file := settings.pinned_file:
        pinned = read_pinned(file, form, by_feature)
        return "pinned", usable_for(settings.method, pinned, by_feature, f"the stats in {file}"), []
    by_default = settings.stats is None and source.prefers_shipped_stats and form.kind == "absolute"
    if settings.stats == "source" or by_default:
        try:
            if source.shipped_stats is None:
                raise RobodataError("the source ships no statistics.")
            if form.kind != "absolute":
                raise RobodataError(f"the source's statistics are not of {form.kind} actions.")
            shipped = source.shipped_stats()
            return (
                "source",
                usable_for(settings.method, shipped, by_feature, "the source's stats"),
                [],
            )
        except RobodataError as error:
            if settings.stats == "source":
                raise RobodataError(f"{error} Use `normalization: {{stats: computed}}`.") from None
            return "computed", None, [f"{error} Computed statistics are applied instead"]
    return "computed", None, []
