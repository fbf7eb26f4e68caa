"""From what a user typed to a folder."""

import os
from pathlib import Path

from robodata_pipeline.folders.folder import Folder
from robodata_pipeline.folders.local import LocalFolder

Location = str | os.PathLike[str] | Folder


def open_folder(location: Location) -> Folder:
    if isinstance(location, Folder):
        return location
    return LocalFolder(Path(os.path.abspath(os.path.expanduser(location))))


def locate(location: Location, usual_name: str) -> tuple[Folder, str]:
    """The folder and name of a JSON file, given the file or the folder that holds it."""
    folder = open_folder(location)
    return (folder.parent, folder.name) if folder.name.endswith(".json") else (folder, usual_name)
