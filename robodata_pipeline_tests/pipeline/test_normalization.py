import json

import numpy as np
import pytest

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.normalize import Normalizer
from robodata_pipeline_tests.support.lerobot import write_lines, write_v2
from robodata_pipeline_tests.support.published import assert_stats, deltas, joined, numpy_stats
from robodata_pipeline_tests.support.takes import take, takes

FORMULAS = {
    "mean_std": lambda x, s: (x - s["mean"]) / s["std"],
    "quantile": lambda x, s: 2 * (x - s["q01"]) / (s["q99"] - s["q01"]) - 1,
    "min_max": lambda x, s: 2 * (x - s["min"]) / (s["max"] - s["min"]) - 1,
    "none": lambda x, s: x,
}


def packed_arrays(published):
    metas = [sample["meta"] for sample in published.samples()]
    return np.array([m["state"] for m in metas]), np.array([m["action_chunk"][0] for m in metas])


def test_stats_json_is_exact(workspace):
    write_v2(workspace.source, takes(), [])
    published = workspace.build()
    stats = published.json("stats.json")
    assert_stats(stats["observation.state"], joined(takes(), "state"))
    assert_stats(stats["action"], joined(takes(), "action"))
    assert_stats(stats["action_delta"], deltas(takes()))
    assert published.manifest["norm_stats"]["action"] == stats["action"]


@pytest.mark.parametrize("method", FORMULAS)
def test_each_method_and_its_way_back(workspace, method):
    write_v2(workspace.source, takes(), [])
    published = workspace.build(normalization={"method": method}, shuffle=False)
    state, action = packed_arrays(published)
    normalizer = Normalizer.from_manifest(published.folder)
    for packed, raw, forward, backward in (
        (state, joined(takes(), "state"), normalizer.normalize_state, normalizer.unnormalize_state),
        (
            action,
            joined(takes(), "action"),
            normalizer.normalize_action,
            normalizer.unnormalize_action,
        ),
    ):
        np.testing.assert_allclose(packed, FORMULAS[method](raw, numpy_stats(raw)), atol=1e-6)
        np.testing.assert_array_equal(forward(raw), packed)
        np.testing.assert_allclose(backward(packed), raw, atol=1e-5)
    with pytest.raises(ValueError, match="has 3 dimensions"):
        normalizer.normalize_state([1.0])


@pytest.mark.parametrize("method", ["mean_std", "quantile", "min_max"])
def test_a_constant_dimension_is_zero_and_comes_back_as_its_mean(workspace, method):
    one = take(0, dtype=np.float64)
    one.action[:, 0] = 97.31
    write_v2(workspace.source, [one], [])
    published = workspace.build(normalization={"method": method})
    assert not packed_arrays(published)[1][:, 0].any()
    normalizer = Normalizer.from_manifest(published.folder / "manifest.json")
    assert normalizer.normalize_action([97.32, 0])[0] == 0
    assert normalizer.unnormalize_action([0.7, 0])[0] == 97.31


def test_a_gripper_that_seldom_closes_stays_bounded_and_invertible(workspace):
    one = take(0, 1000)
    one.action[:, 1] = np.arange(1000) < 3
    write_v2(workspace.source, [one], [])
    published = workspace.build(normalization={"method": "quantile"}, shuffle=False, chunk=1)
    action = packed_arrays(published)[1]
    assert set(action[:, 1]) == {-1, 1}
    back = Normalizer.from_manifest(published.folder).unnormalize_action(action)
    np.testing.assert_array_equal(back[:, 1], one.action[:, 1])


GIVEN = {
    "observation.state": {"mean": [1.0, 2.0, 3.0], "std": [2.0, 2.0, 4.0]},
    "action": {"mean": [0.5, 0.0], "std": [3.0, 1.0]},
}


def test_shipped_stats_are_used_only_on_request(workspace):
    write_v2(workspace.source, takes(), [])
    (workspace.source / "meta/stats.json").write_text(json.dumps(GIVEN))
    workspace.build().assert_holds(takes(), [])
    published = workspace.build(normalization={"stats": "source"})
    published.assert_holds(takes(), [], stats=GIVEN)
    assert published.manifest["norm_stats"] == GIVEN
    assert_stats(published.json("stats.json")["action"], joined(takes(), "action"))
    assert "q01" in workspace.refusal(normalization={"stats": "source", "method": "quantile"})


def test_shipped_stats_of_each_episode_are_pooled(workspace):
    def shipped(values):
        return {"count": [len(values)]} | {k: v.tolist() for k, v in numpy_stats(values).items()}

    write_v2(workspace.source, takes(), [])
    rows = ({"observation.state": shipped(t.state), "action": shipped(t.action)} for t in takes())
    write_lines(workspace.source / "meta/episodes_stats.jsonl", ({"stats": row} for row in rows))
    workspace.build(normalization={"stats": "source"}).assert_holds(takes(), [])


def test_pinned_stats_follow_their_file(workspace):
    write_v2(workspace.source, takes(), [])
    pinned = workspace.folder / "pinned.json"
    settings = {"normalization": {"stats": "pinned.json"}}
    assert "does not exist" in workspace.refusal(**settings)
    for stats in (GIVEN, GIVEN | {"action": {"mean": [9, 9], "std": [1, 1]}}):
        pinned.write_text(json.dumps(stats))
        workspace.build(**settings).assert_holds(takes(), [], stats=stats)
    pinned.write_text(json.dumps(GIVEN | {"action": {"mean": [9], "std": [1]}}))
    assert "has 1 dimensions, but the data has 2" in workspace.refusal(**settings)


def test_openpis_padding_is_cut_but_not_another_robots_joints(workspace):
    def pin(width, mean=0.0, std=0.0):
        state, actions = (
            {"q01": None}
            | {
                name: stats[name] + [filler] * (width - len(stats[name]))
                for name, filler in (("mean", mean), ("std", std))
            }
            for stats in GIVEN.values()
        )
        content = {"norm_stats": {"state": state, "actions": actions}}
        (workspace.folder / "norm_stats.json").write_text(json.dumps(content))
        return {"normalization": {"stats": "norm_stats.json"}}

    write_v2(workspace.source, takes(), [])
    for std in (0.0, 1.0):
        published = workspace.build(**pin(32, std=std))
        published.assert_holds(takes(), [], stats=GIVEN)
        assert published.manifest["norm_stats"] == GIVEN
    assert "has 14 dimensions, but the data has 3" in workspace.refusal(**pin(14))
    assert "has 32 dimensions, but the data has 3" in workspace.refusal(**pin(32, 0.3, 0.2))


def test_a_mixture_has_no_one_normalizer_and_says_where_they_are(workspace):
    write_v2(workspace.source, takes(), [])
    workspace.build()
    workspace.mix(arm=1)
    for path in ("out/mix", "out/mix/mixture.json"):
        with pytest.raises(RobodataError, match="is a mixture") as refused:
            Normalizer.from_manifest(workspace.folder / path)
        assert "from_mixture" in str(refused.value)
    with pytest.raises(RobodataError, match=r"manifest\.json does not exist"):
        Normalizer.from_manifest(workspace.folder / "out")
