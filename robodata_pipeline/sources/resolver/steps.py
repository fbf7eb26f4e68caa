"""Turns the rows that any format reads into an episode's steps."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Floats, Ints
from robodata_pipeline.core.cameras import FrameSink, FrameStream
from robodata_pipeline.core.columns import Column, check_messages, holds_texts, take_steps
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.identity import UNKNOWN
from robodata_pipeline.core.outcomes import end_early
from robodata_pipeline.core.records import Slotted
from robodata_pipeline.core.steps import FailedEpisode, Steps, path_of
from robodata_pipeline.sources.arrays import NEXT_STATE, step_times
from robodata_pipeline.sources.description import Keys, RowReader, Rows
from robodata_pipeline.sources.labels import USUAL_TEXTS, usual_instruction
from robodata_pipeline.sources.resolver.success import has_failed

Order = tuple[int, ...]  # where each dimension lies in the stored values; empty for "as stored"


class Recipe(NamedTuple):
    """Names the source's columns from which each step's state, action and instruction are read."""

    state: Keys
    action: Keys  # empty where each step's action is the next state
    columns: tuple[tuple[str, Column], ...] = ()  # those that the steps carry along
    required: Keys = ()  # the columns without which an episode is bad
    instruction: str | None = None  # the column or the tag that holds it
    clock: str | None = None  # the column of timestamps, which an episode may lack
    drops_failed: bool = False
    state_order: Order = ()
    action_order: Order = ()


@dataclass(frozen=True, slots=True)
class StepsFromRows(Slotted):
    """Assembles episodes' states, actions and instructions from the columns of a `RowReader`."""

    rows: RowReader
    recipe: Recipe

    @property
    def files(self) -> tuple[str, ...]:
        return self.rows.files

    @property
    def cache_key(self) -> tuple[object, ...]:
        recipe = self.recipe
        columns = [(key, column.dtype, column.shape) for key, column in recipe.columns]
        vectors = recipe.state, recipe.action, recipe.state_order, recipe.action_order
        others = columns, recipe.required, recipe.instruction, recipe.clock, recipe.drops_failed
        return self.rows.cache_key, vectors, others

    def identify(self, root: Path, parts: Sequence[int]) -> Iterator[str]:
        identities: list[str] = []
        with suppress(BadEpisode):
            identities.extend(self.rows.identify(root, parts))
        return iter(identities + [UNKNOWN] * (len(parts) - len(identities)))

    def read(self, root: Path, parts: Sequence[int]) -> Iterator[Steps | BadEpisode]:
        done = 0
        try:
            for rows in self.rows.read(root, parts):
                done += 1
                try:
                    yield self._steps(rows) if isinstance(rows, Rows) else rows
                except BadEpisode as fault:
                    yield fault
        except BadEpisode as fault:
            yield from [fault] * (len(parts) - done)

    def _steps(self, rows: Rows) -> Steps:
        recipe = self.recipe
        if recipe.drops_failed and has_failed(rows.tags):
            raise FailedEpisode
        for key in (*recipe.state, *recipe.action, *recipe.required, recipe.instruction):
            if key and key in rows.faults:
                raise rows.faults[key]
        if rows.fault:
            raise rows.fault

        count = self._count_rows(rows)
        kept = np.arange(count)
        if rows.skip is not None:
            self._check_length("the flags of skipped rows", len(rows.skip), count, rows)
            kept = np.setdiff1d(kept, np.flatnonzero(rows.skip))
        # The last row makes no step if it has no action, and there is no next state either.
        lacks_action = rows.has_final_observation or rows.has_invalid_last_action
        at = kept[:-1] if lacks_action or not recipe.action else kept
        # Slicing copies nothing, which counts where a table holds many short episodes.
        taken = slice(len(at)) if len(kept) == count else at

        widths = {
            key: math.prod(rows.columns[key].shape[1:]) for key in recipe.state + recipe.action
        }
        state = _joined("state", rows, recipe.state, recipe.state_order)
        if recipe.action:
            action = _joined("action", rows, recipe.action, recipe.action_order)[taken]
        else:
            action, widths[NEXT_STATE] = state[kept[1:]], state.shape[1]
        tasks, texts = self._instructions(rows, count)
        if rows.seconds is None:
            time = step_times(rows.columns.get(recipe.clock or ""), at, count)
        else:
            time = rows.seconds[taken]
        columns = dict(self._columns(rows, count))
        if len(at) < len(kept):  # the last row makes no step, but may hold the reward
            of_rows = {key: values[kept[kept < len(values)]] for key, values in columns.items()}
            columns = end_early(of_rows, len(at))
        else:
            columns = take_steps(columns, taken)
        steps = Steps(
            state=state[taken],
            action=action,
            task=tasks[taken],
            row=at if rows.numbers is None else rows.numbers[taken],
            time=time,
            trimmed=len(kept) - len(at),
            skipped=count - len(kept),
            first_frame=rows.first_frame,
            texts=texts,
            key_widths=widths,
            columns=columns,
            tags=rows.tags,
        )
        if not (placed := rows.placement):
            return steps
        return replace(
            steps,
            trimmed=steps.trimmed + placed.trimmed_end,
            trimmed_start=placed.trimmed_start,
            frames=placed.frames[taken],
            grid=placed.grid,
            clocks=placed.clocks,
            notes=placed.notes,
        )

    def _count_rows(self, rows: Rows) -> int:
        """Counts the rows of an episode's state, after checking that the action has as many."""
        recipe = self.recipe
        first = (recipe.action or recipe.state)[0]
        count = len(rows.columns[first])
        extra = int(rows.has_final_observation and bool(recipe.action))
        for keys, expected in ((recipe.action, count), (recipe.state, count + extra)):
            for key in keys:
                if (length := len(rows.columns[key])) == expected:
                    continue
                found = f"{path_of(self)} has {length:,} rows of '{key}'"
                if expected == count:
                    raise BadEpisode(f"{found} but {count:,} of '{first}'")
                raise BadEpisode(
                    f"{found} for {count:,} of '{first}', where the other episodes have one more"
                )
        return count + extra

    def _check_length(self, what: str, length: int, count: int, rows: Rows) -> None:
        """Raises BadEpisode unless an episode's column has `count` rows.

        One fewer is allowed where the last row is only an observation, with no action after it.
        """
        recipe = self.recipe
        may_lack_last = rows.has_final_observation or not recipe.action
        if length != count and not (may_lack_last and length == count - 1):
            first = (recipe.action or recipe.state)[0]
            raise BadEpisode(
                f"{path_of(self)} has {length:,} rows of {what} but "
                f"{len(rows.columns[first]):,} of '{first}'"
            )

    def _instructions(self, rows: Rows, count: int) -> tuple[Ints, tuple[str, ...]]:
        """Returns an instruction number for each step of an episode, and the texts that they index.

        No texts are returned if the numbers refer to the dataset's own list of tasks.
        """
        recipe = self.recipe
        if rows.tasks is not None:
            return rows.tasks, ()
        texts: list[str] = []
        if recipe.instruction and recipe.instruction in rows.columns:
            texts = rows.columns[recipe.instruction].tolist()
        elif recipe.instruction and recipe.instruction in rows.tags:
            texts = [str(rows.tags[recipe.instruction])]
        elif not recipe.instruction or usual_instruction([recipe.instruction]):
            # One usual name stands for the others, since a source's episodes may differ in it.
            texts = _usual_texts(rows)
        if not any(texts[1:]):  # some recorders write it in the first row only
            return np.zeros(count, np.int64), tuple(texts[:1])
        self._check_length("'instruction'", len(texts), count, rows)
        numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
        return np.array([numbers[text] for text in texts], np.int64), tuple(numbers)

    def _columns(self, rows: Rows, count: int) -> Iterator[tuple[str, NDArray[Any]]]:
        """Yields an episode's extra columns, converted to the dataset's type and shape for each.

        A column of the wrong length, type or shape is left out, or raises BadEpisode if required.
        """
        for key, column in self.recipe.columns:
            if key not in rows.columns:
                continue
            try:
                self._check_length(f"'{key}'", len(rows.columns[key]), count, rows)
                yield key, _as_described(key, rows.columns[key], column)
            except BadEpisode:
                if key in self.recipe.required:
                    raise


class InterleavedSteps(StepsFromRows):
    """Reads an episode's steps and frames in one pass, for formats like bags that mix them."""

    def read_with_frames(self, root: Path, sinks: Mapping[FrameStream, FrameSink]) -> Steps:
        return self._steps(self.rows.read_with_frames(root, sinks))  # type: ignore[attr-defined]


def _usual_texts(rows: Rows) -> list[str]:
    """Returns an episode's instructions from a tag or a column that has a customary name for them.

    The episode's own texts are preferred to those that it shares with a group of episodes.
    """
    said = {name: [tag] for name, tag in rows.tags.items() if isinstance(tag, str)}
    of_steps = (name for name in USUAL_TEXTS if name in rows.columns)
    said |= {
        name: rows.columns[name].tolist() for name in of_steps if holds_texts(rows.columns[name])
    }
    own = [name for name in said if name not in rows.inherited_tags]
    name = said and (usual_instruction(own) or usual_instruction(said, USUAL_TEXTS))
    return said[name] if name else []


def _joined(role: str, rows: Rows, keys: Keys, order: Order) -> Floats:
    """Concatenates an episode's columns into its state or action, as [rows, dimensions]."""
    flat = []
    for key in keys:
        values = rows.columns[key]
        if values.dtype.kind not in "biuf":
            raise BadEpisode(f"it holds text, not numbers, in its column '{key}'")
        flat.append(values.reshape(len(values), math.prod(values.shape[1:])))
    joined = np.concatenate(flat, axis=1, dtype=np.float64)
    if order and joined.shape[1] != len(order):
        raise BadEpisode(f"its {role} has {joined.shape[1]} dimensions for {len(order)} names")
    return joined[:, order] if order else joined


def _as_described(key: str, values: NDArray[Any], column: Column) -> NDArray[Any]:
    """Returns a column's values in the shape and type that all episodes share."""
    if column.is_text:
        if values.dtype.kind in "biuf":
            raise BadEpisode(f"its '{key}' holds numbers where the rest hold {column.dtype}")
        check_messages(key, values)
        return values
    width, usual = math.prod(values.shape[1:]), math.prod(column.shape)
    if values.dtype.kind not in "biuf":
        raise BadEpisode(f"its '{key}' holds text where the rest hold {column.dtype}")
    if width != usual:
        raise BadEpisode(f"its '{key}' has {width:,} values a row where the rest have {usual:,}")
    with np.errstate(invalid="ignore", over="ignore"):
        converted = values.astype(column.dtype, copy=False)
    if converted.dtype.kind != "f" and not np.array_equal(converted, values):
        raise BadEpisode(f"its '{key}' has empty values, or others that are no {column.dtype}")
    return converted.reshape(len(values), *column.shape)
