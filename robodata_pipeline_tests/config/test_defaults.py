"""`defaults` and `${NAME}` in datasets.yaml."""

from pathlib import Path

import pytest

from robodata_pipeline.config.project import load_project, parse_project
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.takes import takes

SHORT = """\
Defaults:
  chunk: 20
  max-samples: 7
  image:
    size: 64
    cameras: {top: {orientation: flip, crop: [0, 0, 8, 8]}}
  state: [a, b]
  exports: {lerobot: {crf: 18}}
datasets:
  plain: &plain {path: a, image: }
  own:
    <<: *plain
    Chunk: null
    max_samples: 9
    image: {quality: 80, cameras: {top: {orientation: mirror}}}
    state: [c]
    exports: []
"""
LONG = """\
datasets:
  plain:
    path: a
    chunk: 20
    max_samples: 7
    image: {size: 64, cameras: {top: {orientation: flip, crop: [0, 0, 8, 8]}}}
    state: [a, b]
    exports: {lerobot: {crf: 18}}
  own:
    path: a
    max_samples: 9
    image: {size: 64, quality: 80, cameras: {top: {orientation: mirror, crop: [0, 0, 8, 8]}}}
    state: [c]
"""


def parsed(text):
    return parse_project(text.encode(), Path("/lab/datasets.yaml"))


def test_defaults_give_what_writing_them_out_gives():
    assert parsed(SHORT).sound_datasets() == parsed(LONG).entries


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("size: 64", "size: big", "line 5, datasets.own.image.size"),
        ("crop:", "corp:", "line 6, datasets.own.image.cameras.top.corp: unknown key"),
        ("mirror", "sideways", "line 15, datasets.own.image.cameras.top.orientation"),
        ("max_samples: 9", "Max-Samples: 0", "line 14, datasets.own.max_samples"),
        ("Chunk: null", "Chunk: 1\n    chunk: 2", "this key is given twice"),
    ],
)
def test_a_mistake_names_the_line_on_which_it_stands(right, wrong, message):
    with pytest.raises(RobodataError, match=message):
        parsed(SHORT.replace(right, wrong)).dataset("own")


VARIABLES = """\
output: ${SCRATCH}/out
defaults: {edits: "${SCRATCH}/edits.yaml"}
datasets:
  near: {path: "${SCRATCH}/cube", prompts: ["pay ${PRICE}"]}
  far:
    path: ${BUCKET}/cube
"""


def test_variables_fill_paths_only_and_an_unset_one_stops_its_own_dataset(monkeypatch):
    monkeypatch.delenv("SCRATCH", raising=False)
    with pytest.raises(RobodataError, match="line 1, output: the environment variable SCRATCH"):
        parsed(VARIABLES)
    monkeypatch.setenv("SCRATCH", "/fast")
    monkeypatch.setenv("BUCKET", "")
    project = parsed(VARIABLES)
    near = project.dataset("near")
    assert (near.path, near.edits) == (Path("/fast/cube"), Path("/fast/edits.yaml"))
    assert (str(project.output), near.prompts) == ("/fast/out", ("pay ${PRICE}",))
    with pytest.raises(RobodataError, match=r"line 6, datasets\.far\.path: .* BUCKET is not set"):
        project.dataset("far")
    monkeypatch.setenv("BUCKET", "s3://lab")
    assert str(parsed(VARIABLES).dataset("far").url) == "s3://lab/cube"


def test_commands_that_edit_the_file_keep_its_defaults_and_variables(workspace, monkeypatch):
    write_v2(workspace.folder / "${odd}", takes(2))
    monkeypatch.setenv("SCRATCH", "fast")
    text = "output: ${SCRATCH}\nworkers: 1\n"
    text += "defaults: {cameras: [top], normalization: {method: min_max}}\n"
    workspace.config_file.write_text(text)
    assert "cam1" not in workspace.robodata("add", "${odd}", "--name", "arm")
    workspace.robodata("pin", "arm")
    assert workspace.config_file.read_text().startswith(text)
    settings = load_project(workspace.config_file).dataset("arm").normalization
    assert settings.method == "min_max" and settings.pinned_file.is_file()
