"""Reads a YAML file into mappings, lists and text, and remembers the line of each value.

No scalar is given a type here, since only its key can tell whether `1.10` is a number or a name.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from pytest_eai.config.files import CODE_FENCE, MAX_NESTING, MAX_YAML_BYTES, TOO_DEEP, read_text
from pytest_eai.config.places import Keys, Place
from pytest_eai.records.errors import UsageError

# These two count an alias as all that it stands for.
MAX_YAML_VALUES = 50_000
MAX_YAML_CHARACTERS = 4_000_000

_BARE = "bare"
_STANDARD_TAGS = "tag:yaml.org,2002:"
_BARE_TAGS = {_BARE, *(_STANDARD_TAGS + name for name in ("int", "float", "bool", "null"))}
_TAGS = {*_BARE_TAGS, *(_STANDARD_TAGS + name for name in ("str", "seq", "map"))}
_NULLS = {"", "~", "null", "Null", "NULL"}
_NO_CHARACTER = "an escape here stands for no valid character"
_TOO_MANY = (
    f"with its aliases expanded, the file has more than {MAX_YAML_VALUES:,} values "
    f"or {MAX_YAML_CHARACTERS:,} characters, which is the limit"
)
# Text copied from a web page has them, in its indentation or after a key.
_NO_BREAK_SPACE = re.compile(r"^[ -]*([\w.-]+:)?\xa0", re.MULTILINE)
# The parser quotes aliases and tags, and a pasted key that starts with * or ! is read as one.
_QUOTED = re.compile(r""" ?('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
_TOKEN = re.compile(r"'(\\?.|<[a-z ]+>)'|\"'\"")


class Bare(str):
    """A scalar written without quotes."""


def read_yaml(path: Path) -> tuple[Any, Place]:
    text = read_text(path, MAX_YAML_BYTES)
    if found := _NO_BREAK_SPACE.search(text):
        place = Place.on_line(path, text.count("\n", 0, found.start()) + 1)
        raise place.error("YAML does not take a no-break space here. Use an ordinary space")
    try:
        composer = _Composer(text, path)
        root = composer.get_single_node()
    except (ValueError, OverflowError):
        raise Place.on_line(path, composer.line + 1).error(_NO_CHARACTER) from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, path) from None
    except yaml.reader.ReaderError as error:
        place = Place.on_line(path, text.count("\n", 0, error.position) + 1)
        raise place.error("a control character is not allowed. Save the file as UTF-8") from None
    expansion = _Expansion(path)
    data = None if root is None else expansion.value(root, (), _line(root))
    if data is None:
        raise Place(path).error("the file is empty")
    return data, Place(path, expansion.lines)


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _syntax_error(error: yaml.MarkedYAMLError, text: str, path: Path) -> UsageError:
    """Says what is wrong without quoting the file, whose lines may hold secrets."""
    mark = error.problem_mark
    assert mark is not None
    place = Place.on_line(path, mark.line + 1)
    if text[mark.index : mark.index + 1] == "\t":
        return place.error("a tab is not allowed here. Use spaces")
    if text.startswith("```", mark.index):
        return place.error(CODE_FENCE)
    if text[max(mark.index - 1, 0) : mark.index + 1] == "${":
        return place.error('inside {...} or [...], a variable needs quotes: "${NAME}"')
    words = ", ".join(filter(None, (error.context, error.problem)))
    words = _QUOTED.sub(lambda found: found[0] if _TOKEN.fullmatch(found[1]) else "", words)
    if error.context_mark and error.context_mark.line != mark.line:
        words += f" (it began on line {error.context_mark.line + 1})"
    return place.error(f"not valid YAML at column {mark.column + 1}: {words}")


class _Composer(yaml.BaseLoader):
    """Builds the tree of nodes, and stops as soon as it passes a limit."""

    def __init__(self, text: str, path: Path) -> None:
        super().__init__(text)
        self._path = path
        self._depth = 0
        self._nodes = 0

    def resolve(self, kind: type[Any], value: Any, implicit: Any) -> str:
        if kind is yaml.ScalarNode and implicit[0]:
            return _BARE
        return super().resolve(kind, value, implicit)

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        self._depth += 1
        self._nodes += 1
        if self._depth > MAX_NESTING:
            raise Place.on_line(self._path, self.line + 1).error(TOO_DEEP)
        if self._nodes > MAX_YAML_VALUES:
            raise Place.on_line(self._path, self.line + 1).error(_TOO_MANY)
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


class _Expansion:
    """Turns nodes into values, with aliases and `<<` merges written out."""

    def __init__(self, path: Path) -> None:
        self.lines: dict[Keys, int] = {}
        self._path = path
        self._values = 0
        self._characters = 0

    def value(self, node: yaml.Node, keys: Keys, line: int) -> Any:
        self._count(node, len(keys))
        self.lines[keys] = line
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, (*keys, n), _line(item)) for n, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return {
                name: self.value(item, (*keys, name), _line(key))
                for name, (key, item) in self._entries(node, keys, len(keys)).items()
            }
        if node.tag not in _BARE_TAGS:
            return self._text(node)
        return None if node.value in _NULLS else Bare(node.value)

    def _entries(
        self, node: yaml.Node, keys: Keys, depth: int
    ) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, item in node.value:
            self._count(key, depth)
            place = Place.on_line(self._path, _line(key), keys)
            if not isinstance(key, yaml.ScalarNode):
                raise place.error("a key must be text. Put quotes around text that starts with {")
            if (name := self._text(key)) in own:
                first = _line(own[name][0])
                raise (place / name).error(f"the key is given twice, first on line {first}")
            own[name] = key, item
        if "<<" not in own:
            return own
        key, merged = own.pop("<<")
        for source in merged.value if isinstance(merged, yaml.SequenceNode) else [merged]:
            self._count(source, depth + 1)
            if not isinstance(source, yaml.MappingNode):
                raise Place.on_line(self._path, _line(key), keys).error("<< takes only mappings")
            for name, entry in self._entries(source, keys, depth + 1).items():
                own.setdefault(name, entry)
        return own

    def _text(self, node: yaml.Node) -> str:
        """Joins surrogate pairs, which is how a file written as JSON spells an emoji."""
        try:
            return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except ValueError:
            raise Place.on_line(self._path, _line(node)).error(_NO_CHARACTER) from None

    def _count(self, node: yaml.Node, depth: int) -> None:
        self._values += 1
        self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if node.tag not in _TAGS:
            cause = "YAML tags are not supported. Put quotes around text that starts with !"
        elif depth > MAX_NESTING:
            cause = TOO_DEEP
        elif self._values > MAX_YAML_VALUES or self._characters > MAX_YAML_CHARACTERS:
            cause = _TOO_MANY
        else:
            return
        raise Place.on_line(self._path, _line(node)).error(cause)
