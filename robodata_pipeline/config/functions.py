"""Loads a function from a user's own file, which datasets.yaml names as `file.py:function`."""

import ast
import builtins
import hashlib
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import RobodataError, did_you_mean

Code = tuple[tuple[Path, bytes], ...]  # a file, then those beside it that it imports


@dataclass(frozen=True)
class UserFunction:
    """A Python function that the user names in the settings, with a copy of its source code.

    The copy includes the local files that it imports. Workers run the copy, so editing the files
    during a build cannot make results disagree with their cache key.
    """

    file: Path
    name: str
    code: Code = field(default=(), repr=False)

    def __str__(self) -> str:
        return f"{self.file.name}:{self.name}"

    @classmethod
    def parse(cls, text: Any) -> "UserFunction":
        found = isinstance(text, str) and re.fullmatch(r"(?i)\s*([^\0]+\.py)\s*:\s*(\w+)\s*", text)
        if not found:
            raise ValueError("it should name a file and a function in it, like fixes.py:relabel")
        return cls(Path(found[1]), found[2])

    def read_from(self, file: Path) -> "UserFunction":
        """Returns a user's function with the code of `file` and of the local files it imports."""
        code, waiting = {}, [file]
        while waiting:
            if (path := waiting.pop()) not in code:
                code[path] = _read(path)
                beside = (file.with_name(f"{name}.py") for name in _imports(code[path]))
                waiting += filter(Path.is_file, beside)
        return UserFunction(file, self.name, tuple(code.items()))

    @property
    def files(self) -> list[Path]:
        return [file for file, _ in self.code]

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(b"\0".join(content for _, content in self.code)).hexdigest()

    def record(self) -> dict[str, str]:
        """Returns the name of a user's Python function and the SHA-256 of its code.

        Its folder is left out, so that moving the project does not count as a change.
        """
        return {"name": str(self), "sha256": self.sha256}

    def load(self) -> Callable[..., Any]:
        """Returns the user's Python function as a callable. Its file runs once per process."""
        try:
            names = vars(_run(self.code))
        except (Exception, SystemExit) as error:
            raise RobodataError(f"cannot load {self.explain(error)}. Mend the file.") from None
        if not callable(names.get(self.name)):
            hint = did_you_mean(self.name, names) or " Check the name."
            raise RobodataError(f"{self.file.name} has no function '{self.name}'.{hint}")
        function: Callable[..., Any] = names[self.name]
        return function

    def explain(self, error: BaseException) -> str:
        """Words an exception for a message, with the line of the user's code that raised it."""
        places = [
            f"{Path(frame.filename).name}, line {frame.lineno}"
            for frame in traceback.extract_tb(error.__traceback__)
            if Path(frame.filename) in self.files
        ]
        place = places[-1] if places else self.file.name
        return f"{place}: {type(error).__name__}: {error}".removesuffix(": ").removesuffix(".")


def _read(file: Path) -> bytes:
    try:
        with open(file, "rb") as opened:
            content = opened.read(limits.CONFIG_BYTES + 1)
    except OSError as error:
        raise RobodataError(
            f"cannot read {file}: {error.strerror}. Its path starts at datasets.yaml's folder."
        ) from None
    if len(content) > limits.CONFIG_BYTES:
        raise RobodataError(f"{file} is over {limits.CONFIG_BYTES >> 20} MiB, the limit.")
    return content


def _imports(content: bytes) -> Iterator[str]:
    with suppress(SyntaxError, ValueError, RecursionError):  # running the file will tell
        for node in ast.walk(ast.parse(content)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module:
                yield node.module


@cache
def _run(code: Code) -> ModuleType:
    """Runs a user's Python file from a saved copy of its source, and returns it as a module.

    Its imports of neighbouring files are also served from `code`, not from the disk.
    """
    neighbours = {file.stem: (file, content) for file, content in code[1:]}
    modules: dict[Path, ModuleType] = {}

    def run(file: Path, content: bytes) -> ModuleType:
        if file not in modules:
            module = modules[file] = ModuleType(f"robodata_user_{len(sys.modules)}")
            sys.modules[module.__name__] = module  # dataclasses look their module up there
            own_builtins = vars(builtins) | {"__import__": import_module}
            vars(module).update(__file__=str(file), __builtins__=own_builtins)
            exec(compile(content, file, "exec"), vars(module))
        return modules[file]

    def import_module(name: str, *arguments: Any, **options: Any) -> ModuleType:
        is_neighbour = name in neighbours
        return run(*neighbours[name]) if is_neighbour else __import__(name, *arguments, **options)

    return run(*code[0])


Function = Annotated[
    UserFunction, PlainValidator(UserFunction.parse), PlainSerializer(UserFunction.record)
]
