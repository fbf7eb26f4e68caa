"""Finds episodes that are almost the same, without comparing each with every other.

The other episodes only help to find the candidates. Whether two are alike depends on them alone.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Floats, Ints

NEAR_WITHIN = 0.1  # of how far a dimension's sketch moves in the two episodes
LENGTHS_WITHIN = 0.05
_RESTING_SHARE = 0.2  # a dimension that hardly moves is judged by this share of the others' motion
_CANDIDATES = 3  # for each episode, in each round
_DIRECTIONS, _GROUP, _ROUNDS = 48, 128, 4

Sketches = NDArray[np.float32]  # [N, parts, dimensions]: the mean of each part of an episode


def near_duplicates(sketches: Sketches, unit: Floats, lengths: Ints) -> dict[int, int]:
    """Finds near-duplicate episodes, and maps the index of each to that of the one it repeats.

    `unit` is each dimension's usual range.
    """
    count, random, found = len(sketches), np.random.default_rng(0), dict[int, int]()
    points = _project(sketches, unit, random)
    for _ in range(1 if count <= _GROUP else _ROUNDS):
        for group in _groups(points, np.arange(count), random):
            firsts, seconds = _candidates(points, group)
            longer = np.maximum(lengths[firsts], lengths[seconds])
            kept = np.abs(lengths[firsts] - lengths[seconds]) <= LENGTHS_WITHIN * longer
            kept[kept] = _are_alike(sketches[firsts[kept]], sketches[seconds[kept]])
            for first, second in zip(firsts[kept].tolist(), seconds[kept].tolist(), strict=True):
                found.setdefault(first, second)
                found.setdefault(second, first)
    return found


def _are_alike(first: Sketches, second: Sketches) -> NDArray[np.bool_]:
    """Tells for each pair of episodes whether their states and actions are nearly the same."""
    motion = np.maximum(np.ptp(first, axis=1), np.ptp(second, axis=1))
    usual = np.sort(motion, axis=1)[:, [motion.shape[1] * 3 // 4]]
    allowed = NEAR_WITHIN * np.maximum(motion, _RESTING_SHARE * usual)
    return np.asarray((np.abs(first - second).max(axis=1) <= allowed).all(axis=1))


def _candidates(points: Floats, group: Ints) -> tuple[Ints, Ints]:
    """Finds each episode's few nearest neighbours within a group, as possible duplicates.

    Returns the pairs as two arrays of episode indices.
    """
    own = points[group] - points[group[0]]
    norms = np.einsum("ij,ij->i", own, own)
    squares = norms[:, None] + norms - 2 * own @ own.T
    np.fill_diagonal(squares, np.inf)
    firsts, seconds = [group[:0]], [group[:0]]
    for _ in range(min(_CANDIDATES, len(group) - 1)):
        nearest = squares.argmin(axis=1)
        squares[np.arange(len(group)), nearest] = np.inf
        firsts.append(group)
        seconds.append(group[nearest])
    return np.concatenate(firsts), np.concatenate(seconds)


def _project(sketches: Sketches, unit: Floats, random: np.random.Generator) -> Floats:
    """Projects episodes' coarse trajectories onto random directions, roughly keeping distances."""
    directions = random.normal(size=(*sketches.shape[1:], _DIRECTIONS)) / unit[:, None]
    blocks = np.array_split(sketches, len(sketches) // 4096 + 1)
    return np.concatenate([np.tensordot(block, directions, 2) for block in blocks])


def _groups(points: Floats, members: Ints, random: np.random.Generator) -> Iterator[Ints]:
    """Splits episodes into small groups of similar ones, within which duplicates are sought.

    It halves their `points` along random directions. Near-duplicates seldom land in different
    groups, so repeating this a few times finds nearly all.
    """
    if len(members) <= _GROUP:
        yield members
        return
    order = np.argsort(points[members] @ random.normal(size=_DIRECTIONS), kind="stable")
    for half in np.array_split(members[order], 2):
        yield from _groups(points, half, random)
