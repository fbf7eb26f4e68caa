"""Reads the files of a Zarr store, in a folder or in a zip."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from robodata_pipeline.core.damage import why_unreadable
from robodata_pipeline.core.errors import BadEpisode, RobodataError, some_of
from robodata_pipeline.sources.replay_buffer.layout import DATA, ENDS, METADATA, VIDEOS, marker_keys
from robodata_pipeline.storage.fingerprints import signature_of


@dataclass(frozen=True)
class Store:
    """Reads the files of a Zarr store, in a folder or a zip, by names like "data/action/0.0"."""

    zip: str | None  # relative to the source's root
    prefix: str  # of its names, in the zip or under the root

    @classmethod
    def at(cls, root: Path, path: Path) -> "Store":
        """Opens the Zarr store in a folder or a zip. Refuses a zip that holds none, or several."""
        if path.is_dir():
            return cls(None, "" if path == root else f"{path.name}/")
        names = _open_zip(root, path.name).namelist()
        folders = (name.rpartition("/") for name in names)
        arrays = [folder for folder, _, file in folders if file in METADATA]
        prefixes = sorted(_tops(arrays, [ENDS]) or _tops(arrays, marker_keys()))
        if not prefixes:
            raise RobodataError(
                f"{path} holds no {ENDS} or other marker of episodes, so it is no replay buffer. "
                "Unpack it first."
            )
        if len(prefixes) > 1 or any(f"/{VIDEOS}/" in f"/{name}" for name in names):
            what = f"several buffers ({some_of(prefixes, 3)})" if prefixes[1:] else "videos"
            raise RobodataError(f"{path} holds {what}. Unpack it, and give the dataset's folder.")
        return cls(path.name, prefixes[0])

    def file_of(self, name: str) -> str:
        """Returns the file on disk that holds a Zarr store's file: the zip, or that file itself."""
        return self.zip or self.prefix + name

    def names(self, root: Path, folder: str) -> Iterator[str]:
        """Yields the names of the files under a folder of a Zarr store, at any depth."""
        start = f"{self.prefix}{folder}/"
        if self.zip:
            found = (
                name for name in _open_zip(root, self.zip).namelist() if name.startswith(start)
            )
        else:
            walked = os.walk(root / start, followlinks=True)
            skip = len(str(root)) + 1
            found = (f"{inner}/{name}"[skip:] for inner, _, names in walked for name in names)
        return (name.removeprefix(self.prefix) for name in found)

    def node_keys(self, root: Path) -> list[str]:
        """Lists a Zarr store's folders that have an array's metadata or, in Zarr 3, a group's."""
        if self.zip:
            names = _open_zip(root, self.zip).namelist()
            inside = (name for name in names if name.startswith(self.prefix))
            found = (name.removeprefix(self.prefix).rpartition("/") for name in inside)
            return sorted({folder for folder, _, file in found if folder and file in METADATA})
        top, keys = root / self.prefix, []
        for folder, inner, files in os.walk(top, followlinks=True):
            if folder == str(top):
                continue
            if not set(METADATA).isdisjoint(files):
                keys.append(str(Path(folder).relative_to(top)))
            if folder != str(top / DATA):  # below an array lie only its chunks
                inner[:] = [] if METADATA[0] in files else set(inner) - {"c"}
        return sorted(keys)

    def read(self, root: Path, name: str) -> bytes | None:
        """Returns the content of one file in a Zarr store, or None if there is no such file."""
        try:
            if self.zip:
                return _open_zip(root, self.zip).read(self.prefix + name)
            return (root / self.file_of(name)).read_bytes()
        except (KeyError, FileNotFoundError, NotADirectoryError):
            return None
        except (zipfile.BadZipFile, zlib.error, EOFError):
            raise BadEpisode(f"has a damaged {name}") from None
        except RuntimeError:
            raise RobodataError(
                f"{self.zip} is encrypted, or compressed in an unusual way. Unpack it."
            ) from None


def _tops(arrays: Sequence[str], markers: Sequence[str]) -> set[str]:
    """Finds the top folders of the replay buffers in a zip, by the arrays that mark episodes."""
    tops = set()
    for array in arrays:
        if marker := next((key for key in markers if f"/{array}".endswith(f"/{key}")), None):
            tops.add(array.removesuffix(marker))
    return tops


def _open_zip(root: Path, file: str) -> zipfile.ZipFile:
    # A forked worker must not share its parent's position in the file.
    return _kept_open(root / file, signature_of(root, file), os.getpid())


@lru_cache(1)
def _kept_open(path: Path, *identity: object) -> zipfile.ZipFile:
    """Returns an open zip file, reusing the last one if the arguments are the same.

    Opening a zip with a member for each frame takes seconds.
    """
    try:
        return zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise RobodataError(f"{path} {why_unreadable(path, 'a zip')}. Fetch it again.") from None
