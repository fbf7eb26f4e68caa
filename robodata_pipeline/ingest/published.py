"""Relates a published version's episodes to the source as it is now."""

import json
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from robodata_pipeline.core.cameras import InterleavedReader
from robodata_pipeline.core.source import SourceIndex
from robodata_pipeline.core.steps import Steps, checked_steps
from robodata_pipeline.format.manifest import EPISODES, Manifest
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.publish.output import Output


def packed_lines(output: Output, version: str) -> Iterator[bytes]:
    """Yields the lines of a published dataset version's episodes.jsonl, without holding them."""
    with output.version_folder(version).open(EPISODES) as file:
        yield from file


def packed_episodes(output: Output, version: str) -> Iterator[dict[str, Any]]:
    """Yields the record of each episode from a published dataset version's episodes.jsonl."""
    return map(json.loads, packed_lines(output, version))


def looks_renumbered(packed: Sequence[dict[str, Any]], source: SourceIndex) -> bool:
    """Guesses whether a source's episodes were renumbered after the `packed` ones were published.

    It checks whether the last of them is gone or has another length, as happens when an earlier
    episode is deleted and the rest move up.
    """
    last = packed[-1]
    episode = next((ref for ref in source.episodes if ref.name == last["source"]), None)
    if episode is None:
        return True
    if "source_steps" in last or isinstance(episode.step_reader, InterleavedReader):
        return False  # its length depends on the settings
    (steps,) = checked_steps(episode.step_reader, source.root, [episode.part])
    # Some keys have one row more than others: what the last action led to.
    return isinstance(steps, Steps) and abs(steps.recorded - last["length"] - last["trimmed"]) > 1


def was_renumbered_since(output: Output, published: Manifest, source: SourceIndex) -> bool:
    """Tells whether a source's episodes seem renumbered since a dataset version was published."""
    with suppress(FileNotFoundError, ValueError, LookupError):  # a damaged version tells nothing
        last = deque(packed_episodes(output, published.version), maxlen=1)
        return looks_renumbered(last, source)
    return False


def note_changed_sides(context: Context, source: SourceIndex, manifest: Manifest) -> None:
    """Warns if renumbering the source may have moved episodes between train and validation."""
    before = context.output.published() if manifest.validation.episodes else None
    is_other = before and before.version != manifest.version
    if before and is_other and was_renumbered_since(context.output, before, source):
        context.progress.note(
            "The source seems renumbered, and the split goes by name, so recordings may have "
            f"changed sides. Validate a policy that was trained on {before.version} with that "
            "version only"
        )
