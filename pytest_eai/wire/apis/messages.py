"""Anthropic's Messages API."""

import json
from itertools import groupby, takewhile
from typing import Any

from pytest_eai.records.images import DATA_URL, url_in
from pytest_eai.records.reply import ToolCall
from pytest_eai.records.settings import OTHER_SAMPLING
from pytest_eai.records.values import JsonObject
from pytest_eai.wire.apis.base import (
    Api,
    Decoder,
    as_object,
    as_objects,
    assistant_turn,
    given,
    untranslated,
)
from pytest_eai.wire.errors.request_error import malformed
from pytest_eai.wire.reply.assembly import Assembly, is_error, token_count
from pytest_eai.wire.reply.blocks import CALL_PLACE, TEXT_PLACE, Block
from pytest_eai.wire.request import asked_output, merged

_FIELD = "reasoning_content"  # of the chat message that a reply becomes
_THINKING = ("thinking", "redacted_thinking")
_SYSTEM = ("system", "developer")
# Together they are the prompt: `input_tokens` leaves out what the cache held or took in.
_PROMPT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Messages(Api):
    headers = (("anthropic-version", "2023-06-01"),)
    lacking = ("logprobs", "seed", "logit_bias", *(n for n in OTHER_SAMPLING if n != "top_k"))
    names_speakers = False
    needs_output_limit = True
    parses_arguments = True
    reasoning_switches = ({"thinking": {"type": "adaptive"}},)

    def decoder(self, assembly: Assembly) -> Decoder:
        return _Decoder(assembly)

    def lacks(self, request: JsonObject) -> str | None:
        if as_object(request.get("response_format")).get("type") == "json_object":
            return "response_format json_object"
        return super().lacks(request)

    def encode(self, request: JsonObject) -> JsonObject:
        messages = request.get("messages", [])
        system = list(takewhile(lambda message: message.get("role") in _SYSTEM, messages))
        effort, stop = request.get("reasoning_effort"), request.get("stop")
        body = given(
            model=request.get("model"),
            system=_system(system),
            messages=_turns(messages[len(system) :]),
            tools=[_tool(tool["function"]) for tool in request.get("tools", ())] or None,
            tool_choice=_tool_choice(request),
            thinking={"type": "disabled"} if effort == "none" else None,
            output_config=given(
                effort=None if effort == "none" else effort,
                format=_format(as_object(request.get("response_format"))),
            ),
            stop_sequences=[stop] if isinstance(stop, str) else stop,
            max_tokens=asked_output(request),
        )
        return merged(body, untranslated(request, "stop", "parallel_tool_calls"))


def _system(messages: list[JsonObject]) -> Any:
    if len(messages) == 1:
        return _content(messages[0].get("content"))
    return [block for message in messages for block in _blocks(message.get("content"))] or None


def _turns(messages: list[JsonObject]) -> list[JsonObject]:
    """A later system message stays where it is: moving it would change the task."""
    turns: list[JsonObject] = []
    for role, run in groupby(messages, lambda message: message.get("role")):
        if role == "tool":
            turns.append({"role": "user", "content": [_result(message) for message in run]})
        elif role == "assistant":
            turns += map(_assistant, run)
        else:
            role = "system" if role in _SYSTEM else role
            turns += [{"role": role, "content": _content(m.get("content"))} for m in run]
    return turns


def _assistant(message: JsonObject) -> JsonObject:
    calls = [_call(call) for call in message.get("tool_calls") or ()]
    texts = _blocks(message.get("content"))
    blocks = list(assistant_turn(message, texts, calls, _THINKING, _thinking_block))
    return {"role": "assistant", "content": blocks or ""}


def _thinking_block(text: str) -> JsonObject:
    return {"type": "thinking", "thinking": text, "signature": ""}


def _call(call: JsonObject) -> JsonObject:
    name, text = call["function"]["name"], call["function"]["arguments"]
    arguments = ToolCall("", "", text).parsed_arguments()
    if arguments is None:  # only an object can be sent, and the model must still see its mistake
        arguments = {"INVALID_JSON": text}
    return {"type": "tool_use", "id": call.get("id"), "name": name, "input": arguments}


def _result(message: JsonObject) -> JsonObject:
    content = _content(message.get("content"))
    return {"type": "tool_result", "tool_use_id": message.get("tool_call_id"), "content": content}


def _content(content: Any) -> Any:
    return _blocks(content) if isinstance(content, list) else content or ""


def _blocks(content: Any) -> list[JsonObject]:
    if isinstance(content, list):
        return [_image(part) if part.get("type") == "image_url" else part for part in content]
    return [{"type": "text", "text": content}] if content else []


def _image(part: JsonObject) -> JsonObject:
    url = url_in(part) or ""
    source = {"type": "url", "url": url}
    if inline := DATA_URL.fullmatch(url):
        source = {"type": "base64", "media_type": inline[1], "data": inline[2]}
    return {"type": "image", "source": source}


def _tool(function: JsonObject) -> JsonObject:
    schema = function.get("parameters") or {"type": "object", "properties": {}}
    return {k: v for k, v in function.items() if k != "parameters"} | {"input_schema": schema}


def _tool_choice(request: JsonObject) -> Any:
    choice = request.get("tool_choice")
    if isinstance(choice, str):
        choice = {"type": "any" if choice == "required" else choice}
    elif choice and "function" in choice:
        choice = {"type": "tool", "name": choice["function"].get("name")}
    one_at_a_time = request.get("tools") and request.get("parallel_tool_calls") is False
    if one_at_a_time and choice != {"type": "none"}:
        return (choice or {"type": "auto"}) | {"disable_parallel_tool_use": True}
    return choice


def _format(asked: JsonObject) -> JsonObject | None:
    schema = as_object(asked.get("json_schema")).get("schema")
    return None if schema is None else {"type": "json_schema", "schema": schema}


class _Decoder(Decoder):
    def __init__(self, assembly: Assembly) -> None:
        super().__init__(assembly)
        self._thinking: Block | None = None
        self._calls: dict[int, int] = {}  # each block's number as a call
        self._call_count = 0
        self._unstreamed: dict[int, object] = {}  # a call's input, until a delta replaces it
        self._usage: JsonObject = {}
        self._servers_own: set[int] = set()  # blocks of the tools that the server itself runs
        self._first_word: JsonObject = {}  # on how it ends, which `message_start` may have

    def event(self, event: JsonObject) -> None:
        if event.get("type") != "content_block_delta":
            self._rare_event(event)
            return
        delta = event.get("delta")
        if not isinstance(delta, dict):
            raise malformed("a delta is no object", json.dumps(delta))
        if text := delta.get("text"):
            self.assembly.add_text(text)
        elif text := delta.get("thinking"):
            self.assembly.add_reasoning(_FIELD, text)
            self._open_thinking().pieces("thinking").append(text)
        elif (text := delta.get("partial_json")) and _index(event) not in self._servers_own:
            number = self._calls.get(_index(event), self._call_count)
            self._unstreamed.pop(number, None)
            self.assembly.add_call({"index": number, "function": {"arguments": text}})
        elif isinstance(text := delta.get("signature"), str):
            self.assembly.reasoning_blocks.count(len(text))
            self._open_thinking().fields["signature"] = text

    def whole(self, document: JsonObject) -> None:
        if is_error(document.get("error")) or "content" not in document:
            raise self.assembly.error(document)
        self._start(document)
        self._stop(document, document.get("usage"))

    def _rare_event(self, event: JsonObject) -> None:
        kind = event.get("type")
        if kind == "message_start":
            self._start(as_object(event.get("message")))
        elif kind == "content_block_start":
            self._open(as_object(event.get("content_block")), _index(event))
        elif kind == "message_delta":
            self._stop(as_object(event.get("delta")), event.get("usage"))
        elif kind == "message_stop":
            self._stop({} if self.assembly.finish_reason else self._first_word, None)
            self.done = True
        elif kind == "error" or is_error(event.get("error")):
            raise self.assembly.error(event)

    def _start(self, message: JsonObject) -> None:
        self.assembly.began = True
        self.assembly.add_labels(message)
        self._first_word = {"stop_reason": message.get("stop_reason")}
        usage = as_object(message.get("usage"))
        self._usage = {key: usage.get(key) for key in _PROMPT_COUNTS}
        for index, block in enumerate(as_objects(message.get("content"))):
            self._open(block, index)

    def _open(self, block: JsonObject, index: int) -> None:
        assembly, kind = self.assembly, block.get("type")
        self._servers_own.discard(index)
        if kind in _THINKING:
            self._thinking = assembly.reasoning_blocks.open(block)
            assembly.add_reasoning(_FIELD, block.get("thinking") or "")
        elif kind == "text":
            assembly.reasoning_blocks.hold_place(TEXT_PLACE)
            assembly.add_text(block.get("text") or "")
        elif kind == "tool_use":
            assembly.reasoning_blocks.hold_place(CALL_PLACE)
            self._calls[index] = self._call_count = number = self._call_count + 1
            function = {"name": block.get("name")}
            assembly.add_call({"index": number, "id": block.get("id"), "function": function})
            if block.get("input") not in (None, {}):
                assembly.reasoning_blocks.count(len(str(block["input"])))
                self._unstreamed[number] = block["input"]
        elif kind:
            assembly.reasoning_blocks.count(len(str(kind)))
            self._servers_own.add(index)

    def _open_thinking(self) -> Block:
        if self._thinking is None:
            self._thinking = self.assembly.reasoning_blocks.open({"type": "thinking"})
        return self._thinking

    def _stop(self, ending: JsonObject, usage: object) -> None:
        for number, value in self._unstreamed.items():
            arguments = json.dumps(value, ensure_ascii=False)
            self.assembly.add_call({"index": number, "function": {"arguments": arguments}})
        self._unstreamed.clear()
        if reason := ending.get("stop_reason"):
            self.assembly.finish(reason)
        # These are totals so far. A server that counted the prompt at the start may now say 0.
        counts = {key: value for key, value in as_object(usage).items() if value is not None}
        if not any(map(counts.get, _PROMPT_COUNTS)):
            counts = {key: value for key, value in counts.items() if key not in _PROMPT_COUNTS}
        self._usage |= counts
        parts = [token_count(self._usage.get(key)) for key in _PROMPT_COUNTS]
        self.assembly.set_usage(
            None if parts[0] is None else sum(filter(None, parts)),
            self._usage.get("output_tokens"),
            as_object(self._usage.get("output_tokens_details")).get("thinking_tokens"),
            cached=self._usage.get("cache_read_input_tokens"),
        )


def _index(event: JsonObject) -> int:
    index = event.get("index")
    return index if isinstance(index, int) else -1
