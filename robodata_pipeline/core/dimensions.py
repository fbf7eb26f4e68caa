"""Users give a dimension of the state or the action by its number or by its name."""

from collections.abc import Sequence

from robodata_pipeline.core.errors import RobodataError, did_you_mean


def dimension_numbers(
    chosen: Sequence[int | str], names: Sequence[str], width: int, what: str
) -> list[int]:
    numbers: list[int] = []
    for one in chosen:
        number = names.index(one) if isinstance(one, str) and names.count(one) == 1 else one
        if not isinstance(number, int) or not 0 <= number < width:
            raise RobodataError(
                f"{one!r} is not one of the {what}'s dimensions.{did_you_mean(str(one), names)} "
                f"They are numbered 0 to {width - 1}."
            )
        if number in numbers:
            raise RobodataError(f"the {what} dimension {one!r} is listed twice. Keep one.")
        numbers.append(number)
    return numbers
