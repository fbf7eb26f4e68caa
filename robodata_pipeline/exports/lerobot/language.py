"""Writes LeRobot's language columns: lists of messages, which episodes hold as JSON texts."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robodata_pipeline.core.columns import (
    LANGUAGE_PERSISTENT,
    ColumnValues,
    messages_in,
    messages_text,
    number_texts,
)

Message = dict[str, Any]
Seconds = NDArray[np.float32]


def retimed(values: ColumnValues, recorded: Seconds, exported: Seconds) -> ColumnValues:
    """Converts the timestamps in LeRobot's persistent language messages to the export's times.

    `recorded` and `exported` give each step's time in the source and in the export.
    """
    texts, positions = number_texts(values)
    moved = [_retimed_messages(messages_in(text), recorded, exported) for text in texts or ()]
    return np.array([messages_text(messages) for messages in moved], object).take(positions)


def _retimed_messages(
    messages: list[Message], recorded: Seconds, exported: Seconds
) -> list[Message]:
    placed = []
    latest: dict[tuple[Any, ...], float] = {}
    for message in messages:
        has_begun = recorded >= np.float32(message["timestamp"])
        if has_begun.any():
            step = int(has_begun.argmax())
            slot = step, message.get("style"), message.get("role"), message.get("camera")
            latest[slot] = max(message["timestamp"], latest.get(slot, -np.inf))
            placed.append((slot, message))
    # One that was replaced before any step that stays must go: lerobot refuses two at one time.
    return [
        message | {"timestamp": float(exported[slot[0]])}
        for slot, message in placed
        if message["timestamp"] == latest[slot]
    ]


def with_subtasks(values: ColumnValues, subtasks: ColumnValues, times: Seconds) -> ColumnValues:
    """Rewrites the subtask messages in LeRobot's persistent language column from per-step texts.

    A message applies until the next one, so an empty message marks where steps have no subtask.
    """
    starts = np.flatnonzero(subtasks != np.append("", subtasks[:-1])).tolist()
    made = [
        {"role": "assistant", "content": subtasks[at], "style": "subtask", "timestamp": time}
        for at, time in zip(starts, times[starts].tolist(), strict=True)
    ]
    others = [message for message in messages_in(values[0]) if message.get("style") != "subtask"]
    return np.full(len(values), messages_text(others + made), object)


def language_array(key: str, values: ColumnValues) -> pa.Array:
    """Returns a language column in the Arrow type that lerobot stores it in."""
    fields = [("role", pa.string()), ("content", pa.string()), ("style", pa.string())]
    if key == LANGUAGE_PERSISTENT:
        fields.append(("timestamp", pa.float32()))
    fields += [("camera", pa.string()), ("tool_calls", pa.list_(pa.string()))]
    texts, positions = number_texts(values)
    lists = [[*map(_with_calls_as_json, messages_in(text))] for text in texts or ()]
    return pa.array(lists, pa.list_(pa.struct(fields))).take(positions)


def _with_calls_as_json(message: Message) -> Message:
    """Returns a LeRobot language message with its tool calls as JSON, since their fields vary."""
    if not (calls := message.get("tool_calls")):
        return message
    texts = [call if isinstance(call, str) else json.dumps(call) for call in calls]
    return message | {"tool_calls": texts}
