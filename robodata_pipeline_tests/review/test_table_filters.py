"""The review table's `where` filter, and the numbers of the episodes to select."""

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
