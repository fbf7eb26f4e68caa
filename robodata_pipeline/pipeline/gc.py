"""Finds and deletes what no dataset or mixture needs any more. Only our own files are touched."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from robodata_pipeline.config.names import SAFE_NAME
from robodata_pipeline.config.project import Project
from robodata_pipeline.config.registries import EXPORTERS
from robodata_pipeline.config.urls import SourceUrl
from robodata_pipeline.core.errors import about
from robodata_pipeline.core.hashing import KEY_LENGTH
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.exports.versions import Versions
from robodata_pipeline.format.digests import DIGESTS
from robodata_pipeline.format.manifest import CHECKSUMS, INDEX, MANIFEST
from robodata_pipeline.format.mixture import MIXTURE, Mixture
from robodata_pipeline.format.stretches import STRETCH_INDEX
from robodata_pipeline.ingest.cache import MIRRORED, TRANSFORMING_SINCE, Cache
from robodata_pipeline.pipeline.history import HISTORY
from robodata_pipeline.pipeline.paths import (
    cache_homes,
    project_cache,
    project_output,
    project_soundness,
)
from robodata_pipeline.publish.journal import JOURNAL, STAMP, split_parts
from robodata_pipeline.publish.labels import read_labels
from robodata_pipeline.publish.output import SCRATCH, VERSION, Output
from robodata_pipeline.sources.remote.mirror import unused_files
from robodata_pipeline.storage.atomic import PARTIAL
from robodata_pipeline.storage.folder import Folder, Stored
from robodata_pipeline.storage.local import LocalFolder
from robodata_pipeline.storage.patterns import paths_matching

_OF_A_VERSION = re.compile(
    r"(shard|val)(-\d+)+\.tar|(manifest|tasks|stats|stats-\w+)\.json|episodes\.jsonl"
    rf"|{re.escape(INDEX)}|{re.escape(CHECKSUMS)}|{re.escape(STRETCH_INDEX)}|{re.escape(DIGESTS)}"
)
_ENTRY = re.compile(rf"entries/[0-9a-f]{{2}}/[0-9a-f]{{{KEY_LENGTH}}}")
_COARSEST_FILE_TIME = 2  # seconds; some file systems round a file's time down


@dataclass(frozen=True)
class Garbage:
    """Files that `gc` offers to delete together, and the line that describes them to the user."""

    what: str
    folder: Folder
    files: dict[str, Stored]
    dataset: str | None = None  # whose lock covers it


def freed_by(garbage: Sequence[Garbage]) -> list[int]:
    """Returns how many bytes deleting each group of files would free, if deleted in this order.

    A file with several hard links counts only when its last link is deleted.
    """
    removed, sizes = Counter[int | None](), []
    for group in garbage:
        sizes.append(0)
        for stored in group.files.values():
            removed[stored.inode] += stored.links > 1
            if stored.links == 1 or removed[stored.inode] == stored.links:
                sizes[-1] += stored.size
    return sizes


def find_garbage(project: Project) -> list[Garbage]:
    """Lists the old dataset versions, leftovers and unused cache entries that may be deleted."""
    pinned = _pinned(project)
    names = filter(SAFE_NAME.fullmatch, project.entries)
    return [
        *(garbage for name in names for garbage in _of_dataset(project, name, pinned)),
        *_of_cache(project),
    ]


def left_alone(project: Project) -> list[Folder]:
    """Lists output folders that datasets.yaml no longer asks for, and that no mixture needs.

    They may still be in use.
    """
    known = {*project.entries, *project.mixtures, *(name for name, _ in _pinned(project))}
    others = (
        project.output / name
        for name in project.output.children()
        if name not in known and name.partition(".")[0] not in project.mixtures  # a kept one
    )
    exports = (
        project.output / name / part
        for name, config in project.sound_datasets().items()
        for kind in EXPORTERS.keys() - config.exports.keys()
        for part in split_parts(kind)
    )
    signs = {MANIFEST, MIXTURE, JOURNAL}
    return [folder for folder in (*others, *exports) if signs.intersection(folder.children())]


def delete_garbage(project: Project, shown: list[Garbage], progress: Progress) -> int:
    """Deletes the unused files that the user agreed to delete, and returns the bytes freed.

    Files that have come into use since they were shown to the user are spared.
    """
    freed, by_dataset = 0, defaultdict(list)
    for garbage in shown:
        by_dataset[garbage.dataset].append(garbage)
    for name, agreed in by_dataset.items():
        output = project_output(project, name) if name else None
        with output.lock(progress, "gc") if output else nullcontext():
            soundness = project_soundness(project, name) if name else None
            found = _of_dataset(project, name, _pinned(project)) if name else _of_cache(project)
            still, deleted = {garbage.what: garbage.files for garbage in found}, []
            for garbage in agreed:
                now = still.get(garbage.what, {})
                files = {file: now[file] for file in garbage.files if file in now}
                if soundness:  # deleting a hard link touches the file that other versions share
                    soundness.renew(garbage.folder, files)
                for file in sorted(files, key=_order_of_deleting):
                    if output:
                        output.check_lock(trusted_seconds=1)
                    garbage.folder.remove([file])
                deleted.append(replace(garbage, files=files))
            if soundness and output:
                soundness.keep_only(output.folder)
            freed += sum(freed_by(deleted))
    return freed


def _order_of_deleting(file: str) -> tuple[bool, bool, str]:
    """Returns a sort key that deletes a version's manifest first and an export's file list last.

    If deleting is interrupted, the rest then looks neither complete nor like another tool's files.
    """
    return not file.endswith((MANIFEST, STAMP)), file.endswith(JOURNAL), file


def _pinned(project: Project) -> set[tuple[str, str]]:
    """Returns the dataset versions that a pinned stats file or a published mixture still needs."""
    pinned = {(file.parent.parent.name, file.parent.name) for file in project.stats_files.values()}
    for child in project.output.children():
        if MIXTURE in (project.output / child).children():
            with about(f"cannot tell which versions the mixture {child} pins"):
                mixture = Mixture.load(project.output / child / MIXTURE)
            pinned |= {(member.name, member.version) for member in mixture.datasets}
    return pinned


def _of_dataset(project: Project, name: str, pinned: set[tuple[str, str]]) -> Iterator[Garbage]:
    """Yields a dataset's old published versions and unfinished builds' leftovers, for deletion."""
    output = project_output(project, name)
    with about(name):
        published, kept = output.published(), set(read_labels(output).values())
        spared = kept | {version for dataset, version in pinned if dataset == name}
        by_folder: dict[str, dict[str, Stored]] = defaultdict(dict)
        for file, stored in output.folder.files().items():
            top, _, rest = file.partition("/")
            if top == SCRATCH or file.endswith(PARTIAL):
                by_folder[SCRATCH][file] = stored
            elif VERSION.fullmatch(top) and _OF_A_VERSION.fullmatch(rest):
                by_folder[top][file] = stored
            elif top == HISTORY and VERSION.fullmatch(version := rest.removesuffix(".json")):
                by_folder[version][file] = stored
        yield from _of_exports(project, name, output, kept)
        scratch = LocalFolder(project_cache(project, name).scratch)
        if files := scratch.files():
            yield Garbage(f"{name}: cache files of an unfinished build", scratch, files, name)
        for top, files in sorted(by_folder.items()):
            if top == SCRATCH:
                yield Garbage(f"{name}: files of an unfinished build", output.folder, files, name)
            # Without a manifest to say which version is current, any may be.
            elif published and top != published.version and top not in spared:
                output.installed(top)  # refuses another tool's, or a newer release's
                yield Garbage(f"{name}: version {top}", output.folder, files, name)


def _of_exports(project: Project, name: str, output: Output, kept: set[str]) -> Iterator[Garbage]:
    """Yields the earlier versions of a dataset's exports, for deletion.

    It spares those named in `kept`, those that another tool changed, and those that a dataset reads
    as its source.
    """
    soundness, root = project_soundness(project, name), output.folder
    # An earlier release's exports name no version, so any may belong to a kept one of that release.
    keeps_unnamed = any(not m.covers_exports for m in filter(None, map(output.installed, kept)))
    sources = {
        folder
        for path in project.sources.values()
        for found in paths_matching(path)
        for folder in (found.resolve(), *found.resolve().parents)  # TFDS's lies two levels down
    }
    for versions in (Versions(root, part) for kind in EXPORTERS for part in split_parts(kind)):
        for export in versions.superseded():
            folder = export.folder
            if folder.name in kept or (keeps_unnamed and not export.version):
                continue
            if isinstance(folder, LocalFolder) and folder.path.resolve() in sources:
                continue
            ours = export.stored.keys() & {*export.records, JOURNAL, STAMP}
            if export.rewritten:  # the journal stays too, so that the version can be made again
                ours -= {*export.rewritten, JOURNAL}
            if ours and not export.added_data() and not soundness.changed(export):
                files = {f"{export.part}/{file}": export.stored[file] for file in ours}
                what = f"{name}: {versions.path.name} export {export.folder.name}"
                yield Garbage(what, root, files, name)


class _CacheFolder(LocalFolder):
    """The cache's folder, from which entries can be deleted while other builds run."""

    def remove(self, names: Iterable[str]) -> None:
        """Deletes files from the cache, but not the folders that hold cache entries.

        Another build may be writing into those folders.
        """
        for name in names:
            if _ENTRY.fullmatch(name):
                (self.path / name).unlink(missing_ok=True)
            else:
                super().remove([name])


def _of_cache(project: Project) -> Iterator[Garbage]:
    """Yields the cache entries and fetched files that no dataset of any project uses."""
    cache, ours = _CacheFolder(project.cache), cache_homes(project)
    # Listed first: a build records its entries as in use before it makes them, so none that is
    # made from here on can be taken for unused.
    listed = cache.files()
    in_use, removed, spared_from = set(), [], math.inf
    urls = [config.url for config in project.sound_datasets().values()]
    for home in project.cache.glob("datasets/*/*/"):
        if home.parent == ours and home.name not in project.entries:
            removed.append(f"{home.relative_to(project.cache)}/")
        else:
            dataset = Cache(project.cache, home)
            spared_from = min(spared_from, dataset.get(TRANSFORMING_SINCE) or math.inf)
            in_use |= set(dataset.in_use())
            if mirrored := dataset.get(MIRRORED):
                urls.append(SourceUrl(**mirrored))
    files = {
        file: stored
        for file, stored in listed.items()
        if file.startswith(tuple(removed))
        or (
            _ENTRY.fullmatch(file)
            and file[-KEY_LENGTH:] not in in_use
            and stored.modified < spared_from - _COARSEST_FILE_TIME
        )
    }
    if files:
        yield Garbage("cache: entries that no dataset uses", cache, files)
    if files := unused_files(project.cache, filter(None, urls)):
        yield Garbage("cache: fetched files that no dataset uses", cache, files)
