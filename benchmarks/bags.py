"""Building from an MCAP file with two JPEG cameras."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from mcap.writer import Writer

from benchmarks import inputs
from benchmarks.measure import (
    BUILD,
    Result,
    afresh,
    against_with_cpu,
    baseline,
    best,
    let_files_settle,
    run,
)
from robodata_pipeline_tests.support import bags

FPS, JOINT_RATE, JOINTS = 30, 200, 14
CAMERAS = "/top/compressed", "/wrist/compressed"


def write_recording(path: Path, size: float) -> None:
    """ROS 2 messages in zstd chunks: 640x480 at 30 Hz, and joints and commands at 200 Hz."""
    jpegs = [inputs.jpeg_of(frame, 80) for frame in inputs.camera_frames(50, (480, 640))]
    seconds = size / (len(CAMERAS) * FPS * np.mean([*map(len, jpegs)]))
    names, random = [f"joint_{at}" for at in range(JOINTS)], np.random.default_rng(0)

    def messages(second: int) -> Iterator[bags.Message]:
        for tick in range(second * JOINT_RATE, (second + 1) * JOINT_RATE):
            position, velocity, effort, command = random.normal(size=(4, JOINTS))
            time = 1000 * tick / JOINT_RATE
            yield bags.joints(time, position, names, velocity=velocity, effort=effort)
            yield bags.command(time, command)
        for frame in range(second * FPS, (second + 1) * FPS):
            for at, topic in enumerate(CAMERAS):
                jpeg = jpegs[(frame + 25 * at) % len(jpegs)]
                yield bags.compressed(1000 * frame / FPS, jpeg, topic)

    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        writer, channels = Writer(file), {}
        writer.start("ros2")
        for second in range(round(seconds)):
            for one in bags.in_log_order(messages(second)):
                if one.topic not in channels:
                    definition, _ = bags.types().generate_msgdef(one.type, ros_version=2)
                    schema = writer.register_schema(one.type, "ros2msg", definition.encode())
                    channels[one.topic] = writer.register_channel(one.topic, "cdr", schema)
                writer.add_message(
                    channels[one.topic], one.logged, bags.serialized(one), one.logged
                )
        writer.finish()


def mcap(folder: Path) -> Iterator[Result]:
    build = afresh(BUILD, folder, "out", ".robodata/cache")
    inputs.configure(folder)
    write_recording(folder / "source/arm.mcap", 1e8)
    short = build()
    write_recording(folder / "source/arm.mcap", 1e9)
    let_files_settle()
    reading = baseline("messages", "source/arm.mcap")
    messages, ours = best(afresh(reading, folder), build, rounds=2)
    with_pixels = run([*reading, "pixels"], folder)
    baselines = {"its messages": messages, "its messages and their JPEGs": with_pixels}
    work = "A 1 GB MCAP with two JPEG cameras, whole build"
    for what, theirs in baselines.items():
        yield Result(
            f"{work}: time over the mcap library's reading and decoding {what}",
            ours.wall / theirs.wall,
            against_with_cpu(ours, theirs),
        )
    yield Result(
        f"{work}: memory over that for a tenth of the length",
        ours.megabytes / short.megabytes,
        f"{ours.megabytes:.0f} MB against {short.megabytes:.0f} MB",
    )
