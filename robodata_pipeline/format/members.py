"""Takes a sample's bytes apart, many times faster than `tarfile` would."""

_BLOCK = 512


def split_members(content: bytes) -> tuple[str, dict[str, memoryview]]:
    """The sample's key, and its members by suffix. Raises ValueError if it is no sample."""
    view, at, end, members = memoryview(content), 0, len(content), {}
    stem = content.index(b".", 0, 100) + 1  # the key starts every member's name
    while at < end:
        size = int(content[at + 124 : at + 135], 8)
        suffix = content[at + stem : content.index(0, at)].decode()
        at += _BLOCK
        members[suffix] = view[at : at + size]
        at += size + -size % _BLOCK
    if at != end:
        raise ValueError("its tar headers are damaged")
    return content[: stem - 1].decode(), members
