"""Keeps all that robodata writes out of the sources."""

import os
from collections.abc import Mapping
from pathlib import Path

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.storage.patterns import PathPattern


def check_apart(sources: Mapping[str, Path], *written: Path) -> None:
    """Raises if a path that is to be written lies inside a dataset's source, even through a link.

    `sources` holds each dataset's path or pattern by its name. The paths need not exist yet.
    """
    names = {_identity(Path(os.path.realpath(path))): name for name, path in sources.items()}
    patterns = {name: found for name, path in sources.items() if (found := PathPattern.of(path))}
    for path in written:
        real = Path(os.path.realpath(path))
        for above in (real, *real.parents):
            fitting = (name for name in patterns if patterns[name].texts_in(above) is not None)
            if (name := names.get(_identity(above)) or next(fitting, None)) is not None:
                relation = "lies inside" if real == path else f"leads to {real}, inside"
                raise RobodataError(
                    f"{name}: {path} {relation} the source {sources[name]}, and nothing is ever "
                    "written into a source. Keep datasets.yaml, the output and the cache outside "
                    "it, or give the path of the dataset's own folder."
                )


def _identity(real: Path) -> object:
    """Identifies a path by its inode, since mounts and letter case can give it two spellings."""
    try:
        status = real.stat()
    except OSError:
        return real
    return (status.st_dev, status.st_ino) if status.st_ino else real
