"""Publishes to an object store, which has neither locks nor renames.

Publishers of shards need no lock: a version's name comes from its content, so two of them write
the same bytes to any one key, and each manifest is a single upload that follows all that it names.
But `gc` deletes, and exports overwrite files of fixed names, so those must work alone. Everyone
leaves a lease, a small object that expires, and then looks for the others'.
"""

import random
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.publish.output import Output, Purpose
from robodata_pipeline.storage.folder import Folder, Stored
from robodata_pipeline.storage.locking import locked

LEASE_SECONDS = 600
_RENEW_SECONDS = 60
_POLL_SECONDS = 2
_RELEASE_SECONDS = 10


@dataclass(frozen=True)
class RemoteOutput(Output):
    """A dataset's output folder in a bucket. Files wait for upload in the local `scratch`."""

    _leases: list["_Lease"] = field(default_factory=list, compare=False)  # one while locked

    @contextmanager
    def lock(self, progress: Progress, purpose: Purpose = "build") -> Iterator[None]:
        # Named after the local lock, so that its next holder takes over a crashed one's lease.
        holder = key_of(socket.gethostname(), str(self.scratch))
        lease = _Lease(self.folder / ".robodata-leases", holder, purpose)
        with locked(self.scratch.parent, progress), lease.lock(progress):
            self._leases.append(lease)
            try:
                yield
            finally:
                self._leases.clear()

    def check_lock(self, trusted_seconds: float = 0) -> None:
        for lease in self._leases:
            lease.renew(trusted_seconds)

    def staging(self, version: str) -> Folder:
        return self.version_folder(version)

    def install(self, version: str) -> None:
        pass  # it became a version when its manifest went up


class _Lease:
    """An expiring lock object in a bucket, which tells other machines that a dataset is in use.

    Ages are measured by the server's clock, so the machines' clocks need not agree.
    """

    def __init__(self, folder: Folder, holder: str, purpose: Purpose) -> None:
        self._folder, self._holder, self._alone = folder, holder, purpose != "build"
        self._name = f"{purpose}-{holder}"
        self._renewing = threading.Lock()
        self._written = 0.0  # by the server's clock
        self._confirmed = 0.0  # by this machine's wall clock, which also runs while it sleeps
        self._lapsed = False

    @contextmanager
    def lock(self, progress: Progress) -> Iterator[None]:
        """Waits for conflicting locks in a bucket, and renews ours throughout the `with` body."""
        if rival := self._claim():
            what = "gc" if rival.startswith("gc-") else "build"
            progress.note(f"Waiting for a {what} that is at work in {self._folder.parent}")
        while rival:
            if self._alone:  # one side must give way, or both would wait
                self._folder.remove([self._name])
            # The pause is random, so that two do not keep colliding.
            time.sleep(_POLL_SECONDS * random.uniform(0.5, 1.5))
            rival = self._claim()
        done = threading.Event()
        keeper = threading.Thread(target=self._keep, args=(done,), daemon=True)
        keeper.start()
        try:
            yield
        finally:
            done.set()
            keeper.join(_RELEASE_SECONDS)  # if the server is down, the lease will expire

    def renew(self, trusted_seconds: float = 0) -> None:
        """Extends this process's lock on a bucket's folder, or raises if the lock has expired.

        After it has expired, other writers may have changed files there.
        """
        with self._renewing:
            if not self._lapsed and abs(time.time() - self._confirmed) >= trusted_seconds:
                before = self._written
                # Whoever finds a lease expired deletes it.
                kept = self._name in self._folder.files() and self._name in self._write()
                self._lapsed = not kept or self._written - before > LEASE_SECONDS
        if self._lapsed:
            raise RobodataError(
                f"the lease on {self._folder.parent} lapsed, as happens when this machine sleeps "
                f"or loses the network for {LEASE_SECONDS // 60} minutes. Others may have changed "
                "files there since, so this run stops. Run again; finished work is kept."
            )

    def _claim(self) -> str | None:
        """Uploads our lock object, and returns the name of a conflicting live one, if any."""
        others = {name: lease for name, lease in self._write().items() if name != self._name}
        dead = [
            name
            for name, lease in others.items()
            if name.endswith(self._holder) or self._written - lease.modified > LEASE_SECONDS
        ]
        self._folder.remove(dead)
        live = (name for name in others if name not in dead)
        return next((n for n in live if self._alone or not n.startswith("build-")), None)

    def _write(self) -> dict[str, Stored]:
        """Writes our lock object to the bucket, and returns all of the dataset's lock objects."""
        self._folder.write(self._name, b"")
        leases = self._folder.files()
        if ours := leases.get(self._name):
            self._written, self._confirmed = ours.modified, time.time()
        return leases

    def _keep(self, done: threading.Event) -> None:
        """Renews our lock object in a bucket until `done` is set, and then deletes it."""
        while not done.wait(_RENEW_SECONDS):
            with suppress(RobodataError):  # the holder learns of a lapse from `check_lock`
                self.renew()
        with suppress(RobodataError):
            self._folder.remove([self._name])
