"""Builds what the UI shows of each asset. A dataset's own text is never taken for Markdown."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import dagster as dg

from robodata_pipeline.core.errors import readable
from robodata_pipeline.core.source import SourceIndex
from robodata_pipeline.exports.base import Exported
from robodata_pipeline.ingest.catalog import Catalog, count_steps
from robodata_pipeline.pipeline.build import BuildResult
from robodata_pipeline.pipeline.mixtures import Mixed
from robodata_pipeline.review import summary, tables
from robodata_pipeline.review.charts import dimension_histograms, length_histogram
from robodata_pipeline.review.episodes import Review
from robodata_pipeline.review.links import review_link
from robodata_pipeline.review.rows import Row, worst_first
from robodata_pipeline.review.sheets import Sheet
from robodata_pipeline.shards.stage import Packed
from robodata_pipeline.stats.stage import Statistics

MOST_LISTED, WORST_SHOWN = 100, 20


def encodable(facts: dict[str, Any]) -> dict[str, Any]:
    """Escapes non-UTF-8 text in a Dagster asset's metadata, which would break its UI page."""
    return {readable(label): _encodable(fact) for label, fact in facts.items()}


def _encodable(fact: Any) -> Any:
    if isinstance(fact, dg.PathMetadataValue):
        return dg.MetadataValue.path(readable(fact.value))
    return readable(fact) if isinstance(fact, str) else fact


@dataclass(frozen=True)
class EpisodeLinks:
    """Leads from a dataset's findings in the Dagster UI to the episodes on the review page."""

    config_file: Path
    review: Review
    frames: Mapping[int, str]  # data URLs, of the worst flagged episodes

    @cached_property
    def by_finding(self) -> dict[str, Row]:
        """Returns the row of each bad or flagged episode, by the words that begin its findings."""
        bad = {
            f"skipped episode {row.handle}": row for row in self.review.rows if row.status == "bad"
        }
        return bad | {row.label: row for row in self.review.flagged}

    def url(self, finding: str) -> str | None:
        """Returns the review page's address for the episode that a finding names, if any."""
        row = self.by_finding.get(finding.partition(": ")[0])
        return review_link(self.config_file, self.review.name, row.episode) if row else None

    def beside(self, finding: str) -> str:
        """Returns a Markdown link to the episode that a finding names, with its frame if drawn."""
        if not (row := self.by_finding.get(finding.partition(": ")[0])):
            return ""
        frame = f"![]({image}) " if (image := self.frames.get(row.episode)) else ""
        return f"[{frame}Watch]({self.url(finding)}) "


def of_findings(findings: Sequence[str], links: EpisodeLinks | None) -> dict[str, Any]:
    facts: dict[str, Any] = {"findings": as_lines(findings, links)} if findings else {}
    # Dagster folds a long list away, so the first finding also gets a link that is always in view.
    if findings and links and (url := links.url(findings[0])):
        facts |= {"first": readable(findings[0]), "watch_it": dg.MetadataValue.url(url)}
    return facts


def as_lines(lines: Sequence[str], links: EpisodeLinks | None = None) -> dg.MarkdownMetadataValue:
    """Formats texts as a Markdown list, cut short if it is long."""
    listed = [
        f"- {links.beside(line) if links else ''}{literal(line)}" for line in lines[:MOST_LISTED]
    ]
    if more := len(lines) - len(listed):
        listed.append(f"- and {more:,} more: `robodata episodes` lists every episode and flag")
    return dg.MetadataValue.md("\n".join(listed))


def literal(text: str) -> str:
    """Wraps a text in a code span, so that Markdown interprets no character or URL in it."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {' '.join(readable(text).split())} {fence}"


def _table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> dg.TableMetadataValue:
    records = [
        dg.TableRecord(dict(zip(columns, map(readable, row), strict=True)))
        for row in rows[:MOST_LISTED]
    ]
    return dg.MetadataValue.table(records, dg.TableSchema([*map(dg.TableColumn, columns)]))


def _picture(url: str) -> dg.MarkdownMetadataValue:
    return dg.MetadataValue.md(f"![]({url})")


def _sheet(sheet: Sheet) -> dg.MarkdownMetadataValue:
    strips = (
        f"{literal(f'{strip.episode}: {strip.instruction}'.rstrip(': '))}\n\n![]({strip.image})"
        for strip in sheet.strips
    )
    return dg.MetadataValue.md("\n\n".join([f"### {sheet.camera}: {literal(sheet.key)}", *strips]))


def of_episodes(catalog: Catalog, links: EpisodeLinks, sheets: Sequence[Sheet]) -> dict[str, Any]:
    review = links.review
    source, lengths = catalog.source, [accepted.info.steps for accepted in catalog.episodes]
    worst = tables.of_episodes(worst_first(review.rows, WORST_SHOWN))
    columns = [
        f"{name} ({tables.UNITS[name]})" if name in tables.UNITS else name for name in worst.columns
    ]
    flags = [f"{row.label}: {row.flags[0].message}" for row in review.flagged]
    return {
        "work": summary.episodes_work(catalog),
        **({"flagged": as_lines(flags, links)} if flags else {}),
        "review_page": dg.MetadataValue.url(review_link(links.config_file, review.name)),
        **{f"frames_{sheet.camera}": _sheet(sheet) for sheet in sheets},
        "episode_lengths": _picture(length_histogram(lengths)),
        "all_episodes": f"robodata episodes {review.name}",
        "review": f"robodata review {review.name}",
        "episodes": len(catalog.episodes),
        "flagged_episodes": len(review.flagged),
        "idle_share": round(review.idle_share, 3),
        "steps": count_steps(catalog.episodes),
        "decoded_episodes": catalog.decoded,
        "skipped_episodes": len(catalog.skipped),
        "failed_episodes": len(catalog.failed),
        "dropped_episodes": len(catalog.dropped),
        "source": source.origin["url"] if source.origin else dg.MetadataValue.path(source.root),
        "format": source.format,
        "worst_episodes": _table(columns, worst.rows),
    }


def of_stats(stats: Statistics, source: SourceIndex) -> dict[str, Any]:
    normalization, measured = stats.normalization, stats.measured
    facts: dict[str, Any] = {"work": summary.stats_work(stats)}
    for feature in measured.motion:
        facts[f"{feature} histograms"] = _picture(dimension_histograms(measured, feature, source))
    for feature, rows in tables.by_dimension(measured.table, source).items():
        facts[f"{feature} stats"] = _table(tables.DIMENSION_COLUMNS, rows)
    if stats.gaps:
        facts["shipped stats"] = _table(tables.GAP_COLUMNS, tables.of_gaps(stats.gaps))
    return facts | {
        "method": normalization.method,
        "stats_from": normalization.stats,
        "constant_state_dimensions": normalization.state.scale.count(0),
        "constant_action_dimensions": normalization.action.scale.count(0),
    }


def of_shards(packed: Packed) -> dict[str, Any]:
    manifest = packed.manifest
    return {
        "work": summary.shards_work(packed),
        "folder": dg.MetadataValue.path(str(packed.folder)),
        "shards": len(manifest.shard_info),
        "format_version": manifest.format_version,
        "written_shards": packed.written,
        "kept_shards": packed.kept,
        "samples": manifest.samples,
        "validation_samples": manifest.validation.samples,
        "bytes": sum(info.size for info in manifest.shard_info.values()),
    }


def of_build(built: BuildResult) -> dict[str, Any]:
    manifest = built.packed.manifest
    return _warnings(manifest.warnings) | {
        "work": "published" if built.is_new else "reused",
        "path": dg.MetadataValue.path(str(built.manifest_file)),
        "version": manifest.version,
        "samples": manifest.samples,
        "validation_samples": manifest.validation.samples,
    }


def of_export(exported: Exported) -> dict[str, Any]:
    folders = exported.folders.items()
    return _warnings(exported.warnings) | {
        "work": summary.export_work(exported),
        **{what.replace(" ", "_"): dg.MetadataValue.path(str(path)) for what, path in folders},
        "files": exported.files,
        "written_files": exported.written,
    }


def of_mixture(mixed: Mixed) -> dict[str, Any]:
    return {
        "datasets": _table(summary.MEMBER_COLUMNS, summary.member_rows(mixed.mixture)),
        **_warnings(mixed.mixture.warnings),
        "work": "published" if mixed.is_new else "reused",
        "path": dg.MetadataValue.path(str(mixed.file)),
    }


def _warnings(warnings: Sequence[str]) -> dict[str, Any]:
    return {"warnings": as_lines(warnings)} if warnings else {}
