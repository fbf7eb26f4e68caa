"""Finds episodes that are almost the same, without comparing each with every other."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.source import Floats, Ints

NEAR_BELOW = 0.12  # of the usual distance between similar episodes
LENGTHS_WITHIN = 0.05
_NEIGHBOUR = 4  # "similar" means this near in rank, so that a few copies of each do not count
_DIRECTIONS, _GROUP, _ROUNDS = 48, 128, 4


def near_duplicates(sketches: NDArray[np.float32], unit: Floats, lengths: Ints) -> dict[int, int]:
    """By position, the episode that each nearly repeats.

    `sketches` is [N, parts, dimensions], and `unit` is each dimension's usual range.
    """
    count = len(sketches)
    if count < 3:
        return {}
    random = np.random.default_rng(0)
    points = _project(sketches, unit, random)
    nearest, distance = np.zeros(count, np.int64), np.full(count, np.inf)
    usual = np.zeros(count)
    for _ in range(1 if count <= _GROUP else _ROUNDS):
        for group in _groups(points, np.arange(count), random):
            own = points[group] - points[group[0]]
            norms = np.einsum("ij,ij->i", own, own)
            squares = norms[:, None] + norms - 2 * own @ own.T
            np.fill_diagonal(squares, np.inf)
            rank = min(_NEIGHBOUR, len(group) - 1) - 1
            usual[group] = np.partition(squares, rank)[:, rank]
            found, least = group[squares.argmin(axis=1)], squares.min(axis=1)
            closer = least < distance[group]
            nearest[group[closer]], distance[group[closer]] = found[closer], least[closer]
    is_near = distance < NEAR_BELOW**2 * np.median(usual)
    is_near &= np.abs(lengths - lengths[nearest]) <= LENGTHS_WITHIN * lengths
    return {at: int(nearest[at]) for at in np.flatnonzero(is_near).tolist()}


def _project(sketches: NDArray[np.float32], unit: Floats, random: np.random.Generator) -> Floats:
    """Onto a few random directions, which roughly keeps distances."""
    directions = random.normal(size=(*sketches.shape[1:], _DIRECTIONS)) / unit[:, None]
    blocks = np.array_split(sketches, len(sketches) // 4096 + 1)
    return np.concatenate([np.tensordot(block, directions, 2) for block in blocks])


def _groups(points: Floats, members: Ints, random: np.random.Generator) -> Iterator[Ints]:
    """Halves them along random directions. Near points seldom part, and hardly in every round."""
    if len(members) <= _GROUP:
        yield members
        return
    order = np.argsort(points[members] @ random.normal(size=_DIRECTIONS), kind="stable")
    for half in np.array_split(members[order], 2):
        yield from _groups(points, half, random)
