"""Runs a dataset's transforms, once for each episode, and caches what they make."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import BadEpisode, RobodataError
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.source import Ints, SourceIndex, StatsTable, Vector
from robodata_pipeline.core.versions import TRANSFORMS_VERSION
from robodata_pipeline.ingest.cache import TRANSFORMED_IN_USE, Cache
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.info import digest_of
from robodata_pipeline.ingest.reader import Accepted, EpisodeReader
from robodata_pipeline.ingest.selection import label
from robodata_pipeline.transforms.base import Transform

EPISODES_PER_JOB = 200


class Layout(NamedTuple):
    """What all of a dataset's episodes must have in common."""

    state_width: int
    action_width: int
    state_names: tuple[str, ...]
    action_names: tuple[str, ...]


class Transformed(NamedTuple):
    """What the transforms made of one episode, in short."""

    layout: Layout
    entry: str
    arrays_digest: str
    texts: Sequence[tuple[int, str | None]]
    fps: float | None
    source_ranges: list[list[int]]
    changed: Sequence[bool]  # whether the state, and the action, hold other values than recorded


Results = Mapping[str, Transformed | None]  # by `input_keys`; None for a dropped episode


def input_keys(config: DatasetConfig, source: SourceIndex, sound: Sequence[Accepted]) -> list[str]:
    """For each episode, a key of all that the transforms can see."""
    if not config.transforms:
        return []
    names = source.state.names, source.action.names, [camera.key for camera in source.cameras]
    common = key_of(TRANSFORMS_VERSION, config.transform_records(), names)
    refs = (one.planned.episode for one in sound)
    return [
        key_of(common, ref.name, ref.number, one.fps, one.info.digest, [*one.texts.items()])
        for ref, one in zip(refs, sound, strict=True)
    ]


def cached_results(cache: Cache, keys: Sequence[str]) -> dict[str, Transformed | None]:
    if not keys or not (cached := cache.get("transformed")):
        return {}
    layouts, rows = cached
    layouts = [Layout(*layout[:2], *map(tuple, layout[2:])) for layout in layouts]
    return {
        key: rows[key] and Transformed(layouts[rows[key][0]], *rows[key][1:])
        for key in keys
        if key in rows and (rows[key] is None or cache.has(rows[key][1]))
    }


def _keep_results(cache: Cache, results: Results) -> None:
    layouts: dict[Layout, int] = {}  # each is stored once: names are long
    rows = {
        key: one and [layouts.setdefault(one.layout, len(layouts)), *one[1:]]
        for key, one in results.items()
    }
    cache.put("transformed", [[*layouts], rows])


def transform_all(
    context: Context, source: SourceIndex, episodes: Mapping[str, Accepted], force: bool
) -> tuple[Results, int]:
    """`episodes` come under their `input_keys`. Also returns how many were not cached."""
    cache = context.cache
    results = {} if force else cached_results(cache, list(episodes))
    if pending := [(key, one) for key, one in episodes.items() if key not in results]:
        transforms = [item for named in context.config.transforms for item in named.items()]
        reader = EpisodeReader.of(cache, source)
        batches = context.workers.batches(pending, EPISODES_PER_JOB)
        jobs = [_Job(reader, transforms, dict(batch)) for batch in batches]
        meter = context.progress.meter("Transforming", "episodes", lambda job: len(job.episodes))
        try:
            for _, made in context.workers.run(_transform, jobs, meter):
                results |= made
        finally:
            _keep_results(cache, results)
    cache.mark_in_use(TRANSFORMED_IN_USE, sorted(one.entry for one in results.values() if one))
    return results, len(pending)


@dataclass(frozen=True)
class _Job:
    reader: EpisodeReader
    transforms: Sequence[tuple[str, Transform]]
    episodes: Mapping[str, Accepted]


def _transform(job: _Job) -> Results:
    results: dict[str, Transformed | None] = {}
    for key, accepted in job.episodes.items():
        recorded = job.reader.read(accepted)
        episode = _apply(job.transforms, recorded, label(accepted.planned.episode))
        results[key] = None if episode is None else _save(job.reader.cache, episode, recorded)
    return results


def _apply(
    transforms: Sequence[tuple[str, Transform]], recorded: Episode, subject: str
) -> Episode | None:
    """A failure is the transform's, not the recording's, so it stops the build."""
    episode = recorded
    for position, (name, transform) in enumerate(transforms, 1):
        place = f"{subject}, transform {position} ({name})"
        try:
            result = transform(episode)
            if result is None or not len(result.source_steps):
                return None
            result.check_made_from(recorded)
        except RobodataError as error:
            raise RobodataError(f"{place}: {error}") from None
        except BadEpisode as fault:
            raise RobodataError(f"{place}: afterwards {fault}. Mend the transform.") from None
        episode = result
    return episode


def _save(cache: Cache, episode: Episode, recorded: Episode) -> Transformed:
    texts = {task: episode.texts[task] for task in dict.fromkeys(episode.tasks.tolist())}
    fps, steps = episode.fps and float(episode.fps), episode.source_steps
    frames = {camera: episode.frames[camera].astype(np.int64) for camera in recorded.frames}
    episode = replace(episode, texts=texts, fps=fps, frames=frames)
    state, action = episode.state, episode.action
    layout = Layout(state.shape[1], action.shape[1], episode.state_names, episode.action_names)
    arrays_digest = digest_of(state, action)
    rest = digest_of(episode.tasks, steps, *frames.values())
    # Named by its content, so that even a function that draws at random cannot swap it unseen.
    facts: Any = episode.name, episode.number, fps, layout, [*texts.items()], [*frames]
    entry = key_of(TRANSFORMS_VERSION, arrays_digest, rest, facts)
    cache.save_episode(entry, episode)
    changed = [
        not np.array_equal(state, recorded.state[steps]),
        not np.array_equal(action, recorded.action[steps]),
    ]
    return Transformed(layout, entry, arrays_digest, [*texts.items()], fps, _ranges(steps), changed)


def _ranges(steps: Ints) -> list[list[int]]:
    breaks = np.flatnonzero(np.diff(steps) != 1)
    starts, lasts = steps[np.r_[0, breaks + 1]], steps[np.r_[breaks, -1]]
    return list(np.c_[starts, lasts + 1].tolist())


def after_transforms(
    source: SourceIndex, made: Sequence[tuple[Accepted, Transformed | None]]
) -> tuple[SourceIndex, list[Accepted]]:
    """The source as if it had recorded the transformed episodes, and those that are left."""
    kept = [(accepted, result) for accepted, result in made if result]
    if not kept:
        raise RobodataError(
            "`transforms` leaves no episode. Does a function of yours lack its `return`?"
        )
    first, layout = kept[0][0], kept[0][1].layout
    for accepted, result in kept:
        if result.layout != layout:
            raise RobodataError(
                f"`transforms` gives {label(accepted.planned.episode)} other dimensions or names "
                f"than {label(first.planned.episode)}. Treat all episodes alike."
            )
    changed = [any(result.changed[at] for _, result in kept) for at in (0, 1)]

    def vector(before: Vector, names: tuple[str, ...], is_changed: bool) -> Vector:
        groups = {} if is_changed else before.groups  # their dimensions may have moved
        return Vector(before.keys, names, groups, renamed=not set(names) <= set(before.names))

    # Trainers' files list figures by the source's keys, which needs each key's width.
    key_widths, float_features = dict(first.info.key_widths), source.float_features
    for before, recorded, width, names in (
        (source.state, first.info.state_width, layout.state_width, layout.state_names),
        (source.action, first.info.action_width, layout.action_width, layout.action_names),
    ):
        if (width, list(names)) != (recorded, before.names_for(recorded)):
            key_widths = {key: one for key, one in key_widths.items() if key not in before.keys}
            key_widths |= {before.keys[0]: width} if len(before.keys) == 1 else {}
            float_features = {}

    source = replace(
        source,
        state=vector(source.state, layout.state_names, changed[0]),
        action=vector(source.action, layout.action_names, changed[1]),
        shipped_stats=source.shipped_stats and _no_shipped_stats,
        prefers_shipped_stats=False,
        float_features=float_features,
    )
    return source, [_as_transformed(accepted, result, key_widths) for accepted, result in kept]


def _no_shipped_stats() -> StatsTable:
    raise RobodataError("the source's statistics are of the episodes before `transforms`.")


def _as_transformed(
    accepted: Accepted, result: Transformed, key_widths: Mapping[str, int]
) -> Accepted:
    info = accepted.info._replace(
        steps=sum(stop - start for start, stop in result.source_ranges),
        state_width=result.layout.state_width,
        action_width=result.layout.action_width,
        key_widths=key_widths,
        arrays_digest=result.arrays_digest,
        digest=accepted.info.digest + result.entry,
    )
    return replace(
        accepted,
        info=info,
        texts=dict(result.texts),
        fps=result.fps,
        transformed=result.entry,
        source_ranges=result.source_ranges,
    )
