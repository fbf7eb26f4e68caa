"""Holds a dataset's statistics still, so that new episodes leave the old shards as they are."""

from dataclasses import replace
from pathlib import Path

from robodata_pipeline.config.editing import save_users_file, set_in_entry
from robodata_pipeline.config.project import Project
from robodata_pipeline.core.errors import about
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.format.manifest import json_bytes
from robodata_pipeline.pipeline.build import open_build
from robodata_pipeline.pipeline.diff import read_checked
from robodata_pipeline.pipeline.paths import project_output
from robodata_pipeline.publish.labels import resolve_version
from robodata_pipeline.storage.apart import check_apart


def pin_statistics(
    project: Project, name: str, progress: Progress, version: str | None = None
) -> tuple[Path, bool]:
    """Saves a dataset's statistics to a file, and sets datasets.yaml to normalise with them.

    They are those of a stored `version`, given by its name or label, or else of today's episodes.
    Returns the file, and whether the published shards already have that same normalisation.
    """
    with about(name):
        config, output = project.dataset(name), project_output(project, name)
    if version:
        with about(name):
            manifest = resolve_version(output, version)
            content, now = read_checked(output, manifest, "stats.json"), manifest.normalization
    else:
        settings = config.normalization.model_copy(update={"stats": "computed"})
        unpinned = replace(
            project, entries={name: config.model_copy(update={"normalization": settings})}
        )
        with open_build(unpinned, name, progress) as build:
            stats = build.stats()
        content, now = json_bytes(stats.measured.table), stats.normalization
    # Named by its content, so that no file is replaced which a policy or another entry relies on.
    file = project.file.parent / f"{name}-stats-{key_of(content.decode())[:8]}.json"
    with about(name):
        check_apart(project.sources, file)
        save_users_file(file, content)
        set_in_entry(project.file, name, ["normalization", "stats"], file.name)
        published = output.published()
    packed = published.normalization if published and now.stats == "computed" else None
    return file, bool(packed and (packed.state, packed.action) == (now.state, now.action))
