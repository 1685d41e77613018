"""OpenAI's Responses API, used without state: every request holds the whole conversation."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pytest_eai.records.images import url_in
from pytest_eai.records.settings import OTHER_SAMPLING
from pytest_eai.records.values import JsonObject
from pytest_eai.wire import limits
from pytest_eai.wire.apis.base import (
    Api,
    Decoder,
    as_object,
    as_objects,
    assistant_turn,
    given,
    untranslated,
)
from pytest_eai.wire.errors.request_error import malformed, oversized
from pytest_eai.wire.reply.assembly import Assembly, is_error
from pytest_eai.wire.reply.blocks import CALL_PLACE, TEXT_PLACE
from pytest_eai.wire.request import asked_output, merged

# The reasoning itself and its summary go to two fields, of which the fuller counts.
_FULL, _SUMMARY = "reasoning_content", "reasoning"
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")


class Responses(Api):
    lacking = ("stop", "seed", "logit_bias", *OTHER_SAMPLING)
    names_speakers = False

    def decoder(self, assembly: Assembly) -> Decoder:
        return _Decoder(assembly)

    def encode(self, request: JsonObject) -> JsonObject:
        messages = request.get("messages", [])
        first = messages[0] if messages else {}
        # Where clients put it. An input of nothing but instructions is refused.
        instructs = first.get("role") == "system" and isinstance(first.get("content"), str)
        instructs = instructs and len(messages) > 1
        body = given(
            model=request.get("model"),
            instructions=first["content"] if instructs else None,
            input=[item for message in messages[instructs:] for item in _items(message)],
            tools=[_tool(tool) for tool in request.get("tools", ())] or None,
            tool_choice=_flattened(request.get("tool_choice")),
            reasoning=given(effort=request.get("reasoning_effort")),
            text=given(format=_format(request.get("response_format"))),
            max_output_tokens=asked_output(request),
            store=False,
        )
        if request.get("logprobs"):
            include = ["message.output_text.logprobs"]
            body |= given(include=include, top_logprobs=request.get("top_logprobs"))
        return merged(body, untranslated(request))


def _items(message: JsonObject) -> Iterator[JsonObject]:
    role, content = message.get("role"), message.get("content") or ""
    if role == "tool":
        output = _content(content, "input_text")
        call_id = message.get("tool_call_id")
        yield {"type": "function_call_output", "call_id": call_id, "output": output}
    elif role == "assistant":
        calls = [
            {"type": "function_call", "call_id": call.get("id"), **call["function"]}
            for call in message.get("tool_calls") or ()
        ]
        said = {"type": "message", "role": role, "content": _content(content, "output_text")}
        blocks = as_objects(message.get("reasoning_details"))
        has_phases = any(block.get("type") == "message" for block in blocks)
        texts = [said] if (content or not calls) and not has_phases else []
        yield from assistant_turn(message, texts, calls, ("reasoning", "message"), _reasoning_item)
    else:
        yield {"type": "message", "role": role, "content": _content(content, "input_text")}


def _reasoning_item(text: str) -> JsonObject:
    return {
        "type": "reasoning",
        "summary": [],
        "content": [{"type": "reasoning_text", "text": text}],
    }


def _content(content: Any, text_type: str) -> Any:
    return [_part(part, text_type) for part in content] if isinstance(content, list) else content


def _part(part: JsonObject, text_type: str) -> JsonObject:
    if part.get("type") == "image_url":
        image = as_object(part.get("image_url"))
        detail = image.get("detail", "auto")
        return {"type": "input_image", "image_url": url_in(part), "detail": detail}
    return part | {"type": text_type} if part.get("type") == "text" else part


def _tool(tool: JsonObject) -> JsonObject:
    """Here a tool is strict unless it says otherwise, and always has parameters."""
    defaults = {"parameters": {"type": "object", "properties": {}}, "strict": False}
    flat: JsonObject = _flattened(tool)
    return flat | {key: value for key, value in defaults.items() if key not in flat}


def _flattened(value: Any) -> Any:
    is_function = isinstance(value, dict) and "function" in value
    return {"type": "function", **value["function"]} if is_function else value


def _format(asked: Any) -> Any:
    if isinstance(asked, dict) and "json_schema" in asked:
        return {"type": "json_schema", "name": "response", **asked["json_schema"]}
    return asked


def _name_of(item: JsonObject, index: object) -> object:
    """llama.cpp gives a call neither an id nor an index, and closes all of them at the end."""
    return item.get("id") or (item.get("call_id") if index is None else None)


@dataclass
class _Item:
    number: int
    kind: object = None
    text_mark: int = 0
    named: bool = False
    streamed: bool = False  # its deltas count, and not the copy of them that closes it
    closed: bool = False


class _Decoder(Decoder):
    def __init__(self, assembly: Assembly) -> None:
        super().__init__(assembly)
        self._items: dict[object, _Item] = {}  # by id and by index: servers leave out either
        self._count = 0
        self._last = _Item(0)
        self._cut = self._has_phases = False

    def event(self, event: JsonObject) -> None:
        kind = event.get("type")
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self._item(event).streamed = True
            self.assembly.add_text(event.get("delta") or "")
            if logprobs := event.get("logprobs"):
                self.assembly.add_logprobs(logprobs)
        elif kind in ("response.reasoning_text.delta", "response.reasoning.delta"):
            self._item(event).streamed = True
            self.assembly.add_reasoning(_FULL, event.get("delta") or "")
        elif kind == "response.reasoning_summary_text.delta":
            self._item(event).streamed = True
            self.assembly.add_reasoning(_SUMMARY, event.get("delta") or "")
        elif kind == "response.function_call_arguments.delta":
            if delta := event.get("delta"):
                item = self._item(event)
                item.streamed = True
                self.assembly.add_call({"index": item.number, "function": {"arguments": delta}})
        else:
            self._rare_event(kind, event)

    def whole(self, document: JsonObject) -> None:
        if "output" not in document and not is_error(document.get("error")):
            raise self.assembly.error(document)
        self._end(document, "completed")

    def _rare_event(self, kind: object, event: JsonObject) -> None:
        fields = as_object(event.get("item"))
        if kind == "response.output_item.added":
            self._name_call(self._open(fields, event.get("output_index")), fields)
        elif kind == "response.output_item.done":
            self._close(self._closing(event, fields), fields)
        elif kind in _LAST_EVENTS:
            ending = str(kind).removeprefix("response.").replace("done", "completed")
            self._end(as_object(event.get("response")), ending)
            self.done = True
        elif kind == "error" or is_error(event.get("error")):
            raise self.assembly.error(event)
        elif "response" in event:
            self.assembly.add_labels(as_object(event["response"]))

    def _open(self, fields: JsonObject, index: object = None) -> _Item:
        self._count += 1
        if self._count > 2 * limits.TOOL_CALLS:
            raise oversized(f"{2 * limits.TOOL_CALLS:,} items")
        self._last = item = _Item(self._count, fields.get("type"), self.assembly.text_mark)
        keys = (_name_of(fields, index), index)
        self._items |= {key: item for key in keys if isinstance(key, str | int)}
        self.assembly.began = True
        return item

    def _item(self, event: JsonObject) -> _Item:
        try:
            items = self._items
            return items.get(event.get("item_id")) or items.get(
                event.get("output_index"), self._last
            )
        except TypeError:
            raise malformed("an event's item has no plain id") from None

    def _closing(self, event: JsonObject, fields: JsonObject) -> _Item:
        """The item that this event closes. It may never have been announced."""
        item = self._item(event | {"item_id": _name_of(fields, event.get("output_index"))})
        is_another = item.closed or item.kind not in (None, fields.get("type"))
        return self._open(fields) if is_another else item

    def _name_call(self, item: _Item, fields: JsonObject) -> None:
        if fields.get("type") == "function_call" and not item.named:
            item.named = bool(fields.get("name"))
            function = {"name": fields.get("name")}
            call = {"index": item.number, "id": fields.get("call_id"), "function": function}
            self.assembly.add_call(call)

    def _close(self, item: _Item, fields: JsonObject) -> None:
        assembly, kind = self.assembly, fields.get("type")
        item.closed = True
        # SGLang says so of any call whose arguments are no JSON, cut or not.
        self._cut |= fields.get("status") == "incomplete" and kind != "function_call"
        self._name_call(item, fields)
        if not item.streamed:
            self._add_whole(item, fields)
        self._has_phases |= bool(phase := fields.get("phase"))
        if kind == "reasoning":
            assembly.reasoning_blocks.open(fields)
        elif kind == "message" and self._has_phases:  # each must go back apart, with its phase
            text = assembly.end_message(item.text_mark, is_commentary=phase == "commentary")
            said = given(type=kind, role="assistant", content=text, phase=phase)
            assembly.reasoning_blocks.open(said)
        elif kind in ("message", "function_call"):
            assembly.reasoning_blocks.hold_place(TEXT_PLACE if kind == "message" else CALL_PLACE)

    def _add_whole(self, item: _Item, fields: JsonObject) -> None:
        assembly, kind = self.assembly, fields.get("type")
        if kind == "reasoning":
            for field, key in ((_FULL, "content"), (_SUMMARY, "summary")):
                for part in as_objects(fields.get(key)):
                    assembly.add_reasoning(field, part.get("text") or "")
        elif kind == "message":
            for part in as_objects(fields.get("content")):
                assembly.add_text(part.get("text") or part.get("refusal") or "")
                assembly.add_logprobs(part.get("logprobs"))
        elif kind == "function_call":
            function = {"arguments": fields.get("arguments")}
            assembly.add_call({"index": item.number, "function": function})

    def _end(self, response: JsonObject, ending: str) -> None:
        assembly = self.assembly
        # A `response.completed` may hold an incomplete response, and the other way round.
        status = (response.get("status") or ending) if ending == "completed" else ending
        if status == "failed" or is_error(response.get("error")):
            error = {key: response[key] for key in ("error", "error_type") if response.get(key)}
            raise assembly.error(error or "status failed")
        if not (self._count or self._last.closed or assembly.kept):
            for fields in as_objects(response.get("output")):
                self._close(self._open(fields), fields)
        assembly.add_labels(response)
        usage = as_object(response.get("usage"))
        assembly.set_usage(
            usage.get("input_tokens"),
            usage.get("output_tokens"),
            as_object(usage.get("output_tokens_details")).get("reasoning_tokens"),
            usage.get("total_tokens"),
            as_object(usage.get("input_tokens_details")).get("cached_tokens"),
        )
        reason = as_object(response.get("incomplete_details")).get("reason")
        assembly.finish(reason or ("incomplete" if self._cut and status == "completed" else status))
