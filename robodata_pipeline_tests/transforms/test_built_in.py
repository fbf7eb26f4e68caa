"""Each transform against a plain loop, or SciPy."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline_tests.support.lerobot import write_v2, write_v3
from robodata_pipeline_tests.support.published import assert_stats, joined, numpy_stats
from robodata_pipeline_tests.support.rlds import write_rlds
from robodata_pipeline_tests.support.shard_builder import write_shard_builder
from robodata_pipeline_tests.support.takes import steps_of, take, takes

TAKES = [take(number, 14 + number, state=4, action=5) for number in range(3)]
TAKES = [replace(one, action=np.tanh(one.action) * 1.2) for one in TAKES]


def resampled(one, before, after, summed):
    kept = [math.floor(at * Fraction(before, after)) for at in range(len(one))]
    kept = [at for at in kept if at < len(one)]
    action = one.action[kept]
    for row, (start, stop) in enumerate(zip(kept, [*kept[1:], len(one)], strict=True)):
        action[row, summed] = one.action[start:stop, summed].sum(axis=0)
    return replace(steps_of(one, kept), action=action)


def shifted(one, by):
    kept = [at for at in range(len(one)) if 0 <= at + by < len(one)]
    return replace(steps_of(one, kept), action=one.action[[at + by for at in kept]])


def binarized(column, low, high):
    result, carried = [], column[-1]
    for value in column[::-1]:
        carried = 1.0 if value > high else 0.0 if value < low else carried
        result.append(carried)
    return result[::-1]


def with_column(one, what, at, column):
    values = getattr(one, what).copy()
    values[:, at] = column
    return replace(one, **{what: values})


def as_rot6d(one, what, at):
    values = getattr(one, what)
    matrices = Rotation.from_euler("xyz", values[:, at : at + 3], degrees=True).as_matrix()
    parts = values[:, :at], matrices[:, :, 0], matrices[:, :, 1], values[:, at + 3 :]
    return replace(one, **{what: np.hstack(parts)})


@dataclass
class Chain:
    """Draws transforms, and does what each should do."""

    random: np.random.Generator
    takes: list
    fps: int = 10

    def draw(self, name):
        what = str(self.random.choice(["state", "action"]))
        width = getattr(self.takes[0], what).shape[1]
        options, change = getattr(self, name)(what, width, int(self.random.integers(width)))
        self.takes = [change(one) for one in self.takes]
        return {name: options}

    def resample(self, what, width, at):
        before, self.fps = self.fps, int(self.random.integers(self.fps * 2 // 3, self.fps + 1))
        options = {"fps": self.fps, "sum": [0, 2]}
        return options, lambda one: resampled(one, before, self.fps, [0, 2])

    def shift_action(self, what, width, at):
        by = int(self.random.choice([-2, -1, 1, 2]))
        return {"steps": by}, lambda one: shifted(one, by)

    def select(self, what, width, at):
        kept = self.random.permutation(width)[: max(width - 1, 3)].tolist()
        return {what: kept}, lambda one: replace(one, **{what: getattr(one, what)[:, kept]})

    def rescale(self, what, width, at):
        scale, offset = self.random.normal(size=2).tolist()
        return (
            {what: {at: {"scale": scale, "offset": offset}}},
            lambda one: with_column(one, what, at, getattr(one, what)[:, at] * scale + offset),
        )

    def binarize(self, what, width, at):
        """Its bounds lie close together, so that no long stretch falls between them."""
        low, high = np.quantile(getattr(self.takes[0], what)[:, at], [0.45, 0.55]).tolist()
        low, high = low - 1e-3, high + 1e-3
        return (
            {what: [at], "low": low, "high": high},
            lambda one: with_column(one, what, at, binarized(getattr(one, what)[:, at], low, high)),
        )

    def rotation(self, what, width, at):
        at = min(at, width - 3)
        options = {"of": what, "dimensions": [at, at + 1, at + 2], "degrees": True}
        return options | {"from": "euler_xyz", "to": "rot6d"}, lambda one: as_rot6d(one, what, at)


NAMES = ["resample", "shift_action", "select", "rescale", "binarize", "rotation"]


def widened(one):
    return replace(one, state=one.state.astype(float), action=one.action.astype(float))


def test_each_transform_and_random_chains_equal_plain_loops(workspace, monkeypatch):
    write_v3(workspace.source, TAKES)
    workspace.build()
    monkeypatch.delattr(Codecs, "encode")  # so that no frame can enter the cache
    random = np.random.default_rng(0)
    for names in [*zip(NAMES), *(random.choice(NAMES, 4).tolist() for _ in range(25))]:
        chain = Chain(random, list(map(widened, TAKES)))
        published = workspace.build(transforms=[chain.draw(name) for name in names], chunk=4)
        published.assert_holds(chain.takes)
        assert published.manifest["fps"] == chain.fps
        stats = published.json("stats.json")
        assert_stats(stats["observation.state"], joined(chain.takes, "state"))
        assert_stats(stats["action"], joined(chain.takes, "action"))
        removed = sum(one["steps"] for one in published.manifest["curation"]["removed"])
        assert removed == sum(map(len, TAKES)) - sum(map(len, chain.takes))


def packed_actions(published):
    samples = sorted(published.samples(), key=lambda sample: sample["__key__"])
    return np.array([sample["meta"]["action_chunk"][0] for sample in samples])


FORMS = {
    "euler_xyz": lambda turns: turns.as_euler("xyz"),
    "euler_zyz": lambda turns: turns.as_euler("zyz"),
    "euler_intrinsic_zyx": lambda turns: turns.as_euler("ZYX"),
    "quat_xyzw": lambda turns: turns.as_quat(canonical=True),
    "quat_wxyz": lambda turns: turns.as_quat(canonical=True)[:, [3, 0, 1, 2]],
    "axis_angle": lambda turns: turns.as_rotvec(),
    "rot6d": lambda turns: np.hstack([turns.apply([1, 0, 0]), turns.apply([0, 1, 0])]),
    "rot6d_rows": lambda turns: turns.as_matrix()[:, :2].reshape(-1, 6),
}


@pytest.mark.parametrize("source", FORMS)
def test_every_rotation_form_becomes_every_other(workspace, source):
    one = take(0)
    turns = Rotation.from_euler("xyz", np.linspace([-1, 0.3, 0.2], [0.5, 1.1, 1.6], len(one)))
    given, before, after = FORMS[source](turns), one.action[:, :1], one.action[:, 1:]
    write_v2(workspace.source, [replace(one, action=np.hstack([before, given, after]))], cameras=())
    width = given.shape[1]
    for target, write in FORMS.items():
        options = {"of": "action", "dimensions": [f"a{at + 1}" for at in range(width)]}
        published = workspace.build(
            transforms=[{"rotation": options | {"from": source, "to": target}}],
            normalization={"method": "none"},
        )
        expected = np.hstack([before, write(turns), after])
        assert np.allclose(packed_actions(published), expected, atol=1e-6)
        first, *new, last = published.manifest["action_names"]
        assert (first, last, len(set(new))) == ("a0", f"a{width + 1}", expected.shape[1] - 2)


def test_dimensions_that_are_kept_raw_pack_as_recorded(workspace):
    write_v2(workspace.source, TAKES, cameras=())
    published = workspace.build(normalization={"keep_raw": {"action": ["a1"], "state": 0}})
    stats = {
        "observation.state": numpy_stats(joined(TAKES, "state")),
        "action": numpy_stats(joined(TAKES, "action")),
    }
    for feature, at in (("observation.state", 0), ("action", 1)):
        stats[feature]["mean"][at], stats[feature]["std"][at] = 0, 1
    published.assert_holds(TAKES, cameras=(), stats=stats)
    assert_stats(published.json("stats.json")["action"], joined(TAKES, "action"))
    assert "Did you mean 'a1'" in workspace.refusal(normalization={"keep_raw": {"action": "a_1"}})


def one_shard(root, some):
    write_rlds(root, {"train": [[replace(one, action=abs(one.action)) for one in some]]})


@pytest.mark.parametrize("write", [write_v2, write_v3, write_shard_builder, one_shard])
def test_the_next_state_is_the_action_in_any_format(workspace, write):
    some = takes(3)
    write(workspace.source, some)
    published = workspace.build(action="next_state", normalization={"method": "none"}, chunk=1)
    assert np.array_equal(packed_actions(published), np.vstack([one.state[1:] for one in some]))
    assert "equal to the source" in workspace.robodata("verify", "arm", "--source")


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ("resample: {fps: 20}", "at most 10"),
        ("resample: {fps: 5, sum: [a9]}", "'a9' is not one of the action's dimensions"),
        ("resample: {}", "fps: this is required"),
        ("resample: {fps: 1e-30}", "0.001"),
        ("shift_action: {steps: 100}", "`shift_action` drops the last"),
        ("rescale: {action: {7: {scale: 2}}}", "numbered 0 to 4"),
        ("rescale: {action: {0: {scale: .nan}}}", "scale"),
        ("rescale: {}", "it needs `state` or `action`"),
        ("binarize: {state: [0]}", "Set `low` and `high`"),
        ("binarize: {action: [0], low: 0.99}", "should not be above"),
        ("rotation: {of: state, dimensions: [0, 1, 2, 3], from: quat_xyzw, to: rot6d}", "not 1"),
        ("rotation: {of: state, dimensions: [0, 1], from: axis_angle, to: rot6d}", "takes 3"),
        ("rotation: {of: state, dimensions: [0, 1, 2], from: euler_XYZ, to: rot6d}", "intrinsic"),
        ("rotation: {of: state, dimensions: [0, 1, 2], from: quat, to: rot6d}", "quat_xyzw"),
        ("trim_idel: {}", "Did you mean 'trim_idle'"),
    ],
)
def test_a_transform_that_cannot_apply_names_its_line(workspace, transform, message):
    write_v2(workspace.source, TAKES, cameras=())
    workspace.config_file.write_text(
        "workers: 1\ndatasets:\n  arm:\n    path: source\n    transforms:\n"
        f"      - shift_action: {{steps: 1}}\n      - {transform}\n"
    )
    with pytest.raises(RobodataError) as refused:
        workspace.run_stages()
    assert "datasets.yaml, line 7" in str(refused.value) and message in str(refused.value)


def test_the_next_state_stays_the_next_at_a_lower_rate(workspace):
    one = take(0, 13)
    write_v2(workspace.source, [one], cameras=())
    settings = {"action": "next_state", "normalization": {"method": "none"}}
    published = workspace.build(**settings, transforms={"resample": {"fps": 5}})
    assert np.array_equal(packed_actions(published), one.state[2::2])


def test_gc_spares_what_a_running_build_has_transformed(workspace):
    write_v2(workspace.source, TAKES, cameras=())
    (workspace.folder / "fix.py").write_text(
        "from pathlib import Path\n"
        "from robodata_pipeline.config.project import load_project\n"
        "from robodata_pipeline.pipeline.gc import find_garbage\n"
        "def look(episode):\n"
        "    found = find_garbage(load_project(Path('datasets.yaml').absolute()))\n"
        "    return None if any('no dataset uses' in one.what for one in found) else episode\n"
    )
    assert workspace.build(transforms={"python": "fix.py:look"}).manifest["episodes"] == len(TAKES)
