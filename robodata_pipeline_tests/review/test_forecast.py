"""What the review server says that a build would do, against what a build then does."""

import random

import pytest
import yaml

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline_tests.support.lerobot import table_path, write_v2
from robodata_pipeline_tests.support.reviewing import reviewing
from robodata_pipeline_tests.support.takes import take
from robodata_pipeline_tests.support.workspace import truncate

pytestmark = pytest.mark.needs("a server")

PICKY = """
def picky(episode):
    if len(episode) == 7:
        raise ValueError("seven")
    return None if len(episode) < 5 else episode
"""
AT_THE_START = {
    0: {"drop": True},
    1: {"instruction": "an earlier wording"},
    2: {"keep": [0, 3]},  # so the transform drops it
    5: {"drop": True},  # it is bad
}
SOUND = [{}, {}, {"drop": True}, {"instruction": "anew"}, {"keep": [2, 12]}, {"keep": [9, None]}]
UNSOUND = [{"keep": [0, 13]}, {"keep": [12, None]}, {"keep": [0, 7]}]


def random_edits(draw):
    edits = {number: draw.choice(SOUND) for number in range(7)} | {5: {"drop": True}}
    if draw.random() < 0.4:
        edits[draw.randrange(7)] = draw.choice(UNSOUND)
    return edits


def test_statuses_lengths_instructions_and_stops_are_those_of_a_build(workspace):
    write_v2(workspace.source, [take(number, 12) for number in range(7)], [])
    truncate(table_path(workspace.source, 5))
    (workspace.folder / "picky.py").write_text(PICKY)
    (file := workspace.folder / "edits.yaml").write_text(yaml.dump({"episodes": AT_THE_START}))
    workspace.configure(
        edits=file.name,
        episodes={"exclude": [6]},
        validation_fraction=0.3,
        transforms=[{"python": {"function": "picky.py:picky"}}],
    )
    draw, stops = random.Random(1), 0
    rounds = [{}, {number: {"drop": True} for number in range(7)}]
    rounds += [random_edits(draw) for _ in range(16)]
    with reviewing(workspace.folder) as server:
        for edits in rounds:
            file.write_text(yaml.dump({"episodes": edits}))
            dataset, rows = server.get("dataset"), server.get("episodes")["rows"]
            try:
                workspace.run_stages()
            except RobodataError:
                assert dataset["problem"], edits
                stops += 1
                continue
            assert not dataset["problem"], edits
            published = workspace.published()
            texts = published.json("tasks.json")
            built = {
                line["episode"]: (line["split"], line["length"], texts[str(line["tasks"][0])])
                for line in published.episodes()
            }
            assert built == {
                row["episode"]: (row["status"], row["length"], row["instruction"])
                for row in rows
                if row["status"] not in ("dropped", "excluded")
            }
            assert dataset["shows"]["left_out"] == len(server.numbers("show=left_out"))
            assert dataset["shows"]["left_out"] == 7 - len(built)
        assert 4 < stops < 12

        file.write_text("")
        assert server.numbers("show=bad") == [5]
        assert "1 of 6 episodes is bad. Mend" in server.get("dataset")["problem"]


def test_marks_and_cuts_move_episodes_in_and_out_of_the_entrys_where(workspace):
    write_v2(workspace.source, [take(number, 12) for number in range(5)], [])
    good, bad = ({"tags": {"success": verdict}} for verdict in (True, False))
    (file := workspace.folder / "edits.yaml").write_text(yaml.dump({"episodes": {0: good}}))
    workspace.configure(edits=file.name, where="success and length > 5")
    rounds = [
        ({0: good, 2: good}, [0, 2]),
        ({0: bad, 1: good}, [1]),
        ({0: good | {"keep": [0, 4]}, 3: good, 4: good | {"drop": True}}, [3]),
        ({0: bad}, "keeps 0 of 5"),
        ({}, "names 'success'"),
        ({0: good, 1: {"keep": [0, 13]}}, "reaches past the end"),
    ]
    with reviewing(workspace.folder) as server:
        for edits, expected in rounds:
            file.write_text(yaml.dump({"episodes": edits}))
            problem = server.get("dataset")["problem"]
            if isinstance(expected, str):
                assert expected in problem
                with pytest.raises(RobodataError, match=expected):
                    workspace.run_stages()
                continue
            workspace.run_stages()
            assert [line["episode"] for line in workspace.published().episodes()] == expected
            rows = server.get("episodes?sort=episode&descending=false")["rows"]
            assert [row["episode"] for row in rows if row["status"] == "train"] == expected
            assert not problem
