"""Changes single keys of a YAML text, and leaves every other character as the user wrote it.

A path of keys is a section, a user's name for something in it, and a setting: `datasets`, `arm`,
`edits`. As when the file is read, only the name must match in letter case.

A library that loads YAML and dumps it again will not do: ruamel.yaml drops some comments, and
changes indentation and line ends.
"""

import codecs
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import yaml

from robodata_pipeline.config.settings import folded
from robodata_pipeline.core.errors import RobodataError

_Pair = tuple[yaml.Node, yaml.Node]
_COMMENT = re.compile(r"#[^\r\n]*")
_LINE_END = re.compile(r"\r?\n|\Z")


def spliced(
    file: Path,
    content: bytes,
    change: Callable[[str], str],
    is_right: Callable[[bytes], bool],
    remedy: str,
) -> bytes:
    """Applies `change` to a YAML file's text, and returns the new content in the same encoding.

    Editing text can go wrong, as where several keys share an anchor. So `is_right` checks the new
    content, and if it fails, an error with the `remedy` is raised.
    """
    marks = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
    encoding = marks.get(content[:2], "utf-8")
    with suppress(RobodataError, yaml.YAMLError, KeyError):
        text = content.decode(encoding)
        newline = "\r" if "\r" in text and "\n" not in text else "\n"  # `change` knows LF and CRLF
        changed = change(text.replace(newline, "\n")).replace("\n", newline).encode(encoding)
        if is_right(changed):
            return changed
    raise RobodataError(f"cannot edit {file} as it is written. {remedy}")


def with_key(text: str, keys: Sequence[str], value: str | list[str], inline_from: int) -> str:
    """Returns YAML text with a nested key set to `value`, and the rest of the text unchanged.

    `value` is one line of YAML, or a mapping's lines. Missing parent keys are created, and written
    inline as `{...}` from the depth `inline_from` on.
    """
    document = _Text(text)
    pairs = document.follow(keys)
    depth = len(pairs)
    if depth == len(keys):
        return document.replace_value(pairs[-1], f" {value}")
    parent = pairs[-1][1] if pairs else document.root
    if isinstance(parent, yaml.MappingNode) and parent.value:
        last_key, last_value = parent.value[-1]
        end = document.end_of(last_value)
        if parent.flow_style:
            return document.insert(end, f", {keys[depth]}:{_nested(keys[depth + 1 :], value, 0)}")
        indent = " " * last_key.start_mark.column
        step = indent if depth == 1 else "  "  # a name's settings are indented as the names are
        lines = _nested(keys[depth:], value, max(inline_from - depth, 1), indent, step)
        return document.insert(document.block_end(end, indent), lines)
    if not pairs:  # nothing but comments so far
        start, end = (parent.start_mark.index, parent.end_mark.index) if parent else (0, 0)
        document = _Text(text[:start] + text[end:])
        lines = _nested(keys, value, inline_from)
        if not document.text.strip("\ufeff \r\n"):
            return document.insert(len(document.text), f"{lines[1:]}\n")
        return document.insert(len(document.text.rstrip()), lines)

    above = [document.root, *(node for _, node in pairs[:-1])]
    if depth >= inline_from or any(getattr(node, "flow_style", False) for node in above):
        return document.replace_value(pairs[-1], _nested(keys[depth:], value, 0))
    document = _Text(document.replace_value(pairs[-1], ""))
    key, _ = document.follow(keys)[-1]
    lines = _nested(keys[depth:], value, inline_from - depth, " " * (key.start_mark.column + 2))
    return document.insert(document.line_end(key.end_mark.index), lines)


def without_key(text: str, keys: Sequence[str]) -> str:
    """Removes a nested key from YAML text, and its parent key too if that is left empty.

    An empty parent stays if it is at the top level, or has a comment that would be stranded.
    """
    document = _Text(text)
    pairs = document.follow(keys)
    if len(pairs) < len(keys):
        return text
    if len(pairs) > 2 and len(pairs[-2][1].value) == 1 and not document.has_comment(pairs[-2]):
        pairs.pop()
    return document.remove(pairs[-2][1], pairs[-1])


def with_entries(text: str, section: str, entries: Mapping[str, str]) -> str:
    """Returns YAML text with new keys and their one-line values added at the end of `section`."""
    if not entries:
        return text
    document = _Text(text)
    parent = next((node for _, node in document.follow([section])), None)
    if not isinstance(parent, yaml.MappingNode) or not parent.value:
        (key, value), *others = entries.items()
        return with_entries(with_key(text, [section, key], value, 2), section, dict(others))
    last_key, last_value = parent.value[-1]
    end, indent = document.end_of(last_value), " " * last_key.start_mark.column
    separator = ", " if parent.flow_style else f"\n{indent}"
    added = "".join(f"{separator}{key}: {value}" for key, value in entries.items())
    return document.insert(end if parent.flow_style else document.block_end(end, indent), added)


def with_each_changed(text: str, section: str, changes: Mapping[str, Callable[[str], str]]) -> str:
    """Returns YAML text with a function applied to each of several entries under `section`.

    `changes` has the functions, by their entries' keys. Each gets a YAML text whose section holds
    its entry alone, so that thousands of changes do not each parse the whole file.
    """
    if not changes:
        return text
    document, newline = _Text(text), "\r\n" if "\r\n" in text else "\n"
    ((_, parent),) = document.follow([section])
    is_inline = getattr(parent, "flow_style", False)
    head = f"{section}: {{{newline}" if is_inline else f"{section}:{newline}"
    tail = f"{newline}}}" if is_inline else ""
    pieces, done = [], 0
    for key, value in _pairs_of(parent):
        if key.value not in changes:
            continue
        start, end = key.start_mark.index, document.end_of(value)
        if not is_inline:  # take whole lines, with any comment that heads them
            start = document.line_start(start)
            above = max(document.line_start(start - 1), done)
            start = above if text[above:start].lstrip().startswith("#") else start
            end = document.block_end(end, " " * key.start_mark.column)
            end = text.find("\n", end) + 1 or len(text)
        entry = changes[key.value](head + text[start:end] + tail)
        entry = entry[len(head) : len(entry) - len(tail)]
        if is_inline and not entry:  # the commas around it need an entry
            entry = f"{text[start : key.end_mark.index]}: {{}}"
        pieces += [text[done:start], entry]
        done = end
    return "".join([*pieces, text[done:]])


def with_names(text: str, section: str, names: Mapping[str, str]) -> str:
    """Returns YAML text with the keys under `section` renamed, all at once so that two can swap.

    `names` maps each old key to the new one, which must already be quoted as YAML needs.
    """
    for _, node in _Text(text).follow([section]):
        for key, _ in reversed(_pairs_of(node)):
            if key.value in names:
                text = text[: key.start_mark.index] + names[key.value] + text[key.end_mark.index :]
    return text


def _nested(
    keys: Sequence[str], value: str | list[str], on_lines: int, indent: str = "", step: str = "  "
) -> str:
    """Returns the YAML text of a value nested under a path of keys.

    The first `on_lines` keys get a line each, and the others are written inline as `{...}`.
    """
    if not keys:
        if isinstance(value, str):
            return f" {value}"
        return "".join(f"\n{indent}{line}" for line in value)
    inner = _nested(keys[1:], value, on_lines - 1, indent + step, step)
    return f"\n{indent}{keys[0]}:{inner}" if on_lines > 0 else f" {{{keys[0]}:{inner}}}"


def _pairs_of(node: yaml.Node | None) -> list[_Pair]:
    return node.value if isinstance(node, yaml.MappingNode) else []


class _Composer(yaml.SafeLoader):
    """A YAML parser that gives an alias its own position in the text, not that of its anchor."""

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        if self.check_event(yaml.AliasEvent):
            alias = self.get_event()  # type: ignore[no-untyped-call]
            return yaml.ScalarNode("alias", "", alias.start_mark, alias.end_mark)
        return super().compose_node(parent, index)


class _Text:
    """A YAML text with the positions of its nodes, for editing. Each edit returns a new string."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.root: yaml.Node | None = yaml.compose(text, _Composer)

    def follow(self, keys: Sequence[str]) -> list[_Pair]:
        """Returns the key and value at each step of a path of YAML keys, as far as it exists."""
        node = self.root
        found: list[_Pair] = []
        for key in keys:
            wanted, pairs = yaml.load(key, yaml.BaseLoader), _pairs_of(node)
            exact = [pair for pair in pairs if pair[0].value == wanted]
            alike = [pair for pair in pairs if len(found) != 1 and folded(pair[0].value) == wanted]
            if not exact + alike:
                break
            found.append((exact + alike)[0])
            node = found[-1][1]
        return found

    def end_of(self, node: yaml.Node) -> int:
        """Finds where a YAML node's text ends. PyYAML's mark lies past trailing comments."""
        while isinstance(node, yaml.CollectionNode) and not node.flow_style:
            node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
        end: int = node.end_mark.index
        while end and self.text[end - 1] in " \t\r\n":
            end -= 1
        return end

    def line_start(self, index: int) -> int:
        return self.text.rfind("\n", 0, index) + 1 or int(self.text.startswith("\ufeff"))

    def line_end(self, index: int) -> int:
        return next(_LINE_END.finditer(self.text, index)).start()

    def block_end(self, index: int, indent: str) -> int:
        """Returns the position in a YAML text at which the line that holds `index` ends.

        Comment lines right below it count as part of it if they are indented deeper than `indent`.
        """
        end = self.line_end(index)
        comments = re.compile(rf"(\s*\n{indent} +#[^\r\n]*)+").match(self.text, end)
        return comments.end() if comments else end

    def has_comment(self, pair: _Pair) -> bool:
        """Tells whether a YAML key and value have a comment on their lines or the one above."""
        start, end = pair[0].start_mark.index, self.end_of(pair[1])
        above = self.text[: self.line_start(start)].splitlines()[-1:]
        is_headed = any(line.lstrip().startswith("#") for line in above)
        after = self.text[end : self.line_end(end)]
        return is_headed or "#" in after or bool(self._comments(start, end))

    def insert(self, index: int, new: str) -> str:
        return self.text[:index] + self._with_newlines(new) + self.text[index:]

    def replace_value(self, pair: _Pair, new: str) -> str:
        key, value = pair
        return self._splice(key, key.end_mark.index, self.end_of(value), f":{new}")

    def remove(self, mapping: yaml.Node, pair: _Pair) -> str:
        key, value = pair
        start, end = key.start_mark.index, self.end_of(value)
        if getattr(mapping, "flow_style", False):
            at = mapping.value.index(pair)
            if at + 1 < len(mapping.value):
                end = mapping.value[at + 1][0].start_mark.index
            elif at:
                start = self.end_of(mapping.value[at - 1][1])
            else:
                end = mapping.end_mark.index - 1  # a comma may follow it
            return self._splice(key, start, end, "")
        line_start, line_end = self.line_start(start), self.line_end(end)
        if comment := self.text[end:line_end].strip():
            return self._splice(key, start, self.text.index(comment, end), "")
        kept = self._as_lines(self._comments(start, end), line_start)
        rest = re.sub(r"\A\r?\n", "", self.text[line_end:])
        return self.text[:line_start] + kept + rest

    def _splice(self, key: yaml.Node, start: int, end: int, new: str) -> str:
        """Replaces a range of YAML text, and moves any comments inside it above its line."""
        line = self.line_start(min(start, key.start_mark.index))
        moved = self._as_lines(self._comments(start, end), line)
        return self.text[:line] + moved + self.text[line:start] + new + self.text[end:]

    def _as_lines(self, comments: list[str], line: int) -> str:
        indent = " " * (len(self.text) - line - len(self.text[line:].lstrip(" ")))
        return self._with_newlines("".join(f"{indent}{comment}\n" for comment in comments))

    def _with_newlines(self, lines: str) -> str:
        return lines.replace("\n", "\r\n") if "\r\n" in self.text else lines

    def _comments(self, start: int, end: int) -> list[str]:
        """Lists the comments in a range of YAML text.

        A `#` starts one only between tokens, or after the `|` that heads a block of text.
        """
        if "#" not in self.text[start:end]:
            return []
        comments = []
        for token, following in pairwise(yaml.scan(self.text)):
            gaps = [(token.end_mark.index, following.start_mark.index)]
            if getattr(token, "style", None) in ("|", ">"):
                gaps.insert(0, (token.start_mark.index, self.line_end(token.start_mark.index)))
            for first, last in gaps:
                comments += _COMMENT.findall(self.text, max(first, start), min(last, end))
        return comments
