"""Assigns the cameras of each dataset in a pool to the pool's camera slots."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.cameras import Camera
from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.sources.cameras import cameras_named


def pool_cameras(
    datasets: Sequence[Sequence[Camera]], config: DatasetConfig, by_name: bool
) -> tuple[tuple[Camera, ...], list[list[int]]]:
    """Returns the cameras of pooled datasets, and where each dataset's own lie among them."""
    colour = [[camera for camera in cameras if not camera.is_depth] for cameras in datasets]
    depth = [[camera for camera in cameras if camera.is_depth] for cameras in datasets]
    keys, slots = _assign_slots(colour, by_name and config.cameras is None)
    pooled = [Camera(" | ".join(of_slot), pooled_keys=tuple(of_slot)) for of_slot in keys]
    for of_slot in zip(*filter(None, depth), strict=True):
        keys.append(sorted({camera.key for camera in of_slot}))
        key = " | ".join(keys[-1])
        units = {(camera.depth_codes, config.depth_unit or camera.depth_unit) for camera in of_slot}
        if len(units) > 1:
            raise RobodataError(
                f"the pool's datasets store '{key}' in different units or ranges. Build them apart "
                "and mix them."
            )
        pooled.append(replace(of_slot[0], key=key))
    _check_settings(keys, config.image.cameras)
    of_depth = range(len(pooled) - max(map(len, depth), default=0), len(pooled))
    return tuple(pooled), [[*own, *of_depth] for own in slots]


def _assign_slots(
    datasets: Sequence[Sequence[Camera]], by_name: bool
) -> tuple[list[list[str]], list[list[int]]]:
    """Lines up pooled datasets' cameras: returns each slot's keys, and each dataset's slots."""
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
    """Assigns each camera name an index in the camera list of a merger of several datasets.

    Cameras with different names can share an index, as each dataset's first camera does, unless
    some dataset has both.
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
    """Refuses `image.cameras` settings that differ among pooled cameras that become one."""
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
