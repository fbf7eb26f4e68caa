"""Lists and fetches a dataset on the Hugging Face Hub, with the Hub client's token and endpoint."""

import hashlib
import posixpath
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from robodata_pipeline.core.errors import RobodataError, missing_extra
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.sources.remote.base import Remote, RemoteFile, is_namesake
from robodata_pipeline.storage.retrying import PassingFailure, retrying

T = TypeVar("T")

# The Hub serves its largest files only in ranges.
_BYTES_PER_REQUEST = 1 << 30
_SECONDS_TO_ANSWER = 30
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"


class NoSuchRevision(RobodataError):
    """The error for a branch, tag or commit that a dataset on the Hub does not have."""


class Hub(Remote):
    """A dataset on the Hugging Face Hub, read by direct HTTP requests in the Hub client's session.

    The client's calls each wait and repeat in a way of their own, some without a timeout, and
    `hf_hub_download` starts a file again from its first byte when it is killed.
    """

    has_certain_hashes = True

    @property
    def is_offline(self) -> bool:
        return not self.url.is_pinned and bool(_client().constants.HF_HUB_OFFLINE)

    def commit(self) -> str:
        if self.url.is_pinned:
            return self.url.revision
        address = self._api("revision", self.url.revision)
        return self._ask(address, lambda answer: _checked_hash(answer.json()["sha"], 40))

    def files(self, commit: str | None) -> dict[str, RemoteFile]:
        inside = self.url.path.partition("/")[2]
        beside = self._under(str(commit), posixpath.dirname(inside), False) if inside else {}
        if self.url.path in beside:
            return {name: file for name, file in beside.items() if is_namesake(name, self.url.path)}
        return self._under(str(commit), inside, True)

    def _under(self, commit: str, folder: str, recursive: bool) -> dict[str, RemoteFile]:
        """Lists the files in one folder of a commit, through all pages of the Hub's answer."""
        files: dict[str, RemoteFile] = {}
        address: str | None = f"{self._api('tree', commit, folder)}?recursive={recursive}"
        while address:
            page, address = self._ask(address, self._page_of)
            files |= page
        return files

    def _page_of(self, answer: Any) -> tuple[dict[str, RemoteFile], str | None]:
        """Parses one page of the Hub's file list into its files and the next page's address."""
        top, files = self.url.path.partition("/")[0], {}
        for entry in answer.json():
            if entry["type"] == "file":
                sha256 = entry["lfs"]["oid"] if entry.get("lfs") else None
                file = RemoteFile(int(entry["size"]), entry["oid"], sha256)
                if is_masked(file):
                    raise self._gated()
                _checked_hash(self.listed_digest(file), 64 if sha256 else 40)
                files[f"{top}/{entry['path']}"] = file
        return files, answer.links.get("next", {}).get("url")

    def read(
        self, commit: str | None, name: str, file: RemoteFile, start: int, stop: int
    ) -> Generator[bytes, None, None]:
        stop, headers = min(start + _BYTES_PER_REQUEST, stop), {"Accept-Encoding": "identity"}
        if stop - start < file.size:
            headers["Range"] = f"bytes={start}-{stop - 1}"
        address = _client().hf_hub_url(
            self.url.repository, name.partition("/")[2], repo_type="dataset", revision=commit
        )
        with self._request(address, headers, name) as answer:
            known = 0 if answer.status_code == 206 else start  # a server may ignore the range
            for piece in answer.iter_bytes():
                yield piece[known:]
                known = max(known - len(piece), 0)

    def listed_digest(self, file: RemoteFile) -> str:
        """Returns the Hub's hash of a file: SHA-256 for a large one, or else Git's own hash."""
        return file.sha256 or file.tag

    def digest_of(self, path: Path, file: RemoteFile) -> str:
        digest = hashlib.sha256() if file.sha256 else hashlib.sha1(b"blob %d\0" % file.size)
        with open(path, "rb") as content:
            return hashlib.file_digest(content, lambda: digest).hexdigest()

    def blob_of(self, name: str, file: RemoteFile) -> str:
        return key_of(file)

    def _api(self, *parts: str) -> str:
        path = "/".join(quote(part, safe="") for part in parts if part)
        return f"{_client().constants.ENDPOINT}/api/datasets/{self.url.repository}/{path}"

    def _ask(self, address: str, parse: Callable[[Any], T]) -> T:
        """Requests an address of the Hub's API, with retries, and returns the parsed answer."""

        def attempt() -> Any:
            with self._request(address, {}, self.url.path) as answer:
                answer.read()
                return answer

        answer = retrying(attempt)
        try:
            return parse(answer)
        except (ValueError, LookupError, TypeError):
            raise RobodataError(
                f"the answer for {self.url} is not one that the Hub gives, and is not kept. Check "
                "HF_ENDPOINT and that no proxy answers in its place, and run again."
            ) from None

    @contextmanager
    def _request(self, address: str, headers: dict[str, str], name: str) -> Iterator[Any]:
        """Sends a request to the Hub, and rewords errors: the library's can quote a signed URL."""
        hub, url = _client(), self.url
        import httpx2

        errors = hub.errors
        try:
            hub.utils.validate_repo_id(url.repository)
            with hub.get_session().stream(
                "GET",
                address,
                headers=hub.utils.build_hf_headers() | headers,
                timeout=_SECONDS_TO_ANSWER,
            ) as answer:
                hub.hf_raise_for_status(answer)
                yield answer
        except errors.GatedRepoError:
            raise self._gated() from None
        except errors.RevisionNotFoundError:
            problem = f"{url.repository} has no branch, tag or commit '{url.revision}'."
            raise NoSuchRevision(problem) from None
        except errors.RepositoryNotFoundError:
            problem = f"the Hub has no dataset {url.repository}. If it is private, {_LOG_IN}."
        except errors.EntryNotFoundError:
            problem = f"{url.repository} has no {name.partition('/')[2]}."
        except errors.HFValidationError:
            problem = f"{url.repository} cannot be the name of a dataset on the Hub. Check it."
        except errors.OfflineModeIsEnabled:
            problem = f"{url} must be fetched, but HF_HUB_OFFLINE is set. Unset it."
        except errors.HfHubHTTPError as error:
            raise self._refusal(error.response) from None
        except httpx2.HTTPError as error:
            raise PassingFailure(
                f"cannot reach {url} ({type(error).__name__})",
                "Check the network and HF_ENDPOINT, and run again; finished work is kept. "
                "HF_HUB_OFFLINE=1 works from that alone.",
            ) from None
        else:
            return
        raise RobodataError(problem) from None

    def _gated(self) -> RobodataError:
        return RobodataError(f"{self.url} is gated. Ask for access on its page, and {_LOG_IN}.")

    def _refusal(self, answer: Any) -> RobodataError:
        """Turns an HTTP error of the Hub into a message, and marks those worth another try."""
        status = answer.status_code
        cause, kept = f"the Hub answered {status} for {self.url}", "finished work is kept."
        if status == 429:
            remedy = f"Try later, or for a higher rate limit {_LOG_IN}; {kept}"
            return PassingFailure(f"{cause}, its rate limit", remedy, _wait_asked_by(answer))
        if status in (408, 500, 502, 503, 504):
            return PassingFailure(cause, f"Try later; {kept}", _wait_asked_by(answer))
        remedy = f"Check your rights, and {_LOG_IN}" if status in (401, 403) else "Try later"
        return RobodataError(f"{cause}. {remedy}; {kept}")


def is_masked(file: RemoteFile) -> bool:
    """Tells whether the Hub hides a file's hash, as it does without access to a gated dataset."""
    return "*" in f"{file.tag}{file.sha256}"


def _checked_hash(text: str, digits: int) -> str:
    if not re.fullmatch(f"[0-9a-f]{{{digits}}}", text):
        raise ValueError("not a hash")
    return text


def _wait_asked_by(answer: Any) -> int | None:
    """Returns how many seconds the Hub asks to wait before a retry, plus one, if it says."""
    limit = _client().utils.parse_ratelimit_headers(answer.headers)
    if limit and not limit.remaining:
        return int(limit.reset_in_seconds) + 1
    seconds = answer.headers.get("Retry-After", "")
    return int(seconds) + 1 if seconds.isdecimal() else None


def _client() -> Any:
    try:
        import huggingface_hub.constants
        import huggingface_hub.errors
        import huggingface_hub.utils
    except ImportError:
        raise missing_extra("hf://", "hub") from None
    return huggingface_hub
