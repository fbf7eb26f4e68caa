"""A tag keeps the type and the spelling that it was given, in YAML, in Python and in a path."""

import json

from robodata_pipeline import build, open_episodes
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.takes import takes

WRITTEN = """{a: "1.10", b: '3', c: "true", d: !!str 4, e: 0.50, f: 3, g: TRUE, h: 007, i: no}"""
MEANT = dict(zip("abcdefghi", ["1.10", "3", "true", "4", 0.5, 3, True, "007", "no"], strict=True))


def test_a_quoted_value_stays_text_in_defaults_and_edits(workspace):
    write_v2(workspace.source, takes(2), [])
    (workspace.folder / "edits.yaml").write_text(
        f"episodes:\n  1:\n    tags: {WRITTEN}\n    segments: [{{steps: [0, 2], part: '1.10'}}]\n"
    )
    workspace.config_file.write_text(
        "defaults: {tags: {a: '2.0', f: 2}}\n"
        "datasets: {arm: {path: source, edits: edits.yaml, where: \"a != '1.1'\"}}\n"
    )
    build(workspace.config_file, "arm")
    tags = [episode["tags"] for episode in workspace.published().episodes()]
    assert json.dumps(tags, sort_keys=True) == json.dumps([{"a": "2.0", "f": 2}, MEANT])
    episode = open_episodes(workspace.source, edits="edits.yaml", tags={"j": "1.10"})[1]
    assert (episode.columns["part"][0], episode.tags["j"]) == ("1.10", "1.10")


def test_a_folders_name_is_a_number_only_if_that_loses_nothing(workspace):
    for name in ("1.1", "1.10", "3", "+3", "true"):
        write_v2(workspace.source / name, takes(1), [])
    episodes = open_episodes(workspace.source / "{v}")
    tags = {episode.name: episode.tags["v"] for episode in episodes}
    assert tags == {"1.1#0": 1.1, "1.10#0": "1.10", "3#0": 3, "+3#0": "+3", "true#0": True}
    for name in ("1.1", "1.10", "true"):
        assert open_episodes(workspace.source / "{v}", where=f"v = '{name}'").names == [f"{name}#0"]
