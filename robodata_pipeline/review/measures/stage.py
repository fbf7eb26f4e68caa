"""Gives each packed episode its measures and flags, and caches them."""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from robodata_pipeline.core.arrays import Floats
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.records import Records
from robodata_pipeline.format.where import joined_instructions
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.info import digest_of
from robodata_pipeline.ingest.reader import Accepted
from robodata_pipeline.review.measures import episode_flags
from robodata_pipeline.review.measures.dimension_flags import DimensionJudge, UsualMotion
from robodata_pipeline.review.measures.figures import Figures
from robodata_pipeline.review.measures.profiles import (
    Profile,
    Profiles,
    profile_episodes,
    profile_keys,
)
from robodata_pipeline.review.measures.smoothness import smoothness_ranks
from robodata_pipeline.review.measures.time_gaps import judge_clocks
from robodata_pipeline.review.rows import Flag, Row

_ROWS = "rows"


def measure_episodes(context: Context, catalog: Catalog) -> Sequence[Row]:
    """Returns a review table row for each episode, in order, with its quality measures.

    The rows of unusual episodes also have flags.
    """
    cameras = [camera.key for camera in catalog.source.cameras]
    common, keys = profile_keys(catalog)
    key = key_of(catalog.key, common, digest_of(keys), cameras)
    # Tags are not cached, since they change no measure.
    cached = zip(catalog.episodes, context.cache.get_records(_ROWS, key), strict=False)
    rows = Records(Row, (_from_cache(accepted, *fields) for accepted, fields in cached))
    if len(rows) < len(catalog.episodes):
        with profile_episodes(context, catalog) as profiles:
            rows = Records(Row, _compare(catalog, profiles))
        if context.cache.lasting and not context.dry_run:
            context.cache.put_records(_ROWS, (row[2:-1] for row in rows), key)
    return rows


def _from_cache(accepted: Accepted, *fields: Any) -> Row:
    """Makes an episode's review row from its cached fields, those between its name and its tags."""
    *measures, flags = fields
    names = accepted.number, accepted.episode.name
    return Row._make([*names, *measures, [*map(Flag._make, flags)], accepted.info.tags])


def _compare(catalog: Catalog, profiles: Profiles) -> Iterator[Row]:
    """Compares episodes' quality measures, and yields each one's review row with its flags."""
    episodes, each = catalog.episodes, profiles.each
    lengths = np.array([accepted.info.steps for accepted in episodes])
    usual = UsualMotion(profiles.figures, catalog.widths[0])
    # First, since the search takes the most memory.
    of_duplicates = [*episode_flags.duplicate_flags(catalog, profiles.figures, usual.unit, lengths)]
    jerks, jumps, of_dimensions = _judge_dimensions(catalog, usual, profiles.figures)
    instructions = [sys.intern(instruction_of(accepted)) for accepted in episodes]
    ratios, of_lengths = episode_flags.length_flags(lengths, instructions)
    missing, of_gaps = judge_clocks(episodes, [profile.clocks for profile in each])
    ranks = smoothness_ranks([profile.smoothness for profile in each], instructions)
    flags = defaultdict(list)
    for at, flag in chain(
        of_lengths,
        of_gaps,
        of_dimensions,
        episode_flags.lag_flags(catalog, each, lengths),
        episode_flags.stretch_flags(catalog, each, lengths),
        episode_flags.camera_flags(catalog, each),
        of_duplicates,
    ):
        flags[at].append(flag._replace(severity=round(float(flag.severity), 2)))

    ratio, jerk, jump = (values.round(2) for values in (ratios, jerks, jumps))
    return (
        Row(
            episode=accepted.number,
            name=accepted.episode.name,
            status="train" if at < len(catalog.train) else "validation",
            instruction=instructions[at],
            length=accepted.info.steps,
            length_ratio=float(ratio[at]),
            idle_start=profile.idle_start,
            idle_end=profile.idle_end,
            pauses=profile.pauses,
            lag=profile.lag,
            smoothness=profile.smoothness and round(profile.smoothness, 2),
            smoothness_rank=ranks[at],
            jerk=float(jerk[at]),
            jump=float(jump[at]),
            missing_steps=missing[at],
            **_of_stretches(profile, flags.get(at, ()), accepted.info.steps),
            **_of_flags(flags.get(at, [])),
            tags=accepted.info.tags,
        )
        for at, (accepted, profile) in enumerate(zip(episodes, each, strict=True))
    )


def _judge_dimensions(
    catalog: Catalog, usual: UsualMotion, figures: Figures
) -> tuple[Floats, Floats, list[tuple[int, Flag]]]:
    """Returns each episode's jerk and largest jump, and the flags of single dimensions."""
    jerks, jumps, flags = [], [], []
    for first, motion in figures.motions():
        judge = DimensionJudge(catalog, usual, motion)
        jerks.append(judge.jerk())
        jumps.append(judge.jump())
        flags += [(first + at, flag) for at, flag in judge.flags()]
    return np.concatenate(jerks), np.concatenate(jumps), flags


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
