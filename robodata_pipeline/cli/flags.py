"""Dataset settings that come from a command's options instead of datasets.yaml."""

from functools import cache
from pathlib import Path

import click
from pydantic import ValidationError

from robodata_pipeline.config.dataset import FORMAT_OPTIONS, DatasetConfig
from robodata_pipeline.config.settings import problems
from robodata_pipeline.core.errors import RobodataError

_RENAMED = {"max_samples": "maxcount"}


@cache
def format_flags() -> list[click.Option]:
    """They arrive as text, which the settings check."""
    return [
        click.Option([f"--{name.replace('_', '-')}"], help=field.description)
        for name, field in FORMAT_OPTIONS.items()
        if field.description
    ]


def settings_from_flags(**values: object) -> DatasetConfig:
    values["episodes"] = {"failed": values.pop("failed", None)}
    try:
        return DatasetConfig.model_validate(values).anchored(Path.cwd())
    except ValidationError as error:
        place, text = problems(error)[0]
        key = next(name for name in reversed(place) if not name.isdigit())
        raise RobodataError(f"--{_RENAMED.get(key, key).replace('_', '-')}: {text}") from None
