"""/messages."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_eai.records.images import image_part
from pytest_eai.records.reply import ToolCall
from pytest_eai.records.values import JsonObject
from pytest_eai.simulator.completion import Refusal
from pytest_eai.simulator.routes.base import (
    Route,
    chat_call,
    check_signature,
    joined_turns,
    named_event,
    pieces_by_part,
    reasoning_in,
    signature_of,
)
from pytest_eai.wire.apis.base import given

_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
}
_ERROR_TYPES = {401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error"}
# A block's type, with the type of its deltas, the field that they fill and its empty value.
_STREAMED: dict[str, tuple[str, str, JsonObject]] = {
    "thinking": ("thinking_delta", "thinking", {"thinking": "", "signature": ""}),
    "text": ("text_delta", "text", {"text": ""}),
    "tool_use": ("input_json_delta", "partial_json", {"input": {}}),
}
_READ = ("system", "output_config", "stop_sequences", "thinking")


class MessagesRoute(Route):
    def read(self, body: JsonObject) -> JsonObject:
        if not body.get("max_tokens"):
            raise Refusal(400, "max_tokens: Field required")
        system = [{"role": "system", "content": b["text"]} for b in _blocks(body.get("system"))]
        messages = [each for message in body["messages"] for each in _messages(message)]
        config = body.get("output_config") or {}
        shape = config.get("format")
        thinking, choice = body.get("thinking"), body.get("tool_choice") or {}
        switch = thinking and {"thinking": thinking["type"] != "disabled"}
        return {key: value for key, value in body.items() if key not in _READ} | given(
            messages=system + joined_turns(messages),
            tools=[_tool(tool) for tool in body.get("tools") or ()] or None,
            tool_choice=_tool_choice(choice or None),
            parallel_tool_calls=False if choice.get("disable_parallel_tool_use") else None,
            response_format=shape and {"type": "json_schema", "json_schema": shape},
            reasoning_effort=config.get("effort"),
            stop=body.get("stop_sequences"),
            chat_template_kwargs=body.get("chat_template_kwargs") or switch,
        )

    def whole(self, completion: JsonObject) -> JsonObject:
        [choice] = completion["choices"]
        return {
            "id": completion["id"].replace("chatcmpl-", "msg_"),
            "type": "message",
            "role": "assistant",
            "model": completion["model"],
            "content": list(_content(choice["message"])),
            "stop_reason": _STOP_REASONS.get(choice["finish_reason"], choice["finish_reason"]),
            "stop_sequence": None,
            "usage": _usage(completion["usage"]) if completion.get("usage") else {},
        }

    def stream(
        self, completion: JsonObject, deltas: Sequence[JsonObject]
    ) -> tuple[list[bytes], bytes]:
        def event(kind: str, **fields: object) -> bytes:
            return named_event({"type": kind} | fields)

        message = self.whole(completion)
        usage = message["usage"]
        unset = {
            "content": [],
            "stop_reason": None,
            "usage": usage and usage | {"output_tokens": 0},
        }
        held = event("message_start", message=message | unset) + event("ping")
        writes = []
        parts = zip(message["content"], pieces_by_part(deltas), strict=False)
        for index, (block, pieces) in enumerate(parts):
            kind, field, empty = _STREAMED[block["type"]]
            held += event("content_block_start", index=index, content_block=block | empty)
            for piece in pieces:
                delta = {"type": kind, field: piece}
                writes.append(held + event("content_block_delta", index=index, delta=delta))
                held = b""
            if "signature" in block:
                delta = {"type": "signature_delta", "signature": block["signature"]}
                held += event("content_block_delta", index=index, delta=delta)
            held += event("content_block_stop", index=index)
        stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        counted = given(output_tokens=usage.get("output_tokens"))
        ending = event("message_delta", delta=stop, usage=counted) + event("message_stop")
        return (writes, held + ending) if writes else ([held], ending)

    def error(self, status: int, message: str) -> JsonObject:
        kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}


def _blocks(content: Any) -> list[JsonObject]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _messages(message: JsonObject) -> Iterator[JsonObject]:
    role, content = message["role"], message["content"]
    if isinstance(content, str):
        yield message
        return
    parts = []
    for block in content:
        if block["type"] == "tool_result":
            result = block.get("content", "")
            result = list(map(_part, result)) if isinstance(result, list) else result
            yield {"role": "tool", "tool_call_id": block["tool_use_id"], "content": result}
        elif block["type"] == "tool_use":
            arguments = json.dumps(block["input"], ensure_ascii=False)
            yield chat_call(block["id"], block["name"], arguments)
        elif block["type"] == "thinking":
            check_signature(block["thinking"], block["signature"])
            yield {"role": "assistant", "reasoning_content": block["thinking"]}
        else:
            parts.append(_part(block))
    if role == "assistant" and len(parts) == 1:
        yield {"role": role, "content": parts[0]["text"]}
    elif parts:
        yield {"role": role, "content": parts}


def _part(block: JsonObject) -> JsonObject:
    if block["type"] != "image":
        return block
    source = block["source"]
    return image_part(source.get("url") or f"data:{source['media_type']};base64,{source['data']}")


def _tool(tool: JsonObject) -> JsonObject:
    function = {key: value for key, value in tool.items() if key != "input_schema"}
    return {"type": "function", "function": function | {"parameters": tool["input_schema"]}}


def _tool_choice(choice: JsonObject | None) -> object:
    if choice and choice["type"] == "tool":
        return {"type": "function", "function": {"name": choice["name"]}}
    return choice and choice["type"].replace("any", "required")


def _content(message: JsonObject) -> Iterator[JsonObject]:
    if text := reasoning_in(message):
        yield {"type": "thinking", "thinking": text, "signature": signature_of(text)}
    if message.get("content"):
        yield {"type": "text", "text": message["content"]}
    for call in message.get("tool_calls") or ():
        # Unstreamed, arguments that are no object have no place. SGLang sends none, too.
        parsed = ToolCall(call["id"], **call["function"]).parsed_arguments() or {}
        yield {
            "type": "tool_use",
            "id": call["id"],
            "name": call["function"]["name"],
            "input": parsed,
        }


def _usage(usage: JsonObject) -> JsonObject:
    """Half of each prompt counts as cached, which a client must add back."""
    cached = usage["prompt_tokens"] // 2
    return {
        "input_tokens": usage["prompt_tokens"] - cached,
        "cache_read_input_tokens": cached,
        "output_tokens": usage["completion_tokens"],
    }
