"""Tells the review page which names of subtasks to offer, and whether samples will have them."""

from typing import Any

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.columns import holds_texts
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.ingest.edits import EpisodeEdits

SUBTASK = "subtask"  # the column that lerobot reads, and that the page's segments fill


def describe_subtasks(
    episode: Episode, edits: EpisodeEdits, config: DatasetConfig
) -> dict[str, Any]:
    """Returns the subtask names in the edits and in an episode, and whether samples lack them."""
    segments = (segment for number in edits.keys for segment in edits.of(number).segments)
    names = {str(segment.values.get(SUBTASK, "")) for segment in segments}
    if SUBTASK in episode.columns and holds_texts(episode.columns[SUBTASK]):
        names.update(episode.columns[SUBTASK].ravel().tolist())
    need_a_column = bool(config.shards) and SUBTASK not in config.columns
    return {"names": sorted(names - {""}), "need_a_column": need_a_column}
