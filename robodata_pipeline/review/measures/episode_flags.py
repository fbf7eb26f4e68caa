"""Flags episodes and their stretches for length, lag, idling, camera faults and duplicates."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from robodata_pipeline.core.arrays import Floats, Ints
from robodata_pipeline.core.errors import counted
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.reader import Accepted
from robodata_pipeline.ingest.selection import label
from robodata_pipeline.review.measures.dimension_flags import Found
from robodata_pipeline.review.measures.duplicates import near_duplicates
from robodata_pipeline.review.measures.figures import Figures
from robodata_pipeline.review.measures.profiles import Profile
from robodata_pipeline.review.measures.stretches import OddStretch, steps_in
from robodata_pipeline.review.measures.usual import FEWEST_OF_A_TASK, Usual, doubt_of, few_of
from robodata_pipeline.review.rows import Flag, steps_text

FEWEST_TO_COMPARE = 3
LENGTH_SPREADS, SHORT_BY, LONG_BY = 3, 1.6, 2
LAG_SPREADS, LAG_SECONDS, LAG_STEPS = 4, 0.08, 2.5
IDLE_SPREADS, IDLE_SECONDS, PAUSE_SECONDS = 4, 2, 3
SHARPNESS_SPREADS, BLURRED_BY = 4, 2
HABIT_RATIO, FEW = 2, 3
CERTAIN = 4  # the severity of what is a fault in any dataset


def length_flags(lengths: Ints, instructions: Sequence[str]) -> tuple[Floats, Found]:
    """Returns each episode's length as a multiple of the usual, and flags for the outliers.

    Where a task has enough episodes, they are compared only with each other.
    """
    tasks = defaultdict(list)
    for at, instruction in enumerate(instructions):
        tasks[instruction].append(at)
    logs = np.log(lengths)
    median, spread = np.tile(np.array(Usual.of(logs))[:, None], len(logs))
    for members in tasks.values():
        if len(members) >= FEWEST_OF_A_TASK:
            median[members], spread[members] = Usual.of(logs[members])
    off = logs - median
    margin = np.maximum(LENGTH_SPREADS * spread, np.log(np.where(off < 0, SHORT_BY, LONG_BY)))
    severity = np.abs(off) / margin if len(lengths) >= FEWEST_TO_COMPARE else np.zeros(len(off))

    def flag(at: int) -> Flag:
        text = f"has {counted(int(lengths[at]), 'step')}, where {np.exp(median[at]):,.0f} are usual"
        return Flag("short" if off[at] < 0 else "long", text, float(severity[at]))

    return np.exp(off), ((at, flag(at)) for at in np.flatnonzero(severity > 1).tolist())


def lag_flags(catalog: Catalog, profiles: Sequence[Profile], lengths: Ints) -> Found:
    """Flags the episodes whose state follows the action with an unusual lag, or hardly at all."""
    lags = {at: profile.lag for at, profile in enumerate(profiles) if profile.lag is not None}
    if len(lags) < max(FEWEST_TO_COMPARE, len(profiles) / 2):
        return
    usual = Usual.of([*lags.values()])
    margin = usual.margin(LAG_SPREADS, max(LAG_STEPS, LAG_SECONDS * (catalog.fps or 0)))
    for at, lag in lags.items():
        if (severity := abs(lag - usual.median) / margin) > 1:
            how = "trails" if lag >= 0 else "leads"
            text = f"the state {how} the action by {counted(abs(lag), 'step')}"
            yield at, Flag("lag", f"{text}, where a lag of {usual.median:g} is usual", severity)
    if len(lags) >= FEWEST_OF_A_TASK and len(profiles) - len(lags) <= few_of(len(profiles)):
        for at in np.flatnonzero(lengths >= 0.75 * np.median(lengths)).tolist():
            if at not in lags and profiles[at].idle_start < lengths[at]:
                yield at, Flag("lag", "the state follows the action too loosely to show a lag", 2)


def stretch_flags(catalog: Catalog, profiles: Sequence[Profile], lengths: Ints) -> Found:
    """Flags episodes in which the robot idles, or a camera fails, for longer than in the others."""
    alike: dict[tuple[str, int], list[tuple[int, OddStretch]]] = defaultdict(list)
    for at, profile in enumerate(profiles):
        for stretch in profile.stretches:
            alike[stretch.kind, stretch.camera].append((at, stretch))
    episodes = catalog.episodes
    for (kind, camera), found in alike.items():
        longest = np.zeros(len(profiles))
        for at, stretch in found:
            longest[at] = max(longest[at], stretch.steps)
        limit = _limit(kind, longest, catalog.fps)
        key = catalog.source.cameras[camera].key if camera >= 0 else None
        for at, stretch in found:
            if key:
                share = stretch.steps / lengths[at]
                # Most of an episode is too much, even if all episodes are like that.
                severity = min(max(stretch.steps / limit, 2 * share), 1 + CERTAIN * share)
            else:
                severity = stretch.steps / limit
            if severity > 1:
                text = _describe(stretch, key, episodes[at].fps)
                yield at, Flag(stretch.kind, text, severity, *stretch[1:3], camera=key)


def _limit(kind: str, longest: Floats, fps: float | None) -> float:
    """Returns the number of steps above which an idle spell or a camera fault is flagged.

    `longest` has each episode's longest run of this `kind`, which shows what is usual in the
    dataset.
    """
    if kind in ("black", "undecodable"):
        return 0.5
    if kind in ("frozen", "blurred"):
        # What one in ten episodes has is the recorder's habit, unless those are only a few.
        rank = max(len(longest) // 10, min(FEW, len(longest) // 2))
        return max(HABIT_RATIO * float(np.sort(longest)[-1 - rank]), 0.5)
    usual = Usual.of(longest)
    if kind == "still":
        return max(2 * usual.median, 1)
    seconds = (PAUSE_SECONDS if kind == "pause" else IDLE_SECONDS) * doubt_of(len(longest)) ** 0.5
    return usual.median + usual.margin(IDLE_SPREADS, max(5, steps_in(seconds, fps)))


def _describe(stretch: OddStretch, camera: str | None, fps: float | None) -> str:
    where = steps_text(stretch.start, stretch.stop)
    if camera:
        return f"camera '{camera}' is {stretch.kind} in {where}"
    if stretch.kind == "still":
        return "the robot never moves"
    how_long = f"{stretch.steps / fps:.1f} s" if fps else counted(stretch.steps, "step")
    what = {"idle_start": "waits at the start", "idle_end": "waits at the end", "pause": "pauses"}
    return f"{what[stretch.kind]} for {how_long}, in {where}"


def camera_flags(catalog: Catalog, profiles: Sequence[Profile]) -> Found:
    """Flags the episodes in which a camera is black or blurred throughout, unlike in the rest."""
    episodes = catalog.episodes
    for slot, camera in enumerate(catalog.cameras):
        key = catalog.source.cameras[camera].key
        missing = [at for at, accepted in enumerate(episodes) if accepted.info.placeholders[camera]]
        if len(missing) <= few_of(len(episodes)):  # else it was simply not always mounted
            text = f"camera '{key}' is black throughout"
            yield from ((at, Flag("black", text, CERTAIN, camera=key)) for at in missing)
        sharp = {
            at: profile.sharpness[slot]
            for at, profile in enumerate(profiles)
            if profile.sharpness[slot]
        }
        if len(sharp) >= FEWEST_TO_COMPARE:
            usual = Usual.of(np.log([*sharp.values()]))
            margin = usual.margin(SHARPNESS_SPREADS, math.log(BLURRED_BY))
            for at, sharpness in sharp.items():
                if (severity := (usual.median - math.log(sharpness)) / margin) > 1:
                    text = f"camera '{key}' is blurred throughout"
                    yield at, Flag("blurred", text, severity, camera=key)


def duplicate_flags(catalog: Catalog, figures: Figures, unit: Floats, lengths: Ints) -> Found:
    """Flags the episodes whose states and actions are the same as another's, or nearly so.

    Both of a pair are flagged, since nothing tells which is the original.
    """
    episodes = catalog.episodes
    firsts, copies = _exact_copies(episodes)
    near = near_duplicates(lambda some: figures.sketches(firsts[some]), unit, lengths[firsts])
    pairs = {int(firsts[at]): (int(firsts[other]), "nearly the same") for at, other in near.items()}
    pairs |= {first: (copy, "the same") for copy, first in reversed(copies.items())}
    pairs |= {copy: (first, "the same") for copy, first in copies.items()}
    for at, (other, how) in pairs.items():
        repeated = episodes[other].episode
        text = f"has {how} states and actions as {label(repeated)}"
        if (at < len(catalog.train)) != (other < len(catalog.train)):
            text += ", which is on the other side of the validation split"
        yield at, Flag("duplicate", text, CERTAIN, other=repeated.number)


def _exact_copies(episodes: Sequence[Accepted]) -> tuple[Ints, dict[int, int]]:
    """Finds the episodes whose states and actions are exactly those of an earlier one.

    Returns the indices of all the others, and for each such copy the index of that earliest one.
    """
    digests = np.fromiter((bytes.fromhex(each.info.arrays_digest) for each in episodes), "S16")
    _, firsts, which = np.unique(digests, return_index=True, return_inverse=True)
    (copies,) = np.nonzero(firsts[which] != np.arange(len(episodes)))
    return np.sort(firsts), dict(zip(copies.tolist(), firsts[which[copies]].tolist(), strict=True))
