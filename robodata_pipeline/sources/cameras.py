"""Which cameras a dataset gets, and in what order."""

from collections.abc import Sequence

from robodata_pipeline import limits
from robodata_pipeline.episode import Camera
from robodata_pipeline.errors import RobodataError, did_you_mean
from robodata_pipeline.sources.keys import in_full


def default_order(keys: Sequence[str]) -> list[str]:
    """The first camera that is off the arm, the first that is on it, then the rest."""
    if len(keys) > limits.CAMERAS:
        raise RobodataError(
            f"it has {len(keys)} cameras. Choose up to {limits.CAMERAS} with `cameras`."
        )
    off = [key for key in keys if not Camera(key).is_on_arm]
    on = [key for key in keys if Camera(key).is_on_arm]
    return list(dict.fromkeys([*off[:1], *on[:1], *keys]))


def check_known(chosen: Sequence[str], available: Sequence[str]) -> None:
    for key in chosen:
        if key not in available:
            raise RobodataError(
                f"`cameras` names '{key}', which the source lacks.{did_you_mean(key, available)} "
                f"Its cameras are: {', '.join(available) or 'none'}."
            )


def choose_cameras(
    chosen: Sequence[str] | None, available: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Among cameras that all have pictures: those to pack, in order, and warnings."""
    if chosen is not None:
        keys = [in_full(key, available) for key in chosen]
        check_known(keys, available)
        return keys, []
    # Depth is often stored as an ordinary image, with only its name to show for it.
    depth = [key for key in available if "depth" in key.lower()]
    colour = [key for key in available if key not in depth]
    return default_order(colour), [depth_warning(key) for key in depth]


def depth_warning(key: str) -> str:
    return f"camera '{key}' holds depth, not colour, so it is left out"


def absent_warning(key: str) -> str:
    return f"camera '{key}' is declared but has no files, so it is left out"


def no_files_error(keys: Sequence[str]) -> RobodataError:
    return RobodataError(
        f"no camera has any file ({', '.join(keys)}). "
        "Fetch them, or set `cameras: []` (or --cameras '') to pack without images."
    )
