"""Makes short passes under Lightning. As a script, it is one rank of a torchrun job."""

import json
import os
import sys
from collections import defaultdict
from pathlib import Path

import lightning
import torch
from torch.utils.data import DataLoader

from robodata_pipeline.loader import open_dataset


class Recorder(lightning.LightningModule):
    def __init__(self, make_loader):
        super().__init__()
        self.make_loader, self.seen = make_loader, defaultdict(list)
        self.weight = torch.nn.Parameter(torch.ones(1))

    def train_dataloader(self):
        return self.make_loader(self)

    def training_step(self, batch):
        self.seen[self.current_epoch] += batch["__key__"]
        return (self.weight * batch["state"]).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def fit(make_loader, epochs=3, resume=None, **options):
    """Returns the trainer, and the keys that each of its epochs saw."""
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        limit_train_batches=3,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )
    trainer.fit(model := Recorder(make_loader), ckpt_path=resume)
    return trainer, list(model.seen.values())


def peeked_at_by_rank_0(module, workers):
    dataset = open_dataset(sys.argv[1], batch_size=8)
    loader = DataLoader(dataset, batch_size=None, num_workers=workers)
    if module.global_rank == 0:
        next(iter(loader))
    return loader


if __name__ == "__main__":
    runs = [
        fit(lambda module, n=workers: peeked_at_by_rank_0(module, n), strategy="ddp", devices=2)[1]
        for workers in (0, 2)
    ]
    Path(f"rank{os.environ['RANK']}.json").write_text(json.dumps(runs))
