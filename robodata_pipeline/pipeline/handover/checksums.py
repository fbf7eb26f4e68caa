"""Writes and parses SHA256SUMS, which lists the files of a dataset that is handed over."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from robodata_pipeline.format.manifest import Manifest

SUMS, CARD = "SHA256SUMS", "README.md"

_TITLE = "# Checksums by robodata of "  # `sha256sum -c` skips a comment
# The card is there to be edited. Git, the Hub's client and file browsers leave hidden files.
_UNCHECKED = re.compile(rf"{SUMS}|{CARD}|LICEN[CS]E[^/]*|(.*/)?\..*")


class Checksums(NamedTuple):
    """The SHA-256 of each of a dataset's files, by name, with the dataset's name and version."""

    subject: str
    sha256: Mapping[str, str]

    @classmethod
    def from_bytes(cls, content: bytes) -> "Checksums | None":
        """Parses a SHA256SUMS file, or returns None if robodata did not write it."""
        title, *lines = re.split(r" *[\r\n]", content.decode("utf-8-sig", "replace"))
        sha256 = {line[66:]: line[:64] for line in lines if line[66:]}
        return cls(title.removeprefix(_TITLE), sha256) if title.startswith(_TITLE) else None

    def to_bytes(self) -> bytes:
        lines = (f"{self.sha256[name]}  {name}\n" for name in sorted(self.sha256))
        return "".join([f"{_TITLE}{self.subject}\n", *lines]).encode()


def subject_of(manifest: Manifest) -> str:
    """Returns the text "NAME, version VERSION" for a dataset, as used in commits and messages."""
    return f"{manifest.name}, version {manifest.version}"


def strays(found: Iterable[str], listed: Iterable[str]) -> list[str]:
    """Lists the files in a dataset that its checksums leave out, but a trainer might read."""
    return sorted(name for name in {*found} - {*listed} if not _UNCHECKED.fullmatch(name))
