"""Defines the `lerobot` export."""

import shlex
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from robodata_pipeline.config.cameras import ImageSize
from robodata_pipeline.config.settings import Keys, Word, folded
from robodata_pipeline.exports.base import Export, Exporter

if TYPE_CHECKING:
    from robodata_pipeline.ingest.catalog import Catalog
    from robodata_pipeline.ingest.context import Context
    from robodata_pipeline.ingest.plan import Plan


def training_command(repo_id: str, root: str) -> list[str]:
    """Returns the `lerobot-train` command for a LeRobot dataset's folder, in three parts.

    By default lerobot uploads the policy, and with Trackio the run's log. This does neither.
    """
    return [
        "lerobot-train --policy.type=act --policy.push_to_hub=false --trackio.enable=false",
        f"--dataset.repo_id={shlex.quote(repo_id)}",
        f"--dataset.root={shlex.quote(root)}",
    ]


def _version(value: Any) -> Any:
    """Spells a LeRobot version as v3.0 or v2.1, also where YAML has made a number of it."""
    number = str(folded(value)).removeprefix("v")
    return {"3": "v3.0", "3.0": "v3.0", "2.1": "v2.1"}.get(number, value)


class LeRobotExporter(Exporter):
    """The settings of the `lerobot` export, which writes the episodes as a LeRobot dataset."""

    asset, tool = "lerobot_dataset", "huggingface"
    description = "A LeRobot dataset of the episodes"
    has_versions = True
    opened_first, never_written_to, trainers_notes = r"meta/info\.json", r".+\.mp4", "meta/[^/]+"

    version: Annotated[Literal["v3.0", "v2.1"], BeforeValidator(_version)] = "v3.0"
    robot_type: str | None = None
    size: ImageSize | None = None
    codec: Annotated[Literal["h264", "hevc", "av1"], Word] | None = None
    crf: int | None = Field(None, ge=0, le=63)
    preset: Annotated[int | str, Word] | None = None
    gop: int = Field(2, ge=1)
    reencode: bool = False
    columns: Keys | None = None  # None keeps all of the source's
    repo_id: str | None = None  # under which lerobot will open it; only scores depend on that

    @property
    def reads_every_column(self) -> bool:
        return self.columns != ()

    def prepare(self, context: "Context", plan: "Plan", catalog: "Catalog", kind: str) -> Export:
        from robodata_pipeline.exports.lerobot.stage import LeRobotExport

        return LeRobotExport(context, plan, catalog, kind)
