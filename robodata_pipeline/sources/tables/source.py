"""Describes a folder of parquet files."""

import re
from pathlib import Path

from robodata_pipeline.core.errors import BadEpisode, RobodataError
from robodata_pipeline.sources.arrow import open_parquet, read_columns
from robodata_pipeline.sources.base import ScanRequest
from robodata_pipeline.sources.cutting import choose_markers
from robodata_pipeline.sources.description import (
    Description,
    Keys,
    ListedEpisode,
    RowReader,
    Selection,
)
from robodata_pipeline.sources.metadata import reading
from robodata_pipeline.sources.parquet import (
    BOOKKEEPING,
    USUAL_ACTION,
    USUAL_STATE,
    ParquetRows,
    describe,
    first_columns,
)
from robodata_pipeline.sources.tables import Tables
from robodata_pipeline.sources.walk import natural, number_in

_ONE_EPISODE = re.compile(r"episode[_-]?[0-9]+\.parquet", re.IGNORECASE)


class TableFolder(Description):
    """The episodes and columns found in a folder of parquet files without metadata.

    Each episode's `place` field holds its file, the columns that split that file into episodes, and
    its number there.
    """

    usual_state, usual_action, bookkeeping = USUAL_STATE, USUAL_ACTION, BOOKKEEPING
    has_nested_keys = False

    def __init__(self, request: ScanRequest) -> None:
        root = self.root = request.path
        if request.wants_images:
            above = [folder for folder in root.parents[:2] if (folder / "meta/info.json").exists()]
            remedy = f"There is one in: {above[0]}" if above else "Fetch it"
            raise RobodataError(
                f"{root} holds tables but no meta/info.json, which would say where the images "
                f"are. {remedy}. Or set `cameras: []` to pack without images, or "
                "`format: files` if they lie beside the tables."
            )
        paths = (path for pattern in Tables.marks for path in root.glob(pattern))
        files = sorted((path.relative_to(root).as_posix() for path in paths), key=natural)
        stored = first_columns(root, files, with_bytes=False)
        self.columns, self.unreadable_columns = describe(stored)
        self.tasks = {}  # the tables number their tasks, and nothing gives the texts
        scalars = [key for key, column in self.columns.items() if column.shape in ((), (1,))]
        markers = tuple(choose_markers(scalars))
        self.episodes = [episode for file in files for episode in _episodes_in(root, file, markers)]

    def reader(self, episode: ListedEpisode, selection: Selection) -> tuple[RowReader, int]:
        file, markers, part = episode.place
        table = ParquetRows((file,), selection.columns, shared=part is not None, markers=markers)
        return table, part or 0


def _episodes_in(root: Path, file: str, markers: Keys) -> list[ListedEpisode]:
    """Lists a parquet file's episodes: one, unless its name or `markers` columns say otherwise."""
    name = Path(file).name
    whole = ListedEpisode(file, (file, (), None), number_in(name.removesuffix(".parquet")))
    is_shared = name.startswith("file-")  # as LeRobot v3 calls a table of many episodes
    if not is_shared and (not markers or _ONE_EPISODE.fullmatch(name)):
        return [whole]
    with reading(file):
        try:
            markers, parts = _divide(root, file, markers, is_shared)
        except BadEpisode as fault:
            if is_shared:
                raise
            return [whole._replace(fault=f"{file} {fault}")]
    if len(parts) < 2 and not is_shared:
        return [whole]
    return [ListedEpisode(f"{file}#{part}", (file, markers, part), abs(part)) for part in parts]


def _divide(root: Path, file: str, markers: Keys, is_shared: bool) -> tuple[Keys, list[int]]:
    """Splits a parquet file into episodes, and returns the columns used and the episode numbers.

    The columns are boundary markers like `terminals`. There are none if `episode_index` is used.
    """
    with open_parquet(root / file) as parquet:
        present = set(parquet.schema_arrow.names)
        markers = tuple(key for key in markers if key in present)
        if not markers and not is_shared:
            return (), []
        # Rows that carry both numbers may come in any order. Others must lie end to end.
        is_numbered = "episode_index" in present and (is_shared or "frame_index" in present)
        table = ParquetRows((file,), (), shared=True, markers=() if is_numbered else markers)
        return table.markers, list(table.rows_by_part(read_columns(parquet, table.dividers)) or ())
