"""A dataset on the Hugging Face Hub. Its client's own settings give the token and the endpoint."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from robodata_pipeline.core.errors import RobodataError, missing_extra
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.sources.remote.base import BrokenOff, Remote, RemoteFile, is_namesake

# The Hub serves its largest files only in ranges.
_BYTES_PER_REQUEST = 1 << 30
_SECONDS_TO_ANSWER = 30


class Hub(Remote):
    @property
    def is_offline(self) -> bool:
        return not self.url.is_pinned and bool(_client().constants.HF_HUB_OFFLINE)

    def commit(self) -> str:
        if self.url.is_pinned:
            return self.url.revision
        with self._explaining():
            api, revision = _client().HfApi(), self.url.revision
            return str(
                api.dataset_info(
                    self.url.repository, revision=revision, timeout=_SECONDS_TO_ANSWER
                ).sha
            )

    def files(self, commit: str | None) -> dict[str, RemoteFile]:
        hub, (top, _, inside) = _client(), self.url.path.partition("/")

        def under(folder: str, recursive: bool) -> dict[str, RemoteFile]:
            entries = hub.HfApi().list_repo_tree(
                self.url.repository,
                folder or None,
                recursive=recursive,
                revision=commit,
                repo_type="dataset",
            )
            return {
                f"{top}/{one.path}": RemoteFile(one.size, one.blob_id, one.lfs and one.lfs.sha256)
                for one in entries
                if isinstance(one, hub.RepoFile)
            }

        with self._explaining():
            beside = under(posixpath.dirname(inside), recursive=False) if inside else {}
            if self.url.path in beside:
                return {n: one for n, one in beside.items() if is_namesake(n, self.url.path)}
            return under(inside, recursive=True)

    def read(self, commit: str | None, name: str, file: RemoteFile, start: int) -> Iterator[bytes]:
        # Not `hf_hub_download`: when it is killed, it starts that file again from its first byte.
        hub, stop = _client(), min(start + _BYTES_PER_REQUEST, file.size)
        with self._explaining(name):
            address = hub.hf_hub_url(
                self.url.repository, name.partition("/")[2], repo_type="dataset", revision=commit
            )
            headers = hub.utils.build_hf_headers() | {"Accept-Encoding": "identity"}
            if stop - start < file.size:
                headers["Range"] = f"bytes={start}-{stop - 1}"
            with hub.utils.http_stream_backoff(
                "GET", address, headers=headers, timeout=_SECONDS_TO_ANSWER, retry_on_exceptions=()
            ) as answer:
                hub.hf_raise_for_status(answer)
                known = 0 if answer.status_code == 206 else start  # a server may ignore the range
                for piece in answer.iter_bytes():
                    yield piece[known:]
                    known = max(known - len(piece), 0)

    def blob_of(self, name: str, file: RemoteFile) -> str:
        return key_of(file)

    @contextmanager
    def _explaining(self, name: str | None = None) -> Iterator[None]:
        """The library's errors can quote a token or a signed URL, so none is passed on."""
        errors = _client().errors
        import httpx2

        url, log_in = self.url, "log in with `hf auth login` or set HF_TOKEN"
        try:
            yield
            return
        except errors.GatedRepoError:
            problem = f"{url} is gated. Ask for access on its page, and {log_in}."
        except errors.RepositoryNotFoundError:
            problem = f"the Hub has no dataset {url.repository}. If it is private, {log_in}."
        except errors.RevisionNotFoundError:
            problem = f"{url.repository} has no branch, tag or commit '{url.revision}'."
        except errors.EntryNotFoundError:
            problem = f"{url.repository} has no {(name or url.path).partition('/')[2]}."
        except errors.HFValidationError:
            problem = f"{url.repository} cannot be the name of a dataset on the Hub. Check it."
        except errors.OfflineModeIsEnabled:
            problem = f"{url} must be fetched, but HF_HUB_OFFLINE is set. Unset it."
        except errors.HfHubHTTPError as error:
            status = error.response.status_code
            remedy = f"Check your rights, and {log_in}" if status in (401, 403) else "Try later"
            problem = f"the Hub answered {status} for {url}. {remedy}; finished work is kept."
        except httpx2.HTTPError as error:
            raise BrokenOff(
                f"cannot reach {url} ({type(error).__name__}). Check the network and HF_ENDPOINT, "
                "and run again; finished work is kept. HF_HUB_OFFLINE=1 works from that alone."
            ) from None
        raise RobodataError(problem) from None


def _client() -> Any:
    try:
        import huggingface_hub.constants
        import huggingface_hub.errors
        import huggingface_hub.utils
    except ImportError:
        raise missing_extra("hf://", "hub") from None
    return huggingface_hub
