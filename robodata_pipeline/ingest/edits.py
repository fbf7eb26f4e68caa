"""Finds the episode that each edit means, and applies it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from robodata_pipeline.config.edits import NO_EDIT, Edit, Edits
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import RobodataError, counted, did_you_mean
from robodata_pipeline.core.source import EpisodeRef, SourceIndex
from robodata_pipeline.ingest.info import EpisodeInfo
from robodata_pipeline.ingest.selection import by_number_and_name, label


@dataclass(frozen=True)
class EpisodeEdits:
    """A dataset's edits, each matched to the number of the episode that it names."""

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
        """Returns the user's edits by episode number, in the form that manifest.json stores."""
        return {str(at): record for at in sorted(self.keys) if (record := self.of(at).record())}

    def check_fits(self, episode: EpisodeRef, info: EpisodeInfo) -> None:
        """Raises RobodataError if an edit's `keep` range reaches past its episode's last step."""
        start, end = self.of(episode.number).keep or (0, None)
        if self.file and (start >= info.steps or (end or 0) > info.steps + info.trimmed):
            raise RobodataError(
                f"{self.file.line_of(self.keys[episode.number])}: `keep` reaches past the end of "
                f"{label(episode)}, which has {counted(info.steps, 'step')}. Choose a range "
                f"within [0, {info.steps}]."
            )


def episodes_of_edits(edits: Edits, source: SourceIndex) -> dict[str, EpisodeRef | None]:
    """Returns the episode that each key of an edits file names, by name or else by number."""
    exact = by_number_and_name(source.episodes)
    return {
        key: exact.get(int(key) if _is_number(key) and key not in exact else key)
        for key in edits.by_episode
    }


def _is_number(key: str) -> bool:
    return key.strip().isdecimal() and len(key) < 20


def match_edits(edits: Edits, source: SourceIndex) -> EpisodeEdits:
    """Matches each user's edit to its episode. Raises if one names none, or two name the same."""
    keys: dict[int, str] = {}
    for key, episode in episodes_of_edits(edits, source).items():
        if episode is None:
            names = (ref.name for ref in source.episodes[:10_000])
            hint = "" if _is_number(key) else did_you_mean(key, names)
            problem = f"the source has no episode {key!r}.{hint or ' Take this edit out.'}"
        elif key != episode.name and source.numbers_shift:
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
    """Returns the episode cut to the edit's `keep` range and with the edit's instruction."""
    if edit.keep:
        episode = episode.take(slice(*edit.keep))
    return episode.replace(instructions=edit.instruction)
