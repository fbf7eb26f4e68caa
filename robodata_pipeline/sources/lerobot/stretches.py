"""Where each episode lies in a camera's shared videos.

There are two kinds of evidence. The listing gives a file and two times. Counting lays the episodes
end to end in order, and applies only if their rows fill the videos exactly. A listing that fits the
files is followed. One that does not gives way to counting, unless it points to another way of
filling the videos: then nothing can tell which is right, and the episodes are bad. A listing whose
times are only the rows added up adds no evidence, so it fails wherever counting does.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from itertools import dropwhile, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from robodata_pipeline.core.errors import some_of
from robodata_pipeline.sources.tracks import Clip

if TYPE_CHECKING:
    from robodata_pipeline.media.video import VideoFacts


class Span(NamedTuple):
    """Frames of one video, the end excluded. They may lie outside it."""

    file: str
    first: int
    stop: int

    def __str__(self) -> str:
        return f"frames {self.first:,} to {self.stop - 1:,} of {self.file}"


class Placed(NamedTuple):
    clips: dict[int, Clip]
    faults: dict[int, str]
    counted: list[int]  # the episodes that were placed by counting, against the listing
    partly_used: list[str]  # videos with frames that the listing gives to no episode


class Stretches:
    def __init__(
        self,
        files: Mapping[str, tuple[int, int] | None],
        rows: dict[int, int | None],
        claims: Mapping[int, Clip],
        fps: float | None,
        declared_episodes: int,
        probe: Callable[[str], "VideoFacts | None"],
    ) -> None:
        """`files` are in order, with their chunks and numbers. `rows` covers every episode that
        may have frames in them, and `claims` those that the listing places, both in order.
        `probe` gives None for a video that cannot be read.
        """
        self._files, self._rows, self._claims = files, rows, claims
        self._fps, self._probe_once, self._probe = fps, probe, cache(probe)
        self._episode_count = max(declared_episodes, max(rows, default=-1) + 1)
        self._placed = Placed({}, {}, [], [])

    def place(self) -> Placed:
        if self._is_evidently_right():
            return Placed(dict(self._claims), {}, [], [])
        # Episodes of unknown length at the very end cannot shift the others.
        numbers = list(dropwhile(lambda number: not self._rows[number], reversed(self._rows)))
        everything = self._count(list(self._files), numbers[::-1])
        if everything and self._nothing_is_missing():
            self._weigh(everything)
            return self._placed
        by_file = defaultdict(list)
        for number, claim in self._claims.items():
            by_file[claim.file].append(number)
        if unclaimed := self._rows.keys() - self._claims.keys():
            why = self._shortfall(self._files, self._rows)
            fault = f"the listing does not say where its frames lie, and {why}"
            self._placed.faults.update(dict.fromkeys(unclaimed, fault))
        for file, numbers in by_file.items():
            if file not in self._files or not self._probe(file):  # reading it will say why
                self._placed.clips.update({number: self._claims[number] for number in numbers})
            elif counted := self._count([file], numbers):
                self._weigh(counted)
            elif self._sums_miss_the_end(file, numbers):
                self._doubt_sums(file, numbers)
            else:
                self._follow_listing(file, numbers)
        self._doubt_file_numbers(by_file)
        return self._placed

    def _is_evidently_right(self) -> bool:
        """The usual case, told without keeping the time of every frame: there can be millions."""
        if not self._fps or not self._claims or self._claims.keys() != self._rows.keys():
            return False
        slack, bounds = 0.5 / self._fps, dict[str, list[int]]()
        for number, claim in self._claims.items():
            if claim.file in bounds and claim.file != next(reversed(bounds)):
                return False
            frames = bounds.setdefault(claim.file, [0])
            frames.append(frames[-1] + (self._rows[number] or 0))
            start, end = frames[-2] / self._fps, frames[-1] / self._fps
            if max(abs(claim.start - start), abs((claim.end or 0) - end)) > slack:
                return False
        if list(bounds) != list(self._files):
            return False
        for file, frames in bounds.items():
            if not (video := self._probe_once(file)) or len(video.times) != frames[-1]:
                return False
            times = np.append(video.times, video.end)[frames]
            if np.abs(times - np.divide(frames, self._fps)).max() >= slack:
                return False
        return True

    def _count(self, files: Sequence[str], numbers: Sequence[int]) -> dict[int, Span] | None:
        """The episodes end to end, if they fill the videos exactly."""
        spans, waiting = {}, iter(numbers)
        for file in files:
            if not (video := self._probe(file)):
                return None
            at = 0
            while at < len(video.times):
                if (number := next(waiting, None)) is None or not (rows := self._rows[number]):
                    return None
                spans[number] = Span(file, at, at := at + rows)
            if at > len(video.times):
                return None
        return spans if len(spans) == len(numbers) else None

    def _nothing_is_missing(self) -> bool:
        """A lost table and a lost video of the same length would cancel out, and shift the rest."""
        if all(n in self._claims and self._claims[n].file in self._files for n in self._rows):
            return True
        positions = [(0, -1), *(position or (0, 0) for position in self._files.values())]
        return list(self._rows) == list(range(len(self._rows))) and all(
            after in ((chunk, number + 1), (chunk + 1, 0))
            for (chunk, number), after in pairwise(positions)
        )

    def _listed(self, numbers: Collection[int]) -> dict[int, Span]:
        """The listing's stretches, of those that lie in videos which can be read."""
        spans = {}
        for number in numbers:
            claim = self._claims.get(number)
            if claim and claim.file in self._files and (video := self._probe(claim.file)):
                first, stop = (_frame_at(video, time) for time in (claim.start, claim.end or 0))
                spans[number] = Span(claim.file, first, stop)
        return spans

    def _weigh(self, counted: dict[int, Span]) -> None:
        listed = self._listed(counted)
        lengths = {span.file: span.stop for span in counted.values()}
        rows = {number: span.stop - span.first for number, span in counted.items()}
        # Some writers give the time of the last frame for the end.
        whole = {
            number: span._replace(stop=span.first + rows[number])
            for number, span in listed.items()
            if span.stop - span.first in (rows[number], rows[number] - 1)
        }
        credible = _apart(whole, lengths)
        if len(credible) == len(counted):  # it fills the videos too, in whatever order
            self._take(credible, listed)
            return
        shortest = min(rows[number] for number in counted if number not in credible)
        has_room_for_the_rest = all(gap >= shortest for gap in _gaps(credible.values(), lengths))
        all_apart = len(_apart(listed, lengths)) == len(counted)
        fills_otherwise = all_apart and not _gaps(listed.values(), lengths)
        contradicts = any(span != counted[number] for number, span in credible.items())
        is_displaced = len(whole) == len(counted) and self._runs_in_order(list(whole.values()))
        if not fills_otherwise and (is_displaced or not (contradicts and has_room_for_the_rest)):
            self._take(counted, listed)
            return
        agreed = {n: span for n, span in counted.items() if listed.get(n) == span}
        self._take(agreed, listed)
        for number in counted.keys() - agreed.keys():
            other = listed.get(number) or "what the other episodes leave free"
            self._placed.faults[number] = (
                f"there are two readings of its video: {counted[number]} by counting rows, and "
                f"{other} by the listing. Mend the listing, or delete it to go by counting"
            )

    def _runs_in_order(self, spans: Sequence[Span]) -> bool:
        """Whether the listing lays the episodes end to end too, and only starts elsewhere.

        A clock that runs on from video to video does that. After a deleted episode, though, a
        late start may be right.
        """
        return len(self._rows) == max(self._rows) + 1 and all(
            a.stop == b.first
            if a.file == b.file
            else (self._files[a.file] or (0, 0)) < (self._files[b.file] or (0, 0))
            for a, b in pairwise(spans)
        )

    def _take(self, spans: Mapping[int, Span], listed: Mapping[int, Span]) -> None:
        for number, span in spans.items():
            if listed.get(number) == span:
                self._placed.clips[number] = self._claims[number]
            elif video := self._probe(span.file):
                end = video.times[span.stop] if span.stop < len(video.times) else video.end
                self._placed.clips[number] = Clip(
                    span.file, float(video.times[span.first]), float(end)
                )
                self._placed.counted.append(number)

    def _sums_miss_the_end(self, file: str, numbers: list[int]) -> bool:
        """Whether the listing's times are the rows added up, and the video ends at another."""
        video = self._probe(file)
        assert video
        numbers = sorted(numbers, key=lambda number: self._claims[number].start)
        listed = np.array([(self._claims[n].start, self._claims[n].end or 0) for n in numbers])
        sums = np.cumsum([0, *(self._rows[number] or 0 for number in numbers)])
        end = float(listed[-1, 1])
        pace = end / max(sums[-1], 1)  # seconds a row: the declared rate may be wrong
        if len(numbers) < 2 or np.abs(listed - np.c_[sums[:-1], sums[1:]] * pace).max() >= pace / 2:
            return False
        # A video at another rate than the table's may end up to a frame apart from it.
        if abs(video.end - end) < 0.9 * max(pace, video.period):
            return False
        return not self._others_follow(numbers[-1], len(video.times) - _frame_at(video, end))

    def _others_follow(self, last: int, spare: int) -> bool:
        """Whether the next episodes, which the listing lacks, account for the spare frames."""
        for number in range(last + 1, self._episode_count):
            if spare <= 0 or number in self._claims:
                break
            spare -= self._rows.get(number) or spare
            if not spare:
                return True
        return False

    def _doubt_sums(self, file: str, numbers: list[int]) -> None:
        """Any episode may be the one with more or fewer frames, which shifts all after it."""
        video, listed = self._probe(file), self._listed(numbers)
        assert video
        has_spare = max(span.stop for span in listed.values()) < len(video.times)
        why = self._shortfall([file], numbers)
        remedy = "cut spare frames off the video" if has_spare else "fetch the video again"
        for number, span in listed.items():
            # The first has nothing before it, so it is like an episode whose own video is longer.
            if has_spare and span == Span(file, 0, self._rows[number] or 0):
                self._placed.clips[number] = self._claims[number]
            else:
                self._placed.faults[number] = (
                    f"the listing gives it {span} only by adding up rows, but {why}. "
                    f"Write the episodes' true times into the listing, or {remedy}"
                )

    def _follow_listing(self, file: str, numbers: list[int]) -> None:
        """For a video with more or fewer frames than its episodes have rows."""
        video, listed = self._probe(file), self._listed(numbers)
        assert video
        # A slower video rightly has fewer frames than the table has rows.
        share = min(1, 1 / (video.period * self._fps) + 0.01) if self._fps else 1
        fitting = {
            number
            for number, span in _apart(listed, {file: len(video.times)}).items()
            if span.stop - span.first >= int((self._rows[number] or 0) * share) - (share < 1)
        }
        why = self._shortfall([file], numbers)
        if _gaps(listed.values(), {file: len(video.times)}):
            self._placed.partly_used.append(file)
        # Where one stretch is wrong, the others are believed only if each starts as another ends.
        spans = sorted(listed.values())
        is_chain = all(a.stop == b.first for a, b in pairwise([Span(file, 0, 0), *spans]))
        for number in numbers:
            if number in fitting and (is_chain or len(fitting) == len(numbers)):
                self._placed.clips[number] = self._claims[number]
            else:
                doubt = (
                    "but is wrong about others in that video"
                    if number in fitting
                    else f"for its {self._rows[number] or 0:,} rows, which does not fit"
                )
                self._placed.faults[number] = (
                    f"the listing gives it {listed[number]} {doubt}, and {why}"
                )

    def _doubt_file_numbers(self, claimed: Collection[str]) -> None:
        """With one video unclaimed and another missing, the files' numbers may be shifted."""
        files = list(self._files)
        unclaimed = [at for at, file in enumerate(files) if file not in claimed]
        if unclaimed and (missing := sorted(set(claimed) - set(files))):
            doubtful = {*files[unclaimed[0] :], *missing}
            why = (
                f"but it also names {some_of(missing, 3)}, which is missing, and puts nothing in "
                f"{files[unclaimed[0]]}"
            )
            for number, clip in list(self._placed.clips.items()):
                if clip.file in doubtful:
                    del self._placed.clips[number]
                    self._placed.faults[number] = f"the listing puts it in {clip.file}, {why}"

    def _shortfall(self, files: Collection[str], numbers: Collection[int]) -> str:
        """Why counting cannot tell."""
        if unreadable := [file for file in files if not self._probe(file)]:
            return f"{some_of(unreadable, 3)} is truncated or damaged"
        frames = sum(len(video.times) for file in files if (video := self._probe(file)))
        rows = sum(self._rows[number] or 0 for number in numbers)
        counts = f"there are {frames:,} frames for {rows:,} rows in {some_of(list(files), 3)}"
        if frames > rows:
            return f"{counts}: the spare {frames - rows:,} could lie before it or after it"
        if frames < rows:
            return counts
        if not all(self._files[file] for file in files):
            return f"{counts}, whose names give no order: number them like file-000.mp4"
        return f"{counts}, but a table or a video between them is missing or cut short"


def _frame_at(video: "VideoFacts", seconds: float) -> int:
    if not 0 <= seconds <= video.end:  # as if the video went on
        beyond = np.clip((seconds - video.end * (seconds > 0)) / video.period, -1e15, 1e15)
        return len(video.times) * (seconds > 0) + round(float(beyond))
    return int(np.searchsorted(video.times, seconds - video.period / 2))


def _apart(spans: Mapping[int, Span], lengths: Mapping[str, int]) -> dict[int, Span]:
    """Those that lie inside their videos and share no frame with another that does."""
    inside = {
        n: span
        for n, span in spans.items()
        if 0 <= span.first < span.stop <= lengths.get(span.file, 0)
    }
    furthest = None
    for number, span in sorted(inside.items(), key=lambda item: item[1]):
        if furthest is not None and spans[furthest].file == span.file:
            if span.first < spans[furthest].stop:
                inside.pop(furthest, None)
                del inside[number]
            if span.stop <= spans[furthest].stop:
                continue
        furthest = number
    return inside


def _gaps(spans: Collection[Span], lengths: Mapping[str, int]) -> list[int]:
    """The lengths of the runs of frames that none of `spans` covers."""
    edges = [Span(file, at, at) for file, length in lengths.items() for at in (0, length)]
    pairs = pairwise(sorted([*spans, *edges]))
    return [b.first - a.stop for a, b in pairs if a.file == b.file and b.first > a.stop]
