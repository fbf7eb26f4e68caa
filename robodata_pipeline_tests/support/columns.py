"""Writes takes with further columns, in every format that gives columns."""

import pickle
import shutil

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robodata_pipeline_tests.support import (
    bags,
    files,
    hdf5,
    lerobot,
    replay_buffer,
    rlds,
    shard_builder,
)
from robodata_pipeline_tests.support.takes import steps_of


def add_columns(root, takes, columns_of):
    """Puts `columns_of(take)` into the tables of a LeRobot dataset, in place of any such."""
    by_number = {take.number: take for take in takes}
    for path in root.glob("data/*/*.parquet"):
        table = pq.read_table(path)
        numbers = dict.fromkeys(table["episode_index"].to_pylist())
        added = [columns_of(by_number[number]) for number in numbers]
        for key in added[0]:
            parts = [columns[key] for columns in added]
            is_plain = isinstance(parts[0], np.ndarray) and parts[0].ndim == 1
            rows = [row for part in parts for row in getattr(part, "tolist", part.copy)()]
            table = table.drop_columns([key] if key in table.column_names else [])
            table = table.append_column(key, pa.array(np.concatenate(parts) if is_plain else rows))
        pq.write_table(table, path)


# Each writer takes columns of whole numbers. It returns the entry's settings, and what the
# format puts before a column's name.


def write_lerobot_v2(root, takes, columns_of):
    add_columns(lerobot.write_v2(root, takes, ["top"]), takes, columns_of)
    return {}, ""


def write_lerobot_v3(root, takes, columns_of):
    add_columns(lerobot.write_v3(root, takes, {}), takes, columns_of)
    return {}, ""


def write_tables(root, takes, columns_of):
    add_columns(lerobot.write_v2(root, takes, []), takes, columns_of)
    shutil.rmtree(root / "meta")
    return {"cameras": []}, ""


def write_rlds(root, takes, columns_of):
    def extra(take):
        columns = columns_of(take).items()
        return {f"steps/observation/{key}": values.tolist() for key, values in columns}

    declared = dict.fromkeys(columns_of(takes[0]), rlds.leaf("tensor", "int64"))
    rlds.write_rlds(root, {"train": [takes]}, extra, declared)
    return {"cameras": [], "action": ["move", "grip"]}, "observation/"


def write_bags(root, takes, columns_of):
    for take in takes:
        messages = []
        for step, (state, action) in enumerate(zip(take.state, take.action, strict=True)):
            names = [f"joint{at}" for at in range(len(state))]
            messages += [bags.joints(100 * step, state, names), bags.command(100 * step, action)]
        for key, values in columns_of(take).items():
            for step, value in enumerate(values.tolist()):
                for time, data in ((100 * step - 30, value), (100 * step - 70, -1)):
                    messages.append(
                        bags.Message(f"/{key}", "std_msgs/msg/Int64", time, {"data": data})
                    )
        bags.write_mcap(root / f"run_{take.number}.mcap", messages)
    return {}, "/"


def write_zarr(root, takes, columns_of):
    arrays = replay_buffer.joined_arrays(takes, ["top"])
    for key in columns_of(takes[0]):
        arrays[key] = np.concatenate([columns_of(take)[key] for take in takes])
    replay_buffer.write_arrays(root, replay_buffer.ends_of(takes), arrays, rows=33)
    return {}, ""


def _arrays(take, columns_of):
    return {"state": take.state, "action": take.action, **columns_of(take)}


def write_hdf5_groups(root, takes, columns_of):
    with hdf5.create(root / "all.h5") as file:
        for take in takes:
            file.create_group(f"episode_{take.number}").update(_arrays(take, columns_of))
    return {}, ""


def write_hdf5_numbered(root, takes, columns_of):
    with hdf5.create(root / "all.h5") as file:
        for take in takes:
            for key, values in _arrays(take, columns_of).items():
                file[f"ep{take.number}_{key}"] = values
    return {"state": "ep*_state", "action": "ep*_action"}, "ep*_"


def write_hdf5_end_to_end(root, takes, columns_of):
    episodes = [_arrays(take, columns_of) for take in takes]
    with hdf5.create(root / "all.h5") as file:
        for key in episodes[0]:
            file[key] = np.concatenate([arrays[key] for arrays in episodes])
        file["episode_ends"] = np.cumsum([len(take) for take in takes])
    return {}, ""


def write_droid(root, takes, columns_of):
    for take in takes:
        rows = np.insert(np.arange(len(take)), [0, 20], 3)  # two more, which are skipped
        hdf5.write_droid(root / f"demo{take.number}", steps_of(take, rows), skip=[0, 21])
        with h5py.File(root / f"demo{take.number}/trajectory.h5", "a") as file:
            file["observation"].update({key: v[rows] for key, v in columns_of(take).items()})
    return {"cameras": []}, "observation/"


def write_shard_builder(root, takes, columns_of):
    columns = {take.number: columns_of(take) for take in takes}
    for path in shard_builder.write_shard_builder(root, takes).glob("frames-part*.parquet"):
        rows = pq.read_table(path).to_pylist()
        for row in rows:
            for key, values in columns[row["episode_index"]].items():
                row[key] = values[row["frame_index"]]
        pq.write_table(pa.Table.from_pylist(rows), path)
    return {}, ""


def write_files(root, takes, columns_of):
    for take in takes:
        arrays = {"state": take.state, "action": take.action, **columns_of(take)}
        files.save(root / f"episode_{take.number}.npz", **arrays)
    return {}, ""


def write_for_a_reader(root, takes, columns_of):
    root.mkdir()
    for take in takes:
        given = {"state": take.state, "action": take.action, "columns": columns_of(take)}
        (root / f"take_{take.number}.pkl").write_bytes(pickle.dumps(given))
    reader = "import pickle\ndef read(path):\n    return pickle.loads(path.read_bytes())\n"
    root.with_name("reader.py").write_text(reader)
    return {"format": "reader.py:read"}, ""


WRITERS = [
    write_lerobot_v2,
    write_lerobot_v3,
    write_tables,
    write_rlds,
    write_bags,
    write_zarr,
    write_hdf5_groups,
    write_hdf5_numbered,
    write_hdf5_end_to_end,
    write_droid,
    write_shard_builder,
    write_files,
    write_for_a_reader,
]
