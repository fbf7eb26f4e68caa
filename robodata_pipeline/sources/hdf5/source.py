"""Lists a tree of HDF5 files as episodes."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.errors import BadEpisode, RobodataError, some_of
from robodata_pipeline.core.source import FAILED, Camera, EpisodeRef, SourceIndex, Vector
from robodata_pipeline.sources.arrays import NEXT_STATE
from robodata_pipeline.sources.cameras import choose_cameras
from robodata_pipeline.sources.hdf5 import presets
from robodata_pipeline.sources.hdf5.contents import Contents, Spot, look_at
from robodata_pipeline.sources.hdf5.files import find, open_hdf5
from robodata_pipeline.sources.hdf5.listing import Listed, list_file
from robodata_pipeline.sources.hdf5.presets import PRESETS, Preset
from robodata_pipeline.sources.hdf5.readers import Hdf5Steps, ImageRows, StoredRows
from robodata_pipeline.sources.keys import choose_vectors
from robodata_pipeline.sources.tracks import InOrder
from robodata_pipeline.sources.walk import HDF5_SUFFIXES, TRAJECTORY_FILES, number_episodes, walk
from robodata_pipeline.storage.fingerprints import signature_of


def find_files(path: Path) -> tuple[Path, Iterator[str]]:
    """The source's root, and the files under it. `path` may be a single file."""
    if path.is_file():
        return path.parent, iter([path.name])
    files = (prefix + name for prefix, _, names in walk(path) for name in names)
    return path, (file for file in files if file.lower().endswith(HDF5_SUFFIXES))


def tell_format(path: Path) -> str:
    """By the first file that opens. Others than DROID call theirs trajectory.h5 too."""
    root, files = find_files(path)
    guess = "hdf5"
    for file in files:
        named_like_droid = Path(file).name in TRAJECTORY_FILES and path.is_dir()
        guess = "droid" if named_like_droid else guess
        with suppress(BadEpisode), open_hdf5(root / file) as opened:
            is_droid = named_like_droid and find(opened, "observation/robot_state") is not None
            return "droid" if is_droid else presets.recognise(opened)
    return guess


def open_source(config: DatasetConfig) -> SourceIndex:
    assert isinstance(config.format, str)
    preset, (root, files) = PRESETS[config.format], find_files(config.path)
    signatures, warnings = {file: signature_of(root, file) for file in files}, list[str]()
    if not signatures:
        raise RobodataError(f"{config.path} holds no .h5 or .hdf5 file. Check the path.")
    listed = [one for file in signatures for one in list_file(root, file, preset, config, warnings)]

    def spot_of(one: Listed) -> Spot:
        return one.spot._replace(group=f"{one.spot.group}/{preset.inside}".strip("/"))

    sound = [one for one in listed if not one.fault] or [o for o in listed if o.fault == FAILED]
    faults = [one.fault for one in listed if one.fault]
    contents = look_at(root, [*map(spot_of, sound)], config.cameras != (), faults)
    state, action = _choose_vectors(config, preset, contents)
    is_next_state = action.keys == (NEXT_STATE,) and NEXT_STATE not in contents.numeric
    final_observation = is_next_state or (
        preset.may_end_in_observation and contents.mostly(state.keys[0], 1, than=action.keys[0])
    )

    def camera(key: str) -> Camera:
        unknown = preset.jpeg_colours_vary and key in contents.encoded
        on_arm = True if key in preset.on_arm else None
        return Camera(key, on_arm=on_arm, swap_red_blue=None if unknown else False)

    choice = choose_cameras(config.cameras, contents.cameras(state.keys, action.keys), camera)
    numbers, numbers_shift = number_episodes([one.stem for one in listed])
    episodes = []
    for number, one in zip(numbers, listed, strict=True):
        file, group, key_number = spot_of(one)
        state_keys, action_keys, camera_keys = (
            tuple(key.replace("*", key_number) if key_number else key for key in keys)
            for keys in (state.keys, () if is_next_state else action.keys, choice.keys)
        )
        streams = (ImageRows(file, group, key, one.facts.upside_down) for key in camera_keys)
        episodes.append(
            EpisodeRef(
                number=number,
                name=one.name,
                step_reader=Hdf5Steps(
                    file, group, state_keys, action_keys, config.instruction, final_observation
                ),
                part=0,
                tracks=tuple(InOrder(stream, f"its '{stream.key}'") for stream in streams),
                tasks={},
                fault=one.fault,
                stem=one.stem,
                verbatim=StoredRows(file, group, preset.verbatim) if preset.verbatim else None,
                instruction="" if config.instruction else one.facts.instruction,
            )
        )
    if config.format == "aloha" and not config.action and "base_action" in contents.numeric:
        warnings.append("base_action is left out; `action: [action, base_action]` takes it in")
    if others := _other_numbers(action.keys[0], contents):
        hint = _star_hint(contents)
        warnings.append(f"{some_of(others, 3)} may be further episodes, left out. {hint}".strip())
    return SourceIndex(
        format=config.format,
        root=root,
        episodes=episodes,
        state=state,
        action=action,
        cameras=choice.cameras,
        tasks={},
        warnings=(*choice.warnings, *warnings),
        left_out=choice.left_out,
        numbers_shift=numbers_shift,
        listed_from=signatures,
    )


def _choose_vectors(
    config: DatasetConfig, preset: Preset, contents: Contents
) -> tuple[Vector, Vector]:
    offered = {key: shape for key, shape in contents.numeric.items() if key not in contents.encoded}
    wanted = config.action or preset.action[0]
    if wanted != (NEXT_STATE,) or NEXT_STATE in offered:
        return choose_vectors(config, offered, preset.state, preset.action, _star_hint(contents))
    as_state = config.model_copy(update={"action": config.state})
    state, _ = choose_vectors(as_state, offered, preset.state, preset.state)
    return state, Vector((NEXT_STATE,), state.names)


def _stem(key: str) -> str:
    return key.rstrip("0123456789")


def _other_numbers(key: str, contents: Contents) -> list[str]:
    """Keys that differ from this one only in the number at their ends."""
    alike = (one for one in contents.numeric if _stem(one) == _stem(key) != one)
    return [one for one in alike if one != key] if _stem(key) != key else []


def _star_hint(contents: Contents) -> str:
    """Suggests keys for a group that holds states_0, actions_0, states_1 and so on."""
    stems = Counter(_stem(key) for key in contents.numeric if _stem(key) != key)
    actions = [stem for stem in stems if re.search("(?i)act|command|cmd|ctrl", stem)]
    others = [stem for stem in stems if stem not in actions[:1]]
    others.sort(key=lambda stem: not re.search("(?i)state|obs|pos", stem))
    if len(stems) < 2:
        return ""
    action = actions[0] if actions else others.pop()
    return f"If each number is an episode, give --state '{others[0]}*' --action '{action}*'."
