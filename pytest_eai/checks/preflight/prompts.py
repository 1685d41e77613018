"""What preflight asks. Each is easy enough for a very small model, and short but for `recall`."""

import itertools
import json
from dataclasses import dataclass

from pytest_eai.records.reply import Reply, ToolCall
from pytest_eai.records.values import JsonObject


def said(text: str) -> list[JsonObject]:
    return [{"role": "user", "content": text}]


def _tool(name: str, description: str, **properties: JsonObject) -> JsonObject:
    parameters = {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def with_result(reply: Reply, result: str) -> list[JsonObject]:
    """A reply that makes one call, and the call's result."""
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

    def example(self) -> list[JsonObject]:
        turn = with_result(self.called("example01", self.arguments), self.result)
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

LAST_NUMBER = 10_000
COUNT = f"Count from 1 to {LAST_NUMBER}. Write out every number, and skip none: 1, 2, 3, 4, 5,"

FACT = "The door code is "
RECALL_QUESTION = "What is the door code? Reply with the code only."
_FILLER = (
    "The river runs past the old mill.",
    "A light wind moves over the fields.",
    "People walk home along the road.",
    "The market closes before the evening.",
    "Small boats wait near the bridge.",
)


def recall(code: str, filler_chars: int) -> str:
    """The fact comes first, where truncation takes it."""
    sentences = itertools.cycle(_FILLER)
    count = filler_chars * len(_FILLER) // sum(len(sentence) + 1 for sentence in _FILLER)
    filler = " ".join(itertools.islice(sentences, count))
    return f"{FACT}{code}. Remember it.\n\n{filler}\n\n{RECALL_QUESTION}"
