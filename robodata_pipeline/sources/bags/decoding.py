"""Turns a message's bytes into an object whose attributes are its fields."""

import json
import re
from collections.abc import Callable
from functools import lru_cache, partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore
from rosbags.typesys.msg import normalize_msgtype
from rosbags.typesys.store import Typestore

from robodata_pipeline.core.damage import raise_if_passing
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.sources.bags.containers import Channel, words_of

Decoder = Callable[[Any], Any]

_STAMPS = "header.stamp", "timestamp", "stamp"
_STAMP_FIELDS = ("sec", "nanosec"), ("seconds", "nanos"), ("sec", "nsec"), ("secs", "nsecs")


def decode(channel: Channel, data: bytes | memoryview) -> Any:
    """Deserializes one ROS message, or raises BadEpisode if it is malformed.

    The caller prefixes the error's message with the topic's name.
    """
    decoder = _decoder(channel)
    try:
        return decoder(data)
    except Exception as error:  # each library has its own
        raise_if_passing(error)
        kind = channel.type or "JSON"
        raise BadEpisode(f"has a message that is no valid {kind} ({words_of(error)})") from None


def stamp_reader(message: Any) -> Callable[[Any], int]:
    """Returns a function that reads this message type's timestamp in nanoseconds, or gives 0."""
    for path in _STAMPS:
        for names in _STAMP_FIELDS:
            parts = attrgetter(*(f"{path}.{name}" for name in names))
            try:
                parts(message)
            except AttributeError:
                continue
            return partial(_stamp, parts)
    return lambda _: 0


def _stamp(parts: Callable[[Any], Any], message: Any) -> int:
    seconds, nanoseconds = parts(message)
    return int(seconds) * 10**9 + int(nanoseconds)


@lru_cache(1024)
def _decoder(channel: Channel) -> Decoder:
    try:
        match channel.encoding:
            case "cdr":
                return partial(_types(channel).deserialize_cdr, typename=_name(channel))
            case "ros1":
                return partial(_types(channel).deserialize_ros1, typename=_name(channel))
            case "protobuf":
                return _protobuf(channel)
            case "json":
                return lambda data: json.loads(bytes(data), object_hook=_as_object)
    except BadEpisode:
        raise
    except Exception as error:
        raise_if_passing(error)
        raise BadEpisode(
            f"has a definition of {channel.type} that cannot be read ({words_of(error)})"
        ) from None
    raise BadEpisode(f"is encoded as '{channel.encoding}', not as ROS, protobuf or JSON")


def _as_object(fields: dict[str, Any]) -> SimpleNamespace:
    return SimpleNamespace(**fields)


def _name(channel: Channel) -> str:
    return normalize_msgtype(channel.type)


def _types(channel: Channel) -> Typestore:
    """Parses the message definitions that a bag stores for one publisher of a ROS topic.

    Publishers may use different versions of a type, so their definitions are kept apart. If the bag
    stores none, ROS's standard types are used.
    """
    # The header lay in roslib until 2011.
    text = channel.definition.decode(errors="replace").replace("roslib/Header", "std_msgs/Header")
    if not text.strip():
        # Humble is the last release whose bags hold no definitions.
        store = get_typestore(
            Stores.ROS2_HUMBLE if channel.encoding == "cdr" else Stores.ROS1_NOETIC
        )
        if _name(channel) not in store.types:
            raise BadEpisode(
                f"has the custom type {channel.type}, which the bag does not define "
                "(`ros2 bag convert` to MCAP adds the definition)"
            )
        return store
    store = get_typestore(Stores.EMPTY)
    if channel.language == "ros2idl":
        for section in filter(str.strip, re.split(r"={80}\nIDL: .*\n", text)):
            types = get_types_from_idl(re.sub(r"(?m)^#include.*", "", section))
            store.register({name: types[name] for name in types if name not in store.types})
    else:
        store.register(get_types_from_msg(text, _name(channel)))
    return store


def _protobuf(channel: Channel) -> Decoder:
    from mcap.records import Schema
    from mcap_protobuf.decoder import DecoderFactory

    schema = Schema(id=1, name=channel.type, encoding="protobuf", data=channel.definition)
    decoder = DecoderFactory().decoder_for("protobuf", schema)
    assert decoder
    return decoder
