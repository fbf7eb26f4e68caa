"""Makes the files under scores/, in which lerobot keeps a model's judgements of the steps."""

import json
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from robodata_pipeline.exports.lerobot.columns import ExportedColumn
from robodata_pipeline.exports.lerobot.layout import ExportLayout
from robodata_pipeline.exports.lerobot.tables import arrow_array, parquet_bytes
from robodata_pipeline.ingest.reader import EpisodeReader

SCORED_DATASET = "lerobot.scores.dataset"  # the key of the metadata that names the dataset


def score_file(
    signals: Mapping[str, ExportedColumn], layout: ExportLayout, reader: EpisodeReader, repo_id: str
) -> bytes:
    """Returns the bytes of a parquet file that holds an export's per-step scores.

    lerobot reads the file only for a dataset that is opened as `repo_id`.
    """
    dataset = {
        "repo_id": repo_id,
        "revision": None,
        "total_episodes": len(layout.entries),
        "total_frames": layout.rows,
    }
    metadata = {
        "lerobot.scores.format": "lerobot.scores",
        "lerobot.scores.schema_version": "1",
        SCORED_DATASET: json.dumps(dataset),
        "lerobot.scores.info": "{}",
    }
    tables = _scored_steps(signals, layout, reader)
    return parquet_bytes(table.replace_schema_metadata(metadata) for table in tables)


def _scored_steps(
    signals: Mapping[str, ExportedColumn], layout: ExportLayout, reader: EpisodeReader
) -> Iterator[pa.Table]:
    """Yields a table of each episode's scores for LeRobot, without the steps that have none."""
    for entry in layout.entries:
        episode, steps = reader.read(entry.accepted), np.arange(len(entry))
        columns = {
            "index": arrow_array(entry.first_row + steps),
            "episode_index": arrow_array(np.full_like(steps, entry.index)),
            "frame_index": arrow_array(steps),
        }
        is_scored = np.zeros(len(steps), bool)
        for signal, feature in signals.items():
            blank = feature.column.blank(len(steps))
            if feature.key in episode.columns:
                values = episode.columns[feature.key].astype(blank.dtype)
                columns[signal] = arrow_array(values)
                is_scored |= (values == values).reshape(len(steps), -1).any(axis=1)  # not NaN
            else:
                columns[signal] = pa.nulls(len(steps), arrow_array(blank).type)
        yield pa.table(columns).filter(is_scored)
