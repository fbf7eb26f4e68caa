"""Defines mixture.json, which lists the versions and weights of datasets to train on together."""

from collections.abc import Sequence

from robodata_pipeline.core.columns import SAMPLE_FIELDS, Column
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.format.inputs import Inputs
from robodata_pipeline.format.lineup import Lineup, SampleLayout
from robodata_pipeline.format.manifest import Manifest, Record, json_bytes, load_record
from robodata_pipeline.storage.opening import Location

MIXTURE = "mixture.json"
# Of a mixture with names, a `where` or a dataset in two parts, which a reader of format 1 would
# take for whole datasets lined up by position.
LINED_UP_VERSION = 2


class Member(Record):
    """One dataset in one part of a training mixture. It lies at ../<name>/<version>."""

    name: str
    version: str
    weight: float  # with its size counted in
    samples: int
    where: str | None = None
    episodes: list[int] | None = None  # those of both splits that `where` keeps
    # The place in a sample of each of its cameras and dimensions, or None for one that is left out.
    # Without a list, they keep their order.
    slots: list[int | None] | None = None
    state_places: list[int | None] | None = None
    action_places: list[int | None] | None = None
    inputs: Inputs | None = None  # so that a robot needs this file alone


class Mixture(Record):
    """The content of mixture.json: datasets with weights, and the shape that their samples get."""

    format_version: int
    name: str
    datasets: list[Member]
    samples: int = 0  # for training, each counted once. A file may lack it
    # What every sample is brought to.
    chunk: int
    state_dim: int
    action_dim: int
    cameras: int
    state_names: tuple[str, ...] | None = None  # None where they line up by position
    action_names: tuple[str, ...] | None = None
    camera_names: tuple[str, ...] | None = None
    image_size: tuple[int, int] | None
    warnings: list[str]

    @classmethod
    def load(cls, location: Location) -> "Mixture":
        return load_record(cls, location, MIXTURE)

    def to_bytes(self) -> bytes:
        return json_bytes(self.model_dump(mode="json"))

    def by_dataset(self) -> dict[str, list[Member]]:
        """Groups a mixture's parts by the name of their dataset, which several may share."""
        grouped: dict[str, list[Member]] = {}
        for member in self.datasets:
            grouped.setdefault(member.name, []).append(member)
        return grouped

    def layout_of(self, member: Member, inputs: Inputs) -> SampleLayout:
        """Returns where one dataset's dimensions and cameras stand in a mixture's samples."""
        scaling = inputs.normalization
        slots: Sequence[int | None] = member.slots or range(len(inputs.cameras))
        return SampleLayout(
            Lineup(member.state_places, len(scaling.state.offset), self.state_dim),
            Lineup(member.action_places, len(scaling.action.offset), self.action_dim),
            [slots.index(slot) if slot in slots else None for slot in range(self.cameras)],
            self.camera_names or (),
        )


def mixed_columns(manifests: Sequence[Manifest]) -> dict[str, Column]:
    """Returns the columns that any of a mixture's datasets has, in types that hold them all."""
    found: dict[str, dict[str, Column]] = {}
    for manifest in manifests:
        for key, column in manifest.columns.items():
            found.setdefault(key, {})[manifest.name] = column
    for key, by_dataset in found.items():
        (name, first), *others = by_dataset.items()
        faults = [
            f"is {first} in {name}, but {column} in {other}"
            for other, column in others
            if not column.fits(first)
        ]
        if mask_of(key) in {*found, *SAMPLE_FIELDS}:
            faults.append(f"of {name} needs the name '{mask_of(key)}' for its mask, which is taken")
        if faults:
            raise RobodataError(
                f"the column '{key}' {faults[0]}. Take it out of that dataset's `columns`, or "
                "rename it with a `python` transform."
            )
    return {key: Column.common([*by_dataset.values()]) for key, by_dataset in found.items()}


def mask_of(column: str) -> str:
    """Returns the name of a column's mask field, as in "reward_mask".

    That field tells whether a sample from a mixture of datasets really has the column.
    """
    return f"{column}_mask"
