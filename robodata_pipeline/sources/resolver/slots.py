"""Assigns the cameras of several sources to the camera slots of the dataset that joins them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.cameras import Camera, plain_name
from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.core.source import SourceIndex
from robodata_pipeline.sources.cameras import cameras_named
from robodata_pipeline.sources.resolver.cameras import default_order


class CamerasDiffer(RobodataError):
    """The error for sources whose cameras have different keys, with no `cameras` to match them."""


def join_cameras(
    sources: Mapping[str, SourceIndex], config: DatasetConfig, is_pool: bool, warnings: list[str]
) -> tuple[tuple[Camera, ...], dict[str, list[int]]]:
    """Merges the cameras of several sources into one list.

    Also returns, for each source, the positions of its cameras in that list.
    """
    colour = {name: [c for c in s.cameras if not c.is_depth] for name, s in sources.items()}
    depth = [[camera for camera in s.cameras if camera.is_depth] for s in sources.values()]
    if is_pool and not isinstance(config.cameras, dict):
        by_name = config.format_options.get("pool_by") != "position" and config.cameras is None
        keys, slots = _assign_slots(list(colour.values()), by_name)
        joined = [Camera(" | ".join(of_slot), pooled_keys=tuple(of_slot)) for of_slot in keys]
    else:
        joined, slots = _named_slots(colour, config, warnings)
        keys = [[camera.key] for camera in joined]
    for of_slot in zip(*filter(None, depth), strict=True):
        keys.append(sorted({camera.key for camera in of_slot}))
        key = " | ".join(keys[-1])
        units = {(camera.depth_codes, config.depth_unit or camera.depth_unit) for camera in of_slot}
        if len(units) > 1:
            raise RobodataError(
                f"the pool's datasets store '{key}' in different units or ranges. Build them apart "
                "and mix them."
            )
        joined.append(replace(of_slot[0], key=key))
    _check_settings(keys, config.image.cameras)
    of_depth = range(len(joined) - max(map(len, depth), default=0), len(joined))
    return tuple(joined), {
        name: [*own, *of_depth] for name, own in zip(sources, slots, strict=True)
    }


def _named_slots(
    sources: Mapping[str, Sequence[Camera]], config: DatasetConfig, warnings: list[str]
) -> tuple[list[Camera], list[list[int]]]:
    """Merges several sources' cameras into one list, by matching their names.

    Also returns the positions of each source's cameras in that list. The list must not depend on
    which sources there are, or a new one would change every shard. So without the `cameras`
    setting, all sources must have the same cameras, whose names decide their order.
    """
    named = {
        source: {plain_name(camera.key): camera for camera in cameras}
        for source, cameras in sources.items()
    }
    if config.cameras is None:
        names = [c.key for c in default_order([Camera(name) for name in _shared_names(named)])]
    else:
        names = [plain_name(name) for name in config.cameras if name]
    for source, cameras in named.items():
        if len(cameras) < len(sources[source]) or cameras.keys() - set(names):
            raise RobodataError(
                f"the cameras of {source}, {some_of([camera.key for camera in sources[source]])}, "
                f"do not fit the slots {some_of(names)}. Name each slot in the entry's `cameras`."
            )
    slots = []
    for name in names:
        own = [cameras[name] for cameras in named.values() if name in cameras]
        if not own:
            raise RobodataError(f"`cameras` names '{name}', which every source lacks.")
        if lacking := [source for source in named if name not in named[source]]:
            warnings.append(f"{some_of(lacking, 3)} has no camera '{name}', so it is left empty")
        upside_down = {camera.upside_down for camera in own}
        slots.append(
            Camera(
                name,
                required=all(camera.required for camera in own),
                one_size=all(camera.one_size for camera in own),
                on_arm=any(camera.is_on_arm for camera in own) or None,
                upside_down=upside_down.pop() if len(upside_down) == 1 else None,
                is_renamed=True,
            )
        )
    return slots, [[names.index(name) for name in cameras] for cameras in named.values()]


def _shared_names(sources: Mapping[str, Mapping[str, Camera]]) -> tuple[str, ...]:
    """Returns the sorted names of the cameras that all sources have, or raises if they differ."""
    names = {source: tuple(sorted(cameras)) for source, cameras in sources.items()}
    kinds = [kind for kind, _ in Counter(names.values()).most_common()]
    if len(kinds) == 1:
        return kinds[0]
    lines = [
        f"  {some_of(kind) or 'none'} in {some_of([s for s in names if names[s] == kind], 3)}"
        for kind in kinds[:10]
    ]
    remedy = (
        "Name the cameras that you want, each with the keys that it may have, as in "
        "`cameras: {top: [top, cam_high], wrist: wrist}`."
    )
    raise CamerasDiffer("\n".join(["the sources have different cameras:", *lines, remedy]))


def _assign_slots(
    datasets: Sequence[Sequence[Camera]], by_name: bool
) -> tuple[list[list[str]], list[list[int]]]:
    """Assigns the cameras of several datasets to slots, the positions in a merged camera list.

    Returns the camera keys in each slot, and for each dataset the slots of its cameras.
    """
    of_key = _slots_by_key(datasets) if by_name else {}
    wanted = [
        [of_key.get(camera.key, at) for at, camera in enumerate(cameras)] for cameras in datasets
    ]
    keys = defaultdict(set)
    for cameras, slots in zip(datasets, wanted, strict=True):
        for camera, slot in zip(cameras, slots, strict=True):
            keys[slot].add(camera.key)
    used = sorted(keys)
    renumbered = [[used.index(slot) for slot in own] for own in wanted]
    return [sorted(keys[slot]) for slot in used], renumbered


def _slots_by_key(datasets: Sequence[Sequence[Camera]]) -> dict[str, int]:
    """Returns each camera key's index in one camera list that several datasets will share.

    Different keys can share an index, as the datasets' first cameras do, unless some dataset has
    both keys.
    """
    has_others = any(cameras and not cameras[0].is_on_arm for cameras in datasets)
    beside, wishes = defaultdict[str, set[str]](set), list[tuple[int, Camera]]()
    for cameras in sorted(datasets, key=len, reverse=True):
        first = int(has_others and bool(cameras) and cameras[0].is_on_arm)
        wishes += enumerate(cameras, first)
        for camera in cameras:
            beside[camera.key].update(other.key for other in cameras)
    slots: dict[str, int] = {}
    # Those on the arm choose first, so that no other is pushed into the wrist's slot.
    for wish, camera in sorted(wishes, key=lambda pair: not pair[1].is_on_arm):
        if camera.key not in slots:
            taken = {slots.get(key) for key in beside[camera.key]}
            slots[camera.key] = next(slot for slot in count(wish) if slot not in taken)
    return slots


def _check_settings(slots: Sequence[Sequence[str]], settings: Mapping[str, object]) -> None:
    """Raises if `image.cameras` gives different settings to cameras that are merged into one."""
    keys = {key for slot in slots for key in slot}
    own = {key: setting for name, setting in settings.items() for key in cameras_named(name, keys)}
    for slot in slots:
        named = next((key for key in slot if key in own), None)
        if named and (others := [key for key in slot if own.get(key) != own[named]]):
            raise RobodataError(
                f"`image.cameras` sets '{named}', but the pool has {some_of(others)} in the same "
                "slot, and a slot has one setting. Give them all the same, or build the datasets "
                "apart and mix them."
            )
