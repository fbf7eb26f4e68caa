"""Finds the episode that each edit means, and applies it."""

from collections.abc import Iterable, Mapping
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

    def by_number(self) -> dict[int, Edit]:
        """Returns the user's edits that change something, by episode number."""
        return {number: edit for number in self.keys if (edit := self.of(number)) != NO_EDIT}

    def dropped(self) -> set[int]:
        return {number for number in self.keys if self.of(number).drop}

    def records(self) -> dict[str, dict[str, object]]:
        """Returns the user's edits by episode number, in the form that manifest.json stores."""
        return {str(at): record for at in sorted(self.keys) if (record := self.of(at).record())}

    def check_fits(self, episode: EpisodeRef, info: EpisodeInfo) -> None:
        """Raises RobodataError if an edit's `keep` or `segments` reach past its episode's end."""
        edit = self.of(episode.number)
        for start, end in edit.step_ranges:
            if self.file and (start >= info.steps or (end or 0) > info.steps + info.trimmed):
                subject = "`keep`" if (start, end) == edit.keep else "a segment"
                raise RobodataError(
                    f"{self.file.line_of(self.keys[episode.number])}: {subject} reaches past the "
                    f"end of {label(episode)}, which has {counted(info.steps, 'step')}. Choose a "
                    f"range within [0, {info.steps}]."
                )


def episodes_of_keys(keys: Iterable[str], source: SourceIndex) -> dict[str, EpisodeRef | None]:
    """Returns the episode that each key of an edits or tags file names, by name or else number."""
    exact = by_number_and_name(source.episodes)
    return {
        key: exact.get(int(key) if _is_number(key) and key not in exact else key) for key in keys
    }


def _is_number(key: str) -> bool:
    return key.strip().isdecimal() and len(key) < 20


def why_unusable(key: str, episode: EpisodeRef | None, source: SourceIndex) -> str | None:
    """Says why a number or name in an edits or tags file cannot stand for an episode, if so."""
    if episode is None:
        names = (ref.name for ref in source.episodes[:10_000])
        hint = "" if _is_number(key) else did_you_mean(key, names)
        return f"the source has no episode {key!r}.{hint or ' Correct it, or take it out.'}"
    if key != episode.name and source.numbers_shift:
        return (
            "this source's numbers are only positions, which shift when files are added. "
            f"Name the episode instead; today it is {episode.name!r}."
        )
    return None


def match_edits(edits: Edits, source: SourceIndex) -> EpisodeEdits:
    """Matches each user's edit to its episode. Raises if one names none, or two name the same."""
    keys: dict[int, str] = {}
    for key, episode in episodes_of_keys(edits.by_episode, source).items():
        problem = why_unusable(key, episode, source)
        if episode and not problem and keys.setdefault(episode.number, key) != key:
            first = edits.line_of(keys[episode.number]).rpartition(", ")[2]
            problem = f"{label(episode)} is edited in {first} too. Join the two."
        if problem:
            raise RobodataError(f"{edits.line_of(key)}: {problem}")
    return EpisodeEdits(keys, edits)


def apply_edit(edit: Edit, episode: Episode) -> Episode:
    """Returns the episode cut to the edit's `keep` range and with the edit's instruction."""
    if edit.keep:
        episode = episode.take(slice(*edit.keep))
    return episode.replace(instructions=edit.instruction)
