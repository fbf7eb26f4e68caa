"""Topics and fields as the state, the action and the instruction."""

from dataclasses import replace

import numpy as np
import pytest
import yaml

from robodata_pipeline_tests.support import bags
from robodata_pipeline_tests.support.bags import JOINTS, Message, command, joints, still_arm, text
from robodata_pipeline_tests.support.takes import take

TIMES = range(0, 600, 100)
POSE = {"position": {"x": 1, "y": 2, "z": 3}, "orientation": {"x": 4, "y": 5, "z": 6, "w": 7}}
TWIST = {"linear": {"x": 8}, "angular": {"z": 9}}
POSE_NAMES = [f"{part}.{axis}" for part, axes in POSE.items() for axis in axes]
POINT = {"positions": [3, 1, 2]}
TOPICS = {
    "/joint_states": (
        "sensor_msgs/msg/JointState",
        {"name": JOINTS, "position": [1, 2, 3], "velocity": [4, 5, 6]},
    ),
    "/ee/pose": ("geometry_msgs/msg/PoseStamped", {"pose": POSE}),
    "/cmd_vel": ("geometry_msgs/msg/Twist", TWIST),
    "/odom": ("nav_msgs/msg/Odometry", {"pose": {"pose": POSE}, "twist": {"twist": TWIST}}),
    "/width": ("std_msgs/msg/Float32", {"data": 0.5}),
    "/counts": ("std_msgs/msg/Int16MultiArray", {"data": [-1, 300]}),
    "/joy": ("sensor_msgs/msg/Joy", {"axes": [0.25, -1], "buttons": [1]}),
    "/grip": ("lab_msgs/msg/Grip", {"mode": "soft", "width": 0.25, "closed": True}),
    "/arm/joint_trajectory": (
        "trajectory_msgs/msg/JointTrajectory",
        {"joint_names": ["wrist", "shoulder", "elbow"], "points": [POINT]},
    ),
    "/plan": (
        "trajectory_msgs/msg/JointTrajectory",
        {"joint_names": JOINTS, "points": [POINT] * 2},
    ),
    "/notes": ("std_msgs/msg/String", {"data": "hello"}),
}


@pytest.fixture
def record(workspace):
    return lambda messages, name="run": bags.write_mcap(workspace.source / f"{name}.mcap", messages)


def everything():
    return [
        Message(name, kind, t, fields) for name, (kind, fields) in TOPICS.items() for t in TIMES
    ]


@pytest.mark.parametrize("ros", [1, 2])
@pytest.mark.parametrize(
    ("keys", "values", "names"),
    [
        (["joint_states"], [1, 2, 3], JOINTS),
        (["/joint_states.velocity.wrist", "/joint_states.*l*"], [6, 1, 2], ["wrist", *JOINTS[:2]]),
        (["/joint_states.elbow", "/joint_states:velocity.elbow"], [2, 5], None),
        (["/ee/pose.pose"], [1, 2, 3, 4, 5, 6, 7], POSE_NAMES),
        (["pose.pose.position", "/width"], [1, 2, 3, 0.5], ["x", "y", "z", "width"]),
        (["/cmd_vel.linear.x", "/cmd_vel/angular"], [8, 0, 0, 9], None),
        (["/odom"], [1, 2, 3, 4, 5, 6, 7, 8, 0, 0, 0, 0, 9], None),
        (["/counts"], [-1, 300], ["counts[0]", "counts[1]"]),
        (["/counts.data[1]", "/joy.axes[0]"], [300, 0.25], ["counts[1]", "axes[0]"]),
        (["/joy", "/grip"], [0.25, -1, 1, 0.25, 1], None),
        (["/arm/joint_trajectory"], [1, 2, 3], JOINTS),
    ],
)
def test_a_key_is_a_topic_or_a_field(workspace, build, ros, keys, values, names):
    write = bags.write_ros1 if ros == 1 else bags.write_ros2
    write(workspace.source / ("run.bag" if ros == 1 else "run"), everything())
    built = build(action=keys)
    assert built.action.tolist() == [values] * len(TIMES)
    found = built.manifest["action_names"]
    assert found == list(names) if names else len(set(found)) == len(values)


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (None, "no topic is evidently the action"),
        ("/cmd_vell", "Did you mean '/cmd_vel'"),
        ("/joint_states.velocty", "Did you mean 'velocity'"),
        ("/joint_states.effort", "has no numbers in 'effort'"),
        ("/notes", "is a std_msgs/msg/String, without numbers"),
        ("/plan", "holds a plan of 2 points"),
    ],
)
def test_a_mistake_lists_the_topics(workspace, record, action, words):
    record(everything())
    refusal = workspace.refusal(action=action)
    assert words in refusal
    assert "/ee/pose geometry_msgs/PoseStamped 10 Hz 7 numbers" in " ".join(refusal.split())


def test_a_topic_that_may_hold_commands_is_not_passed_over(workspace, record):
    record([*still_arm(6), *(command(time, [1], "/arm/wish") for time in TIMES)])
    assert "`action: next_state`" in workspace.refusal()


@pytest.mark.parametrize(
    ("kind", "commanded", "measured"),
    [("control_msgs", "reference", "feedback"), ("old_msgs", "desired", "actual")],
)
@pytest.mark.parametrize("beside", [[], ["/joint_states"], ["/arm/joint_trajectory"]])
def test_a_controllers_state_has_the_commands(record, build, kind, commanded, measured, beside):
    fields = {
        "joint_names": ["wrist", "shoulder", "elbow"],
        commanded: {"positions": [30, 10, 20]},
        measured: POINT,
    }
    topics = {
        "/arm/controller_state": (f"{kind}/msg/JointTrajectoryControllerState", fields),
        **{name: TOPICS["/plan" if "trajectory" in name else name] for name in beside},
    }
    record([Message(name, kind, t, given) for name, (kind, given) in topics.items() for t in TIMES])
    for action in (None, "controller_state"):
        built = build(action=action)
        assert sorted(built.state[0]) == [1, 2, 3]
        assert np.array_equal(built.action, 10 * built.state)
    assert build(action="controller_state.elbow").action[0].tolist() == [20]


@pytest.mark.parametrize(
    ("only", "words"),
    [
        (Message("/cmd_vel", TOPICS["/cmd_vel"][0], 0, TWIST), "does not command the state's sh"),
        (Message("/target", TOPICS["/ee/pose"][0], 0, {}), "/target does not command"),
        (joints(0, [1, 2], JOINTS[:2], "/arm/command"), "does not command the state's wrist)"),
        (command(0, [1], "/gripper/command"), "/gripper/command has 1 number for 3 joints"),
        (command(0, [1, 2], "/velocity_command"), "has 2 numbers for 3 joints"),
        (command(0, [1, 2], "/cmd_vel"), "/cmd_vel is not named like a command for joints"),
        (command(0, [1, 2, 3], "/led/command"), "/led/command is not named like"),
    ],
)
def test_a_default_action_commands_the_states_joints(workspace, record, build, only, words):
    record([*still_arm(6), *(replace(only, time=time) for time in TIMES)])
    assert words in workspace.refusal()
    assert len(build(action=only.topic).samples) == len(TIMES)


def test_a_command_that_most_recordings_lack_is_no_default(workspace, record):
    record([*still_arm(6), *(command(time, [1, 2, 3]) for time in TIMES)], "run_0")
    for number in (1, 2):
        record(still_arm(6), f"run_{number}")
    assert "(most recordings lack /arm/command)" in workspace.refusal()


@pytest.mark.parametrize(("period", "offset", "fps"), [(100, 50, None), (10, 51, 29)])
def test_two_publishers_of_the_same_joints(workspace, record, period, offset, fps):
    driver = [joints(time, [1 + time / 20_000, 0, 1]) for time in range(0, 20_000, period)]
    record([*driver, *(joints(time, [0, 0, 0]) for time in range(offset, 20_000, 100))])
    assert "/joint_states seems to have two publishers of 'shoulder'" in workspace.refusal(fps=fps)


def test_noise_and_flicker_are_no_second_publisher(record, build):
    noise = np.random.default_rng(0).normal(size=2000)
    record([joints(10 * at, [noise[at], 2048 + at % 2, noise[at] // 1]) for at in range(2000)])
    assert len(build().samples) == 1999


@pytest.mark.parametrize("begins", [300, 9000])
def test_a_controller_that_has_no_command_yet(workspace, record, build, begins):
    def controller(time):
        fields = {"joint_names": JOINTS, "feedback": POINT}
        fields |= {"reference": {"positions": [7, 8, 9]}} if time >= begins else {}
        return Message(
            "/arm/state", "control_msgs/msg/JointTrajectoryControllerState", time, fields
        )

    record(map(controller, TIMES))
    if begins < TIMES[-1]:
        assert build().action.tolist() == [[7, 8, 9]] * 3
    else:
        assert "/arm/state has no commanded positions" in workspace.refusal()


def test_a_base_without_joints_takes_its_velocity_command(record, build):
    record([message for message in everything() if message.topic in ("/odom", "/cmd_vel")])
    assert build(state="/odom").action[0].tolist() == [8, 0, 0, 0, 0, 9]


def test_the_rate_is_that_of_the_chosen_joints(record, build):
    wheels = [joints(time, [], ["left", "right"], velocity=[1, 2]) for time in range(10, 3000, 40)]
    fingers = [joints(time, [1], ["finger"]) for time in range(0, 3000, 200)]
    record([*still_arm(30), *wheels, *fingers])
    assert build().state[:, 0].tolist() == [*range(0, 2900, 100)]
    assert build(state="/joint_states.finger").manifest["fps"] == 5
    assert build(state="/joint_states.velocity").manifest["fps"] == 25


def test_an_arm_and_a_gripper_publish_on_one_topic(workspace, record, build):
    fingers = [joints(time, [-time], ["finger"]) for time in range(30, 2000, 200)]
    record([*still_arm(20), *fingers])
    built = build(fps=10)
    assert built.manifest["state_names"] == [*JOINTS, "finger"]
    assert built.state[:4].tolist() == [[t, 0, 1, -(t // 200 * 200 + 30)] for t in TIMES[:4]]
    record([*still_arm(40), *fingers])
    assert "/joint_states (finger) has no message from 1.830 s" in workspace.refusal(fps=10)


def test_a_joint_that_appears_late_is_not_dropped_in_silence(record, build):
    record([*still_arm(50), *(joints(time, [7], ["finger"]) for time in range(4000, 5000, 100))])
    (warning,) = (one for one in build().manifest["warnings"] if "also has" in one)
    assert "/joint_states.position.finger" in warning
    built = build(
        state=["/joint_states.position.finger", "/joint_states"], sync={"trim_start": True}
    )
    assert built.state[0].tolist() == [7, 4000, 0, 1]


def test_more_values_than_are_kept_in_memory(record, build):
    names, values = (
        [f"j{at}" for at in range(300)],
        np.random.default_rng(0).normal(size=(1000, 300)),
    )
    record([joints(time, row, names) for time, row in enumerate(values)])
    assert np.array_equal(build(fps=40).state, values[:-25:25].astype(np.float32))


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        (joints(0, [1, 2, 3], ["shoulder", "elbow", "wirst"]), "no position of 'wrist'. Did you"),
        (joints(0, [1, 2]), "/joint_states has 2 values of 'position' for 3 joints"),
        (joints(0, [1, 2, 3, 4], [*JOINTS, "wrist"]), "names the joint 'wrist' twice"),
        (joints(0, [1, np.nan, 3]), "its state is nan at step 0, dimension 1"),
        (command(0, [1, 2, 3]), "/arm/command has a message of 3 values where others have 2"),
        (command(0, [1, 2], "/other"), "/arm/command has no message in this recording"),
    ],
)
def test_a_recording_unlike_the_rest(workspace, record, odd, words):
    usual = [*still_arm(6), *(command(time, [1, 2]) for time in TIMES)]
    for number in range(3):
        record(usual, f"run_{number}")
    kept = [one for one in usual if one.type != odd.type]
    record([*kept, *(replace(odd, time=time) for time in TIMES)], "run_3")
    assert words in workspace.build(max_bad_fraction=0.25).skipped[3]


def test_instructions(workspace, record, build):
    def tasks(**settings):
        return [task.decode() for task in build(**settings).members("task.txt")]

    said = [text(50, "reach"), text(150, "reach"), text(250, "Würfel"), text(0, "hi", "/chat")]
    record([*still_arm(6), *said])
    assert tasks() == ["", "reach", "reach", "Würfel", "Würfel"]
    assert tasks(instruction="chat") == ["hi"] * 5
    assert "text keys are: /chat, /task" in workspace.refusal(instruction="/joint_states")

    bags.write_mcap(workspace.source / "run.mcap", still_arm(3), labels={"task": "a", "goal": "b"})
    assert (tasks(), tasks(instruction="goal")) == (["a"] * 2, ["b"] * 2)
    bags.write_ros2(workspace.folder / "bag", still_arm(3), **{"lerobot.operator_prompt": "stack"})
    assert tasks(path=workspace.folder / "bag") == ["stack"] * 2


def test_add_lists_the_topics_and_writes_an_entry_that_builds(workspace, record):
    recorded = take(0, 30)
    record([*bags.arm(recorded), text(0, "pick up the cube")])
    shown = workspace.robodata("add", workspace.source, "--name", "arm", "--sync", "max_age: 0.2")
    shown = " ".join(shown.split())
    assert "/joint_states sensor_msgs/JointState 20 Hz 3 joints" in shown
    assert "/arm/command std_msgs/Float64MultiArray 20 Hz 2 numbers, no stamps" in shown
    assert "/wrist/compressed sensor_msgs/CompressedImage 10 Hz images" in shown
    assert "/arm/command is at most 10 ms old" in shown
    entry = yaml.safe_load(workspace.config_file.read_text())["datasets"]["arm"]
    assert (entry["state"], entry["action"]) == (["/joint_states"], ["/arm/command"])
    assert "/arm/command is at most 10 ms old" in workspace.robodata("build")
    workspace.published().assert_holds([recorded])
    assert workspace.published().manifest["settings"]["sync"]["max_age"] == 0.2
