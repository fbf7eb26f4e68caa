"""The dataset card, as a Markdown parser and a YAML parser see it."""

import yaml
from markdown_it import MarkdownIt

from robodata_pipeline_tests.support.lerobot import edit_listing, write_v2
from robodata_pipeline_tests.support.takes import takes

MARKUP = ["<img src=x> [a](b) *c* | d", "`a`` </code>\n\n# b\n---\nlicense: mit", "{{ 7 * 7 }} \\"]


def test_the_card_describes_the_dataset_and_users_text_stays_text(workspace):
    write_v2(workspace.source, recorded := takes(3), ["top"], tasks=MARKUP)
    tags = {"<b>": "<i>`", "file": "/home/al/take.npy", "folder": "C:\\home\\al"}
    edit_listing(workspace.source, lambda rows: [row.update(tags) for row in rows])
    exports = {"lerobot": {"robot_type": MARKUP[0]}}
    workspace.configure("007", exports=exports, validation_fraction=0.4)
    workspace.robodata("export", "007", "--to", "given")
    given = workspace.folder / "given"
    _, front, body = (given / "README.md").read_text().split("---\n", 2)

    front = yaml.safe_load(front)
    assert (front["pretty_name"], front["tags"]) == ("007", ["LeRobot"]) and "license" not in front
    splits = front["configs"][0]["data_files"]
    assert [split["split"] for split in splits] == ["train", "validation"]
    for split in splits:
        assert len(list(given.glob(split["path"]))) == 1
        episodes = workspace.published("007").episodes()
        lengths = [len(recorded[e["episode"]]) for e in episodes if e["split"] == split["split"]]
        assert f"| {split['split']} | {len(lengths)} | {sum(lengths)} |" in body

    blocks = MarkdownIt().parse(body)
    spans = [span for block in blocks for span in block.children or ()]
    assert {span.type for span in spans} == {"text", "softbreak", "code_inline"}
    assert not {block.type for block in blocks} & {"html_block", "hr"}
    quoted = {span.content for span in spans if span.type == "code_inline"}
    assert {" ".join(text.split()) for text in [*MARKUP, *tags, "<i>`"]} <= quoted
    assert "home" not in body
    assert "80\N{MULTIPLICATION SIGN}48" in body and "10 steps a second" in body
