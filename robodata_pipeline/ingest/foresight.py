"""Foresees which frames an episode's videos will show, before any frame is decoded.

That is only certain once all frames are read and checked. But with a right guess, the one pass that
checks a video's frames also encodes them. A wrong one costs a second pass, and changes no byte.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.config.edits import Edit
from robodata_pipeline.core.cameras import Alignment
from robodata_pipeline.core.errors import BadEpisode, RobodataError
from robodata_pipeline.core.records import Slotted
from robodata_pipeline.core.source import EpisodeRef
from robodata_pipeline.ingest.reader import EpisodeReader, as_recorded
from robodata_pipeline.ingest.transforming import transform_episode


class Expected(NamedTuple):
    """The frames that one camera's video of an episode is expected to show, and at what rate."""

    alignment: Alignment
    fps: float | None


@dataclass(frozen=True, slots=True)
class Foresight(Slotted):
    """Predicts which of a camera's frames an episode's steps will show, before they are decoded."""

    reader: EpisodeReader
    config: DatasetConfig
    ref: EpisodeRef
    edit: Edit
    steps_key: str
    camera: int

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles an episode for a worker, without its source's list of instructions if it can.

        That list can grow with the dataset, and would go into every job. Only transforms need it.
        """
        ref = self.ref if self.config.transforms else replace(self.ref, tasks={})
        return Slotted.__reduce__(replace(self, ref=ref))

    def expected(self) -> Expected | None:
        """Predicts which frame each step of an episode will show after its edit and transforms.

        It assumes that the camera has one good frame for each recorded step. Returns None if the
        episode is dropped or seems bad.
        """
        ref, config, track = self.ref, self.config, self.ref.tracks[self.camera]
        assert track
        steps = self.reader.cache.load_steps(self.steps_key)
        # If the episode is really at fault, the stage that checks it will say so.
        with suppress(BadEpisode, RobodataError):
            alignment = track.align(steps, [np.zeros(steps.recorded + steps.skipped)])
            recorded, _ = as_recorded(self.reader, ref, config, steps, [alignment])
            if episode := transform_episode(config, self.edit, recorded):
                shown = episode.frames[self.reader.cameras[self.camera].key]
                return Expected(alignment.take(shown), episode.fps)
        return None
