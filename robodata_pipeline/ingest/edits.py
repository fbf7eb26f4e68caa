"""Finds the episode that each edit means, and applies it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from robodata_pipeline.config.edits import Edit, Edits, read_edits
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import RobodataError, counted, did_you_mean
from robodata_pipeline.core.source import EpisodeRef, SourceIndex
from robodata_pipeline.ingest.info import EpisodeInfo
from robodata_pipeline.ingest.selection import label

NO_EDIT = Edit()


@dataclass(frozen=True)
class EpisodeEdits:
    keys: Mapping[int, str] = field(default_factory=dict)  # by episode number, its key in the file
    file: Edits | None = None

    def of(self, number: int) -> Edit:
        return (
            self.file.by_episode[self.keys[number]]
            if self.file and number in self.keys
            else NO_EDIT
        )

    def dropped(self) -> set[int]:
        return {number for number in self.keys if self.of(number).drop}

    def records(self) -> dict[str, dict[str, object]]:
        """By episode number, as manifests hold them."""
        return {str(at): record for at in sorted(self.keys) if (record := self.of(at).record())}

    def check_fits(self, episode: EpisodeRef, info: EpisodeInfo) -> None:
        start, end = self.of(episode.number).keep or (0, None)
        if self.file and (start >= info.steps or (end or 0) > info.steps + info.trimmed):
            raise RobodataError(
                f"{self.file.line_of(self.keys[episode.number])}: `keep` reaches past the end of "
                f"{label(episode)}, which has {counted(info.steps, 'step')}. Choose a range "
                f"within [0, {info.steps}]."
            )


def load_edits(file: Path | None, source: SourceIndex) -> EpisodeEdits:
    return match_edits(read_edits(file), source) if file else EpisodeEdits()


def match_edits(edits: Edits, source: SourceIndex) -> EpisodeEdits:
    by_name = {episode.name: episode for episode in source.episodes}
    by_number = {episode.number: episode for episode in source.episodes}
    keys: dict[int, str] = {}
    for key in edits.by_episode:
        is_number = key.strip().isdecimal() and len(key) < 20 and key not in by_name
        episode = by_number.get(int(key)) if is_number else by_name.get(key)
        if episode is None:
            hint = "" if is_number else did_you_mean(key, list(by_name)[:10_000])
            problem = f"the source has no episode {key!r}.{hint or ' Take this edit out.'}"
        elif is_number and source.numbers_shift:
            problem = (
                "this source's numbers are only positions, which shift when files are added. "
                f"Name the episode instead; today it is {episode.name!r}."
            )
        elif keys.setdefault(episode.number, key) != key:
            first = edits.line_of(keys[episode.number]).rpartition(", ")[2]
            problem = f"{label(episode)} is edited in {first} too. Join the two."
        else:
            continue
        raise RobodataError(f"{edits.line_of(key)}: {problem}")
    return EpisodeEdits(keys, edits)


def apply_edit(edit: Edit, episode: Episode) -> Episode:
    if edit.keep:
        episode = episode.take(slice(*edit.keep))
    return episode.replace(instructions=edit.instruction)
