"""A bare folder of LeRobot-style parquet files: steps without metadata or cameras."""

from pathlib import Path

from robodata_pipeline.config import DatasetConfig
from robodata_pipeline.episode import Episode, Source, Vector
from robodata_pipeline.errors import BadEpisode, RobodataError
from robodata_pipeline.sources.arrow import integers, numeric_columns, open_parquet
from robodata_pipeline.sources.keys import choose_keys
from robodata_pipeline.sources.metadata import reading
from robodata_pipeline.sources.parquet import BOOKKEEPING, USUAL_KEYS, ParquetTable
from robodata_pipeline.sources.walk import natural, number_episodes

PLACES = ("[!.]*.parquet", "chunk-*/[!.]*.parquet", "data/chunk-*/[!.]*.parquet")


def open_source(config: DatasetConfig) -> Source:
    root = config.path
    if config.cameras != ():
        above = [folder for folder in root.parents[:2] if (folder / "meta/info.json").exists()]
        remedy = f"There is one in: {above[0]}" if above else "Fetch it"
        raise RobodataError(
            f"{root} holds tables but no meta/info.json, which would say where the images are. "
            f"{remedy}. Or set `cameras: []` to pack without images."
        )
    paths = (path for pattern in PLACES for path in root.glob(pattern))
    files = sorted((path.relative_to(root).as_posix() for path in paths), key=natural)
    state, action = choose_keys(config, _columns(root, files), *USUAL_KEYS)

    found: list[tuple[str, ParquetTable, int]] = []
    for file in files:
        # LeRobot v3 calls a file that holds many episodes file-000.parquet.
        if Path(file).name.startswith("file-"):
            table = ParquetTable((file,), state, action, shared=True)
            found += [(f"{file}#{part}", table, part) for part in _episodes_in(root, file)]
        else:
            found.append((file, ParquetTable((file,), state, action), 0))
    numbers = number_episodes([name.removesuffix(".parquet") for name, _, _ in found])
    episodes = [
        Episode(number, name, table, part, (), {})
        for number, (name, table, part) in zip(numbers, found, strict=True)
    ]
    return Source("parquet", root, episodes, Vector(state), Vector(action), (), {})


def _columns(root: Path, files: list[str]) -> dict[str, str]:
    """Those of the first file that can be read. The others will be bad episodes."""
    faults = []
    for file in files:
        try:
            with open_parquet(root / file) as parquet:
                columns = numeric_columns(parquet)
                return {name: shape for name, shape in columns.items() if name not in BOOKKEEPING}
        except BadEpisode as fault:
            faults.append(f"{file} {fault}")
    raise RobodataError(f"no table can be read: {''.join(faults[:1])}. Fetch the files again.")


def _episodes_in(root: Path, file: str) -> list[int]:
    with reading(file), open_parquet(root / file) as parquet:
        column = parquet.read(["episode_index"], use_threads=False)["episode_index"]
        return sorted(set(integers(column, "episode_index").tolist()))
