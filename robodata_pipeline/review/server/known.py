"""Defines what the review server knows of a dataset: first from its listing, then by measuring."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.config.edits import Edit
from robodata_pipeline.core.columns import Tags
from robodata_pipeline.ingest.edits import EpisodeEdits
from robodata_pipeline.ingest.listed import ListedSource
from robodata_pipeline.ingest.validation import RuledOut
from robodata_pipeline.review.rows import Row


@dataclass(frozen=True)
class Findings:
    """The review table's rows of all of a dataset's episodes, with or without their measures."""

    rows: Sequence[Row]  # in the source's order
    edits: Mapping[int, Edit]  # those that the rows reflect, by episode number
    ruled_out: RuledOut  # with the bad episodes that an edit drops, whose rows do not say so
    addresses: Mapping[int, bytes]  # of the episodes in the cache, as in `ListedSource`


@dataclass(frozen=True)
class ListedDataset:
    """A dataset's settings, edits and list of episodes, as when its review began."""

    config: DatasetConfig
    listed: ListedSource
    edits: EpisodeEdits
    unedited_tags: Mapping[int, Tags]  # by number, of the episodes whose edits had set tags
