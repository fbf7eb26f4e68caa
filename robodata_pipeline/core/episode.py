"""An episode, as transforms get it and as statistics, shards and exports are made from it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robodata_pipeline.core import limits
from robodata_pipeline.core.arrays import Floats, Ints
from robodata_pipeline.core.columns import (
    Columns,
    Tag,
    Tags,
    as_column,
    check_column,
    check_tag,
    take_steps,
)
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.source import as_fps
from robodata_pipeline.core.steps import NO_TASK, check_values


@dataclass(frozen=True, eq=False)
class Episode:
    """An episode of T steps, in the robot's units.

    `take` and `replace` return a new episode and leave this one alone.
    """

    name: str
    number: int
    fps: float | None
    state: Floats  # [T, S]
    action: Floats  # [T, A]
    state_names: tuple[str, ...]  # one for each dimension, or none
    action_names: tuple[str, ...]
    # By camera, which of its frames each step shows. The source's step N was recorded with frame N.
    frames: Mapping[str, Ints]
    source_steps: Ints  # [T], the step of the source that each was made from
    tasks: Ints  # [T], keys of `texts`
    texts: Mapping[int, str | None]  # None for a task that the source gives no instruction
    starts_sample: NDArray[np.bool_]  # [T]. The other steps are only read by action chunks
    action_is_next_state: bool = False  # as recorded; else it is a command
    columns: Columns = field(default_factory=dict)  # each [T, ...], by the source's key
    tags: Tags = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.action)

    @property
    def instructions(self) -> list[str]:
        """Returns each step's instruction, or '' where it has none."""
        return [self.texts[task] or "" for task in self.tasks.tolist()]

    def take(self, steps: slice | ArrayLike) -> "Episode":
        """Returns an episode of only these steps: a slice, step numbers, or a mask."""
        every = np.arange(len(self))
        if isinstance(steps, slice):
            at = every[steps]
        else:  # an empty list would become floats
            at = every[np.asarray(steps)] if np.size(steps) else every[:0]
        if at.ndim != 1:
            raise ValueError("`take` wants a slice, a list of step numbers, or a mask of the steps")
        return dataclasses.replace(
            self,
            state=self.state[at],
            action=self.action[at],
            frames={camera: frames[at] for camera, frames in self.frames.items()},
            source_steps=self.source_steps[at],
            tasks=self.tasks[at],
            starts_sample=self.starts_sample[at],
            columns=take_steps(self.columns, at),
        )

    def replace(
        self,
        *,
        state: ArrayLike | None = None,
        action: ArrayLike | None = None,
        state_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
        instructions: str | Sequence[str] | None = None,
        frames: Mapping[str, ArrayLike] | None = None,
        fps: float | None = None,
        starts_sample: ArrayLike | None = None,
        columns: Mapping[str, ArrayLike | None] | None = None,
        tags: Mapping[str, Tag | None] | None = None,
    ) -> "Episode":
        """Returns a copy of an episode with some values replaced, such as its state or action.

        `frames`, `columns` and `tags` change or add only the keys that they name, and None removes
        a column or a tag. A state or an action of another width loses its old names.
        """
        state, state_names = _replaced(self.state, self.state_names, state, state_names)
        action, action_names = _replaced(self.action, self.action_names, action, action_names)
        tasks, texts = self._with_instructions(instructions)
        return dataclasses.replace(
            self,
            state=state,
            action=action,
            state_names=state_names,
            action_names=action_names,
            frames={**self.frames, **{key: np.asarray(at) for key, at in (frames or {}).items()}},
            fps=self.fps if fps is None else fps,
            tasks=tasks,
            texts=texts,
            starts_sample=np.array(
                self.starts_sample if starts_sample is None else starts_sample, bool
            ),
            columns=_updated(self.columns, columns or {}, as_column),
            tags=_updated(self.tags, tags or {}, _as_tag),
        )

    def _with_instructions(
        self, given: str | Sequence[str] | None
    ) -> tuple[Ints, Mapping[int, str | None]]:
        if given is None:
            return self.tasks, self.texts
        each = [given] * len(self) if isinstance(given, str) else list(given)
        if len(each) != len(self) or not all(isinstance(text, str) for text in each):
            raise ValueError(
                f"`instructions` should be a text, or {len(self):,}: one for each step"
            )
        # New texts count down, so that none takes the number of one of the source's tasks.
        first = min(NO_TASK, *self.texts) - 1
        new = {text: first - at for at, text in enumerate(dict.fromkeys(each))}
        tasks = [
            task if text == before else new[text]
            for task, before, text in zip(self.tasks.tolist(), self.instructions, each, strict=True)
        ]
        texts = {**self.texts, **{task: str(text) for text, task in new.items()}}
        return np.array(tasks, np.int64), texts

    def check_made_from(self, source: "Episode") -> None:
        """Raises BadEpisode if a transform returned a malformed episode for the input `source`.

        For example, it has other cameras than before, or arrays of unequal lengths.
        """
        if len(self) > limits.EPISODE_STEPS:
            raise BadEpisode(f"it has {len(self):,} steps; the limit is {limits.EPISODE_STEPS:,}")
        if self.frames.keys() != source.frames.keys():
            raise BadEpisode(f"its cameras are not the source's ({', '.join(source.frames)})")
        if self.fps is not None and as_fps(self.fps) is None:
            raise BadEpisode(f"its fps is {self.fps!r}")
        steps = len(self.source_steps)
        for what, values, names in (
            ("state", self.state, self.state_names),
            ("action", self.action, self.action_names),
        ):
            if values.ndim != 2 or len(values) != steps:
                raise BadEpisode(
                    f"its {what} has the shape {list(values.shape)} for {steps:,} steps "
                    "(`take` changes the steps, and `replace` their values)"
                )
            if names and len(names) != values.shape[1]:
                raise BadEpisode(f"its {what} has {len(names)} names for {values.shape[1]} values")
            check_values(what, values)
        for key, column in self.columns.items():
            check_column(key, column, steps)
        for name, tag in self.tags.items():
            check_tag(name, tag)
        if self.starts_sample.shape != (steps,):
            raise BadEpisode("its starts_sample is not one true or false for each step")
        numbered = {f"frames of '{camera}'": at for camera, at in self.frames.items()}
        for what, at in {**numbered, "source_steps": self.source_steps}.items():
            if at.shape != (steps,) or at.dtype.kind not in "iu":
                raise BadEpisode(f"its {what} are not one whole number for each step")
            if not 0 <= at.min() <= at.max() < len(source):
                raise BadEpisode(f"its {what} are not within 0 to {len(source) - 1}")


def _updated(
    before: Mapping[str, Any], changes: Mapping[str, Any], convert: Callable[[Any], Any]
) -> dict[str, Any]:
    """Returns a dict with `changes` converted and applied, where a None removes its key."""
    return {
        key: convert(value) if key in changes else value
        for key, value in {**before, **changes}.items()
        if value is not None
    }


def _as_tag(value: Any) -> Any:
    """Turns a NumPy scalar, such as `reward.max()`, into Python's own type."""
    return value.item() if isinstance(value, np.generic) else value


def _replaced(
    values: Floats, names: tuple[str, ...], new: ArrayLike | None, new_names: Sequence[str] | None
) -> tuple[Floats, tuple[str, ...]]:
    array = values if new is None else np.array(new, np.float64)
    array = array[:, None] if array.ndim == 1 else array
    if new_names is not None:
        return array, tuple(map(str, new_names))
    return array, names if array.shape[1:] == values.shape[1:] else ()
