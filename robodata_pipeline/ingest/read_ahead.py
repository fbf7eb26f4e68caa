"""Makes it cheap to pick single episodes out of a table that many share."""

import time
from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from pathlib import Path

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.source import EpisodeRef
from robodata_pipeline.core.steps import StepReader, Steps, checked_steps

_BYTES_HELD = 256 << 20


class ReadAhead:
    """Reads an episode's steps, and keeps the next episodes of the same file in memory for later.

    It reads ahead only for as long as the wanted episode took, so a call takes at most twice the
    time. Where opening the file is the main cost, as in parquet, that covers hundreds of episodes.
    """

    def __init__(self, root: Path, refs: Sequence[EpisodeRef]) -> None:
        self._root, self._refs = root, refs
        self._held: dict[StepReader, dict[int, Steps]] = {}  # by table, and then by part
        self._held_bytes = 0

    def read(self, ref: EpisodeRef) -> Steps | BadEpisode:
        table, held = ref.step_reader, self._held.get(ref.step_reader)
        if held and ref.part in held:
            return deepcopy(held[ref.part])  # the caller may change its arrays
        if held is None:  # one look at a table is no sign of more
            self._held[table] = {}
            return next(checked_steps(table, self._root, [ref.part]))

        position = self._parts[table].index(ref.part)
        in_turn = self._parts[table][position:] + self._parts[table][:position]
        parts = [part for part in in_turn if part not in held]
        started = time.thread_time()
        results = checked_steps(table, self._root, parts)
        wanted = next(results)
        deadline = 2 * time.thread_time() - started
        self._hold(table, ref.part, wanted)
        for part, steps in zip(parts[1:], results, strict=True):
            self._hold(table, part, steps)
            if time.thread_time() > deadline:
                break
        return wanted

    @cached_property
    def _parts(self) -> dict[StepReader, list[int]]:
        parts = defaultdict(list)
        for ref in self._refs:
            if ref.is_usable:
                parts[ref.step_reader].append(ref.part)
        return parts

    def _hold(self, table: StepReader, part: int, steps: Steps | BadEpisode) -> None:
        if isinstance(steps, BadEpisode):
            return
        if self._held_bytes > _BYTES_HELD:
            self._held, self._held_bytes = {}, 0
        # A copy, since a view would keep the whole table in memory.
        self._held.setdefault(table, {})[part] = deepcopy(steps)
        arrays = [*steps.arrays().values(), *steps.columns.values()]
        self._held_bytes += sum(array.nbytes for array in arrays)
