"""Gives each episode the tags and segments that the entry, the tags file and the edits give it."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.config.edits import Segment
from robodata_pipeline.core.columns import TEXT, Column, Tag, joined_tags
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.labels import Labels, Stretch
from robodata_pipeline.core.records import Sharing
from robodata_pipeline.core.source import EpisodeRef, SourceIndex
from robodata_pipeline.ingest.columns import parse_types, types_text
from robodata_pipeline.ingest.edits import EpisodeEdits, episodes_of_keys, why_unusable
from robodata_pipeline.ingest.info import EpisodeInfo
from robodata_pipeline.ingest.selection import label, names_like
from robodata_pipeline.ingest.tags_file import TagsRow


def with_labels(
    source: SourceIndex, config: DatasetConfig, rows: Sequence[TagsRow], edits: EpisodeEdits
) -> SourceIndex:
    """Returns a copy of a source whose episodes carry the user's tags and labelled step ranges.

    Where a tag is set more than once, the first of these wins: the episode's edit, the tags file
    (`rows`), a path pattern or `sources`, and the dataset's own `tags` setting.
    """
    edited = [edits.of(number) for number in edits.keys]
    columns = _segment_columns(segment for edit in edited for segment in edit.segments)
    if not (config.tags or rows or columns or any(edit.tags for edit in edited)):
        return source
    from_file, episodes = _tags_by_episode(source, config, rows), []
    shared = Sharing()
    for episode in source.episodes:
        edit = edits.of(episode.number)
        tags = {**(config.tags or {}), **episode.labels.tags}
        tags |= {**from_file.get(episode.number, {}), **edit.tags}
        stretches: dict[str, list[Stretch]] = {}
        for segment in edit.segments:
            for key, value in segment.values.items():
                stretches.setdefault(key, []).append((*segment.steps, value))
        episodes.append(replace(episode, labels=shared(Labels(tags, stretches, columns))))
    return replace(source, episodes=episodes)


def labelled_info(
    episode: EpisodeRef, info: EpisodeInfo, packed: Sequence[str], shared: Sharing
) -> EpisodeInfo:
    """Returns an episode's summary with the user's tags and label columns added.

    Its hashes then cover the labelled step ranges. `packed` names the columns that are written into
    shards, as only those can change a shard.
    """
    labels = episode.labels
    if episode.tags or info.tags or labels.tags:
        tags = {**joined_tags(episode.tags, info.tags), **labels.tags}
        info = info._replace(tags=shared(tags))
    if not labels.columns:
        return info
    digests = {
        key: key_of(key, column.dtype, labels.stretches.get(key))
        for key, column in labels.columns.items()
    }
    in_samples = "".join(digests.get(key, "") for key in packed)
    own = {key: digests[key] for key in sorted(labels.stretches)}
    return info._replace(
        column_types=types_text(labels.column_types(parse_types(info.column_types))),
        columns_digest=key_of(info.columns_digest, digests),
        packed_digest=info.packed_digest + "".join(own.get(key, "") for key in packed),
        exported_digest=info.exported_digest + "".join(own.values()),
        digest=info.digest + in_samples,
    )


def _segment_columns(segments: Iterable[Segment]) -> dict[str, Column]:
    """Infers the type of each column that the user fills by labelling ranges of steps.

    It is text if any value is, bool if all values are, and otherwise float32.
    """
    types = defaultdict(set)
    for segment in segments:
        for key, value in segment.values.items():
            types[key].add(type(value))
    return {
        key: Column(TEXT if str in found else "bool" if found == {bool} else "float32")
        for key, found in sorted(types.items())
    }


def _tags_by_episode(
    source: SourceIndex, config: DatasetConfig, rows: Sequence[TagsRow]
) -> dict[int, dict[str, Tag]]:
    """Returns a tags file's tags by episode number. Raises if a row names no episode.

    A row for one episode outranks the rows with patterns, of which the later ones win.
    """
    singles = episodes_of_keys([row.episode for row in rows], source)
    tags: dict[int, dict[str, Tag]] = defaultdict(dict)
    lines: dict[int, int] = {}
    by_name = sorted(source.episodes, key=lambda episode: episode.name)
    for row in sorted(rows, key=lambda row: singles[row.episode] is not None):
        place, single = f"{config.tags_file}, line {row.line}", singles[row.episode]
        episodes = [single] if single else _matching(row.episode, by_name)
        if (single or not episodes) and (problem := why_unusable(row.episode, single, source)):
            raise RobodataError(f"{place}: {problem}")
        if single and (first := lines.setdefault(single.number, row.line)) != row.line:
            raise RobodataError(f"{place}: {label(single)} is in line {first} too. Join the two.")
        for episode in episodes:
            tags[episode.number] |= row.tags
    return tags


def _matching(pattern: str, by_name: Sequence[EpisodeRef]) -> list[EpisodeRef]:
    """Returns the episodes whose names match a pattern, from a list that is sorted by name.

    For speed, it tries only the names that begin with the text before the first `*`: a tags file
    can have a pattern for each recording session.
    """
    start = pattern.partition("*")[0]
    first, stop = (
        bisect(by_name, start, key=lambda episode: episode.name[: len(start)])
        for bisect in (bisect_left, bisect_right)
    )
    return names_like(pattern, by_name[first:stop])
