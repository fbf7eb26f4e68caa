"""Real recordings, read again here in the plainest way that each library has."""

import io
import sqlite3
from bisect import bisect_right
from contextlib import closing

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap_protobuf.decoder import DecoderFactory as Protobuf
from mcap_ros2.decoder import DecoderFactory as Ros2
from PIL import Image
from rosbags import rosbag1
from rosbags.typesys import Stores, get_typestore

from robodata_pipeline_tests.support import bags
from robodata_pipeline_tests.support.media import decode


def from_mcap(path, topic):
    with open(path, "rb") as file:
        reader = make_reader(file, decoder_factories=[Ros2(), Protobuf()])
        return [one.decoded_message for one in reader.iter_decoded_messages(topic)]


def from_ros1(path, topic):
    with rosbag1.Reader(path) as reader:
        store, wanted = get_typestore(Stores.ROS1_NOETIC), reader.topics[topic].connections
        return [
            store.deserialize_ros1(data, one.msgtype) for one, _, data in reader.messages(wanted)
        ]


def from_sqlite(path, topic):
    query = "SELECT data, type FROM messages JOIN topics ON topic_id = topics.id WHERE name = ?"
    with closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as database:
        return [bags.types().deserialize_cdr(*row) for row in database.execute(query, [topic])]


def stamps(messages):
    return [one.header.stamp.sec * 10**9 + one.header.stamp.nanosec for one in messages]


def at_steps(messages, start, fps, count):
    times = stamps(messages)
    return [messages[bisect_right(times, start + round(k * 1e9 / fps)) - 1] for k in range(count)]


def positions(messages, names):
    by_name = (dict(zip(one.name, one.position, strict=True)) for one in messages)
    return np.float32([[joints[name] for name in names] for joints in by_name])


def numbers(built):
    """The step that each frame shows, as ten bars of 16 pixels."""
    bars = [decode(jpeg)[12, 8:160:16].mean(axis=1) > 128 for jpeg in built.members("cam0.jpg")]
    return (bars @ 2 ** np.arange(10)).tolist()


def test_a_ros1_arm_with_the_old_header(build, real_data):
    path = real_data / "bags/clmc-arm-pose.bag"
    joints, poses = from_ros1(path, "/joint_states"), from_ros1(path, "/SL/cart_state")
    built = build(path=path)
    assert (built.manifest["fps"], len(built.samples)) == (187, 1561)
    expected = positions(at_steps(joints, stamps(joints)[0], 187, 1562), joints[0].name)
    assert np.array_equal(built.state, expected[:-1])
    assert np.array_equal(built.action, expected[1:])

    built = build(path=path, action="cart_state.pose.position", fps=30)
    taken = at_steps(poses, stamps(poses)[0], 30, len(built.samples))
    expected = [[getattr(one.pose.position, axis) for axis in "xyz"] for one in taken]
    assert np.array_equal(built.action, np.float32(expected))


def test_a_simulated_robot_with_arm_and_wheels_on_one_topic(build, real_data):
    path = real_data / "bags/abitobot"
    joints = from_mcap(next(path.glob("*.mcap")), "/joint_states")
    assert np.array_equal(build(path=path).state, positions(joints[:-1], joints[0].name))
    built = build(path=path, state="/joint_states.arm_*")
    assert np.array_equal(built.action, positions(joints[1:], joints[0].name[:3]))


@pytest.mark.parametrize(("clock", "ahead"), [("header", 0), ("log", 1)])
def test_numbered_frames_lie_where_the_clock_puts_them(build, real_data, clock, ahead):
    path = real_data / "stand-ins/arm-sqlite"
    joints, commands = (
        from_sqlite(path / "arm-sqlite.db3", t) for t in ("/joint_states", "/command")
    )
    built = build(path=path, sync={"clock": clock})
    assert numbers(built) == [38 if step == 40 else step for step in range(0, 100, 2)]
    assert np.array_equal(built.state, positions(joints[ahead::2], joints[0].name))
    assert np.array_equal(built.action, np.float32([one.data for one in commands[ahead::2]]))


def test_depth_beside_the_numbered_frames(build, real_data):
    path = real_data / "stand-ins/arm-sqlite"
    recorded = from_sqlite(path / "arm-sqlite.db3", "/camera/depth")
    built = build(path=path, depth=["depth"], fps=10)
    assert len(built.samples) == 50
    for step, content in enumerate(built.members("depth0.png")):
        depth = np.asarray(Image.open(io.BytesIO(content)))
        assert depth[0, 0] == 1000 + step // 2 * 4
        assert np.array_equal(depth.ravel(), recorded[step // 2].data.view("<u2"))


def test_protobuf_joints_and_video(build, real_data):
    path = real_data / "stand-ins/arm-protobuf.mcap"
    messages = from_mcap(path, "/joint_states")
    names = [joint.name for joint in messages[0].joints]
    rows = ({joint.name: joint.position for joint in one.joints} for one in messages)
    expected = np.float32([[row[name] for name in names] for row in rows])
    built = build(path=path)
    assert numbers(built) == [*range(20, 98, 2)]
    assert np.array_equal(built.state, expected[20:98:2])
    assert np.array_equal(built.action, expected[22::2])


def test_realsense_depth_in_the_unit_that_its_bag_states(build, real_data):
    path, topic = real_data / "bags/realsense-depth.bag", "/device_0/sensor_0/Depth_0/image/data"
    settings = {"state": "Gain/value", "action": "Exposure/value", "cameras": []}
    settings = {key: one and f"/device_0/sensor_0/option/{one}" for key, one in settings.items()}
    built = build(path=path, depth=[topic], sync={"clock": "log", "max_age": 1}, **settings)
    depth = np.asarray(Image.open(io.BytesIO(built.members("depth0.png")[0])))
    assert np.array_equal(depth.ravel(), from_ros1(path, topic)[0].data.view("<u2"))


@pytest.mark.parametrize(
    ("name", "topic"),
    [
        ("realsense-depth.bag", "Depth_0/image/data sensor_msgs/Image 6 Hz depth, mono16"),
        ("talker", "/topic std_msgs/String 2 Hz text"),
        ("split", "HHH std_msgs/String"),
        ("zstd", "/rosout rcl_interfaces/Log"),
        ("pose-and-json.mcap", "mouse MouseEvent 60 Hz 2 numbers, no stamps pose foxglove.Pose"),
    ],
)
def test_a_bag_without_a_robot_gets_its_topics_listed(workspace, real_data, name, topic):
    shown = " ".join(workspace.robodata("add", real_data / "bags" / name, status=1).split())
    assert "no topic is evidently a robot's state" in shown
    assert topic in shown
