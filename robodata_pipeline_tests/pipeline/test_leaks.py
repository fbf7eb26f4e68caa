"""No recording is on both sides of a mixture."""

import json

import pyarrow.parquet as pq
import pytest

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline_tests.support.lerobot import table_path, vectors
from robodata_pipeline_tests.support.renumbering import packed, recordings, rewrite

TAKES = recordings(8)
RAW = {"normalization": {"method": "none"}, "cameras": [], "chunk": 1}


def write_source(root, takes):
    rewrite(root, takes)
    for number, recorded in enumerate(takes):
        table = pq.read_table(table_path(root, number))
        table = table.append_column("pose", vectors(recorded.state[:, :2] * 2))
        pq.write_table(table, table_path(root, number))


def other_keys(workspace):
    return {"state": "pose", "action": "next_state"}


def transformed(workspace):
    return {"transforms": {"resample": {"fps": 5, "sum": []}}}


def renumbered_copy(workspace):
    write_source(workspace.folder / "copy", TAKES[::-1])
    return {"path": workspace.folder / "copy", **other_keys(workspace)}


def pool(workspace):
    write_source(workspace.folder / "pool/lab", TAKES)
    index = [{"dataset": "lab", "episode_index": number} for number in range(8)]
    (workspace.folder / "index.json").write_text(json.dumps({"episodes": index}))
    return {"path": workspace.folder / "pool", "index": "index.json"}


@pytest.mark.parametrize("second", [other_keys, transformed, renumbered_copy, pool])
def test_a_leak_stops_the_mixture_and_the_remedy_ends_it(workspace, second):
    write_source(workspace.source, TAKES)
    held_out = packed(workspace.build("x", **RAW, validation_fraction=0.3), TAKES, "validation")
    settings = RAW | second(workspace)
    workspace.build("y", **settings)
    with pytest.raises(RobodataError, match=f"train on {len(held_out)} recordings") as refused:
        workspace.mix(x=1, y=1)
    assert not (workspace.folder / "out/mix/mixture.json").exists()

    names = json.loads(str(refused.value).splitlines()[-1].removeprefix("  y: "))
    workspace.build("y", **settings, episodes={"exclude": names})
    assert workspace.mix(x=1, y=1).is_new
    as_recorded = {key: settings[key] for key in settings.keys() & {"path", "index"}}
    trained = workspace.build("y", **RAW, **as_recorded, episodes={"exclude": names})
    assert packed(trained, TAKES).keys() == set(range(8)) - held_out.keys()


def test_entries_that_agree_and_strangers_with_the_same_names_mix(workspace):
    rewrite(workspace.source, TAKES)
    rewrite(workspace.folder / "other", recordings(16)[8:])
    workspace.build("x", **RAW, validation_fraction=0.3)
    workspace.build("y", **RAW, validation_fraction=0.3, **transformed(workspace))
    workspace.build("z", **RAW, path=workspace.folder / "other")
    assert workspace.mix(x=1, y=1, z=1).is_new
    rewrite(workspace.folder / "other", TAKES[:3])
    with pytest.raises(RobodataError, match="Build z first"):
        workspace.mix(x=1, z=1)
