"""Writes takes as a TFDS folder, spelling out protobuf's wire format and the CRC."""

import json
import struct
import zlib

import numpy as np

from robodata_pipeline_tests.support.media import encode
from robodata_pipeline_tests.support.takes import TASKS, picture

_CRC_TABLE = np.arange(256)
for _ in range(8):
    _CRC_TABLE = _CRC_TABLE >> 1 ^ 0x82F63B78 * (_CRC_TABLE & 1)


def masked_crc(content):
    crc, table = 0xFFFFFFFF, _CRC_TABLE.tolist()
    for byte in content:
        crc = crc >> 8 ^ table[(crc ^ byte) & 255]
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def fields(message):
    """Each field's number and value, of a message that has only varints and byte strings."""
    at = 0

    def next_varint():
        nonlocal at
        at += 1
        return (
            message[at - 1]
            if message[at - 1] < 128
            else message[at - 1] - 128 + 128 * next_varint()
        )

    while at < len(message):
        tag, value = next_varint(), next_varint()
        if tag & 7 == 2:
            value, at = message[at : at + value], at + value
        yield tag >> 3, value


def read_examples(path):
    """Each record's features, each as its first value's bytes."""
    content = path.read_bytes()
    while content:
        end = 12 + int.from_bytes(content[:8], "little")
        assert content[8:12] == masked_crc(content[:8])
        entries = (dict(fields(entry)) for _, entry in fields(dict(fields(content[12:end]))[1]))
        yield {entry[1].decode(): next(fields(next(fields(entry[2]))[1]))[1] for entry in entries}
        content = content[end + 4 :]


def tensor(content):
    parts = dict(fields(content))
    dtype = {1: np.float32, 2: np.float64, 4: np.uint8, 19: np.float16}[parts[1]]
    shape = [dict(fields(side)).get(1, 0) for _, side in fields(parts[2])]
    return np.frombuffer(parts.get(4, b""), dtype).reshape(shape)


def _record(take, extra):
    def strings(values):
        return field(1, b"".join(field(1, value) for value in values))

    features = {
        "action/move": field(2, field(1, take.action[:, :-1].astype("<f4").tobytes())),
        "action/grip": field(3, field(1, b"".join(varint(int(v)) for v in take.action[:, -1]))),
        "observation/state": strings(zlib.compress(row.tobytes()) for row in take.state),
        "observation/image": strings(encode(picture(mark)) for mark in take.marks),
        "observation/wrist": strings(
            zlib.compress(picture(m, "wrist").tobytes()) for m in take.marks
        ),
        "observation/natural_language_instruction": strings(
            [TASKS[take.task].encode()] * len(take)
        ),
    }
    features = {f"steps/{key}": value for key, value in features.items()}
    for key, values in extra(take).items():
        is_bytes = isinstance(values[0], bytes)
        features[key] = (
            strings(values) if is_bytes else field(3, field(1, b"".join(map(varint, values))))
        )
    entries = (field(1, field(1, k.encode()) + field(2, v)) for k, v in features.items())
    payload = field(1, b"".join(entries))
    length = struct.pack("<Q", len(payload))
    return length + masked_crc(length) + payload + masked_crc(payload)


def leaf(kind, dtype, *shape, encoding="none"):
    return {
        kind: {"dtype": dtype, "shape": {"dimensions": [*map(str, shape)]}, "encoding": encoding}
    }


def nested(**features):
    return {"featuresDict": {"features": features}}


def write_rlds(root, splits, extra=lambda take: {}, observed=None, of_episode=None):
    """`splits` maps each name to its shards, each a list of takes with whole last actions.

    `extra` gives a take's further features, as lists of bytes or of small numbers. `observed` and
    `of_episode` declare such features, or with None take a usual one out.
    """
    example = next(iter(splits.values()))[0][0]
    observation = {
        "state": leaf("tensor", example.state.dtype.name, example.state.shape[1], encoding="zlib"),
        "image": leaf("image", "uint8", 48, 80, 3),
        "wrist": leaf("tensor", "uint8", 48, 80, 3, encoding="zlib"),
        "depth": leaf("image", "uint16", 48, 80, 1),
        "natural_language_instruction": {"text": {}},
    } | (observed or {})
    step = nested(
        action=nested(
            move=leaf("tensor", "float32", example.action.shape[1] - 1),
            grip=leaf("tensor", "int32"),
        ),
        observation=nested(**{key: node for key, node in observation.items() if node}),
    )
    root.mkdir(parents=True)
    features = nested(steps={"sequence": {"feature": step}}, **of_episode or {})
    (root / "features.json").write_text(json.dumps(features))
    listed = [
        {"name": name, "shardLengths": [str(len(s)) for s in shards]}
        for name, shards in splits.items()
    ]
    (root / "dataset_info.json").write_text(json.dumps({"name": "arm", "splits": listed}))
    for name, shards in splits.items():
        for index, shard in enumerate(shards):
            file = root / f"arm-{name}.tfrecord-{index:05d}-of-{len(shards):05d}"
            file.write_bytes(b"".join(_record(take, extra) for take in shard))
