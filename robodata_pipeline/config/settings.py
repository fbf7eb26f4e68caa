"""Defines what all settings share: how keys match, the types of fields, and error messages."""

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic_core import PydanticCustomError

from robodata_pipeline.config.functions import UserFunction
from robodata_pipeline.core.columns import is_tag, parse_tag
from robodata_pipeline.core.errors import did_you_mean, without_passwords
from robodata_pipeline.core.registry import Registry


def folded(value: Any) -> Any:
    """Returns a text in lower case, with `_` for dashes and spaces. Other values stay the same."""
    return re.sub(r"[- ]", "_", value.strip().lower()) if isinstance(value, str) else value


def listed(value: Any) -> Any:
    """Puts a single text or number into a list, and returns other values as they are."""
    return [value] if isinstance(value, str | int) else value


def _distinct(keys: tuple[str, ...]) -> tuple[str, ...]:
    for key in keys:
        if keys.count(key) > 1:
            raise ValueError(f"'{key}' is listed twice")
    return keys


def local_path(value: Any) -> Any:
    if isinstance(value, str) and (not value.strip() or "\0" in value or "://" in value):
        raise ValueError("it should be a path on this machine")
    return value


class Unquoted(str):
    """A YAML value that was written without quotes, so that it may be read as a number or bool."""


def _tag(value: Any) -> Any:
    if not is_tag(value):
        raise ValueError("it should be one text, number, or true or false")
    return parse_tag(value) if isinstance(value, Unquoted) else value


def alone(key: str) -> BeforeValidator:
    """Makes a pydantic validator that accepts a string as short for `{key: string}`."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


def named_in(registry: Registry, *, validate: bool = True) -> BeforeValidator:
    """Makes a pydantic validator for a setting that maps names from `registry` to their options.

    The user may also write just a name, or a list of names, to give no options. With `validate`,
    each name's options are checked by the class that is registered for it.
    """

    def check(value: Any) -> Any:
        value = listed(value)
        if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
            value = dict.fromkeys(value)
        if not isinstance(value, dict):
            return value
        chosen: dict[str, Any] = {}
        for key, options in value.items():
            name, options = folded(str(key)), {} if options is None else options
            if name not in registry:
                raise key_error(key, registry.unknown(name))
            if name in chosen:
                raise key_error(key, _TWICE)
            entry = {name: options}
            chosen |= _by_name(registry[name]).validate_python(entry) if validate else entry
        return chosen

    return BeforeValidator(check)


@cache
def _by_name(options: type[BaseModel]) -> TypeAdapter[dict[str, Any]]:
    """Returns a pydantic validator for a dict of `options` models, keyed by name.

    Validating `{name: options}` as a whole puts the name into the errors.
    """
    options.model_rebuild()  # else an instance could not be dumped
    return TypeAdapter(dict[str, options])  # type: ignore[valid-type]


_TWICE = "this key is given twice. Keep one."

Word = BeforeValidator(folded)
Listed = BeforeValidator(listed)
LocalPath = Annotated[Path, BeforeValidator(local_path)]
Keys = Annotated[tuple[str, ...], Listed, AfterValidator(_distinct)]
NumberOrName = Annotated[int | str, Field(union_mode="left_to_right")]
Choices = Annotated[tuple[NumberOrName, ...], Listed]
KeepOrDrop = Annotated[Literal["drop", "keep"], Word]
TagValue = Annotated[Any, PlainValidator(_tag)]
TagsByName = dict[Annotated[str, Field(min_length=1)], TagValue]


class Settings(BaseModel):
    """The pydantic base class of settings that are read from YAML.

    Keys may be in upper or lower case. A key that is given no value keeps its default.
    """

    model_config = ConfigDict(frozen=True, defer_build=True, serialize_by_alias=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = [field.alias or name for name, field in cls.model_fields.items()]
        values: dict[str, Any] = {}
        for key, value in given.items():
            name = folded(str(key))
            if name in values:
                raise key_error(key, _TWICE)
            if name not in known:
                hint = did_you_mean(name, known)
                valid = f" The keys here are: {', '.join(known) or 'none'}."
                raise key_error(key, f"unknown key.{hint or valid}")
            values[name] = value
        return {name: value for name, value in values.items() if value is not None}

    def anchored(self, folder: Path) -> Self:
        """Returns a copy of the settings with relative paths resolved against `folder`."""
        return self.model_copy(update={name: _anchored(value, folder) for name, value in self})

    def paths(self) -> Iterator[Path]:
        """Yields every file or folder path among the values of these settings, at any depth."""
        for _, value in self:
            yield from _paths(value)


def anchor(path: Path, folder: Path) -> Path:
    """Makes a path absolute, starting from `folder` or, after `~`, from the user's home."""
    return (folder / os.path.expanduser(path)).resolve()


def _anchored(value: Any, folder: Path) -> Any:
    match value:
        case Path():
            return anchor(value, folder)
        case UserFunction():
            return value.read_from(anchor(value.file, folder))
        case Settings():
            return value.anchored(folder)
        case dict():
            return {key: _anchored(item, folder) for key, item in value.items()}
        case tuple():
            return tuple(_anchored(item, folder) for item in value)
    return value


def _paths(value: Any) -> Iterator[Path]:
    match value:
        case Path():
            yield value
        case UserFunction():
            yield from value.files
        case Settings():
            yield from value.paths()
        case dict() | tuple():
            for item in value.values() if isinstance(value, dict) else value:
                yield from _paths(item)


def key_error(key: object, problem: str) -> PydanticCustomError:
    return PydanticCustomError("key", "{problem}", {"problem": problem, "key": str(key)})


def problems(error: ValidationError) -> list[tuple[tuple[str, ...], str]]:
    """Returns each mistake in a pydantic validation error as a key path and a sentence."""
    found = []
    for item in error.errors():
        place = tuple(str(key) for key in item["loc"] if key != "[key]")
        if item["type"] == "key":
            found.append(((*place, item["ctx"]["key"]), item["msg"]))
        elif item["type"] == "missing":
            found.append((place, "this is required."))
        else:
            mapping = item["type"] in ("model_type", "dict_type")
            text = "Input should be `key: value` lines" if mapping else item["msg"]
            text = (
                text.removeprefix("Value error, ").replace("Input", "it").replace("tuple", "list")
            )
            given = without_passwords(repr(item["input"]))
            found.append((place, f"{text} (got {given:.80})."))
    return found
