"""Lists the stages and exports of a dataset's build: how to run each, and what Dagster is told."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from robodata_pipeline.config.project import Project
from robodata_pipeline.config.registries import EXPORTERS
from robodata_pipeline.core import versions
from robodata_pipeline.defs import metadata
from robodata_pipeline.format.manifest import FORMAT_VERSION
from robodata_pipeline.pipeline.build import Build
from robodata_pipeline.review.checks import Findings, run_checks


@dataclass(frozen=True)
class Report:
    """The result of one stage of a dataset's build, as Dagster and the terminal are to show it."""

    version: str
    facts: dict[str, Any]
    findings: Findings = field(default_factory=dict)
    for_terminal: object = None  # what `robodata build` sums up at the end
    links: metadata.EpisodeLinks | None = None


@dataclass(frozen=True)
class Stage:
    """One stage or export of a dataset's build: its Dagster asset, and the function to run."""

    parent: str | None  # the asset that it is made from
    description: str
    kinds: set[str]
    code_version: str
    run: Callable[[Build, bool], Report]  # the flag is `force`
    only_for: list[str] | None = None  # of an export, the datasets that ask for it

    def is_for(self, dataset: str) -> bool:
        return self.only_for is None or dataset in self.only_for


def _episodes(config_file: Path, build: Build, force: bool) -> Report:
    catalog = build.episodes(force)
    review = build.review()
    links = metadata.EpisodeLinks(config_file, review, build.flagged_frames())
    facts = metadata.of_episodes(catalog, links, build.contact_sheets())
    return Report(catalog.key, facts, run_checks(catalog, review), for_terminal=review, links=links)


def _stats(build: Build, force: bool) -> Report:
    stats = build.stats(force)
    return Report(stats.key, metadata.of_stats(stats, build.episodes().source), run_checks(stats))


def _shards(build: Build, force: bool) -> Report:
    packed = build.shards(force)
    return Report(packed.manifest.version, metadata.of_shards(packed), run_checks(packed))


def _manifest(build: Build, force: bool) -> Report:
    built = build.publish()
    return Report(built.packed.manifest.version, metadata.of_build(built), for_terminal=built)


def _export(kind: str, build: Build, force: bool) -> Report:
    exported = build.export(kind, force)
    return Report(exported.key, metadata.of_export(exported), for_terminal=exported)


def stages_of(project: Project) -> dict[str, Stage]:
    """Returns a build's stages by asset name, in order, and then the exports that are asked for."""
    stages = {
        "raw_episodes": Stage(
            None,
            "Every episode, checked and cached: its arrays, instructions and any JPEGs.",
            {"python", "parquet"},
            f"{versions.STEPS_VERSION}.{versions.STREAMS_VERSION}.{versions.INFOS_VERSION}"
            f".{versions.TRANSFORMS_VERSION}",
            partial(_episodes, project.file),
        ),
        "norm_stats": Stage(
            "raw_episodes",
            "Exact statistics of the training episodes, and the normalisation to apply.",
            {"numpy"},
            str(versions.STATS_VERSION),
            _stats,
        ),
        "wds_shards": Stage(
            "norm_stats",
            "WebDataset tars in a version folder: shuffled JPEG samples, or episodes as video.",
            {"webdataset"},
            f"{versions.SHARDS_VERSION}.{versions.VIDEOS_VERSION}",
            _shards,
        ),
        "manifest": Stage(
            "wds_shards",
            "The manifest.json that training reads. Replacing it publishes a version.",
            {"json"},
            str(FORMAT_VERSION),
            _manifest,
        ),
    }
    datasets = project.sound_datasets()
    for kind in EXPORTERS:
        if wanting := [name for name, config in datasets.items() if kind in config.exports]:
            export = EXPORTERS[kind]
            stages[export.asset] = Stage(
                "raw_episodes",
                f"{export.description}, for the datasets that ask for it under `exports`.",
                {export.tool},
                str(versions.EXPORTS_VERSION),
                partial(_export, kind),
                only_for=wanting,
            )
    return stages
