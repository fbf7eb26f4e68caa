"""Lets a review write to a dataset's cache without the build's lock, so that neither waits."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from robodata_pipeline.core.progress import Progress
from robodata_pipeline.ingest.cache import Cache
from robodata_pipeline.storage.atomic import replacing
from robodata_pipeline.storage.locking import locked, scratch_folder


class GuestCache(Cache):
    """A dataset's episode cache as a review uses it, while a build may be using it too.

    That is safe because each cached file appears in one step, and is valid for its key alone.
    """

    @property
    def scratch(self) -> Path:
        return self.home / "review" / "scratch"  # a build empties its own

    @contextmanager
    def writing(self, progress: Progress) -> Iterator[None]:
        """Waits for the dataset's other reviews, and makes the cache's scratch folder."""
        with locked(self.scratch.parent, progress), scratch_folder(self.scratch):
            yield

    def mark_in_use(self, name: str, keys: list[str]) -> None:
        """Adds cache files to those that `gc` spares, and keeps those that a build has marked."""
        super().mark_in_use(name, list(dict.fromkeys([*(self.get(name) or ()), *keys])))

    def copy_from(self, other: Cache) -> None:
        """Copies into this episode cache the files of another that it lacks."""
        kept = [(path, self.home / path.name) for path in other.home.glob("[!.]*")]
        entries = [(path, Path(self.path(path.name))) for path in other.root.glob("entries/*/*")]
        with self.writing(Progress()):
            for path, target in [*kept, *entries]:
                if path.is_file() and not target.exists():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with open(path, "rb") as original, replacing(target, self.scratch) as copy:
                        shutil.copyfileobj(original, copy)
