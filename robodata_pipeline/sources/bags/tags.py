"""Turns what a recorder noted about a whole recording into an episode's tags."""

from collections.abc import Mapping

from robodata_pipeline.core.columns import Tag
from robodata_pipeline.sources.description import SUCCESS_TAG
from robodata_pipeline.sources.labels import SUCCESS, says_failed

_SUCCEEDED = "true", "yes", "1", "success", "succeeded", "successful"


def tags_of(labels: Mapping[str, str]) -> dict[str, Tag]:
    """Converts a bag's metadata to episode tags. All stay texts, except a clear success flag."""
    tags: dict[str, Tag] = {name: text for name, text in labels.items() if name and text}
    for name, text in labels.items():
        has_succeeded = text.strip().lower() in _SUCCEEDED
        if name.lower() in SUCCESS and (has_succeeded or says_failed([text])):
            del tags[name]
            tags[SUCCESS_TAG] = has_succeeded
    return tags
