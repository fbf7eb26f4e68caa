"""Collects one key's values as they are read, and gives those that the steps take."""

import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any, NamedTuple

import numpy as np

from robodata_pipeline.core.arrays import Floats, Ints
from robodata_pipeline.core.errors import BadEpisode, did_you_mean, some_of
from robodata_pipeline.sources.bags.containers import Channel
from robodata_pipeline.sources.bags.fields import Field, Names, field_of

# Which messages the steps take is known only at the end, so all are kept: past this, on disk.
_BYTES_IN_MEMORY = 1 << 20
_FEWEST_LEAPS = 10


class Key(NamedTuple):
    """The ROS topic, the message field and the joints that one column's values are read from."""

    text: str  # as the settings name it
    topic: str
    path: str  # of the field
    names: Names
    dtype: str = "float64"  # or "bool", or TEXT
    takes_all: bool = True  # whether `names` are meant to be all that the field has


class Part(NamedTuple):
    """A group of a column's dimensions that arrive together, in the same messages of a topic."""

    columns: list[int]
    messages: Ints  # their places among the topic's


class _Layout(NamedTuple):
    """The numbers read from those messages of a ROS topic that list the same joints.

    `messages` holds the messages' indices, and the file `values` their numbers as float64.
    """

    messages: "array[int]"
    values: IO[bytes]


class Series(ExitStack):
    """Collects one column's numbers from each message of a ROS topic, on disk if they are many.

    Its BadEpisode messages are phrases for the caller to prefix with the topic's name.
    """

    def __init__(self, key: Key) -> None:
        super().__init__()
        self.key = key
        self.is_of_joints = False
        self._fields: dict[Channel, Field] = {}
        self._layouts: dict[Names, _Layout] = {}

    def add(self, index: int, channel: Channel, message: Any) -> None:
        try:
            if not (field := self._fields.get(channel)):
                field = self._fields[channel] = field_of(message, self.key.path)
                self.is_of_joints = field.of_joints
            names, values = field.read(message)
        except AttributeError:
            raise BadEpisode(f"is a {channel.type}, without '{self.key.path}'") from None
        if names:
            layout = self._layouts.get(names) or self._new_layout(names, field.of_joints)
            layout.messages.append(index)
            layout.values.write(np.asarray(values, np.float64).tobytes())

    def _new_layout(self, names: Names, of_joints: bool) -> _Layout:
        wanted = self.key.names
        if not of_joints and self.key.takes_all and set(names) != set(wanted):
            raise BadEpisode(
                f"has a message of {len(names)} values where others have {len(wanted)}"
            )
        if twice := [name for name in wanted if names.count(name) > 1]:
            raise BadEpisode(f"names the joint '{twice[0]}' twice in one message")
        file = self.enter_context(tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY))  # noqa: SIM115
        self._layouts[names] = _Layout(array("q"), file)
        return self._layouts[names]

    def other_names(self) -> list[str]:
        """Returns the joints that appear in a ROS topic's messages but not in this column."""
        seen = dict.fromkeys(name for names in self._layouts for name in names)
        return [name for name in seen if name not in self.key.names]

    def parts(self) -> Iterator[Part]:
        """Yields the groups of a column's dimensions that arrive in the same ROS messages.

        For example, an arm and a gripper may publish their joints separately on one topic.
        """
        columns: dict[tuple[Names, ...], list[int]] = defaultdict(list)
        for column, name in enumerate(self.key.names):
            if not (layouts := tuple(names for names in self._layouts if name in names)):
                others = self.other_names()
                instead = f" It has {some_of(others)}." if others else ""
                hint = did_you_mean(name, others) or instead
                raise BadEpisode(
                    f"has no {self.key.path or 'value'} of '{name}'.{hint}".rstrip(".")
                )
            columns[layouts].append(column)
        for layouts, some in columns.items():
            messages = np.concatenate([self._layouts[names].messages for names in layouts])
            yield Part(some, np.sort(messages))

    def check_one_publisher(self, part: Part, taken: Ints, values: Floats) -> None:
        """Raises BadEpisode if two ROS nodes seem to publish positions for the same joints.

        A bag does not say who sent a message, so the sign of it is a position that keeps leaping
        away and straight back.
        """
        values = values[np.diff(taken, prepend=-1) != 0]  # steps may share a message
        is_position = self.is_of_joints and "position" in self.key.path
        if not is_position or len(values) < _FEWEST_LEAPS + 2 or not np.isfinite(values).all():
            return
        moves, across = np.abs(np.diff(values, axis=0)), np.abs(values[2:] - values[:-2])
        leaps = np.minimum(moves[:-1], moves[1:])
        is_leap = leaps > 10 * across
        if is_leap.sum(axis=0).max() < _FEWEST_LEAPS:
            return
        # Noise and an encoder's last digit flicker too, but by no more than the usual motion.
        finest = np.where(across > 0, across, np.inf).min(axis=0)
        usual = np.maximum(np.quantile(across, 0.25, axis=0), finest)
        counts = (is_leap & (leaps > 20 * usual)).sum(axis=0)
        if counts.max() >= max(_FEWEST_LEAPS, len(values) / 50):
            raise BadEpisode(
                f"seems to have two publishers of '{self.key.names[part.columns[counts.argmax()]]}"
                f"': it leaps away and straight back at {counts.max():,} steps. Take the joint "
                "from another topic, or leave it out"
            )

    def values(self, part: Part, taken: Ints) -> Floats:
        """Reads a group of joints' values at each step of a ROS bag, as [steps, joints].

        `taken` gives, for each step, the index of its message among those that carry these joints.
        """
        wanted, messages = [self.key.names[at] for at in part.columns], part.messages[taken]
        result = np.empty((len(taken), len(wanted)))
        for names, layout in self._layouts.items():
            if wanted[0] not in names:
                continue
            own = np.asarray(layout.messages)
            (steps,) = np.nonzero(np.isin(messages, own))
            rows, columns = np.searchsorted(own, messages[steps]), [*map(names.index, wanted)]
            per_block = max(_BYTES_IN_MEMORY // (8 * len(names)), 1)
            order = np.argsort(rows, kind="stable")
            for some in np.split(order, np.flatnonzero(np.diff(rows[order] // per_block)) + 1):
                if len(some):
                    first, last = rows[some[0]], rows[some[-1]]
                    layout.values.seek(first * 8 * len(names))
                    content = layout.values.read((last - first + 1) * 8 * len(names))
                    block = np.frombuffer(content).reshape(-1, len(names))
                    result[steps[some]] = block[np.ix_(rows[some] - first, columns)]
        return result
