"""Which files of a remote LeRobot dataset its listing reads."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.sources.base import ListingReads, matching
from robodata_pipeline.sources.lerobot.index import read_index
from robodata_pipeline.sources.lerobot.info import load_info
from robodata_pipeline.sources.lerobot.success import success_column


def listing_reads(config: DatasetConfig, files: Sequence[str], index: Path | None) -> ListingReads:
    metadata, tables = [], []
    for prefix in [f"{name}/" for name in read_index(index)] if index else [""]:
        own = [file.removeprefix(prefix) for file in files if file.startswith(prefix)]
        found = matching(own, "^meta/") + _first_of_doubtful(config, config.path / prefix, own)
        metadata += [prefix + file for file in found]
        tables += [prefix + file for file in matching(own, r"^(?!meta/).*\.parquet$")]
    # A pool learns the keys of each dataset, and GR00T's statistics cover every episode.
    is_listed = matching(metadata, r"^meta/episodes(/|\.jsonl$)")
    if index or "groot" in config.stats_formats or not is_listed or _needs_all_flags(config):
        return ListingReads(metadata + tables)
    return ListingReads(metadata, tables)


def _needs_all_flags(config: DatasetConfig) -> bool:
    """Whether an included episode has failed depends on the flags of all the others."""
    if config.episodes.include and config.episodes.failed != "keep":
        with suppress(RobodataError):  # not fetched yet
            return bool(success_column(load_info(config.path).features or ()))
    return False


def _first_of_doubtful(config: DatasetConfig, root: Path, files: list[str]) -> list[str]:
    """Where a camera is declared as neither colour nor depth, its first file tells."""
    if config.cameras is None or config.depth:
        with suppress(RobodataError):  # not fetched yet
            info = load_info(root)
            features = {key: info.feature(key) for key in info.cameras}
            doubtful = [key for key, one in features.items() if not (one.is_colour or one.is_depth)]
            return [
                first for key in doubtful for first in [f for f in files if f"/{key}/" in f][:1]
            ]
    return []
