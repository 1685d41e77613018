"""/responses."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_eai.records.images import image_part
from pytest_eai.records.values import JsonObject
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

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_READ = ("input", "instructions", "reasoning", "text", "max_output_tokens", "include", "store")


class ResponsesRoute(Route):
    def read(self, body: JsonObject) -> JsonObject:
        items = body["input"]
        if isinstance(items, str):
            items = [{"role": "user", "content": items}]
        if body.get("instructions"):
            items = [{"role": "system", "content": body["instructions"]}, *items]
        shape = (body.get("text") or {}).get("format")
        return {key: value for key, value in body.items() if key not in _READ} | given(
            messages=joined_turns([_message(item) for item in items]),
            tools=[_nested(tool, "function") for tool in body.get("tools") or ()] or None,
            tool_choice=_nested(body.get("tool_choice"), "function"),
            response_format=_nested(shape, "json_schema"),
            reasoning_effort=(body.get("reasoning") or {}).get("effort"),
            max_tokens=body.get("max_output_tokens"),
            logprobs="message.output_text.logprobs" in (body.get("include") or ()) or None,
        )

    def whole(self, completion: JsonObject) -> JsonObject:
        [choice] = completion["choices"]
        reason = _INCOMPLETE.get(choice["finish_reason"])
        status = "cancelled" if choice["finish_reason"] == "abort" else "completed"
        return {
            "id": completion["id"].replace("chatcmpl-", "resp_"),
            "object": "response",
            "created_at": completion["created"],
            "model": completion["model"],
            "status": "incomplete" if reason else status,
            "incomplete_details": reason and {"reason": reason},
            "output": list(_items(choice)),
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": completion.get("usage") and _usage(completion["usage"]),
        }

    def stream(
        self, completion: JsonObject, deltas: Sequence[JsonObject]
    ) -> tuple[list[bytes], bytes]:
        response, numbers = self.whole(completion), itertools.count()

        def event(kind: str, **fields: object) -> bytes:
            head = {"type": f"response.{kind}", "sequence_number": next(numbers)}
            return named_event(head | fields)

        begun = response | dict.fromkeys(("usage", "incomplete_details"))
        held = event("created", response=begun | {"status": "in_progress", "output": []})
        writes = []
        parts = zip(response["output"], pieces_by_part(deltas), strict=False)
        for index, (item, pieces) in enumerate(parts):
            at: JsonObject = {"item_id": item["id"], "output_index": index}
            part = item.get("content", [None])[0]
            kind = part["type"] if part else "function_call_arguments"
            empty: JsonObject = {"content": []} if part else {"arguments": ""}
            opened = given(**item | empty | {"status": "in_progress", "encrypted_content": None})
            held += event("output_item.added", output_index=index, item=opened)
            if part:
                at["content_index"] = 0
                held += event("content_part.added", **at, part=part | {"text": ""})
            entries = part.get("logprobs") if part else None
            for piece in pieces:
                writes.append(
                    held + event(f"{kind}.delta", **at, delta=piece, **given(logprobs=entries))
                )
                held, entries = b"", entries and []
            if part:
                listed = given(logprobs=part.get("logprobs"))
                held += event(f"{kind}.done", **at, text=part["text"], **listed)
                held += event("content_part.done", **at, part=part)
            else:
                held += event(f"{kind}.done", **at, name=item["name"], arguments=item["arguments"])
            held += event("output_item.done", output_index=index, item=item)
        last = "incomplete" if response["status"] == "incomplete" else "completed"
        ending = event(last, response=response)
        return (writes, held + ending) if writes else ([held], ending)

    def error(self, status: int, message: str) -> JsonObject:
        return {"type": "error", **super().error(status, message)}


def _message(item: JsonObject) -> JsonObject:
    kind = item.get("type", "message")
    if kind == "function_call":
        return chat_call(item["call_id"], item["name"], item["arguments"])
    if kind == "function_call_output":
        return {"role": "tool", "tool_call_id": item["call_id"], "content": _text(item["output"])}
    if kind == "reasoning":
        text = "".join(part["text"] for part in item.get("content") or item["summary"])
        check_signature(text, item.get("encrypted_content"))
        return {"role": "assistant", "reasoning_content": text}
    return {"role": item["role"], "content": _text(item["content"])}


def _text(content: Any) -> Any:
    return list(map(_part, content)) if isinstance(content, list) else content


def _part(part: JsonObject) -> JsonObject:
    if part.get("type") == "input_image":
        return image_part(part["image_url"])
    return {"type": "text", "text": part["text"]} if "text" in part else part


def _nested(value: Any, kind: str) -> Any:
    if not isinstance(value, dict) or value["type"] != kind:
        return value
    return {"type": kind, kind: {key: item for key, item in value.items() if key != "type"}}


def _items(choice: JsonObject) -> Iterator[JsonObject]:
    message = choice["message"]
    if text := reasoning_in(message):
        yield {
            "type": "reasoning",
            "id": "rs_simulated",
            "summary": [],
            "content": [{"type": "reasoning_text", "text": text}],
            "encrypted_content": signature_of(text),
        }
    if message.get("content"):
        entries = (choice.get("logprobs") or {}).get("content") or []
        part = {"type": "output_text", "text": message["content"], "annotations": []}
        yield {
            "type": "message",
            "id": "msg_simulated",
            "role": "assistant",
            "status": "completed",
            "content": [part | {"logprobs": _of_answer(entries, text)}],
        }
    for call in message.get("tool_calls") or ():
        ids = {"id": f"fc_{call['index']}", "call_id": call["id"]}
        yield {"type": "function_call", **ids, **call["function"], "status": "completed"}


def _of_answer(entries: list[JsonObject], reasoning: str) -> list[JsonObject]:
    """This API has no log-probabilities for reasoning."""
    starts = itertools.accumulate((len(entry["token"]) for entry in entries), initial=0)
    return [entry for entry, start in zip(entries, starts, strict=False) if start >= len(reasoning)]


def _usage(usage: JsonObject) -> JsonObject:
    return {
        "input_tokens": usage["prompt_tokens"],
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": usage["completion_tokens"],
        "output_tokens_details": usage.get("completion_tokens_details"),
        "total_tokens": usage["total_tokens"],
    }
