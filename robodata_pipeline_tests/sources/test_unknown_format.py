"""What is said of a folder that no format reads."""

import pickle
import re
import textwrap

import yaml

from robodata_pipeline_tests.support.takes import picture, takes


def test_it_is_told_what_the_folder_holds_and_the_reader_shown_works(workspace):
    (workspace.source / "day1").mkdir(parents=True)
    (workspace.source / "README.md").write_text("Ours")
    for take in takes(3):
        images = [picture(mark) for mark in take.marks]
        recording = {"joints": take.state, "commands": take.action, "images": images}
        (workspace.source / f"day1/take{take.number}.pkl").write_bytes(pickle.dumps(recording))
    printed = workspace.robodata("add", workspace.source, status=1)
    assert "3 .pkl files (day1/take0.pkl and 2 more), 1 .md file (README.md)" in printed
    assert "Pickles are never loaded" in printed

    code = textwrap.dedent(re.search(r"(?s) +def read.*\}\n", printed)[0])
    code = code.replace("...", "pickle.loads(path.read_bytes())")
    (workspace.folder / "reader.py").write_text(f"import pickle\n{code}")
    entry = yaml.safe_load(re.search(r" +format: .*\n +recordings: .*", printed)[0])
    workspace.build(**entry).assert_holds(takes(3), ["top"], tasks=["pick up the cube"] * 3)
