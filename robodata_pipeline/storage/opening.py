"""Turns a path or URL that a user typed into a folder."""

import os
import re
from pathlib import Path

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.storage.bucket import BucketFolder
from robodata_pipeline.storage.folder import Folder
from robodata_pipeline.storage.gcs import Gcs
from robodata_pipeline.storage.local import LocalFolder
from robodata_pipeline.storage.s3 import S3

Location = str | os.PathLike[str] | Folder

STORES = {store.scheme: store for store in (S3(), Gcs())}
_BUCKET_AND_PREFIX = re.compile(r"[\w.-]+(/[^/@?*\[\]\0]+)*/?")


def open_folder(location: Location, relative_to: Path = Path()) -> Folder:
    """Returns the folder that a path, or an s3:// or gs:// URL, names. It need not exist."""
    if isinstance(location, Folder):
        return location
    scheme, is_url, rest = os.fspath(location).strip().partition("://")
    if not is_url:
        return LocalFolder((relative_to / os.path.expanduser(location)).resolve())
    # The message leaves the URL out, in case it holds a secret.
    if scheme.lower() not in STORES or not _BUCKET_AND_PREFIX.fullmatch(rest):
        raise RobodataError(
            "a URL must look like s3://bucket/prefix or gs://bucket/prefix. Credentials and the "
            "endpoint come from the standard settings, such as AWS_PROFILE and AWS_ENDPOINT_URL, "
            "or GOOGLE_APPLICATION_CREDENTIALS."
        )
    return BucketFolder(STORES[scheme.lower()], rest.rstrip("/"))


def locate(location: Location, usual_name: str) -> tuple[Folder, str]:
    """Returns the folder and name of a JSON file, given the file or the folder that holds it."""
    if not isinstance(location, Folder) and os.path.isfile(location):
        above, name = os.path.split(location)  # not resolved: it may be a link into a blob store
        return open_folder(above), name
    folder = open_folder(location)
    return (folder.parent, folder.name) if folder.name.endswith(".json") else (folder, usual_name)
