import copy
import json
import multiprocessing
import os
import pickle
import re
import subprocess
import sys
import time
from itertools import chain, islice
from pathlib import Path

import pytest

from robodata_pipeline.core.errors import RobodataError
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


def on_two_ranks(script, folder):
    """What each rank saved."""
    options = ["--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        *options,
        Path(__file__).with_name(script),
        folder,
    ]
    with running(command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}) as job:
        assert job.wait(300) == 0
    return [json.loads(Path(f"rank{rank}.json").read_text()) for rank in (0, 1)]


def test_two_ranks_with_two_workers_each(folder):
    ranks = on_two_ranks("rank.py", folder)
    for one, other in zip(*ranks, strict=True):
        assert [*map(len, one)] == [*map(len, other)]
        seen = [*chain(*one, *other)]
        assert len(seen) == len(set(seen)) == 62
    assert ranks[0][0] != ranks[0][1]


def test_accelerate_loses_no_sample_and_repeats_none_unsaid(workspace):
    write_v2(workspace.source, [*takes(4), take(4, 10)], ["top"])
    published = workspace.build()
    one, other = on_two_ranks("accelerated.py", published.folder)
    for way in one:
        seen = chain(*one[way]["batches"], *other[way]["batches"])
        assert sorted(seen) == sorted(keys(published.samples())), way
        assert one[way]["len"] == len(one[way]["batches"]) == len(other[way]["batches"]) == 8, way
        for short, others in zip(one[way]["short"], other[way]["short"], strict=True):
            assert {*short}.isdisjoint(others), way
        if way not in ("indexed", "sampled"):
            is_repeated = one[way]["short"][0] == one[way]["short"][1]
            assert is_repeated == one[way]["warned"] == way.startswith("sharded"), way


@pytest.mark.parametrize(("size", "workers"), [(5, 0), (5, 2), (5, 3), (40, 3)])
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_len_is_the_number_of_batches_with_any_workers(folder, size, workers):
    import torch

    for rank in range(2):
        dataset = open_dataset(folder, batch_size=size, rank=rank, world_size=2, history=2)
        loader = torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=workers)
        epochs = [list(loader), list(loader)]
        for batches in epochs:
            assert len(batches) == len(loader) == -(-31 // size)
            assert len({*chain(*keys(batches))}) == 31
            assert batches[0]["images"].shape == (min(size, 31), 2, 2, 48, 80, 3)
        assert keys(epochs[0]) != keys(epochs[1])


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("count", [4, 13, None])
def test_a_stateful_loader_resumes_whole_batches(folder, workers, count):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def opened():
        dataset = open_dataset(folder, batch_size=5, history=2)
        return StatefulDataLoader(dataset, batch_size=None, num_workers=workers)

    unbroken, broken, resumed = opened(), opened(), opened()
    before = keys(islice(broken, count))
    resumed.load_state_dict(broken.state_dict())
    assert before + (keys(resumed) if count else []) == keys(unbroken)
    assert sorted(keys(resumed)) == sorted(keys(unbroken))


def keys(batches):
    return [batch["__key__"] for batch in batches]


def stateful(folder, epoch=None, batch_size=4, **options):
    from torchdata.stateful_dataloader import StatefulDataLoader

    dataset = open_dataset(folder)
    if epoch is not None:
        dataset.set_epoch(epoch)
    return StatefulDataLoader(dataset, batch_size=batch_size, **options)


LOADERS = [
    {},
    {"drop_last": True},
    {"num_workers": 2},
    {"num_workers": 2, "drop_last": True},
    {"num_workers": 2, "persistent_workers": True},
]


@pytest.mark.parametrize(
    "options",
    [
        *LOADERS,
        {"num_workers": 2, "batch_size": 32},  # one worker can finish before the other starts
        {"num_workers": 2, "multiprocessing_context": "spawn"},
        {"num_workers": 1, "multiprocessing_context": "forkserver", "persistent_workers": True},
    ],
    ids=str,
)
def test_every_pass_advances_the_epoch_unless_it_is_set(folder, options):
    import torch

    options = {"batch_size": 4} | options
    dataset = open_dataset(folder)
    loader = torch.utils.data.DataLoader(dataset, **options)
    forked = options | {"multiprocessing_context": None}
    for epoch, is_set, count in ((0, False, 1), (1, False, None), (1, True, 2), (2, False, None)):
        expected = keys(stateful(folder, epoch, **forked))
        torch.manual_seed(0)  # so the workers' seeds do not tell passes apart
        if is_set:
            dataset.set_epoch(epoch)
        assert keys(islice(loader, count)) == expected[:count]


def test_a_prepared_loader_goes_on_after_a_short_pass_and_obeys_set_epoch(folder):
    from accelerate.data_loader import prepare_data_loader
    from torch.utils.data import DataLoader

    plain = DataLoader(open_dataset(folder), batch_size=4)
    loader = prepare_data_loader(plain, num_processes=1, process_index=0, dispatch_batches=False)
    for epoch, count in enumerate([2, 2, None, 2]):
        assert keys(islice(loader, count)) == keys(stateful(folder, epoch))[:count]
    loader.set_epoch(1)
    assert keys(loader) == keys(stateful(folder, 1))


def test_a_worker_that_starts_late_keeps_step(folder):
    from torch.utils.data import DataLoader

    options = {"batch_size": 4, "num_workers": 2, "persistent_workers": True}
    loader = DataLoader(open_dataset(folder), worker_init_fn=lambda n: time.sleep(n / 2), **options)
    for _ in range(2):
        next(iter(loader))
    assert keys(loader) == keys(stateful(folder, 2, **options))
    for epoch in (5, 3, 9, 2):
        loader.dataset.set_epoch(epoch)
        assert keys(loader) == keys(stateful(folder, epoch, **options))


@pytest.mark.parametrize("options", LOADERS, ids=str)
@pytest.mark.parametrize("stop", ["midway", "at the last batch", "after the pass"])
def test_a_stateful_loader_resumes_as_if_unbroken(folder, options, stop):
    epochs = [keys(stateful(folder, epoch, **options)) for epoch in range(4)]
    count = {"midway": 5, "at the last batch": len(epochs[1]), "after the pass": None}[stop]
    loader = stateful(folder, 1, **options)
    assert keys(islice(loader, count)) == epochs[1][:count]

    def resumed(epoch=None):
        again = stateful(folder, **options)
        again.load_state_dict(copy.deepcopy(loader.state_dict()))
        if epoch is not None:
            again.dataset.set_epoch(epoch)
        return again

    again = resumed()
    if count:
        assert keys(again) == keys(resumed(1)) == epochs[1][count:]
    assert keys(again) == epochs[2]
    again = resumed(2)
    assert sorted(keys(again)) == sorted(epochs[2])  # either worker may have the first turn
    assert keys(again) == epochs[3]


@pytest.mark.parametrize(
    "options",
    [{}, {"persistent_workers": True, "prefetch_factor": 8}, {"multiprocessing_context": "spawn"}],
    ids=str,
)
def test_a_pass_that_a_stateful_loader_drops_leaves_the_epoch_as_set(folder, options):
    forked = {"batch_size": 4, "num_workers": 2}
    loader, resumed = stateful(folder, **forked), stateful(folder, 5, **forked, **options)
    list(loader)
    resumed.load_state_dict(loader.state_dict())
    assert keys(resumed) == keys(stateful(folder, 5, **forked))


@pytest.mark.parametrize("way", [copy.copy, copy.deepcopy, lambda d: pickle.loads(pickle.dumps(d))])
def test_a_copy_has_an_epoch_of_its_own(folder, way):
    from torch.utils.data import DataLoader

    original = open_dataset(folder)
    original.set_epoch(3)
    dataset = way(original)
    loader = DataLoader(dataset, batch_size=4, num_workers=2, persistent_workers=True)
    assert keys(loader) == keys(stateful(folder, 3, num_workers=2))
    dataset.set_epoch(7)
    assert original.epoch == 3
    original.set_epoch(9)
    assert keys(loader) == keys(stateful(folder, 7, num_workers=2))


def test_ranks_that_inherit_one_dataset_do_not_advance_each_other(folder):
    from torch.utils.data import DataLoader

    loader = DataLoader(open_dataset(folder), batch_size=4, num_workers=1)
    expected = [keys(stateful(folder, epoch)) for epoch in range(2)]

    def train():
        assert [keys(loader), keys(loader)] == expected

    for _ in range(2):
        rank = multiprocessing.get_context("fork").Process(target=train)
        rank.start()
        rank.join()
        assert rank.exitcode == 0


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
