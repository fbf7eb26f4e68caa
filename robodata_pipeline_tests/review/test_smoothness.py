import json

import numpy as np
import pytest

from robodata_pipeline_tests.support.lerobot import FPS, write_v2
from robodata_pipeline_tests.support.takes import BARS, Take


def reaching(number, reaches=1, steps=60, wait=0, scale=1.0):
    """An arm that covers its way in some minimum-jerk reaches, and a gripper that flips."""
    time = np.linspace(0, 1, steps // reaches)
    reach = 10 * time**3 - 15 * time**4 + 6 * time**5
    way = np.concatenate([np.zeros(wait), *(done + reach for done in range(reaches))])
    state = np.c_[scale * way, -0.5 * scale * way, way > 0.4].astype(np.float32)
    return Take(number, state, state.copy(), marks=np.arange(len(way)) % 2**BARS)


def listed(workspace, takes, **settings):
    write_v2(workspace.source, takes, [])
    workspace.configure(**settings)
    return json.loads(workspace.robodata("episodes", "arm", "--json"))


def by_definition(positions):
    """The paper's integral, from a plain Fourier sum on a fine grid."""
    speed = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    hertz = np.linspace(0, min(10, FPS / 2), 4000)
    waves = np.exp(-2j * np.pi * hertz[:, None] * np.arange(len(speed)) / FPS)
    spectrum = np.abs(waves @ speed) / speed.sum()
    spectrum = spectrum[: np.flatnonzero(spectrum >= 0.05)[-1] + 1]
    return -np.sqrt(1 / (len(spectrum) - 1) ** 2 + np.diff(spectrum) ** 2).sum()


def test_it_is_the_spectral_arc_length_whatever_the_size_duration_or_wait(workspace):
    takes = [reaching(number, number + 1) for number in range(3)]
    takes += [reaching(3, scale=50), reaching(4, steps=150), reaching(5, wait=80)]
    takes += [reaching(6, scale=0), reaching(7, steps=8), reaching(8, scale=3)]
    takes[8].state[:, 0] = (takes[8].state[:, 0] + 2 + np.pi) % (2 * np.pi) - np.pi
    found = [row["smoothness"] for row in listed(workspace, takes)]

    expected = [by_definition(take.state[:, :2]) for take in takes[:3]]
    assert found[:3] == pytest.approx(expected, abs=0.05)
    assert found[0] > found[1] > found[2]
    assert [*found[3:6], found[8]] == pytest.approx([-1.4] * 4, abs=0.03)
    assert found[6:8] == [None, None]


def test_where_keeps_the_smoothest_share_of_each_task(workspace):
    takes = [reaching(number, 1 + (number >= 10) * 3 + (number % 5 == 0)) for number in range(20)]
    edits = {number: {"instruction": "fold"} for number in range(10, 20)}
    (workspace.folder / "edits.yaml").write_text(json.dumps({"episodes": edits}))
    rows = listed(workspace, takes, edits="edits.yaml", where="smoothness_rank <= 0.8")
    assert [row["episode"] for row in rows if row["status"] == "excluded"] == [0, 5, 10, 15]
