"""Reads the index of each file that stands alone, and joins those that are one recording."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from robodata_pipeline.core.errors import some_of
from robodata_pipeline.sources.bags.clocks import SECOND
from robodata_pipeline.sources.bags.containers import open_container
from robodata_pipeline.sources.bags.listing import read_each
from robodata_pipeline.sources.bags.recordings import BagFiles
from robodata_pipeline.sources.base import CachedMap

# A recorder that splits ends each name in the part's number. It may put the time before that.
_PART = re.compile(r"(?P<prefix>.*?)(?P<time>\d{4}([-_]\d\d){5})?_(?P<number>[0-9]{1,9})")
_LONGEST_SEAM = SECOND // 4  # a recorder that is started anew takes longer
_LONGEST_TIMED_SEAM = SECOND  # where the names, too, say that the files are parts
_EVEN_WITHIN = 1.05


class _Index(NamedTuple):
    """What a bag file's index says about its messages."""

    topics: Sequence[str]  # those with messages
    span: Sequence[int]  # the log times of the first and the last message, if it has them
    size: int  # of the file
    has_lone_message: bool  # on some topic, as an episode's instruction is
    labels: Mapping[str, str]


def with_indexes(
    root: Path, found: Sequence[BagFiles], join_parts: bool | None, cached_map: CachedMap
) -> tuple[list[BagFiles], list[str]]:
    """Returns the ROS bags with their topics filled in and split ones joined, and warnings.

    A bag that has no metadata file gets its topics from its own index.
    """
    alone = [recording for recording in found if not recording.metadata]
    results = read_each(_read_index, root, alone, cached_map)
    indexes = {name: _Index(**facts) for name, facts in results.items() if "fault" not in facts}
    recordings = {recording.name: recording for recording in found}
    for name, index in indexes.items():
        recordings[name] = replace(
            recordings[name], topics=tuple(index.topics), labels=index.labels
        )

    joined, apart = [], []
    for names in _unbroken_series(indexes) if join_parts is not False else ():
        label = f"{names[0]} to {names[-1]}"
        if not (join_parts or _is_timed(names[0])):
            if not _look_split([indexes[name] for name in names]):
                apart.append(label)
                continue
            joined.append(label)
        parts = [recordings[names[0]], *map(recordings.pop, names[1:])]
        recordings[names[0]] = replace(
            parts[0],
            parts=tuple(file for part in parts for file in part.parts),
            topics=tuple(dict.fromkeys(topic for part in parts for topic in part.topics)),
            labels={name: text for part in parts[::-1] for name, text in part.labels.items()},
        )
    warnings = []
    if joined:
        warnings.append(
            f"{some_of(joined, 3)} are taken as the parts of one split recording; "
            "`join_parts: true` confirms it, and `false` makes each file an episode"
        )
    if apart:
        warnings.append(
            f"{some_of(apart, 3)} follow each other without a break, but are taken as an episode "
            "each; `join_parts: false` confirms it, and `true` makes them one recording"
        )
    return list(recordings.values()), warnings


def _read_index(root: Path, recording: BagFiles) -> dict[str, Any]:
    path = root / recording.parts[0]
    with open_container(path) as container:
        counts, span, labels = container.declared(), container.span(), container.labels()
        topics = +counts if counts else [channel.topic for channel in container.channels()]
    has_lone_message = counts is not None and 1 in counts.values()
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
    return _Index(sorted(set(topics)), span or (), size, has_lone_message, labels)._asdict()


def _unbroken_series(indexes: Mapping[str, _Index]) -> Iterator[list[str]]:
    """Finds runs of consecutively numbered bag files that each begin where the last one ended."""
    series: list[list[str]] = []
    awaiting: dict[tuple[str, int], list[list[str]]] = defaultdict(list)  # by their next name
    named = [(part, name) for name in indexes if (part := _PART.fullmatch(name))]
    for part, name in sorted(named, key=lambda pair: int(pair[0]["number"])):
        if not (span := indexes[name].span):
            continue
        prefix, number = part["prefix"], int(part["number"])
        before = awaiting[prefix, number]
        longest = _LONGEST_TIMED_SEAM if part["time"] else _LONGEST_SEAM
        for names in before:
            start, end = indexes[names[-1]].span
            if -_LONGEST_SEAM <= span[0] - end <= longest and span[0] - start > _LONGEST_SEAM:
                before.remove(names)
                break
        else:
            series.append(names := [])
        names.append(name)
        awaiting[prefix, number + 1].append(names)
    return (names for names in series if len(names) > 1)


def _is_timed(name: str) -> bool:
    """Tells whether a bag file has the recorder's default name, with a time and a part number."""
    return bool((part := _PART.fullmatch(name)) and part["time"])


def _look_split(parts: Sequence[_Index]) -> bool:
    """Tells whether bag files were split at one size or duration, and not at episodes' ends."""
    if all(part.has_lone_message for part in parts):
        return False
    sizes = [part.size for part in parts]
    durations = [part.span[1] - part.span[0] for part in parts]
    return any(max(each) <= _EVEN_WITHIN * min(each[:-1]) for each in (sizes, durations))
