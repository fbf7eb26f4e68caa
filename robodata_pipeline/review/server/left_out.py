"""Reads an episode that the build leaves out, so that it can be looked at all the same."""

import shutil
import tempfile
import weakref
from dataclasses import replace
from pathlib import Path

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.core.source import EpisodeRef, SourceIndex
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.ingest.cache import Cache
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.instructions import texts_of
from robodata_pipeline.ingest.inventory import load_all
from robodata_pipeline.ingest.plan import plan_episodes
from robodata_pipeline.ingest.reader import Accepted, EpisodeReader
from robodata_pipeline.publish.output import FlatOutput
from robodata_pipeline.review.server.recording import PlayableEpisode


def read_left_out(
    config: DatasetConfig, source: SourceIndex, episode: EpisodeRef, scratch: Path
) -> PlayableEpisode | None:
    """Reads an episode that the build leaves out, so that the review page can still play it.

    Unreadable cameras are omitted, and the result is None if the steps are unreadable. It uses a
    temporary cache in `scratch`, since writing to the dataset's own needs the build's lock.
    """
    folder = Path(tempfile.mkdtemp(dir=scratch))
    cache = Cache(folder, folder, lasting=False)
    weakref.finalize(cache, shutil.rmtree, folder, ignore_errors=True)
    cache.scratch.mkdir()
    context = Context("", config, cache, FlatOutput.at(folder), Workers(1), Progress())

    def with_cameras(*indices: int) -> PlayableEpisode | None:
        cameras = tuple(source.cameras[index] for index in indices)
        tried = replace(episode, tracks=tuple(episode.tracks[index] for index in indices))
        plan = plan_episodes(context, replace(source, cameras=cameras), [tried])
        (info,) = load_all(context, plan, force=False)[0].values()
        if not info.is_sound:
            return None
        texts, fps = texts_of(episode, info, config), config.fps or episode.fps
        accepted = Accepted.of(plan.episodes[0], info, texts, fps=fps)
        return PlayableEpisode.read(EpisodeReader.of(cache, plan.source), accepted)

    episode = replace(episode, failed=False)
    if episode.fault or not with_cameras():
        return None
    return with_cameras(*(index for index in range(len(source.cameras)) if with_cameras(index)))
