"""Remembers in a file which episodes have been watched on the review page."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from robodata_pipeline.core.source import EpisodeRef


class SeenEpisodes:
    """The episodes of a dataset that someone has watched or judged on the review page.

    Each is a line in a file that only grows, so that several servers can share it. Lines
    wait in memory until `may_write` allows it.
    """

    def __init__(
        self, file: Path, episodes: Sequence[EpisodeRef], may_write: Callable[[], bool]
    ) -> None:
        self._file, self._episodes, self._may_write = file, episodes, may_write
        self._waiting: list[bytes] = []

    def numbers(self) -> list[int]:
        """Returns the numbers that the watched episodes have in the source today."""
        saved = self._file.read_bytes().splitlines() if self._file.exists() else []
        lines = {*saved, *self._waiting}
        return [episode.number for episode in self._episodes if _line(episode) in lines]

    def add(self, number: int) -> None:
        """Records that the episode with this number has been watched."""
        self._waiting += [_line(ref) for ref in self._episodes if ref.number == number]
        if self._may_write():
            lines, self._waiting = self._waiting, []
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with self._file.open("ab") as file:
                # The break comes first, since a killed server may have left half a line.
                file.writelines(b"\n" + line for line in lines)


def _line(episode: EpisodeRef) -> bytes:
    """Spells an episode's name and length, so that a new recording under that name is unseen."""
    return json.dumps([episode.name, episode.listed_steps]).encode()
