"""Tells which files of a remote LeRobot dataset must be fetched to list its episodes."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.sources.base import ListingReads, ScanRequest, matching
from robodata_pipeline.sources.labels import success_column
from robodata_pipeline.sources.lerobot.index import read_index
from robodata_pipeline.sources.lerobot.info import load_info


def listing_reads(request: ScanRequest, files: Sequence[str], index: Path | None) -> ListingReads:
    """Returns which of a remote dataset's `files` are needed to list its episodes."""
    metadata, tables = [], []
    for prefix in [f"{name}/" for name in read_index(index)] if index else [""]:
        own = [file.removeprefix(prefix) for file in files if file.startswith(prefix)]
        found = matching(own, "^(meta|scores)/") + _first_of_doubtful(
            request, request.path / prefix, own
        )
        metadata += [prefix + file for file in found]
        tables += [prefix + file for file in matching(own, r"^(?!meta/|scores/).*\.parquet$")]
    # A pool learns the keys of each dataset, and GR00T's statistics cover every episode.
    is_listed = matching(metadata, r"^meta/episodes(/|\.jsonl$)")
    if index or request.measures_all or not is_listed or _needs_all_flags(request):
        return ListingReads(metadata + tables)
    return ListingReads(metadata, tables)


def _needs_all_flags(request: ScanRequest) -> bool:
    """Tells whether all of LeRobot's tables must be downloaded to tell which episodes failed."""
    if request.takes_some and request.wants_success:
        with suppress(RobodataError):  # not fetched yet
            return bool(success_column(load_info(request.path).features or ()))
    return False


def _first_of_doubtful(request: ScanRequest, root: Path, files: list[str]) -> list[str]:
    """Returns the first file of each camera that is declared as neither colour nor depth."""
    if request.judges_images:
        with suppress(RobodataError):  # not fetched yet
            info = load_info(root)
            return [
                first
                for key in info.cameras
                if not (info.feature(key).is_colour or info.feature(key).is_depth)
                if (first := next((file for file in files if f"/{key}/" in file), None))
            ]
    return []
