"""The page's changes to the edits file, against what plain PyYAML reads afterwards."""

import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from robodata_pipeline.config.editing import append_entry, rewrite
from robodata_pipeline.config.edits import Edit, parse_edits
from robodata_pipeline.config.edits_writer import ensure_edits_file, with_edits
from robodata_pipeline.config.project import load_project
from robodata_pipeline.core.errors import RobodataError

BY_HAND = """\
# note-1: the second week
episodes:   # note-2

    # note-3
    1: {drop: true}    # note-4
    2:
        # note-5
        keep:   # note-6
        - 4     # note-7
        - 9
        instruction: >-  # note-8
            lift the
            cup
    3: { keep: [1, null],  # note-9
         instruction: "a # b" , }
    4:
    5: {}
    6:
      drop: true

# note-10
"""
FILES = [
    BY_HAND,
    BY_HAND.replace("\n", "\r\n"),
    BY_HAND.replace("\n", "\r"),
    "\ufeffepisodes:\n  1:\n    drop: true\n    keep: [2, 3]",
    "",
    "\ufeff",
    "# note-1",
    "---\n# note-1\n",
    "episodes:",
    "episodes: {}  # note-1\n# note-2\n",
    "episodes: null\n",
    "---\nepisodes:\n  '1': {drop: true}\n...\n",
    '{"episodes": {"1": {"drop": true},\n "2": {"keep": [0, 5]}}}\n',
    "episodes: {1: {drop: true},  # note-1\n  2: {keep: [1,  # note-2\n  6]}, 3: , 4: {}}",
    "{episodes: {}}",
    "{}",
]
EDITS = st.builds(
    Edit,
    drop=st.booleans(),
    keep=st.none() | st.tuples(st.integers(0, 5), st.none() | st.integers(6, 9)),
    instruction=st.none()
    | st.text(st.characters(exclude_categories=["Cs"]), max_size=8)
    | st.sampled_from(["null", "007", "no", "a: b, c}", "# x", "*a", "it's", "把方块放进盒子"]),
)
EPISODES = st.integers(1, 8) | st.sampled_from(["a/b.hdf5", "demo: 1", "A", "a", "007", "null"])
BATCHES = st.dictionaries(EPISODES, EDITS, min_size=1, max_size=5)


def edited(text, episode, encoding="utf-8", **settings):
    content = text.encode(encoding)
    edits = parse_edits(content, Path("edits.yaml"))
    return with_edits(content, edits, {episode: Edit(**settings)}).decode(encoding)


def meaning(text):
    episodes = (yaml.safe_load(text) or {}).get("episodes") or {}
    return {str(episode): edit for episode, edit in episodes.items() if edit}


@settings(max_examples=150)
@given(st.sampled_from(FILES), st.lists(BATCHES, min_size=1, max_size=3))
def test_any_edits_to_any_layout_keep_the_comments_and_the_other_edits(original, batches):
    text, expected = original, meaning(original)
    for batch in batches:
        edits = parse_edits(text.encode(), Path("edits.yaml"))
        text = with_edits(text.encode(), edits, batch).decode()
        expected |= {str(episode): edit.record() for episode, edit in batch.items()}
        assert meaning(text) == {key: one for key, one in expected.items() if one}
    assert sorted(re.findall(r"# note-\d+", text)) == sorted(re.findall(r"# note-\d+", original))
    assert text.startswith("\ufeff") == original.startswith("\ufeff")
    line_ends = re.compile(r"\r\n?|\n")
    assert set(line_ends.findall(text)) <= set(line_ends.findall(original) or ["\n"])


@given(st.integers(7, 9), EDITS)
def test_an_undo_leaves_the_file_as_it_was(episode, edit):
    assert edited(edited(BY_HAND, episode, **dict(edit)), episode) == BY_HAND


@pytest.mark.parametrize("text", ["episodes:\n  0: {drop: true}\n", "episodes: {0: {drop: true}}"])
def test_the_text_that_is_parsed_grows_in_step_with_the_episodes(text, monkeypatch):
    parsed, compose = [], yaml.compose
    monkeypatch.setattr(yaml, "compose", lambda *given: parsed.append(given[0]) or compose(*given))
    content = text.encode()
    for edit in (Edit(drop=True), Edit(instruction="go")):
        edits = parse_edits(content, Path("edits.yaml"))
        content = with_edits(content, edits, dict.fromkeys(range(100), edit))
    assert meaning(content) == {str(number): {"instruction": "go"} for number in range(100)}
    assert sum(map(len, parsed)) < 10 * len(content)


def test_it_writes_as_a_person_would():
    text = edited("", 3, drop=True)
    text = edited(text, 9, keep=(120, 400))
    text = edited(text, 9, keep=(120, None), instruction="Würfel ablegen")
    assert text == (
        "episodes:\n  3: {drop: true}\n  9: {keep: [120, null], instruction: Würfel ablegen}\n"
    )
    assert "    1: {}    # note-4\n" in edited(BY_HAND, 1)
    assert "      drop: true\n      keep: [0, 3]\n\n#" in edited(BY_HAND, 6, drop=True, keep=(0, 3))


def test_other_spellings_and_encodings():
    assert edited("Episodes:\n  1: {Drop: yes}\n", 1, keep=(0, 2)) == (
        "Episodes:\n  1: {keep: [0, 2]}\n"
    )
    for encoding in ("utf-16-le", "utf-16-be"):
        assert edited("\ufeff# ä\r\n", 1, encoding, drop=True) == (
            "\ufeff# ä\r\nepisodes:\r\n  1: {drop: true}\r\n"
        )


def test_a_change_that_would_reach_other_episodes_through_an_anchor_is_refused():
    text = "episodes:\n  1: &bad {drop: true}\n  2: *bad\n"
    assert edited(text, 3, drop=True) == f"{text}  3: {{drop: true}}\n"
    with pytest.raises(RobodataError, match=r"anchor.*1: \{drop: true, keep: \[0, 2\]\}"):
        edited(text, 1, drop=True, keep=(0, 2))


def test_a_save_by_hand_in_the_meantime_is_kept_as_are_links_and_permissions(tmp_path):
    (real := tmp_path / "real.yaml").write_text("a\n")
    real.chmod(0o640)
    (link := tmp_path / "edits.yaml").symlink_to(real)

    def change(content):
        if content == b"a\n":
            real.write_text("a\nby hand\n")
        return content + b"by the page\n"

    rewrite(link, change)
    assert real.read_text() == "a\nby hand\nby the page\n"
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert sorted(tmp_path.iterdir()) == [link, real]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("    path: a  # mine\n", "    path: a  # mine\n    edits: edits/arm.yaml\n"),
        ("    {path: a}\n", "    {path: a, edits: edits/arm.yaml}\n"),
        ("    Edits:\n    path: a\n", "    Edits: edits/arm.yaml\n    path: a\n"),
        ("    <<: *first\n", "    <<: *first\n    edits: edits/arm.yaml\n"),
        (
            "    path: a\n    prompts:\n    - |\n      # up\n",
            "    path: a\n    prompts:\n    - |\n      # up\n    edits: edits/arm.yaml\n",
        ),
    ],
)
def test_the_entry_gets_an_edits_file(workspace, before, after):
    layout = "datasets:\n  first: &first {{path: b}}\n  arm:\n{}\n  # next\n  last: {{path: c}}\n"
    workspace.config_file.write_text(layout.format(before))
    file = ensure_edits_file(load_project(workspace.config_file), "arm")
    assert workspace.config_file.read_text() == layout.format(after)
    assert file == workspace.folder / "edits/arm.yaml" and meaning(file.read_text()) == {}


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-16-le")])
@pytest.mark.parametrize(
    ("above", "step", "below"),
    [
        ("datasets:\n  a:\n    path: a\n\n    # chunk: 3\n", "  ", "\n# next\noutput: o\n"),
        ("datasets:\n    a: &a {path: a}  # mine\n    b: *a\n", "    ", ""),
        ("Datasets:  # mine\n", "  ", "output: o\n"),
    ],
)
def test_a_new_entry_follows_the_last_and_its_comments(
    tmp_path, above, step, below, newline, encoding
):
    def saved(text):
        return f"\ufeff{text}".replace("\n", newline).encode(encoding)

    (file := tmp_path / "datasets.yaml").write_bytes(saved(above + below))
    append_entry(file, "new", ["path: x", "# fps: 3"])
    entry = f"{step}new:\n{step}{step}path: x\n{step}{step}# fps: 3\n"
    assert file.read_bytes() == saved(above + entry + below)


def test_a_block_of_settings_is_not_put_into_braces(tmp_path):
    (file := tmp_path / "datasets.yaml").write_text(text := "datasets: {a: {path: a}}")
    with pytest.raises(RobodataError, match="under `datasets:`\n  new:\n    path: x"):
        append_entry(file, "new", ["path: x"])
    assert file.read_text() == text


def test_edits_that_were_switched_off_stay_off(workspace):
    (workspace.folder / "edits").mkdir()
    (workspace.folder / "edits/arm.yaml").write_text("episodes: {1: {drop: true}}")
    workspace.configure()
    assert ensure_edits_file(load_project(workspace.config_file), "arm").name == "arm-2.yaml"


def test_an_entry_that_another_copies_is_left_alone(workspace):
    workspace.config_file.write_text(text := "datasets:\n  arm: &arm {path: a}\n  twin: *arm\n")
    with pytest.raises(RobodataError, match=r"`edits` to edits/arm\.yaml"):
        ensure_edits_file(load_project(workspace.config_file), "arm")
    assert workspace.config_file.read_text() == text
    assert not list(workspace.folder.glob("edits/*"))


def test_nothing_is_written_into_a_source(workspace):
    workspace.configure(edits="source/edits.yaml")
    with pytest.raises(RobodataError, match="inside the source"):
        ensure_edits_file(load_project(workspace.config_file), "arm")


def test_too_many_edits_are_refused_before_the_file_is_rewritten():
    # This file cannot be spliced, so any attempt would give another message.
    content = b"episodes: {0: &same {drop: true}, 1: *same}"
    wanted = dict.fromkeys(range(5_000), Edit(instruction="x" * 1_000))
    with pytest.raises(RobodataError, match=r"over 4 MiB.*`prompts`"):
        with_edits(content, parse_edits(content, Path("edits.yaml")), {**wanted, 1: Edit()})
