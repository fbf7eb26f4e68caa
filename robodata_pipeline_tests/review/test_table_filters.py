"""The review table's `where` filter, and the numbers of the episodes to select."""

import json
from urllib.parse import urlencode

import pytest

from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.reviewing import reviewing
from robodata_pipeline_tests.support.takes import take

pytestmark = pytest.mark.needs("a server")


def test_where_sees_measures_and_the_tags_as_they_are_now(workspace):
    write_v2(workspace.source, [take(number, 10 + number) for number in range(6)], [])
    (workspace.folder / "edits.yaml").write_text("episodes: {1: {tags: {grade: poor}}}")
    workspace.configure(edits="edits.yaml", tags={"grade": "fair"}, episodes={"exclude": [5]})
    with reviewing(workspace.folder) as server:

        def numbers(**query):
            return server.get(f"numbers?{urlencode({'sort': 'episode', **query})}")["numbers"]

        assert numbers(where="length between 11 and 13 and grade = 'fair'") == [3, 2]
        assert numbers(first=1, last=3) == numbers(first=3, last=1, limit=1) == [3, 2, 1]
        assert numbers(where="episode != 2", first=1, last=3, descending=False) == [1, 3]

        for number in (0, 5):
            server.edit(number, tags={"grade": "poor", "success": False})
        assert numbers(where="grade = 'poor'") == [5, 1, 0]
        assert sorted(server.numbers(urlencode({"where": "not success"}))) == [0, 5]

        status, body = server.ask(f"/api/episodes?{urlencode({'where': 'lenght > 3'})}")
        assert status == 409 and b"Did you mean 'length'" in body


def test_a_collection_is_listed_by_name_and_its_edits_reach_the_build(workspace):
    days = ["day1", "day2", "day3", "day10"]
    for at, day in enumerate(days):
        write_v2(
            workspace.folder / "sessions" / day, [take(n, 10 + 2 * at + n) for n in (0, 1)], []
        )
    workspace.configure(path="sessions/*")
    with reviewing(workspace.folder) as server:
        rows = server.get("episodes?sort=episode&descending=false")["rows"]
        names = [f"{day}#{number}" for day in days for number in (0, 1)]
        assert [row["name"] for row in rows] == names
        server.edit(rows[3]["episode"], drop=True, tags={"success": False})
        server.edit(rows[6]["episode"], keep=[2, 5])
    workspace.robodata("build")
    packed = json.loads(workspace.robodata("episodes", "arm", "--json"))
    lengths = {row["name"]: row["length"] for row in packed if row["status"] == "train"}
    assert sorted(lengths) == sorted({*names} - {"day2#1"}) and lengths["day10#0"] == 3
    assert workspace.published().manifest["samples"] == 10 + 11 + 12 + 14 + 15 + 3 + 17
