"""Hashes a source's files, and does so again only when a file may have changed."""

import math
import os
import stat
import struct
import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import xxhash

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.storage.lazy_path import LazyPath

# Size, mtime, ctime and inode. An edit that restores the mtime still moves the ctime.
Signature = tuple[int, ...]

# File times are coarse, so a file this young could change again and keep its signature.
SETTLED_AFTER_NS = 2 * 10**9
UNSETTLED = "unsettled "  # starts the key of a result that must not be cached

_PACKED = struct.Struct("<4Q16s")  # a signature, and the hash of the content
_BYTES_PER_JOB = 128 << 20
_BYTES_PER_OPEN = 16 << 10  # opening a file takes as long as hashing this much


class Fingerprint(NamedTuple):
    """The hash of a file's content, and the size and times that the file had when hashed."""

    signature: Signature
    digest: str

    @property
    def size(self) -> int:
        return self.signature[0]


class Fingerprints(Mapping[str, Fingerprint]):
    """The hashes, sizes and times of a source's files, by path, packed into 48 bytes a file."""

    def __init__(self, packed: Mapping[str, bytes]) -> None:
        self._files, self._packed = sorted(packed), bytearray()
        for file in self._files:
            self._packed += packed[file]

    def __len__(self) -> int:
        return len(self._files)

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __getitem__(self, file: str) -> Fingerprint:
        at = bisect_left(self._files, file)
        if self._files[at : at + 1] != [file]:
            raise KeyError(file)
        values = _PACKED.unpack_from(self._packed, at * _PACKED.size)
        return Fingerprint(values[:-1], values[-1].hex())

    def of(self, files: Iterable[str]) -> "Fingerprints":
        """Returns the hashes, sizes and times of only some of the files."""
        found = ((file, self[file]) for file in files)
        return Fingerprints(
            {file: _PACKED.pack(*own.signature, bytes.fromhex(own.digest)) for file, own in found}
        )

    def signatures(self, files: Iterable[str]) -> dict[str, Signature]:
        return {file: self[file].signature for file in files}


def unread_fingerprint(file: str, signature: Signature) -> bytes:
    """Returns a file's size and times as bytes, with a hash of its name in place of its content."""
    return _PACKED.pack(*signature, xxhash.xxh3_128_digest(os.fsencode(file)))


def signature_of(root: Path, file: str) -> Signature | None:
    """Returns a file's size, times and inode, or None if it is no regular file. Follows links."""
    if listed := _as_listed(root, file):
        return listed.signature
    try:
        status = os.stat(f"{root}/{file}")
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    # Anyone can set an mtime, even to one before 1970 or beyond 64 bits. Some network disks report
    # it as the ctime too.
    return status.st_size, status.st_mtime_ns % 2**64, max(status.st_ctime_ns, 0), status.st_ino


def _as_listed(root: Path, file: str) -> Fingerprint | None:
    """Returns the server's size and hash of a remote file that is on the disk only at times."""
    if isinstance(root, LazyPath) and (listed := (root / file).listed()):
        size, digest = listed
        return Fingerprint((size, int(digest[:15], 16), 0, 0), digest)
    return None


def are_settled(signatures: Iterable[Signature | None], now: int) -> bool:
    """Tells whether none of some files has changed in the last 2 seconds.

    A younger file could change again and keep its timestamps. `now` is the time in nanoseconds
    from before the files' sizes and times, `signatures`, were read.
    """
    return not any(found and now - found[2] <= SETTLED_AFTER_NS for found in signatures)


def mark_if_unsettled(key: str, signatures: Iterable[Signature | None], now: int) -> str:
    """Returns a cache key, with a do-not-cache prefix if its files changed in the last 2 s."""
    return key if are_settled(signatures, now) else UNSETTLED + key


def ensure_unchanged(root: Path, signatures: Mapping[str, Signature | None]) -> None:
    """Raises if a source file's size or times have changed since they were noted."""
    for file, signature in signatures.items():
        # Without the inode, which a cluster's machines may number differently.
        if (signature_of(root, file) or ())[:3] != (signature or ())[:3]:
            raise RobodataError(
                f"{file} changed while it was being read. Run again when the source is at rest."
            )


def fingerprint_files(
    root: Path,
    files: Iterable[str],
    known: dict[str, bytes],
    workers: Workers,
    progress: Progress,
    most_bytes: float = math.inf,
) -> Fingerprints:
    """Returns the content hash of each of `files` that exists, reading only new or changed ones.

    `known` holds the hashes from earlier builds. If hashing would read more than `most_bytes`,
    nothing is read, and the new or changed files get a placeholder that makes them count as
    changed.
    """
    now = time.time_ns()
    found: dict[str, bytes] = {}
    unknown: dict[str, Signature] = {}
    for file in files:
        signature = signature_of(root, file)
        if signature is None:
            known.pop(file, None)
        elif listed := _as_listed(root, file):
            found[file] = _PACKED.pack(*signature, xxhash.xxh3_128_digest(listed.digest.encode()))
        elif file in known and _PACKED.unpack(known[file])[:-1] == signature:
            found[file] = known[file]
        else:
            unknown[file] = signature
    weights = {file: signature[0] + _BYTES_PER_OPEN for file, signature in unknown.items()}
    if not unknown or sum(weights.values()) > most_bytes:
        found |= {file: unread_fingerprint(file, unknown[file]) for file in unknown}
        return Fingerprints(found)

    workers = workers if sum(weights.values()) > _BYTES_PER_JOB else Workers(1)
    jobs = workers.batches(list(unknown), _BYTES_PER_JOB, weights.__getitem__)
    meter = progress.meter("Hashing files", "B", lambda job: sum(unknown[file][0] for file in job))
    for batch, digests in workers.run(partial(_hash_files, root), jobs, meter):
        for file, digest in zip(batch, digests, strict=True):
            signature = unknown[file]
            ensure_unchanged(root, {file: signature})
            found[file] = _PACKED.pack(*signature, digest)
            if are_settled([signature], now):
                known[file] = found[file]
    return Fingerprints(found)


def _hash_files(root: Path, files: list[str]) -> list[bytes]:
    # `hashlib.file_digest` would clear a new buffer for each of many small files.
    digests, buffer = [], memoryview(bytearray(1 << 18))
    for name in files:
        digest = xxhash.xxh3_128()
        with open(f"{root}/{name}", "rb", buffering=0) as file:
            while size := file.readinto(buffer):
                digest.update(buffer[:size])
        digests.append(digest.digest())
    return digests
