"""What constrained decoding and `stop` make of the reply that a model means to give."""

import json
from dataclasses import replace

from pytest_eai.kinds.base import Rehearsal
from pytest_eai.records.values import JsonObject

_SAMPLES = {"integer": 1, "number": 1.5, "boolean": True, "null": None}
_DEEPEST = 8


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
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return instance(options[0], text, root, depth + 1)
    kind = schema.get("type", "object" if "properties" in schema else "string")
    kind = kind[0] if isinstance(kind, list) else kind
    if kind == "object":
        properties = schema.get("properties") or {}
        return {name: instance(each, text, root, depth + 1) for name, each in properties.items()}
    if kind == "array":
        return [instance(schema["items"], text, root, depth + 1)] if "items" in schema else []
    return _SAMPLES.get(kind, text)


def constrained(meant: Rehearsal, body: JsonObject) -> Rehearsal:
    choice, form = body.get("tool_choice"), body.get("response_format") or {}
    functions = [tool["function"] for tool in body.get("tools") or ()]
    if isinstance(choice, dict):
        name = (choice.get("function") or {}).get("name")
        functions = [each for each in functions if each["name"] == name]
        meant = replace(meant, calls=tuple(call for call in meant.calls if call[0] == name))
    if choice == "none" and meant.calls:
        meant = Rehearsal("I may not call a tool now.")
    if functions and not meant.calls and choice not in (None, "auto", "none"):
        arguments = instance(functions[0].get("parameters"), meant.content)
        return Rehearsal(
            calls=((functions[0]["name"], arguments if isinstance(arguments, dict) else {}),)
        )
    if form.get("type") in ("json_schema", "json_object") and not meant.calls:
        schema = (form.get("json_schema") or {}).get("schema")
        value = instance(schema, meant.content) if schema else {"answer": meant.content}
        meant = Rehearsal(json.dumps(value, ensure_ascii=False))
    stops = body.get("stop") or []
    for stop in [stops] if isinstance(stops, str) else filter(None, stops):
        meant = replace(meant, content=meant.content.partition(stop)[0])
    return meant
