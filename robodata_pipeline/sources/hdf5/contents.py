"""What the episodes of an HDF5 source hold, from a look at some of them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py

from robodata_pipeline.errors import BadEpisode, RobodataError, naming
from robodata_pipeline.sources.hdf5.files import dataset, find, open_hdf5
from robodata_pipeline.sources.hdf5.readers import holds_images

# More than one, so that a key which the first lacks makes that episode bad, not the settings.
EPISODES_LOOKED_AT = 16


@dataclass
class Contents:
    numeric: dict[str, tuple[str, tuple[int, ...]]] = field(default_factory=dict)  # type, shape
    cameras: dict[str, bool] = field(default_factory=dict)  # whether its frames are encoded

    def add(self, group: Any) -> None:
        names: list[str] = []
        group.visit_links(names.append)
        for key in names:
            if key not in self.numeric and key not in self.cameras:
                with suppress(BadEpisode):
                    self._add_key(group, key)

    def _add_key(self, group: Any, key: str) -> None:
        found = find(group, key)
        if not isinstance(found, h5py.Dataset) or not found.shape:
            return
        # Telling encoded images takes a read, so those must pass the checks first.
        if holds_images(
            found if found.ndim == 4 or found.dtype.kind == "f" else dataset(group, key)
        ):
            self.cameras[key] = found.ndim < 4
        elif found.dtype.kind in "fiub":
            self.numeric[key] = found.dtype.name, found.shape[1:]


def look_at(root: Path, groups: Sequence[tuple[str, str]], faults: Sequence[str] = ()) -> Contents:
    """`groups` holds each episode's file and group; `faults`, why others were not listed."""
    contents, faults = Contents(), list(faults)
    for file, path in groups[:: max(len(groups) // EPISODES_LOOKED_AT, 1)]:
        try:
            with naming(file), open_hdf5(root / file) as opened:
                if isinstance(group := find(opened, path), h5py.Group):
                    contents.add(group)
        except BadEpisode as fault:
            faults.append(str(fault))
    if not contents.numeric:
        cause = faults[0] if faults else "its groups hold no arrays"
        raise RobodataError(f"no episode can be read: {cause}. Check the files and the settings.")
    return contents
