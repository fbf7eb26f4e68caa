"""Puts what a build did into words."""

from robodata_pipeline.core.errors import counted, human_bytes
from robodata_pipeline.exports.base import Exported
from robodata_pipeline.format.manifest import Removed
from robodata_pipeline.format.mixture import Mixture
from robodata_pipeline.ingest.catalog import Catalog, count_steps
from robodata_pipeline.shards.stage import Packed
from robodata_pipeline.stats.stage import Statistics


def episodes_work(catalog: Catalog) -> str:
    """Says what a build did to the episodes, as in "read 3, decoded 3, reused 97"."""
    counts = {"read": catalog.read, "decoded": catalog.decoded, "transformed": catalog.transformed}
    if not (most := max(counts.values())):
        return "reused"
    counts["reused"] = len(catalog.episodes) - most
    return ", ".join(f"{verb} {count:,}" for verb, count in counts.items() if count > 0)


def stats_work(stats: Statistics) -> str:
    return "reused" if stats.reused else "computed"


def shards_work(packed: Packed) -> str:
    """Says what a build did to the shards, as in "packed 2, kept 10" or "reused"."""
    if packed.is_repair:
        return (
            f"repaired {packed.written:,}" if packed.written else "repaired the files beside them"
        )
    if packed.kept:
        return f"packed {packed.written:,}, kept {packed.kept:,}"
    return "packed" if packed.written else "reused"


def export_work(exported: Exported) -> str:
    """Says what a build did to an export's files, as in "wrote 4, removed 1" or "reused"."""
    counts = {"wrote": exported.written, "removed": exported.removed}
    return ", ".join(f"{verb} {count:,}" for verb, count in counts.items() if count) or "reused"


MEMBER_COLUMNS = ("dataset", "version", "samples", "share", "repeats")


def member_rows(mixture: Mixture) -> list[list[str]]:
    """Returns a table row for each part of a mixture, with its share of the samples drawn.

    The last cell says how often each of the part's samples comes in an epoch of the usual length.
    """
    total, rows = sum(member.weight for member in mixture.datasets), []
    for member in mixture.datasets:
        name = f"{member.name} where {member.where}" if member.where else member.name
        share = member.weight / total
        repeats = share * mixture.samples / member.samples
        times = f"{repeats:,.0f}" if repeats >= 10 else f"{repeats:.2g}"
        rows.append(
            [" ".join(name.split()), member.version, f"{member.samples:,}", f"{share:.1%}", times]
        )
    return rows


def removal(removed: Removed) -> str:
    """Says how many episodes, steps and samples the edits or a transform removed or added."""
    counts = {"episode": removed.episodes, "step": removed.steps}
    counts |= {"sample": removed.samples} if removed.samples != removed.steps else {}
    amounts = [counted(abs(count), noun) for noun, count in counts.items() if count]
    verb = "added" if removed.steps < 0 or removed.samples < 0 else "removed"
    return f"{removed.by} {verb} {', '.join(amounts)}"


def age_of(topic: str, seconds: float) -> str:
    """Says how old a ROS topic's latest message is at most when a step uses it, in milliseconds."""
    return f"{topic} is at most {round(1000 * seconds, 1):,g} ms old"


def summary_lines(
    catalog: Catalog, stats: Statistics, packed: Packed
) -> list[tuple[str, str, str]]:
    """Returns the lines of a build's summary: each stage's name, content and work done."""
    manifest = packed.manifest
    episodes = f"{len(catalog.episodes):,} with {counted(count_steps(catalog.episodes), 'step')}"
    if manifest.trimmed_steps:
        episodes += f", {counted(manifest.trimmed_steps, 'step')} trimmed"
    if catalog.skipped:
        episodes += f", {len(catalog.skipped):,} skipped"
    if catalog.failed:
        episodes += f", {len(catalog.failed):,} failed and left out"
    if catalog.dropped:
        episodes += f", {len(catalog.dropped):,} dropped"
    at_start = sum(episode.info.trimmed_start for episode in catalog.episodes)
    size = human_bytes(sum(info.size for info in manifest.shard_info.values()))
    kind = " of video" if manifest.has_video_shards else ""
    shards = f"{len(manifest.shard_info):,}{kind} with {counted(manifest.samples, 'sample')}"
    if manifest.validation.samples:
        shards += f" + {manifest.validation.samples:,} for validation"
    return [
        ("episodes", episodes, episodes_work(catalog)),
        *([("", f"{at_start:,} trimmed before all topics had begun", "")] if at_start else []),
        *(("", age_of(topic, age), "") for topic, age in manifest.largest_ages.items()),
        *(("", removal(removed), "") for removed in catalog.curation.removed),
        *([("", str(catalog.chosen), "")] if catalog.chosen else []),
        (
            "stats",
            f"{stats.normalization.method}, from {stats.normalization.stats} stats",
            stats_work(stats),
        ),
        *([("", stats.drift.in_short(), "")] if stats.drift else []),
        ("shards", f"{shards}, {size}", shards_work(packed))
        if manifest.shards
        else ("shards", "none", ""),
    ]
