"""Gives every step its instruction, and every instruction its number."""

from collections.abc import Mapping, Sequence
from itertools import count

from robodata_pipeline.config.dataset import TASK_PLACEHOLDER, DatasetConfig
from robodata_pipeline.core.hashing import key_of, seeded_fraction
from robodata_pipeline.core.source import EpisodeRef
from robodata_pipeline.ingest.info import EpisodeInfo


def texts_of(
    episode: EpisodeRef, info: EpisodeInfo, config: DatasetConfig
) -> dict[int, str | None]:
    """Returns the instruction for each of an episode's task numbers, or a prompt drawn for it."""
    texts = {task: episode.text_of(task, info.texts) for task in info.tasks}
    if not (prompts := config.prompts):
        return texts
    prompt = prompts[int(seeded_fraction(config.seed, "prompt", episode.name) * len(prompts))]
    if TASK_PLACEHOLDER not in prompt:
        return dict.fromkeys(texts, prompt)
    return {task: text and prompt.replace(TASK_PLACEHOLDER, text) for task, text in texts.items()}


class TaskNumbering:
    """Gives each language instruction of a dataset its `task_index` in the shards.

    The source's own numbers are kept, and other texts are numbered in order of appearance. With
    `by_text` they are numbered by a hash instead, so that a new text renumbers no other.
    """

    def __init__(
        self, source_tasks: Mapping[int, str], prompts: Sequence[str], by_text: bool
    ) -> None:
        self._by_text = by_text
        whole = dict.fromkeys(prompt for prompt in prompts if TASK_PLACEHOLDER not in prompt)
        self.texts = dict(enumerate(whole)) if prompts else dict(source_tasks)
        self._numbers = {text: number for number, text in self.texts.items()}
        self._next = max(self.texts, default=-1) + 1

    def number(self, task: int, known: str | None) -> int:
        """Returns the shards' `task_index` for a source's task number and instruction text."""
        text = known or ""
        # Tasks without any text still differ by number.
        if known is None and 0 <= task < 2**31 and self.texts.setdefault(task, "") == "":
            self._next = max(self._next, task + 1)
        if self.texts.get(task) == text:
            return task
        if text not in self._numbers:
            number = self._free_number(text)
            self.texts[number], self._numbers[text] = text, number
        return self._numbers[text]

    def _free_number(self, text: str) -> int:
        if self._by_text:
            # The upper half of an int32, far above any source's own numbers.
            drawn = (2**30 + int(key_of(text, turn), 16) % 2**30 for turn in count())
            return next(number for number in drawn if number not in self.texts)
        self._next += 1
        return self._next - 1
