"""Hashes a source's files, and does so again only when a file may have changed."""

import math
import os
import stat
import time
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.core.workers import Workers

# Size, mtime, ctime and inode. An edit that restores the mtime still moves the ctime.
Signature = tuple[int, ...]

# File times are coarse, so a file this young could change again and keep its signature.
SETTLED_AFTER_NS = 2 * 10**9
UNSETTLED = "unsettled "  # starts the key of a result that must not be cached

_BYTES_PER_JOB = 128 << 20
_BYTES_PER_OPEN = 16 << 10  # opening a file takes as long as hashing this much


class Fingerprint(NamedTuple):
    """The hash of a file's content, and the size and times that the file had when hashed."""

    signature: Signature
    digest: str

    @property
    def size(self) -> int:
        return self.signature[0]


def signature_of(root: Path, file: str) -> Signature | None:
    """Returns a file's size, times and inode, or None if it is no regular file. Follows links."""
    try:
        status = os.stat(f"{root}/{file}")
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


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
    known: dict[str, Any],
    workers: Workers,
    progress: Progress,
    most_bytes: float = math.inf,
) -> dict[str, Fingerprint]:
    """Returns the content hash of each of `files` that exists, reading only new or changed ones.

    `known` holds the hashes from earlier builds. If hashing would read more than `most_bytes`,
    nothing is read, and the new or changed files get a placeholder that makes them count as
    changed.
    """
    now = time.time_ns()
    found: dict[str, Fingerprint] = {}
    unknown: dict[str, Signature] = {}
    for file in files:
        signature = signature_of(root, file)
        if signature is None:
            known.pop(file, None)
        elif file in known and tuple(known[file][0]) == signature:
            found[file] = Fingerprint(signature, known[file][1])
        else:
            unknown[file] = signature
    weights = {file: signature[0] + _BYTES_PER_OPEN for file, signature in unknown.items()}
    if not unknown or sum(weights.values()) > most_bytes:
        return found | {file: Fingerprint(unknown[file], f"unread {file}") for file in unknown}

    workers = workers if sum(weights.values()) > _BYTES_PER_JOB else Workers(1)
    jobs = workers.batches(list(unknown), _BYTES_PER_JOB, weights.__getitem__)
    meter = progress.meter("Hashing files", "B", lambda job: sum(unknown[file][0] for file in job))
    for batch, digests in workers.run(partial(_hash_files, root), jobs, meter):
        for file, digest in zip(batch, digests, strict=True):
            signature = unknown[file]
            ensure_unchanged(root, {file: signature})
            found[file] = Fingerprint(signature, digest)
            if are_settled([signature], now):
                known[file] = [list(signature), digest]
    return found


def _hash_files(root: Path, files: list[str]) -> list[str]:
    # `hashlib.file_digest` would clear a new buffer for each of many small files.
    digests, buffer = [], memoryview(bytearray(1 << 18))
    for name in files:
        digest = xxhash.xxh3_128()
        with open(f"{root}/{name}", "rb", buffering=0) as file:
            while size := file.readinto(buffer):
                digest.update(buffer[:size])
        digests.append(digest.hexdigest())
    return digests
