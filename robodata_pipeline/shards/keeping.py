"""Takes over the shards that the current version has already, instead of writing them again."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from robodata_pipeline.format.manifest import (
    CHECKSUM_TYPE,
    CHECKSUMS,
    INDEX,
    INDEX_TYPE,
    FileInfo,
    Manifest,
)
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.publish.soundness import Soundness
from robodata_pipeline.shards.writer import Listing, by_shard
from robodata_pipeline.storage.folder import Folder

COPIES_AT_ONCE = 8  # an object store takes a while over each


class Kept(NamedTuple):
    infos: dict[str, FileInfo]  # by their names in the new version
    listings: dict[str, Listing]
    damage: dict[str, str]  # of the current version's files that were passed over


def keep_shards(context: Context, draft: Manifest, staging: Folder) -> Kept:
    output, kept = context.output, Kept({}, {}, {})
    published = output.published()
    current = published and output.installed(published.version)
    if not current or current.version == draft.version or not _is_as_published(current, published):
        return kept
    by_key = dict(zip(current.shard_keys, current.shard_info, strict=False))
    names = zip(draft.shards + draft.validation.shards, draft.shard_keys, strict=True)
    sources = {name: by_key[key] for name, key in names if key in by_key}
    if not sources:
        return kept

    used = [INDEX, CHECKSUMS, *sources.values()]
    found = Soundness(output, context.cache).damage(
        current, used, context.workers, context.progress
    )
    kept.damage.update({f"{current.version}/{name}": found[name] for name in used if name in found})
    if INDEX in found or CHECKSUMS in found:
        return kept
    sources = {name: source for name, source in sources.items() if source not in found}

    folder = output.version_folder(current.version)
    sizes = by_shard(current, folder.read(INDEX), INDEX_TYPE)
    checksums = by_shard(current, folder.read(CHECKSUMS), CHECKSUM_TYPE)
    with ThreadPoolExecutor(COPIES_AT_ONCE) as threads:
        list(threads.map(lambda name: staging.copy_in(name, folder, sources[name]), sources))
    for name, source in sources.items():
        info = current.shard_info[source]
        kept.infos[name] = FileInfo(size=info.size, sha256=info.sha256)
        kept.listings[name] = Listing(sizes[source], checksums[source])
    return kept


def _is_as_published(current: Manifest, published: Manifest | None) -> bool:
    """The two copies of a manifest vouch for each other."""
    return published is not None and (
        (current.shard_keys, [*current.shard_info.values()])
        == (published.shard_keys, [*published.shard_info.values()])
    )
