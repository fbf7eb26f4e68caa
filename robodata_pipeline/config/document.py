"""Reads a YAML file that people write by hand, with its values as text and the line of each."""

import math
import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from robodata_pipeline.config.settings import Unquoted, folded, problems
from robodata_pipeline.core import limits
from robodata_pipeline.core.columns import NUMBER_OR_FLAG
from robodata_pipeline.core.errors import RobodataError

MOST_PROBLEMS_SHOWN = 20
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"

S = TypeVar("S", bound=BaseModel)

_SURROGATE_PAIR = re.compile(r"[\ud800-\udbff].?", re.DOTALL)


def read_bounded(file: Path) -> bytes:
    """Reads the bytes of a YAML settings file, and refuses one that is implausibly large."""
    if file.stat().st_size > limits.CONFIG_BYTES:
        raise RobodataError(f"{file} is over {limits.CONFIG_BYTES >> 20} MiB, the limit. Split it.")
    return file.read_bytes()


class BoundedLoader(yaml.SafeLoader):
    """A YAML loader that limits what aliases repeat, since a few lines can stand for gigabytes."""

    _BYTES_PER_NODE = 16  # so that many tiny values count too

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._size = self._repeated = 0.0  # in bytes, with every alias written out
        self._anchor_sizes: dict[str, float] = {}

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event: Any = self.peek_event()  # type: ignore[no-untyped-call]
        is_alias, before = self.check_event(yaml.AliasEvent), self._size
        node = super().compose_node(parent, index)
        if is_alias:
            # An alias inside its own anchor finds no size yet, and has no end.
            size = self._anchor_sizes.get(event.anchor, math.inf)
            self._size += size
            self._repeated += size
            if self._repeated > limits.CONFIG_BYTES:
                problem = (
                    f"with *{event.anchor}, its aliases repeat over {limits.CONFIG_BYTES >> 20} "
                    "MiB, the limit. Use fewer aliases inside anchors"
                )
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
        else:
            self._size += self._BYTES_PER_NODE + len(getattr(event, "value", ""))
            if event.anchor:
                self._anchor_sizes[event.anchor] = self._size - before
        return node


class _TextLoader(BoundedLoader):
    """A YAML loader that leaves scalars as text. Others would make `007` 7, and `no` false."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag in (_NULL, _MERGE)]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        lines: dict[Hashable, int] = {}
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE:
                key.tag = self.DEFAULT_SCALAR_TAG
                if key.value in lines:
                    problem = f"the key '{key.value}' repeats line {lines[key.value]}; keep one"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                lines[key.value] = key.start_mark.line + 1
        return node

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        try:  # JSON spells an emoji as two escapes, which YAML leaves apart
            node.value = _SURROGATE_PAIR.sub(
                lambda pair: pair[0].encode("utf-16", "surrogatepass").decode("utf-16"), node.value
            )
        except UnicodeError:
            problem = "an escape stands for half a character"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None
        return node


_TextLoader.add_implicit_resolver("!unquoted", NUMBER_OR_FLAG, None)
_TextLoader.add_constructor("!unquoted", lambda _, node: Unquoted(node.value))


def _likely_cause(error: yaml.MarkedYAMLError) -> str:
    """Returns a hint if a YAML error looks caused by text pasted from a web page or a chat."""
    if "'\\t'" in str(error.problem):
        return " Indent with spaces, not tabs."
    if "'`'" in str(error.problem):
        return " Take out the ``` lines."
    before, space, _ = str(error.problem_mark and error.problem_mark.buffer).partition("\xa0")
    line = before.count("\n") + 1
    return f" Line {line} holds a no-break space; type a plain one." if space else ""


def _merged(defaults: yaml.Node, own: yaml.Node) -> yaml.Node:
    """Returns a YAML mapping with the keys that it lacks taken from `defaults`, at every depth.

    Anything but a mapping replaces its default whole, unless nothing at all is written after the
    key. Every node keeps its line.
    """
    if own.tag == _NULL and not own.value:
        return defaults
    if not isinstance(defaults, yaml.MappingNode) or not isinstance(own, yaml.MappingNode):
        return own
    # Of a key that `<<` has brought in and that is then set again, the last counts.
    inherited, given = ({pair[0].value: pair for pair in node.value} for node in (defaults, own))
    spellings, pairs = {folded(key): key for key in given}, []
    for key, (_, default) in inherited.items():
        if pair := given.pop(key if key in given else spellings.get(folded(key)), None):
            pairs.append((pair[0], _merged(default, pair[1])))
        else:
            pairs.append(inherited[key])
    return yaml.MappingNode(own.tag, [*pairs, *given.values()], own.start_mark, own.end_mark)


class Document:
    """A parsed YAML file that can tell on which line a key stands."""

    def __init__(self, content: bytes, file: Path) -> None:
        self.file = file
        try:
            loader = _TextLoader(content)
            self.root = loader.get_single_node()
            self.values = loader.construct_document(self.root) if self.root else None
        except yaml.MarkedYAMLError as error:
            line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
            problem = f"{error.problem}.{_likely_cause(error)}"
            raise RobodataError(f"{file}{line}: not valid YAML: {problem}") from None
        except yaml.reader.ReaderError as error:
            if error.encoding == "unicode":  # it was decoded
                raise RobodataError(
                    f"{file} holds the control character {error.character:#04x}. Take it out, "
                    "or save the file as UTF-8."
                ) from None
            raise RobodataError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
        except (ValueError, LookupError, AttributeError) as error:  # unfit for its tag: `!!int a`
            raise RobodataError(f"{file}: not valid YAML: {error}.") from None
        except RecursionError:
            raise RobodataError(f"{file} is nested too deeply to be a config.") from None

    def merge_defaults(self, defaults: str, section: str) -> None:
        """Merges the YAML mapping under the key `defaults` into each entry under `section`."""
        pairs = self.root.value if isinstance(self.root, yaml.MappingNode) else []
        top = {folded(key.value): node for key, node in pairs}
        shared, entries = top.get(defaults), top.get(section)
        if isinstance(shared, yaml.MappingNode) and isinstance(entries, yaml.MappingNode):
            entries.value = [(name, _merged(shared, entry)) for name, entry in entries.value]
            self.values = _TextLoader(b"").construct_document(self.root)

    def validate(self, model: type[S], values: Any, place: tuple[str, ...]) -> S:
        """Validates YAML values as a pydantic `model`, or raises each mistake with its line."""
        try:
            return model.model_validate(values)
        except ValidationError as error:
            first = problems(error)[:MOST_PROBLEMS_SHOWN]
            lines = [f"{self.where((*place, *keys))}: {text}" for keys, text in first]
            raise RobodataError("\n".join(lines)) from None

    def where(self, place: tuple[str, ...]) -> str:
        """Returns the file, line and key path of a YAML setting, for an error message."""
        return self.line_of(place) + (f", {'.'.join(place)}" if place else "")

    def line_of(self, place: tuple[str, ...]) -> str:
        """Returns the file and line of a YAML key path, in which a number is a list index."""
        node, line = self.root, 0
        for name in place:
            if isinstance(node, yaml.SequenceNode) and name.isdecimal():
                if int(name) >= len(node.value):  # the item that is missing
                    break
                node = node.value[int(name)]
                line = node.start_mark.line
                continue
            pairs = node.value if isinstance(node, yaml.MappingNode) else []
            found = (
                [pair for pair in reversed(pairs) if pair[0].value == name]
                or [pair for pair in pairs if folded(str(pair[0].value)) == name]
                or (pairs[int(name) :] if name.isdecimal() else [])
            )
            if found:
                node, line = found[0][1], found[0][0].start_mark.line
        return f"{self.file}, line {line + 1}"
