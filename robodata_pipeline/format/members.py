"""Takes a sample's bytes apart, many times faster than `tarfile` would."""

_BLOCK = 512


def split_members(content: bytes) -> tuple[str, dict[str, memoryview]]:
    """The sample's key, and its members by suffix. Raises ValueError if it is no sample."""
    view, at, keys, members = memoryview(content), 0, set(), {}
    while at < len(content):
        key, _, suffix = content[at : at + 100].rstrip(b"\0").decode().partition(".")
        size = int(content[at + 124 : at + 135], 8)
        keys.add(key)
        members[suffix] = view[at + _BLOCK : at + _BLOCK + size]
        at += _BLOCK + size + -size % _BLOCK
    if len(keys) != 1 or at != len(content):
        raise ValueError("its tar headers are damaged")
    return keys.pop(), members
