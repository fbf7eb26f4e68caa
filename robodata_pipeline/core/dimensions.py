"""Finds the dimensions of the state or the action that users give by number or by name."""

from collections.abc import Sequence

from robodata_pipeline.core.errors import RobodataError, did_you_mean


def dimension_numbers(
    chosen: Sequence[int | str], names: Sequence[str], width: int, what: str
) -> list[int]:
    """Turns a user's names or numbers of state or action dimensions into checked indices."""
    numbers: list[int] = []
    for dimension in chosen:
        number = (
            names.index(dimension)
            if isinstance(dimension, str) and names.count(dimension) == 1
            else dimension
        )
        if not isinstance(number, int) or not 0 <= number < width:
            hint = did_you_mean(str(dimension), names)
            raise RobodataError(
                f"{dimension!r} is not one of the {what}'s dimensions.{hint} "
                f"They are numbered 0 to {width - 1}."
            )
        if number in numbers:
            raise RobodataError(f"the {what} dimension {dimension!r} is listed twice. Keep one.")
        numbers.append(number)
    return numbers
