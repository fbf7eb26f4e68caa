"""Writes a LeRobot dataset that has a flag for success."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robodata_pipeline_tests.support.lerobot import edit_json, write_v2, write_v3
from robodata_pipeline_tests.support.takes import takes

TAKES = takes(5)


def write_flagged(root, successes, count=5, column="next.success", shared=False):
    """The flag is set in one step of each of `successes`, and not in its last."""
    write_v3(root, TAKES[:count], {}) if shared else write_v2(root, TAKES[:count], ())
    for file in (root / "data").rglob("*.parquet"):
        table = pq.read_table(file)
        flags = np.isin(table["episode_index"], successes) & (np.array(table["frame_index"]) == 6)
        if column not in table.column_names:
            values = [[float(flag)] for flag in flags] if shared else flags
            pq.write_table(table.append_column(column, pa.array(values)), file)
    edit_json(root / "meta/info.json", lambda info: info["features"].update({column: {}}))
