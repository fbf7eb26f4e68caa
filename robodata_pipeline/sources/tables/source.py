"""Lists a folder of parquet files as episodes."""

from pathlib import Path

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.source import EpisodeRef, SourceIndex, Vector
from robodata_pipeline.sources.keys import choose_keys
from robodata_pipeline.sources.metadata import reading
from robodata_pipeline.sources.parquet import (
    BOOKKEEPING,
    USUAL_KEYS,
    ParquetSteps,
    episode_rows,
    first_columns,
    numeric_shapes,
)
from robodata_pipeline.sources.tables import Tables
from robodata_pipeline.sources.walk import natural, number_episodes


def open_source(config: DatasetConfig) -> SourceIndex:
    root = config.path
    if config.cameras != ():
        above = [folder for folder in root.parents[:2] if (folder / "meta/info.json").exists()]
        remedy = f"There is one in: {above[0]}" if above else "Fetch it"
        raise RobodataError(
            f"{root} holds tables but no meta/info.json, which would say where the images are. "
            f"{remedy}. Or set `cameras: []` to pack without images."
        )
    paths = (path for pattern in Tables.marks for path in root.glob(pattern))
    files = sorted((path.relative_to(root).as_posix() for path in paths), key=natural)
    columns = first_columns(root, files, with_bytes=False)
    numeric = numeric_shapes(columns)
    offered = {name: shape for name, shape in numeric.items() if name not in BOOKKEEPING}
    state, action = choose_keys(config, offered, *USUAL_KEYS)

    found: list[tuple[str, ParquetSteps, int]] = []
    for file in files:
        # LeRobot v3 calls a file that holds many episodes file-000.parquet.
        if Path(file).name.startswith("file-"):
            table = ParquetSteps((file,), state, action, shared=True)
            found += [(f"{file}#{part}", table, part) for part in _episodes_in(root, file)]
        else:
            found.append((file, ParquetSteps((file,), state, action), 0))
    numbers, shift = number_episodes([name.removesuffix(".parquet") for name, _, _ in found])
    episodes = [
        EpisodeRef(number, name, table, part, (), {})
        for number, (name, table, part) in zip(numbers, found, strict=True)
    ]
    return SourceIndex(
        format="parquet",
        root=root,
        episodes=episodes,
        state=Vector(state),
        action=Vector(action),
        cameras=(),
        tasks={},
        numbers_shift=shift,
        left_out_columns=dict.fromkeys(
            [key for key in columns if key not in BOOKKEEPING], "is not read"
        ),
    )


def _episodes_in(root: Path, file: str) -> list[int]:
    with reading(file):
        return list(episode_rows(root / file))
