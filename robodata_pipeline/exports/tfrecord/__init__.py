"""Defines the `tfrecord` export."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from robodata_pipeline.exports.base import EpisodeExporter, Written

if TYPE_CHECKING:
    from robodata_pipeline.exports.jobs import ExportJob
    from robodata_pipeline.ingest.context import Context


class TfrecordExporter(EpisodeExporter):
    """The settings of the `tfrecord` export, which writes a TFRecord file for each episode."""

    asset, tool = "tfrecords", "tensorflow"
    description = "A TFRecord file for each episode"
    file_name = "{}.tfrecord"
    takes_verbatim = True

    def write(self, context: "Context", jobs: Sequence["ExportJob"]) -> Written:
        from robodata_pipeline.exports.tfrecord.records import write_tfrecord

        return context.workers.run(write_tfrecord, jobs)
