"""Prints how to train on a dataset version, by paths that no later build gives another meaning."""

from robodata_pipeline.cli.terminal import say, short
from robodata_pipeline.exports.lerobot import training_command
from robodata_pipeline.format.manifest import Manifest
from robodata_pipeline.storage.folder import Folder
from robodata_pipeline.storage.local import LocalFolder


def show_training(manifest: Manifest, folder: Folder, lerobot_folder: Folder | None) -> None:
    """Prints how to train on a dataset version: with our loader, and with `lerobot-train`."""
    lines = [f"open_dataset({short(folder)!r})"] if manifest.shards else []
    options = manifest.export_info.get("lerobot", {})
    # lerobot-train reads neither v2.1 nor S3.
    if isinstance(lerobot_folder, LocalFolder) and options.get("version") == "v3.0":
        repo_id = options.get("repo_id", f"local/{manifest.name}")
        lines += " \\\n  ".join(training_command(repo_id, short(lerobot_folder))).split("\n")
    for position, line in enumerate(lines):
        say(f"  {'' if position else 'train':8}  {line}")
