"""Uploads a dataset that is handed over to a repository on the Hugging Face Hub."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from robodata_pipeline.core.errors import RobodataError, missing_extra, some_of
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.pipeline.handover.checksums import strays, subject_of
from robodata_pipeline.pipeline.handover.contents import Handover
from robodata_pipeline.pipeline.handover.disk import write_file
from robodata_pipeline.publish.copies import Copy
from robodata_pipeline.storage.atomic import held_folder
from robodata_pipeline.storage.local import LocalFolder

try:
    import httpx2
    from huggingface_hub import CommitOperationDelete, HfApi, RepoFile, errors, get_token
    from huggingface_hub.utils.sha import git_hash
except ImportError:
    raise missing_extra("hf://", "hub") from None

_LOG_IN = "Run `hf auth login`, or set HF_TOKEN, with a token that may write"


@dataclass(frozen=True)
class OnHub:
    """An uploader of a dataset to a repository on the Hugging Face Hub.

    `confirm` gets a sentence on what would be overwritten, and raises unless the user agrees.
    """

    repository: str
    public: bool
    scratch: Path  # a folder on this machine, for the files on their way
    confirm: Callable[[str], None]

    def check(self) -> None:
        """Raises without a token, or if the Hub repository is not as private or public as asked.

        Its visibility is never changed, since that would also show or hide its earlier commits.
        """
        if not get_token():
            raise RobodataError(f"there is no token for the Hub. {_LOG_IN}.")
        with self._explaining(), suppress(errors.RepositoryNotFoundError):
            is_public = not HfApi().dataset_info(self.repository).private
            if is_public != self.public:
                state, remedy = ("public", "Add") if is_public else ("private", "Leave out")
                raise RobodataError(
                    f"{self.repository} exists and is {state}, so nothing was uploaded. {remedy} "
                    "--public, or change that in its settings on the Hub."
                )

    def write(self, handover: Handover, progress: Progress) -> None:
        """Uploads a dataset's new and changed files to its Hub repository, and tags the commit.

        lerobot downloads the tagged commit, not `main`, so it never sees a partial upload.
        """
        api, repo, files = HfApi(), self.repository, handover.files
        message = subject_of(handover.manifest)
        with self._explaining():
            api.create_repo(repo, repo_type="dataset", private=not self.public, exist_ok=True)
            self.check()
            tree = api.list_repo_tree(repo, repo_type="dataset", recursive=True)
            there = {entry.path: entry for entry in tree if isinstance(entry, RepoFile)}
            due = {
                name: file for name, file in files.items() if not _is_same(there.get(name), file)
            }
            surplus = strays(there, files)
            if lost := [*sorted(due.keys() & there.keys()), *surplus]:
                self.confirm(f"{repo} has files to change or delete: {some_of(lost, 3)}.")
            if due:
                with self._staged(due, progress) as folder:
                    api.upload_folder(
                        repo_id=repo,
                        repo_type="dataset",
                        folder_path=folder,
                        commit_message=message,
                    )
            if surplus:
                deletions = [CommitOperationDelete(name) for name in surplus]
                api.create_commit(repo, deletions, repo_type="dataset", commit_message=message)
            for tag in filter(
                None, [f"version-{handover.manifest.version}", handover.lerobot_version]
            ):
                with suppress(errors.RevisionNotFoundError):
                    api.delete_tag(repo, tag=tag, repo_type="dataset")
                api.create_tag(repo, tag=tag, repo_type="dataset")

    @contextmanager
    def _staged(self, files: Mapping[str, Copy], progress: Progress) -> Iterator[Path]:
        """Verifies a dataset's files, and yields a temporary folder of them to upload to the Hub.

        Local files are symlinked instead of copied, to save disk space.
        """
        self.scratch.mkdir(parents=True, exist_ok=True)
        with held_folder(self.scratch) as folder:
            size = sum(file.size for file in files.values())
            with progress.task("Checking files", size, "B") as advance:
                for name, file in files.items():
                    if isinstance(file.original, LocalFolder):
                        advance(sum(map(len, file.pieces())))
                        (folder / name).parent.mkdir(parents=True, exist_ok=True)
                        (folder / name).symlink_to(file.original.path)
                    else:
                        write_file(folder / name, file.pieces(), advance)
            yield folder

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """Turns errors of the Hugging Face Hub's client into RobodataErrors with a remedy.

        The client's own message is not shown, since it can contain a signed URL.
        """
        again = "run the command again; what was uploaded is kept."
        try:
            yield
        except errors.HfHubHTTPError as error:
            status = error.response.status_code
            said = f": {error.server_message.rstrip('.')}" if error.server_message else ""
            remedy = f"{_LOG_IN} there, and" if status in (401, 403) else "Mend that or wait, and"
            raise RobodataError(
                f"the Hub answered {status} for {self.repository}{said}. {remedy} {again}"
            ) from None
        except errors.HFValidationError:
            raise RobodataError(f"{self.repository} cannot be a name on the Hub.") from None
        except (httpx2.HTTPError, ConnectionError, RuntimeError) as error:
            raise RobodataError(
                f"cannot upload to {self.repository} ({type(error.__cause__ or error).__name__}). "
                f"Check the network, HF_ENDPOINT and HF_HUB_OFFLINE, and {again}"
            ) from None


def _is_same(there: RepoFile | None, file: Copy) -> bool:
    """Tells whether a file on the Hub, if there is one, has the content of the one to upload."""
    if there is None or there.size != file.size:
        return False
    return there.lfs.sha256 == file.sha256 if there.lfs else there.blob_id == git_hash(file.read())
