"""In lerobot's environment, after the example: its checkpoint acts, and it was trained on the
batches that lerobot itself would make from the export."""

import torch
import train_lerobot_policy as example
from lerobot.configs.policies import PreTrainedConfig
from lerobot.datasets.factory import resolve_delta_timestamps
from lerobot.datasets.lerobot_dataset import LeRobotDataset, LeRobotDatasetMetadata
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from torch.utils.data import DataLoader

from robodata_pipeline.loader import open_indexed

if __name__ == "__main__":
    config, export = PreTrainedConfig.from_pretrained("checkpoint"), "out/arm/exports/lerobot"
    seconds = resolve_delta_timestamps(config, LeRobotDatasetMetadata("local/arm", export))
    theirs = LeRobotDataset("local/arm", export, delta_timestamps=seconds)
    ours = open_indexed("out/arm", history=example.HISTORY[config.type], normalized=False)
    batch, expected = (next(iter(DataLoader(one, len(one)))) for one in (ours, theirs))
    cameras = example.camera_keys(ours)
    for key, values in example.as_lerobot(batch, cameras, len(config.action_delta_indices)).items():
        assert values.shape == expected[key].shape, key
        errors = (values.float() - expected[key].float()).abs()
        if key in cameras:
            assert errors.mean(dim=(-1, -2, -3)).max() < 0.02, key
        else:
            assert errors.max() < 1e-4, key
    print("compared", len(ours))

    policy = get_policy_class(config.type).from_pretrained("checkpoint")
    before, after = make_pre_post_processors(config, pretrained_path="checkpoint")
    seen = {key: torch.rand(feature.shape) for key, feature in config.input_features.items()}
    command = after(policy.select_action(before(seen)))
    assert command.shape == (1, ours.normalizer.action_dim) and command.isfinite().all()
