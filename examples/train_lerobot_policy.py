"""Trains lerobot's own ACT or Diffusion policy from the shards, and saves a lerobot checkpoint.

    python examples/train_lerobot_policy.py act out/demo --small --steps 100
    python examples/train_lerobot_policy.py diffusion out/cube --device cuda --steps 100000

Run it where `lerobot[diffusion]` and robodata-client are installed. The dataset needs a camera.
"""

import argparse
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors
from torch.utils.data import DataLoader

from robodata_pipeline.loader import Dataset, open_dataset

HISTORY = {"act": None, "diffusion": 2}
# For a trial on a CPU, with nothing to download.
SMALL = {
    "act": {"dim_model": 64, "dim_feedforward": 128, "n_encoder_layers": 1, "optimizer_lr": 3e-4},
    "diffusion": {"down_dims": (32, 64, 128), "scheduler_warmup_steps": 5, "optimizer_lr": 1e-3},
}
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}

Batch = dict[str, Any]


def camera_keys(dataset: Dataset) -> dict[str, int]:
    """lerobot's name for each camera, and its place in `images`."""
    (manifest,) = dataset.manifests.values()
    return {
        key if key.startswith("observation.image") else f"observation.images.cam{at}": at
        for at, key in enumerate(manifest.cameras)
        if key
    }


def as_lerobot(batch: Batch, cameras: dict[str, int], actions: int, device: str = "cpu") -> Batch:
    action, is_pad = batch["action_chunk"], batch["action_is_pad"]
    if "past_actions" in batch:  # Diffusion's actions start with its oldest observation
        action = torch.cat([batch["past_actions"], action], dim=1)
        is_pad = torch.cat([batch["history_is_pad"][:, :-1], is_pad], dim=1)
    images = batch["images"].to(device).movedim(-1, -3) / 255  # [B, ..., cameras, 3, H, W]
    return {
        "observation.state": batch["state"],
        "action": action[:, :actions],
        "action_is_pad": is_pad[:, :actions],
        **{key: images.select(-4, at) for key, at in cameras.items()},
    }


def policy_config(kind: str, dataset: Dataset, size: int, device: str, small: bool) -> Any:
    (manifest,) = dataset.manifests.values()
    if kind == "act":
        options = {"chunk_size": manifest.chunk, "n_action_steps": manifest.chunk}
    else:
        horizon = (1 + manifest.chunk) // 8 * 8  # the U-Net halves it three times
        if not horizon:
            raise SystemExit("Diffusion needs a `chunk` of at least 7.")
        options = {"n_obs_steps": 2, "horizon": horizon, "n_action_steps": horizon // 2}
    if small:
        options |= SMALL[kind] | {"pretrained_backbone_weights": None}
    image = PolicyFeature(FeatureType.VISUAL, (3, size, size))
    state = PolicyFeature(FeatureType.STATE, (manifest.state_dim,))
    return make_policy_config(
        kind,
        input_features={"observation.state": state} | dict.fromkeys(camera_keys(dataset), image),
        output_features={"action": PolicyFeature(FeatureType.ACTION, (manifest.action_dim,))},
        device=device,
        push_to_hub=False,
        **options,
    )


def statistics(dataset: Dataset) -> dict[str, dict[str, torch.Tensor]]:
    ours = {
        key: {name: torch.tensor(values) for name, values in dataset.stats()[key].items()}
        for key in ("observation.state", "action")
    }
    image = {name: torch.tensor(values)[:, None, None] for name, values in IMAGENET.items()}
    return ours | dict.fromkeys(camera_keys(dataset), image)


def endless(loader: DataLoader) -> Iterator[Batch]:
    while True:
        yield from loader  # each pass is a new epoch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("policy", choices=list(HISTORY))
    parser.add_argument("path", help="a dataset's output folder")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--image-size", type=int, default=96, help="best packed at this size")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--small", action="store_true", help="a narrow model, not pretrained")
    parser.add_argument("--out", default="checkpoint")
    options = parser.parse_args()

    torch.manual_seed(0)
    dataset = open_dataset(
        options.path,
        batch_size=options.batch_size,
        drop_last=True,
        image_size=options.image_size,
        history=HISTORY[options.policy],
        normalized=False,  # lerobot's processors normalise, each policy in its own way
    )
    config = policy_config(
        options.policy, dataset, options.image_size, options.device, options.small
    )
    policy = get_policy_class(options.policy)(config).to(options.device).train()
    before, after = make_pre_post_processors(config, dataset_stats=statistics(dataset))
    preset, decay = config.get_optimizer_preset(), config.get_scheduler_preset()
    optimizer = preset.build(policy.get_optim_params())
    schedule = decay and decay.build(optimizer, options.steps)

    cameras, actions, losses = camera_keys(dataset), len(config.action_delta_indices), []
    batches = islice(endless(DataLoader(dataset, batch_size=None)), options.steps)
    for step, batch in enumerate(batches, 1):
        loss, _ = policy(before(as_lerobot(batch, cameras, actions, options.device)))
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(policy.parameters(), preset.grad_clip_norm)
        optimizer.step()
        if schedule:
            schedule.step()
        losses.append(loss.item())
        if step % 10 == 0:
            print(f"step {step}: loss {np.mean(losses[-10:]):.3f}")

    for part in (policy, before, after):
        part.save_pretrained(options.out)
    print(f"saved in {options.out}")


if __name__ == "__main__":
    main()
