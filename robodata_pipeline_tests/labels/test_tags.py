"""Tags come from the entry, a spreadsheet and the edits file, and reach every output."""

import json
import tarfile

import pytest

from robodata_pipeline import open_episodes
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline_tests.support.exported import ExportedSet
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.renumbering import recordings, rewrite
from robodata_pipeline_tests.support.takes import takes

CLEAN = """\
episode,good,day,grade,serial,note
0,true,2027-01-02,0.5,007,"a, b"
1,false,2027-01-13,2,12,
"""
MEANT = [
    {"good": True, "day": "2027-01-02", "grade": 0.5, "serial": "007", "note": "a, b"},
    {"good": False, "day": "2027-01-13", "grade": 2, "serial": "12"},
]


def tags_from(workspace, content):
    if not workspace.source.exists():
        rewrite(workspace.source, recordings(2))
    file = workspace.folder / "tags.csv"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [dict(episode.tags) for episode in open_episodes(workspace.source, tags_file=file)]


def test_a_tags_file_gives_the_same_tags_however_a_spreadsheet_saves_it(workspace):
    for content in (
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Labels of January\n\n" + CLEAN + ",,,,,\n",
        "sep=;\nEpisode;Good;Day;Grade;Serial;Note;\n0;WAHR;02.01.2027;0,5;007;a, b;\n"
        "1;FALSCH;13.01.2027;2,0;12\n",
        "episode\tgood\tday\tgrade\tserial\tnote\n0\tTRUE\t1/2/2027\t0.50\t007\ta, b\n"
        "1\tFALSE\t1/13/2027 0:00\t2\t12\t\n",
        ',episode,good,day,grade,serial,note\n0, 0, Yes,02/01/2027,.5,007,"a, b"\n'
        "1, 1, No,13/01/2027,2.0,12,\n",
    ):
        assert json.dumps(tags_from(workspace, content)) == json.dumps(MEANT), content


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("episode,day\n0,01/02/2027\n", "'01/02/2027' in line 2, among the dates"),
        ("episode,day\n0,13/01/27\n", "Save them all as YYYY-MM-DD"),
        ("episode,day\n0,2027-02-30\n", "'2027-02-30' in line 2"),
        ("episode;mass\n0;1,250\n", "may mark decimals or thousands"),
        ("episode;mass\n0;1.250\n1;980\n", "'1.250' in its column 'mass', whose point"),
        ("episode,mass\n0,1\n1,heavy\n", "'heavy' in line 3, among the numbers"),
        ("episode,good\n0,TRUE\n1,TRUE\n*,?\n", "'?' in line 4, among the TRUE and FALSE"),
        ("episode,a\n7,x\n", "line 2: the source has no episode '7'"),
        ("episode,a\nbob/*,x\n", "line 2: the source has no episode 'bob/*'"),
        ("episode,a\n0,x\nepisode 0,y\n", "line 3: episode 0 is in line 2 too"),
        ("episode,a\n,x\n", "tags but no episode in line 2"),
        ("episode,a\n0,x,y\n", "'y' in line 2, in a column without a name"),
        ('episode,a\n0,"x\n1,y\n', "stray quotation mark"),
        ("episode,a,A\n0,x,y\n", "two columns named 'a'"),
        ("take,a\n0,x\n", "no column named 'episode'"),
        ("episode,a\n0,Zoë\n".encode("cp1252"), "Save it as 'CSV UTF-8'"),
    ],
)
def test_a_doubtful_tags_file_is_refused_with_the_cause(workspace, content, cause):
    with pytest.raises(RobodataError, match=r"tags\.csv") as refused:
        tags_from(workspace, content)
    assert cause in str(refused.value)


def test_tags_reach_every_output_and_a_changed_one_reads_nothing_again(workspace):
    write_v2(workspace.source, takes(3), ["top"])
    table, edits = workspace.folder / "tags.csv", workspace.folder / "edits.yaml"
    table.write_text("episode,by\n1,bob\nepisode *,carol\n")
    edits.write_text('episodes:\n  2: {tags: {by: "x\'; --", good: TRUE}}\n')
    labels = {"tags": {"by": "alice", "arm": 2}, "tags_file": "tags.csv", "edits": "edits.yaml"}
    settings = labels | {"shards": "video", "exports": ["lerobot"], "max_samples": 1}

    def check(second):
        meant = [
            {"by": "carol", "arm": 2},
            {"by": second, "arm": 2},
            {"by": "x'; --", "arm": 2, "good": True},
        ]
        published, in_shards = workspace.build(**settings), []
        for shard in published.shards():
            with tarfile.open(published.folder / shard) as tar:
                names = [name for name in tar.getnames() if name.endswith(".json")]
                in_shards += [json.load(tar.extractfile(name)) for name in names]
        rows = json.loads(workspace.robodata("episodes", "arm", "--json"))
        for records in (published.episodes(), in_shards, rows):
            assert [record["tags"] for record in records] == meant
        assert [dict(e.tags) for e in open_episodes(workspace.source, **labels)] == meant
        listing = ExportedSet(published.folder / "exports/lerobot").listing
        assert [row["by"] for row in listing] == [tags["by"] for tags in meant]
        assert workspace.status()["state"] == "current"

    check("bob")
    printed = workspace.robodata("episodes", "arm")
    assert "by='bob'" in printed
    assert "Tags of all: arm=2" in printed
    table.write_text("episode,by\n1,dave\nepisode *,carol\n")
    assert workspace.status()["state"] == "stale"
    result = workspace.run_stages()
    assert (result.catalog.read, result.catalog.decoded, result.packed.written) == (0, 0, 1)
    check("dave")


def test_the_numbers_of_a_tags_file_stay_with_their_recordings(workspace):
    recorded, table = recordings(4), workspace.folder / "tags.csv"
    settings = {"tags_file": "tags.csv", "cameras": []}
    rewrite(workspace.source, recorded)
    table.write_text("episode,good\n1,true\n2,false\n")
    workspace.build(**settings)

    rewrite(workspace.source, recorded[1:])
    message = workspace.refusal(**settings)
    assert "tags_file, 1: its recording is now episode 0" in message
    assert "Give the tags file the numbers" in workspace.robodata("relock", "arm", status=1)
    table.write_text("episode,good\n0,true\n1,false\n")
    tags = [record.get("tags") for record in workspace.build(**settings).episodes()]
    assert tags == [{"good": True}, {"good": False}, None]


def test_the_tags_file_outranks_the_path_and_takes_a_pattern_for_a_session(workspace):
    for by in ("al", "alice", "bob"):
        write_v2(workspace.source / by, takes(2), [])
    file = workspace.folder / "tags.csv"
    file.write_text("episode,by,good\nalice#1,carol,\n*#0,,no\nalice#*,,yes\n")
    episodes = open_episodes(workspace.source / "{by}", tags={"by": "nobody"}, tags_file=file)
    assert {episode.name: episode.tags for episode in episodes} == {
        "al#0": {"by": "al", "good": False},
        "al#1": {"by": "al"},
        "alice#0": {"by": "alice", "good": True},
        "alice#1": {"by": "carol", "good": True},
        "bob#0": {"by": "bob", "good": False},
        "bob#1": {"by": "bob"},
    }


def test_a_tag_stays_text_in_the_report(workspace):
    write_v2(workspace.source, takes(2), [])
    (workspace.folder / "tags.csv").write_text("episode,<i>\n0,<script>go()</script>\n")
    workspace.configure(tags_file="tags.csv")
    workspace.robodata("report", "arm")
    page = (workspace.folder / "arm-report.html").read_text()
    assert "&lt;i&gt;=&#39;&lt;script&gt;go()" in page
    assert "<script>go" not in page


def test_a_prompt_can_hold_the_instruction_of_the_source(workspace):
    write_v2(workspace.source, takes(2), [], tasks=["lift {it}", "push"])
    published = workspace.build(prompts=["Please {task}, {gently}."])
    meant = {0: "Please lift {it}, {gently}.", 1: "Please push, {gently}."}
    assert {s["episode"]: s["task.txt"].decode() for s in published.samples()} == meant
    assert sorted(published.json("tasks.json").values()) == sorted(meant.values())
