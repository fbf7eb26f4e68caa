import json
import os
import re
import subprocess
import sys
from itertools import chain, islice
from pathlib import Path

import pytest

from robodata_pipeline.errors import RobodataError
from robodata_pipeline.loader import open_dataset
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.takes import take, takes
from robodata_pipeline_tests.support.workspace import free_port, running

pytestmark = [
    pytest.mark.needs("PyTorch"),
    pytest.mark.filterwarnings("ignore::UserWarning:torchdata"),
]


@pytest.fixture
def folder(workspace):
    write_v2(workspace.source, [*takes(4), take(4, 9)])
    return workspace.build().folder  # 63 samples in one shard


def test_two_ranks_with_two_workers_each(workspace, folder):
    options = ["--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        *options,
        Path(__file__).with_name("rank.py"),
        folder,
    ]
    with running(command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}) as job:
        assert job.wait(120) == 0
    ranks = [json.loads((workspace.folder / f"rank{rank}.json").read_text()) for rank in (0, 1)]
    for one, other in zip(*ranks, strict=True):
        assert [*map(len, one)] == [*map(len, other)]
        seen = [*chain(*one, *other)]
        assert len(seen) == len(set(seen)) == 62
    assert ranks[0][0] != ranks[0][1]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("stop", [5, None])
def test_a_stateful_loader_resumes_as_if_unbroken(folder, workers, stop):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def make(epoch=None):
        dataset = open_dataset(folder)
        if epoch is not None:
            dataset.set_epoch(epoch)
        return StatefulDataLoader(dataset, batch_size=4, num_workers=workers)

    def keys(batches):
        return [batch["__key__"] for batch in batches]

    loader = make(1)
    assert keys(islice(loader, stop)) == keys(make(1))[:stop]
    resumed = make(None if stop else 2)
    resumed.load_state_dict(loader.state_dict())
    assert keys(resumed) == (keys(make(1))[stop:] if stop else keys(make(2)))
    resumed.dataset.set_epoch(3)
    assert keys(resumed) == keys(make(3))


def test_a_position_that_only_spawned_workers_know_is_not_made_up(folder):
    from torch.utils.data import DataLoader

    dataset = open_dataset(folder)
    batches = list(
        DataLoader(dataset, batch_size=8, num_workers=1, multiprocessing_context="spawn")
    )
    assert batches[0]["images"].shape == (8, 2, 48, 80, 3) and len(batches) == 8
    with pytest.raises(RobodataError, match="StatefulDataLoader"):
        dataset.state_dict()


def test_the_example_learns(workspace):
    workspace.robodata("demo")
    example = Path(__file__).parents[2] / "examples/train_tiny_policy.py"
    printed = subprocess.check_output([sys.executable, example], text=True)
    *_, trained, mean = map(float, re.findall(r"validation error ([\d.]+)", printed))
    assert trained < mean / 3 and "commanded" in printed
