"""Reads ROS 1 bags, ROS 2 bags and MCAP files. One recording is one episode."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from posixpath import dirname
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidatorFunctionWrapHandler, WrapValidator

from robodata_pipeline.config.settings import Settings, Word
from robodata_pipeline.core.errors import missing_extra
from robodata_pipeline.sources.base import (
    InstructionKey,
    ListingReads,
    ScanRequest,
    SourceFormat,
    matching,
)

if TYPE_CHECKING:
    from robodata_pipeline.sources.description import Description

# `rosbag record` calls a file .bag.active until it has closed it.
SUFFIXES = (".bag", ".bag.active", ".mcap", ".mcap.zstd", ".db3", ".db3.zstd")

Seconds = Annotated[float, Field(gt=0, le=1e9)]


def _one_complaint(value: Any, check: ValidatorFunctionWrapHandler) -> Any:
    """Validates the `max_age` setting: how many seconds old a ROS message may be at a step.

    It may be one number or one for each topic. A wrong value gets one error, not one for each form.
    """
    try:
        return check(value)
    except ValueError:
        raise ValueError("it should be seconds above 0, for all topics or under each") from None


class SyncSettings(Settings):
    """The settings that say how a ROS bag's messages are matched to an episode's steps."""

    clock: Annotated[Literal["header", "log"], Word] = "header"
    max_age: Annotated[Seconds | dict[str, Seconds] | None, WrapValidator(_one_complaint)] = None
    trim_start: bool = False  # whether motion before the last topic begins may be lost
    trim_end: bool = False  # whether an episode ends where a topic stops, rather than being bad

    def __str__(self) -> str:
        """Returns a bag's sync settings as the text that the `--sync` option takes."""
        import yaml

        given = self.model_dump(exclude_defaults=True)
        return yaml.safe_dump(given, default_flow_style=True, width=2**20).strip()


def _from_text(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    import yaml

    try:
        return yaml.safe_load(value if value.lstrip().startswith("{") else f"{{{value}}}")
    except yaml.YAMLError:
        raise ValueError("it should be like {clock: log, max_age: 0.1}") from None


class Bags(SourceFormat):
    """The source format of ROS 1 bags, ROS 2 bags and MCAP files, with its options."""

    marks = ("[!.]*.bag",)
    suffixes = SUFFIXES
    read_in_parts = r"\.(bag|mcap)$"

    sync: Annotated[SyncSettings | None, BeforeValidator(_from_text)] = Field(
        None, description='Bags: how topics are paired, like "clock: log, max_age: 0.1".'
    )
    instruction: InstructionKey = None
    join_parts: bool | None = Field(
        None, description="Bags: whether numbered files without a break are one recording."
    )

    @classmethod
    def recognises(cls, path: Path) -> bool:
        from robodata_pipeline.sources.bags.recordings import holds_recordings

        return holds_recordings(path)

    def listing_reads(self, request: ScanRequest, files: Sequence[str]) -> ListingReads:
        metadata = matching(files, r"(^|/)metadata\.yaml$")
        parts = [file for file in files if file.lower().endswith(SUFFIXES)]
        if request.takes_some and not request.fps:  # the rate is told from all recordings
            return ListingReads(metadata + parts)
        first = [part for part in parts if metadata and dirname(part) == dirname(metadata[0])]
        return ListingReads(metadata + first, parts)  # a split bag can only be read whole

    def scan(self, request: ScanRequest) -> "Description":
        if not all(map(find_spec, ("rosbags", "mcap", "mcap_protobuf"))):
            raise missing_extra("reading ROS bags and MCAP", "bags")
        from robodata_pipeline.sources.bags.source import BagDescription

        return BagDescription(request, self)
