"""Finds out what is out of date, for `robodata status`, the sensor and the schedules.

It takes no lock, hashes no large file and decodes at most a few frames, for an estimate.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, Self

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.config.project import Project
from robodata_pipeline.core.errors import RobodataError, about, some_of
from robodata_pipeline.exports.versions import export_folders
from robodata_pipeline.format.manifest import MANIFEST, Manifest
from robodata_pipeline.pipeline.mixtures import draft_mixture, published_mixture
from robodata_pipeline.pipeline.paths import project_output
from robodata_pipeline.pipeline.tree_fingerprint import (
    TreeFingerprint,
    fingerprint_tree,
    is_recorded,
    record_built,
)
from robodata_pipeline.publish.output import Output

if TYPE_CHECKING:
    from robodata_pipeline.pipeline.estimate import Work

STATE_WORDS = {"current": "up to date", "stale": "out of date", "broken": "cannot be built"}


@dataclass(frozen=True)
class Overview:
    """A published dataset version's episode count, hours, fps, vector widths and cameras.

    The totals include both the training and the validation split.
    """

    episodes: int
    hours: float | None
    fps: float | None
    state_dim: int
    action_dim: int
    cameras: list[str]

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        fps = manifest.fps if isinstance(manifest.fps, int | float) else None
        seconds, samples = manifest.total_seconds, manifest.samples + manifest.validation.samples
        every_step = all(cut.samples == cut.steps for cut in manifest.curation.removed)
        if seconds is None and fps and samples and every_step:  # an earlier release's
            seconds = samples / fps
        episodes, hours = (
            manifest.episodes + manifest.validation.episodes,
            seconds and seconds / 3600,
        )
        cameras = [camera for camera in manifest.cameras if camera]
        return cls(episodes, hours, fps, manifest.state_dim, manifest.action_dim, cameras)


@dataclass(frozen=True)
class Status:
    """Whether a published dataset or mixture is up to date, and if not, why."""

    name: str
    state: Literal["current", "stale", "broken"]
    reasons: list[str] = field(default_factory=list)
    version: str | None = None  # the published one
    folder: str | None = None
    overview: Overview | None = None
    work: "Work | None" = None
    advice: str | None = None


def _repacking_advice(name: str, config: DatasetConfig, published: Manifest) -> str | None:
    """Suggests the settings that keep one new episode from rewriting all of a dataset's shards.

    Returns None if they are set already, or if there are not several shards.
    """
    is_automatic = config.schedule or config.watch
    if not is_automatic or len(published.shards) < 2 or config.shards == "video":
        return None
    remedies = [] if config.shuffle == "groups" else ["set `shuffle: groups`"]
    settings = config.normalization
    if settings.method != "none" and not settings.pinned_file:
        remedies.append(f"run `robodata pin {name}`")
    if not remedies:
        return None
    remedy = " and ".join(remedies)
    return f"one new episode rewrites every shard. To write only what changed, {remedy}"


def dataset_status(
    project: Project, name: str, tree: TreeFingerprint | None = None, *, estimate: bool = False
) -> Status:
    status = Status(name, "stale", ["it was never built, or its output is gone"])
    try:
        with about(name):
            config, output = project.dataset(name), project_output(project, name)
            published, tree = output.published(), tree or fingerprint_tree(config)
            if published:
                version = published.version
                faults = list(_output_faults(output, config, version))
                folder, overview = str(output.version_folder(version)), Overview.of(published)
                advice = _repacking_advice(name, config, published) if estimate else None
                status = Status(name, "stale", faults, version, folder, overview, advice=advice)
                if not faults and is_recorded(project, name, tree, version):
                    return replace(status, state="current")
        # This loads the whole build, which would add half to the time of the quick answer above.
        from robodata_pipeline.pipeline.changes import pending_changes

        reasons, work = pending_changes(project, name, published, status.reasons, estimate)
    except RobodataError as error:
        reason = str(error).removeprefix(f"{name}: ")
        return replace(status, state="broken", reasons=[reason], advice=None)
    if published and not reasons:
        with suppress(OSError):  # the record only makes the next status quicker
            record_built(project, name, tree, published.version)
    return replace(status, state="stale" if reasons else "current", reasons=reasons, work=work)


def _output_faults(output: Output, config: DatasetConfig, version: str) -> Iterator[str]:
    """Yields the evidently missing or damaged files of a published dataset and its exports."""
    manifest = output.installed(version)
    files = output.files_of(version, manifest)
    if manifest is None or MANIFEST in files.marked:
        yield f"{version}/{MANIFEST} is missing or damaged"
    elif faults := files.faults():
        yield some_of([f"{name} {fault}" for name, fault in faults.items()], 3)
    for kind in config.exports:
        splits = export_folders(output.folder, kind)
        expected = config.exports[kind].folders_for(manifest.validation.episodes if manifest else 0)
        if len(splits) < expected or not all(
            files.is_whole() for split in splits for files in split
        ):
            yield f"the {kind} export is incomplete, or something else has changed it"


def mixture_status(project: Project, name: str) -> Status:
    """Says whether a published mixture has its datasets' current weights and published versions.

    Whether those datasets are themselves up to date counts only if their versions do not fit
    together, since their next ones may.
    """
    folder = project.output / name
    try:
        with about(name):
            weights, published = project.mixture(name), published_mixture(folder)
            if unbuilt := [
                member for member in weights if not project_output(project, member).published()
            ]:
                return Status(name, "stale", [f"{some_of(unbuilt)} must be built first"])
            draft = draft_mixture(project, name)
    except RobodataError as error:
        members = (dataset_status(project, member) for member in project.members_of(name))
        if stale := [member.name for member in members if member.state == "stale"]:
            return Status(name, "stale", [f"{some_of(stale)} must be built first"])
        return Status(name, "broken", [str(error).removeprefix(f"{name}: ")])
    if published == draft:
        return Status(name, "current", folder=str(folder))
    reason = "its settings or its datasets' versions changed" if published else "it was never built"
    return Status(name, "stale", [reason], folder=str(folder) if published else None)
