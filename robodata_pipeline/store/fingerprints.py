"""The content hashes of a source's files, taken again only when a file may have changed."""

import hashlib
import os
import stat
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from robodata_pipeline.errors import RobodataError
from robodata_pipeline.progress import Progress

# Size, mtime, ctime and inode. An edit that restores the mtime still moves the ctime.
Signature = tuple[int, ...]

# File times are coarse, so a file this young could change again and keep its signature.
SETTLED_AFTER_NS = 2 * 10**9


class Fingerprint(NamedTuple):
    signature: Signature
    digest: str

    @property
    def size(self) -> int:
        return self.signature[0]


def signature_of(root: Path, file: str) -> Signature | None:
    """None where there is no regular file. Links are followed."""
    try:
        status = os.stat(f"{root}/{file}")
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def ensure_unchanged(root: Path, signatures: Mapping[str, Signature | None]) -> None:
    for file, signature in signatures.items():
        if signature_of(root, file) != signature:
            raise RobodataError(
                f"{file} changed while it was being read. Run again when the source is at rest."
            )


def fingerprint_files(
    root: Path, files: Iterable[str], known: dict[str, Any], threads: int, progress: Progress
) -> dict[str, Fingerprint]:
    """The fingerprints of those `files` that exist. `known` is the memory between runs."""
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
    if not unknown:
        return found

    total = sum(signature[0] for signature in unknown.values())
    with progress.task("Hashing files", total, "B") as advance, ThreadPoolExecutor(threads) as pool:
        digests = pool.map(_hash_file, (f"{root}/{file}" for file in unknown))
        try:
            for (file, signature), digest in zip(unknown.items(), digests, strict=True):
                ensure_unchanged(root, {file: signature})
                found[file] = Fingerprint(signature, digest)
                if now - signature[2] > SETTLED_AFTER_NS:
                    known[file] = [list(signature), digest]
                advance(signature[0])
        finally:
            pool.shutdown(cancel_futures=True)
    return found


def _hash_file(path: str) -> str:
    with open(path, "rb", buffering=0) as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
