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
from robodata_pipeline.publish.soundness import Soundness
from robodata_pipeline.shards.contents import draft_manifest, side_files
from robodata_pipeline.shards.keeping import Kept, keep_shards
from robodata_pipeline.shards.packing import write_files
from robodata_pipeline.shards.plan import ShardPlan, plan_shards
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
    kept: int  # shards that the version before gave
    damage: dict[str, str]  # by replaced file, what was wrong with it
    is_repair: bool

    def damage_lines(self) -> list[str]:
        return [f"{name} was replaced: it {fault}" for name, fault in self.damage.items()]


def draft_version(
    context: Context, catalog: Catalog, stats: Statistics, warnings: Sequence[str] = ()
) -> tuple[Manifest, dict[str, bytes], ShardPlan]:
    """The manifest without its checksums, the files that take no packing, and the plan."""
    plan = plan_shards(context.name, context.config, catalog, stats.normalization)
    draft, files = (
        draft_manifest(context, catalog, stats, plan, warnings),
        side_files(catalog, stats),
    )
    described = hashlib.sha256(
        b"".join([draft.without_notes().to_bytes(), *files.values()])
    ).hexdigest()
    version = key_of(SHARDS_VERSION, catalog.key, described)[:VERSION_LENGTH]
    return draft.model_copy(update={"version": version}), files, plan


def pack_shards(
    context: Context, catalog: Catalog, stats: Statistics, warnings: Sequence[str], force: bool
) -> Packed:
    """`warnings` go into the manifest beside those of the earlier stages."""
    output = context.output
    draft, files, plan = draft_version(context, catalog, stats, warnings)
    version, shards = draft.version, draft.shards + draft.validation.shards
    names = [*shards, INDEX, CHECKSUMS, *files]
    for warning in output.check_room_for([*names, MANIFEST]):
        context.progress.note(warning)

    folder, manifest = output.version_folder(version), output.installed(version)
    if MANIFEST in output.marked_damaged(version):
        manifest = None
    soundness, checked, damage = Soundness(output, context.cache), set[str](), {}
    if manifest:
        checked = _to_check(soundness, manifest)
        damage = soundness.damage(manifest, sorted(checked), context.workers, context.progress)
    lacking = set(damage if manifest and not force else names)
    is_repair, kept = bool(damage), Kept({}, {}, {})
    if manifest is None or lacking:
        staging = output.staging(version)
        destination = Destination(staging, output.scratch, may_keep=manifest is None and not force)
        if manifest is None and not force:
            kept = keep_shards(context, draft, staging)
            lacking, damage = lacking - kept.infos.keys(), kept.damage
        written = write_files(context, catalog, plan, lacking, destination, kept.listings)
        written |= kept.infos
        for name in lacking.intersection(files):
            written[name] = destination.put(name, [files[name]])
            staging.fsync(name)
        manifest = manifest or _complete(draft, plan, {name: written[name] for name in names})
        _check_same(folder, manifest, written)
        staging.write(MANIFEST, manifest.to_bytes())
        output.install(version)
        output.mark_damaged(version, [])
    files_of = {"shard_info": manifest.shard_info, "file_info": manifest.file_info}
    if (reworded := draft.model_copy(update=files_of)).to_bytes() != manifest.to_bytes():
        manifest = reworded
        output.check_lock()
        folder.write(MANIFEST, manifest.to_bytes())
    soundness.record(manifest, checked | lacking | kept.infos.keys())
    count = len(lacking.intersection(shards))
    return Packed(manifest, folder, count, len(kept.infos), damage, is_repair)


def _complete(draft: Manifest, plan: ShardPlan, written: dict[str, FileInfo]) -> Manifest:
    shard_info = {
        shard.name: ShardInfo(samples=shard.samples, **written.pop(shard.name).model_dump())
        for shard in plan.shards()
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


def _to_check(soundness: Soundness, manifest: Manifest) -> set[str]:
    """A new machine should not have to download a version that needs no work."""
    is_local = isinstance(soundness.output.folder, LocalFolder)
    return set(manifest.all_files if is_local else soundness.known(manifest))
