"""Plans the export's videos: each camera's name and coding, and the key of each of its videos."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from fractions import Fraction

from robodata_pipeline.core.cameras import plain_name
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.versions import EXPORTS_VERSION
from robodata_pipeline.exports.lerobot import LeRobotExporter
from robodata_pipeline.exports.lerobot.coding import Coding, choose_coding, read_coding
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.info import digest_of
from robodata_pipeline.ingest.plan import Plan
from robodata_pipeline.ingest.reader import Accepted, EpisodeReader
from robodata_pipeline.sources.tracks import Clip
from robodata_pipeline.storage.fingerprints import ensure_unchanged

IMAGES = "observation.images."

_FOLDER_NAME = re.compile(r"[\w-][\w. -]{0,99}")


@dataclass(frozen=True)
class PlannedVideo:
    """One camera's video of one episode, as planned for a LeRobot export."""

    key: str
    camera: int  # of the source's
    coding: Coding
    is_blank: bool  # the episode has no image from this camera
    clip: Clip | None  # the source's video, if it is coded so that it can be copied
    name: str = ""
    place: tuple[int, int] = (0, 0)  # v3's chunk and file numbers


def name_cameras(catalog: Catalog) -> dict[str, int]:
    """Returns the index of each camera that has any images, by its feature name in LeRobot."""
    names: dict[str, int] = {}
    for camera in catalog.cameras:
        if not any(accepted.info.images[camera] for accepted in catalog.episodes):
            continue
        settings = catalog.source.cameras[camera]
        keys = settings.pooled_keys or (settings.key,)
        name = next((key for key in keys if key not in names), keys[0])
        if settings.is_renamed:
            name = IMAGES + name
        elif catalog.source.format != "lerobot" or not _FOLDER_NAME.fullmatch(name):
            name = IMAGES + (plain_name(name)[-60:] or "camera")
        names[f"{name}_{camera}" if name in names else name] = camera
    return names


def plan_videos(
    context: Context, plan: Plan, catalog: Catalog, options: LeRobotExporter, rate: Fraction
) -> list[dict[str, PlannedVideo]]:
    """Plans how each episode's videos are copied or encoded for LeRobot, by their feature names."""
    episodes, reader = catalog.episodes, catalog.reader(context.cache)
    settings = options.model_dump(mode="json", exclude={"robot_type", "columns", "repo_id"})
    cameras = name_cameras(catalog)
    shown = [_frames_shown(reader, accepted) for accepted in episodes if cameras]
    planned: list[dict[str, PlannedVideo]] = [{} for _ in episodes]
    for feature, camera in cameras.items():
        clips = [_clip(accepted, camera) for accepted in episodes]
        stored = _codings(context, plan, dict.fromkeys(clip.file for clip in clips if clip), camera)
        may_copy = reader.cameras[camera].is_as_stored and not options.reencode
        codings = [stored[clip.file] for clip in clips if clip]
        coding = choose_coding(codings, options.codec, may_copy)
        contents = [
            _content_key(plan, reader, accepted, camera, frames[camera])
            for accepted, frames in zip(episodes, shown, strict=True)
        ]
        model = next(filter(None, contents))  # a blank video takes its size from a real one
        for accepted, clip, content, videos in zip(episodes, clips, contents, planned, strict=True):
            shows = content or (model, accepted.info.steps)
            key = key_of(EXPORTS_VERSION, shows, str(rate), settings, coding)
            copied = clip if may_copy and clip and coding.admits(stored[clip.file]) else None
            videos[feature] = PlannedVideo(key, camera, coding, content is None, copied)
    return planned


def _clip(accepted: Accepted, camera: int) -> Clip | None:
    track = accepted.episode.tracks[camera]
    streams = track.streams if track else ()
    return streams[0] if len(streams) == 1 and isinstance(streams[0], Clip) else None


def _codings(
    context: Context, plan: Plan, files: Collection[str], camera: int
) -> dict[str, Coding]:
    """Reads the codec and pixel format of each video file, cached by the file's content."""
    root, fingerprints, kept_as = plan.source.root, plan.fingerprints, f"codings-{camera}"
    known = context.cache.get(kept_as) or {}
    if new := [file for file in files if fingerprints[file].digest not in known]:
        found = context.workers.map(read_coding, [root / file for file in new])
        ensure_unchanged(root, {file: fingerprints[file].signature for file in new})
        known.update(zip((fingerprints[file].digest for file in new), found, strict=True))
        if not context.dry_run:
            context.cache.put(kept_as, known)
    return {file: Coding(*known[fingerprints[file].digest]) for file in files}


def _frames_shown(reader: EpisodeReader, accepted: Accepted) -> list[int | str]:
    """Returns, for each camera, a value that identifies which recorded frames an episode uses.

    It is their count if they are frames 0, 1, 2 and so on, and else a hash of their indices.
    """
    if not accepted.transformed:
        return [accepted.info.steps] * len(reader.cameras)
    by_key = reader.read(accepted).frames
    return [
        len(frames) if frames.tolist() == list(range(len(frames))) else digest_of(frames)
        for frames in (by_key[camera.key] for camera in reader.cameras)
    ]


def _content_key(
    plan: Plan, reader: EpisodeReader, accepted: Accepted, camera: int, shown: int | str
) -> str | None:
    """Hashes a camera's images in one episode, to tell when its exported video is out of date.

    Returns None if there are no images. `shown` identifies the frames that the episode uses, so a
    transform that leaves those alone does not change the hash.
    """
    track, settings = accepted.episode.tracks[camera], reader.cameras[camera]
    if not track or not accepted.info.images[camera]:
        return None
    return key_of(
        [plan.fingerprints[file].digest for stream in track.streams for file in stream.files],
        [track.cache_key, settings.cache_key, *(stream.cache_key for stream in track.streams)],
        accepted.info.pairings[camera],
        shown,
    )
