"""Describes a folder of parquet files."""

from pathlib import Path

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.sources.base import ScanRequest
from robodata_pipeline.sources.description import Description, ListedEpisode, RowReader, Selection
from robodata_pipeline.sources.metadata import reading
from robodata_pipeline.sources.parquet import (
    BOOKKEEPING,
    USUAL_ACTION,
    USUAL_STATE,
    ParquetRows,
    describe,
    episode_rows,
    first_columns,
)
from robodata_pipeline.sources.tables import Tables
from robodata_pipeline.sources.walk import natural, number_in


class TableFolder(Description):
    """A folder of tables. An episode's place is its file, and its number in a shared one."""

    usual_state, usual_action, bookkeeping = USUAL_STATE, USUAL_ACTION, BOOKKEEPING
    has_nested_keys = False

    def __init__(self, request: ScanRequest) -> None:
        root = self.root = request.path
        if request.wants_images:
            above = [folder for folder in root.parents[:2] if (folder / "meta/info.json").exists()]
            remedy = f"There is one in: {above[0]}" if above else "Fetch it"
            raise RobodataError(
                f"{root} holds tables but no meta/info.json, which would say where the images "
                f"are. {remedy}. Or set `cameras: []` to pack without images."
            )
        paths = (path for pattern in Tables.marks for path in root.glob(pattern))
        files = sorted((path.relative_to(root).as_posix() for path in paths), key=natural)
        stored = first_columns(root, files, with_bytes=False)
        self.columns, self.unreadable_columns = describe(stored)
        self.tasks = {}  # the tables number their tasks, and nothing gives the texts
        self.episodes = [episode for file in files for episode in _episodes_in(root, file)]

    def reader(self, episode: ListedEpisode, selection: Selection) -> tuple[RowReader, int]:
        file, part = episode.place
        return ParquetRows((file,), selection.columns, shared=part is not None), part or 0


def _episodes_in(root: Path, file: str) -> list[ListedEpisode]:
    # LeRobot v3 calls a file that holds many episodes file-000.parquet.
    if not Path(file).name.startswith("file-"):
        return [ListedEpisode(file, (file, None), number_in(file.removesuffix(".parquet")))]
    with reading(file):
        parts = episode_rows(root / file)
    return [ListedEpisode(f"{file}#{part}", (file, part), abs(part)) for part in parts]
