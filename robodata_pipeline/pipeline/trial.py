"""Tries a source as a build would, within seconds, to tell what would stop that build."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from numpy.typing import NDArray

from robodata_pipeline.core.batching import evenly_spread
from robodata_pipeline.core.source import EpisodeRef, SourceIndex
from robodata_pipeline.ingest.catalog import oddities, repeated_states
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.cursors import FrameReader
from robodata_pipeline.ingest.first_frames import check_first_frames
from robodata_pipeline.ingest.info import EpisodeInfo, largest_ages
from robodata_pipeline.ingest.inventory import load_all
from robodata_pipeline.ingest.plan import Plan, Planned, plan_episodes
from robodata_pipeline.ingest.reader import Accepted, EpisodeReader
from robodata_pipeline.ingest.validation import commonest, rule_out, validate
from robodata_pipeline.media.geometry import Size
from robodata_pipeline.pipeline.estimate import EPISODES_GLANCED_AT, DiskUse, disk_per_episode

TABLES_TRIED = 200
BAGS_TRIED = 10  # their steps lie between their frames, so each is read to its end
FRAMES_TRIED = 2_000


@dataclass(frozen=True)
class Trial:
    """The result of test-reading a dataset: its bad and failed episodes, and what the rest hold."""

    faults: dict[int, str]  # by episode number
    failed: list[int]
    checked: list[int]  # those that were decoded; a build may find faults in the others
    widths: tuple[int, int]
    instructions: list[str]
    warnings: list[str]
    image_size: Size | None  # set where the episodes' images need bringing to one
    frames: list[NDArray[Any]]  # RGB, one from each camera whose red and blue may be swapped
    ages: dict[str, float]  # the largest of each topic
    as_jpeg: DiskUse  # of one episode, on average
    as_video: DiskUse


def try_source(context: Context, source: SourceIndex) -> Trial:
    """Test-reads a dataset, and returns its bad episodes, warnings and estimated disk use.

    It finds all episodes' files, reads many episodes, and decodes a few.
    """
    source = check_first_frames(context, source, source.episodes)
    plan = plan_episodes(context, source, source.episodes)
    found = {planned.number: planned.left_out for planned in plan.episodes if planned.left_out}
    whole = [planned for planned in plan.episodes if not planned.left_out]

    tried = evenly_spread(whole, BAGS_TRIED if source.is_interleaved else TABLES_TRIED)
    without_cameras = [replace(planned.episode, tracks=()) for planned in tried]
    tables = plan_episodes(context, replace(source, cameras=()), without_cameras)
    infos = load_all(context, tables, force=False).infos
    found |= {planned.episode.number: infos[planned.key] for planned in tables.episodes}

    read = [
        planned for planned in whole if planned.number in found and found[planned.number].is_sound
    ]
    frames = sum(found[planned.episode.number].steps for planned in read) * len(source.cameras)
    chosen = evenly_spread(read, max(len(read) * FRAMES_TRIED // max(frames, 1), 2))
    infos = load_all(context, replace(plan, episodes=chosen), force=False).infos
    found |= {planned.episode.number: infos[planned.key] for planned in chosen}

    # Sizes that differ are no fault here: the entry can bring them to one.
    any_size = replace(source, cameras=())
    loaded = [(ref, found[ref.number]) for ref in source.episodes if ref.number in found]
    faults, failed = rule_out(any_size, context.config, loaded)
    sound = [planned for planned in chosen if planned.episode.number not in faults]
    if not sound:  # stop as a build would
        left_out = [
            (ref, EpisodeInfo(faults.get(ref.number), failed=info.failed))
            for ref, info in loaded
            if info.failed or ref.number in faults
        ]
        validate(any_size, context.config, left_out)
    good = [(ref, info) for ref, info in loaded if info.is_sound]
    first = found[sound[0].episode.number]
    size = _common_size(source, [found[planned.episode.number] for planned in sound])
    as_jpeg, as_video = _disk_uses(context, plan, sound, size, [info.steps for _, info in good])
    return Trial(
        faults=faults,
        failed=failed,
        checked=[planned.episode.number for planned in chosen],
        widths=first.widths,
        instructions=_instructions(good),
        warnings=oddities(
            source, [(planned.episode, found[planned.episode.number]) for planned in sound]
        )
        + repeated_states(good),
        image_size=size,
        ages=largest_ages(info for _, info in good),
        frames=_frames_in_doubt(context, source, Accepted.of(sound[0], first, {})),
        as_jpeg=as_jpeg,
        as_video=as_video,
    )


def _disk_uses(
    context: Context, plan: Plan, sound: Sequence[Planned], size: Size | None, lengths: list[int]
) -> Iterator[DiskUse]:
    """Yields two estimates of an episode's disk use: with JPEG shards, then with video shards."""
    image = context.config.image.model_copy(update={"size": size or context.config.image.size})
    glanced = evenly_spread(sound, EPISODES_GLANCED_AT)
    for shards in (True, "video"):
        config = context.config.model_copy(update={"shards": shards, "image": image})
        yield disk_per_episode(replace(context, config=config), plan, glanced, fmean(lengths))


def _frames_in_doubt(
    context: Context, source: SourceIndex, accepted: Accepted
) -> list[NDArray[Any]]:
    """Reads an episode's middle image from each camera whose order of colours is unknown."""
    cached = EpisodeReader.of(context.cache, source)
    reader = FrameReader(source.root, None, goes_back=False)
    images = []
    for index, frames in cached.read_with_cameras(accepted)[1].items():
        if frames.camera.swap_red_blue is None:
            steps = cached.steps_with_images(accepted, index)
            images.append(reader.pixels(frames, steps[len(steps) // 2]))
    return [image for image in images if image is not None]


def _instructions(loaded: Sequence[tuple[EpisodeRef, EpisodeInfo]]) -> list[str]:
    texts = (ref.text_of(task, info.texts) for ref, info in loaded for task in info.tasks)
    return list(dict.fromkeys(filter(None, texts)))


def _common_size(source: SourceIndex, infos: Sequence[EpisodeInfo]) -> Size | None:
    """Returns the commonest image size of the first camera whose size varies, if any does."""
    for index, camera in enumerate(source.cameras):
        sizes = [tuple(size) for info in infos for size in info.image_sizes[index]]
        if camera.one_size and len(set(sizes)) > 1:
            height, width = commonest(sizes)
            return height, width
    return None
