"""One rank of a torchrun job: saves the batches of two epochs, with a collective after each."""

import json
import sys
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from robodata_pipeline.loader import open_dataset

if __name__ == "__main__":
    dataset = open_dataset(sys.argv[1])
    torch.distributed.init_process_group("gloo")
    loader = DataLoader(dataset, batch_size=5, num_workers=2, persistent_workers=True)
    epochs = []
    for _ in range(2):
        epochs.append([])
        for batch in loader:
            torch.distributed.all_reduce(batch["state"].sum())  # hangs if a rank has fewer
            epochs[-1].append(batch["__key__"])
    Path(f"rank{torch.distributed.get_rank()}.json").write_text(json.dumps(epochs))
    torch.distributed.destroy_process_group()
