"""Tries a source as a build would, within seconds, to tell what would stop that build."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from robodata_pipeline.core.source import FAILED, EpisodeRef, SourceIndex
from robodata_pipeline.ingest.bad_episodes import commonest, enforce_limit, set_failed_aside
from robodata_pipeline.ingest.catalog import load_all, oddities
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.load import EpisodeInfo, EpisodeLoader
from robodata_pipeline.ingest.plan import plan_episodes
from robodata_pipeline.ingest.validation import find_faults
from robodata_pipeline.media.geometry import Size

TABLES_TRIED = 200
FRAMES_TRIED = 2_000

T = TypeVar("T")


@dataclass(frozen=True)
class Trial:
    faults: dict[int, str]  # by episode number
    failed: list[int]
    checked: list[
        int
    ]  # those that were decoded; the others may have faults that only a build finds
    widths: tuple[int, int]
    instructions: list[str]
    warnings: list[str]
    image_size: Size | None  # set where the episodes' images need bringing to one
    frames: dict[str, bytes]  # a JPEG from each camera


def try_source(context: Context, source: SourceIndex) -> Trial:
    """Looks for every episode's files, reads many tables, and decodes a few episodes."""
    plan = plan_episodes(context, source, source.episodes)
    found = {one.episode.number: EpisodeInfo(one.fault) for one in plan.episodes if one.fault}
    whole = [one for one in plan.episodes if not one.fault]

    blind = [replace(one.episode, tracks=()) for one in _spread(whole, TABLES_TRIED)]
    tables = plan_episodes(context, replace(source, cameras=()), blind)
    infos, _ = load_all(context, tables, force=False)
    found |= {one.episode.number: infos[one.key] for one in tables.episodes}

    read = [one for one in whole if not found.get(one.episode.number, EpisodeInfo("unread")).fault]
    frames = sum(found[one.episode.number].steps for one in read) * len(source.cameras)
    chosen = _spread(read, max(len(read) * FRAMES_TRIED // max(frames, 1), 2))
    infos, _ = load_all(context, replace(plan, episodes=chosen), force=False)
    found |= {one.episode.number: infos[one.key] for one in chosen}

    # Sizes that differ are no fault here: the entry can bring them to one.
    any_size = replace(source, cameras=())
    loaded = [(one, found[one.number]) for one in source.episodes if one.number in found]
    faults = find_faults(any_size, context.config, loaded)
    failed = [number for number, fault in faults.items() if fault == FAILED]
    faults = {number: fault for number, fault in faults.items() if fault != FAILED}
    sound = [one for one in chosen if one.episode.number not in faults]
    if not sound:
        if not faults:
            set_failed_aside(dict.fromkeys(failed, FAILED), len(failed))
        tried = [episode for episode, _ in loaded if episode.number in faults]
        enforce_limit(tried, faults, 0)
    good = [(one, info) for one, info in loaded if not info.fault]
    first = found[sound[0].episode.number]
    jpegs = EpisodeLoader(context.cache, source.cameras).sample_jpegs(sound[0], 3)
    return Trial(
        faults=faults,
        failed=failed,
        checked=[one.episode.number for one in chosen],
        widths=(first.state_width, first.action_width),
        instructions=_instructions(good),
        warnings=oddities(source, [(one.episode, found[one.episode.number]) for one in sound]),
        image_size=_one_size(source, [found[one.episode.number] for one in sound]),
        frames={
            camera.key: some[len(some) // 2]
            for camera, some in zip(source.cameras, jpegs, strict=True)
            if some
        },
    )


def _spread(items: Sequence[T], count: int) -> list[T]:
    """Up to `count` of them, evenly from first to last."""
    if len(items) <= count:
        return list(items)
    return [items[at * (len(items) - 1) // (count - 1)] for at in range(count)]


def _instructions(loaded: Sequence[tuple[EpisodeRef, EpisodeInfo]]) -> list[str]:
    texts = (one.text_of(task, info.texts) for one, info in loaded for task in info.tasks)
    return list(dict.fromkeys(filter(None, texts)))


def _one_size(source: SourceIndex, infos: Sequence[EpisodeInfo]) -> Size | None:
    for index, camera in enumerate(source.cameras):
        sizes = [tuple(size) for info in infos for size in info.image_sizes[index]]
        if camera.one_size and len(set(sizes)) > 1:
            height, width = commonest(sizes)
            return height, width
    return None
