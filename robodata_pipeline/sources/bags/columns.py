"""Collects the columns that a recording's steps only carry along, such as a reward or a subtask.

They have no say in where the steps lie. A value holds until the next one comes, however long that
takes, and a step before the first message has NaN, false or an empty text.
"""

import sys
from typing import Any

import numpy as np

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.columns import ColumnValues
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.outcomes import end_early
from robodata_pipeline.sources.bags.clocks import latest_at
from robodata_pipeline.sources.bags.containers import Channel
from robodata_pipeline.sources.bags.fields import text_of
from robodata_pipeline.sources.bags.series import Key, Series


class TopicTexts:
    """Collects the text of each message on a ROS topic, such as an instruction or a subtask."""

    def __init__(self, key: Key, is_instruction: bool) -> None:
        self.key, self.is_instruction = key, is_instruction
        self._texts: list[str] = []

    def add(self, index: int, channel: Channel, message: Any) -> None:
        if (text := text_of(message)) is None:
            raise BadEpisode("holds no text")
        text.encode()  # JSON can spell half a character, which no output could hold
        self._texts.append(sys.intern(text))  # a topic that streams repeats a few texts

    def at_steps(self, times: Ints, steps: Ints) -> ColumnValues:
        """Returns the text that a ROS topic last published at each step, or "" before the first.

        An instruction that never changes is given to all steps, even those before it was published.
        """
        said = set(filter(None, self._texts))
        if self.is_instruction and len(said) == 1:
            return np.full(len(steps), said.pop(), object)
        return np.array([*self._texts, ""], object)[_latest(times, steps)]


class TopicNumbers(Series):
    """Collects a column of numbers or flags, such as a reward, from a ROS topic's messages."""

    def at_steps(self, times: Ints, steps: Ints) -> ColumnValues:
        """Resamples a ROS topic's values to [steps, dimensions], by each step's latest message.

        Rewards and success flags often arrive after the last step, and are moved onto that step.
        """
        moments = np.r_[steps, times.max(initial=steps[-1])]
        blank = 0.0 if self.key.dtype == "bool" else np.nan
        values = np.full((len(moments), len(self.key.names)), blank)
        for part in self.parts() if len(times) else ():
            latest = _latest(times[part.messages], moments)
            (begun,) = np.nonzero(latest >= 0)
            values[begun[:, None], part.columns] = self.values(part, latest[begun])
        return end_early({self.key.text: values}, len(steps))[self.key.text]


def _latest(times: Ints, steps: Ints) -> Ints:
    """Returns for each step the index of the last message at or before it, or -1 if there is none.

    `times` are the messages' times, which may be in any order.
    """
    order = np.argsort(times, kind="stable")
    return np.asarray(np.r_[order, -1][latest_at(times[order], steps)])
