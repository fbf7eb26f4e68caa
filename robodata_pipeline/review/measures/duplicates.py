"""Finds episodes that are almost the same, without comparing each with every other.

The other episodes only help to find the candidates. Whether two are alike depends on them alone.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Floats, Ints
from robodata_pipeline.core.steps import FLOAT32_MAX

NEAR_WITHIN = 0.1  # of how far a dimension's sketch moves in the two episodes
LENGTHS_WITHIN = 0.05
_RESTING_SHARE = 0.2  # a dimension that hardly moves is judged by this share of the others' motion
_CANDIDATES = 3  # for each episode, in each round
_DIRECTIONS, _GROUP, _ROUNDS = 16, 128, 4
_EPISODES_AT_ONCE = 4096

Sketches = NDArray[np.float32]  # [N, parts, dimensions]: the mean of each part of an episode
Points = NDArray[np.float32]  # [N, _DIRECTIONS]


def near_duplicates(
    read: Callable[[Ints], Sketches], unit: Floats, lengths: Ints
) -> dict[int, int]:
    """Finds near-duplicate episodes, and maps the index of each to that of the one it repeats.

    `read` gives the sketches at some indices, and `unit` is each dimension's usual range.
    """
    count, random, found = len(lengths), np.random.default_rng(0), dict[int, int]()
    for _ in range(1 if count <= _GROUP else _ROUNDS):
        for group in _groups(_project(read, count, unit, random), np.arange(count), random):
            sketches = read(group)
            pairs = _candidates((sketches / unit).reshape(len(group), -1))
            firsts, seconds = group[pairs]
            longer = np.maximum(lengths[firsts], lengths[seconds])
            kept = np.abs(lengths[firsts] - lengths[seconds]) <= LENGTHS_WITHIN * longer
            kept[kept] = _are_alike(*sketches[pairs[:, kept]])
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


def _candidates(points: Floats) -> Ints:
    """Finds each episode's few nearest neighbours within a group, as possible duplicates.

    Returns the pairs as [2, N] indices into the group.
    """
    own, group = points - points[0], np.arange(len(points))
    norms = np.einsum("ij,ij->i", own, own)
    # `@` would start threads, which take a hundred times as long where the cores are busy.
    squares = norms[:, None] + norms - 2 * np.einsum("ik,jk->ij", own, own)
    np.fill_diagonal(squares, np.inf)
    firsts, seconds = [group[:0]], [group[:0]]
    for _ in range(min(_CANDIDATES, len(group) - 1)):
        nearest = squares.argmin(axis=1)
        squares[group, nearest] = np.inf
        firsts.append(group)
        seconds.append(nearest)
    return np.array([np.concatenate(firsts), np.concatenate(seconds)])


def _project(
    read: Callable[[Ints], Sketches], count: int, unit: Floats, random: np.random.Generator
) -> Points:
    """Projects episodes' coarse trajectories onto random directions, roughly keeping distances."""
    blocks = _blocks(np.arange(count))
    # Far from zero, float32 would lose the differences between episodes.
    centre = np.median(read(blocks[0]).astype(np.float64), axis=0)
    directions = random.normal(size=(*centre.shape, _DIRECTIONS)) / unit[:, None]
    points = np.empty((count, _DIRECTIONS), np.float32)
    for block in blocks:
        exact = np.tensordot(read(block) - centre, directions, 2)
        points[block] = exact.clip(-FLOAT32_MAX, FLOAT32_MAX)
    return points


def _blocks(indices: Ints) -> list[Ints]:
    return [
        indices[at : at + _EPISODES_AT_ONCE] for at in range(0, len(indices), _EPISODES_AT_ONCE)
    ]


def _groups(points: Points, members: Ints, random: np.random.Generator) -> Iterator[Ints]:
    """Splits episodes into small groups of similar ones, within which duplicates are sought.

    It halves their `points` along random directions. Near-duplicates seldom land in different
    groups, so repeating this a few times finds nearly all.
    """
    if len(members) <= _GROUP:
        yield members
        return
    direction = random.normal(size=_DIRECTIONS)
    along = np.concatenate([points[block] @ direction for block in _blocks(members)])
    order = np.argsort(along, kind="stable")
    for half in np.array_split(members[order], 2):
        yield from _groups(points, half, random)
