import base64
import html
import json
import re
from xml.etree import ElementTree

import numpy as np

from robodata_pipeline_tests.review.test_measures import listed, with_faults
from robodata_pipeline_tests.support.lerobot import edit_json, video_path, write_v2
from robodata_pipeline_tests.support.takes import takes
from robodata_pipeline_tests.support.workspace import truncate


def report(workspace, **settings):
    workspace.configure(**settings)
    workspace.robodata("report", "arm")
    return html.unescape((workspace.folder / "arm-report.html").read_text("utf-8"))


def charts(page):
    encoded = re.findall(r"svg\+xml;base64,([^\"]+)", page)
    return [ElementTree.fromstring(base64.b64decode(one)) for one in encoded]


def test_it_has_every_episode_and_flag_and_draws_the_flagged(workspace):
    rows = listed(workspace, with_faults())
    page = report(workspace)
    assert all(page.count(one["message"]) >= 2 for row in rows for one in row["flags"])
    worst = [row["episode"] for row in sorted(rows, key=lambda row: -row["score"])]
    table = page.split("<h2>Episodes")[1].split("</table>")[0]
    assert [*map(int, re.findall(r"<tr><td[^>]*>(\d+)", table))] == worst
    assert [*map(int, re.findall(r"<h3>episode (\d+)", page))] == worst[:10]
    assert "500" in [*charts(page)[1].itertext()]  # the spike sets the top of the action's plot


def test_it_is_written_when_all_episodes_are_bad(workspace):
    write_v2(workspace.source, takes(3), ["top"])
    for number in range(3):
        truncate(video_path(workspace.source, number), 900)
    page = report(workspace)
    assert "Bad episodes: 3" in page and "episode 2: videos/" in page


def test_its_counts_are_of_dimensions_and_of_instructions_in_use(workspace):
    recorded = takes(4, state=45)
    for one in recorded:
        one.state[:, 1:] = 7
    write_v2(workspace.source, recorded, [], tasks=["lift", "lift", "drop", "never used"])
    page = report(workspace)
    assert "Suspicious dimensions: 44" in page and "44 (o44)" in page.split("</li>\n</ul>")[0]
    assert "<dt>instructions</dt><dd>2</dd>" in page


def test_chart_titles_are_text_in_any_script(workspace):
    names = ["Gelenk_ä", "手首", "</text><b>&\x01"]
    write_v2(workspace.source, takes(2), [])
    edit_json(
        workspace.source / "meta/info.json",
        lambda info: info["features"]["observation.state"].update(names=names),
    )
    texts = {text for chart in charts(report(workspace)) for text in chart.itertext()}
    assert {"0 Gelenk_ä", "1 手首", "2 </text><b>&"} <= texts


def test_shipped_statistics_are_compared_over_the_episodes_that_they_cover(workspace):
    recorded = takes(4)
    recorded[1].action += 50
    write_v2(workspace.source, recorded, [])

    def ship(error):
        joined = {
            "observation.state": np.concatenate([take.state for take in recorded]),
            "action": np.concatenate([take.action for take in recorded]) + error,
        }
        means = {name: {"mean": values.mean(axis=0).tolist()} for name, values in joined.items()}
        (workspace.source / "meta/stats.json").write_text(json.dumps(means))

    def furthest(page):
        table = page.split("The source's own statistics")[1]
        return max(map(float, re.findall(r">([\d.e+-]+)</td></tr>", re.sub(r"\s", "", table))))

    (workspace.folder / "drop.yaml").write_text("episodes: {1: {drop: true}, 2: {keep: [0, 3]}}")
    for settings in ({}, {"edits": "drop.yaml"}, {"validation_fraction": 0.5}):
        ship(0)
        page = report(workspace, **settings)
        assert furthest(page) < 0.01 and "ships are off" not in page
        ship(10)
        page = report(workspace, **settings)
        assert furthest(page) > 0.4 and page.count("ships are off") == 1
    assert "own statistics" not in report(workspace, episodes={"exclude": [1]})
    assert "own statistics" not in workspace.robodata("stats", "source", "--sample", 2)
