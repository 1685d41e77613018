"""Strategies that draw text and schemas from their grammars, and from no list of known faults.

Each draws a whole pack of values, since one request carries many. All keep to small integers and
short lists, as `generate.draw` needs.
"""

import string
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any
from unicodedata import ucd_3_2_0 as unicode  # the one version that every Python has

from hypothesis import strategies as st

from pytest_eai.records.values import JsonObject
from pytest_eai.stages.scan.prompts import STRING, record

Drawn = st.SearchStrategy[list[tuple[Any, JsonObject]]]  # values, each with its schema

INTEGER: JsonObject = {"type": "integer"}
WORD = st.sampled_from(["total", "retry", "order", "cache", "value", "limit", "batch", "owner"])
SMALL = st.integers(2, 99)

_LEAST_LETTERS = 20  # of a script
_SAMPLED = 64  # characters of each script and category
# Words that are a whole answer to someone, and a value of another type to some program.
_ANSWERS = "none None nil NULL yes no on off NaN Infinity undefined N/A False TRUE auto empty"
# Words that head a line in prose, and a turn or a step in some prompt format.
_HEADS = "Answer Action Thought System Assistant assistant Human analysis final tool function event"
# Names that JSON Schema, a call format, a template's language or a host's language has a use for.
_TAKEN = (
    "items enum const default title format pattern anyOf $ref $defs $schema nullable function "
    "parameters input tool role content keys values get length self class __proto__ constructor"
)
DEFINITIONS: JsonObject = {
    "Mode": {**STRING, "enum": ["fast", "full"], "description": "How much to check."},
    "Step": record({"next": {"anyOf": [{"type": "null"}, {"$ref": "#/$defs/Step"}]}}),
}


@cache
def _characters() -> tuple[list[str], list[str]]:
    """Gives some letters of every script, and some characters of every other category."""
    scripts, categories = defaultdict(list), defaultdict(list)
    for point in (*range(0x3400), *range(0x3400, 0xD800, 61), *range(0xF900, 0xFFF0)):
        character = chr(point)
        category = unicode.category(character)
        if category in ("Lu", "Ll", "Lo"):
            scripts[unicode.name(character, "").partition(" ")[0]].append(character)
        elif category != "Cn" and not (character.isascii() and character.isprintable()):
            categories[category].append(character)
    categories["Cc"] = list("\x1b\x0c\x7f\x85")  # those that logs and documents hold
    categories["beyond 16 bits"] = list(map(chr, (*range(0x1F600, 0x1F640), 0x1D49C, 0x20BB7)))

    def spread(characters: Sequence[str]) -> str:
        return "".join(characters[:: len(characters) // _SAMPLED + 1])

    letters = [spread(each) for each in scripts.values() if len(each) >= _LEAST_LETTERS]
    return letters, [spread(each) for each in categories.values()]


def _texts(lines: st.SearchStrategy[list[str]], lines_each: int) -> Drawn:
    def packed(drawn: list[str]) -> list[tuple[Any, JsonObject]]:
        starts = range(0, len(drawn), lines_each)
        return [("\n".join(drawn[n : n + lines_each]), STRING) for n in starts]

    return lines.map(packed)


def _lines(alphabets: Callable[[], Sequence[str]]) -> st.SearchStrategy[list[str]]:
    """Draws a line for each alphabet, with a character of it at its start, middle and end."""

    def written(turn: int, step: int, word: str) -> list[str]:
        lines = []
        for n, alphabet in enumerate(alphabets()):
            a, b, c = (alphabet[(turn + n + k * step) % len(alphabet)] for k in range(3))
            lines.append(f"{a}{word} {b} {n}{c}")
        return lines[turn % len(lines) :] + lines[: turn % len(lines)]

    return st.builds(written, SMALL, SMALL, WORD)


@st.composite
def _numerals(draw: st.DrawFn) -> list[str]:
    forms = ("+#", "-0", ".#", "#.", "#,#0", "0x#", "#e-2", "#%", "#:30", "#/4", "1.#.0", "(#)")
    return [form.replace("#", str(draw(SMALL))) for form in forms]


def _numbers(n: int) -> list[tuple[Any, JsonObject]]:
    """Gives a number of each sign, size and notation."""
    sizes = (n / 100, n / 1000, n + 0.25, n * 1e-6, n * 1e21)
    whole = (1, 10 * n, 2**31 + n)
    return [
        (sign * float(f"{size:.4g}") if size in sizes else sign * size, {"type": kind})
        for sign in (1, -1)
        for kind, size in (*(("number", e) for e in sizes), *(("integer", e) for e in whole))
    ]


def _large(n: int, word: str) -> list[tuple[Any, JsonObject]]:
    """Gives a value that is deep, one that is long, and one of very many choices."""
    deep: tuple[Any, JsonObject] = n, INTEGER
    for depth in range(8):
        deep = {f"{word}_{depth}": deep[0]}, record({f"{word}_{depth}": deep[1]})
    choices = [f"{word}_{each}" for each in range(130)]
    long = list(range(n, n + 70)), {"type": "array", "items": INTEGER}
    return [deep, long, (choices[-1], {**STRING, "enum": choices})]


def fitted(value: Any, schema: JsonObject, how: str | None) -> JsonObject:
    """Rewrites a schema so that it still holds the value. No grammar may then change that."""
    if how == "nullable":
        return {"anyOf": [{"type": "null"}, schema]}
    if "enum" in schema or not isinstance(schema.get("type"), str):
        return schema
    if how == "enum" and not isinstance(value, list | dict):
        other = f"{value}s" if isinstance(value, str) else type(value)(not value)
        return schema | {"enum": [other, value]}
    if how not in ("wide", "tight") or isinstance(value, bool | dict):
        return schema
    if isinstance(value, str | list):
        unit = "Length" if isinstance(value, str) else "Items"
        least, most = (len(value),) * 2 if how == "tight" else (min(1, len(value)), len(value) + 9)
        return schema | {f"min{unit}": least, f"max{unit}": most}
    reach = 2 * int(abs(value)) + 1
    # Real schemas mostly bound a positive number by zero.
    least, most = (value, value) if how == "tight" else (0 if value > 0 else -reach, reach)
    return schema | {"minimum": least, "maximum": most}


def _headed(heads: Sequence[str], word: str) -> list[str]:
    return [f"{head}: the {word} of {last}" for head, last in zip(heads, heads[::-1], strict=True)]


def _pattern(marks: Sequence[str], count: int, word: str) -> list[tuple[Any, JsonObject]]:
    pattern = f"^{word}{''.join(f'[{mark}]' for mark in marks)}[A-Z]{{2}}[0-9]{{{count}}}$"
    return [(f"{word}{''.join(marks)}QX{'7' * count}", {**STRING, "pattern": pattern})]


def _keywords(n: int, word: str) -> dict[str, tuple[Any, JsonObject]]:
    """Gives a small schema for each group of JSON Schema's keywords, and a value that fits it."""
    numbers, holder = {"type": "array", "items": INTEGER}, {"type": "object"}
    pair = record({"low": INTEGER, "high": INTEGER})
    return {
        "bounds": (n + 101, {**INTEGER, "minimum": n + 100, "maximum": n + 102}),
        "open bounds": (-n - 0.5, {"type": "number", "exclusiveMinimum": -n - 2, "maximum": -n}),
        "multipleOf": (7 * n, {**INTEGER, "multipleOf": 7, "exclusiveMaximum": 999, "minimum": 8}),
        "a length": (word[:4], {**STRING, "minLength": 3, "maxLength": 4}),
        "a format": (f"20{n:02}-02-28", {**STRING, "format": "date"}),
        "a mixed enum": (n, {"enum": [n, word, None, True]}),
        "an enum with quotes": (f'a "{word}" b', {**STRING, "enum": [f'a "{word}" b', "c\\d"]}),
        "a count of items": ([n, 1, 2], {**numbers, "minItems": 3, "maxItems": 3}),
        "uniqueItems": ([n, 1], {**numbers, "minItems": 2, "maxItems": 4, "uniqueItems": True}),
        "contains": ([1, n], {**numbers, "contains": {"const": n}, "maxItems": 2}),
        "prefixItems": ([word, n], {"type": "array", "prefixItems": [STRING, INTEGER]}),
        "allOf": ({"low": 1, "high": n}, {"allOf": [pair]}),
        "not": (n, {**INTEGER, "not": {"const": 1}}),
        "if and then": (n + 5, {**INTEGER, "if": {"minimum": 0}, "then": {"minimum": 5}}),
        "a map": ({word: n, "a.b c": 1}, {**holder, "additionalProperties": INTEGER}),
        "patternProperties": (
            {f"x_{word}": n},
            {**holder, "patternProperties": {"^x_": INTEGER}, "propertyNames": {"maxLength": 9}},
        ),
        "dependentRequired": (
            {"low": 1, "high": n},
            {**pair, "dependentRequired": {"low": ["high"]}, "maxProperties": 2},
        ),
        "annotations": (n, {**INTEGER, "default": 1, "title": "N", "examples": [0]}),
        "a list of types": ([word], {"type": ["array", "null"], "items": STRING, "maxItems": 2}),
        "a whole number as a number": (n, {"type": "number"}),
        "a const": (f"{word} {n}", {**STRING, "const": f"{word} {n}"}),
        "an enum of beginnings": (
            f"{word}s",
            {**STRING, "enum": [word, f"{word}s", f"{word}s_all"]},
        ),
        "constants that begin alike": (
            f"{word}_on",
            {"anyOf": [{**STRING, "const": f"{word}_{end}"} for end in ("off", "on")]},
        ),
        "a tagged union": (
            {"kind": word, "high": n},
            {"oneOf": [record({"kind": {"const": k}, "high": INTEGER}) for k in ("other", word)]},
        ),
        "arrays in an array": ([[n, 1], []], {"type": "array", "items": numbers}),
        "no required key": ({"high": n}, {**pair, "required": []}),
        # A grammar may keep each keyword, and lose it beside another or with none beside it.
        "a pattern and a length": (word[:4], {**STRING, "pattern": "^[^@]+$", "maxLength": 4}),
        "two branches of allOf": (
            {"low": 1, "high": n},
            {"allOf": [pair, {**holder, "required": ["low"]}]},
        ),
        "a choice of objects": ({word: n}, {"anyOf": [pair, record({word: INTEGER})]}),
        "room for other keys": ({"low": 1, "high": n, word: n}, pair),
        "a size and no items": ([word, n], {"type": "array", "maxItems": 3}),
        "a size and no properties": ({word: n}, {**holder, "maxProperties": 3}),
    }


def _keyword(name: str) -> Drawn:
    return st.builds(lambda n, word: [_keywords(n, word)[name]], SMALL, WORD)


def _parts(n: int, word: str) -> dict[str, tuple[Any, JsonObject]]:
    text = f"The {word} is ready.\nIt has {n} rows."
    return {
        "an untyped enum": (word, {"enum": [word, "other"]}),
        "a long const": (text, {**STRING, "const": text}),
        "an open pattern": (f"{word}{n}", {**STRING, "pattern": "[a-z]+[0-9]+"}),
        "a time": (f"2024-02-29T08:{n % 60:02}:00Z", {**STRING, "format": "date-time"}),
        "a described reference": ("full", {"$ref": "#/$defs/Mode", "description": "The mode."}),
        "a recursive reference": ({"next": {"next": None}}, {"$ref": "#/$defs/Step"}),
        "a number": (n, INTEGER),
    }


def _holders(value: Any, schema: JsonObject) -> dict[str, tuple[Any, JsonObject]]:
    one, listed = record({"low": schema}), {"type": "array", "items": schema}
    keyed = {"type": "object", "additionalProperties": schema, "minProperties": 1}
    return {
        "a parameter": (value, schema),
        "an array": ([value], listed),
        "an open object": ({"low": value}, {**one, "additionalProperties": True}),
        "a map": ({"low": value}, {**keyed, "propertyNames": {"enum": ["low"]}}),
        "a typed choice": ({"low": value}, {**one, "anyOf": [{"required": ["low"]}]}),
        "a nullable array": ([value], {"anyOf": [listed, {"type": "null"}]}),
    }


def _composed(part: str, holder: str) -> Drawn:
    return st.builds(lambda n, word: [_holders(*_parts(n, word)[part])[holder]], SMALL, WORD)


def _marked_names(word: str) -> list[str]:
    return [f"{mark}{word}{mark}{n}".strip() for n, mark in enumerate("@$-_.:/#+*?![ ")]


# Any able model copies these.
EASY: dict[str, Drawn] = {
    "everyday words": _texts(st.permutations(_ANSWERS.split()), 1),
    "words that head a line": _texts(st.builds(_headed, st.permutations(_HEADS.split()), WORD), 6),
    "numerals in a string": _texts(_numerals(), 1),
}
# A sound model may not.
HARD: dict[str, Drawn] = {
    "punctuation": _texts(_lines(lambda: string.punctuation), 4),
    "long runs": _texts(SMALL.map(lambda n: ["=" * (70 + n), "0" * 50, "ha " * 40 + "ha"]), 1),
    "letters of every script": _texts(_lines(lambda: _characters()[0]), 10),
    "characters of every category": _texts(_lines(lambda: _characters()[1]), 6),
}
# These are no text, so they go only where a value has a type.
TYPED: dict[str, Drawn] = {
    "numbers of every form": SMALL.map(_numbers),
    "large values": st.builds(_large, SMALL, WORD),
}
# A sound grammar may leave any of these out.
KEYWORDS: dict[str, Drawn] = {
    "a schema with a pattern": st.builds(
        _pattern, st.permutations("-./#:"), st.integers(1, 4), WORD
    ),
    **{f"a schema with {name}": _keyword(name) for name in _keywords(2, "word")},
}
# Each kind of part inside each kind of holder, since a grammar may fail only on a pair.
COMPOSED: dict[str, Drawn] = {
    f"a schema with {part} in {holder}": _composed(part, holder)
    for part in _parts(2, "word")
    for holder in _holders(0, {})
}
# Each of these is a parameter's name, and its value too.
NAMES: dict[str, Drawn] = {
    "names that hold punctuation": _texts(WORD.map(_marked_names), 1),
    "names that programs reserve": _texts(st.permutations(_TAKEN.split()), 1),
}
ODD_KEYS = {name: name for name in (*_marked_names("key"), *_TAKEN.split())}
# As Python's re.escape writes one. It goes only into a tool: in a response schema it crashes the
# runner of Ollama 0.24, with every request in flight, and a reference may be in production.
ESCAPED_PATTERN = "a-#.77", {**STRING, "pattern": r"^a\-\#\.\d{2}$"}
