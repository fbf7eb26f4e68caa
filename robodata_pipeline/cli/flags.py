"""Turns a command's options into a dataset's settings, for commands that need no datasets.yaml."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import click

from robodata_pipeline.api.settings import settings_for
from robodata_pipeline.config.dataset import FORMAT_OPTIONS, DatasetConfig

_RENAMED = {"max_samples": "maxcount"}


@cache
def format_flags() -> list[click.Option]:
    """Returns a command-line option for each setting that is specific to a source format."""
    return [
        click.Option([f"--{name.replace('_', '-')}"], help=field.description)
        for name, field in FORMAT_OPTIONS.items()
        if field.description
    ]


def settings_from_flags(config_file: Path | None = None, **values: object) -> DatasetConfig:
    """Turns command-line options into a dataset's settings, or names the option that is wrong."""
    if failed := values.pop("failed", None):
        values["episodes"] = {"failed": failed}
    return settings_for(values, config_file, _option_for)


def _option_for(keys: Sequence[str]) -> str:
    key = next(name for name in reversed(keys) if not name.isdigit())
    return f"--{_RENAMED.get(key, key).replace('_', '-')}"
