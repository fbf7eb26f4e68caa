"""Hashes values into short keys."""

import hashlib
import json

KEY_LENGTH = 32


def key_of(*parts: object) -> str:
    """Hashes values that JSON can hold into a key, which is the same on every machine."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:KEY_LENGTH]


def seeded_fraction(seed: object, purpose: str, name: str) -> float:
    """Returns a number in [0, 1) that looks random and depends on the arguments alone."""
    return int(key_of(seed, purpose, name)[:13], 16) / 16**13
