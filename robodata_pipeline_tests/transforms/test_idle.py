import numpy as np
import pytest

from robodata_pipeline_tests.support.lerobot import edit_info, write_v2
from robodata_pipeline_tests.support.media import decode
from robodata_pipeline_tests.support.published import assert_stats, chunk_of
from robodata_pipeline_tests.support.takes import Take, read_picture, steps_of

WAIT, WORK, PAUSE, REST = 45, 60, 40, 30
LENGTH = WAIT + WORK + PAUSE + WORK + REST
SLACK = 7  # a sixth of a second at 30 Hz, and the slow start of a smooth motion


def recording(number=0, unit=1.0, noise=0.0, velocity=False):
    """Waits, reaches, pauses, returns and rests."""
    random = np.random.default_rng(number)
    ramp = np.arange(1, WORK + 1) / WORK
    path = np.r_[np.zeros(WAIT), ramp, np.ones(PAUSE), 1 - ramp, np.zeros(REST)]
    pose = random.normal(size=6) + path[:, None] * random.uniform(0.3, 1, 6)
    action = np.diff(pose, axis=0, append=pose[-1:]) * 30 if velocity else pose
    state = pose + random.normal(0, noise, pose.shape)
    return Take(number, state * unit, action * unit, marks=np.arange(LENGTH))


def write(workspace, some, cameras=()):
    write_v2(workspace.source, some, cameras=cameras, stills="JPEG")
    edit_info(workspace.source, fps=30)


def kept(published):
    return [episode["source_steps"] for episode in published.episodes()]


@pytest.mark.parametrize("velocity", [False, True])
@pytest.mark.parametrize("unit", [1, 57.3, 0.02])
def test_idle_ends_are_cut_in_any_unit_and_no_motion_is(workspace, unit, velocity):
    noises = [0, 1e-5, 3e-4, 1e-3]
    write(workspace, [recording(at, unit, noise, velocity) for at, noise in enumerate(noises)])
    for [(start, stop)] in kept(workspace.build(transforms=["trim_idle"])):
        assert WAIT - SLACK <= start < WAIT and stop == LENGTH
    published = workspace.build(transforms={"trim_idle": {"end": True, "margin": 0.5}})
    for [(start, stop)] in kept(published):
        assert WAIT - SLACK <= start + 15 < WAIT and 0 <= LENGTH - REST + 15 - stop <= 2


def test_strangers_oddities_cost_no_motion(workspace):
    gripper, spike, wrap, steady, still = (recording(number, 57.3, 2e-4) for number in range(5))
    for values in (gripper.state, gripper.action):  # closes first, in metres beside degrees
        values[:, 5] = np.interp(np.arange(LENGTH), [20, 30], [0.08, 0.01])
    spike.state[150, 2] = 50_000
    wrap.state[:, 0] = np.where(np.random.default_rng(0).random(LENGTH) < 0.5, 179.99, -179.99)
    steady.state[:] = steady.action[:] = np.arange(LENGTH)[:, None]
    still.state[:] = still.action[:] = 1
    write(workspace, [gripper, spike, wrap, steady, still])
    published = workspace.build(transforms=["trim_idle"])
    starts = [ranges[0][0] for ranges in kept(published)]
    assert 20 - SLACK <= starts[0] <= 20 and starts[3] == 0
    assert all(WAIT - SLACK <= start < WAIT for start in starts[1:3])
    assert published.manifest["dropped_episodes"] == [4]


def test_trimmed_steps_keep_their_frames_and_are_counted(workspace):
    one = recording()
    write(workspace, [one], ("top", "wrist"))
    workspace.configure(transforms=["trim_idle"])
    printed = workspace.robodata("build")
    [[(start, _)]] = kept(workspace.published())
    workspace.published().assert_holds([steps_of(one, slice(start, None))])
    assert f"trim_idle removed {start} steps" in printed


def test_no_sample_starts_in_a_pause_but_chunks_read_through_it(workspace):
    one = recording()
    write(workspace, [one], ("top",))
    published = workspace.build(transforms=["skip_pauses"], normalization={"method": "none"})
    samples = {sample["frame"]: sample for sample in published.samples()}
    moving = [
        *range(WAIT - 1, WAIT + WORK - 1),
        *range(LENGTH - REST - WORK - 1, LENGTH - REST - 1),
    ]
    assert set(moving) <= set(samples) and len(samples) <= len(moving) + 2 * SLACK
    for step, sample in samples.items():
        assert np.allclose(
            sample["meta"]["action_chunk"], chunk_of(one.action, step, 50), atol=1e-6
        )
        assert read_picture(decode(sample["cam0.jpg"])) == (step, "top")
    (episode,) = published.episodes()
    assert [at for pair in episode["sample_steps"] for at in range(*pair)] == sorted(samples)
    assert published.manifest["curation"]["removed"] == [
        {"by": "skip_pauses", "episodes": 0, "steps": 0, "samples": LENGTH - len(samples)}
    ]
    assert_stats(published.json("stats.json")["action"], one.action)
    assert "equal to the source" in workspace.robodata("verify", "arm", "--source")


def test_a_real_teleoperators_wait_is_cut(workspace, real_data):
    published = workspace.build(
        path=real_data / "g1-v21", cameras=[], chunk=1, transforms={"trim_idle": {"end": True}}
    )
    first, last = np.array(kept(published))[:, 0].T
    assert 105 <= first[9] <= 125 and 10 <= np.median(first) <= 30
    assert 70 <= 421 - last[62] <= 110
