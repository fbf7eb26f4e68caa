"""Makes a dataset's settings from keywords or a command's options, without datasets.yaml."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.config.names import derive_name
from robodata_pipeline.config.settings import problems
from robodata_pipeline.config.urls import parse_url
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.sources.detection import file_suffixes
from robodata_pipeline.storage.patterns import fixed_part


def source_name(source: str) -> str:
    """Returns the last part of a path or a URL, or the last before a pattern's wildcards."""
    url = parse_url(source)
    return url.name if url else fixed_part(Path(os.path.abspath(source))).name


def dataset_name(path: str) -> str:
    """Derives a dataset's name from its path, without suffixes such as .hdf5 or .zarr.zip."""
    name = Path(source_name(path))
    is_file = os.path.isfile(path) or name.suffix.lower() in file_suffixes()
    return derive_name((name.stem if is_file else name.name).removesuffix(".zarr"))


def settings_for(
    values: Mapping[str, Any],
    config_file: Path | None = None,
    spell: Callable[[Sequence[str]], str] = ".".join,
) -> DatasetConfig:
    """Returns a validated dataset config for settings given outside datasets.yaml.

    Its paths are absolute. A remote dataset downloads into the project's cache, so that a later
    build reuses the files. `spell` turns a wrong setting's keys into its name in the error, such as
    a command-line option.
    """
    try:
        config = DatasetConfig.model_validate(dict(values)).anchored(Path.cwd())
    except ValidationError as error:
        place, text = problems(error)[0]
        raise RobodataError(f"{spell(place)}: {text}") from None
    if config.url:  # a local dataset is spared these imports
        from robodata_pipeline.config.editing import load_or_start
        from robodata_pipeline.config.project import find_config

        return config.mirrored_in(load_or_start(find_config(config_file)).cache)
    return config
