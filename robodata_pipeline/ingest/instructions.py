"""Gives every step its instruction, and every instruction its number."""

from collections.abc import Mapping, Sequence

from robodata_pipeline.core.hashing import seeded_fraction
from robodata_pipeline.core.source import EpisodeRef


class Instructions:
    """Keeps the source's task numbers where it has them, and numbers other texts as they come."""

    def __init__(self, source_tasks: Mapping[int, str], prompts: Sequence[str], seed: int) -> None:
        self._prompts, self._seed = prompts, seed
        self.texts = dict(enumerate(dict.fromkeys(prompts))) if prompts else dict(source_tasks)
        self._numbers = {text: number for number, text in self.texts.items()}
        self._next = max(self.texts, default=-1) + 1

    def number(self, episode: EpisodeRef, task: int, in_table: Sequence[str]) -> int:
        """The output's number for what the episode's table calls `task`."""
        if self._prompts:
            draw = seeded_fraction(self._seed, "prompt", episode.name)
            return self._numbers[self._prompts[int(draw * len(self._prompts))]]
        known = episode.text_of(task, in_table)
        text = known or ""
        # Tasks without any text still differ by number.
        if known is None and 0 <= task < 2**31 and self.texts.setdefault(task, "") == "":
            self._next = max(self._next, task + 1)
        if self.texts.get(task) == text:
            return task
        if text not in self._numbers:
            self.texts[self._next], self._numbers[text] = text, self._next
            self._next += 1
        return self._numbers[text]
