"""Decides where each episode lies in a camera's shared videos, as docs/repairs.md describes.

A listing that fits the files is followed. One that does not gives way to counting, unless it points
to another way of filling the videos: then nothing tells which is right, and the episodes are bad.

The examples are of three episodes with 10, 20 and 30 rows, at 10 fps.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING

from robodata_pipeline.core.errors import some_of
from robodata_pipeline.sources.lerobot.evidence import Evidence
from robodata_pipeline.sources.lerobot.frame_ranges import (
    FrameRange,
    Ranges,
    gaps_between,
    without_conflicts,
)
from robodata_pipeline.sources.tracks import Clip

if TYPE_CHECKING:
    from robodata_pipeline.media.video import VideoFacts


@dataclass
class Placed:
    """Each episode's clip of a camera's shared videos, or the reason why it has none."""

    clips: dict[int, Clip | str] = field(default_factory=dict)
    counted: list[int] = field(default_factory=list)  # episodes placed against the listing
    partly_used: list[str] = field(default_factory=list)  # videos with frames of no episode


def place_episodes(evidence: Evidence) -> Placed:
    """Finds each episode's clip in LeRobot v3's shared videos, by metadata or by counting rows."""
    placed = Placed()
    if evidence.all_agree():
        placed.clips.update(evidence.claims)
    elif counted := evidence.counted_throughout():
        _choose_listing_or_counting(evidence, counted, placed)
    else:
        _place_video_by_video(evidence, placed)
    return placed


def _place_video_by_video(evidence: Evidence, placed: Placed) -> None:
    """Finds each episode's clip in LeRobot's shared videos, taking one video at a time.

    An episode that the metadata assigns to no video is marked as bad.
    """
    if unplaced := evidence.rows.keys() - evidence.claims.keys():
        why = evidence.why_counting_fails(evidence.files, evidence.rows)
        for number in unplaced:
            placed.clips[number] = f"the listing does not say where its frames lie, and {why}"
    by_file = defaultdict(list)
    for number, claim in evidence.claims.items():
        by_file[claim.file].append(number)
    for file, numbers in by_file.items():
        video = evidence.probe(file) if file in evidence.files else None
        if not video:  # reading it will say why
            placed.clips.update({number: evidence.claims[number] for number in numbers})
        elif counted := evidence.counted([file], numbers):
            _choose_listing_or_counting(evidence, counted, placed)
        elif evidence.sums_miss_the_end(video, numbers):
            _refuse_added_up_times(evidence, file, video, numbers, placed)
        else:
            _follow_measured_times(evidence, file, video, numbers, placed)
    _refuse_renumbered_videos(evidence, by_file, placed)


def _choose_listing_or_counting(evidence: Evidence, counted: Ranges, placed: Placed) -> None:
    """Stores in `placed` each episode's time range in a shared video, or an error message.

    The videos have one frame for each row. Take episodes of 10, 20 and 30 rows in 60 frames at 10
    fps. Metadata times of 5-6, 0-2 and 2-5 s fill the video, and are used. 7-8, 8-10 and 10-13 s
    lie outside it, so rows are counted instead. 5-6 s with nonsense for the others contradicts the
    counting, so all three are bad.
    """
    listed = evidence.listed(counted)
    frame_counts = {frames.file: frames.stop for frames in counted.values()}
    # Some writers give the time of the last frame for the end, which is one frame short.
    right_length = {
        number: frames._replace(stop=frames.first + evidence.rows[number])
        for number, frames in listed.items()
        if evidence.rows[number] - frames.length in (0, 1)
    }
    credible = without_conflicts(right_length, frame_counts)

    if len(credible) == len(counted):
        taken = credible
    elif _fills_with_other_lengths(listed, counted, frame_counts):
        taken = _agreed(listed, counted)
    elif len(right_length) == len(counted) and _only_starts_elsewhere(evidence, right_length):
        taken = counted
    elif _suggests_another_order(credible, counted, frame_counts):
        taken = _agreed(listed, counted)
    else:
        taken = counted

    for number in counted:
        if number not in taken:
            other = listed.get(number) or "what the other episodes leave free"
            placed.clips[number] = (
                f"there are two readings of its video: {counted[number]} by counting rows, and "
                f"{other} by the listing. Mend the listing, or delete it to go by counting"
            )
        elif taken[number] == listed.get(number):
            placed.clips[number] = evidence.claims[number]
        else:
            placed.clips[number] = _clip_of(evidence, taken[number])
            placed.counted.append(number)


def _fills_with_other_lengths(listed: Ranges, counted: Ranges, frames: dict[str, int]) -> bool:
    """Tells whether LeRobot's metadata gives every frame of the videos to exactly one episode."""
    places_all = len(without_conflicts(listed, frames)) == len(counted)
    return places_all and not gaps_between(listed.values(), frames)


def _only_starts_elsewhere(evidence: Evidence, listed: Ranges) -> bool:
    """Tells whether episodes' listed video times follow each other in order, but may start late.

    Times like 7-8, 8-10 and 10-13 s come from a clock that was not reset for each video. It is
    false if episode numbers are missing, since a deleted episode could explain the late start.
    """
    if evidence.skips_episodes:
        return False
    for before, after in pairwise(listed.values()):
        if before.file == after.file:
            follows = before.stop == after.first
        else:
            follows = evidence.position_of(before.file) < evidence.position_of(after.file)
        if not follows:
            return False
    return True


def _suggests_another_order(credible: Ranges, counted: Ranges, frames: dict[str, int]) -> bool:
    """Tells whether LeRobot's metadata credibly puts a video's episodes out of numerical order.

    Take episodes of 10, 20 and 30 rows in 60 frames. Listing the first at frames 50-60 is credible,
    since the others fit before it. Listing it at 5-15 is not, since no episode could fill the 5
    frames before it.
    """
    shortest = min(counted[number].length for number in counted if number not in credible)
    leaves_room = all(gap >= shortest for gap in gaps_between(credible.values(), frames))
    return leaves_room and any(credible[number] != counted[number] for number in credible)


def _agreed(listed: Ranges, counted: Ranges) -> Ranges:
    """Returns the episodes' frame ranges on which LeRobot's metadata and row counting agree."""
    return {number: frames for number, frames in counted.items() if listed.get(number) == frames}


def _clip_of(evidence: Evidence, frames: FrameRange) -> Clip:
    """Turns a range of a video's frames into the seconds at which it starts and ends."""
    video = evidence.probe(frames.file)
    assert video, "its frames were counted"
    end = video.times[frames.stop] if frames.stop < len(video.times) else video.end
    return Clip(frames.file, float(video.times[frames.first]), float(end))


def _refuse_added_up_times(
    evidence: Evidence, file: str, video: "VideoFacts", numbers: list[int], placed: Placed
) -> None:
    """Marks episodes as bad where their start times in a shared video cannot be trusted.

    It is for times that were added up from row counts, not measured, and that miss the video's end.
    If episodes of 10, 20 and 30 rows share 64 frames, the four extra frames could be anywhere, so
    only the first episode is kept. If frames are missing, as with 56, none is kept.
    """
    listed = evidence.listed(numbers)
    has_spare = max(frames.stop for frames in listed.values()) < len(video.times)
    why = evidence.why_counting_fails([file], numbers)
    remedy = "cut spare frames off the video" if has_spare else "fetch the video again"
    for number, frames in listed.items():
        if has_spare and frames == FrameRange(file, 0, evidence.rows[number]):
            placed.clips[number] = evidence.claims[number]
        else:
            placed.clips[number] = (
                f"the listing gives it {frames} only by adding up rows, but {why}. "
                f"Write the episodes' true times into the listing, or {remedy}"
            )


def _follow_measured_times(
    evidence: Evidence, file: str, video: "VideoFacts", numbers: list[int], placed: Placed
) -> None:
    """Records each episode's clip of a shared video, or why it has none, in `placed`.

    Clips follow the start and end times in LeRobot's metadata, for videos whose frames and
    episodes' rows differ in number. An episode is bad if its range is too short, overlaps another
    or lies outside the video. The video's other episodes are then bad too, unless every range
    starts just where the one before it ends.
    """
    listed, frame_counts = evidence.listed(numbers), {file: len(video.times)}
    fitting = {
        number
        for number, frames in without_conflicts(listed, frame_counts).items()
        if frames.length >= _fewest_frames(evidence.rows[number], evidence.fps, video)
    }
    in_order = [FrameRange(file, 0, 0), *sorted(listed.values())]
    is_end_to_end = all(before.stop == after.first for before, after in pairwise(in_order))
    why = evidence.why_counting_fails([file], numbers)
    for number, frames in listed.items():
        given = f"the listing gives it {frames}"
        if number not in fitting:
            rows = evidence.rows[number]
            placed.clips[number] = f"{given} for its {rows:,} rows, which does not fit, and {why}"
        elif is_end_to_end or len(fitting) == len(numbers):
            placed.clips[number] = evidence.claims[number]
        else:
            placed.clips[number] = f"{given} but is wrong about others in that video, and {why}"
    if gaps_between(listed.values(), frame_counts):
        placed.partly_used.append(file)


def _fewest_frames(rows: int, fps: float | None, video: "VideoFacts") -> int:
    """Returns the fewest video frames that an episode with this many rows must have.

    That is one for each row, or fewer if the video's frame rate is below the dataset's fps.
    """
    frames_a_row = 1 / (video.period * fps) + 0.01 if fps else 1
    return rows if frames_a_row >= 1 else int(rows * frames_a_row) - 1


def _refuse_renumbered_videos(evidence: Evidence, claimed: Collection[str], placed: Placed) -> None:
    """Marks episodes as bad if their video files seem to have been renumbered.

    If the metadata names files 1 and 2 but the disk has 0 and 1, "file 1" could mean either.
    """
    files = list(evidence.files)
    unclaimed = [file for file in files if file not in claimed]
    missing = sorted(set(claimed) - set(files))
    if not unclaimed or not missing:
        return
    doubtful = {*files[files.index(unclaimed[0]) :], *missing}
    for number, clip in placed.clips.items():
        if isinstance(clip, Clip) and clip.file in doubtful:
            placed.clips[number] = (
                f"the listing puts it in {clip.file}, but it also names {some_of(missing, 3)}, "
                f"which is missing, and puts nothing in {unclaimed[0]}"
            )
