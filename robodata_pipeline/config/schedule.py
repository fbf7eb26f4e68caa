"""Defines the setting of datasets.yaml that builds a dataset at set times."""

import re
from functools import cache
from typing import Annotated

from pydantic import (
    AfterValidator,
)

from robodata_pipeline.config.settings import (
    Settings,
)


def _cron(text: str) -> str:
    fields = text.split()
    if len(fields) != 5 and fields not in (["@hourly"], ["@daily"], ["@weekly"], ["@monthly"]):
        raise ValueError('it should be five cron fields, like "0 2 * * *"')
    for field, highest in zip(fields, (59, 23, 31, 12, 7), strict=False):
        if any(int(number) > highest for number in re.findall(r"(?<![/\d])\d{1,9}", field)):
            raise ValueError("its fields are minute, hour, day, month and weekday; one is too high")
    return " ".join(fields)


@cache
def _timezones() -> dict[str, str]:
    from zoneinfo import available_timezones

    return {zone.lower(): zone for zone in available_timezones()}


def _timezone(text: str) -> str:
    if text.strip().lower() not in _timezones():
        raise ValueError("it should be a time zone like Europe/Berlin")
    return _timezones()[text.strip().lower()]


class ScheduleSettings(Settings):
    cron: Annotated[str, AfterValidator(_cron)]
    timezone: Annotated[str, AfterValidator(_timezone)] = "UTC"
