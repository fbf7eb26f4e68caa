"""Applies a dataset's edits and transforms, once for each episode, and caches what they make."""

import time
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.config.edits import Edit
from robodata_pipeline.core.batching import evenly_spread
from robodata_pipeline.core.columns import ColumnValues
from robodata_pipeline.core.deltas import EPISODES_JUDGED
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import BadEpisode, RobodataError
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.outcomes import count_outcomes
from robodata_pipeline.core.ranges import as_ranges
from robodata_pipeline.core.records import Sharing
from robodata_pipeline.core.source import SourceIndex, Vector
from robodata_pipeline.core.versions import TRANSFORMS_VERSION
from robodata_pipeline.ingest.cache import TRANSFORMED_IN_USE, TRANSFORMING_SINCE, Cache
from robodata_pipeline.ingest.columns import column_types, columns_digest
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.edits import apply_edit
from robodata_pipeline.ingest.info import digest_of, repeats_state, switches_digest
from robodata_pipeline.ingest.plan import Plan
from robodata_pipeline.ingest.reader import Accepted, EpisodeReader
from robodata_pipeline.ingest.selection import label
from robodata_pipeline.ingest.transformed import Result, Transformed, VectorLayout, vector_after
from robodata_pipeline.transforms.base import Transform

EPISODES_PER_JOB = 200
_RESULTS = "transformed-episodes"


class Input(NamedTuple):
    """An episode that is to be edited and transformed, with its edit."""

    accepted: Accepted
    edit: Edit


def inputs_of(config: DatasetConfig, plan: Plan, sound: Sequence[Accepted]) -> dict[str, Input]:
    """Returns the episodes to edit or transform, each under the cache key for its result."""
    if not config.transforms and not plan.edits.keys:
        return {}
    source, inputs = plan.source, {}
    names = source.state.names, source.action.names, [camera.key for camera in source.cameras]
    settings = config.transform_records(), config.columns
    common = key_of(TRANSFORMS_VERSION, settings, names, source.action.keys)
    for accepted in sound:
        ref = accepted.episode
        edit = plan.edits.of(ref.number)
        if edit.drop:
            continue
        plan.edits.check_fits(ref, accepted.info)
        # An edit's tags and segments are in the episode already.
        if edit.keep or edit.instruction is not None or config.transforms:
            facts = (
                ref.name,
                ref.number,
                accepted.fps,
                accepted.info.digest,
                [*accepted.texts.items()],
            )
            labels = accepted.info.columns_digest, accepted.info.tags
            inputs[key_of(common, facts, labels, edit.keep, edit.instruction)] = Input(
                accepted, edit
            )
    return inputs


def cached_results(cache: Cache, keys: Collection[str]) -> dict[str, Result]:
    """Returns the cached results of transforming episodes, where their files all still exist."""
    results, shared = {}, Sharing()
    for key, sizes, doubted, layout, *fields in cache.get_records(_RESULTS) if keys else ():
        if key in keys:
            layout = layout and shared(VectorLayout(*layout[:2], *map(tuple, layout[2:])))
            result = Result(sizes, layout and Transformed(layout, *fields), doubted)
            if all(map(cache.has, result.entries())):
                results[key] = result
    return results


def _keep_results(cache: Cache, results: Mapping[str, Result]) -> None:
    dropped = [None] * len(Transformed._fields)
    records = (
        (key, sizes, doubted, *(made or dropped)) for key, (sizes, made, doubted) in results.items()
    )
    cache.put_records(_RESULTS, records)


def transform_all(
    context: Context, source: SourceIndex, inputs: Mapping[str, Input], force: bool
) -> tuple[dict[str, Result], int]:
    """Edits and transforms the episodes. Returns the results, and how many were not cached."""
    cache, config = context.cache, context.config
    results = {} if force else cached_results(cache, inputs)
    if pending := [(key, given) for key, given in inputs.items() if key not in results]:
        transforms = _named(config)
        reader = EpisodeReader.of(cache, source)
        batches = context.workers.batches(pending, EPISODES_PER_JOB)
        jobs = [_TransformJob(reader, transforms, config.columns, dict(batch)) for batch in batches]
        meter = context.progress.meter("Transforming", "episodes", lambda job: len(job.inputs))
        cache.put(TRANSFORMING_SINCE, time.time())
        try:
            for _, made in context.workers.run(_transform, jobs, meter):
                results |= made
        finally:
            _keep_results(cache, results)
    entries = sorted(entry for result in results.values() for entry in result.entries())
    cache.mark_in_use(TRANSFORMED_IN_USE, entries)
    if cache.get(TRANSFORMING_SINCE):
        cache.put(TRANSFORMING_SINCE, None)
    return results, len(pending)


def check_doubted(
    config: DatasetConfig, cache: Cache, action: Vector, results: Sequence[Result]
) -> None:
    """Raises RobodataError if a transform finds that it is wrong for this dataset.

    Each transform judges by some of the episodes that it flagged as suspect. `action` describes the
    source's action.
    """
    is_changed = any(result.made.changed[1] for result in results if result.made)
    for position, named in enumerate(_named(config)):
        entries = [entry for result in results for at, entry in result.doubted if at == position]
        if episodes := [*map(cache.load_episode, evenly_spread(entries, EPISODES_JUDGED))]:
            alike = [episode for episode in episodes if _layout(episode) == _layout(episodes[0])]
            vector = vector_after(action, episodes[0].action_names, is_changed)
            try:
                named.transform.check_doubted(alike, vector)
            except RobodataError as error:
                place = ", ".join(filter(None, [named.line, named.name]))
                raise RobodataError(f"{place}: {error}") from None


class _Named(NamedTuple):
    """A transform, with its name and its line in datasets.yaml for error messages."""

    name: str
    line: str | None
    transform: Transform


def _named(config: DatasetConfig) -> list[_Named]:
    return [
        _Named(f"transform {at + 1} ({name})", config.transform_line(at), transform)
        for at, named in enumerate(config.transforms)
        for name, transform in named.items()
    ]


def transform_episode(config: DatasetConfig, edit: Edit, recorded: Episode) -> Episode | None:
    """Edits and transforms one episode without the cache. Returns None if it is dropped."""
    return None if edit.drop else _apply_all(_named(config), edit, recorded, recorded.name)[0]


@dataclass(frozen=True)
class _TransformJob:
    reader: EpisodeReader
    transforms: Sequence[_Named]
    sample_columns: Sequence[str]
    inputs: Mapping[str, Input]


def _transform(job: _TransformJob) -> dict[str, Result]:
    results, shared = {}, Sharing()
    for key, (accepted, edit) in job.inputs.items():
        recorded = job.reader.read(accepted)
        subject, labelled = label(accepted.episode), accepted.episode.labels.columns
        episode, sizes, doubted = _apply_all(job.transforms, edit, recorded, subject)
        made = None if episode is None else _save(job, episode, recorded, labelled)
        entries = [(at, _save(job, given, recorded, labelled).entry) for at, given in doubted]
        made = made and Transformed._make(map(shared, made))
        results[key] = Result(shared(sizes), made, shared(entries))
    return results


def _apply_all(
    transforms: Sequence[_Named], edit: Edit, recorded: Episode, subject: str
) -> tuple[Episode | None, list[tuple[int, int]], list[tuple[int, Episode]]]:
    """Applies an edit and then each transform to an episode.

    Returns the result (None if it is dropped), its counts of steps and samples after each stage,
    and the position and input of each transform that flagged that input as perhaps unsuitable.
    """
    episode: Episode | None = apply_edit(edit, recorded)
    sizes, doubted = [_size(episode)], []
    for position, named in enumerate(transforms):
        if (given := episode) is not None:
            episode = _apply(named, given, recorded, subject)
            if named.transform.doubts(given):
                doubted.append((position, given))
        sizes.append(_size(episode))
    return episode, sizes, doubted


def _size(episode: Episode | None) -> tuple[int, int]:
    return (0, 0) if episode is None else (len(episode), int(episode.starts_sample.sum()))


def _apply(named: _Named, episode: Episode, recorded: Episode, subject: str) -> Episode | None:
    """Applies one transform to an episode, and stops the build if the result is invalid."""
    place = ", ".join(filter(None, [named.line, subject, named.name]))
    try:
        result = named.transform(episode)
        if result is None or not len(result.source_steps):
            return None
        result.check_made_from(recorded)
    except RobodataError as error:
        raise RobodataError(f"{place}: {error}") from None
    except BadEpisode as fault:
        raise RobodataError(f"{place}: afterwards {fault}. Mend the transform.") from None
    return result if result.starts_sample.any() else None


def _layout(episode: Episode) -> VectorLayout:
    widths = episode.state.shape[1], episode.action.shape[1]
    return VectorLayout(*widths, episode.state_names, episode.action_names)


def _save(
    job: _TransformJob, episode: Episode, recorded: Episode, labelled: Container[str]
) -> Transformed:
    """Puts a transformed episode into the cache, and returns its summary.

    `labelled` names the columns that the user fills by labelling step ranges, in any episode.
    """
    texts = {task: episode.texts[task] for task in dict.fromkeys(episode.tasks.tolist())}
    fps, steps = episode.fps and float(episode.fps), episode.source_steps
    frames = {camera: episode.frames[camera].astype(np.int64) for camera in recorded.frames}
    episode = replace(episode, texts=texts, fps=fps, frames=frames)
    state, action, starts = episode.state, episode.action, episode.starts_sample
    layout = _layout(episode)
    arrays_digest = digest_of(state, action)
    rest = digest_of(episode.tasks, steps, starts, *frames.values())
    # Named by its content, so that even a function that draws at random cannot swap it unseen.
    facts: Any = episode.name, episode.number, fps, layout, [*texts.items()], [*frames]
    packed = columns_digest(episode.columns, job.sample_columns)
    digest = key_of(TRANSFORMS_VERSION, arrays_digest, rest, facts) + packed
    entry = key_of(digest, columns_digest(episode.columns, [*episode.columns]), episode.tags)
    own = {
        key: values
        for key, values in episode.columns.items()
        if key not in labelled or not _is_blank(values)
    }
    same_frames = all(np.array_equal(frames[camera], recorded.frames[camera]) for camera in frames)
    job.reader.cache.save_episode(entry, episode)
    changed = [
        not np.array_equal(state, recorded.state[steps]),
        not np.array_equal(action, recorded.action[steps]),
    ]
    return Transformed(
        layout=layout,
        column_types=column_types(episode.columns),
        entry=entry,
        digest=digest,
        arrays_digest=arrays_digest,
        texts=[*texts.items()],
        fps=fps,
        source_ranges=as_ranges(steps),
        sample_ranges=None if starts.all() else as_ranges(np.flatnonzero(starts)),
        changed=changed,
        repeats_state=repeats_state(state, action),
        tags=episode.tags,
        lost_outcomes=_lost_outcomes(episode, recorded),
        packed_digest=columns_digest(own, job.sample_columns),
        exported_digest=columns_digest(own, [*own]),
        frames_digest="" if same_frames else digest_of(*frames.values()),
        switches_digest=switches_digest(episode.tasks),
    )


def _is_blank(values: ColumnValues) -> bool:
    """Tells whether every step of an episode's column holds NaN, false or an empty text."""
    is_float = values.dtype.kind == "f"
    return bool(np.isnan(values).all()) if is_float else not any(values.ravel().tolist())


def _lost_outcomes(episode: Episode, recorded: Episode) -> list[str]:
    """Lists an episode's columns that lost a reward, flag or event when steps were removed."""
    if len(episode) >= len(recorded):
        return []
    lost = []
    for key, values in episode.columns.items():
        before = count_outcomes(key, recorded.columns[key]) if key in recorded.columns else 0
        if episode.fps != recorded.fps:  # at a lower rate, neighbouring ones run together
            before = min(before, 1)
        if count_outcomes(key, values) < before:
            lost.append(key)
    return lost
