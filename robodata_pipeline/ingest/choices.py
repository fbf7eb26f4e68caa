"""Compares what the user chose of single episodes with the recordings that they chose it for.

An edit, a row of the tags file, or an item of `include`, `exclude` or a pool's index, names an
episode by its number or name. Those come to mean other recordings when a source is renumbered, so
the lock file keeps each one's identity.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from robodata_pipeline.config.dataset import EpisodeSelection
from robodata_pipeline.config.edits import NO_EDIT, Edit, Edits, StepRange
from robodata_pipeline.config.lock_file import Locked, Setting
from robodata_pipeline.core.errors import RobodataError, first_lines
from robodata_pipeline.core.identity import UNKNOWN
from robodata_pipeline.core.source import EpisodeRef, SourceIndex
from robodata_pipeline.ingest.edits import episodes_of_keys
from robodata_pipeline.ingest.identifier import Grid, Identifier
from robodata_pipeline.ingest.selection import by_number_and_name, label
from robodata_pipeline.ingest.tags_file import TagsRow

MOST_LISTED = 200
# Spreadsheets and other programs write these files, so `relock` leaves them to the user.
_FOREIGN_FILES = {"index": "index file", "tags_file": "tags file"}


class Choice(NamedTuple):
    """One place where the user refers to a single episode by its number or name.

    That is an edit, an item of `include` or `exclude`, or a row of a tags file or a pool's index.
    """

    setting: Setting
    key: str  # the number or name, as the user wrote it
    episode: EpisodeRef | None  # the one that goes by that today
    edit: Edit = NO_EDIT

    @property
    def leaves_out(self) -> bool:
        return self.setting == "exclude" or self.edit.drop


class Stray(NamedTuple):
    """A user's edit or selection of an episode that no longer fits, as the source has changed.

    Its number or name now means another recording, or its step numbers other moments.
    """

    choice: Choice
    now: EpisodeRef | None  # where its recording is; None if that, or all that it kept, is lost
    edit: Edit | None  # with the steps that show its moments now
    reason: str

    @property
    def foreign_file(self) -> str | None:
        """Names the tags file or index file that holds an outdated episode number, if one does."""
        return _FOREIGN_FILES.get(self.choice.setting)

    def __str__(self) -> str:
        setting, key = self.choice.setting, self.choice.key
        prefix = "episodes." if setting in ("include", "exclude") else ""
        return f"{prefix}{setting}, {key}: {self.reason}"


def choices_in_edits(source: SourceIndex, edits: Edits) -> list[Choice]:
    """Lists the user's episode edits that change something, each with the episode it names now."""
    episodes = episodes_of_keys(edits.by_episode, source)
    return [
        Choice("edits", key, episodes[key], edit)
        for key, edit in edits.by_episode.items()
        if edit != NO_EDIT
    ]


def choices_in(
    source: SourceIndex, wanted: EpisodeSelection, edits: Edits | None, tagged: Sequence[TagsRow]
) -> list[Choice]:
    """Lists a user's edits, tags and selections of single episodes, leaving out name patterns."""
    choices = choices_in_edits(source, edits) if edits else []
    named = episodes_of_keys([row.episode for row in tagged], source) if tagged else {}
    choices += [
        Choice("tags_file", row.episode, named[row.episode], Edit(tags=dict(row.tags)))
        for row in tagged
        if row.tags and (named[row.episode] or "*" not in row.episode)
    ]
    # A pool has just the episodes that its index lists.
    if not source.is_collection:
        choices += [Choice("index", ref.name, ref) for ref in source.episodes if ref.member]
    exact = by_number_and_name(source.episodes) if wanted.include or wanted.exclude else {}
    lists: dict[Setting, Sequence[int | str]] = {
        "include": wanted.include or (),
        "exclude": wanted.exclude,
    }
    for setting, items in lists.items():
        singles = (item for item in dict.fromkeys(items) if item in exact or "*" not in str(item))
        choices += [Choice(setting, str(item), exact.get(item)) for item in singles]
    return choices


class Comparison:
    """Checks that a user's episode edits and selections still refer to the same recordings.

    The lock file says which recording each was made for. The attribute `strays` lists those that no
    longer match, and `lock` lists the rest, as the lock file's next content.
    """

    def __init__(
        self, choices: Sequence[Choice], locked: Sequence[Locked], identifier: Identifier
    ) -> None:
        self._identifier = identifier
        self._identities = identifier.identities(c.episode for c in choices if c.episode)
        self._by_key = {(entry.setting, entry.episode): entry for entry in locked}
        self._by_recording = {
            (entry.setting, entry.edit, entry.recording): entry
            for entry in locked
            if entry.recording != UNKNOWN
        }
        self._taken: set[tuple[Setting, int]] = set()
        self.strays: list[Stray] = []
        self.lock: list[Locked] = []

        alike = defaultdict(list)
        for choice in choices:
            alike[choice.setting, choice.edit].append(choice)
        placed = [found for group in alike.values() for found in self._place(group)]
        grids = identifier.grids(ref for choice, ref, _ in placed if choice.edit.step_ranges)
        for choice, episode, entry in placed:
            self._settle(choice, episode, entry, grids.get(episode.number))

    def _identity(self, choice: Choice) -> str | None:
        return self._identities[choice.episode.number] if choice.episode else None

    def _place(self, alike: Sequence[Choice]) -> Iterator[tuple[Choice, EpisodeRef, Locked | None]]:
        """Yields each of a user's identical edits or selections with its intended episode.

        The third item is its entry in the lock file, which records the recording that was meant.
        They may swap entries: once the user has corrected `exclude: [3, 4]` to `[2, 3]`, the 3
        rightly means the recording that 4 did. That is accepted only if all of them then match.
        """
        by_key = [self._by_key.get((choice.setting, choice.key)) for choice in alike]
        by_recording = [
            self._by_recording.get((choice.setting, choice.edit, self._identity(choice) or UNKNOWN))
            for choice in alike
        ]
        all_fit = all(
            same or not entry or entry.recording == self._identity(choice)
            for choice, entry, same in zip(alike, by_key, by_recording, strict=True)
        )
        for choice, entry, same in zip(alike, by_key, by_recording, strict=True):
            entry = (same or entry) if all_fit else entry
            if entry and entry.recording != self._identity(choice):
                yield from self._search(choice, entry)
            elif choice.episode:  # else it is a new one that names nothing, and has its own error
                yield choice, choice.episode, entry

    def _search(
        self, choice: Choice, entry: Locked
    ) -> Iterator[tuple[Choice, EpisodeRef, Locked | None]]:
        """Yields the episode that now holds the recording that a user edited or selected.

        If the recording is lost, it yields nothing and notes that in `strays`.
        """
        if entry.recording == UNKNOWN:
            reason = "it could not be read when it was chosen, and is mended, replaced or gone"
            self.strays.append(Stray(choice, None, None, reason))
            return
        copies = self._identifier.by_identity.get(entry.recording, ())
        free = [
            episode for episode in copies if (choice.setting, episode.number) not in self._taken
        ]
        if free:
            near = choice.episode.number if choice.episode else free[-1].number
            found = min(free, key=lambda episode: abs(episode.number - near))
            self._taken.add((choice.setting, found.number))
            yield choice, found, entry
        elif choice.episode and self._identity(choice) == UNKNOWN:  # the build reports the damage
            yield choice, choice.episode, entry
        elif choice.episode and _is_rewritten(entry.edit, choice.edit):
            yield choice, choice.episode, None
        elif choice.setting == "index":  # its recording may be one that the index does not list
            self.strays.append(Stray(choice, None, None, "it is another recording now"))
        else:
            reason = "its recording is gone, or has changed"
            if self._identifier.source.origin and UNKNOWN in self._identifier.by_identity:
                reason += ", or is in a file that `relock` has yet to fetch"
            self.strays.append(Stray(choice, None, None, reason))

    def _settle(
        self, choice: Choice, episode: EpisodeRef, entry: Locked | None, grid: Grid | None
    ) -> None:
        """Adds a user's episode edit or selection to `strays` if outdated, or else to `lock`.

        It is outdated if its recording was renumbered, or if resampling has shifted the steps that
        it refers to. One whose recording cannot be identified yet may be added to neither.
        """
        edit = moved = choice.edit
        made_for = entry.grid if entry and {*entry.edit.step_ranges} & {*edit.step_ranges} else None
        reasons = [] if episode is choice.episode else [f"its recording is now {label(episode)}"]
        if entry and made_for and grid:
            locked = entry.edit.step_ranges
            moves = {steps: _on_grid(steps, made_for, grid) for steps in locked}
            moved = _with_moved_steps(edit, moves)
        if (keep := moved.keep) != edit.keep:
            steps = f"[{keep[0]}, {keep[1] or 'null'}]" if keep else "none"
            reasons.append(f"the steps that show the moments of its `keep` are now {steps}")
        if moved.segments != edit.segments:
            reasons.append("other steps show the moments of its `segments` now")
        if reasons:
            is_lost = edit.keep and not keep
            self.strays.append(
                Stray(choice, None if is_lost else episode, moved, "; ".join(reasons))
            )
            return
        identity = entry.recording if entry else self._identities[episode.number]
        # What is to be used is locked once it can be read. A remote file may only be unfetched.
        if identity != UNKNOWN or (choice.leaves_out and not self._identifier.source.origin):
            self.lock.append(
                Locked(
                    setting=choice.setting,
                    episode=choice.key,
                    recording=identity,
                    edit=choice.edit,
                    grid=made_for or (grid[:2] if edit.step_ranges and grid else None),
                )
            )


def _is_rewritten(before: Edit, after: Edit) -> bool:
    """Tells whether the user changed every field of an episode's edit, making it a new edit."""
    old = before.record()
    return bool(old) and all(old.get(name) != value for name, value in after.record().items())


def _with_moved_steps(edit: Edit, moves: Mapping[StepRange, StepRange | None]) -> Edit:
    """Returns an episode's edit with each of its step ranges replaced as `moves` maps it.

    A range that maps to None is removed from the edit.
    """
    segments = tuple(
        segment.model_copy(update={"steps": steps})
        for segment in edit.segments
        if (steps := moves.get(segment.steps, segment.steps))
    )
    keep = edit.keep and moves.get(edit.keep, edit.keep)
    return edit.model_copy(update={"keep": keep, "segments": segments})


def _on_grid(steps: StepRange, before: tuple[float, float], now: Grid) -> StepRange | None:
    """Converts an edit's range to the steps that cover the same times in a resampled ROS bag.

    `before` and `now` give the steps' start time and period. Returns None if no step is left.
    """

    def nearest(step: int) -> int:
        position = (before[0] - now.start + step * before[1]) / now.period
        return min(max(math.floor(position + 0.501), 0), now.steps)

    if before == now[:2]:
        return steps
    start, end = nearest(steps[0]), None if steps[1] is None else nearest(steps[1])
    return (start, end) if start < (now.steps if end is None else end) else None


def stray_error(name: str, strays: Sequence[Stray]) -> RobodataError:
    """Returns the error for a user's edits and selections that now refer to other recordings."""
    lines = first_lines([f"  {stray}" for stray in strays], MOST_LISTED)
    remedy = f"`robodata relock {name}` rewrites them to follow their recordings."
    if file := next(filter(None, (stray.foreign_file for stray in strays)), None):
        remedy = (
            f"Give the {file} the numbers or names that its recordings have now, take out those "
            "that are gone, and build again."
        )
    elif not all(stray.now for stray in strays):
        remedy = (
            f"`robodata relock {name} --remove-lost` takes out those whose recording is lost, and "
            "rewrites any others to follow theirs."
        )
    return RobodataError(
        "\n".join(
            [
                "these choices were made for other recordings or steps than they name now:",
                *lines,
                f"{remedy} If they are right as they stand, run `robodata relock {name} "
                "--as-written`.",
            ]
        )
    )
