"""Trains a tiny policy on the demo dataset, on a CPU, and turns its predictions into commands.

    python examples/train_tiny_policy.py [out/demo]

It needs PyTorch, and a dataset with a validation split, such as `robodata demo` builds.
"""

import sys
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

from robodata_pipeline.loader import open_dataset

EPOCHS = 30
IMAGE_SIZE = (36, 48)

Batch = dict[str, Any]


class Policy(nn.Module):
    """From the cameras, the joints and the task's number to a chunk of actions."""

    def __init__(
        self, cameras: int, state_dim: int, tasks: int, chunk_shape: tuple[int, int]
    ) -> None:
        super().__init__()
        self.eyes = nn.Sequential(
            nn.Conv2d(3 * cameras, 16, 5, stride=2),
            nn.ReLU(),
            nn.Conv2d(16, 16, 3, stride=2),
            nn.ReLU(),
            nn.Flatten(),
            nn.LazyLinear(32),
        )
        self.task = nn.Embedding(tasks, 8)
        self.head = nn.Sequential(
            nn.Linear(32 + state_dim + 8, 256),
            nn.ReLU(),
            nn.Linear(256, 256),
            nn.ReLU(),
            nn.Linear(256, chunk_shape[0] * chunk_shape[1]),
            nn.Unflatten(1, chunk_shape),
        )

    def forward(self, batch: Batch) -> torch.Tensor:
        images = batch["images"].permute(0, 1, 4, 2, 3).flatten(1, 2) / 255 - 0.5
        return self.head(
            torch.cat([self.eyes(images), batch["state"], self.task(batch["task_index"])], 1)
        )


def squared_error(predicted: torch.Tensor, batch: Batch) -> torch.Tensor:
    return (predicted - batch["action_chunk"])[~batch["action_is_pad"]].square().mean()


def main(path: str = "out/demo") -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    train = open_dataset(path, image_size=IMAGE_SIZE, batch_size=32)
    validation = open_dataset(path, split="validation", image_size=IMAGE_SIZE, shuffle=False)
    held_out = next(iter(DataLoader(validation, batch_size=len(validation))))
    (manifest,) = train.manifests.values()
    shape = manifest.chunk, manifest.action_dim
    policy = Policy(len(manifest.cameras), manifest.state_dim, max(manifest.tasks) + 1, shape)
    policy(held_out)  # gives the lazy layer its size

    batches = DataLoader(train, batch_size=None)
    optimizer = torch.optim.AdamW(policy.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, EPOCHS * len(batches))
    for epoch in range(EPOCHS):
        for batch in batches:
            optimizer.zero_grad()
            squared_error(policy(batch), batch).backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            predicted = policy(held_out)
        print(f"epoch {epoch + 1}: validation error {squared_error(predicted, held_out):.3f}")

    mean = train.normalizer.normalize_action(manifest.norm_stats["action"]["mean"])
    print(
        f"predicting the mean: validation error {squared_error(torch.tensor(mean), held_out):.3f}"
    )
    np.set_printoptions(precision=2, suppress=True)
    print(f"{held_out['task'][0]!r}, ten steps ahead, for {', '.join(manifest.action_names)}:")
    for label, chunks in (("commanded", predicted), ("recorded ", held_out["action_chunk"])):
        print(f"  {label}", train.normalizer.unnormalize_action(chunks[0].numpy())[10])


if __name__ == "__main__":
    main(*sys.argv[1:])
