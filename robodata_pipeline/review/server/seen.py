"""Remembers in a file which episodes have been watched on the review page."""

import json
from collections.abc import Sequence
from pathlib import Path

from robodata_pipeline.core.source import EpisodeRef


class SeenEpisodes:
    """The episodes of a dataset that someone has watched or judged on the review page.

    Each is a line in a file that only grows, so that several servers can share it.
    """

    def __init__(self, file: Path, episodes: Sequence[EpisodeRef]) -> None:
        self._file, self._episodes = file, episodes

    def numbers(self) -> list[int]:
        """Returns the numbers that the watched episodes have in the source today."""
        if not self._file.exists():
            return []
        lines = set(self._file.read_bytes().splitlines())
        return [episode.number for episode in self._episodes if _line(episode) in lines]

    def add(self, number: int) -> None:
        """Records that the episode with this number has been watched."""
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with self._file.open("ab") as file:
            file.writelines(_line(ref) + b"\n" for ref in self._episodes if ref.number == number)


def _line(episode: EpisodeRef) -> bytes:
    """Spells an episode's name and length, so that a new recording under that name is unseen."""
    return json.dumps([episode.name, episode.listed_steps]).encode()
