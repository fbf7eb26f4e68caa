"""Records when each version of a dataset was published, lists the versions, and keeps some."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from robodata_pipeline.config.project import Project
from robodata_pipeline.config.registries import EXPORTERS
from robodata_pipeline.core.errors import RobodataError, about, some_of
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.exports.versions import exports_of
from robodata_pipeline.format.manifest import EPISODES, MANIFEST, Manifest, json_bytes
from robodata_pipeline.pipeline.diff import compare_versions
from robodata_pipeline.pipeline.paths import project_output, project_soundness
from robodata_pipeline.publish.journal import ExportFiles, ExportUpdate, writing
from robodata_pipeline.publish.labels import add_label, read_labels, resolve_version
from robodata_pipeline.publish.output import VERSION, Output
from robodata_pipeline.publish.soundness import Soundness
from robodata_pipeline.storage.folder import Folder

# A version's bytes follow from its content alone, so its time is kept beside it.
HISTORY = ".robodata-history"


@dataclass(frozen=True)
class LogEntry:
    """What `robodata log` says of one stored version of a dataset."""

    version: str
    when: str  # in ISO 8601
    when_is_recorded: bool  # or else it is the time of the version's files
    current: bool
    episodes: int  # of both splits, as are the samples
    samples: int
    labels: list[str]
    changes: dict[str, Any] | None  # since the version before, if that can be told


def record_publication(output: Output, manifest: Manifest) -> None:
    """Writes a dataset version's history record: when it was published, and what it changed.

    It is called just before the version becomes the current one.
    """
    before = output.published()
    if before is None or before.version != manifest.version:
        # Both are read as stored: in memory, a manifest's settings may have tuples for lists.
        after = resolve_version(output, manifest.version)
        changes = _changes(output, before and output.installed(before.version), after)
        record = {"time": time.time(), "changes": changes}
        output.folder.write(f"{HISTORY}/{manifest.version}.json", json_bytes(record))


def read_log(output: Output) -> list[LogEntry]:
    """Lists a dataset's stored versions, newest first, each with its labels and what changed."""
    published, labels = output.published(), read_labels(output)
    versions = filter(VERSION.fullmatch, output.folder.children())
    manifests = filter(None, map(output.installed, versions))
    records = [(_record_of(output, manifest), manifest) for manifest in manifests]
    entries, before = [], None
    for record, manifest in sorted(records, key=lambda pair: pair[0]["time"]):
        is_recorded, moment = "changes" in record, datetime.fromtimestamp(record["time"], UTC)
        entries.append(
            LogEntry(
                version=manifest.version,
                when=moment.isoformat(timespec="seconds"),
                when_is_recorded=is_recorded,
                current=bool(published and published.version == manifest.version),
                episodes=manifest.episodes + manifest.validation.episodes,
                samples=manifest.samples + manifest.validation.samples,
                labels=[label for label in labels if labels[label] == manifest.version],
                changes=record["changes"] if is_recorded else _changes(output, before, manifest),
            )
        )
        before = manifest
    return entries[::-1]


def _record_of(output: Output, manifest: Manifest) -> dict[str, Any]:
    """Reads when a dataset version was published, or else gives the time of its files."""
    with suppress(FileNotFoundError, ValueError):
        return dict(json.loads(output.folder.read(f"{HISTORY}/{manifest.version}.json")))
    # Shards may be links to an older version's, and a later build may reword the manifest.
    stored = output.version_folder(manifest.version).files()
    return {"time": stored.get(EPISODES, stored[MANIFEST]).modified}


def _changes(output: Output, before: Manifest | None, after: Manifest) -> dict[str, Any] | None:
    """Counts the episodes and names the settings in which a version differs from the one before."""
    if before is not None:
        with suppress(RobodataError):  # a damaged version must not stop the next one
            found = compare_versions(output, before, after)
            return {
                "since": before.version,
                **{key: len(getattr(found, key)) for key in ("added", "removed", "changed")},
                "unknown": len(found.unknown),
                "settings": [*found.settings],
                "normalization_changed": found.normalization_changed,
            }
    return None


class Kept(NamedTuple):
    """A dataset version that has a label, with its folder and that of each export."""

    manifest: Manifest
    folder: Folder
    exports: dict[str, Folder | None]  # by kind; None for one that is no longer, or not yet, there


class _Store(NamedTuple):
    output: Output
    soundness: Soundness


def keep_version(
    project: Project, name: str, wanted: str | None, label: str, progress: Progress
) -> Kept:
    """Labels a dataset version, the current one by default, so that `gc` spares it and its exports.

    Exports that the next build would overwrite are saved in a folder of their own.
    """
    output = project_output(project, name)
    with about(name), output.lock(progress, "gc"):
        manifest = resolve_version(output, wanted)
        add_label(output, label, manifest)
        store = _Store(output, project_soundness(project, name))
        exports: dict[str, Folder | None] = {}
        for kind in manifest.export_info if manifest.covers_exports else EXPORTERS:
            splits = exports_of(output, manifest.version, kind).values()
            folders = [_lasting(files, manifest.version, store) for files in splits]
            if folders or manifest.covers_exports:
                exports[kind] = folders[0] if folders else None
    return Kept(manifest, output.version_folder(manifest.version), exports)


def _lasting(files: ExportFiles, version: str, store: _Store) -> Folder:
    """Returns a folder in which one version of an export is safe from later builds.

    If the export is not in such a folder yet, its files are linked or copied into a new one.
    """
    if files.folder.name == version:
        return files.folder
    copy = ExportFiles(files.root, f"{files.part}-versions/{version}")
    update = ExportUpdate(copy, files.keys(), store)
    with writing([update]):
        # Trainers write a LeRobot dataset's metadata and tables in place.
        update.keep(files, may_share=lambda name: not name.startswith(("meta/", "data/")))
        if update.lacking:
            raise RobodataError(
                f"the version is kept, but not {files.folder}, in which something has changed "
                f"{some_of(sorted(update.lacking), 3)}. Build it, and run this again."
            )
    copy.stamp(version)
    return copy.folder
