"""Lists a tree of HDF5 files as episodes."""

import glob
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.errors import BadEpisode, RobodataError, some_of
from robodata_pipeline.core.source import (
    FAILED,
    Camera,
    CameraTrack,
    EpisodeRef,
    SourceIndex,
    Vector,
)
from robodata_pipeline.sources.arrays import NEXT_STATE, clock_among
from robodata_pipeline.sources.cameras import choose_with_levels
from robodata_pipeline.sources.hdf5 import Options, presets
from robodata_pipeline.sources.hdf5.contents import Contents, Spot, look_at
from robodata_pipeline.sources.hdf5.files import find, open_hdf5
from robodata_pipeline.sources.hdf5.groups import holds
from robodata_pipeline.sources.hdf5.joined import stacked
from robodata_pipeline.sources.hdf5.listing import Listed, Lister
from robodata_pipeline.sources.hdf5.numbered import other_numbers, star_hint
from robodata_pipeline.sources.hdf5.presets import PRESETS, Preset
from robodata_pipeline.sources.hdf5.readers import Hdf5Steps, ImageRows, OneApart, StoredRows
from robodata_pipeline.sources.keys import choose_vectors
from robodata_pipeline.sources.labels import failed_among
from robodata_pipeline.sources.tracks import ByRow
from robodata_pipeline.sources.unread_images import media_among
from robodata_pipeline.sources.walk import (
    HDF5_SUFFIXES,
    TRAJECTORY_FILES,
    number_episodes,
    spread,
    walk,
)
from robodata_pipeline.storage.fingerprints import signature_of

_VOTES, _MOST_FILES_ASKED = 9, 1_000


def _all_files(path: Path) -> tuple[Path, Iterator[str]]:
    """The source's root, and the files under it. A single file comes with its namesakes."""
    if path.is_file():
        named_alike = (one.name for one in path.parent.glob(f"{glob.escape(path.stem)}[._-]*"))
        return path.parent, iter([path.name, *sorted(n for n in named_alike if not _is_hdf5(n))])
    return path, (prefix + name for prefix, _, names in walk(path) for name in names)


def _is_hdf5(file: str) -> bool:
    return file.lower().endswith(HDF5_SUFFIXES)


def tell_format(path: Path) -> str:
    """By most of the first files with episodes, so that no stray file decides."""
    root, files = _all_files(path)
    votes, guess = Counter[str](), "hdf5"
    plain_actions = [key for keys in PRESETS["hdf5"].action for key in keys]
    for file in islice(filter(_is_hdf5, files), _MOST_FILES_ASKED):
        named_like_droid = Path(file).name in TRAJECTORY_FILES and path.is_dir()
        try:
            with open_hdf5(root / file) as opened:
                # Others than DROID call theirs trajectory.h5 too.
                is_droid = named_like_droid and find(opened, "observation/robot_state") is not None
                name = "droid" if is_droid else presets.recognise(opened)
                votes[name] += name != "hdf5" or holds(opened, plain_actions)
        except BadEpisode:
            guess = "droid" if named_like_droid else guess
        if votes.total() >= _VOTES:
            break
    # In a tie, a preset wins: it knows what to be careful about.
    return max(votes, key=lambda name: (votes[name], name != "hdf5"), default=guess)


def open_source(config: DatasetConfig, options: Options) -> SourceIndex:
    preset, (root, walked) = PRESETS[options.format], _all_files(config.path)
    files = list(walked)
    signatures = {file: signature_of(root, file) for file in filter(_is_hdf5, files)}
    if not signatures:
        raise RobodataError(f"{config.path} holds no .h5 or .hdf5 file. Check the path.")
    lister = Lister(root, preset, config, options)
    listed = [one for file in signatures for one in lister.list_file(file)]
    unsolved = failed_among({at: entry.solved for at, entry in enumerate(listed)})
    for at in unsolved:
        listed[at] = replace(listed[at], fault=FAILED)

    def spot_of(one: Listed) -> Spot:
        return one.spot._replace(group=f"{one.spot.group}/{preset.inside}".strip("/"))

    sound = [one for one in listed if not one.fault] or [o for o in listed if o.fault == FAILED]
    faults = [one.fault for one in listed if one.fault]
    spots, unusual = [*map(spot_of, sound)], [spot_of(one) for one in sound if one.has_new_keys]
    contents = look_at(root, spots, config.wants_images, faults, lister.starred, unusual)
    state, action = _choose_vectors(config, preset, contents)
    is_next_state = action.keys == (NEXT_STATE,) and NEXT_STATE not in contents.numeric
    final_observation = is_next_state or (
        preset.may_end_in_observation and contents.mostly(state.keys[0], 1, than=action.keys[0])
    )

    flips = {one.facts.upside_down for one in sound}

    def camera(key: str) -> Camera:
        unknown = preset.jpeg_colours_vary and key in contents.encoded
        on_arm = True if key in preset.on_arm else None
        flip = any(flips) if len(flips) < 2 else None
        return Camera(
            key, on_arm=on_arm, swap_red_blue=None if unknown else False, upside_down=flip
        )

    def sampled(key: str) -> list[ImageRows]:
        is_plain = key in contents.encoded or contents.numeric.get(key, ("",))[0] == "uint8"
        some = () if is_plain else dict.fromkeys([*spread(spots), *spread(unusual)])
        return [ImageRows(spot.file, spot.group, _named(key, spot)) for spot in some]

    found = contents.cameras(state.keys, action.keys)
    beside = media_among(files) if config.wants_images else {}
    choice, levels = choose_with_levels(
        config.cameras, found | beside, root, sampled, camera, config.depth
    )
    # Either the state or a camera may be alone in having an observation after the last action.
    extra = -1 if final_observation else 1
    apart = [
        key
        for key in choice.keys
        if preset.may_end_in_observation and contents.mostly(key, extra, than=state.keys[0])
    ]

    def track(key: str, spot: Spot, upside_down: bool) -> CameraTrack:
        stream = ImageRows(spot.file, spot.group, _named(key, spot), upside_down, levels.get(key))
        return OneApart(stream, extra) if key in apart else ByRow((stream,), f"its '{stream.key}'")

    clock = clock_among({key: shape for key, (_, shape) in contents.numeric.items()})
    numbers, numbers_shift = number_episodes([one.stem for one in listed])
    episodes = []
    for number, one in zip(numbers, listed, strict=True):
        file, group, _ = spot = spot_of(one)
        state_keys, action_keys = (
            tuple(_named(key, spot) for key in keys)
            for keys in (state.keys, () if is_next_state else action.keys)
        )
        episodes.append(
            EpisodeRef(
                number=number,
                name=one.name,
                step_reader=Hdf5Steps(
                    file,
                    group,
                    state_keys,
                    action_keys,
                    options.instruction,
                    final_observation,
                    seat=one.seat,
                    clock=clock and _named(clock, spot),
                ),
                part=0,
                tracks=tuple(track(key, spot, one.facts.upside_down) for key in choice.keys),
                tasks={},
                fault=one.fault,
                stem=one.stem,
                verbatim=StoredRows(file, group, preset.verbatim) if preset.verbatim else None,
                instruction="" if options.instruction else one.facts.instruction,
                fps=one.facts.fps,
            )
        )
    warnings = [*lister.warnings, *_doubts(config, contents, state.keys, action.keys)]
    warnings += [
        f"'{key}' has one row {'more' if extra > 0 else 'fewer'} than the state. Both are taken to "
        "start together, and the last row of the longer one is left out"
        for key in apart
    ]
    return SourceIndex(
        format=options.format,
        root=root,
        episodes=episodes,
        state=state,
        action=action,
        cameras=choice.cameras,
        tasks={},
        warnings=(*choice.warnings, *warnings),
        left_out=choice.left_out,
        left_out_columns=dict.fromkeys(
            [key for key in contents.columns() if key != options.instruction], "is not read"
        ),
        numbers_shift=numbers_shift,
        listed_from=signatures,
        infers_failure=bool(unsolved),
    )


def _choose_vectors(
    config: DatasetConfig, preset: Preset, contents: Contents
) -> tuple[Vector, Vector]:
    offered = {key: shape for key, shape in contents.numeric.items() if key not in contents.encoded}
    wanted = config.action or preset.action[0]
    if wanted != (NEXT_STATE,) or NEXT_STATE in offered:
        return choose_vectors(config, offered, preset.state, preset.action, star_hint(offered))
    as_state = config.model_copy(update={"action": config.state})
    state, _ = choose_vectors(as_state, offered, preset.state, preset.state)
    return state, Vector((NEXT_STATE,), state.names)


def _named(key: str, spot: Spot) -> str:
    return key.replace("*", spot.number) if spot.number else key


def _doubts(
    config: DatasetConfig, contents: Contents, state: Sequence[str], action: Sequence[str]
) -> Iterator[str]:
    """Warnings of actions that these keys leave out or may misread."""
    if config.format == "aloha" and not config.action and "base_action" in contents.numeric:
        yield "base_action is left out; `action: [action, base_action]` takes it in"
    if others := other_numbers(action, contents.numeric):
        hint = star_hint(contents.numeric)
        yield f"{some_of(others, 3)} may be further episodes, left out. {hint}".strip()
    key = action[0] if action[0] in contents.numeric else state[0]
    if doubt := stacked(key, contents.numeric[state[0]][1], contents.numeric[key][1]):
        if not config.action:
            raise RobodataError(f"{doubt}. If each row is one step, set `action: [{key}]`.")
        yield f"{doubt}. Each row is taken as one step"
