"""Lists the episodes in recordings, which takes reading them only for a rate or for cutting."""

import time
from collections.abc import Collection, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from robodata_pipeline.core.errors import BadEpisode, naming
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.source import as_fps
from robodata_pipeline.sources.base import CachedMap
from robodata_pipeline.sources.cutting import MARKERS, find_stretches
from robodata_pipeline.sources.description import Keys, ListedEpisode
from robodata_pipeline.sources.files.layout import Recording, is_named_like_an_episode, suffix_of
from robodata_pipeline.sources.files.readers import OpenTables, Tables, open_tables
from robodata_pipeline.sources.walk import number_in
from robodata_pipeline.storage.fingerprints import mark_if_unsettled, signature_of

_RATES = ("fps", "frame_rate", "control_freq", "control_frequency", "control_hz", "hz")
# Other names that recorders give the markers of `cutting`.
_SYNONYMS = {
    **dict.fromkeys(("episode", "episode_idx"), "episode_index"),
    **dict.fromkeys(("done", "dones", "terminal", "terminated", "truncated"), "terminals"),
}
_FLAGS = ("terminals", "timeouts")


class EpisodePlace(NamedTuple):
    """The files that hold an episode and, if they hold several episodes, which rows are its own."""

    recording: Recording
    tables: Tables
    stretches: tuple[range, ...] = ()
    digest: str = ""  # of `stretches`
    part: int = 0


def markers_in(contents: OpenTables, name: str) -> dict[str, str]:
    """Finds the arrays, such as `terminals`, that mark where the episodes in one file end.

    Returns each one's key with the standard name of that kind of marker.
    """
    markers, is_one = {}, is_named_like_an_episode(name)
    # A marker that cannot be read is a fault, or else many episodes would pass for one.
    for key in contents.arrays if is_one else (*contents.arrays, *contents.unreadable):
        last = key.rpartition("/")[2].lower()
        kind = _SYNONYMS.get(last, last)
        # Within episode_7.npz, a flag only says that the task is solved for the moment.
        if kind in MARKERS and not (kind in _FLAGS and is_one):
            markers[key] = kind
    return markers


def rate_key(contents: OpenTables) -> str | None:
    """Returns the key, such as `fps`, under which an episode's file states its steps per second."""
    keys = {key.rpartition("/")[2].lower(): key for key in reversed(contents.tags)}
    return next((keys[name] for name in _RATES if name in keys), None)


def list_episodes(
    root: Path,
    places: Sequence[EpisodePlace],
    suffixes: Collection[str],
    of_steps: Keys,
    cached_map: CachedMap,
) -> tuple[list[ListedEpisode], dict[str, Any]]:
    """Lists the episodes in a folder of data files, splitting any file that holds several.

    Only files with these `suffixes` are opened, and their sizes and modification times are returned
    too. A recording's length is that of the first array in `of_steps` that it has.
    """
    if not suffixes:
        return [_whole(place) for place in places], {}
    now, jobs, signatures = time.time_ns(), {}, {}
    for place in places:
        tables = tuple(table for table in place.tables if suffix_of(table[0]) in suffixes)
        own = {file: signature_of(root, file) for file, _ in tables}
        job = place.recording.name, tables, of_steps
        key = key_of("files", job, list(own.values()))
        jobs[mark_if_unsettled(key, own.values(), now)] = root, *job
        signatures.update(own)
    results = cached_map(_read_rate_and_edges, jobs)

    episodes = []
    for place, key in zip(places, jobs, strict=True):
        name, (fps, edges, fault) = place.recording.name, results[key]
        if len(edges) < 2:
            episodes.append(_whole(place, fps, fault))
            continue
        cut = place._replace(stretches=tuple(starmap(range, edges)), digest=key_of(edges))
        for part in range(len(edges)):
            episodes.append(ListedEpisode(f"{name}#{part}", cut._replace(part=part), fps=fps))
    return episodes, signatures


def _read_rate_and_edges(
    job: tuple[Path, str, Tables, Sequence[str]],
) -> tuple[float | None, list[tuple[int, int]], str | None]:
    """Reads a recording's fps and the start and stop row of each episode in it.

    The third result is an error message if the recording cannot be read, or else None.
    """
    root, name, tables, of_steps = job
    try:
        with open_tables(root, tables) as contents:
            markers = []
            for key, kind in markers_in(contents, name).items():
                values = contents.load(key)
                if values.dtype.kind == "O":  # the episodes' names
                    values = np.unique(values, return_inverse=True)[1]
                markers.append((key if key == kind else f"{key}/{kind}", values))
            lengths = (contents.arrays[key].rows for key in of_steps if key in contents.arrays)
            with naming(name):
                stretches = find_stretches(markers, next(lengths, 0))
            return _rate(contents), [(rows.start, rows.stop) for rows in stretches], None
    except BadEpisode as fault:
        return None, [], str(fault)


def _rate(contents: OpenTables) -> float | None:
    if not (key := rate_key(contents)):
        return None
    try:
        return as_fps(float(contents.tags[key]))
    except ValueError:
        file, value = contents.tag_files[key], contents.tags[key]
        raise BadEpisode(f"{file} gives '{key}' as {value!r:.40}, which is no number") from None


def _whole(
    place: EpisodePlace, fps: float | None = None, fault: str | None = None
) -> ListedEpisode:
    return ListedEpisode(place.recording.name, place, number_in(place.recording.name), fault, fps)
