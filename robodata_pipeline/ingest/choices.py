"""Compares what the user chose of single episodes with the recordings that they chose it for.

An edit, or an item of `include`, `exclude` or a pool's index, names an episode by its number or
name. Those come to mean other recordings when a source is renumbered, so the lock file keeps each
one's identity.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from robodata_pipeline.config.dataset import EpisodeSelection
from robodata_pipeline.config.edits import NO_EDIT, Edit, Edits
from robodata_pipeline.config.lock_file import Locked, Setting
from robodata_pipeline.core.errors import RobodataError, first_lines
from robodata_pipeline.core.identity import UNKNOWN
from robodata_pipeline.core.source import EpisodeRef, SourceIndex
from robodata_pipeline.ingest.edits import episodes_of_edits
from robodata_pipeline.ingest.identifier import Grid, Identifier
from robodata_pipeline.ingest.selection import by_number_and_name, label

MOST_LISTED = 200

Keep = tuple[int, int | None]


class Choice(NamedTuple):
    """One place where the user refers to a single episode by its number or name.

    That is an edit, an item of `include` or `exclude`, or a row in the index of pooled datasets.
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

    Its number or name now means another recording, or its `keep` range other moments.
    """

    choice: Choice
    now: EpisodeRef | None  # where its recording is; None if that, or all that it kept, is lost
    keep: Keep | None  # the steps that show its moments now
    reason: str

    def __str__(self) -> str:
        setting, key = self.choice.setting, self.choice.key
        prefix = "episodes." if setting in ("include", "exclude") else ""
        return f"{prefix}{setting}, {key}: {self.reason}"


def choices_in_edits(source: SourceIndex, edits: Edits) -> list[Choice]:
    """Lists the user's episode edits that change something, each with the episode it names now."""
    episodes = episodes_of_edits(edits, source)
    return [
        Choice("edits", key, episodes[key], edit)
        for key, edit in edits.by_episode.items()
        if edit != NO_EDIT
    ]


def choices_in(source: SourceIndex, wanted: EpisodeSelection, edits: Edits | None) -> list[Choice]:
    """Lists a user's edits and selections of single episodes, leaving out name patterns."""
    choices = choices_in_edits(source, edits) if edits else []
    # A pool has just the episodes that its index lists.
    choices += [
        Choice("index", episode.name, episode) for episode in source.episodes if episode.member
    ]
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
    """Checks that a user's episode edits and selections still mean the same recordings.

    The lock file says which recording each was made for. Those that no longer match are listed in
    `strays`, and the rest in `lock`, which is the lock file's next content.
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
        grids = identifier.grids(episode for choice, episode, _ in placed if choice.edit.keep)
        for choice, episode, entry in placed:
            self._settle(choice, episode, entry, grids.get(episode.number))

    def _identity(self, choice: Choice) -> str | None:
        return self._identities[choice.episode.number] if choice.episode else None

    def _place(self, alike: Sequence[Choice]) -> Iterator[tuple[Choice, EpisodeRef, Locked | None]]:
        """Yields each edit or selection with the episode it was made for, and its lock file entry.

        Identical ones may swap entries: once the user has corrected `exclude: [3, 4]` to `[2, 3]`,
        the 3 rightly means the recording that 4 did. That is accepted only if all of them then
        match.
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
        """Finds the recording that an edit or selection was made for, or notes that it is lost."""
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
        """Adds a user's edit or selection of an episode to `lock` if it is still right.

        If its recording has another number now, or its `keep` range other steps, it goes to
        `strays`.
        """
        keep = choice.edit.keep
        made_for = entry.grid if entry and entry.edit.keep == keep else None
        reasons = [] if episode is choice.episode else [f"its recording is now {label(episode)}"]
        if keep and made_for and grid:
            keep = _on_grid(keep, made_for, grid)
        if keep != choice.edit.keep:
            steps = f"[{keep[0]}, {keep[1] or 'null'}]" if keep else "none"
            reasons.append(f"the steps that show the moments of its `keep` are now {steps}")
        if reasons:
            is_lost = choice.edit.keep and not keep
            self.strays.append(
                Stray(choice, None if is_lost else episode, keep, "; ".join(reasons))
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
                    grid=made_for or (grid[:2] if keep and grid else None),
                )
            )


def _is_rewritten(before: Edit, after: Edit) -> bool:
    """Tells whether every field of an episode's edit has changed, so that it counts as new."""
    old = before.record()
    return bool(old) and all(old.get(name) != value for name, value in after.record().items())


def _on_grid(keep: Keep, before: tuple[float, float], now: Grid) -> Keep | None:
    """Converts a `keep` range to the steps that cover the same times in a resampled ROS bag.

    `before` and `now` give the steps' start time and period. Returns None if no step is left.
    """

    def nearest(step: int) -> int:
        position = (before[0] - now.start + step * before[1]) / now.period
        return min(max(math.floor(position + 0.501), 0), now.steps)

    if before == now[:2]:
        return keep
    start, end = nearest(keep[0]), None if keep[1] is None else nearest(keep[1])
    return (start, end) if start < (now.steps if end is None else end) else None


def stray_error(name: str, strays: Sequence[Stray]) -> RobodataError:
    """Returns the error that lists the edits and selections which name other recordings now."""
    lines = first_lines([f"  {stray}" for stray in strays], MOST_LISTED)
    remedy = f"`robodata relock {name}` rewrites them to follow their recordings."
    if any(stray.choice.setting == "index" for stray in strays):
        remedy = "Give the index file the numbers that its recordings have now, and build again."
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
