"""Writes recordings with the formats' own writers."""

import json
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from robodata_pipeline_tests.support.media import encode
from robodata_pipeline_tests.support.takes import picture

MS = 10**6
LOG_START = 1_750_000_000 * 10**9
STAMP_START = 100 * 10**9  # as a simulator's: 55 years before the log's
JOINTS = ("shoulder", "elbow", "wrist")

_CUSTOM = {
    "lab_msgs/msg/Grip": "std_msgs/Header header\nstring mode\nfloat32 width\nbool closed",
    "control_msgs/msg/JointTrajectoryControllerState": (
        "std_msgs/Header header\nstring[] joint_names\n"
        "trajectory_msgs/JointTrajectoryPoint reference\n"
        "trajectory_msgs/JointTrajectoryPoint feedback"
    ),
    "old_msgs/msg/JointTrajectoryControllerState": (
        "std_msgs/Header header\nstring[] joint_names\n"
        "trajectory_msgs/JointTrajectoryPoint desired\n"
        "trajectory_msgs/JointTrajectoryPoint actual"
    ),
}


@dataclass(frozen=True)
class Message:
    topic: str
    type: str
    time: float  # in milliseconds
    fields: dict
    delay: float = 1  # until it is logged
    stamped: bool = True  # if its type has a header

    @property
    def logged(self):
        return LOG_START + round((self.time + self.delay) * MS)

    @property
    def header(self):
        seconds, rest = divmod((STAMP_START + round(self.time * MS)) * self.stamped, 10**9)
        return {"stamp": {"sec": seconds, "nanosec": rest}}


def joints(time, values, names=JOINTS, topic="/joint_states", **fields):
    fields = {"name": list(names), "position": values, **fields}
    return Message(topic, "sensor_msgs/msg/JointState", time, fields)


def command(time, values, topic="/arm/command"):
    return Message(topic, "std_msgs/msg/Float64MultiArray", time, {"data": values})


def text(time, words, topic="/task"):
    return Message(topic, "std_msgs/msg/String", time, {"data": words})


def compressed(time, content, topic="/top/compressed", format="rgb8; jpeg compressed bgr8"):
    fields = {"format": format, "data": np.frombuffer(content, np.uint8)}
    return Message(topic, "sensor_msgs/msg/CompressedImage", time, fields)


def raw(time, pixels, encoding, topic="/top/image_raw", padding=0):
    rows = np.ascontiguousarray(pixels).view(np.uint8).reshape(len(pixels), -1)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=77)
    fields = {
        **dict(zip(("height", "width"), pixels.shape, strict=False)),
        "encoding": encoding,
        "is_bigendian": int(pixels.dtype.byteorder == ">"),
        "step": rows.shape[1],
        "data": rows.ravel(),
    }
    return Message(topic, "sensor_msgs/msg/Image", time, fields)


def arm(take, cameras=("top", "wrist"), period=100):
    """Step k lies at k periods. Between the steps come values that no step may take."""
    for step, (state, action) in enumerate(zip(take.state, take.action, strict=True)):
        time = step * period
        order = slice(None, None, -1 if step % 3 == 2 else 1)
        yield joints(time - period / 2, state + 100)
        yield joints(time, state[order], JOINTS[order])
        yield command(time - 0.6 * period, action + 100)
        yield command(time - 0.1 * period, action)
        for camera in cameras:
            jpeg = encode(picture(take.marks[step], camera))
            yield replace(compressed(time, jpeg, f"/{camera}/compressed"), delay=0.7 * period)


def still_arm(steps, period=100):
    """A state that tells its own time."""
    return [joints(step * period, [step * period, 0, 1]) for step in range(steps)]


@cache
def types(store=Stores.ROS2_HUMBLE):
    found = get_typestore(store)
    for name, definition in _CUSTOM.items():
        found.register(get_types_from_msg(definition, name))
    return found


def _built(store, type, given):
    """A message with these fields, and the others empty."""

    def value(kind, details, one):
        if kind == Nodetype.BASE:
            return ("" if details[0] == "string" else 0) if one is None else one
        if kind == Nodetype.NAME:
            return _built(store, details, one or {})
        (kind, inner), length = details
        items = [None] * length if one is None else one
        if kind == Nodetype.BASE and inner[0] != "string":
            return np.zeros(length, inner[0]) if one is None else np.asarray(one, inner[0])
        return [value(kind, inner, item) for item in items]

    _, fields = store.fielddefs[type]
    return store.types[type](**{name: value(*how, given.get(name)) for name, how in fields})


def serialized(message, ros=2):
    store = types(Stores.ROS1_NOETIC) if ros == 1 else types()
    built = _built(store, message.type, {"header": message.header, **message.fields})
    return bytes((store.serialize_ros1 if ros == 1 else store.serialize_cdr)(built, message.type))


def in_log_order(messages):
    return sorted(messages, key=lambda message: message.logged)


def _write(writer, messages, ros):
    connections, store = {}, types(Stores.ROS1_NOETIC) if ros == 1 else types()
    with writer:
        for one in in_log_order(messages):
            if one.topic not in connections:
                connections[one.topic] = writer.add_connection(one.topic, one.type, typestore=store)
            writer.write(connections[one.topic], one.logged, serialized(one, ros))


def write_ros1(path, messages, compression=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = rosbag1.Writer(path)
    writer.chunk_threshold = 4096
    if compression:
        writer.set_compression(writer.CompressionFormat[compression])
    _write(writer, messages, 1)


def write_ros2(folder, messages, storage="SQLITE3", compression=None, **labels):
    writer = rosbag2.Writer(folder, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
    if compression:
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    for key, label in labels.items():
        writer.set_custom_data(key, label)
    _write(writer, messages, 2)


def _as_cdr(message):
    definition, _ = types().generate_msgdef(message.type, ros_version=2)
    return ("ros2msg", "cdr", definition.encode()), serialized(message)


def as_json(message):
    fields = {"header": message.header, **message.fields}
    return ("jsonschema", "json", b"{}"), json.dumps(fields, default=np.ndarray.tolist).encode()


def write_mcap(path, messages, encoder=_as_cdr, labels=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        writer, channels = McapWriter(file, **{"chunk_size": 4096, **options}), {}
        writer.start()
        if labels:
            writer.add_metadata("episode", labels)
        for one in in_log_order(messages):
            (language, encoding, definition), data = encoder(one)
            if one.topic not in channels:
                schema = writer.register_schema(one.type, language, definition)
                channels[one.topic] = writer.register_channel(one.topic, encoding, schema)
            writer.add_message(channels[one.topic], one.logged, data, one.logged)
        writer.finish()
