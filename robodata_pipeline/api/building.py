"""Defines `build`, which does what `robodata build` does, without Dagster."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from robodata_pipeline.api.progress import ProgressBars
from robodata_pipeline.config.project import Project, load_project
from robodata_pipeline.pipeline.build import open_build
from robodata_pipeline.pipeline.mixtures import publish_mixture
from robodata_pipeline.review.checks import run_checks
from robodata_pipeline.storage.folder import Folder
from robodata_pipeline.storage.local import LocalFolder

Location = Path | str  # a path on this machine, or an s3:// URL


@dataclass(frozen=True)
class Built:
    """The result of `build`: a dataset's or mixture's manifest path, exports and warnings."""

    name: str
    manifest_path: Location  # what `open_dataset` takes. For a mixture, its mixture.json
    is_new: bool  # whether this build changed which version is current
    warnings: list[str]
    version: str | None = None  # a mixture has none of its own
    exports: Mapping[str, Location] = field(default_factory=dict)  # each one's folder, by kind
    datasets: Mapping[str, "Built"] = field(default_factory=dict)  # of a mixture, by name


def build(config: str | os.PathLike[str], name: str, *, force: bool = False) -> Built:
    """Builds and publishes a dataset of datasets.yaml with its exports, or a mixture and its parts.

    Only what has changed is done again, unless `force` is set. Raises RobodataError.
    """
    project = load_project(Path(config).expanduser().absolute())
    datasets, _ = project.choose([name])
    if datasets:
        return _build_dataset(project, name, force)
    members = {member: _build_dataset(project, member, force) for member in project.mixture(name)}
    mixed = publish_mixture(project, name, ProgressBars(name))
    return Built(
        name, _location(mixed.file), mixed.is_new, mixed.mixture.warnings, datasets=members
    )


def _build_dataset(project: Project, name: str, force: bool) -> Built:
    with open_build(project, name, ProgressBars(name)) as stages:
        stages.episodes(force)
        stages.stats(force)
        stages.shards(force)
        published = stages.publish()
        exports = {kind: stages.export(kind, force) for kind in stages.context.config.exports}
    manifest = published.packed.manifest
    groups = [*run_checks(published.catalog, published.packed).values(), manifest.warnings]
    groups += [export.warnings for export in exports.values()]
    return Built(
        name,
        _location(published.manifest_file),
        published.is_new,
        list(dict.fromkeys(warning for group in groups for warning in group)),
        manifest.version,
        {kind: _location(export.folders["folder"]) for kind, export in exports.items()},
    )


def _location(place: Folder) -> Location:
    return place.path if isinstance(place, LocalFolder) else str(place)
