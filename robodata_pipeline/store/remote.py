"""Publishing to an object store, which has neither locks nor renames.

Publishers need no lock: a version's name comes from its content, so two of them write the same
bytes to any one key, and each manifest is a single upload that follows all that it names. Only
`gc` and builds must keep apart. Each leaves a lease, and then looks for the other kind's.
"""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from robodata_pipeline.errors import RobodataError
from robodata_pipeline.folders.folder import Folder
from robodata_pipeline.hashing import key_of
from robodata_pipeline.progress import Progress
from robodata_pipeline.store.locking import locked
from robodata_pipeline.store.output import Output

LEASE_SECONDS = 600
_RENEW_SECONDS = 60
_POLL_SECONDS = 2


@dataclass(frozen=True)
class RemoteOutput(Output):
    """`scratch` lies in the dataset's own folder of the cache."""

    @contextmanager
    def held(self, progress: Progress, *, deleting: bool = False) -> Iterator[None]:
        # Named after the local lock, so that its next holder takes over a crashed one's lease.
        holder = key_of(socket.gethostname(), str(self.scratch))
        lease = _Lease(self.folder / ".robodata-leases", holder, deleting)
        with locked(self.scratch.parent, progress), lease.held(progress):
            yield

    def staging(self, version: str) -> Folder:
        return self.version_folder(version)

    def install(self, version: str) -> None:
        pass  # it became a version when its manifest went up


class _Lease:
    def __init__(self, folder: Folder, holder: str, deleting: bool) -> None:
        self._folder, self._deleting = folder, deleting
        kind, self._rival = ("gc", "build") if deleting else ("build", "gc")
        self._name, self._left_behind = f"{kind}-{holder}", f"{self._rival}-{holder}"

    @contextmanager
    def held(self, progress: Progress) -> Iterator[None]:
        if self._is_contested():
            progress.note(f"Waiting for a {self._rival} that is at work in {self._folder.parent}")
            while True:
                if self._deleting:  # one side must give way, or both would wait
                    self._folder.remove([self._name])
                time.sleep(_POLL_SECONDS)
                if not self._is_contested():
                    break
        done = threading.Event()
        renewer = threading.Thread(target=self._renew, args=(done,), daemon=True)
        renewer.start()
        try:
            yield
        finally:
            done.set()
            renewer.join()
            with suppress(RobodataError):  # it will expire
                self._folder.remove([self._name])

    def _is_contested(self) -> bool:
        """Leaves our lease. Times are the server's, so the machines' clocks do not matter."""
        self._folder.write(self._name, b"")
        leases = self._folder.files()
        now = leases[self._name].modified
        rivals = [name for name in leases if name.startswith(self._rival)]
        dead = [
            n for n in rivals if n == self._left_behind or now - leases[n].modified > LEASE_SECONDS
        ]
        self._folder.remove(dead)
        return len(rivals) > len(dead)

    def _renew(self, done: threading.Event) -> None:
        while not done.wait(_RENEW_SECONDS):
            with suppress(RobodataError):
                self._folder.write(self._name, b"")
