"""Which cameras a dataset gets, and in what order."""

import re
from collections.abc import Sequence

from robodata_pipeline import limits
from robodata_pipeline.errors import RobodataError, did_you_mean

_ON_THE_ARM = re.compile("wrist|hand", re.IGNORECASE)


def default_order(keys: Sequence[str]) -> list[str]:
    """The first camera that is off the arm, the first that is on it, then the rest."""
    if len(keys) > limits.CAMERAS:
        raise RobodataError(
            f"it has {len(keys)} cameras. Choose up to {limits.CAMERAS} with `cameras`."
        )
    off = [key for key in keys if not _ON_THE_ARM.search(key)]
    on = [key for key in keys if _ON_THE_ARM.search(key)]
    return list(dict.fromkeys([*off[:1], *on[:1], *keys]))


def check_known(chosen: Sequence[str], available: Sequence[str]) -> None:
    for key in chosen:
        if key not in available:
            raise RobodataError(
                f"`cameras` names '{key}', which the source lacks.{did_you_mean(key, available)} "
                f"Its cameras are: {', '.join(available) or 'none'}."
            )
