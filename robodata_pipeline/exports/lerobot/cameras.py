"""Plans the export's videos: each camera's coding, and the key of each of its videos."""

from collections.abc import Collection
from dataclasses import dataclass
from fractions import Fraction

from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.versions import EXPORTS_VERSION
from robodata_pipeline.exports.cameras import image_keys, name_cameras
from robodata_pipeline.exports.lerobot import LeRobotExporter
from robodata_pipeline.exports.lerobot.coding import Coding, choose_coding, read_coding
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.plan import Plan
from robodata_pipeline.ingest.reader import Accepted
from robodata_pipeline.sources.tracks import Clip
from robodata_pipeline.storage.fingerprints import ensure_unchanged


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


def plan_videos(
    context: Context, plan: Plan, catalog: Catalog, options: LeRobotExporter, rate: Fraction
) -> list[dict[str, PlannedVideo]]:
    """Plans how each episode's videos are copied or encoded for LeRobot, by their feature names."""
    episodes, reader = catalog.episodes, catalog.reader(context.cache)
    settings = options.model_dump(mode="json", exclude={"robot_type", "columns", "repo_id"})
    cameras = name_cameras(catalog)
    images = image_keys(plan, reader, episodes, cameras.values())
    planned: list[dict[str, PlannedVideo]] = [{} for _ in episodes]
    for feature, camera in cameras.items():
        clips = [_clip(accepted, camera) for accepted in episodes]
        stored = _codings(context, plan, dict.fromkeys(clip.file for clip in clips if clip), camera)
        may_copy = reader.cameras[camera].is_as_stored and not options.reencode
        codings = [stored[clip.file] for clip in clips if clip]
        coding = choose_coding(codings, options.codec, may_copy)
        for accepted, clip, shows, videos in zip(
            episodes, clips, images[camera], planned, strict=True
        ):
            key = key_of(EXPORTS_VERSION, shows, str(rate), settings, coding)
            copied = clip if may_copy and clip and coding.admits(stored[clip.file]) else None
            is_blank = not accepted.info.images[camera]
            videos[feature] = PlannedVideo(key, camera, coding, is_blank, copied)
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
