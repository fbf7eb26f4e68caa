"""Decides which place each dataset's dimensions and cameras get in a mixture's samples."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

from robodata_pipeline.core.cameras import Camera, plain_name
from robodata_pipeline.core.errors import RobodataError, did_you_mean, first_lines, some_of
from robodata_pipeline.format.manifest import Manifest

_MAIN_SLOT, _WRIST_SLOT = 0, 1
_MOST_LISTED = 20

Names = Sequence[str | None]  # None for an empty camera slot


class Places(NamedTuple):
    """Where each dataset's state dimensions, action dimensions or cameras stand in a mixture."""

    width: int  # how many places a sample has
    by_dataset: Mapping[str, list[int | None]]  # None for one that is left out
    warnings: list[str]


def dimension_places(
    what: str, wanted: Sequence[str] | None, manifests: Mapping[str, Manifest]
) -> Places:
    """Lines up datasets' state or action dimensions by the `wanted` names, or else by position."""
    names = {name: getattr(manifest, f"{what}_names") for name, manifest in manifests.items()}
    widths = {name: getattr(manifest, f"{what}_dim") for name, manifest in manifests.items()}
    if not wanted:
        in_order: dict[str, list[int | None]] = {name: [*range(widths[name])] for name in widths}
        return Places(max(widths.values()), in_order, [*_misplaced(what, names)][:1])
    remedy = (
        "Name them in each entry with a transform, such as "
        f"`rename: {{{what}: [{wanted[0]}, ...]}}`."
    )
    if unnamed := [name for name in names if widths[name] and not names[name]]:
        listed = some_of([f"{name} ({widths[name]})" for name in unnamed], _MOST_LISTED)
        raise RobodataError(
            f"`{what}` lines up by name, but the dimensions of {listed} have no names. {remedy}"
        )
    places = _by_name(what, wanted, names, remedy)
    if what == "action":
        for name, manifest in manifests.items():
            _check_poses_are_whole(manifest, places.by_dataset[name])
    return places


def _check_poses_are_whole(manifest: Manifest, places: Sequence[int | None]) -> None:
    """Raises if a mixture keeps only some values of a relative pose's position or rotation."""
    for pose in manifest.normalization.action_form.poses:
        for together in (pose.position, pose.rotation):
            lost = [manifest.action_names[at] for at in together if places[at] is None]
            if 0 < len(lost) < len(together):
                raise RobodataError(
                    f"`action` leaves out {some_of(lost)} of a relative pose of {manifest.name}, "
                    "without which its other values cannot be turned into commands. List them."
                )


def camera_places(wanted: Sequence[str] | None, manifests: Mapping[str, Manifest]) -> Places:
    """Lines up datasets' cameras by the `wanted` names, or else so that wrist views share a slot.

    The name "top" also stands for a key like "observation.images.top".
    """
    if not wanted:
        slots = _slots_by_kind(manifests)
        width = max((slot + 1 for taken in slots.values() for slot in taken), default=0)
        return Places(width, {name: [*taken] for name, taken in slots.items()}, [])
    names = {
        name: [key if not key or key in wanted else plain_name(key) for key in manifest.cameras]
        for name, manifest in manifests.items()
    }
    remedy = f"Name them in each entry, as in `cameras: {{{plain_name(wanted[0])}: ITS_KEY}}`."
    return _by_name("cameras", wanted, names, remedy)


def _by_name(key: str, wanted: Sequence[str], names: Mapping[str, Names], remedy: str) -> Places:
    """Gives each dataset's dimensions or cameras the places that their names have in `wanted`.

    `key` is the mixture's setting that lists them.
    """
    place_of = {name: place for place, name in enumerate(wanted)}
    known = dict.fromkeys(name for own in names.values() for name in own if name)
    if strangers := [
        f"  {dataset} has {some_of([name for name in own if name], _MOST_LISTED)}"
        for dataset, own in names.items()
        if any(own) and place_of.keys().isdisjoint(own)
    ]:
        title = f"some datasets have none of the names in `{key}` ({some_of(wanted)}):"
        raise RobodataError("\n".join([title, *first_lines(strangers, _MOST_LISTED), remedy]))
    if unknown := [name for name in wanted if name not in known]:
        hint = did_you_mean(unknown[0], known.keys() - place_of.keys())
        raise RobodataError(
            f"`{key}` lists {some_of([*map(repr, unknown)])}, which none of its datasets has."
            f"{hint} They have: {some_of([*known], 60) or 'none'}."
        )
    places: dict[str, list[int | None]] = {}
    losers: dict[str, list[str]] = {}  # the datasets that lose the same names share a warning
    for dataset, own in names.items():
        if twice := [name for name in wanted if own.count(name) > 1]:
            raise RobodataError(
                f"`{key}` lists '{twice[0]}', but {dataset} has several of that name. {remedy}"
            )
        places[dataset] = [place_of.get(name) if name else None for name in own]
        if left_out := [name for name in own if name and name not in place_of]:
            losers.setdefault(some_of(left_out, _MOST_LISTED), []).append(dataset)
    warnings = [
        f"`{key}` leaves out {left_out} of {some_of(datasets, len(datasets))}"
        for left_out, datasets in losers.items()
    ]
    return Places(len(wanted), places, warnings)


def _misplaced(what: str, names: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Yields a warning for each named dimension that has another position in another dataset."""
    first_seen: dict[str, tuple[str, int]] = {}
    for dataset, own in names.items():
        for name in dict.fromkeys(own):
            other, position = first_seen.setdefault(name, (dataset, own.index(name)))
            if position != own.index(name):
                yield (
                    f"the {what} lines up by position, but '{name}' is dimension {position} of "
                    f"{other} and {own.index(name)} of {dataset}. Give the mixture `parts`, and "
                    f"list the names under `{what}`"
                )


def _slots_by_kind(manifests: Mapping[str, Manifest]) -> dict[str, list[int]]:
    """Assigns image slots to a mixture's cameras, so that all wrist views get the same slot."""
    wrists = {name: _wrist_cameras(manifest) for name, manifest in manifests.items()}
    slots = {name: list(range(len(manifest.cameras))) for name, manifest in manifests.items()}
    for name, manifest in manifests.items():
        if None in manifest.cameras or not any(wrists.values()):  # its entry has placed them
            continue
        first_of_kind, further = {False: _MAIN_SLOT, True: _WRIST_SLOT}, count(_WRIST_SLOT + 1)
        slots[name] = [
            first_of_kind.pop(on_arm) if on_arm in first_of_kind else next(further)
            for on_arm in (key in wrists[name] for key in manifest.cameras)
        ]
    return slots


def _wrist_cameras(manifest: Manifest) -> list[str]:
    if manifest.wrist_cameras is not None:
        return manifest.wrist_cameras
    # The version does not record them, so its keys must tell.
    if manifest.settings.get("format") == "shard_builder":
        return [key for key in manifest.cameras if key == "cam1"]
    return [key for key in manifest.cameras if key and Camera(key).is_on_arm]
