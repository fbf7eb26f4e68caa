"""Runs the `wds_shards` stage, which completes a version but does not yet publish it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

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
from robodata_pipeline.format.stretches import STRETCH_INDEX
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.publish.files import FileSet
from robodata_pipeline.publish.output import VERSION_LENGTH, Output, file_keys
from robodata_pipeline.publish.update import Destination, Update
from robodata_pipeline.shards.contents import SideFiles, draft_manifest, side_files
from robodata_pipeline.shards.packing import write_files
from robodata_pipeline.shards.plan import ShardPlan, plan_shards
from robodata_pipeline.shards.stretches import write_video_files
from robodata_pipeline.stats.stage import Statistics
from robodata_pipeline.storage.folder import Folder

ExportInfo = dict[str, dict[str, object]]  # what the manifest says of each kind of export


@dataclass(frozen=True)
class Packed:
    """A fully written dataset version, with how many of its shards were written and reused."""

    manifest: Manifest
    folder: Folder
    written: int  # shards; the others were there already
    kept: int  # shards that the version before gave
    damage: dict[str, str]  # by replaced file, what was wrong with it
    is_repair: bool

    def damage_lines(self) -> list[str]:
        return [f"{name} was replaced: it {fault}" for name, fault in self.damage.items()]


def draft_version(
    context: Context,
    catalog: Catalog,
    stats: Statistics,
    exports: ExportInfo,
    warnings: Sequence[str] = (),
) -> tuple[Manifest, SideFiles, ShardPlan]:
    """Returns a new dataset version's draft manifest, metadata files and plan of shards.

    The manifest has no checksums yet. The files are given as their content by name.
    """
    plan = plan_shards(context.name, context.config, catalog, stats.normalization)
    draft = draft_manifest(context, catalog, stats, plan, warnings)
    draft = draft.model_copy(update={"export_info": exports})
    files = side_files(context.config, catalog, stats)
    described = hashlib.sha256(draft.without_notes().to_bytes())
    for piece in chain(*files.values()):
        described.update(piece)
    version = key_of(SHARDS_VERSION, catalog.key, described.hexdigest())[:VERSION_LENGTH]
    return draft.model_copy(update={"version": version}), files, plan


def pack_shards(
    context: Context,
    catalog: Catalog,
    stats: Statistics,
    exports: ExportInfo,
    warnings: Sequence[str],
    force: bool,
) -> Packed:
    """Packs a dataset's episodes into shards, and writes only the shards that do not exist yet.

    `warnings` go into the manifest beside those of the earlier stages.
    """
    output = context.output
    draft, contents, plan = draft_version(context, catalog, stats, exports, warnings)
    version, shards = draft.version, draft.all_shards
    indexes = [STRETCH_INDEX] if draft.has_video_shards else [INDEX, CHECKSUMS]
    wanted = file_keys(draft, [*shards, *indexes, *contents])
    for warning in output.check_room_for([*wanted, MANIFEST]):
        context.progress.note(warning)

    manifest = output.installed(version)
    files = output.files_of(version, manifest)
    if MANIFEST in files.marked:
        manifest, files.records = None, {}
    is_new = manifest is None and not force
    destination = Destination(output.staging(version), output.scratch, may_keep=is_new)
    update = Update(files, wanted, destination, context.soundness, force)
    is_repair = bool(update.damage)
    donor = None if force or not update.lacking else _donor(output, update, indexes)
    kept = update.keep(output.files_of(donor.version, donor)) if donor and is_new else {}
    if manifest is None or update.lacking:
        write = write_video_files if draft.has_video_shards else write_files
        write(context, catalog, plan, update, donor, kept)
        for name in update.lacking.intersection(contents):
            update.add(name, destination.put(name, contents[name]))
        manifest = manifest or _with_checksums(draft, plan, update)
        _check_same(files, manifest)
        destination.folder.write(MANIFEST, manifest.to_bytes())
        output.install(version)
    update.commit()

    infos = {"shard_info": manifest.shard_info, "file_info": manifest.file_info}
    if (reworded := draft.model_copy(update=infos)).to_bytes() != manifest.to_bytes():
        manifest = reworded
        output.check_lock()
        files.folder.write(MANIFEST, manifest.to_bytes())
    written = len(update.lacking.intersection(shards))
    return Packed(manifest, files.folder, written, len(kept), update.damage, is_repair)


def _donor(output: Output, update: Update, indexes: Sequence[str]) -> Manifest | None:
    """Returns the published version's manifest, if its shards and videos can be reused."""
    published = output.published()
    current = published and output.installed(published.version)
    if not published or not current or not current.file_info.keys() >= set(indexes):
        return None
    # The two copies of a manifest vouch for each other.
    if current.shard_keys != published.shard_keys or (
        [*current.shard_info.values()] != [*published.shard_info.values()]
    ):
        return None
    files = output.files_of(current.version, current)
    return None if update.damaged_in(files, indexes) else current


def _with_checksums(draft: Manifest, plan: ShardPlan, update: Update) -> Manifest:
    """Returns a dataset's manifest with the size and SHA-256 of each shard and other file."""
    records = {name: update.files.records[name] for name in update.wanted}
    infos = {name: FileInfo(size=made.size, sha256=made.sha256) for name, made in records.items()}
    shard_info = {
        shard.name: ShardInfo(samples=shard.samples, **infos.pop(shard.name).model_dump())
        for shard in plan.shards()
    }
    return draft.model_copy(update={"shard_info": shard_info, "file_info": infos})


def _check_same(files: FileSet, manifest: Manifest) -> None:
    """Raises if a repaired shard or other file has another checksum than manifest.json records."""
    recorded = manifest.all_files
    for name, record in files.records.items():
        if name not in recorded or recorded[name].sha256 != record.sha256:
            raise RobodataError(
                f"{files.folder / name} came out unlike what its manifest records, so it is not "
                f"repaired. Delete {files.folder / MANIFEST} and build again."
            )
