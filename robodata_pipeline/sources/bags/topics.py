"""Says what the topics of a dataset's recordings offer: columns, images, and a table for people."""

import re
from collections.abc import Iterator
from functools import partial

from robodata_pipeline.core.cameras import Camera
from robodata_pipeline.core.columns import TEXT
from robodata_pipeline.core.errors import counted
from robodata_pipeline.sources.bags.fields import default_path
from robodata_pipeline.sources.bags.keys import whole_field
from robodata_pipeline.sources.bags.listing import Survey, Topic
from robodata_pipeline.sources.bags.series import Key
from robodata_pipeline.sources.cameras import DEPTH, Unfit
from robodata_pipeline.sources.description import FoundImages

MOST_LISTED = 200

# What image_transport appends to a camera's topic, in the order in which they are preferred.
_TRANSPORTS = "compressed", "compressedDepth", "zstd", "h264", "h265", "ffmpeg", "foxglove"
# The types and names of the topics by which ROS runs itself.
_PLUMBING = re.compile(
    r"^(rosgraph_msgs|rcl_interfaces|rosbag2_interfaces|(diagnostic|statistics|tf2?)_msgs)/|^tf/"
    r"|Camera(Info|Calibration) |FrameTransforms? |robot_description\w*$"
)


def keys_of(topic: Topic) -> Iterator[Key]:
    """Yields the keys of the columns that together hold all of a topic's numbers, or its text."""
    if topic.kind == "text":
        yield Key(topic.name, topic.name, "", (), TEXT)
    whole = default_path([*topic.fields])
    for path in [whole] if whole == "" else topic.fields:
        yield whole_field(topic, path, topic.name if path == whole else f"{topic.name}.{path}")


def is_plumbing(topic: Topic) -> bool:
    """Tells whether a topic serves ROS itself, as logs and calibrations do, and not the task."""
    return bool(_PLUMBING.search(f"{topic.type} {topic.name}"))


def find_images(survey: Survey) -> dict[str, FoundImages]:
    """Returns the ROS topics with images, each with any reason not to use it as a camera."""
    found = {}
    for name, topic in survey.topics.items():
        unfit = None
        if topic.kind == "depth":  # mono16 may as well be an infrared picture
            unfit = DEPTH._replace(can_be_chosen=topic.label == "mono16")
        elif topic.kind not in ("colour", "video"):
            if not re.search(r"(Image|Video|Packet)$", topic.type):
                continue
            unfit = Unfit(topic.problem or f"is a {topic.type}, which is not read")
        elif name not in survey.usual:
            unfit = Unfit(f"is {_in_some(name, survey)}", can_be_chosen=True)
        elif (original := _preferred_transport(name, survey)) != name:
            unfit = Unfit(f"repeats '{original}'", can_be_chosen=True)
        found[name] = FoundImages(unfit, camera=partial(Camera, name, depth_unit=topic.depth_unit))
    return found


def _preferred_transport(name: str, survey: Survey) -> str:
    """Picks one of the ROS topics, such as raw and compressed, that carry the same camera."""
    camera, _, last = name.rpartition("/")
    if last not in _TRANSPORTS:
        return name
    alike = camera, *(f"{camera}/{transport}" for transport in _TRANSPORTS)
    usual = (survey.topics[topic] for topic in alike if topic in survey.usual)
    return next(topic.name for topic in usual if topic.kind in ("colour", "video"))


def table_of(survey: Survey) -> list[tuple[str, ...]]:
    """Makes a table of a bag's topics with name, type, rate and content, streaming ones first."""
    rows: list[tuple[str, ...]] = []
    for topic in sorted(survey.topics.values(), key=lambda topic: not topic.rate):
        rate, content = f"{topic.rate:,.10g} Hz" if topic.rate else "", _content(topic)
        if rate and topic.kind and not topic.has_stamps:
            content += ", no stamps"
        if 0 < survey.holders[topic.name] < survey.recordings:
            content += f", {_in_some(topic.name, survey)}"
        rows.append((topic.name, topic.type.replace("/msg/", "/"), rate, content))
    if len(rows) > MOST_LISTED:
        rows[MOST_LISTED:] = [(f"and {len(rows) - MOST_LISTED:,} more", "", "", "")]
    return [("topic", "type", "rate", ""), *rows]


def _in_some(topic: str, survey: Survey) -> str:
    return f"in only {survey.holders[topic]:,} of {survey.recordings:,} recordings"


def _content(topic: Topic) -> str:
    if (path := default_path([*topic.fields])) is not None:
        return counted(len(topic.fields[path]), "joint" if path in topic.joint_rates else "number")
    if topic.kind in ("depth", "video"):
        return f"{topic.kind}, {topic.label}"
    return "images" if topic.kind == "colour" else topic.kind or topic.problem
