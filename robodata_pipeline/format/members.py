"""Takes a sample's bytes apart, many times faster than `tarfile` would."""

_BLOCK = 512


def split_members(content: bytes, start: int, end: int) -> tuple[str, dict[str, bytes]]:
    """Splits one WebDataset sample's tar bytes into its key and its files by suffix.

    Raises ValueError if its headers are damaged.
    """
    at, members = start, {}
    stem = content.index(b".", start, start + 100) + 1 - start  # the key starts every member's name
    while at < end:
        size = int(content[at + 124 : at + 135], 8)
        suffix = content[at + stem : content.index(0, at)].decode()
        at += _BLOCK
        # A copy: views count toward full garbage collections, which beside PyTorch take 0.1 s.
        members[suffix] = content[at : at + size]
        at += size + -size % _BLOCK
    if at != end:
        raise ValueError("its tar headers are damaged")
    return content[start : start + stem - 1].decode(), members
