"""Lists and fetches the files of a source in S3 or Google Cloud Storage."""

import hashlib
import posixpath
import re
from collections.abc import Generator
from pathlib import Path

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.sources.remote.base import Remote, RemoteFile, is_namesake
from robodata_pipeline.storage.bucket import BucketFolder
from robodata_pipeline.storage.folder import Span
from robodata_pipeline.storage.opening import STORES
from robodata_pipeline.storage.retrying import PassingFailure

_BYTES_PER_REQUEST = 8 << 20


class Bucket(Remote):
    """A source whose files lie under a prefix in a bucket."""

    # An ETag that looks like an MD5 is none where KMS encrypts the object, or on some servers.
    has_certain_hashes = False

    def files(self, commit: str | None) -> dict[str, RemoteFile]:
        path = self.url.path
        found = self._at(path).objects()
        if found.keys() == {path}:
            namesakes = self._at(posixpath.splitext(path)[0] + ".json").objects()
            found |= {key: namesakes[key] for key in namesakes if is_namesake(key, path)}
        # Some tools mark a folder with an empty object of its name.
        folders = {posixpath.dirname(key) for key in found}
        return {
            key: RemoteFile(size, etag)
            for key, (size, etag) in found.items()
            if size or key not in folders
        }

    def read(
        self, commit: str | None, name: str, file: RemoteFile, start: int, stop: int
    ) -> Generator[bytes, None, None]:
        place = self._at(name)
        folder, base = place.parent, place.name
        size = min(_BYTES_PER_REQUEST, stop - start)
        try:
            content = next(folder.read_spans([Span(base, start, size)]))
            # Asked after each piece, so that no piece of another object is ever kept.
            is_same = folder.has_tag(base, file.tag)
        except FileNotFoundError:
            is_same = False
        if not is_same:
            raise RobodataError(
                f"{place} changed while it was being fetched. Run again when it is at rest."
            )
        if len(content) < size:
            raise PassingFailure(f"{place} is shorter than listed", "Run again later.")
        yield content

    def listed_digest(self, file: RemoteFile) -> str | None:
        """Returns an object's tag if it looks like an MD5, as after an upload in one piece."""
        return file.tag if re.fullmatch("[0-9a-f]{32}", file.tag) else None

    def digest_of(self, path: Path, file: RemoteFile) -> str:
        with open(path, "rb") as content:
            digest = hashlib.md5(usedforsecurity=False)
            return hashlib.file_digest(content, lambda: digest).hexdigest()

    def blob_of(self, name: str, file: RemoteFile) -> str:
        """Names an object's local copy by its name and tag, since an ETag alone is not unique."""
        return key_of(name, file)

    def _at(self, path: str) -> BucketFolder:
        return BucketFolder(STORES[self.url.scheme], path)
