"""Checks a published version against its manifest, and on request against its source."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.config.project import Project
from robodata_pipeline.config.registries import FORMATS, USER_FORMAT
from robodata_pipeline.core.errors import RobodataError, about, some_of
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.core.ranges import count_in
from robodata_pipeline.core.source import handle_of
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.exports.versions import export_folders
from robodata_pipeline.format.manifest import (
    ACTION,
    EPISODES,
    INDEX,
    MANIFEST,
    STATE,
    ActionForm,
    Manifest,
)
from robodata_pipeline.format.stretches import STRETCH_INDEX
from robodata_pipeline.ingest.cache import Cache
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.pipeline.build import Build
from robodata_pipeline.pipeline.paths import project_output, project_workers
from robodata_pipeline.publish.journal import JOURNAL
from robodata_pipeline.publish.soundness import Soundness
from robodata_pipeline.shards.contents import RECORDED, reading_keys
from robodata_pipeline.shards.inspection import Inspection, inspect_shard
from robodata_pipeline.shards.jpeg_inspection import jpeg_inspections
from robodata_pipeline.shards.video_inspection import video_inspections
from robodata_pipeline.sources.resolver.members import is_collection
from robodata_pipeline.sources.walk import natural
from robodata_pipeline.stats.exact import STATISTICS
from robodata_pipeline.stats.measure import Request
from robodata_pipeline.stats.stage import measure_episodes
from robodata_pipeline.storage.folder import Folder


@dataclass(frozen=True)
class Verified:
    """What `verify` found in a dataset's published version and its exports."""

    manifest: Manifest
    damage: dict[Folder, str]  # by file
    differences: list[str]  # from the source
    marked: bool  # whether the next build knows what to replace
    exported: dict[str, int]  # how many files of each export were checked


def verify(project: Project, name: str, against_source: bool, progress: Progress) -> Verified:
    """Checks a dataset's published files, and returns a report of the damaged ones.

    It marks those for the next build to replace. With `against_source`, the report also lists
    differences from the source.
    """
    with about(name), ExitStack() as stack:
        config, output = project.dataset(name), project_output(project, name)
        published = Manifest.load(output.folder)
        folder = output.version_folder(published.version)
        manifest = Manifest.load(folder)
        workers = stack.enter_context(
            project_workers(project, config.path if against_source else None, [], progress)
        )

        soundness = Soundness(None, workers, progress)  # it knows no file, so it reads them all
        version = output.files_of(published.version, manifest)
        version.marked = set()  # what failed before gets another chance
        # The shards are hashed below, while their samples are counted.
        damage = version.faults() | soundness.faults(version, manifest.file_info, strict=True)
        as_published = manifest.seen_from_parent().without_notes()
        if as_published.to_bytes() != published.without_notes().to_bytes():
            damage[MANIFEST] = f"differs from {output.folder / MANIFEST}"
        elif not counts_add_up(folder, manifest, damage):
            damage[MANIFEST] = "has counts that do not add up"

        reread, differences = None, list[str]()
        if against_source and EPISODES not in damage:
            project.cache.mkdir(parents=True, exist_ok=True)
            scratch = Path(
                stack.enter_context(tempfile.TemporaryDirectory("", "verify-", project.cache))
            )
            cache = Cache(scratch, scratch, lasting=False)
            cache.scratch.mkdir()
            nowhere = replace(output, scratch=scratch)  # the stage that runs publishes nothing
            as_packed = _as_packed(config, manifest)
            context = Context(name, as_packed, cache, nowhere, workers, progress, verifying=True)
            catalog, differences = _read_source(context, folder, manifest, damage)
            reread = (context, catalog) if catalog else None
        differences += _inspect(folder, manifest, reread, damage, workers, progress)

        faults, exported = {version: damage}, dict.fromkeys(config.exports, 0)
        for kind in config.exports:
            for folders in export_folders(output.folder, kind):
                exported[kind] += len(folders[0].keys())
                for files in folders:
                    files.marked = set()
                    faults[files] = soundness.faults(files, strict=True)
                    if JOURNAL not in files.stored:
                        faults[files][JOURNAL] = "is missing"
        marked = True
        try:
            for checked, by_name in faults.items():
                checked.mark_damaged(by_name)
        except (OSError, RobodataError):  # whoever may only read the output may still check it
            marked = False
    found = {
        files.folder / file: fault
        for files, by_name in faults.items()
        for file, fault in sorted(by_name.items())
    }
    return Verified(manifest, found, differences, marked, exported)


def counts_add_up(folder: Folder, manifest: Manifest, damage: dict[str, str]) -> bool:
    """Tells whether the manifest's totals agree with its shards and with episodes.jsonl."""
    if not manifest.shards:
        return not manifest.samples
    lines = [] if EPISODES in damage else folder.read(EPISODES).splitlines()
    episodes = [json.loads(line) for line in lines]
    for split, side in (("train", manifest), ("validation", manifest.validation)):
        lengths = [
            count_in(episode.get("sample_steps", [[0, episode["length"]]]))
            for episode in episodes
            if episode["split"] == split
        ]
        infos = [manifest.shard_info.get(shard) for shard in side.shards]
        if not all(infos) or sum(info.samples for info in infos if info) != side.samples:
            return False
        if episodes and (len(lengths), sum(lengths)) != (side.episodes, side.samples):
            return False
    return True


def _inspect(
    folder: Folder,
    manifest: Manifest,
    reread: tuple[Context, Catalog] | None,
    damage: dict[str, str],
    workers: Workers,
    progress: Progress,
) -> list[str]:
    """Checks a dataset's published shards, and lists the episodes that differ from the source.

    Each damaged shard is added to the dict `damage`, with what is wrong with it.
    """
    infos, differences = manifest.shard_info, dict[int, str]()
    every: Iterable[Inspection]
    if not infos or damage.keys() & {INDEX, STRETCH_INDEX}:
        every = (Inspection(folder, name, info) for name, info in infos.items())
    elif manifest.has_video_shards:
        every = video_inspections(folder, manifest, reread)
    else:
        every = jpeg_inspections(folder, manifest, reread)
    jobs = [job for job in every if job.name not in damage]
    meter = progress.meter("Checking shards", "B", lambda job: job.info.size)
    for job, found in workers.run(inspect_shard, jobs, meter):
        if found.damage:
            damage[job.name] = found.damage
        differences |= {n: f"{why} ({job.name})" for n, why in found.differences.items()}
    handles = {each.number: each.episode.handle for each in reread[1].episodes} if reread else {}
    return [f"episode {handles.get(n, n)}: {why}" for n, why in sorted(differences.items())]


def _as_packed(config: DatasetConfig, manifest: Manifest) -> DatasetConfig:
    """Returns a dataset's settings as they were when its published version was packed.

    Verifying with today's settings would mistake a changed setting for a change in the source.
    """
    settings, is_pool = dict(manifest.settings), "index" in config.format_options
    if "validation_seed" not in settings:
        settings = _with_earlier_defaults(settings, manifest, is_pool)
    if not manifest.failed_episodes:  # a flag for success may not have been read then
        settings["episodes"] = settings["episodes"] | {"failed": "keep"}
    keys = RECORDED | reading_keys(config) | {"episodes"}
    # Only datasets.yaml may name code.
    keys |= {"format"} if settings["format"] in FORMATS.keys() - {USER_FORMAT} else set()
    if is_collection(config):
        keys -= {"format"}
    elif not is_pool:  # of several sources, only a summary of their keys is recorded
        keys |= {"state", "action", "depth"}
        keys |= set() if isinstance(config.cameras, dict) else {"cameras"}
    packed = DatasetConfig.model_validate({"path": ".", **{key: settings.get(key) for key in keys}})
    keys |= set() if _transforms_of(manifest) else {"transforms"}
    keys |= set() if manifest.curation.edits else {"edits"}
    as_packed = {key: getattr(packed, key) for key in keys}
    shards = "video" if manifest.has_video_shards else bool(manifest.shards)
    return config.model_copy(update=as_packed | {"shards": shards})


def _with_earlier_defaults(
    settings: dict[str, Any], manifest: Manifest, is_pool: bool
) -> dict[str, Any]:
    """Adds the settings that a manifest from an earlier robodata release does not record.

    Each gets the value that matches how that release behaved.
    """
    earlier = {
        "validation_seed": settings["seed"],
        "swap_red_blue": False,
        # Only LIBERO's images were turned.
        "orientation": None if settings["format"] == "robomimic" else "stored",
        "last_step": "keep" if settings["format"] == "rlds" else None,
        "pool_by": "position" if is_pool else None,
    }
    settings = earlier | settings | {"episodes": settings["episodes"] | {"failed": "keep"}}
    if not any(manifest.tasks.values()):  # instructions were looked for in fewer places
        settings["prompts"] = [""]
    return settings


def _read_source(
    context: Context, folder: Folder, manifest: Manifest, damage: dict[str, str]
) -> tuple[Catalog | None, list[str]]:
    """Reads a dataset's source again, and returns its episodes and how the published ones differ.

    The episodes are None if no comparison is possible, as when the transforms or edits have
    changed.
    """
    if _transforms_of(manifest) != context.config.transform_records():
        return None, ["it was packed with other `transforms`, or other code for them"]
    try:
        build = Build(context)
        if build.plan().edits.records() != manifest.curation.edits:
            return None, ["it was packed with other edits"]
        catalog = build.episodes()
    except RobodataError as error:
        return None, [str(error).removeprefix(f"{context.name}: ")]
    packed = manifest.state_dim, manifest.action_dim, len(manifest.cameras), len(manifest.depth)
    if (*catalog.widths, len(catalog.slots), len(catalog.depth)) != packed:
        return None, ["the source now gives other dimensions or cameras"]
    differences = [*_other_episodes(folder, catalog)]
    if not differences and "stats.json" not in damage:
        differences += _other_statistics(context, folder, catalog)
    return catalog, differences


def _transforms_of(manifest: Manifest) -> Any:
    """Returns the transforms that a published dataset was packed with, from its manifest.

    A manifest without `dropped_episodes` predates robodata's transforms, so it gives an empty list.
    Any `transforms` key in it was written by another tool.
    """
    return manifest.transforms if "dropped_episodes" in manifest.model_fields_set else []


def _other_statistics(context: Context, folder: Folder, catalog: Catalog) -> Iterator[str]:
    """Yields how a published dataset's stats.json differs from its source's statistics."""
    stored = json.loads(folder.read("stats.json"))
    absolute = ActionForm(kind="absolute", dimensions=[], state_dimensions=[])
    fresh = measure_episodes(context, catalog, Request(absolute.model_dump())).table
    for feature in (STATE, ACTION):
        rounding = 1e-9 * np.abs([fresh[feature]["min"], fresh[feature]["max"]]).max(axis=0)
        gaps = {
            name: np.subtract(stored[feature][name], fresh[feature][name]) for name in STATISTICS
        }
        if wrong := [name for name, gap in gaps.items() if (np.abs(gap) > rounding).any()]:
            yield f"stats.json differs in the {', '.join(wrong)} of {feature}"


def _other_episodes(folder: Folder, catalog: Catalog) -> Iterator[str]:
    """Yields how a published dataset's list of episodes differs from its source's."""
    records = map(json.loads, folder.read(EPISODES).splitlines())
    packed = {
        handle_of(each["episode"], each["source"]): (each["length"], each.get("sample_steps"))
        for each in records
    }
    fresh = {
        accepted.episode.handle: (accepted.info.steps, accepted.sample_ranges)
        for accepted in catalog.episodes
    }
    for numbers, what in (
        (fresh.keys() - packed.keys(), "is in the source, but not packed"),
        (packed.keys() - fresh.keys(), "is packed, but gone from the source or bad"),
        ({n for n in fresh.keys() & packed.keys() if fresh[n] != packed[n]}, "has another length"),
    ):
        if numbers:
            yield f"episode {some_of(sorted([str(n) for n in numbers], key=natural))} {what}"
