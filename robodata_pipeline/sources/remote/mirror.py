"""Keeps the local copy of a remote source.

    blobs/<key>                    a file's content; empty until it is fetched
    snapshots/<key>/listing.json   the files of one commit, or of one state of a prefix
    snapshots/<key>/checked        there once the blobs that it found have been checked
    snapshots/<key>/files/         a link to a blob for each of them
    refs/<key>                     the snapshot that a URL last led to
    url.json                       the URL, for workers that read from the server (budget.py)

A snapshot has every file from the start, so a reader finds the layout that it would find locally.
Snapshots share their blobs and a fetched blob never changes, so a new commit disturbs no build.
"""

import json
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict
from itertools import chain
from pathlib import Path

from robodata_pipeline.config.urls import MIRRORS, SourceUrl
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.sources.remote.base import Remote, RemoteFile, RemoteListing
from robodata_pipeline.sources.remote.bucket import Bucket
from robodata_pipeline.sources.remote.download import UNFINISHED, Download, downloading
from robodata_pipeline.sources.remote.hub import Hub, is_masked
from robodata_pipeline.storage.folder import Stored
from robodata_pipeline.storage.local import LocalFolder
from robodata_pipeline.storage.locking import is_locked

_LISTING, _CHECKED = "listing.json", "checked"
URL_FILE, EXCERPTS = "url.json", ".excerpts"


class Mirror:
    """The folder in the cache that holds the downloaded files of one remote dataset."""

    def __init__(self, url: SourceUrl, folder: Path) -> None:
        self.url, self.folder = url, folder
        self.remote: Remote = Hub(url) if url.repository else Bucket(url)
        self._ref = f"refs/{key_of(str(url))[:16]}"

    def state(self) -> str:
        """Returns a fingerprint of a remote dataset's current commit, or else of its file list."""
        if self.remote.is_offline:
            return self._last_snapshot() or ""
        commit = self.remote.commit()
        return self._key(RemoteListing(commit, {} if commit else self.remote.files(None)))

    def snapshot(self) -> "Snapshot":
        """Recreates a remote dataset's file tree locally, leaving unfetched files empty."""
        listing = self.listing()
        snapshot = Snapshot(self, key := self._key(listing), listing)
        snapshot.link()
        if not (checked := self.folder / "snapshots" / key / _CHECKED).exists():
            snapshot.empty_damaged_blobs()
            checked.touch()
        LocalFolder(self.folder).write(f"snapshots/{key}/{_LISTING}", json.dumps(listing).encode())
        LocalFolder(self.folder).write(self._ref, key.encode())
        if self.url.has_budget:
            LocalFolder(self.folder).write(URL_FILE, json.dumps(asdict(self.url)).encode())
        return snapshot

    def saved_snapshot(self, key: str) -> "Snapshot":
        """Opens the local file tree of a remote dataset that was made earlier, with no request."""
        if not (listing := self._saved(key)):
            raise RobodataError(f"{self.url} has changed since it was listed. Run again.")
        return Snapshot(self, key, listing)

    def in_use(self) -> set[str]:
        """Lists the download cache's paths that belong to a remote dataset as it was last seen."""
        key = self._last_snapshot()
        if not key or not (listing := self._saved(key)):
            return set()
        blobs = [self.remote.blob_of(name, file) for name, file in listing.files.items()]
        return {
            self._ref,
            *(f"snapshots/{key}/{name}" for name in (_LISTING, _CHECKED)),
            *(f"snapshots/{key}/files/{name}" for name in listing.files),
            *(f"blobs/{blob}{ending}" for blob in blobs for ending in ("", UNFINISHED, EXCERPTS)),
        }

    def _key(self, listing: RemoteListing) -> str:
        return key_of(self.url.path, listing.commit or sorted(listing.files.items()))[:16]

    def listing(self) -> RemoteListing:
        """Lists a remote dataset's current files, reusing the list saved for the same commit."""
        if self.remote.is_offline and (last := self._saved(self._last_snapshot())):
            return last
        commit = self.remote.commit()
        if commit and (saved := self._saved(self._key(RemoteListing(commit, {})))):
            return saved
        files = self.remote.files(commit)
        if not files:
            raise RobodataError(f"there is nothing at {self.url}. Check the URL.")
        for name in files:
            if {"", ".", ".."} & set(name.split("/")) or "\0" in name:
                raise RobodataError(f"{self.url} has {name!r}, which no file can be called.")
        return RemoteListing(commit, files)

    def _last_snapshot(self) -> str | None:
        with suppress(FileNotFoundError):
            return (self.folder / self._ref).read_text()
        return None

    def _saved(self, key: str | None) -> RemoteListing | None:
        """Reads a remote dataset's saved list of files, or gives None if missing or unusable."""
        with suppress(FileNotFoundError, ValueError):
            commit, files = json.loads((self.folder / f"snapshots/{key}/{_LISTING}").read_bytes())
            files = {name: RemoteFile(*file) for name, file in files.items()}
            return None if any(map(is_masked, files.values())) else RemoteListing(commit, files)
        return None


class Snapshot:
    """A local folder that mirrors one revision of a remote dataset, fetching files on demand."""

    def __init__(self, mirror: Mirror, key: str, listing: RemoteListing) -> None:
        self.remote, self.blobs = mirror.remote, mirror.folder / "blobs"
        self.commit, self.files = listing
        self.tree = mirror.folder / "snapshots" / key / "files"  # where the names start
        self._blob_of = {name: self.remote.blob_of(name, f) for name, f in self.files.items()}

    def blob(self, name: str) -> Path:
        """Returns where a remote file's content is kept in the download cache."""
        return self.blobs / self._blob_of[name]

    def link(self) -> None:
        """Links each remote file's local path to its cached copy, which is empty until fetched.

        It needs no lock, and can be killed at any point.
        """
        self.blobs.mkdir(parents=True, exist_ok=True)
        for folder in {name.rpartition("/")[0] for name in self.files}:
            (self.tree / folder).mkdir(parents=True, exist_ok=True)
        for name, blob in self._blob_of.items():
            # Relative, so that the cache can move.
            link, target = f"{self.tree}/{name}", "../" * (name.count("/") + 3) + f"blobs/{blob}"
            with suppress(OSError):  # there is no link yet, or a copied cache has a file for it
                if os.readlink(link) != target:  # it is of a listing that did not check out
                    os.unlink(link)
            if not os.path.exists(link):
                open(f"{self.blobs}/{blob}", "ab").close()
                with suppress(FileExistsError):
                    os.symlink(target, link)

    def empty_damaged_blobs(self) -> None:
        """Empties the small cached downloads whose hash is wrong, so that they are fetched again.

        Large files need no such check, since their hashes were always verified on download.
        """
        if not self.remote.has_certain_hashes:
            return
        small = {name for name, file in self.files.items() if not file.sha256}
        for name in small.difference(self.lacking(small)):
            blob, file = self.blob(name), self.files[name]
            if self.remote.digest_of(blob, file) != self.remote.listed_digest(file):
                os.truncate(blob, 0)

    def lacking(self, names: Iterable[str]) -> list[str]:
        """Returns those of these files that the remote dataset has and that are not downloaded."""
        return [
            name
            for name in dict.fromkeys(names)
            if name in self.files
            and os.path.getsize(f"{self.blobs}/{self._blob_of[name]}") != self.files[name].size
        ]

    def fetch(self, names: Iterable[str], progress: Progress) -> None:
        """Downloads these files of a remote dataset into its cache, whose lock the caller holds."""
        with self.fetching(names, progress):
            pass

    def fetching(self, names: Iterable[str], progress: Progress) -> AbstractContextManager[None]:
        """Downloads those of these remote files that are lacking, while a `with` body runs."""
        by_blob = {self.blob(name): name for name in self.lacking(names)}
        wanted = [Download(name, self.files[name], blob) for blob, name in by_blob.items()]
        return downloading(self.remote, self.commit, wanted, progress) if wanted else nullcontext()


def unused_files(cache: Path, urls: Iterable[SourceUrl]) -> dict[str, Stored]:
    """Finds the downloaded files that none of `urls` needs any more, by their paths in `cache`.

    A dataset that is being downloaded is left alone.
    """
    unused, urls = {}, set(urls)
    for folder in cache.glob(f"{MIRRORS}/*/"):
        if is_locked(folder):
            continue
        mirrors = [Mirror(url, folder) for url in urls if url.mirror_in(cache) == folder]
        in_use = set[str]().union(*(mirror.in_use() for mirror in mirrors))
        for inner, _, names in chain.from_iterable(map(os.walk, folder.glob("*/"))):
            for path in (Path(inner, name) for name in names):
                if str(path.relative_to(folder)) not in in_use:
                    status = path.lstat()
                    unused[str(path.relative_to(cache))] = Stored(status.st_size, status.st_mtime)
    return unused
