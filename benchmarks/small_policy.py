"""python -m benchmarks.small_policy SEED...: trains a small policy that sees only the image.

It writes each seed's validation loss to losses.json: on the frames of the shards, and on the
source's own, which are what a robot's camera would give.
"""

import json
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import yaml
from torch import nn

from robodata_pipeline import open_episodes
from robodata_pipeline.loader import open_dataset, open_indexed

OUT = "out/bench"
UPDATES, BATCH = 1000, 64
VALIDATED_EVERY = 5  # steps


def network(outputs: int) -> nn.Module:
    widths, layers = [16, 32, 64, 64], []
    for before, after in zip([3, *widths], widths, strict=False):
        layers += [nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(
        *layers, nn.Flatten(), nn.LazyLinear(256), nn.ReLU(), nn.Linear(256, outputs)
    )


def loss(policy: nn.Module, images: np.ndarray, actions: np.ndarray) -> torch.Tensor:
    predicted = policy(torch.as_tensor(images).permute(0, 3, 1, 2) / 127.5 - 1)
    return nn.functional.l1_loss(predicted, torch.as_tensor(actions).flatten(1))


def train(seed: int, outputs: int) -> nn.Module:
    torch.manual_seed(seed)
    policy, dataset = network(outputs), open_dataset(OUT, seed=seed, batch_size=BATCH)
    optimizer = torch.optim.AdamW(policy.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=UPDATES)
    for batch in islice((batch for _ in range(UPDATES) for batch in dataset), UPDATES):
        optimizer.zero_grad()
        loss(policy, batch["images"][:, 0], batch["action_chunk"]).backward()
        optimizer.step()
        schedule.step()
    return policy.eval()


def main(seeds: list[int]) -> None:
    validation = open_indexed(OUT, split="validation")
    held_out = validation[[i for e in validation.episodes for i in e.indices[::VALIDATED_EVERY]]]
    entry = yaml.safe_load(Path("datasets.yaml").read_text())["datasets"]["bench"]
    chosen = {"include": [episode.number for episode in validation.episodes]}
    (camera,) = validation.manifests["bench"].cameras
    recorded = open_episodes(entry["path"], image=entry["image"], episodes=chosen)
    frames = {
        "the shards' frames": held_out["images"][:, 0],
        "the source's frames": np.concatenate(
            [e.images(camera)[::VALIDATED_EVERY] for e in recorded]
        ),
    }
    actions = held_out["action_chunk"]
    policies = [train(seed, actions[0].size) for seed in seeds]
    with torch.no_grad():
        losses = {
            name: [loss(policy, images, actions).item() for policy in policies]
            for name, images in frames.items()
        }
    Path("losses.json").write_text(json.dumps(losses))


if __name__ == "__main__":
    main([int(seed) for seed in sys.argv[1:]])
