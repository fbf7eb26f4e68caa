"""Names the cameras of an export, and hashes what each shows in each episode."""

import re
from collections.abc import Collection, Iterator, Sequence

from robodata_pipeline.core.cameras import plain_name
from robodata_pipeline.core.errors import counted, some_of
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.info import digest_of
from robodata_pipeline.ingest.plan import Plan
from robodata_pipeline.ingest.reader import Accepted, EpisodeReader

IMAGES = "observation.images."

_FOLDER_NAME = re.compile(r"[\w-][\w. -]{0,99}")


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


def camera_omissions(catalog: Catalog, kind: str) -> Iterator[str]:
    """Yields a warning for the depth, images and settings for samples that an export leaves out."""
    cameras, dropped = catalog.source.cameras, set(catalog.dropped)
    recorded = [accepted.info for accepted in catalog.recorded if accepted.number not in dropped]
    if depth := [f"'{cameras[index].key}'" for index in catalog.depth]:
        yield f"the {kind} export leaves out depth: {some_of(depth)}"
    for index in catalog.cameras:
        if not any(accepted.info.images[index] for accepted in catalog.episodes):
            yield f"the {kind} export leaves out '{cameras[index].key}', which shows nothing"
        elif lacking := sum(info.images[index] < info.steps for info in recorded):
            yield (
                f"the {kind} export has black frames where '{cameras[index].key}' has no "
                f"image, in {counted(lacking, 'episode')}"
            )
    if any(accepted.samples < accepted.info.steps for accepted in catalog.episodes):
        yield f"the {kind} export keeps every step: the format has no place for `skip_pauses`"


def image_keys(
    plan: Plan, reader: EpisodeReader, episodes: Sequence[Accepted], cameras: Collection[int]
) -> dict[int, list[object]]:
    """Returns, by camera, a value for each episode that changes whenever its images do.

    An episode without any is exported black, in the size of the first that has some.
    """
    shown = [_frames_shown(reader, accepted) for accepted in episodes if cameras]
    keys: dict[int, list[object]] = {}
    for camera in cameras:
        contents = [
            _content_key(plan, reader, accepted, camera, frames[camera])
            for accepted, frames in zip(episodes, shown, strict=True)
        ]
        model = next(filter(None, contents))
        keys[camera] = [
            content or (model, accepted.info.steps)
            for accepted, content in zip(episodes, contents, strict=True)
        ]
    return keys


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
    """Hashes a camera's images in one episode, to tell when their exported copy is out of date.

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
