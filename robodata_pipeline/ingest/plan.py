"""Lists and selects a dataset's episodes and works out their cache keys, without reading them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from robodata_pipeline.config.dataset import EpisodeSelection
from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.core.hashing import KEY_LENGTH, key_of
from robodata_pipeline.core.records import Slotted
from robodata_pipeline.core.source import EpisodeRef, SourceIndex
from robodata_pipeline.core.steps import Readable
from robodata_pipeline.core.versions import INFOS_VERSION, STEPS_VERSION, STREAMS_VERSION
from robodata_pipeline.ingest.cache import MIRRORED
from robodata_pipeline.ingest.choosing import apply_choices
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.edits import EpisodeEdits
from robodata_pipeline.ingest.first_frames import check_first_frames
from robodata_pipeline.ingest.info import EpisodeInfo
from robodata_pipeline.ingest.selection import by_number_and_name, matching, select
from robodata_pipeline.sources.remote.opening import Wanted, fetch_source
from robodata_pipeline.sources.resolver.camera_settings import check_colours_known
from robodata_pipeline.storage.fingerprints import (
    UNSETTLED,
    Fingerprint,
    Fingerprints,
    ensure_unchanged,
    fingerprint_files,
    signature_of,
    unread_fingerprint,
)

HASHED_IN_A_DRY_RUN = 64 << 20
_TASKS_WORTH_LEAVING_OUT = 1_000


@dataclass(frozen=True, slots=True)
class Planned(Slotted):
    """An episode to be read, with the cache keys under which its steps and frames are kept."""

    episode: EpisodeRef
    # These two cache keys are numbers, since as text they would take twice the memory.
    key: int  # of its summary, which depends on everything about it
    steps_hash: int  # of its steps
    stream_keys: tuple[tuple[str, ...], ...]  # by camera
    left_out: EpisodeInfo | None  # why it is not read, if it is not
    stores_jpegs: bool  # whether its frames' entries hold images, or only their hashes

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles an episode for a worker, without its source's list of instructions if it is long.

        That list can grow with the dataset, and would go into every job. No worker needs it.
        """
        kind, (episode, *others) = Slotted.__reduce__(self)
        is_long = len(episode.tasks) > _TASKS_WORTH_LEAVING_OUT
        return kind, (replace(episode, tasks={}) if is_long else episode, *others)

    @property
    def number(self) -> int:
        return self.episode.number

    @property
    def steps_key(self) -> str:
        return f"{self.steps_hash:0{KEY_LENGTH}x}"

    def entry_keys(self) -> list[str]:
        return [self.steps_key, *self.frame_keys()]

    def frame_keys(self) -> list[str]:
        return [key for camera in self.stream_keys for key in camera]


@dataclass(frozen=True)
class Plan:
    """A dataset's source and selected episodes, with their cache keys and the user's edits."""

    source: SourceIndex
    fingerprints: Fingerprints
    episodes: list[Planned]  # each that passes its checks is then replaced by its `Accepted`
    warnings: list[str]
    edits: EpisodeEdits = field(default_factory=EpisodeEdits)

    def entry_keys(self) -> list[str]:
        return sorted(
            {
                key
                for planned in self.episodes
                if not planned.left_out
                for key in planned.entry_keys()
            }
        )


def make_plan(context: Context) -> Plan:
    """Returns a build's plan: the selected episodes, their cache keys and the user's edits.

    It lists the source's episodes first and, if the source is remote, downloads those wanted.
    """
    pinned = context.config.normalization.pinned_file
    if pinned and not pinned.exists():  # said now, not after hours of decoding
        raise RobodataError(
            f"the stats file {pinned} does not exist. `stats` is computed, source or a file's path."
        )
    source = list_source(context, wanted_by(context.config.episodes, context.verifying))
    check_colours_known(source)
    if context.verifying:
        cameras = tuple(replace(camera, trusted=False) for camera in source.cameras)
        source = replace(source, cameras=cameras)
    source, edits = apply_choices(context, source)
    selected = select(source.episodes, context.config.episodes)
    source = check_first_frames(context, source, selected)
    return replace(plan_episodes(context, source, selected), edits=edits)


def list_source(context: Context, wanted: Wanted) -> SourceIndex:
    """Returns the episodes, cameras and columns found in a dataset's source.

    If the source is remote, the `wanted` episodes are downloaded.
    """
    config = context.config
    if config.url and not context.dry_run:
        context.cache.put(MIRRORED, asdict(config.url))
    cached_map = partial(_cached_map, context)
    return fetch_source(config, wanted, context.progress, cached_map, dry_run=context.dry_run)


def steps_only(episodes: Iterable[EpisodeRef]) -> list[EpisodeRef]:
    """Returns episodes without their cameras, so that only their steps are downloaded."""
    return [replace(episode, tracks=(), fault=None, failed=False) for episode in episodes]


def wanted_by(chosen: EpisodeSelection, verifying: bool = False) -> Wanted:
    """Returns a rule for which remote episodes to download, given `include` and `exclude`."""

    def choose(episodes: Sequence[EpisodeRef]) -> Sequence[EpisodeRef]:
        if not verifying and not all(matching(episodes, chosen).values()):
            return []  # the build will stop
        # The steps of an episode that is excluded by itself tell which recording it is.
        exact = by_number_and_name(episodes)
        excluded = steps_only(exact[item] for item in chosen.exclude if item in exact)
        return select(episodes, chosen) + excluded

    return Wanted(choose, chosen.include is not None)


def _cached_map(
    context: Context, task: Callable[[Any], Any], jobs: Mapping[str, Any]
) -> dict[str, Any]:
    """Runs `task`, which lists the episodes in a source file, for each job on the workers.

    Returns the results by the jobs' keys, and caches them so that unchanged files are not reopened.
    """
    by_task = context.cache.get("listings") or {}
    cached = by_task.get(task.__name__, {})
    results = {key: cached[key] for key in jobs if key in cached}
    if pending := [key for key in jobs if key not in results]:
        meter = context.progress.meter("Listing episodes", "recordings")
        found = context.workers.map(task, [jobs[key] for key in pending], meter)
        results |= zip(pending, found, strict=True)
        settled = {
            key: listing for key, listing in results.items() if not key.startswith(UNSETTLED)
        }
        if not context.dry_run:
            context.cache.put("listings", by_task | {task.__name__: settled})
    return results


def plan_episodes(context: Context, source: SourceIndex, selected: Sequence[EpisodeRef]) -> Plan:
    """Returns the selected episodes with their cache keys, derived from their files' hashes."""
    files = dict.fromkeys(
        file for episode in selected if episode.is_usable for file in episode.files()
    )
    fingerprints = take_fingerprints(context, source.root, files, "fingerprints")
    ensure_unchanged(source.root, source.listed_from)

    planned = [_plan(source, episode, fingerprints, context) for episode in selected]
    return Plan(source, fingerprints, planned, list(source.warnings))


def take_fingerprints(
    context: Context, root: Path, files: Iterable[str], kept_as: str
) -> Fingerprints:
    """Returns the content hash of each file that exists, reading only new and changed files."""
    if not context.cache.lasting:  # within one build, a file's name stands for its content
        signatures = ((file, signature_of(root, file)) for file in files)
        return Fingerprints(
            {file: unread_fingerprint(file, found) for file, found in signatures if found}
        )
    known = {file: bytes.fromhex(packed) for file, packed in context.cache.get_records(kept_as)}
    before = dict(known)
    most_bytes = HASHED_IN_A_DRY_RUN if context.dry_run else math.inf
    try:
        return fingerprint_files(root, files, known, context.workers, context.progress, most_bytes)
    finally:
        if known != before and not context.dry_run:
            context.cache.put_records(kept_as, ((file, known[file].hex()) for file in known))


def _plan(
    source: SourceIndex,
    episode: EpisodeRef,
    fingerprints: Mapping[str, Fingerprint],
    context: Context,
) -> Planned:
    files, config = episode.files(), context.config
    digests = {file: found.digest for file in files if (found := fingerprints.get(file))}
    missing = [file for file in files if file not in digests]
    if missing or not episode.is_usable:
        lacking = EpisodeInfo(f"missing {some_of(missing)}")
        left_out = lacking if episode.is_usable else EpisodeInfo.as_listed(episode)
        of_reason = int(key_of(left_out.fault, left_out.failed), 16)
        return Planned(episode, of_reason, 0, (), left_out, stores_jpegs=False)

    def entry_key(readable: Readable, *settings: object) -> str:
        return key_of(readable.cache_key, [digests[file] for file in readable.files], settings)

    steps_key = entry_key(episode.step_reader, STEPS_VERSION, episode.part)

    def keys_of_streams(quality: int | None) -> tuple[tuple[str, ...], ...]:
        return tuple(
            tuple(
                entry_key(stream, STREAMS_VERSION, config.image.size, quality, camera.cache_key)
                for stream in (track.streams if track else ())
            )
            for camera, track in zip(source.cameras, episode.tracks, strict=True)
        )

    quality = config.image.quality if config.stores_jpegs else None
    stream_keys = keys_of_streams(quality)
    # A review uses the JPEGs' entries where a build has made them, but makes none.
    if context.reviewing and not all(map(context.cache.has, chain(*stream_keys))):
        quality, stream_keys = None, keys_of_streams(quality=None)
    alignment = [episode.listed_steps, *(track and track.cache_key for track in episode.tracks)]
    cameras = [(camera.key, camera.required) for camera in source.cameras]
    # Entries depend on content alone. An EpisodeInfo also quotes the names of files and cameras.
    labels = config.columns, episode.tags
    key = key_of(INFOS_VERSION, steps_key, stream_keys, alignment, files, cameras, labels)
    return Planned(episode, int(key, 16), int(steps_key, 16), stream_keys, None, bool(quality))
