"""Caches the listing of each source of a collection, so that a new one lists no other again."""

import base64
import dataclasses
import io
import pickle
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from robodata_pipeline.config.functions import UserFunction
from robodata_pipeline.config.registries import FORMATS
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.source import SourceIndex
from robodata_pipeline.sources.base import CachedMap
from robodata_pipeline.storage.fingerprints import mark_if_unsettled
from robodata_pipeline.storage.tree_hash import TreeHash

_OUR_RECORDS = "robodata_pipeline.core.", "robodata_pipeline.sources.", "robodata_pipeline.media."
_OTHER_VALUES = {
    "builtins": {"range"},
    "pathlib": {"PosixPath"},
    "numpy": {"dtype", "ndarray", "_frombuffer", "_reconstruct", "scalar"},
}


class ListingJob(NamedTuple):
    """The task of listing one source's episodes, with the inputs that make up its cache key."""

    run: Callable[[], SourceIndex | None]  # must be picklable
    path: Path
    settings: object  # as JSON values
    function: UserFunction | None  # the user's own reader, where that is the format


def with_files_beside(paths: Iterable[Path]) -> list[Path]:
    """Returns sources' paths, each followed by neighbouring paths that its format may read.

    An example is the folder of videos beside a Zarr replay buffer.
    """
    formats = list(FORMATS.values())
    return [
        needed
        for path in paths
        for needed in (path, *(file for format in formats for file in format.beside(path)))
    ]


def cached_listings(jobs: Sequence[ListingJob], cached_map: CachedMap) -> list[SourceIndex | None]:
    """Lists the episodes of several sources in parallel, reusing cached results where possible.

    A result is reused if the source's files and settings are unchanged. A source that cannot be
    listed gives None, and the caller lists it again to get the error.
    """
    now, keys = time.time_ns(), []
    for job in jobs:
        tree = TreeHash(with_files_beside([job.path]))
        key = key_of(_code_hash(), job.settings, tree.digest.hexdigest())
        keys.append(mark_if_unsettled(key, [(0, 0, tree.newest)], now))
    stored = cached_map(_list_as_text, dict(zip(keys, jobs, strict=True)))
    return [_from_text(stored[key], job) for key, job in zip(keys, jobs, strict=True)]


@cache
def _code_hash() -> str:
    """Hashes this package's code, since a cached listing holds objects of its classes."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return xxhash.xxh3_128_hexdigest(b"".join(map(Path.read_bytes, files)))


def _list_as_text(job: ListingJob) -> str | None:
    """Lists a source's episodes, and returns the listing as a text that the cache can hold."""
    with suppress(RobodataError):
        content = io.BytesIO()
        _Pickler(content, pickle.HIGHEST_PROTOCOL).dump(job.run())
        return base64.b64encode(zlib.compress(content.getvalue(), 1)).decode()
    return None


def _from_text(text: str | None, job: ListingJob) -> SourceIndex | None:
    if text is None:
        return None
    unpickler = _Unpickler(io.BytesIO(zlib.decompress(base64.b64decode(text))))
    unpickler.function = job.function
    try:
        source: SourceIndex | None = unpickler.load()
    except pickle.UnpicklingError:
        return None
    return source


class _Pickler(pickle.Pickler):
    """Pickles a source's episode list for the cache, leaving out the user's reader function.

    Only datasets.yaml may name code to run, so the function is put back on loading.
    """

    def persistent_id(self, value: Any) -> str | None:
        return "format" if type(value) is UserFunction else None


class _Unpickler(pickle.Unpickler):
    """Unpickles a source's cached episode list, allowing only classes that hold plain data.

    A cache may be shared, and an ordinary pickle would let whoever can write to it run any code.
    """

    function: UserFunction | None = None

    def persistent_load(self, name: Any) -> UserFunction | None:
        return self.function

    def find_class(self, module: str, name: str) -> Any:
        if name in _OTHER_VALUES.get(module.partition(".")[0], ()):
            return super().find_class(module, name)
        if module.startswith(_OUR_RECORDS) and "." not in name:
            found = super().find_class(module, name)
            is_record = dataclasses.is_dataclass(found) or hasattr(found, "_fields")
            if is_record and isinstance(found, type) and found.__module__ == module:
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is no part of a listing")
