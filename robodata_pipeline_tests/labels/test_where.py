"""`where` chooses the same episodes in an entry, a command, `open_episodes` and the loader."""

import json
import random
import time

import pytest

from robodata_pipeline import open_episodes
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.format.where import choose_where
from robodata_pipeline.loader import open_dataset
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.published import assert_stats, joined
from robodata_pipeline_tests.support.takes import takes

TAGS = [
    {"by": "alice", "good": True, "grade": 9, "next.done": 1, "take": "10"},
    {"by": "bob", "good": False, "grade": 10.5, "take": 2},
    {"by": "o'hara\"; drop table episodes; --", "good": True, "a`b": "c", "length": 1},
]
MEASURES = [{"episode": number, "length": 10 * number} for number in range(3)]
TABLE = "episode,by,good\n0,alice,TRUE\n1,bob,TRUE\n2,alice,FALSE\n3,carol,TRUE\n4,,TRUE\n"
WHERE = "good and by != 'bob'"  # episodes 0 and 3
SAID = "`where` keeps 2 of 5 episodes (1 without 'by')"


def kept_by(where):
    return [at for at, is_kept in enumerate(choose_where(where, TAGS, MEASURES).kept) if is_kept]


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("good and by != 'alice'", [2]),
        ("NOT Good -- or by = 1", [1]),
        ("good = true and episode between 0 and 1", [0]),
        ("grade > 9", [1]),
        ("grade / 2 = 4.5 or grade is null", [0, 2]),
        ("\"next.done\" or `a``b` = 'c'", [0, 2]),
        ("by = 'o''hara\"; drop table episodes; --'", [2]),
        ("by in ('bob', 'good') or length(by) = 5", [0, 1]),
        ("cast(take as real) > 9", [0]),
        ("length = 1", [2]),
        ("grade > (select avg(grade) from episodes)", [1]),
    ],
)
def test_a_condition_keeps_the_episodes_that_meet_it(where, kept):
    assert kept_by(where) == kept


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("god", "names 'god', which is no tag or measure here. Did you mean 'good'?"),
        ('by != "bob"', "names 'bob'"),
        ("by = bob", "Text goes in single quotes"),
        ("rowid = 1", "names 'rowid'"),
        ("good = 'true'", "compares 'good' with text"),
        ("grade not in ('9')", "compares 'grade' with text"),
        ("'9' < grade", "compares 'grade' with text"),
        ("take > 9", "takes 'take' for a number or a flag, but it holds text, such as '10'"),
        ("good and not by", "takes 'by' for a number"),
        ("good and", "one SQL condition"),
        ("1); delete from episodes; --", "one SQL condition that only reads"),
        ("random() > 0", "Its functions are"),
        ("zeroblob(1000000000)", "Its functions are"),
        (
            "(with recursive n(i) as (select 1 union all select i + 1 from n) select i from n)",
            "not authorized",
        ),
        (f"(select count(*) from {', '.join(30 * ['episodes'])})", "takes too long"),
    ],
)
def test_a_doubtful_condition_is_refused_quickly(where, cause):
    started = time.process_time()
    with pytest.raises(RobodataError) as refused:
        kept_by(where)
    assert cause in str(refused.value)
    assert time.process_time() - started < 1


def test_any_text_can_be_the_name_and_the_value_of_a_tag():
    draw = random.Random(0)
    for _ in range(300):
        name, value = ("".join(draw.choices("ab'\"`[]; -/*\n#é", k=5)) for _ in range(2))
        where = "\"{}\" = '{}'".format(name.replace('"', '""'), value.replace("'", "''"))
        tags = [{name: value}, {name: f"{value} "}, {}]
        assert choose_where(where, tags, [{}, {}, {}]).kept == [True, False, False], where


@pytest.fixture
def tagged(workspace):
    write_v2(workspace.source, takes(5), ["top"])
    (workspace.folder / "tags.csv").write_text(TABLE)
    return {"tags_file": "tags.csv"}


def test_an_entry_packs_what_its_condition_keeps_and_follows_the_tags(workspace, tagged):
    workspace.configure(**tagged, where=WHERE)
    assert SAID in workspace.robodata("build", "arm")
    kept = [takes(5)[0], takes(5)[3]]
    workspace.published().assert_holds(kept, ["top"])
    assert_stats(workspace.published().json("stats.json")["action"], joined(kept, "action"))
    rows = json.loads(workspace.robodata("episodes", "arm", "--json"))
    assert [row["episode"] for row in rows if row["reason"] == "`where` leaves it out"] == [1, 2, 4]
    assert workspace.status()["state"] == "current"
    workspace.robodata("verify", "arm")

    (workspace.folder / "tags.csv").write_text(TABLE.replace("bob", "dave"))
    assert "it has 1 episode more" in workspace.status()["reasons"]
    result = workspace.run_stages()
    assert (result.catalog.read, result.catalog.decoded) == (0, 0)
    assert [record["episode"] for record in workspace.published().episodes()] == [0, 1, 3]


def test_an_entrys_condition_sees_measures_that_were_taken_over_all_episodes(workspace, tagged):
    published = workspace.build(where="length_ratio > 1 and flags not like '%jump%'")
    assert [record["length"] for record in published.episodes()] == [15, 18]
    message = workspace.refusal(**tagged, where="by = 'Alice'")
    assert "keeps 0 of 5" in message
    assert "'by' is 'alice', 'bob', 'carol'" in message
    assert workspace.published().manifest == published.manifest


def test_the_command_and_open_episodes_take_a_condition(workspace, tagged, caplog):
    workspace.configure(**tagged)
    printed = workspace.robodata("episodes", "arm", "--where", WHERE)
    assert SAID in printed
    assert "carol" in printed
    assert "bob" not in printed
    assert "no tag or measure" in workspace.robodata("episodes", "arm", "--where", "x", status=1)
    episodes = open_episodes(workspace.source, **tagged, where=WHERE)
    assert [episode.number for episode in episodes] == [0, 3]
    assert SAID in caplog.text


def test_an_id_with_more_digits_than_a_float_holds_is_not_rounded():
    tags, measures = [{"id": 2**63 + 1}, {"id": 2**63 + 2}], [{}, {}]
    assert choose_where(f"id != '{2**63 + 1}'", tags, measures).kept == [False, True]
    with pytest.raises(RobodataError, match="holds text"):
        choose_where(f"id != {2**63 + 1}", tags, measures)


def test_a_measure_that_only_a_build_has_is_refused_with_the_remedy(workspace, tagged):
    folder = workspace.build(**tagged).folder
    for opening, path in ((open_dataset, folder), (open_episodes, workspace.source)):
        with pytest.raises(RobodataError, match="only in the entry's `where`"):
            opening(path, where="idle_start < 5")
    assert "only in the entry" not in workspace.refusal(where="idle_strat < 5")
