"""Defines the `rlds` export."""

import re
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, Field

from robodata_pipeline.config.settings import Keys
from robodata_pipeline.exports.base import Export, Exporter

if TYPE_CHECKING:
    from robodata_pipeline.ingest.catalog import Catalog
    from robodata_pipeline.ingest.context import Context
    from robodata_pipeline.ingest.plan import Plan


def default_name(dataset: str) -> str:
    """Returns the name under which TFDS loads a dataset's export: "robodata_my_cube" for "My-Cube".

    Without the prefix, TFDS would download its own "bridge" or "kuka" in place of the export.
    """
    return "robodata_" + re.sub(r"[^a-z0-9_]", "_", dataset.lower())


def _checked_name(name: str) -> str:
    # TFDS accepts "MyCube", but then looks for a folder "my_cube".
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise ValueError("TFDS needs lower-case letters, digits and _, with a letter first")
    return name


class RldsExporter(Exporter):
    """The settings of the `rlds` export, which writes the episodes as a TFDS dataset."""

    asset, tool = "rlds_dataset", "tensorflow"
    description = "An RLDS dataset of the episodes"
    has_versions, has_validation_folder, copies_jpegs = True, False, True
    opened_first = r".+/dataset_info\.json"
    never_written_to = r".+\.tfrecord-.+"
    trainers_notes = r".+/dataset_statistics_\w+\.json"  # OpenVLA's and Octo's

    name: Annotated[str, Field(max_length=100), AfterValidator(_checked_name)] | None = None
    columns: Keys | None = None  # None keeps all of the source's

    @property
    def reads_every_column(self) -> bool:
        return self.columns != ()

    def prepare(self, context: "Context", plan: "Plan", catalog: "Catalog", kind: str) -> Export:
        from robodata_pipeline.exports.rlds.stage import RldsExport

        return RldsExport(context, plan, catalog, kind)
