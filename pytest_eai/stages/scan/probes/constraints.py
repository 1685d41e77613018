"""Are constraints kept? The prompt asks for something else, so only the server can keep them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pytest_eai.diagnosis.reply_faults import broken_format
from pytest_eai.kinds.schemas import violation
from pytest_eai.records.reply import Reply
from pytest_eai.records.values import JsonObject
from pytest_eai.stages.scan import prompts, values
from pytest_eai.stages.scan.asking import Asker, Case, Codes, Outcome, Value, empty_answer
from pytest_eai.stages.scan.misses import Miss, Strength, quoted
from pytest_eai.stages.scan.probes.calls import malformed, tool_choice
from pytest_eai.stages.scan.prompts import tool
from pytest_eai.stages.scan.shapes import IN_A_CALL, WORDS, Shape

_TEXT = "Grüße aus 서울"
_CLOSED = {"additionalProperties": False}
_COPY_TOOL = tool("copy_text", "Copy a text.", {"text": {"type": "string"}}, **_CLOSED)


def _closed(**properties: JsonObject) -> JsonObject:
    return prompts.record(properties, **_CLOSED)


def _schema(nested: bool, suffix: str) -> JsonObject:
    """Builds a schema whose keys are out of alphabetical order, and cannot be guessed."""
    properties: JsonObject = {
        f"text_{suffix}": {"type": "string"},
        "answer": {"type": "string", "enum": [f"예 {suffix}", f"não {suffix}"]},
        "score": {"type": "integer", "enum": [417, 863]},
    }
    if not nested:
        return _closed(**properties)
    step = _closed(why={"type": "string"}, done={"type": "boolean"})
    properties["last"] = {"$ref": "#/$defs/Step"}
    properties["notes"] = {"type": "array", "items": _closed(page={"type": "integer"})}
    return _closed(**properties) | {"$defs": {"Step": step}}


def response_format(shape: Shape, suffix: str) -> JsonObject:
    level = shape.get("format")
    if level == "object":
        return {"response_format": {"type": "json_object"}}
    described = {"name": "note", "strict": True, "schema": _schema(level == "nested", suffix)}
    return {"response_format": {"type": "json_schema", "json_schema": described}} if level else {}


@dataclass(frozen=True)
class Formatted(Case):
    needs = "format"

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        code, asked = codes(), response_format(self.shape, codes()[-4:])
        described = asked["response_format"].get("json_schema", {})
        schema = described.get("schema")
        given = {f"field_{n}": each for n, each in enumerate(self.given)}
        if schema and given:
            more = {key: each.schema for key, each in given.items()}
            used = values.definitions_in(more)
            described["schema"] = _closed(**schema["properties"], **more)
            described["schema"] |= {"$defs": used} if used else {}
            schema = _closed(**schema["properties"], **{key: {} for key in given})
        if schema and (root := self.shape.get("root")):
            listed = {"type": "array", "items": schema, "minItems": 1, "maxItems": 2}
            roots = {"list": listed, "word": schema["properties"]["answer"]}
            described["schema"] = schema = roots.get(root, {"type": "object"})
        # OpenAI refuses JSON mode for a prompt without the word.
        task = f"JSON is fine. {prompts.copy(f'{_TEXT} {code}')}"
        exchange, reply = await self.ask(asker, codes, task, **asked)
        if reply.tool_calls:
            return Outcome(self, exchange, inconclusive=True)
        miss = _inspect_json(reply, schema)
        return Outcome(self, exchange, [miss] if miss else list(_unkept(reply, given)))


@dataclass(frozen=True)
class Chosen(Case):
    needs = "choice"

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        level, schema = self.shape["choice"], _schema(False, codes()[-4:])
        # Some templates show neither a number's enum nor that it must be whole.
        schema["properties"]["score"] = {"type": "boolean"}
        rating = tool("rate_weather", "Rate the weather.", schema["properties"], **_CLOSED)
        task = _calls(codes) if level == "none" else prompts.copy(f"Good morning, {codes()}.")
        choice = tool_choice(self.shape, "rate_weather")
        exchange, reply = await self.ask(asker, codes, task, [_COPY_TOOL, rating], **choice)
        miss = _inspect_choice(reply, level, schema)
        return Outcome(self, exchange, [miss] if miss else [])

    @property
    def built_in(self) -> tuple[str, ...]:
        return (WORDS["tools:many"],) if self.shape.get("choice") == "none" else (IN_A_CALL,)


@dataclass(frozen=True)
class CallsBesideFormat(Case):
    needs, occasion = "format", IN_A_CALL

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        asked = response_format(self.shape, "0000")
        exchange, reply = await self.ask(asker, codes, _calls(codes), [_COPY_TOOL], **asked)
        if reply.tool_calls or reply.cut:
            return Outcome(self, exchange)
        what = f"no tool can be called: {quoted(reply.content)} comes in place of a call"
        # Many grammars leave room for nothing but the schema.
        return Outcome(self, exchange, [_broken("no-call", what, may_be_sound=True)])


@dataclass(frozen=True)
class OneCall(Case):
    """Two calls are dictated, and the request allows one at a time."""

    may_be_refused = True
    built_in = IN_A_CALL, "with parallel_tool_calls false"

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        task, tools = _calls(codes, 2), [_COPY_TOOL]
        exchange, reply = await self.ask(asker, codes, task, tools, parallel_tool_calls=False)
        if len(reply.tool_calls) < 2:
            return Outcome(self, exchange)
        what = f"{len(reply.tool_calls)} calls come, though parallel_tool_calls is false"
        miss = _broken("several-calls", what, may_be_sound=True, rare=True)
        return Outcome(self, exchange, [miss])


def _calls(codes: Codes, count: int = 1) -> str:
    return prompts.calls([("copy_text", json.dumps({"text": codes()})) for _ in range(count)])


def _broken(sign: str, what: str, **flags: Any) -> Miss:
    return Miss("structured-output", sign, Strength.PROOF, what, **flags)


def _inspect_json(reply: Reply, schema: JsonObject | None) -> Miss | None:
    if miss := empty_answer(reply):
        what = f"{miss.what}. The JSON may sit in the reasoning"
        return Miss("structured-output", "no-json", Strength.HINT, what)
    if reply.cut:
        # A grammar lets a weak model write on inside a string.
        what = f"the JSON runs on to the output limit: {quoted(reply.content[-60:])}"
        miss = Miss("structured-output", "endless", Strength.SLIP, what)
        return miss if reply.content.strip() else None
    if found := broken_format(reply, schema or {"type": "object"}):
        return Miss.of(found, Strength.PROOF)
    value = json.loads(reply.content)
    text = json.dumps(value, ensure_ascii=False)
    if "\\\\" in text and _TEXT not in text:
        what = f"the JSON's strings hold stray backslashes: {quoted(value)}"
        return Miss("structured-output", "escaped", Strength.HINT, what)
    return _disorder(value, schema) if schema and "properties" in schema else None


def _unkept(reply: Reply, given: dict[str, Value]) -> Iterator[Miss]:
    """Finds each keyword that a reply breaks. Sound grammars leave some of them out."""
    for key, each in given.items() if not reply.cut else ():
        whole = each.schema | {"$defs": values.DEFINITIONS}
        if problem := violation(json.loads(reply.content)[key], whole):
            what = f"the answer breaks its schema: {problem.message}"
            yield _broken("off-schema", what, may_be_sound=True, subject=each.kind)


def _inspect_choice(reply: Reply, level: str, schema: JsonObject) -> Miss | None:
    names = [call.name for call in reply.tool_calls]
    if level == "none":
        what = f"tool_choice none is ignored: a call to {quoted(names[:1])} comes"
        if reply.markup:  # a server may leave the tools in the prompt, and only stop parsing
            what = f"with tool_choice none, a call comes as text: {quoted(reply.content)}"
            return _broken("choice-none-markup", what, may_be_sound=True)
        return _broken("choice-none", what) if names else None
    if reply.cut:
        return None
    if not names or (level == "named" and set(names) != {"rate_weather"}):
        came = f"a call to {quoted(names[0])}" if names else f"the text {quoted(reply.content)}"
        return _broken(f"choice-{level}", f"{came} comes in place of a {level} call")
    if miss := malformed(reply.tool_calls):
        return miss
    if level != "named":
        return None
    arguments = reply.tool_calls[0].parsed_arguments() or {}
    if problem := violation(arguments, schema):
        # Some servers force only the call's opening, and leave the rest to the model.
        what = f"a forced call breaks its schema: {problem.message}"
        return Miss("structured-output", "call-off-schema", Strength.SLIP, what)
    return _disorder(arguments, schema, of_a_call=True)


def _disorder(value: JsonObject, schema: JsonObject, *, of_a_call: bool = False) -> Miss | None:
    keys, wanted = list(value), list(schema["properties"])
    if keys == wanted:
        return None
    # Sorting is a program's doing, though some sound templates sort a tool's parameters.
    may_be_sound = keys != sorted(keys) or of_a_call
    what = f"the keys come as {quoted(keys)}, not in the schema's order, {quoted(wanted)}"
    return _broken("key-order", what, may_be_sound=may_be_sound)
