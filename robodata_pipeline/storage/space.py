"""Refuses work whose result the disk plainly cannot hold."""

import shutil
from pathlib import Path

from robodata_pipeline.core.errors import RobodataError, human_bytes


def check_space(
    folder: Path,
    needed: int,
    what: str,
    certain_share: float = 1,
    remedy: str = "choose another disk, or lower `image.size`",
) -> None:
    """Raises if the disk of `folder` lacks room for the `needed` bytes.

    Where `needed` is only an estimate, `certain_share` is the fraction of it that must fit.
    """
    free = shutil.disk_usage(folder).free
    if needed * certain_share > free:
        raise RobodataError(
            f"{what} will take about {human_bytes(needed)}, but the disk of {folder} has "
            f"{human_bytes(free)} free. Free some space (`robodata gc` may), {remedy}; "
            "finished work is kept."
        )


def same_disk(path: Path, other: Path) -> bool:
    return path.stat().st_dev == other.stat().st_dev
