"""Maps names to classes whose modules are imported only when they are asked for."""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import Any

from robodata_pipeline.core.errors import did_you_mean


class Registry(Mapping[str, Any]):
    """Maps names, such as those of formats, to classes that are imported only when asked for."""

    def __init__(self, what: str, package: str, places: Mapping[str, str]) -> None:
        """Creates a mapping from names to classes, which are imported only when looked up.

        `places` gives each class as "module:object", with the module relative to `package`.
        """
        self._what, self._package, self._places = what, package, places

    def __getitem__(self, name: str) -> Any:
        return resolve_name(f"robodata_pipeline.{self._package}.{self._places[name]}")

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def unknown(self, name: str) -> str:
        """Returns the error message for a name that is not registered, with a hint."""
        hint = did_you_mean(name, self) or f" The {self._what}s are: {', '.join(self)}."
        return f"unknown {self._what} '{name}'.{hint}"
