import pytest

from robodata_pipeline.project import load_project
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.takes import takes


def test_a_dotted_folder_gets_a_safe_name_and_samples_that_stay_apart(workspace):
    write_v2(workspace.folder / "gr1_arms_waist.CanToDrawer", takes(2))
    output = workspace.robodata("add", "gr1_arms_waist.CanToDrawer")
    assert "lerobot, 2 episodes" in output and "observation.images.wrist" in output
    workspace.robodata("build")
    workspace.published("gr1_arms_waist_CanToDrawer").assert_holds(takes(2))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# mine\ndatasets:\n",
        "datasets: {}  # mine\n",
        "\ufeffdatasets:\r\n    old:  # mine\r\n        path: x\r\n\r\n# mine too\r\noutput: o",
    ],
)
def test_the_file_keeps_its_comments(workspace, text):
    source = write_v2(workspace.folder / "a: b #c", takes(1), [])
    workspace.config_file.write_bytes(text.encode())
    workspace.robodata("add", source, "--name", "new")
    assert load_project(workspace.config_file).dataset("new").path == source
    assert workspace.config_file.read_text().count("# mine") == text.count("# mine")


def test_refusals_leave_the_file_alone(workspace):
    write_v2(workspace.source, takes(1), [])
    workspace.configure()
    before = workspace.config_file.read_bytes()
    for arguments, message in (
        (["source", "--name", "ARM"], "already has"),
        (["source", "--name", "a.b"], "not a safe dataset name"),
        (["source", "--state", "joints"], "observation.state  float32[3]"),
        (["nowhere"], "does not exist"),
    ):
        assert message in workspace.robodata("add", *arguments, status=1)
    assert workspace.config_file.read_bytes() == before


def test_a_datasets_text_cannot_steer_the_terminal(workspace):
    write_v2(workspace.source, takes(1), [], tasks=["\x1b]0;title\x07"])
    assert "\x1b" not in workspace.robodata("add", "source")
