"""Reads recordings of any kind through the user's own function."""

from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator

from robodata_pipeline.sources.base import ScanRequest, SourceFormat

if TYPE_CHECKING:
    from robodata_pipeline.sources.description import Description


def _inside(pattern: str) -> str:
    path = PurePosixPath(pattern.strip())
    if not pattern.strip() or path.is_absolute() or ".." in path.parts:
        raise ValueError('it should be a pattern inside the dataset\'s folder, like "*.npz"')
    if any("**" in part and part != "**" for part in path.parts):
        raise ValueError('** stands for whole folders, as in "**/*.npz"')
    return str(path)


class UserFormat(SourceFormat):
    recordings: Annotated[str, AfterValidator(_inside)] | None = None

    def scan(self, request: ScanRequest) -> "Description":
        from robodata_pipeline.sources.user.source import UserDescription

        return UserDescription(request, self.recordings or "*")
