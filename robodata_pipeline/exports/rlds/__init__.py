"""Defines the `rlds` export."""

import re
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, Field

from robodata_pipeline.config.cameras import ImageSize
from robodata_pipeline.config.settings import Keys
from robodata_pipeline.exports.base import Export, Exporter

if TYPE_CHECKING:
    from robodata_pipeline.ingest.catalog import Catalog
    from robodata_pipeline.ingest.context import Context
    from robodata_pipeline.ingest.plan import Plan


def tfds_name(name: str) -> str:
    """Spells a dataset's name as TFDS takes it: in lower case, with no dash and no leading digit.

    TFDS accepts "MyCube", but then looks for a folder "my_cube".
    """
    name = re.sub(r"[^a-z0-9_]", "_", name.lower())
    return name if name[:1].isalpha() else f"dataset_{name}"


def _checked_name(name: str) -> str:
    if name != tfds_name(name):
        raise ValueError(f"TFDS would not find a dataset of that name. Try '{tfds_name(name)}'")
    return name


class RldsExporter(Exporter):
    """The settings of the `rlds` export, which writes the episodes as a TFDS dataset."""

    asset, tool = "rlds_dataset", "tensorflow"
    description = "An RLDS dataset of the episodes"
    has_versions, has_validation_folder = True, False
    opened_first = r".+/dataset_info\.json"
    never_written_to = r".+\.tfrecord-.+"
    trainers_notes = r".+/dataset_statistics_\w+\.json"  # OpenVLA's and Octo's

    name: Annotated[str, Field(max_length=100), AfterValidator(_checked_name)] | None = None
    size: ImageSize | None = None
    quality: int = Field(95, ge=1, le=100)
    columns: Keys | None = None  # None keeps all of the source's

    @property
    def reads_every_column(self) -> bool:
        return self.columns != ()

    def prepare(self, context: "Context", plan: "Plan", catalog: "Catalog", kind: str) -> Export:
        from robodata_pipeline.exports.rlds.stage import RldsExport

        return RldsExport(context, plan, catalog, kind)
