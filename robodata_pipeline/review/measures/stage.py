"""Gives each packed episode its measures and flags, and caches them."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.format.where import joined_instructions
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.reader import Accepted
from robodata_pipeline.review.measures import episode_flags
from robodata_pipeline.review.measures.dimension_flags import DimensionJudge
from robodata_pipeline.review.measures.profiles import (
    Profile,
    Profiles,
    profile_episodes,
    profile_keys,
)
from robodata_pipeline.review.measures.smoothness import smoothness_ranks
from robodata_pipeline.review.measures.time_gaps import judge_clocks
from robodata_pipeline.review.rows import Flag, Row


def measure_episodes(context: Context, catalog: Catalog) -> list[Row]:
    """Returns a review table row for each episode, in order, with its quality measures.

    The rows of unusual episodes also have flags.
    """
    cameras = [camera.key for camera in catalog.source.cameras]
    key = key_of(catalog.key, profile_keys(catalog), cameras)
    cached_key, cached = context.cache.get("rows") or (None, [])
    if cached_key != key:
        cached = [row[:-1] for row in _compare(catalog, profile_episodes(context, catalog))]
        if context.cache.lasting and not context.dry_run:
            context.cache.put("rows", [key, cached])
    # Tags are not cached, since they change no measure.
    return [
        Row._make([*row[:-1], [*map(Flag._make, row[-1])], accepted.info.tags])
        for row, accepted in zip(cached, catalog.episodes, strict=True)
    ]


def _compare(catalog: Catalog, profiles: Profiles) -> list[Row]:
    """Compares episodes' quality measures, and returns each one's review row with its flags."""
    episodes, each = catalog.episodes, profiles.each
    lengths = np.array([accepted.info.steps for accepted in episodes])
    instructions = [*map(instruction_of, episodes)]
    dimensions = DimensionJudge(catalog, profiles.motion)
    ratios, of_lengths = episode_flags.length_flags(lengths, instructions)
    missing, of_gaps = judge_clocks(episodes, [profile.clocks for profile in each])
    ranks = smoothness_ranks([profile.smoothness for profile in each], instructions)
    flags = defaultdict(list)
    for at, flag in chain(
        of_lengths,
        of_gaps,
        dimensions.flags(),
        episode_flags.lag_flags(catalog, each, lengths),
        episode_flags.stretch_flags(catalog, each, lengths),
        episode_flags.camera_flags(catalog, each),
        episode_flags.duplicate_flags(catalog, profiles, dimensions.unit, lengths),
    ):
        flags[at].append(flag._replace(severity=round(float(flag.severity), 2)))

    ratio, jerk, jump = (
        values.round(2).tolist() for values in (ratios, dimensions.jerk(), dimensions.jump())
    )
    return [
        Row(
            episode=accepted.number,
            name=accepted.episode.name,
            status="train" if at < len(catalog.train) else "validation",
            instruction=instructions[at],
            length=accepted.info.steps,
            length_ratio=ratio[at],
            idle_start=profile.idle_start,
            idle_end=profile.idle_end,
            pauses=profile.pauses,
            lag=profile.lag,
            smoothness=profile.smoothness and round(profile.smoothness, 2),
            smoothness_rank=ranks[at],
            jerk=jerk[at],
            jump=jump[at],
            missing_steps=missing.get(at),
            **_of_stretches(profile, flags.get(at, ()), accepted.info.steps),
            **_of_flags(flags.get(at, [])),
        )
        for at, (accepted, profile) in enumerate(zip(episodes, each, strict=True))
    ]


def instruction_of(accepted: Accepted) -> str:
    """Returns an episode's distinct instructions, joined with " / "."""
    return joined_instructions(accepted.texts.values())


def _of_stretches(profile: Profile, flags: Sequence[Flag], length: int) -> dict[str, Any]:
    """Counts an episode's black, frozen and blurred frames.

    Each of the three counts is that of the camera with the most such frames.
    """
    totals: Counter[tuple[str, int]] = Counter()
    for stretch in profile.stretches:
        totals[stretch.kind, stretch.camera] += stretch.steps
    measures = dict.fromkeys(("black", "frozen", "blurred"), 0) if profile.sharpness else {}
    for (kind, camera), steps in totals.items():
        if camera >= 0 and kind in measures:
            measures[kind] = max(measures[kind], steps)
    return measures | {flag.kind: length for flag in flags if flag.camera and flag.start is None}


def _of_flags(flags: list[Flag]) -> dict[str, Any]:
    """Returns the review table's fields that sum up an episode's flagged quality problems.

    They are its longest stuck run, the episode it duplicates, its score, and `flags`, which is
    sorted in place with the worst first.
    """
    if not flags:
        return {"stuck": 0, "flags": []}
    flags.sort(key=lambda flag: -flag.severity)
    worst = {flag.kind: flag.severity for flag in reversed(flags)}
    stuck = [(flag.stop or 0) - (flag.start or 0) for flag in flags if flag.kind == "stuck"]
    return {
        "stuck": max(stuck, default=0),
        "duplicate_of": next((flag.other for flag in flags if flag.kind == "duplicate"), None),
        # By logarithms, so that several kinds of fault can outweigh one wild value.
        "score": round(sum(1 + math.log(severity) for severity in worst.values()), 2),
        "flags": flags,
    }
