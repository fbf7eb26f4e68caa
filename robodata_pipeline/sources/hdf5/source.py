"""Lists a tree of HDF5 files as episodes."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from robodata_pipeline.config import DatasetConfig
from robodata_pipeline.episode import Camera, Episode, Source
from robodata_pipeline.errors import BadEpisode, RobodataError, naming
from robodata_pipeline.sources.arrays import as_text
from robodata_pipeline.sources.cameras import choose_cameras
from robodata_pipeline.sources.footage import InOrder
from robodata_pipeline.sources.hdf5 import presets
from robodata_pipeline.sources.hdf5.contents import Contents, look_at
from robodata_pipeline.sources.hdf5.files import dataset, each_row, find, matching_groups, open_hdf5
from robodata_pipeline.sources.hdf5.presets import PRESETS, FileFacts, Preset
from robodata_pipeline.sources.hdf5.readers import Hdf5Table, ImageRows, StoredRows
from robodata_pipeline.sources.keys import choose_vectors
from robodata_pipeline.sources.walk import HDF5_SUFFIXES, natural, number_episodes, walk
from robodata_pipeline.store.fingerprints import signature_of


@dataclass(frozen=True)
class _Listed:
    file: str
    group: str = ""
    facts: FileFacts = field(default_factory=FileFacts)
    fault: str | None = None

    @property
    def stem(self) -> str:
        return "_".join([self.file.rpartition(".")[0], *filter(None, self.group.split("/"))])


def find_files(path: Path) -> tuple[Path, list[str]]:
    """The source's root, and the files under it. `path` may be a single file."""
    if path.is_file():
        return path.parent, [path.name]
    files = (prefix + name for prefix, _, names in walk(path) for name in names)
    return path, [file for file in files if file.lower().endswith(HDF5_SUFFIXES)]


def tell_format(path: Path) -> str:
    root, files = find_files(path)
    for file in files:
        with suppress(BadEpisode), open_hdf5(root / file) as opened:
            return presets.recognise(opened)
    return "hdf5"


def open_source(config: DatasetConfig) -> Source:
    assert config.format
    preset, (root, files) = PRESETS[config.format], find_files(config.path)
    if not files:
        raise RobodataError(f"{config.path} holds no .h5 or .hdf5 file. Check the path.")
    signatures = {file: signature_of(root, file) for file in files}
    listed = [one for file in files for one in _list_file(root, file, preset, config)]

    def path_of(one: _Listed) -> str:
        return f"{one.group}/{preset.inside}".strip("/")

    sound = [(one.file, path_of(one)) for one in listed if not one.fault]
    contents = look_at(root, sound, [one.fault for one in listed if one.fault])
    state, action = choose_vectors(config, contents.numeric, preset.state, preset.action)
    offered = [
        key for key in sorted(contents.cameras, key=natural) if not key.startswith("next_obs/")
    ]
    cameras, warnings = choose_cameras(config.cameras, offered)

    episodes = []
    for number, one in zip(number_episodes([one.stem for one in listed]), listed, strict=True):
        place = one.file, path_of(one)
        turn = config.orientation or "upright"
        turn = turn if turn != "upright" else "flip" if one.facts.upside_down else "stored"
        reels = (ImageRows(*place, key, bool(config.swap_red_blue), turn) for key in cameras)
        said = "" if config.instruction else one.facts.instruction
        episodes.append(
            Episode(
                number=number,
                identity=f"{one.file}#{one.group}" if one.group else one.file,
                table=Hdf5Table(*place, state.keys, action.keys, config.instruction, True),
                part=0,
                footage=tuple(InOrder(reel, f"its '{reel.key}'") for reel in reels),
                tasks={0: said} if said else {},
                fault=one.fault,
                stem=one.stem,
                verbatim=StoredRows(*place, preset.verbatim) if preset.verbatim else None,
            )
        )
    return Source(
        format=config.format,
        root=root,
        episodes=episodes,
        state=state,
        action=action,
        cameras=tuple(map(Camera, cameras)),
        tasks={},
        warnings=(*warnings, *_aloha_warnings(config, contents, cameras)),
        listed_from=signatures,
    )


def _list_file(root: Path, file: str, preset: Preset, config: DatasetConfig) -> list[_Listed]:
    """A file that cannot be listed counts as one bad episode."""
    if config.format == "aloha":
        return [_Listed(file)]
    try:
        with naming(file), open_hdf5(root / file) as opened:
            pattern = config.groups or preset.groups or presets.numbered_groups(opened)
            groups = matching_groups(opened, pattern)
            if not groups:
                raise BadEpisode(f"has no group like '{pattern}'")
            if config.mask:
                groups = _masked(opened, config.mask)
            facts = preset.facts(opened, file)
            return [_Listed(file, group, facts) for group in groups]
    except BadEpisode as fault:
        return [_Listed(file, fault=str(fault))]


def _masked(file: Any, mask: str) -> list[str]:
    if find(file, f"mask/{mask}") is None:
        known = ", ".join(find(file, "mask") or ["none"])
        raise BadEpisode(f"has no mask '{mask}' (it has: {known})")
    names = {as_text(name) for name in each_row(dataset(file, f"mask/{mask}"))}
    return [f"data/{name}" for name in sorted(names, key=natural)]


def _aloha_warnings(config: DatasetConfig, contents: Contents, cameras: list[str]) -> list[str]:
    warnings = []
    if (
        config.format == "aloha"
        and config.swap_red_blue is None
        and any(map(contents.cameras.get, cameras))
    ):
        warnings.append(
            "ALOHA's recorder stores JPEGs with red and blue swapped, and nothing in a file says "
            "whether these are. Look at `robodata report`, and set `swap_red_blue` to true or false"
        )
    if config.format == "aloha" and not config.action and "base_action" in contents.numeric:
        warnings.append("base_action is left out; `action: [action, base_action]` takes it in")
    return warnings
