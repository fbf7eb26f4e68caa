import shutil
import sys

import numpy as np
import pytest

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline_tests.support.hdf5 import DROID_CAMERAS, write_droid, write_droid_frames
from robodata_pipeline_tests.support.media import decibels, decode, resized, scenery
from robodata_pipeline_tests.support.takes import take

MODEL = "facebook/dinov2-small"
IMAGES = {
    "top_image": "varied_camera_1",
    "wrist_image": "hand_camera",
    "right_image": "varied_camera_2",
}


def record(workspace, number):
    one, folder = (
        take(number, 4, 8, 8, np.float64),
        workspace.source / f"2025-01-02_lift_it/demo{number}",
    )
    write_droid(folder, one, skip=[1])
    cameras = list(DROID_CAMERAS.values())
    write_droid_frames(
        folder,
        one.marks[:3],
        (720, 1280),
        lambda mark, camera, size: scenery(size, 3 * mark + cameras.index(camera)),
    )
    return one, folder


def exported(workspace, number):
    file = f"out/arm/exports/processed_demos/2025-01-02_lift_it/demo{number}/processed_demo.npz"
    return dict(np.load(workspace.folder / file))


def tokens_of(images):
    import torch
    from transformers import AutoModel

    pixels = (images / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.no_grad():
        inputs = torch.tensor(pixels.transpose(0, 3, 1, 2), dtype=torch.float32)
        return AutoModel.from_pretrained(MODEL)(inputs).last_hidden_state.numpy()


def pooled(tokens, block):
    grid = tokens[:, 1:].reshape(-1, 16, 16, 384)
    corners = [(y, x) for y in range(0, 16, block) for x in range(0, 16, block)]
    return np.hstack([grid[:, y : y + block, x : x + block].mean(axis=(1, 2)) for y, x in corners])


@pytest.mark.needs("PyTorch and a model")
def test_the_asset_writes_what_a_direct_call_gives(workspace):
    one, folder = record(workspace, 0)
    record(workspace, 1)
    workspace.configure(exports={"processed_demos": {"model": MODEL}})
    workspace.robodata("build")
    demo = exported(workspace, 0)
    assert set(demo) == {
        "state",
        "actions",
        "prompt",
        *IMAGES,
        *(f"{name}_embeddings" for name in IMAGES),
    }
    assert np.array_equal(demo["state"], one.state[[0, 2, 3]])
    assert np.array_equal(demo["actions"], one.action[[0, 2, 3]]) and demo["prompt"] == "lift it"
    for name, camera in IMAGES.items():
        assert (demo[name].shape, demo[name].dtype) == ((3, 224, 224, 3), np.uint8)
        for step, image in enumerate(demo[name]):
            stored = (folder / f"recordings/frames/{camera}/{step}.jpg").read_bytes()
            assert decibels(image[49:175], resized(decode(stored), (224, 224))[49:175]) >= 45
            assert not image[:49].any() and not image[175:].any()
        embeddings = demo[f"{name}_embeddings"]
        assert (embeddings.shape, embeddings.dtype) == ((3, 64 * 384), np.float32)
        assert np.allclose(embeddings, pooled(tokens_of(demo[name]), 2), atol=2e-3)

    record(workspace, 2)
    shutil.rmtree(folder)
    again = workspace.export("processed_demos")
    assert (again.written, again.removed) == (1, 1)
    assert not (
        workspace.folder / "out/arm/exports/processed_demos/2025-01-02_lift_it/demo0"
    ).exists()


@pytest.mark.needs("PyTorch and a model")
def test_other_poolings_a_local_folder_and_bfloat16(workspace):
    from transformers import AutoModel

    record(workspace, 0)
    AutoModel.from_pretrained(MODEL).save_pretrained(workspace.folder / "models/dino")

    def embeddings(**settings):
        workspace.configure(exports={"processed_demos": {"model": "models/dino", **settings}})
        workspace.export("processed_demos")
        return exported(workspace, 0)["top_image_embeddings"]

    first = embeddings(pooling="cls")
    tokens = tokens_of(exported(workspace, 0)["top_image"])
    assert np.allclose(first, tokens[:, 0], atol=2e-3)
    assert np.allclose(embeddings(pooling="grid4"), pooled(tokens, 4), atol=2e-3)
    assert np.allclose(embeddings(pooling="mean"), pooled(tokens, 16), atol=2e-3)
    rough = embeddings(pooling="mean", dtype="bfloat16")
    assert 0.99 < np.corrcoef(rough.ravel(), pooled(tokens, 16).ravel())[0, 1] < 1 - 1e-7


def test_without_the_extra_the_message_has_the_command(workspace, monkeypatch):
    record(workspace, 0)
    workspace.configure(exports=["processed_demos"])
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(RobodataError, match=r"pip install '\.\[embeddings\]'"):
        workspace.export("processed_demos")
