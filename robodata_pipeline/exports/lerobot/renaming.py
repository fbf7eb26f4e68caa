"""Gives a LeRobot export's tables and videos the file names that lerobot itself would give them.

An export's own names hold keys of their content, which only matters while builds replace it.
"""

import json
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from robodata_pipeline.exports.lerobot.layout import CHUNK, V2_DATA, V2_VIDEO
from robodata_pipeline.exports.lerobot.metadata import V3_EPISODES
from robodata_pipeline.exports.lerobot.scores import SCORED_DATASET
from robodata_pipeline.exports.lerobot.tables import parquet_bytes
from robodata_pipeline.exports.versions import INFO
from robodata_pipeline.format.manifest import json_bytes
from robodata_pipeline.publish.copies import Copy, copies_of
from robodata_pipeline.publish.files import FileSet


def with_usual_names(export: FileSet, repo_id: str) -> dict[str, Copy]:
    """Returns a LeRobot export's files, keyed by the standard paths of the LeRobot format.

    Metadata files are rewritten in memory to match. `repo_id` is the name under which lerobot will
    open the dataset.
    """
    files = copies_of(export)
    info = json.loads(files[INFO].read())
    cameras = [key for key, feature in info["features"].items() if feature["dtype"] == "video"]
    if V3_EPISODES in files:
        names, listing = _renumber_v3(info, cameras, _table_in(files[V3_EPISODES]))
        files[V3_EPISODES] = Copy.of_bytes(parquet_bytes(iter([listing])))
    else:
        names, info = _rename_v2(info, cameras)
        files[INFO] = Copy.of_bytes(json_bytes(info))
    for name in files:
        if name.startswith("scores/"):
            files[name] = Copy.of_bytes(_scores_for(repo_id, _table_in(files[name])))
    return {names.get(name, name): file for name, file in files.items()}


def _renumber_v3(
    info: dict[str, Any], cameras: list[str], listing: pa.Table
) -> tuple[dict[str, str], pa.Table]:
    """Numbers the data files and each camera's videos of a LeRobot v3 dataset from 0.

    Returns each file's new name by its old one, and the table of episodes with the new numbers.
    """
    names = {}
    for camera in (None, *cameras):
        prefix, template = (f"videos/{camera}", "video_path") if camera else ("data", "data_path")
        columns = f"{prefix}/chunk_index", f"{prefix}/file_index"
        places = list(zip(*(listing[column].to_pylist() for column in columns), strict=True))
        moved = {place: divmod(at, CHUNK) for at, place in enumerate(dict.fromkeys(places))}
        for move in moved.items():
            old, new = (
                info[template].format(video_key=camera, chunk_index=chunk, file_index=file)
                for chunk, file in move
            )
            names[old] = new
        for part, column in enumerate(columns):
            numbers = pa.array([moved[place][part] for place in places], pa.int64())
            listing = listing.set_column(listing.column_names.index(column), column, numbers)
    return names, listing


def _rename_v2(info: dict[str, Any], cameras: list[str]) -> tuple[dict[str, str], dict[str, Any]]:
    """Works out the standard names of a LeRobot v2.1 export's files, which have no content hash.

    Returns each file's new name by its old one, and info.json with path templates to match.
    """
    names, usual = {}, dict(info)
    for camera in (None, *cameras):
        template, keyed = ("video_path", V2_VIDEO) if camera else ("data_path", V2_DATA)
        usual[template] = keyed.replace("-KEY", "")
        for index in range(info["total_episodes"]):
            fields = {"video_key": camera, "episode_chunk": index // CHUNK, "episode_index": index}
            names[info[template].format(**fields)] = usual[template].format(**fields)
    return names, usual


def _scores_for(repo_id: str, scores: pa.Table) -> bytes:
    """Returns a table of per-step scores as parquet bytes, with `repo_id` put in its metadata.

    lerobot accepts the scores only for the dataset of that name.
    """
    metadata, key = scores.schema.metadata, SCORED_DATASET.encode()
    metadata[key] = json.dumps(json.loads(metadata[key]) | {"repo_id": repo_id})
    return parquet_bytes(iter([scores.replace_schema_metadata(metadata)]))


def _table_in(file: Copy) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(file.read())).read()
