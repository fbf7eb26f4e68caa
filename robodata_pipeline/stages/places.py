"""Where a project keeps what belongs to one dataset."""

import os
from pathlib import Path

from robodata_pipeline.cluster import ClusterWorkers
from robodata_pipeline.folders.local import LocalFolder
from robodata_pipeline.hashing import key_of
from robodata_pipeline.project import Project
from robodata_pipeline.store.cache import Cache
from robodata_pipeline.store.output import LocalOutput, Output
from robodata_pipeline.store.remote import RemoteOutput
from robodata_pipeline.workers import Workers


def project_output(project: Project, name: str) -> Output:
    if isinstance(project.output, LocalFolder):
        return LocalOutput.at(project.output.path / name)
    return RemoteOutput(project.output / name, project_cache(project, name).home / "uploads")


def project_cache(project: Project, name: str) -> Cache:
    return Cache(project.cache, cache_homes(project) / name)


def cache_homes(project: Project) -> Path:
    """Projects may share a cache and a dataset's name, but never that and an output folder."""
    output = project.output
    place = (
        os.path.relpath(output.path, project.cache) if isinstance(output, LocalFolder) else output
    )
    return project.cache / "datasets" / key_of(str(place))[:8]


def project_workers(project: Project, source: Path | None, written: list[Path]) -> Workers:
    """On a cluster, the workers must see the source and the scratch folders in `written`."""
    if project.cluster is None:
        return Workers(project.workers)
    return ClusterWorkers(project.cluster, source, written)
