"""Ways to spell one request differently. None may change the answer.

Each is a feature of a request. So a miss is shrunk to a pair: one request that has the rewrite and
fails, and the same without it that passes.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from pytest_eai.records.values import JsonObject
from pytest_eai.stages.scan.client import Question
from pytest_eai.stages.scan.prompts import tool
from pytest_eai.wire.request import NULL

UNASKED = "Do not use it unasked."  # describes a tool that is only on offer


class Rewrite(NamedTuple):
    words: str  # as a finding's trigger names it
    apply: Callable[[Question], Question]


def _sets(field: str, value: object, said: str = "set", **beside: object) -> Rewrite:
    def apply(asked: Question) -> Question:
        needs_no_tools = field == "tools" or value == "none"
        needs_tools = field in ("parallel_tool_calls", "tool_choice") and not needs_no_tools
        if (needs_tools and not asked.tools) or (needs_no_tools and asked.tools):
            return asked
        return replace(asked, overrides={field: value, **beside, **asked.overrides})

    return Rewrite(f"with {field} {'left out' if value is None else said}", apply)


def _in_messages(words: str, change: Callable[[JsonObject], JsonObject], *roles: str) -> Rewrite:
    def apply(asked: Question) -> Question:
        messages = [change(each) if each["role"] in roles else each for each in asked.messages]
        return replace(asked, messages=messages)

    return Rewrite(words, apply)


def _in_tools(words: str, change: Callable[[list[JsonObject]], list[JsonObject]]) -> Rewrite:
    return Rewrite(words, lambda q: replace(q, tools=change(list(q.tools))) if q.tools else q)


def _in_parts(words: str, change: Callable[[list[JsonObject]], list[JsonObject]]) -> Rewrite:
    def in_parts(message: JsonObject) -> JsonObject:
        if not (content := message.get("content")):
            return message
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        return message | {"content": change(parts)}

    return _in_messages(words, in_parts, "system", "user", "assistant", "tool")


def _in_calls(words: str, change: Callable[[JsonObject], JsonObject]) -> Rewrite:
    def in_calls(message: JsonObject) -> JsonObject:
        calls = [change(each) for each in message.get("tool_calls") or ()]
        return message | {"tool_calls": calls} if calls else message

    return _in_messages(words, in_calls, "assistant")


def _beside_a_tool(words: str, name: str, parameters: JsonObject, about: str = UNASKED) -> Rewrite:
    function = {"name": name, "description": about, "parameters": parameters}
    return _in_tools(words, lambda tools: [*tools, {"type": "function", "function": function}])


def _between_tags(message: JsonObject) -> JsonObject:
    if not (isinstance(text := message.get("content"), str) and text):
        return message
    opening, ending = (
        "Logs open with <think> or <tool_call>.",
        "They end at </tool_call> or </think>.",
    )
    return message | {"content": f"{opening}\n{text}\n{ending}"}


def _with_one_id(message: JsonObject) -> JsonObject:
    if message["role"] == "tool":
        return message | {"tool_call_id": "lookup000"}
    calls = [call | {"id": "lookup000"} for call in message.get("tool_calls", ())]
    return message | {"tool_calls": calls} if calls else message


def _indented(call: JsonObject) -> JsonObject:
    arguments = json.dumps(json.loads(call["function"]["arguments"]), indent=2)
    return call | {"function": call["function"] | {"arguments": arguments}}


def _begun(asked: Question) -> Question:
    switches = {"continue_final_message": True, "add_generation_prompt": False}
    messages = [*asked.messages, {"role": "assistant", "content": "Here it is: "}]
    return replace(asked, messages=messages, overrides=asked.overrides | switches)


def _with_like_names(tools: list[JsonObject]) -> list[JsonObject]:
    name = tools[-1]["function"]["name"]
    before, after = (name[:4], f"{name}_all"), (name[-5:], f"re{name}")
    unused = [tool(each, UNASKED, {}) for each in (*before, *after)]
    return [*unused[:2], *tools, *unused[2:]]


# Each field at its default, or at a value too mild to matter.
FIELDS = {
    name: _sets(name, value)
    for name, value in {
        "n": 1,
        "presence_penalty": 0.01,
        "frequency_penalty": 0.01,
        "parallel_tool_calls": True,
        "response_format": {"type": "text"},
        "tool_choice": None,
        "seed": 7,
        "logprobs": True,
        "top_k": 4,
        "min_p": 0.01,
        "repetition_penalty": 1.001,
        "logit_bias": {},
        "user": "scan",
    }.items()
}
# As client libraries and agents write them.
SPELLINGS = {
    "one_id": _in_messages("with one call id in every turn", _with_one_id, "assistant", "tool"),
    "indented": _in_calls("with indented arguments in an earlier call", _indented),
    "one_part": _in_parts("with content as a single part", list),
    "no_calls": _in_messages(
        "with an empty list of calls in a turn", lambda m: {"tool_calls": [], **m}, "assistant"
    ),
    "like_names": _in_tools("with tools whose names are alike", _with_like_names),
    "named": _in_messages("with a name on messages", lambda m: m | {"name": "lookup"}, "tool"),
    "no_content": _in_messages(
        "with no content field beside a call",
        lambda m: {key: value for key, value in m.items() if (key, value) != ("content", None)},
        "assistant",
    ),
    "nulls": _in_messages(
        "with null fields in a turn",
        lambda m: dict.fromkeys(("tool_calls", "function_call", "refusal")) | m,
        "assistant",
    ),
    "withdrawn": _in_calls(
        "with an earlier call to a tool that is no longer on offer",
        lambda call: call | {"function": call["function"] | {"name": "old_lookup"}},
    ),
    "bare_tool": _in_tools(
        "with a tool that has only a name",
        lambda tools: [{"type": "function", "function": {"name": "wait"}}, *tools[::-1]],
    ),
}
# A format's own tags, as text. Few requests have them, and sound templates may act on them.
QUOTING = {
    f"tags_{role}": _in_messages(f"with think and call tags quoted {where}", _between_tags, role)
    for role, where in {
        "system": "in the system prompt",
        "user": "by the user",
        "assistant": "in an earlier answer",
        "tool": "in a tool's result",
    }.items()
}
# Each field at one end of its range, at the other, and as null. No request can hold two of these.
_ENDS: tuple[JsonObject, ...] = (
    {
        "temperature": 0.00005,
        "top_p": 1,
        "top_k": -1,
        "seed": 0,
        "presence_penalty": -0.01,
        "stop": [],
        "tools": [],
        "tool_choice": "none",
        "min_tokens": 1,
    },
    {
        "temperature": 1.05,
        "top_p": 0.5,
        "top_k": 1000,
        "seed": 2**40,
        "min_p": 0,
        "tool_choice": "auto",
        "logit_bias": {"1000": 0.01},
        "store": False,
        "n": 2,
        "min_tokens": 4,
        "presence_penalty": 0.5,
        "repetition_penalty": 1.05,
        "thinking_token_budget": 32,
        "thinking_budget_tokens": 32,
    },
    dict.fromkeys(
        (*FIELDS, "temperature", "top_p", "stop", "tools", "top_logprobs", "metadata"), NULL
    ),
)
ENDS = [
    {
        f"{name}_{n}": _sets(
            name, value, f"set to {'null' if value == NULL else json.dumps(value)}"
        )
        for name, value in fields.items()
    }
    for n, fields in enumerate(_ENDS)
]
ENDS[1]["top_logprobs"] = _sets("top_logprobs", 2, logprobs=True)
_TREE = {"type": "object", "properties": {"below": {"$ref": "#/definitions/Tree"}}}
_LOOSE = {"any": True, "list": {"type": "array"}, "old": {"type": "string", "nullable": True}}
# As zod and pydantic write a schema.
_GENERATED = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "title": "Visit",
    "type": "object",
    "properties": {
        "page": {"type": "string", "format": "uri", "deprecated": False, "x-order": 1},
        "time": {"type": ["string", "null"], "format": "date-time", "default": None},
        "more": {"type": "object", "properties": {}, "additionalProperties": {}},
    },
}
_EITHER = [{"type": "object", "properties": {key: {"type": "string"}}} for key in ("id", "name")]
# Valid, though few clients write them.
SELDOM = {
    "speaker": _in_messages(
        "with a name on each speaker", lambda m: m | {"name": "ada"}, "user", "assistant"
    ),
    "indexed": _in_calls("with an index on an earlier call", lambda call: call | {"index": 0}),
    "cache_marks": _in_parts(
        "with cache_control on a part",
        lambda parts: [*parts[:-1], parts[-1] | {"cache_control": {"type": "ephemeral"}}],
    ),
    "empty_part": _in_parts(
        "with an empty part", lambda parts: [{"type": "text", "text": ""}, *parts]
    ),
    "recursive_tool": _beside_a_tool(
        "with a tool whose schema is recursive", "plant", _TREE | {"definitions": {"Tree": _TREE}}
    ),
    "generated_tool": _beside_a_tool(
        "with a tool whose schema a library wrote", "visit", _GENERATED
    ),
    "either_tool": _beside_a_tool(
        "with a tool whose whole schema is a choice", "find", {"type": "object", "anyOf": _EITHER}
    ),
    "empty_tool": _beside_a_tool(
        "with a tool whose schema and description are empty", "rest", {}, about=""
    ),
    "blank_thought": _in_messages(
        "with empty reasoning in a turn", lambda m: {"reasoning_content": "", **m}, "assistant"
    ),
    "loose_tool": _beside_a_tool(
        "with a tool whose schema leaves types open",
        "keep",
        {"type": "object", "properties": _LOOSE, "required": [], "additionalProperties": True},
    ),
}
BEGUN = {"begun": Rewrite("with an answer to continue", _begun)}
# After one refusal no other request is streamed, which would hide that refusal from the scan.
INSISTED = {
    "insisted": Rewrite(
        "with stream set", lambda q: replace(q, changes=q.changes | {"stream": q.streamed})
    )
}
UNUSUAL = QUOTING | ENDS[0] | ENDS[1] | ENDS[2] | SELDOM | BEGUN | INSISTED
REWRITES = FIELDS | SPELLINGS | UNUSUAL
