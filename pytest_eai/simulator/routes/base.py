"""How a route turns requests into chat, and chat's replies into its own."""

import json
from collections.abc import Sequence
from itertools import groupby

from pytest_eai.records.values import JsonObject, digest
from pytest_eai.simulator.completion import Refusal
from pytest_eai.simulator.framing import error_body, stream_events
from pytest_eai.wire.request import REASONING_FIELDS


class Route:
    """Chat itself, which needs no translation. Other routes override what differs."""

    def read(self, body: JsonObject) -> JsonObject:
        """The request as chat. A body of the wrong shape may raise whatever reading it does."""
        return body

    def whole(self, completion: JsonObject) -> JsonObject:
        return completion

    def stream(
        self, completion: JsonObject, deltas: Sequence[JsonObject]
    ) -> tuple[list[bytes], bytes]:
        """What to write for each of chat's deltas, and what ends the stream."""
        return stream_events(completion, deltas)

    def error(self, status: int, message: str) -> JsonObject:
        return error_body(status, message)


def named_event(value: JsonObject) -> bytes:
    return f"event: {value['type']}\ndata: {json.dumps(value)}\n\n".encode()


def reasoning_in(message: JsonObject) -> str:
    return next((message[key] for key in REASONING_FIELDS if message.get(key)), "")


def signature_of(reasoning: str) -> str:
    return digest(["simulated", reasoning])[:32]


def check_signature(reasoning: str, signature: object) -> None:
    """Reasoning that a client made up may come unsigned, as open servers allow."""
    if signature and signature != signature_of(reasoning):
        raise Refusal(400, "The reasoning was changed: it does not match its signature.")


def pieces_by_part(deltas: Sequence[JsonObject]) -> list[list[str]]:
    """The pieces of the reasoning, of the text and of each call, for those that the reply has."""

    def read(delta: JsonObject) -> tuple[object, str]:
        if calls := delta.get("tool_calls"):
            return calls[0]["index"], calls[0]["function"]["arguments"]
        if text := reasoning_in(delta):
            return "reasoning", text
        return ("text", delta["content"]) if delta.get("content") else (None, "")

    parts = groupby(map(read, deltas), lambda piece: piece[0])
    return [[text for _, text in pieces] for part, pieces in parts if part is not None]


def joined_turns(messages: list[JsonObject]) -> list[JsonObject]:
    """One assistant message for reasoning, text and calls that came as several."""
    turns: list[JsonObject] = []
    for message in messages:
        last = turns[-1] if turns else {}
        both = message["role"] == last.get("role") == "assistant"
        if not both or (message.get("content") and last.get("content")):
            turns.append({"content": ""} | message)
            continue
        for key, value in message.items():
            last[key] = last[key] + value if key != "role" and last.get(key) else value
    return turns


def chat_call(call_id: str, name: str, arguments: str) -> JsonObject:
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call]}
