"""Chooses the files of a dataset that is handed over, and adds its card and its checksums."""

import json
from dataclasses import dataclass, replace
from typing import Any

from robodata_pipeline.config.project import Project
from robodata_pipeline.core.errors import RobodataError, about
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.exports.lerobot import LeRobotExporter
from robodata_pipeline.exports.lerobot.renaming import with_usual_names
from robodata_pipeline.exports.versions import INFO, exports_of
from robodata_pipeline.format.manifest import EPISODES, MANIFEST, FileInfo, Manifest, json_bytes
from robodata_pipeline.pipeline.build import open_build
from robodata_pipeline.pipeline.handover.card import write_card
from robodata_pipeline.pipeline.handover.checksums import CARD, SUMS, Checksums, subject_of
from robodata_pipeline.pipeline.paths import project_output
from robodata_pipeline.publish.copies import Copy, copies_of
from robodata_pipeline.publish.journal import STAMP
from robodata_pipeline.publish.labels import resolve_version
from robodata_pipeline.publish.output import Output

LEROBOT = "lerobot"


@dataclass(frozen=True)
class Handover:
    """All the files of one dataset version, under the names that its recipient will see."""

    manifest: Manifest
    files: dict[str, Copy]
    lerobot_version: str | None  # such as "v3.0"; None for shards

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files.values())


def build_for_handover(
    project: Project, name: str, format: str, progress: Progress
) -> tuple[str, list[str]]:
    """Builds a dataset as LeRobot or as shards, and returns the version's name and the warnings.

    If LeRobot is wanted but datasets.yaml asks for no such export, one is made with the default
    settings. That version is stored but does not become current, as it does not match
    datasets.yaml.
    """
    config = project.dataset(name)
    if format != LEROBOT and not config.shards:
        raise RobodataError(f"{name}: it has no shards. Set `shards: true` or `shards: video`.")
    if adds_export := format == LEROBOT and LEROBOT not in config.exports:
        exports = {LEROBOT: LeRobotExporter.model_validate({})}
        config = config.model_copy(update={"exports": exports})
        progress.note("its entry has no `lerobot` export, so one is made with the default settings")
    with open_build(replace(project, entries={name: config}), name, progress) as build:
        warnings = build.export(LEROBOT).warnings if adds_export else []
        manifest = build.shards().manifest
        if not adds_export:
            build.publish()
            warnings = [line for kind in config.exports for line in build.export(kind).warnings]
    return manifest.version, [*manifest.warnings, *warnings]


def gather(
    project: Project, name: str, version: str, format: str, repository: str | None
) -> Handover:
    """Collects the files to deliver for one dataset version, in LeRobot format or as shards.

    `version` may be a label. `repository` is the Hub's "owner/name" if the files are to go there.
    """
    with about(name):
        output = project_output(project, name)
        manifest = resolve_version(output, version)
        stored = copies_of(output.files_of(manifest.version, manifest))
        episodes = [json.loads(line) for line in stored[EPISODES].read().splitlines()]
        if format == LEROBOT:
            files = _lerobot_files(output, manifest, repository or f"local/{name}")
            info = json.loads(files[INFO].read())
        elif manifest.shards:
            files, info = stored | _without_paths(manifest, episodes), None
        else:
            raise RobodataError(f"version {manifest.version} has no shards. Leave out --format.")
    sha256 = {path: file.sha256 for path, file in files.items()}
    added = {
        SUMS: Copy.of_bytes(Checksums(subject_of(manifest), sha256).to_bytes()),
        CARD: Copy.of_bytes(write_card(manifest, episodes, info, repository)),
    }
    return Handover(manifest, added | files, info["codebase_version"] if info else None)


def _without_paths(manifest: Manifest, episodes: list[dict[str, Any]]) -> dict[str, Copy]:
    """Returns copies of manifest.json and episodes.jsonl that reveal no local file paths.

    They omit the manifest's warnings and remarks, and each episode's list of source files.
    """
    records = ({key: episode[key] for key in episode if key != "files"} for episode in episodes)
    listing = Copy.of_bytes("".join(f"{json.dumps(record)}\n" for record in records).encode())
    infos = manifest.file_info | {EPISODES: FileInfo(size=listing.size, sha256=listing.sha256)}
    public = manifest.without_notes().model_copy(update={"file_info": infos})
    return {EPISODES: listing, MANIFEST: Copy.of_bytes(public.to_bytes())}


def _lerobot_files(output: Output, manifest: Manifest, repo_id: str) -> dict[str, Copy]:
    """Lists the files of a dataset version's LeRobot export, with validation in a subfolder.

    Trainers read only the top-level data/ and videos/, so they do not train on validation episodes.
    """
    splits = exports_of(output, manifest.version, LEROBOT)
    if len(splits) < (2 if manifest.validation.episodes else 1):
        raise RobodataError(
            f"version {manifest.version} has no LeRobot export. Use --format shards, or leave out "
            "--version to export the episodes as they are now."
        )
    files = {STAMP: Copy.of_bytes(json_bytes({"name": manifest.name, "version": manifest.version}))}
    for split, export in splits.items():
        prefix = "" if split == "train" else f"{split}/"
        files |= {prefix + path: file for path, file in with_usual_names(export, repo_id).items()}
    return files
