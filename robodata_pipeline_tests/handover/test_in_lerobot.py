"""Real lerobot reads a dataset that was handed over, as a folder and from the Hub."""

import shutil

import pytest

from robodata_pipeline_tests.exports.test_in_lerobot import assert_equal
from robodata_pipeline_tests.exports.test_lerobot import TOP
from robodata_pipeline_tests.exports.test_lerobot_columns import TAKES, source  # noqa: F401
from robodata_pipeline_tests.support.exported import ask_lerobot
from robodata_pipeline_tests.support.hub import URL
from robodata_pipeline_tests.support.hub_uploads import UploadHub

READ = """
import huggingface_hub.constants
from lerobot.datasets.scores import load_scores

assert huggingface_hub.constants.ENDPOINT == arguments[0]
huggingface_hub.constants.HF_HUB_OFFLINE = False

def plain(value):
    if getattr(value, "ndim", 0) == 3:
        value = (value * 255).round().byte().permute(1, 2, 0)
    return value.numpy() if hasattr(value, "numpy") else value

answer = []
for repo_id, place in (
    ("local/arm", {"root": "moved"}),
    ("local/arm", {"root": "moved/validation"}),
    ("lab/arm", {}),
    ("lab/arm", {"subfolder": "validation"}),
):
    dataset = LeRobotDataset(repo_id, **place, video_backend="torchcodec")
    items = [{k: plain(v) for k, v in dataset[at].items()} for at in range(len(dataset))]
    answer.append((items, len(load_scores(dataset, "judge"))))
"""


@pytest.mark.needs("lerobot")
@pytest.mark.usefixtures("source")
def test_it_reads_every_frame_and_score_of_both_splits(workspace, monkeypatch):
    workspace.configure(exports=["lerobot"], validation_fraction=0.4)
    with UploadHub() as hub:
        hub.point_client(monkeypatch, workspace.folder / "hf-home")
        for to in ("given", URL):
            workspace.robodata("export", "arm", "--to", to)
        sides = {row["episode"]: row["split"] for row in workspace.published().episodes()}
        shutil.move("given", "moved")
        for folder in ("out", "source"):
            shutil.rmtree(folder)
        read = ask_lerobot(workspace.folder, READ, hub.endpoint)
    for (items, scores), split in zip(read, ["train", "validation"] * 2, strict=True):
        assert_equal(items, [take for take in TAKES if sides[take.number] == split], TOP)
        assert scores == (5 if sides[2] == split else 0)
