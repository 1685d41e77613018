"""What constrained decoding, penalties and `stop` make of the reply that a model means to give."""

import json
import re
import string
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from pytest_eai.kinds.base import Rehearsal
from pytest_eai.kinds.schemas import violation
from pytest_eai.records.reply import ToolCall
from pytest_eai.records.values import JsonObject

_SAMPLES: JsonObject = {"integer": 1, "number": 1.5, "boolean": True, "null": None}
_DEEPEST = 8
_STRONG = 1.5  # a penalty under which no word comes twice in a row
_LIMITS = {
    *("pattern", "minLength", "maxLength", "minimum", "maximum", "multipleOf"),
    *("exclusiveMinimum", "exclusiveMaximum", "not", "if", "minItems", "contains"),
}
_ATOM = re.compile(r"(\\.|\[[^]]+\]|[^^$])(?:\{(\d+)[,\d]*\}|[+*?])?")


def instance(schema: object, text: str, root: object = None, depth: int = 0) -> object:
    """A value that fits `schema`, with `text` in its free strings."""
    root = root or schema
    if not isinstance(schema, dict) or depth > _DEEPEST:
        return None
    if "$ref" in schema and isinstance(root, dict):
        target = root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2])
        return instance(target, text, root, depth + 1)
    if "const" in schema or schema.get("enum"):
        return schema["const"] if "const" in schema else schema["enum"][0]
    if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        beside = {key: schema[key] for key in ("type", "properties") if key in schema}
        option = beside | options[0] if isinstance(options[0], dict) else options[0]
        return instance(option, text, root, depth + 1)
    kind = schema.get("type", "object" if "properties" in schema else "string")
    kind = kind[0] if isinstance(kind, list) else kind
    if kind == "object":
        properties = schema.get("properties") or {}
        if schema.get("minProperties") and not properties:
            name = instance(schema.get("propertyNames", {}), text)
            properties = {name: schema.get("additionalProperties", {})}
        return {name: instance(each, text, root, depth + 1) for name, each in properties.items()}
    value = _SAMPLES.get(kind, text)
    if kind == "array":
        value = [instance(schema["items"], text, root, depth + 1)] if "items" in schema else []
    if not (_LIMITS & schema.keys() and violation(value, schema)):
        return value
    return next((each for each in _guesses(schema, text) if not violation(each, schema)), value)


def _guesses(schema: JsonObject, text: str) -> Iterator[object]:
    """Yields values of any type that may be within a schema's limits."""
    yield text.ljust(schema.get("minLength", 0), "a")[: schema.get("maxLength")]
    with suppress(re.error):
        yield "".join(
            next(iter(re.findall(atom, string.printable)), "") * int(count or 1)
            for atom, count in _ATOM.findall(schema.get("pattern", ""))
        )
    yield list(range(schema.get("minItems", 0)))
    yield [instance(schema.get("contains"), text)]
    bounds = (schema[key] for key in ("minimum", "maximum") if key in schema)
    start = int(next(bounds, 0))
    yield from (start + sign * step for step in range(100) for sign in (1, -1))


def any_call(function: JsonObject, text: str) -> Rehearsal:
    arguments = instance(function.get("parameters"), text)
    return Rehearsal(calls=((function["name"], arguments if isinstance(arguments, dict) else {}),))


def constrained(meant: Rehearsal, body: JsonObject) -> Rehearsal:
    choice, form = body.get("tool_choice"), body.get("response_format") or {}
    functions = [tool["function"] for tool in body.get("tools") or ()]
    if isinstance(choice, dict):
        name = (choice.get("function") or {}).get("name")
        functions = [each for each in functions if each["name"] == name]
        meant = replace(meant, calls=tuple(call for call in meant.calls if call[0] == name))
    if body.get("parallel_tool_calls") is False:
        meant = replace(meant, calls=meant.calls[:1])
    if choice == "none" and meant.calls:
        meant = Rehearsal("I may not call a tool now.")
    if functions and not meant.calls and choice not in (None, "auto", "none"):
        return any_call(functions[0], meant.content)
    if form.get("type") in ("json_schema", "json_object") and not meant.calls:
        schema = (form.get("json_schema") or {}).get("schema")
        value = instance(schema, meant.content) if schema else {"answer": meant.content}
        own = ToolCall("", "", meant.content).parsed_arguments()
        if not own or violation(own, schema or {}):  # a grammar leaves alone what fits it
            meant = Rehearsal(json.dumps(value, ensure_ascii=False))
    penalty = max(body.get("frequency_penalty") or 0, body.get("repetition_penalty") or 0)
    if penalty >= _STRONG:
        meant = replace(meant, content=re.sub(r"\b(\w+)(?: \1\b)+", r"\1", meant.content))
    if 100 in (body.get("logit_bias") or {}).values():
        meant = Rehearsal(" favourite" * 500)
    stops = body.get("stop") or []
    for stop in [stops] if isinstance(stops, str) else filter(None, stops):
        meant = replace(meant, content=meant.content.partition(stop)[0])
    return meant
