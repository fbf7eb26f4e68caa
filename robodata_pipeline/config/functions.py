"""A function in one of the user's own files, as `file.py:function` names it in datasets.yaml."""

import hashlib
import re
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import RobodataError, did_you_mean


@dataclass(frozen=True)
class UserFunction:
    """It carries the file's content, so what a worker runs is what the cache key was made from."""

    file: Path
    name: str
    code: bytes = field(default=b"", repr=False)

    def __str__(self) -> str:
        return f"{self.file.name}:{self.name}"

    @classmethod
    def parse(cls, text: Any) -> "UserFunction":
        found = isinstance(text, str) and re.fullmatch(r"(?i)\s*([^\0]+\.py)\s*:\s*(\w+)\s*", text)
        if not found:
            raise ValueError("it should name a file and a function in it, like fixes.py:relabel")
        return cls(Path(found[1]), found[2])

    def read_from(self, file: Path) -> "UserFunction":
        try:
            with open(file, "rb") as opened:
                code = opened.read(limits.CONFIG_BYTES + 1)
        except OSError as error:
            raise RobodataError(
                f"cannot read {file}: {error.strerror}. Its path starts at datasets.yaml's folder."
            ) from None
        if len(code) > limits.CONFIG_BYTES:
            raise RobodataError(f"{file} is over {limits.CONFIG_BYTES >> 20} MiB, the limit.")
        return replace(self, file=file, code=code)

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.code).hexdigest()

    def record(self) -> dict[str, str]:
        """For manifests and cache keys. The folder stays out, so that a project can move."""
        return {"name": str(self), "sha256": self.sha256}

    def load(self) -> Callable[..., Any]:
        """Runs the file, once in each process."""
        try:
            names = vars(_run_file(self.file, self.code))
        except (Exception, SystemExit) as error:
            raise RobodataError(f"cannot load {self.explain(error)}. Mend the file.") from None
        if not callable(names.get(self.name)):
            hint = did_you_mean(self.name, names) or " Check the name."
            raise RobodataError(f"{self.file.name} has no function '{self.name}'.{hint}")
        function: Callable[..., Any] = names[self.name]
        return function

    def explain(self, error: BaseException) -> str:
        """The error, after the line of the user's file that it came from."""
        stack = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in stack if frame.filename == str(self.file)]
        place = f"{self.file.name}, line {lines[-1]}" if lines else self.file.name
        return f"{place}: {type(error).__name__}: {error}".removesuffix(": ").removesuffix(".")


@cache
def _run_file(file: Path, code: bytes) -> ModuleType:
    module = ModuleType(f"robodata_user_{len(sys.modules)}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module  # dataclasses look their module up there
    exec(compile(code, file, "exec"), vars(module))
    return module


Function = Annotated[
    UserFunction, PlainValidator(UserFunction.parse), PlainSerializer(UserFunction.record)
]
