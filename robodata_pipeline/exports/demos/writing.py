"""Writes the `processed_demos` export. Workers decode episodes while the model embeds others."""

import os
from collections.abc import Sequence
from pathlib import Path

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.exports.base import Written
from robodata_pipeline.exports.demos import DemosExporter
from robodata_pipeline.exports.demos.embeddings import SIDE, Embedder
from robodata_pipeline.exports.demos.npz import save_frames, write_demo
from robodata_pipeline.exports.jobs import ExportJob
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.storage.atomic import partial_file


def write_demos(context: Context, jobs: Sequence[ExportJob], settings: DemosExporter) -> Written:
    """Writes each episode's processed_demo.npz, and yields (job, checksum or BadEpisode).

    Each job names one episode and where its file goes.
    """
    embedder = None
    for job, frames in context.workers.run(_decode, jobs, alongside=True):
        if isinstance(frames, BadEpisode):
            yield job, frames
            continue
        embedder = embedder or Embedder(settings)
        with partial_file(context.output.scratch) as partial:
            write_demo(partial, job.reader.read(job.accepted), frames, embedder)
            info = job.destination.move_in(job.name, partial)
        for file in frames.values():
            file.unlink()
        yield job, info


def _decode(job: ExportJob) -> dict[str, Path] | BadEpisode:
    """Decodes an episode's frames into a scratch file for each camera, and returns their paths."""
    files = {}
    with job.reading_source():
        try:
            for name, frames in job.pixels((SIDE, SIDE))[1].items():
                files[name] = job.reader.cache.scratch / f"frames-{os.urandom(8).hex()}"
                save_frames(files[name], frames)
        except BadEpisode as fault:
            return fault
    return files
