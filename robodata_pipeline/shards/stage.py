"""The `wds_shards` stage: a complete version, not yet published."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.versions import SHARDS_VERSION
from robodata_pipeline.format.manifest import (
    CHECKSUMS,
    INDEX,
    MANIFEST,
    FileInfo,
    Manifest,
    ShardInfo,
)
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.publish.integrity import evident_damage, wrong_checksums
from robodata_pipeline.shards.contents import draft_manifest, side_files
from robodata_pipeline.shards.packing import write_files
from robodata_pipeline.shards.plan import shards_of
from robodata_pipeline.shards.writer import Destination
from robodata_pipeline.stats.stage import Statistics
from robodata_pipeline.storage.folder import Folder
from robodata_pipeline.storage.local import LocalFolder

VERSION_LENGTH = 16


@dataclass(frozen=True)
class Packed:
    manifest: Manifest
    folder: Folder
    written: int  # shards; the others were there already
    damage: dict[str, str]  # by repaired file, what was wrong with it

    def damage_lines(self) -> list[str]:
        return [f"{name} was replaced: it {fault}" for name, fault in self.damage.items()]


def draft_version(
    context: Context, catalog: Catalog, stats: Statistics, warnings: Sequence[str] = ()
) -> tuple[Manifest, dict[str, bytes]]:
    """The manifest without its checksums, and the files that can be made without packing."""
    draft, files = draft_manifest(context, catalog, stats, warnings), side_files(catalog, stats)
    described = hashlib.sha256(
        b"".join([draft.without_notes().to_bytes(), *files.values()])
    ).hexdigest()
    version = key_of(SHARDS_VERSION, catalog.key, described)[:VERSION_LENGTH]
    return draft.model_copy(update={"version": version}), files


def pack_shards(
    context: Context, catalog: Catalog, stats: Statistics, warnings: Sequence[str], force: bool
) -> Packed:
    """`warnings` go into the manifest beside those of the earlier stages."""
    output = context.output
    draft, files = draft_version(context, catalog, stats, warnings)
    version, shards = draft.version, draft.shards + draft.validation.shards
    names = [*shards, INDEX, CHECKSUMS, *files]
    for warning in output.check_room_for([*names, MANIFEST]):
        context.progress.note(warning)

    folder, manifest = output.version_folder(version), output.installed(version)
    if MANIFEST in output.marked_damaged(version):
        manifest = None
    damage = _find_damage(context, manifest) if manifest else {}
    lacking = set(damage if manifest and not force else names)
    if manifest is None or lacking:
        staging = output.staging(version)
        destination = Destination(staging, output.scratch, may_keep=manifest is None and not force)
        written = write_files(context, catalog, draft, lacking, destination)
        for name in lacking.intersection(files):
            written[name] = destination.put(name, [files[name]])
            staging.fsync(name)
        manifest = manifest or _complete(draft, {name: written[name] for name in names})
        _check_same(folder, manifest, written)
        staging.write(MANIFEST, manifest.to_bytes())
        output.install(version)
        output.mark_damaged(version, [])
    files_of = {"shard_info": manifest.shard_info, "file_info": manifest.file_info}
    if (reworded := draft.model_copy(update=files_of)).to_bytes() != manifest.to_bytes():
        manifest = reworded
        output.check_lock()
        folder.write(MANIFEST, manifest.to_bytes())
    _record_sound(context, manifest)
    return Packed(manifest, folder, len(lacking.intersection(shards)), damage)


def _complete(draft: Manifest, written: dict[str, FileInfo]) -> Manifest:
    shard_info = {
        shard.name: ShardInfo(samples=shard.samples, **written.pop(shard.name).model_dump())
        for shard in shards_of(draft, seed=None)
    }
    return draft.model_copy(update={"shard_info": shard_info, "file_info": written})


def _check_same(folder: Folder, manifest: Manifest, written: dict[str, FileInfo]) -> None:
    recorded = manifest.all_files
    for name, info in written.items():
        if name not in recorded or recorded[name].sha256 != info.sha256:
            raise RobodataError(
                f"{folder / name} came out unlike what its manifest records, so it is not "
                f"repaired. Delete {folder / MANIFEST} and build again."
            )


def _find_damage(context: Context, manifest: Manifest) -> dict[str, str]:
    """Hashes only the files that were touched since a build last knew them to be sound."""
    folder = context.output.version_folder(manifest.version)
    stored = folder.files()
    damage = evident_damage(context.output, manifest, stored)
    sound = (context.cache.get("sound") or {}).get(manifest.version)
    if sound is None and not isinstance(folder, LocalFolder):
        return damage  # a new machine should not have to download all
    touched = [
        name
        for name in manifest.all_files
        if name not in damage and (sound or {}).get(name) != stored[name].modified
    ]
    return damage | wrong_checksums(
        folder, manifest.all_files, touched, context.workers, context.progress
    )


def _record_sound(context: Context, manifest: Manifest) -> None:
    stored = context.output.version_folder(manifest.version).files()
    times = {name: stored[name].modified for name in manifest.all_files if name in stored}
    context.cache.put("sound", {manifest.version: times})
