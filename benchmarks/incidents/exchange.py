"""One request on its way through the proxy, as a fault sees it."""

import json
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from pytest_eai.records.summary import NoteCode
from pytest_eai.records.values import CHARS_PER_TOKEN, JsonObject

# The codes that many incidents are named by.
LOST, VALUE, MARKUP = "prompt-dropped", "tool-arguments", "tool-markup"
SHAPE, GARBLED = "structured-output", "garbled-output"


@dataclass
class Call:
    name: str
    arguments: str


@dataclass
class Reply:
    """The counts stay what the model read and wrote, whatever a parser does to the text."""

    reasoning: str
    content: str
    calls: list[Call]
    ended: str | None  # None: `stop` or `tool_calls`, by whether there are calls
    prompt_tokens: int
    completion_tokens: int
    reasoning_tokens: int
    logprobs: Sequence[JsonObject] | None = None
    cached_tokens: int | None = None


@dataclass
class Exchange:
    """A fault edits `body` or `reply` in place. The model is asked when `reply` is first read."""

    body: JsonObject
    model: Callable[[JsonObject], Reply]
    chance: random.Random
    neighbours: Sequence["Exchange"]  # in flight when this one arrived
    earlier: Sequence["Exchange"]  # every one that was answered before it arrived, or is in flight
    memory: dict[Any, Any]  # lasts as long as the server
    headers: dict[str, str] = field(default_factory=dict)
    envelope: JsonObject = field(default_factory=dict)  # such as `system_fingerprint`
    reports_usage: bool = True
    restream: Callable[[list[JsonObject]], list[JsonObject]] = list  # edits a stream's deltas
    reframe: Callable[[list[JsonObject]], list[JsonObject]] = list  # chat's chunks, or whole body
    sent: JsonObject = field(default_factory=dict)  # as it came. `body` is chat's, with no nulls

    @cached_property
    def reply(self) -> Reply:
        return self.model(self.body)

    @property
    def messages(self) -> list[JsonObject]:
        return self.body["messages"]

    def of_role(self, *roles: str) -> list[JsonObject]:
        return [message for message in self.messages if message["role"] in roles]

    @property
    def functions(self) -> list[JsonObject]:
        return [tool["function"] for tool in self.body.get("tools") or ()]

    @property
    def past_calls(self) -> list[JsonObject]:
        return [call for message in self.messages for call in message.get("tool_calls") or ()]

    @property
    def schema(self) -> JsonObject | None:
        return ((self.body.get("response_format") or {}).get("json_schema") or {}).get("schema")

    @property
    def prompt(self) -> str:
        return "\n".join(map(text_of, self.messages))

    @property
    def length(self) -> int:
        return len(self.prompt) // CHARS_PER_TOKEN

    @property
    def output_limit(self) -> int | None:
        return self.body.get("max_tokens") or self.body.get("max_completion_tokens")

    def parameters(self, call: Call) -> JsonObject:
        """The schemas of a call's parameters, without the boolean ones."""
        function = next((each for each in self.functions if each["name"] == call.name), {})
        root = function.get("parameters")  # `true` and `false` are schemas too
        properties = root.get("properties", {}) if isinstance(root, dict) else {}
        return {name: schema for name, schema in properties.items() if isinstance(schema, dict)}

    def parameter(self, call: Call, name: str) -> JsonObject:
        return self.parameters(call).get(name, {})


Fault = Callable[[Exchange], object]
Trigger = Callable[[Exchange], object]
Part = Literal[
    "template",
    "parser",
    "grammar",
    "sampler",
    "cache",
    "kernels",
    "gateway",
    "replica",
    "preprocessor",
]


@dataclass(frozen=True)
class Incident:
    name: str
    codes: tuple[NoteCode, ...]  # any of these notes names it rightly
    story: str
    fault: Fault
    part: Part | None = None  # what was truly at fault, where the source makes it plain


def incident(
    name: str,
    codes: str,
    story: str,
    *faults: Fault,
    only: Trigger = bool,
    part: Part | None = None,
) -> Incident:
    return Incident(name, tuple(codes.split()), story, when(only, *faults), part)


def when(trigger: Trigger, *faults: Fault) -> Fault:
    def fault(x: Exchange) -> None:
        if trigger(x):
            for each in faults:
                each(x)

    return fault


def text_of(message: JsonObject) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def parsed(text: str) -> Any:
    """None for what is not JSON, such as a reply that its limit cut."""
    try:
        return json.loads(text)
    except ValueError:
        return None


def dumped(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def schemas_in(schema: Any, depth: int = 0) -> Iterator[tuple[JsonObject, int]]:
    """A schema and those inside it, with their depth. A tool's own parameters are at depth 1."""
    if not isinstance(schema, dict):
        return
    yield schema, depth
    for key in ("properties", "$defs", "definitions"):
        for inner in list(schema.get(key, {}).values()):
            yield from schemas_in(inner, depth + 1)
    for key in ("anyOf", "oneOf", "allOf"):
        for inner in schema.get(key, ()):
            yield from schemas_in(inner, depth)
    yield from schemas_in(schema.get("items"), depth + 1)
