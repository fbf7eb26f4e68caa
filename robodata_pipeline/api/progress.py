"""Shows progress bars to a person who is watching, in a terminal or a notebook."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from robodata_pipeline.core.progress import Advance, Progress


class ProgressBars(Progress):
    """Shows each task of a build as a terminal progress bar, and logs its notes as warnings."""

    def __init__(self, subject: str) -> None:
        self.subject = subject

    @contextmanager
    def task(self, label: str, total: int, unit: str) -> Iterator[Advance]:
        if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
            yield lambda done: None
            return
        from tqdm import tqdm

        tqdm.monitor_interval = 0  # its thread would keep the workers from forking
        with tqdm(
            desc=f"{self.subject}: {label}",
            total=total,
            unit=unit if unit == "B" else f" {unit}",
            unit_scale=total > 9999,
            leave=False,
            dynamic_ncols=True,
            bar_format="{l_bar}{bar}| {n_fmt}/{total_fmt}, {rate_noinv_fmt}, {remaining} left",
        ) as bar:
            yield bar.update

    def note(self, message: str) -> None:
        logging.getLogger("robodata_pipeline").warning("%s: %s", self.subject, message)
