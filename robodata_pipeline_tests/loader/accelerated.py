"""One rank of a torchrun job: saves the keys that each way of using Accelerate gives it."""

import json
import sys
import warnings
from itertools import islice
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.data_loader import prepare_data_loader
from torch.utils.data import DataLoader, DistributedSampler

from robodata_pipeline.loader import open_dataset, open_indexed


def as_numbers(samples):
    """Accelerate dispatches tensors only."""
    return {"key": torch.tensor([[*map(int, one["__key__"].split("_")[1:])] for one in samples])}


def keys_of(batch):
    if "key" in batch:
        return [f"arm_{episode:06d}_{step:05d}" for episode, step in batch["key"].tolist()]
    return batch["__key__"]


def read(loader):
    """Makes a whole pass, and then two that stop early."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        whole = [keys_of(batch) for batch in loader]
        short = [[key for batch in islice(loader, 2) for key in keys_of(batch)] for _ in range(2)]
    warned = any("reads epoch 1 again" in str(warning.message) for warning in caught)
    return {"len": len(loader), "batches": whole, "short": short, "warned": warned}


if __name__ == "__main__":
    path, accelerator = sys.argv[1], Accelerator(cpu=True)
    indexed = open_indexed(path, history=2)

    def streaming(**options):
        return DataLoader(open_dataset(path), batch_size=4, **options)

    spawned = {"num_workers": 1, "multiprocessing_context": "spawn", "persistent_workers": True}
    loaders = {
        "on its own": open_dataset(path, batch_size=4, history=2),
        "dispatched": accelerator.prepare(streaming(collate_fn=as_numbers)),
        "dispatched, forked": accelerator.prepare(streaming(collate_fn=as_numbers, num_workers=1)),
        "dispatched, spawned": accelerator.prepare(streaming(collate_fn=as_numbers, **spawned)),
        "sharded": prepare_data_loader(streaming(), dispatch_batches=False),
        "sharded, forked": prepare_data_loader(streaming(num_workers=2), dispatch_batches=False),
        "indexed": accelerator.prepare(DataLoader(indexed, batch_size=4, shuffle=True)),
        "sampled": DataLoader(indexed, batch_size=4, sampler=DistributedSampler(indexed)),
    }
    found = {name: read(loader) for name, loader in loaders.items()}
    Path(f"rank{accelerator.process_index}.json").write_text(json.dumps(found))
    accelerator.end_training()
