"""Parses the address of a source on the Hugging Face Hub or in a bucket."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.storage.opening import STORES, open_folder

MIRRORS = "mirrors"  # in the cache
BUDGETED = "-budgeted"  # ends the name of a folder there whose large files come and go

REPOSITORY = r"\w[\w.-]{0,95}/\w[\w.-]{0,95}"
# The Hub's own branches are the only revisions whose slashes need no escaping.
_REVISION = r"refs/(?:pr|convert)/[\w.-]+|[^/@?\s]+"
_ON_THE_HUB = re.compile(rf"hf://datasets/((?a:{REPOSITORY}))(?:@({_REVISION}))?((?:/[^/?]+)*)/?")
_NEARLY_ON_THE_HUB = re.compile(
    rf"(?:hf://|https?://(?:huggingface|hf)\.co/)(?:datasets/)?({REPOSITORY})"
)


@dataclass(frozen=True)
class SourceUrl:
    text: str
    repository: str | None  # "owner/name" on the Hub; None for a bucket
    revision: str
    path: str  # "name/folder" on the Hub, "bucket/prefix" in a bucket
    has_budget: bool = False  # whether its entry has a `download_budget`

    def __str__(self) -> str:
        return self.text

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def scheme(self) -> str:
        return self.text.partition("://")[0]

    @property
    def is_pinned(self) -> bool:
        return bool(re.fullmatch("[0-9a-f]{40}", self.revision))

    def mirror_in(self, cache: Path) -> Path:
        """Returns the cache folder for a remote dataset's downloads, shared by its revisions."""
        if self.has_budget:  # apart from the downloads that others count on to stay
            return cache / MIRRORS / (key_of(self.text)[:16] + BUDGETED)
        return cache / MIRRORS / key_of(self.repository, self.repository or self.path)[:16]


def parse_url(text: object) -> SourceUrl | None:
    """Parses a source's URL, or returns None for any other value.

    An error never quotes `text`, which may hold a secret.
    """
    if not isinstance(text, str) or "://" not in text:
        return None
    scheme, _, rest = text.strip().partition("://")
    text = f"{scheme.lower()}://{rest}".rstrip("/")
    if re.search(r"/\.\.?(/|$)|\0", text):
        raise RobodataError("a URL cannot have `.` or `..` for a folder.")
    if scheme.lower() in STORES:
        return SourceUrl(text, None, "", str(open_folder(text)).partition("://")[2])
    if match := _ON_THE_HUB.fullmatch(text):
        repository, revision, inside = match.groups()
        path = repository.partition("/")[2] + inside
        return SourceUrl(text, repository, unquote(revision or "main"), path)
    near = _NEARLY_ON_THE_HUB.match(text)
    raise RobodataError(
        "a source's URL must look like hf://datasets/owner/name, with @revision if you want one, "
        "or s3://bucket/prefix, or gs://bucket/prefix."
        + (f" Did you mean hf://datasets/{near[1]}?" if near else "")
    )
