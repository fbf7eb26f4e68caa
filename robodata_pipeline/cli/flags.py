"""Dataset settings that come from a command's options instead of datasets.yaml."""

import os
from functools import cache
from pathlib import Path

import click
from pydantic import ValidationError

from robodata_pipeline.config.dataset import FORMAT_OPTIONS, DatasetConfig
from robodata_pipeline.config.editing import load_or_start
from robodata_pipeline.config.project import find_config
from robodata_pipeline.config.settings import problems
from robodata_pipeline.config.urls import parse_url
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


def source_name(source: str) -> str:
    """The last part of a path or a URL."""
    url = parse_url(source)
    return url.name if url else Path(os.path.abspath(source)).name


def settings_from_flags(config_file: Path | None = None, **values: object) -> DatasetConfig:
    """A URL is mirrored where a build in this folder would find it again."""
    values["episodes"] = {"failed": values.pop("failed", None)}
    try:
        config = DatasetConfig.model_validate(values).anchored(Path.cwd())
    except ValidationError as error:
        place, text = problems(error)[0]
        key = next(name for name in reversed(place) if not name.isdigit())
        raise RobodataError(f"--{_RENAMED.get(key, key).replace('_', '-')}: {text}") from None
    return (
        config.mirrored_in(load_or_start(find_config(config_file)).cache) if config.url else config
    )
