"""`robodata pack` builds one dataset straight into a folder, with no config and no Dagster."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from robodata_pipeline.api.settings import source_name
from robodata_pipeline.cli.flags import settings_from_flags
from robodata_pipeline.cli.results import show_results
from robodata_pipeline.cli.terminal import TerminalProgress
from robodata_pipeline.config.names import check_name, derive_name
from robodata_pipeline.pipeline.build import open_flat_build


def pack_dataset(
    source: str, out: Path, name: str | None, settings: Mapping[str, Any], workers: int | None
) -> None:
    started = time.monotonic()
    name = derive_name(source_name(source)) if name is None else check_name(name)
    config = settings_from_flags(path=source, **settings)
    with open_flat_build(name, config, out.resolve(), workers, TerminalProgress(name)) as build:
        built = build.publish()
    show_results(name, [built], time.monotonic() - started)
