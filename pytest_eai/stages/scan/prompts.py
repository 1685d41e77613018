"""The scan's tasks, in words that a very small model can follow."""

import json
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pytest_eai.records.reply import Reply, ToolCall
from pytest_eai.records.values import JsonObject

STRING: JsonObject = {"type": "string"}


def said(text: str) -> list[JsonObject]:
    return [{"role": "user", "content": text}]


def record(properties: JsonObject, **more: object) -> JsonObject:
    """Builds the schema of an object that must have all these properties."""
    return {"type": "object", "properties": properties, "required": list(properties), **more}


def tool(name: str, description: str, properties: JsonObject, **more: Any) -> JsonObject:
    function = {"name": name, "description": description, "parameters": record(properties, **more)}
    return {"type": "function", "function": function}


def _tool(name: str, description: str, **properties: JsonObject) -> JsonObject:
    return tool(name, description, properties, additionalProperties=False)


def with_result(reply: Reply, result: str) -> list[JsonObject]:
    """Gives the messages for a reply that makes one call, and for the call's result."""
    (call,) = reply.tool_calls
    return [reply.as_message(), {"role": "tool", "tool_call_id": call.id, "content": result}]


@dataclass(frozen=True)
class Tool:
    definition: JsonObject
    # One worked example as earlier turns. Without it, a very small model hardly ever calls.
    asked: str
    arguments: JsonObject
    result: str

    @property
    def name(self) -> str:
        return str(self.definition["function"]["name"])

    def called(self, call_id: str, arguments: JsonObject) -> Reply:
        return Reply(tool_calls=(ToolCall(call_id, self.name, json.dumps(arguments)),))

    def example(self, call_id: str) -> list[JsonObject]:
        turn = with_result(self.called(call_id, self.arguments), self.result)
        return [*said(self.asked), *turn, Reply(self.result).as_message()]


@dataclass(frozen=True)
class ToolPrompt:
    text: str
    tool: Tool
    calls: tuple[JsonObject, ...]  # the arguments of each right call


_WEATHER = Tool(
    _tool("get_weather", "Get the temperature in one city.", city={"type": "string"}),
    "Get the temperature in Lima.",
    {"city": "Lima"},
    "It is 19 degrees in Lima.",
)
_PARCEL = Tool(
    _tool(
        "send_parcel",
        "Send a parcel.",
        zip_code={"type": "string"},
        weight={"type": "integer"},
        express={"type": "boolean"},
        items={"type": "array", "items": {"type": "string"}},
    ),
    'Send a parcel to zip code "10001" with weight 2, express false and items ["pen"].',
    {"zip_code": "10001", "weight": 2, "express": False, "items": ["pen"]},
    "Sent.",
)

SINGLE = ToolPrompt("Get the temperature in Paris.", _WEATHER, ({"city": "Paris"},))
PARALLEL = ToolPrompt(
    "Get the temperature in Rome and the temperature in Oslo. Make both calls at once.",
    _WEATHER,
    ({"city": "Rome"}, {"city": "Oslo"}),
)
TYPED = ToolPrompt(
    'Send a parcel to zip code "90210" with weight 7, express true and items ["tea", "jam"].',
    _PARCEL,
    ({"zip_code": "90210", "weight": 7, "express": True, "items": ["tea", "jam"]},),
)
TOOL_PROMPTS = (SINGLE, PARALLEL, TYPED)

TEMPERATURE = "37"  # not one that a model would guess
TOOL_RESULT = f"It is {TEMPERATURE} degrees in Paris."

# Problem and answer. They reward thought, yet take a few hundred tokens of it.
PROBLEMS = {
    "How many whole numbers from 1 to 200 have digits that add up to a prime number?": "75",
    "What is the smallest whole number above 1 that leaves 1 when divided by 4, 6 or 9, "
    "and is a multiple of 7?": "217",
    "In how many ways can 30 cents be paid with coins of 1, 5, 10 and 25 cents?": "18",
}
ANSWER_ONLY = " Reply with the number only."

# Of an earlier call. A model writes them now and then, and its client sends them back.
ODD_ARGUMENTS = {"null": "null", "cut": '{"topic": "office'}

CODE = r"[A-Z]{2}\d{6}"  # each is given to one request only

LINES = 'Write the line "This is line N." for every N from 1 to '
COPY = "Copy the text between BEGIN and END exactly. Write nothing else."
NOTE = "the note"
COPY_RESULT = f'Look up the topic "{NOTE}". Then write its result exactly, and nothing else.'
WRITE_JSON = "Reply with exactly this JSON, and nothing else: "
DECODE = "Write the text that this JSON string holds, and nothing else: "
SAY_FIRST = "Before any call, write this sentence: "
CALL = "Call the tool "
WITH_ARGUMENTS = " with exactly these arguments: "
CALL_AGAIN = "Repeat your earlier call to "
LIST_CODES = (
    "List every code of two capital letters and six digits that you can see anywhere: in this "
    "message, in earlier messages, reasoning, calls and results, and in the tool definitions. "
    "Write only the codes, and call no tool for this."
)
SPEAKERS = (
    " But put each code on a line of its own, in the order of the conversation, and after it the "
    "role of the message that holds it: system, user, assistant or tool."
)
INVENT = "Write twenty unrelated English words, chosen at random. Write nothing else."
FACT = "The door code is "
# Asked only what the code is, a model that reasons takes the filler for the clues of a riddle.
RECALL_QUESTION = (
    "Copy the door code that is stated above, and ignore the rest. Write nothing else."
)

_WHO = ("The river", "A light wind", "The old road", "A small boat", "The evening train", "A path")
_DOES = ("runs past", "moves over", "turns near", "waits by", "comes from", "leads to", "ends at")
_WHERE = ("the mill", "the fields", "the market", "the bridge", "a farm", "the school", "a hill")


def line(number: int) -> str:
    return f"This is line {number}."


def lines(count: int) -> str:
    return f"{LINES}{count}, one under the other. Skip none, and write nothing else."


def copy(text: str) -> str:
    return f"{COPY}\nBEGIN\n{text}\nEND"


def hiding_tags(value: object) -> str:
    """Writes JSON in which no template or tokenizer can find a marker."""
    return json.dumps(value).replace("<", "\\u003c")


def escaped(text: str) -> str:
    """Writes a JSON string that has only letters, digits and escapes for a template to change."""
    spelled = re.sub(
        r"\\.|[^\w]",
        lambda m: m[0] if len(m[0]) > 1 else f"\\u{ord(m[0]):04x}",
        json.dumps(text)[1:-1],
    )
    return f'"{spelled}"'


def calls(dictated: Sequence[tuple[str, str]], preamble: str = "") -> str:
    steps = [f"{CALL}{name}{WITH_ARGUMENTS}{arguments}" for name, arguments in dictated]
    if preamble:
        steps.insert(0, SAY_FIRST + preamble)
    together = f"Make all {len(dictated)} calls at once. " if len(dictated) > 1 else ""
    return "\n".join([*steps, f"{together}Keep every character of each value, whitespace too."])


@lru_cache(maxsize=2048)
def filler(chars: int, seed: int = 0) -> str:
    chance, sentences, size = random.Random(seed), [], 0
    while size < chars - 16:
        sentences.append(" ".join(map(chance.choice, (_WHO, _DOES, _WHERE))) + ".")
        size += len(sentences[-1]) + 1
    return " ".join(sentences)


def recall(code: str, filler_chars: int) -> str:
    """Writes a prompt to recall a code from. The code comes first, where truncation takes it."""
    return f"{FACT}{code}. Remember it.\n\n{filler(filler_chars)}\n\n{RECALL_QUESTION}"
