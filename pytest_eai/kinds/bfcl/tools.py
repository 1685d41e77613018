"""Turns BFCL's function docs into chat-completions tools."""

from pytest_eai.records.values import JsonObject

_JSON_TYPES = {"dict": "object", "tuple": "array", "any": "string", "float": "number"}
_SYNTAX_NOTE = " This function follows Python 3 syntax."


def tool_name(function_name: str) -> str:
    return function_name.replace(".", "_")


def as_tool(doc: JsonObject) -> JsonObject:
    function = {
        "name": tool_name(doc["name"]),
        "description": doc["description"] + _SYNTAX_NOTE,
        "parameters": _json_schema(doc["parameters"]),
    }
    return {"type": "function", "function": function}


def _json_schema(original: JsonObject) -> JsonObject:
    schema = {key: value for key, value in original.items() if key != "optional"}
    schema["type"] = _JSON_TYPES.get(schema["type"], schema["type"])
    if "properties" in schema:
        schema["properties"] = {
            name: _json_schema(member) for name, member in schema["properties"].items()
        }
    if "items" in schema:
        schema["items"] = _json_schema(schema["items"])
    if schema["type"] != "string" and any(isinstance(v, str) for v in schema.get("enum", ())):
        # No value could satisfy it, so constrained decoding could not make the call.
        choices = schema.pop("enum")
        if schema.get("items", {}).get("type") == "string":
            schema["items"].setdefault("enum", choices)
    return schema
