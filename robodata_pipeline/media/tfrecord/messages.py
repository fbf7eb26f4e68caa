"""Parses and writes `tf.train.Example` and `TensorProto`, as far as they are used here."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from robodata_pipeline.core.errors import BadEpisode

Values = list[bytes] | NDArray[Any]  # of one feature

# Each field as its name, number and type; a * makes it repeated. A map is a list of entries.
_MESSAGES = {
    "BytesList": [("value", 1, "*bytes")],
    "FloatList": [("value", 1, "*float")],
    "Int64List": [("value", 1, "*int64")],
    "Feature": [("bytes", 1, "BytesList"), ("floats", 2, "FloatList"), ("ints", 3, "Int64List")],
    "Entry": [("key", 1, "string"), ("feature", 2, "Feature")],
    "Features": [("entries", 1, "*Entry")],
    "Example": [("features", 1, "Features")],
    "Side": [("size", 1, "int64")],
    "Shape": [("sides", 2, "*Side")],
    "Tensor": [("dtype", 1, "int32"), ("shape", 2, "Shape"), ("content", 4, "bytes")],
}
_DTYPES = {
    "float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int16": 5, "int8": 6, "int64": 9,
    "bool": 10, "uint16": 17, "float16": 19, "uint32": 22, "uint64": 23,
}  # fmt: skip


def _declare() -> dict[str, Any]:
    """Builds the protobuf classes of TensorFlow's messages, and returns them by name."""
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="tfrecord.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, number, spelt in fields:
            kind = spelt.lstrip("*")
            field = message.field.add(name=field_name, number=number)
            field.label = field_type.LABEL_OPTIONAL if kind == spelt else field_type.LABEL_REPEATED
            if kind in _MESSAGES:
                field.type, field.type_name = field_type.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field_type, f"TYPE_{kind.upper()}")
    return dict(message_factory.GetMessages([file], descriptor_pool.DescriptorPool()))


_CLASSES = _declare()


def parse_example(payload: bytes) -> dict[str, Any]:
    """Parses a `tf.train.Example` into its features by key.

    Each has the lists `bytes.value`, `floats.value` and `ints.value`.
    """
    try:
        example = _CLASSES["Example"].FromString(payload)
    except DecodeError:
        raise BadEpisode("holds a record that is no tf.train.Example") from None
    return {entry.key: entry.feature for entry in example.features.entries}


def serialize_example(features: Mapping[str, Values]) -> bytes:
    """Encodes a `tf.train.Example` in which each feature is strings or an array of numbers."""
    example = _CLASSES["Example"]()
    for key, values in features.items():
        feature = example.features.entries.add(key=key).feature
        if isinstance(values, list):
            feature.bytes.value.extend(values)
        elif values.dtype.kind == "f":
            feature.floats.value.extend(values.ravel().tolist())
        else:
            feature.ints.value.extend(values.astype(np.int64).ravel().tolist())
    return bytes(example.SerializeToString())


def serialize_tensor(array: NDArray[Any]) -> bytes:
    """Encodes an array as a `TensorProto`, with the bytes that `tf.io.serialize_tensor` gives."""
    if array.dtype.name not in _DTYPES:
        raise BadEpisode(f"it holds {array.dtype}, which a tensor of numbers cannot")
    content = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    shape = {"sides": [{"size": size} for size in array.shape]}
    tensor = _CLASSES["Tensor"](dtype=_DTYPES[array.dtype.name], shape=shape, content=content)
    return bytes(tensor.SerializeToString())
