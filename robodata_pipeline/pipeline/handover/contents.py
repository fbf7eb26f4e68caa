"""Chooses the files of a dataset that is handed over, and adds its card and its checksums."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any

from robodata_pipeline.config.project import Project
from robodata_pipeline.config.registries import EXPORTERS
from robodata_pipeline.core.errors import RobodataError, about
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.exports.lerobot.renaming import with_usual_names
from robodata_pipeline.exports.versions import exports_of
from robodata_pipeline.format.manifest import EPISODES, MANIFEST, FileInfo, Manifest, json_bytes
from robodata_pipeline.pipeline.build import open_build
from robodata_pipeline.pipeline.handover.card import write_card
from robodata_pipeline.pipeline.handover.checksums import CARD, SUMS, Checksums, subject_of
from robodata_pipeline.pipeline.paths import project_output
from robodata_pipeline.publish.copies import Copy, copies_of
from robodata_pipeline.publish.journal import STAMP
from robodata_pipeline.publish.labels import resolve_version
from robodata_pipeline.publish.output import Output

LEROBOT, SHARDS = "lerobot", "shards"


@dataclass(frozen=True)
class Handover:
    """All the files of one dataset version, under the names that its recipient will see."""

    manifest: Manifest
    files: dict[str, Copy]
    lerobot_version: str | None  # such as "v3.0"; None for other formats

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files.values())


def build_for_handover(
    project: Project, name: str, format: str, progress: Progress
) -> tuple[str, list[str]]:
    """Builds a dataset as an export or as shards, and returns the version's name and the warnings.

    If datasets.yaml does not ask for that export, it is made with the default settings. That
    version is stored but does not become current, as it does not match datasets.yaml.
    """
    config = project.dataset(name)
    if format == SHARDS and not config.shards:
        raise RobodataError(f"{name}: it has no shards. Set `shards: true` or `shards: video`.")
    if adds_export := format != SHARDS and format not in config.exports:
        exports = {format: EXPORTERS[format].model_validate({})}
        config = config.model_copy(update={"exports": exports})
        progress.note(
            f"its entry has no `{format}` export, so one is made with the default settings"
        )
    with open_build(replace(project, entries={name: config}), name, progress) as build:
        warnings = build.export(format).warnings if adds_export else []
        manifest = build.shards().manifest
        if not adds_export:
            build.publish()
            warnings = [line for kind in config.exports for line in build.export(kind).warnings]
    return manifest.version, [*manifest.warnings, *warnings]


def gather(
    project: Project, name: str, version: str, format: str, repository: str | None
) -> Handover:
    """Collects the files to deliver for one dataset version, as LeRobot, as RLDS or as shards.

    `version` may be a label. `repository` is the Hub's "owner/name" if the files are to go there.
    """
    with about(name):
        output = project_output(project, name)
        manifest = resolve_version(output, version)
        stored = copies_of(output.files_of(manifest.version, manifest))
        episodes = [json.loads(line) for line in stored[EPISODES].read().splitlines()]
        if format != SHARDS:
            files = _exported_files(output, manifest, format, repository or f"local/{name}")
        elif manifest.shards:
            files = stored | _without_paths(manifest, episodes)
        else:
            raise RobodataError(f"version {manifest.version} has no shards. Leave out --format.")
        first = EXPORTERS[format].opened_first if format != SHARDS else ""
        opened = (file for path, file in files.items() if re.fullmatch(first, path))
        info: dict[str, Any] = next((json.loads(file.read()) for file in opened), {})
    sha256 = {path: file.sha256 for path, file in files.items()}
    added = {
        SUMS: Copy.of_bytes(Checksums(subject_of(manifest), sha256).to_bytes()),
        CARD: Copy.of_bytes(write_card(manifest, episodes, format, info, repository)),
    }
    return Handover(manifest, added | files, info.get("codebase_version"))


def _without_paths(manifest: Manifest, episodes: list[dict[str, Any]]) -> dict[str, Copy]:
    """Returns copies of manifest.json and episodes.jsonl that reveal no local file paths.

    They omit the manifest's warnings and remarks, and each episode's list of source files.
    """
    records = ({key: episode[key] for key in episode if key != "files"} for episode in episodes)
    listing = Copy.of_bytes("".join(f"{json.dumps(record)}\n" for record in records).encode())
    infos = manifest.file_info | {EPISODES: FileInfo(size=listing.size, sha256=listing.sha256)}
    public = manifest.without_notes().model_copy(update={"file_info": infos})
    return {EPISODES: listing, MANIFEST: Copy.of_bytes(public.to_bytes())}


def _exported_files(output: Output, manifest: Manifest, kind: str, repo_id: str) -> dict[str, Copy]:
    """Lists the files of a dataset version's LeRobot or RLDS export, by their usual names.

    LeRobot's validation episodes go into a subfolder, which trainers do not read.
    """
    splits = exports_of(output, manifest.version, kind)
    if len(splits) < EXPORTERS[kind].folders_for(manifest.validation.episodes):
        spelt = "LeRobot" if kind == LEROBOT else "RLDS"
        raise RobodataError(
            f"version {manifest.version} has no {spelt} export. Use --format shards, or leave out "
            "--version to export the episodes as they are now."
        )
    files = {STAMP: Copy.of_bytes(json_bytes({"name": manifest.name, "version": manifest.version}))}
    for split, export in splits.items():
        prefix = "" if split == "train" else f"{split}/"
        named = with_usual_names(export, repo_id) if kind == LEROBOT else copies_of(export)
        files |= {prefix + path: file for path, file in named.items()}
    return files
