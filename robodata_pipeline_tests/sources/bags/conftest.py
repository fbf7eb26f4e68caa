import numpy as np
import pytest


class Built:
    """A dataset of one episode, in the robot's units and in the order of its steps."""

    def __init__(self, published):
        self.manifest = published.manifest
        self.samples = sorted(published.samples(), key=lambda one: (one["episode"], one["frame"]))
        self.state = np.array([one["meta"]["state"] for one in self.samples])
        self.action = np.array([one["meta"]["action_chunk"][0] for one in self.samples])

    def members(self, suffix):
        return [one[suffix] for one in self.samples]


@pytest.fixture
def build(workspace):
    return lambda **settings: Built(
        workspace.build(normalization={"method": "none"}, chunk=1, **settings)
    )
