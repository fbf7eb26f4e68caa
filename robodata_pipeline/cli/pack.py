"""`robodata pack`."""

import os
import time
from collections.abc import Mapping
from pathlib import Path

from robodata_pipeline.cli.flags import settings_from_flags
from robodata_pipeline.cli.results import show_results
from robodata_pipeline.cli.terminal import TerminalProgress
from robodata_pipeline.config.dataset import check_name, derive_name
from robodata_pipeline.pipeline.build import open_flat_build


def pack_dataset(
    source: Path, out: Path, name: str | None, settings: Mapping[str, object], workers: int | None
) -> None:
    started = time.monotonic()
    name = derive_name(Path(os.path.abspath(source)).name) if name is None else check_name(name)
    config = settings_from_flags(path=source.resolve(), **settings)
    with open_flat_build(name, config, out.resolve(), workers, TerminalProgress(name)) as build:
        built = build.publish()
    show_results(name, [built], time.monotonic() - started)
