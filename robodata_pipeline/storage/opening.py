"""Turns a path or URL that a user typed into a folder."""

import os
import re
from pathlib import Path

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.storage.folder import Folder
from robodata_pipeline.storage.local import LocalFolder
from robodata_pipeline.storage.s3 import S3Folder

Location = str | os.PathLike[str] | Folder

_BUCKET_AND_PREFIX = re.compile(r"[\w.-]+(/[^/@?*\[\]\0]+)*/?")


def open_folder(location: Location, relative_to: Path = Path()) -> Folder:
    """Returns the folder that a path or an s3:// URL names. It need not exist."""
    if isinstance(location, Folder):
        return location
    scheme, is_url, rest = os.fspath(location).strip().partition("://")
    if not is_url:
        return LocalFolder((relative_to / os.path.expanduser(location)).resolve())
    # The message leaves the URL out, in case it holds a secret.
    if scheme.lower() != "s3" or not _BUCKET_AND_PREFIX.fullmatch(rest):
        raise RobodataError(
            "a URL must look like s3://bucket/prefix. Credentials and the endpoint come from the "
            "standard AWS settings, such as AWS_PROFILE and AWS_ENDPOINT_URL."
        )
    return S3Folder(rest.rstrip("/"))


def locate(location: Location, usual_name: str) -> tuple[Folder, str]:
    """Returns the folder and name of a JSON file, given the file or the folder that holds it."""
    if not isinstance(location, Folder) and os.path.isfile(location):
        above, name = os.path.split(location)  # not resolved: it may be a link into a blob store
        return open_folder(above), name
    folder = open_folder(location)
    return (folder.parent, folder.name) if folder.name.endswith(".json") else (folder, usual_name)
