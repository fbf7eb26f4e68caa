"""Defines the settings of a mixture in datasets.yaml, and finds the datasets that it names."""

from collections.abc import Collection
from typing import Annotated, Any

from pydantic import ConfigDict, Field, RootModel

from robodata_pipeline.config.document import Document
from robodata_pipeline.config.names import SAFE_NAME
from robodata_pipeline.config.settings import Keys, Listed, Settings, alone, folded
from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import RobodataError, did_you_mean
from robodata_pipeline.storage.patterns import star_expression

Weight = Annotated[float, Field(gt=0, le=1e18)]
Dimensions = Annotated[Keys, Field(min_length=1, max_length=limits.DIMENSIONS)]


class Part(Settings):
    """An item of a mixture's `parts`: which datasets, which of their episodes, and a weight."""

    dataset: str  # a name, or a pattern with `*`. Each match gets the whole weight
    where: str | None = None
    weight: Weight = 1

    def matches(self, datasets: Collection[str]) -> list[str]:
        """Lists those of the datasets' names that fit this mixture part's name or pattern."""
        pattern = star_expression(self.dataset)
        return [name for name in datasets if pattern.match(name) and SAFE_NAME.fullmatch(name)]


class MixtureConfig(Settings):
    """A mixture's entry in datasets.yaml: its parts, and the names by which they line up."""

    parts: Annotated[tuple[Annotated[Part, alone("dataset")], ...], Listed, Field(min_length=1)]
    size_exponent: float = Field(1, ge=0, le=2)
    # Without names, they line up by position.
    cameras: Annotated[Keys, Field(min_length=1, max_length=limits.CAMERAS)] | None = None
    state: Dimensions | None = None
    action: Dimensions | None = None


class _Weights(RootModel[dict[str, Weight]]):
    model_config = ConfigDict(defer_build=True)


def parse_mixture(
    document: Document, name: str, values: Any, datasets: Collection[str]
) -> MixtureConfig:
    """Validates a mixture's datasets.yaml entry, which has `parts` or `dataset: weight` lines."""
    place = ("mixtures", name)
    if not values:
        raise RobodataError(f"{document.where(place)}: it is empty. Write `dataset: weight` lines.")
    if _has_settings(values, datasets):
        if weighted := [key for key in values if key in datasets and not _is_setting(key)]:
            raise RobodataError(
                f"{document.where((*place, weighted[0]))}: `dataset: weight` lines go with no "
                f"other key. Write `parts: [{{dataset: {weighted[0]}, weight: ...}}]`, and "
                "`size_exponent: 0` to keep the shares."
            )
        config = document.validate(MixtureConfig, values, place)
        keys: list[tuple[str, ...]] = [("parts", str(at)) for at in range(len(config.parts))]
    else:
        weights = document.validate(_Weights, values, place).root
        parts = tuple(Part(dataset=dataset, weight=weight) for dataset, weight in weights.items())
        config = MixtureConfig(parts=parts, size_exponent=0)
        keys = [(dataset,) for dataset in weights]
    for part, key in zip(config.parts, keys, strict=True):
        if not part.matches(datasets):
            hint = did_you_mean(part.dataset, datasets) or " Add it under `datasets`."
            raise RobodataError(
                f"{document.where((*place, *key))}: no such dataset as '{part.dataset}'.{hint}"
            )
    return config


def _has_settings(values: Any, datasets: Collection[str]) -> bool:
    """Tells whether a mixture's YAML entry has keys like `parts`, and not only datasets' weights.

    A dataset may itself be named `parts` or `state`, but its weight is never a list.
    """
    return isinstance(values, dict) and any(
        isinstance(value, list) or (_is_setting(key) and key not in datasets)
        for key, value in values.items()
    )


def _is_setting(key: str) -> bool:
    return folded(key) in MixtureConfig.model_fields
