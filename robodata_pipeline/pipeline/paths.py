"""Says where a project keeps one dataset's output and cache, and which workers it uses."""

import os
import uuid
from pathlib import Path

from robodata_pipeline.config.project import Project
from robodata_pipeline.config.urls import MIRRORS
from robodata_pipeline.core.cluster import ClusterWorkers
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.ingest.cache import Cache
from robodata_pipeline.pipeline.slurm import SlurmWorkers
from robodata_pipeline.publish.output import LocalOutput, Output
from robodata_pipeline.publish.remote import RemoteOutput
from robodata_pipeline.publish.soundness import Soundness
from robodata_pipeline.storage.local import LocalFolder
from robodata_pipeline.storage.locking import locked
from robodata_pipeline.storage.patterns import fixed_part

_ID = "id"


def project_output(project: Project, name: str) -> Output:
    if isinstance(project.output, LocalFolder):
        return LocalOutput.at(project.output.path / name)
    return RemoteOutput(project.output / name, project_cache(project, name).home / "uploads")


def project_cache(project: Project, name: str) -> Cache:
    return Cache(project.cache, cache_homes(project) / name)


def project_soundness(project: Project, name: str) -> Soundness:
    """Returns the checker of a dataset's published files, for work outside a build."""
    return Soundness(project_cache(project, name), Workers(1), Progress())


def cache_homes(project: Project) -> Path:
    """Returns this project's own folder in a cache that other projects may share.

    Its name hashes relative paths, so that a project can move with its cache, and the project's
    random id, since projects in containers can have the same paths.
    """
    file = os.path.relpath(project.file.parent.resolve() / project.file.name, project.cache)
    output = project.output
    place = (
        os.path.relpath(output.path, project.cache) if isinstance(output, LocalFolder) else output
    )
    return project.cache / "datasets" / key_of(_project_id(project), file, str(place))[:16]


def ensure_project_id(project: Project) -> None:
    if not _project_id(project):
        with locked(project.state, Progress()):  # two first builds must agree on it
            if not _project_id(project):
                LocalFolder(project.state).write(_ID, uuid.uuid4().hex.encode())


def _project_id(project: Project) -> str:
    """Reads the project's random id, which is empty before its first build."""
    try:
        return (project.state / _ID).read_text()
    except FileNotFoundError:
        return ""


def project_workers(
    project: Project, source: Path | None, written: list[Path], progress: Progress
) -> Workers:
    """Returns a build's worker pool: local processes, or the project's Dask or Slurm cluster.

    A cluster's workers must be able to reach the recordings in `source` and the `written` folders.
    """
    if project.cluster is None:
        return Workers(project.workers)
    is_mirror = source and source.parent == project.cache / MIRRORS  # seen, if the cache is
    seen = fixed_part(source) if source and not is_mirror else None
    if slurm := project.cluster.slurm:
        return SlurmWorkers(slurm, project.cache, progress, seen, written)
    return ClusterWorkers(str(project.cluster.scheduler), seen, written)
