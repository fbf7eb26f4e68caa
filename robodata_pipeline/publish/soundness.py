"""Remembers which published files are sound, so that only those touched since are hashed again."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from robodata_pipeline.core.progress import Progress
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.format.manifest import Manifest
from robodata_pipeline.publish.integrity import evident_damage, wrong_checksums
from robodata_pipeline.publish.output import Output
from robodata_pipeline.storage.folder import Stored


class Notes(Protocol):
    def get(self, name: str) -> Any: ...

    def put(self, name: str, value: Any) -> None: ...


@dataclass(frozen=True)
class Soundness:
    output: Output
    notes: Notes

    def known(self, manifest: Manifest) -> dict[str, str]:
        """The files that were once found sound, each with its mark then."""
        return dict((self.notes.get("sound") or {}).get(manifest.version, {}))

    def damage(
        self, manifest: Manifest, names: Iterable[str], workers: Workers, progress: Progress
    ) -> dict[str, str]:
        """What is wrong with the version's files. Of `names`, it hashes those that were touched."""
        folder = self.output.version_folder(manifest.version)
        stored = folder.files()
        damage = evident_damage(self.output, manifest, stored)
        trusted = self._trusted(manifest, stored)
        touched = [name for name in names if name not in damage and name not in trusted]
        return damage | wrong_checksums(folder, manifest.all_files, touched, workers, progress)

    def record(self, manifest: Manifest, names: Iterable[str]) -> None:
        stored = self.output.version_folder(manifest.version).files()
        marks = {name: stored[name].mark for name in names if name in stored}
        self.notes.put("sound", {manifest.version: marks})

    @contextmanager
    def kept_through(self) -> Iterator[None]:
        """For deleting other versions: losing a hard link counts as a touch to the file."""
        published = self.output.published()
        manifest = published and self.output.installed(published.version)
        stored = self.output.version_folder(manifest.version).files() if manifest else {}
        trusted = self._trusted(manifest, stored) if manifest else set()
        yield
        if manifest and trusted:
            self.record(manifest, sorted(trusted))

    def _trusted(self, manifest: Manifest, stored: Mapping[str, Stored]) -> set[str]:
        known = self.known(manifest)
        return {name for name, one in stored.items() if known.get(name) == one.mark}
