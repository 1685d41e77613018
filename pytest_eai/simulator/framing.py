"""A completion as chat has it, whole or as a stream of events. Other routes start from these."""

import json
from collections.abc import Iterator, Sequence

from pytest_eai.records.values import JsonObject
from pytest_eai.simulator.completion import Completion, tokens_in
from pytest_eai.simulator.deployment import Deployment
from pytest_eai.simulator.request import ChatRequest

DONE = b"data: [DONE]\n\n"


def event(value: JsonObject) -> bytes:
    return f"data: {json.dumps(value)}\n\n".encode()


def error_body(status: int, message: str) -> JsonObject:
    return {"error": {"message": message, "code": status}}


def whole_body(reply: Completion, request: ChatRequest, deployment: Deployment) -> JsonObject:
    message: JsonObject = {"role": "assistant", "content": reply.content or None}
    if reply.reasoning:
        message[deployment.reasoning_field] = reply.reasoning
    if reply.calls:
        message["tool_calls"] = [
            _call(request, index, call.name, call.arguments)
            for index, call in enumerate(reply.calls)
        ]
    choice = {"index": 0, "message": message, "finish_reason": reply.finish_reason}
    choice["logprobs"] = None if reply.logprobs is None else {"content": list(reply.logprobs)}
    usage = {
        "prompt_tokens": reply.prompt_tokens,
        "completion_tokens": reply.completion_tokens,
        "total_tokens": reply.prompt_tokens + reply.completion_tokens,
        "completion_tokens_details": {"reasoning_tokens": tokens_in(reply.reasoning)},
    }
    model = request.body.get("model", "simulated")
    body = {"id": "chatcmpl-simulated", "object": "chat.completion", "created": 0, "model": model}
    return body | {"choices": [choice]} | ({} if deployment.no_usage else {"usage": usage})


def stream_events(
    completion: JsonObject, deltas: Sequence[JsonObject]
) -> tuple[list[bytes], bytes]:
    envelope, [whole] = completion | {"object": "chat.completion.chunk"}, completion["choices"]
    usage = envelope.pop("usage", None)
    choices: list[JsonObject] = [
        {"index": 0, "delta": delta, "finish_reason": None} for delta in deltas or [{}]
    ]
    choices[0]["delta"] |= {"role": "assistant"}
    if whole["logprobs"]:
        entries = whole["logprobs"]["content"]
        for choice, span in zip(choices, _spans(len(entries), len(choices)), strict=True):
            choice["logprobs"] = {"content": entries[span]}
    last = {"index": 0, "delta": {}, "finish_reason": whole["finish_reason"]}
    ending = event({**envelope, "choices": [last]})
    if usage:
        ending += event({**envelope, "choices": [], "usage": usage})
    return [event({**envelope, "choices": [choice]}) for choice in choices], ending + DONE


def deltas_of(
    reply: Completion, request: ChatRequest, deployment: Deployment
) -> Iterator[JsonObject]:
    def pieces(text: str) -> list[str]:
        if not text:
            return []
        count = round(deployment.chunks * tokens_in(text) / reply.completion_tokens)
        return [text[span] for span in _spans(len(text), max(1, min(count, len(text))))]

    yield from ({deployment.reasoning_field: piece} for piece in pieces(reply.reasoning))
    yield from ({"content": piece} for piece in pieces(reply.content))
    for index, call in enumerate(reply.calls):
        first, *rest = pieces(call.arguments) or [""]
        yield {"tool_calls": [_call(request, index, call.name, first)]}
        for piece in rest:
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _spans(length: int, count: int) -> list[slice]:
    return [slice(length * n // count, length * (n + 1) // count) for n in range(count)]


def _call(request: ChatRequest, index: int, name: str, arguments: str) -> JsonObject:
    return {
        "index": index,
        "id": f"call_{len(request.messages)}_{index}",
        "type": "function",
        "function": {"name": name, "arguments": arguments},
    }
