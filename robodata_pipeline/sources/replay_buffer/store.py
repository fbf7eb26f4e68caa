"""The files of a Zarr store, in a folder or in a zip."""

import os
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from robodata_pipeline.core.damage import why_unreadable
from robodata_pipeline.core.errors import BadEpisode, RobodataError, some_of
from robodata_pipeline.sources.replay_buffer.layout import DATA, ENDS, METADATA, VIDEOS
from robodata_pipeline.storage.fingerprints import signature_of


@dataclass(frozen=True)
class Store:
    """Its names start at the buffer's top, as "data/action/0.0" does."""

    zip: str | None  # relative to the source's root
    prefix: str  # of its names, in the zip or under the root

    @classmethod
    def at(cls, root: Path, path: Path) -> "Store":
        if path.is_dir():
            return cls(None, "" if path == root else f"{path.name}/")
        names = _open_zip(root, path.name).namelist()
        endings = tuple(f"{ENDS}/{file}" for file in METADATA)
        prefixes = [name.rpartition(ENDS)[0] for name in names if name.endswith(endings)]
        if not prefixes:
            raise RobodataError(
                f"{path} holds no {ENDS}, so it is no replay buffer. Unpack it first."
            )
        if len(prefixes) > 1 or any(f"/{VIDEOS}/" in f"/{name}" for name in names):
            what = f"several buffers ({some_of(prefixes, 3)})" if prefixes[1:] else "videos"
            raise RobodataError(f"{path} holds {what}. Unpack it, and give the dataset's folder.")
        return cls(path.name, prefixes[0])

    def file_of(self, name: str) -> str:
        """The source's file that holds it."""
        return self.zip or self.prefix + name

    def names(self, root: Path, folder: str) -> Iterator[str]:
        """All under `folder`, at any depth."""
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

    def array_keys(self, root: Path) -> list[str]:
        """Of the folders under data/ that have an array's or a group's metadata."""
        if self.zip:
            found = (name.rpartition("/") for name in self.names(root, DATA))
            return sorted({folder for folder, _, file in found if file in METADATA})
        keys = []
        for folder, inner, names in os.walk(root / self.prefix / DATA, followlinks=True):
            if not set(METADATA).isdisjoint(names):
                keys.append(str(Path(folder).relative_to(root / self.prefix)))
            if folder != str(root / self.prefix / DATA):  # below an array lie only its chunks
                inner[:] = [] if METADATA[0] in names else set(inner) - {"c"}
        return sorted(keys)

    def read(self, root: Path, name: str) -> bytes | None:
        """None where there is no such file."""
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


def _open_zip(root: Path, file: str) -> zipfile.ZipFile:
    # A forked worker must not share its parent's position in the file.
    return _kept_open(root / file, signature_of(root, file), os.getpid())


@lru_cache(1)
def _kept_open(path: Path, *identity: object) -> zipfile.ZipFile:
    """With a member for each frame, opening takes seconds."""
    try:
        return zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise RobodataError(f"{path} {why_unreadable(path, 'a zip')}. Fetch it again.") from None
