"""Describes what edits and transforms made of episodes, and what that changes about the source."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.arrays import StatsTable
from robodata_pipeline.core.columns import Tags
from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.core.ranges import Ranges, count_in
from robodata_pipeline.core.source import SourceIndex, Vector
from robodata_pipeline.format.manifest import Removed
from robodata_pipeline.ingest.reader import Accepted
from robodata_pipeline.ingest.selection import label


class VectorLayout(NamedTuple):
    """The widths and names of the state and the action, which all episodes must share."""

    state_width: int
    action_width: int
    state_names: tuple[str, ...]
    action_names: tuple[str, ...]


class Transformed(NamedTuple):
    """A summary of an episode after its edits and transforms."""

    layout: VectorLayout
    column_types: str
    entry: str  # the cache's key of the whole episode
    digest: str  # of all that reaches a shard
    arrays_digest: str
    texts: Sequence[tuple[int, str | None]]
    fps: float | None
    source_ranges: Ranges
    sample_ranges: Ranges | None
    changed: Sequence[bool]  # whether the state, and the action, hold other values than recorded
    repeats_state: bool  # whether its action does
    tags: Tags
    lost_outcomes: Sequence[str]  # the columns that lost a reward, flag or event with their steps
    packed_digest: str
    exported_digest: str
    frames_digest: str  # of which recorded frames its steps show; empty if that is as recorded
    switches_digest: str


class Result(NamedTuple):
    """The outcome of editing and transforming one episode, with its size after each transform."""

    sizes: Sequence[Sequence[int]]  # its steps and samples after its edit, and after each transform
    made: Transformed | None  # None if it was dropped
    # The position of each transform that doubts it, and the entry of the episode as it came there.
    doubted: Sequence[tuple[int, str]] = ()

    def entries(self) -> list[str]:
        made = [self.made.entry] if self.made else []
        return made + [entry for _, entry in self.doubted]


Results = Sequence[tuple[Accepted, Result]]


def count_removed(config: DatasetConfig, results: Results) -> list[Removed]:
    """Counts what the edits and each transform removed, leaving out those that removed nothing."""
    if not results:
        return []
    sizes = np.array([[(accepted.info.steps,) * 2, *result.sizes] for accepted, result in results])
    totals = np.c_[np.count_nonzero(sizes[:, :, 0], axis=0), sizes.sum(axis=0)]
    names = ["edits", *(name for named in config.transforms for name in named)]
    return [
        Removed(by=name, episodes=episodes, steps=steps, samples=samples)
        for name, (episodes, steps, samples) in zip(
            names, (totals[:-1] - totals[1:]).tolist(), strict=True
        )
        if steps or samples
    ]


def lost_outcomes(config: DatasetConfig, results: Results) -> list[str]:
    """Warns of each column that lost a reward, flag or event when an episode's steps were cut."""
    exports_columns = any(export.reads_every_column for export in config.exports.values())
    numbers = defaultdict(list)
    for accepted, result in results:
        for key in result.made.lost_outcomes if result.made else ():
            if exports_columns or key in config.columns:
                numbers[key].append(accepted.episode.handle)
    return [
        f"in episode {some_of(found)}, '{key}' was set on steps that an edit or a transform "
        "removed. Keep those steps, or set it on another with a `python` transform"
        for key, found in numbers.items()
    ]


def source_after_transforms(
    config: DatasetConfig, source: SourceIndex, results: Results
) -> tuple[SourceIndex, Mapping[str, int]]:
    """Updates a source's description to the state and action dimensions after the transforms.

    Returns that, and how many of those dimensions each source column gives. Raises if the
    transforms leave no episode, or give episodes different dimensions.
    """
    kept = [(accepted, result.made) for accepted, result in results if result.made]
    if not kept:
        position = max([steps for steps, _ in result.sizes].index(0) for _, result in results) - 1
        (name,) = config.transforms[position]
        line = config.transform_line(position)
        remedy = "Does your function lack its `return`?" if name == "python" else "Take it out."
        raise RobodataError(
            f"{line + ': ' if line else ''}`transforms` leaves no episode: `{name}` drops the "
            f"last one. {remedy}"
        )
    first, layout = kept[0][0], kept[0][1].layout
    for accepted, made in kept:
        if made.layout != layout:
            raise RobodataError(
                f"`transforms` gives {label(accepted.episode)} other dimensions or names "
                f"than {label(first.episode)}. Treat all episodes alike."
            )
    changed = [any(made.changed[at] for _, made in kept) for at in (0, 1)]

    # Trainers' files list figures by the source's keys, which needs each key's width.
    key_widths, float_features = dict(first.info.key_widths), source.float_features
    for before, recorded, width, names in (
        (source.state, first.info.state_width, layout.state_width, layout.state_names),
        (source.action, first.info.action_width, layout.action_width, layout.action_names),
    ):
        if (width, list(names)) != (recorded, before.names_for(recorded)):
            key_widths = {key: size for key, size in key_widths.items() if key not in before.keys}
            key_widths |= {before.keys[0]: width} if len(before.keys) == 1 else {}
            float_features = {}

    source = replace(
        source,
        state=vector_after(source.state, layout.state_names, changed[0]),
        action=vector_after(source.action, layout.action_names, changed[1]),
        shipped_stats=source.shipped_stats and _no_shipped_stats,
        prefers_shipped_stats=False,
        float_features=float_features,
    )
    return source, key_widths


def vector_after(before: Vector, names: tuple[str, ...], is_changed: bool) -> Vector:
    """Returns the layout of the state or action vector with the names that transforms gave it."""
    groups = {} if is_changed else before.groups  # their dimensions may have moved
    return Vector(before.keys, names, groups, renamed=not set(names) <= set(before.names))


def _no_shipped_stats() -> StatsTable:
    raise RobodataError("the source's statistics are of the episodes before `transforms`.")


def as_transformed(
    accepted: Accepted, made: Transformed, key_widths: Mapping[str, int] | None
) -> Accepted:
    """Returns an episode's record, updated with the length, widths and hashes after transforms."""
    info = accepted.info._replace(
        steps=count_in(made.source_ranges),
        state_width=made.layout.state_width,
        action_width=made.layout.action_width,
        key_widths=accepted.info.key_widths if key_widths is None else key_widths,
        transformed_arrays_digest=made.arrays_digest,
        digest=accepted.info.digest + made.digest,
        repeats_state=made.repeats_state,
        column_types=made.column_types,
        tags=made.tags,
        exported_digest=made.exported_digest,
        packed_digest=made.packed_digest,
        frames_digest=accepted.info.frames_digest + made.frames_digest,
        switches_digest=made.switches_digest,
    )
    return replace(
        accepted,
        info=info,
        texts=dict(made.texts),
        fps=made.fps,
        transformed=made.entry,
        source_ranges=made.source_ranges,
        sample_ranges=made.sample_ranges,
    )
