"""Trains a small policy on a built dataset, and counts how often it succeeds in the simulator."""

import argparse
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from simulator import FPS, Robot
from torch import nn

from robodata_pipeline.loader import open_dataset
from robodata_pipeline.normalize import Normalizer

UPDATES, BATCH_SIZE = 2000, 128
ACTIONS_EXECUTED = 4  # of each predicted chunk
TRIES, SECONDS_FOR_A_TRY = 50, 10
UNSEEN_SCENES = 1000  # a seed that no recording has


def epochs(dataset: Any) -> Iterator[dict[str, Any]]:
    for epoch in itertools.count():
        dataset.set_epoch(epoch)
        yield from dataset


def train(batches: Iterable[dict[str, Any]], state_dim: int, chunk: tuple[int, int]) -> nn.Module:
    """Fits a network that maps a normalised state to a chunk of normalised actions."""
    policy = nn.Sequential(
        nn.Linear(state_dim, 256),
        nn.ReLU(),
        nn.Linear(256, 256),
        nn.ReLU(),
        nn.Linear(256, chunk[0] * chunk[1]),
        nn.Unflatten(-1, chunk),
    )
    optimizer = torch.optim.Adam(policy.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=UPDATES)
    for batch in itertools.islice(batches, UPDATES):
        error = policy(torch.as_tensor(batch["state"])) - torch.as_tensor(batch["action_chunk"])
        optimizer.zero_grad()
        error[~torch.as_tensor(batch["action_is_pad"])].square().mean().backward()
        optimizer.step()
        schedule.step()
    return policy


@torch.no_grad()
def succeeds(policy: nn.Module, normalizer: Normalizer, robot: Robot) -> bool:
    """Lets the policy steer the robot for one try. The normalizer converts units both ways."""
    for _ in range(SECONDS_FOR_A_TRY * FPS // ACTIONS_EXECUTED):
        prediction = policy(torch.as_tensor(normalizer.normalize_state(robot.state)))
        for command in normalizer.unnormalize_action(prediction.numpy())[:ACTIONS_EXECUTED]:
            robot.step(command)
        if robot.succeeded:
            return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="such as out/cleaned")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    torch.set_num_threads(1)

    dataset = open_dataset(options.dataset, batch_size=BATCH_SIZE, seed=options.seed)
    (manifest,) = dataset.manifests.values()
    policy = train(epochs(dataset), manifest.state_dim, (manifest.chunk, manifest.action_dim))
    robot, successes = Robot(UNSEEN_SCENES, TRIES), 0
    for scene in range(TRIES):
        robot.reset(scene)
        successes += succeeds(policy, dataset.normalizer, robot)
    print(f"The policy succeeded in {successes} of {TRIES} tries")


if __name__ == "__main__":
    main()
