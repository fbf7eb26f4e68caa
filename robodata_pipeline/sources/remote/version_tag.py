"""Compares a LeRobot dataset's `main` on the Hub with the version tag that lerobot itself reads."""

from dataclasses import replace
from pathlib import Path

from robodata_pipeline.config.urls import SourceUrl
from robodata_pipeline.core.errors import RobodataError, counted, some_of
from robodata_pipeline.sources.remote.hub import NoSuchRevision
from robodata_pipeline.sources.remote.mirror import Mirror

_TAGS = ("v3.0", "v2.1", "v2.0")  # newest first
_FOLDERS = ("meta", "data", "videos", "images")  # a README often changes after the tag is set


def version_tag_warnings(url: SourceUrl, folder: Path) -> list[str]:
    """Returns a warning if a Hub dataset's `main` branch differs from its newest version tag.

    The lerobot library reads that tag, and so would see other data. `folder` is the download cache.
    """
    main = Mirror(url, folder)
    if url.revision != "main" or "/" in url.path or main.remote.is_offline:
        return []
    for tag in _TAGS:
        tagged = replace(url, text=f"hf://datasets/{url.repository}@{tag}", revision=tag)
        try:
            theirs, ours = Mirror(tagged, folder).listing().files, main.listing().files
        except NoSuchRevision:
            continue
        except RobodataError as error:
            return [f"`main` was not compared with the tag {tag}, which lerobot reads: {error}"]
        differing = {name.partition("/")[2] for name, _ in theirs.items() ^ ours.items()}
        names = sorted(name for name in differing if name.partition("/")[0] in _FOLDERS)
        if not names:
            break
        return [
            f"lerobot reads the tag {tag}, which differs from `main` in "
            f"{counted(len(names), 'file')}: {some_of(names, 3)}. The entry reads `main`. To read "
            f"what lerobot does, set its `path` to {tagged}"
        ]
    return []
