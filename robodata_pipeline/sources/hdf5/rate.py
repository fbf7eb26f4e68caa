"""Finds how many steps there are in a second, where an HDF5 file states it."""

import json
from contextlib import suppress
from typing import Any

from robodata_pipeline.core.source import as_fps
from robodata_pipeline.sources.hdf5.files import find

_ATTRIBUTES = {"fps", "frame_rate", "control_freq", "control_frequency"}


def stated_rate(file: Any) -> float | None:
    for group in (file, find(file, "data")):
        attributes = getattr(group, "attrs", {})
        for name in attributes:
            if str(name).lower() in _ATTRIBUTES and (rate := as_fps(attributes[name])):
                return rate
            if name == "env_args":
                with suppress(ValueError, TypeError, KeyError, ZeroDivisionError):
                    return _of_simulator(json.loads(attributes[name]))
    return None


def _of_simulator(arguments: Any) -> float | None:
    if "sim_args" in arguments:  # Isaac Lab acts once in `decimation` steps of the physics
        physics = arguments["sim_args"]
        return as_fps(round(1 / (physics["dt"] * physics["decimation"]), 6))
    return as_fps(arguments["env_kwargs"]["control_freq"])  # robosuite
