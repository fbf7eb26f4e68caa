import numpy as np

from robodata_pipeline.loader import open_dataset, open_indexed
from robodata_pipeline_tests.loader.test_history import episode_and_step, one_by_one
from robodata_pipeline_tests.sources.test_cameras import write_hdf5
from robodata_pipeline_tests.support.depth import distances, nearest
from robodata_pipeline_tests.support.hdf5 import frames
from robodata_pipeline_tests.support.takes import read_picture, take

ONE = take(0, 6)
DEPTH = distances(ONE, (24, 40))
WITH_DEPTH = {"depth": ["top_depth"], "depth_unit": "mm"}


def write(workspace):
    write_hdf5(workspace.source, ONE, top=frames(ONE), wrist=frames(ONE, "wrist"), top_depth=DEPTH)


def test_depth_is_the_sources_millimetres(workspace):
    write(workspace)
    folder = workspace.build(**WITH_DEPTH).folder
    whole = open_indexed(folder, decode=False)[:]
    np.testing.assert_array_equal(whole["depth"], DEPTH[:, None], strict=True)
    assert whole["depth_mask"].tolist() == [[True]] * 6

    dataset = open_dataset(folder, history=2, image_size=(32, 32), batch_size=4)
    for sample in one_by_one(dataset):
        step = episode_and_step(sample)[1]
        expected = [[nearest(DEPTH[at], (32, 32))] for at in (max(step - 1, 0), step)]
        assert np.array_equal(sample["depth"], expected)
        assert np.array_equal(dataset.normalizer.prepare_depth(DEPTH[step]), expected[1][0])


def test_a_mixture_masks_the_depth_and_the_slots_that_a_dataset_lacks(workspace):
    write(workspace)
    workspace.build("deep", cameras=["top", "wrist"], **WITH_DEPTH)
    assert "depth" not in open_indexed(workspace.build("flat", cameras=[None, "wrist"]).folder)[0]
    workspace.mix(deep=1, flat=1)
    samples = list(one_by_one(open_dataset("out/mix", batch_size=5)))
    for sample in [*samples, *open_dataset("out/flat")]:
        step, is_deep = episode_and_step(sample)[1], sample["__key__"].startswith("deep")
        assert sample["image_mask"].tolist() == [is_deep, True]
        assert sample["images"][0].any() == is_deep
        assert read_picture(sample["images"][1]) == (ONE.marks[step], "wrist")
    for sample in samples:
        step, is_deep = episode_and_step(sample)[1], sample["dataset"] == "deep"
        assert sample["depth_mask"].tolist() == [is_deep]
        assert np.array_equal(sample["depth"], [nearest(DEPTH[step], (48, 80)) * is_deep])
