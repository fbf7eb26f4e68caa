"""Types that are defined in protobuf, in IDL or for ROS 1, or not at all."""

import sqlite3
from contextlib import closing

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from rosbags.typesys import Stores

from robodata_pipeline_tests.support import bags
from robodata_pipeline_tests.support.bags import JOINTS, Message, still_arm

TIMES = range(0, 400, 100)

PROTO = """
name: "joints.proto" package: "foxglove"
message_type {
  name: "Time"
  field { name: "seconds" number: 1 type: TYPE_INT64 label: LABEL_OPTIONAL }
  field { name: "nanos" number: 2 type: TYPE_INT32 label: LABEL_OPTIONAL }
}
message_type {
  name: "JointState"
  field { name: "name" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL }
  field { name: "position" number: 2 type: TYPE_DOUBLE label: LABEL_OPTIONAL }
  field { name: "effort" number: 3 type: TYPE_DOUBLE label: LABEL_OPTIONAL }
}
message_type {
  name: "JointStates"
  field { name: "timestamp" number: 1 type_name: "Time" label: LABEL_OPTIONAL }
  field { name: "joints" number: 2 type_name: "JointState" label: LABEL_REPEATED }
}
"""

IDL = f"""{"=" * 80}
IDL: std_msgs/msg/Float32
#include "builtin_interfaces/msg/Time.idl"
module std_msgs {{ module msg {{ struct Float32 {{ float data; }}; }}; }};
{"=" * 80}
IDL: builtin_interfaces/msg/Time
module builtin_interfaces {{ module msg {{ struct Time {{ int32 sec; uint32 nanosec; }}; }}; }};
"""


def test_protobuf_joints_go_by_name_and_by_their_timestamps(workspace, build):
    file = text_format.Parse(PROTO, descriptor_pb2.FileDescriptorProto())
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    states = message_factory.GetMessageClass(pool.FindMessageTypeByName("foxglove.JointStates"))
    definition = descriptor_pb2.FileDescriptorSet(file=[file]).SerializeToString()

    def encoder(one):
        joints = [{"name": "a", "position": one.time}, {"name": "b", "position": 0, "effort": 5}]
        order = -1 if one.time == 200 else 1
        message = states(timestamp={"nanos": one.time * bags.MS}, joints=joints[::order])
        return ("protobuf", "protobuf", definition), message.SerializeToString()

    messages = [Message("/arm", "foxglove.JointStates", t, {}, delay=t / 2) for t in TIMES]
    bags.write_mcap(workspace.source / "run.mcap", messages, encoder)
    built = build(action="/arm.effort")
    assert built.manifest["fps"] == 10
    assert built.state.tolist() == [[time, 0] for time in TIMES]
    assert (built.manifest["action_names"], built.action[0].tolist()) == (["b"], [5])


def test_one_file_with_idl_and_ros1(workspace, build):
    def encoder(one):
        if one.topic == "/command":
            return ("ros2idl", "cdr", IDL.encode()), bags.serialized(one)
        definition, _ = bags.types(Stores.ROS1_NOETIC).generate_msgdef(one.type)
        return ("ros1msg", "ros1", definition.encode()), bags.serialized(one, ros=1)

    commands = [Message("/command", "std_msgs/msg/Float32", t, {"data": -t}) for t in TIMES]
    bags.write_mcap(workspace.source / "run.mcap", [*still_arm(4), *commands], encoder)
    built = build()
    assert built.state[:, 0].tolist() == (-built.action[:, 0]).tolist() == [*TIMES]


def test_a_controller_s_state(workspace, build):
    fields = {
        "joint_names": JOINTS,
        "reference": {"positions": [1, 2, 3]},
        "feedback": {"positions": [4, 5, 6]},
    }
    kind = "control_msgs/msg/JointTrajectoryControllerState"
    bags.write_ros2(workspace.source, [Message("/arm/state", kind, t, fields) for t in TIMES])
    built = build(action="/arm/state.reference.positions")
    assert (built.state[0].tolist(), built.action[0].tolist()) == ([4, 5, 6], [1, 2, 3])
    assert built.manifest["action_names"] == list(JOINTS)


def test_a_custom_type_that_the_bag_does_not_define(workspace, build):
    grips = [Message("/grip", "lab_msgs/msg/Grip", time, {}) for time in TIMES]
    bags.write_ros2(workspace.source, [*still_arm(4), *grips])
    with closing(sqlite3.connect(workspace.source / "source.db3")) as database:
        database.execute("DROP TABLE message_definitions")
    assert "lab_msgs/msg/Grip, which the bag does not define" in workspace.refusal(action="/grip")
    assert len(build(action="next_state").samples) == 3
