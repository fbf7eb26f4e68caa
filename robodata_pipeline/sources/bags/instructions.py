"""A recording's instruction: the texts of a topic, or a label that the recorder was given."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.source import Ints
from robodata_pipeline.sources.labels import INSTRUCTIONS, TASKS

_USUAL = (*INSTRUCTIONS, "operator_prompt", *TASKS)


def usual_name(names: Iterable[str]) -> str | None:
    """The topic or label that is named most like an instruction."""
    by_end = {re.split(r"[./]", name)[-1].lower(): name for name in reversed(list(names))}
    return next((by_end[end] for end in _USUAL if end in by_end), None)


def text_of(message: Any) -> str | None:
    text = getattr(message, "data", getattr(message, "text", message))
    return text if isinstance(text, str) else None


class Instructions:
    def __init__(self, name: str | None) -> None:
        """`name` is a topic's or a label's. Without one, a label of a usual name counts."""
        self._name = name
        self.topics = [name] if name else []
        self.logged: list[int] = []  # of each change of text
        self._texts: list[str] = []

    def add(self, logged: int, message: Any) -> None:
        if (text := text_of(message)) is None:
            raise BadEpisode("holds no text")
        if [text] != self._texts[-1:]:
            self.logged.append(logged)
            self._texts.append(text)

    def by_step(
        self, times: Ints, steps: Ints, labels: Mapping[str, str]
    ) -> tuple[Ints, list[str]]:
        """Each step's place among the texts. A lone text is the whole episode's, however late."""
        texts = self._texts or [self._label(labels)]
        if len(said := set(filter(None, texts))) <= 1:
            return np.zeros(len(steps), np.int64), [*said]
        order = np.argsort(times, kind="stable")
        in_turn = ["", *(texts[at] for at in order)]
        shown = [in_turn[at] for at in np.searchsorted(times[order], steps, "right")]
        numbers = {text: number for number, text in enumerate(dict.fromkeys(shown))}
        return np.array([numbers[text] for text in shown], np.int64), [*numbers]

    def _label(self, labels: Mapping[str, str]) -> str:
        """Any usual name stands for the others: some recordings have a topic, and some a label."""
        if self._name and (self._name in labels or not usual_name([self._name])):
            return labels.get(self._name, "")
        return labels.get(usual_name(labels) or "", "")
