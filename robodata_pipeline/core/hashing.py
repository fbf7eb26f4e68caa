"""Hashes values into short keys."""

import hashlib
import json
from collections.abc import Iterator

KEY_LENGTH = 32


def key_of(*parts: object) -> str:
    """Hashes values that JSON can hold into a key, which is the same on every machine."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:KEY_LENGTH]


def key_of_many(*parts: object) -> str:
    """Hashes values into the key that `key_of` gives, but takes iterators in place of long lists.

    Neither those lists nor their JSON text are ever whole in memory.
    """
    digest = hashlib.sha256()

    def add(items: Iterator[object]) -> None:
        digest.update(b"[")
        for position, item in enumerate(items):
            if position:
                digest.update(b", ")
            if isinstance(item, Iterator):
                add(item)
            else:
                digest.update(json.dumps(item).encode())
        digest.update(b"]")

    add(iter(parts))
    return digest.hexdigest()[:KEY_LENGTH]


def seeded_fraction(seed: object, purpose: str, name: str) -> float:
    """Returns a number in [0, 1) that looks random and depends on the arguments alone."""
    return int(key_of(seed, purpose, name)[:13], 16) / 16**13
