"""`robodata stats` measures a source's tables, prints the figures and writes a trainer's file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from robodata_pipeline.api.settings import source_name
from robodata_pipeline.cli.flags import settings_from_flags
from robodata_pipeline.cli.terminal import TerminalProgress, say, say_table, short, warn_of
from robodata_pipeline.core.errors import RobodataError, about, counted
from robodata_pipeline.core.source import EpisodeRef, SourceIndex
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.format.manifest import json_bytes
from robodata_pipeline.ingest import selection
from robodata_pipeline.review import tables
from robodata_pipeline.sources.remote.opening import Wanted, fetch_source
from robodata_pipeline.stats import audit, formats
from robodata_pipeline.stats.standalone import SourceStats, measure_source
from robodata_pipeline.storage.apart import check_apart
from robodata_pipeline.storage.local import LocalFolder


def report_stats(
    path: str,
    out: Path | None,
    sample: int | None,
    workers: int | None,
    settings: Mapping[str, Any],
) -> None:
    name = source_name(path)
    progress = TerminalProgress(name)
    check_apart({name: Path(path)}, *[out.absolute()] if out else [])
    with about(name):
        config = settings_from_flags(path=path, cameras=[], **settings)

        def choose(episodes: Sequence[EpisodeRef]) -> Sequence[EpisodeRef]:
            return selection.sample(episodes, sample, config.seed) if sample else episodes

        wanted = Wanted(choose, are_few=bool(sample))
        source = fetch_source(config, wanted, progress)
        if source.is_interleaved:  # the cameras of bags set the rate and the start of the steps
            source = fetch_source(config.model_copy(update={"cameras": None}), wanted, progress)
            source = replace(source, cameras=())
        if out:
            out = out.resolve()
            if out in config.paths() or (out.exists() and out.suffix.lower() != ".json"):
                raise RobodataError(
                    f"--out: {out} exists, and is no statistics file. Name another."
                )
            out.parent.mkdir(parents=True, exist_ok=True)
        episodes = choose(source.episodes)
        with Workers(workers) as pool:
            stats = measure_source(
                source, episodes, config, out.parent if out else None, pool, progress
            )
        content = stats.measured.table
        for format, options in config.stats_formats.items():
            subject = formats.Subject(name, source, stats.key_widths)
            content = formats.render(format, options, stats.measured, subject)
        if out:
            LocalFolder(out.parent).write(out.name, json_bytes(content))

    _show(name, source, stats)
    for format, options in config.stats_formats.items():
        warn_of(name, formats.warnings(format, options, stats.measured, source), None)
    labels = {episode.number: selection.label(episode) for episode in episodes}
    warn_of(
        name, [f"skipped {labels[number]}: {fault}" for number, fault in stats.faults.items()], None
    )
    if stats.measured.filtered:
        say(f"\nGenie's filter keeps {formats.shares_kept(stats.measured)}.")
    if out:
        say(f"\nWrote {short(out)}")


def _show(name: str, source: SourceIndex, stats: SourceStats) -> None:
    """Prints each dimension's statistics, and how those shipped with the dataset differ."""
    measured = stats.measured
    steps = counted(next(iter(measured.table.values()))["count"], "step")
    trimmed = f", {counted(stats.trimmed, 'step')} trimmed" if stats.trimmed else ""
    failed = f", {len(stats.failed):,} failed and left out" if stats.failed else ""
    is_part = measured.episodes < len(source.episodes)
    episodes = counted(len(source.episodes), "episode")
    if is_part:
        episodes = f"{measured.episodes:,} of {episodes}"
    say(f"{name}: {episodes}, {steps}{trimmed}{failed}", bold=True)
    for feature, rows in tables.by_dimension(measured.table, source).items():
        say(f"\n{feature}", bold=True)
        say_table([tables.DIMENSION_COLUMNS, *rows], right_from=1)

    # Statistics of the whole source rightly differ from those of a part.
    gaps, unaudited = ([], []) if is_part else audit.shipped_gaps(source, measured.table)
    if gaps:
        say("\nThe source's own statistics, where each is furthest from these", bold=True)
        say_table([tables.GAP_COLUMNS, *tables.of_gaps(gaps)], right_from=2)
    odd = audit.dimension_warnings(measured, stats.normalization, source)
    warn_of(
        name,
        [*source.warnings, *unaudited, *audit.gap_warnings(gaps), *odd],
        None,
    )
