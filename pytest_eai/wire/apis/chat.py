"""Chat Completions, in the dialects of its many servers."""

import json

from pytest_eai.records.values import JsonObject
from pytest_eai.wire.apis.base import Api, Decoder, as_object, as_objects, given
from pytest_eai.wire.errors.request_error import malformed
from pytest_eai.wire.reply.assembly import Assembly, is_error, token_count
from pytest_eai.wire.reply.blocks import Block
from pytest_eai.wire.request import REASONING_FIELDS, merged

_NO_END = {"null", "none"}  # a null that a gateway turned into text
_OTHER_APIS_BLOCKS = ("reasoning", "thinking", "redacted_thinking", "message")
_THINKING_PART = "thinking_part"  # Mistral's reasoning, which comes and goes back in the content


class Chat(Api):
    def decoder(self, assembly: Assembly) -> Decoder:
        return _Decoder(assembly)

    def encode(self, request: JsonObject) -> JsonObject:
        if "messages" not in request:
            return request
        messages = [_as_chat(message) for message in request["messages"]]
        if any(map(_thinking_parts, messages)):
            messages = [_with_thinking_parts(message) for message in messages]
        return request | {"messages": messages}


def _as_chat(message: JsonObject) -> JsonObject:
    """`eai replay` may bring a turn from another API. Its reasoning stands beside it as text."""
    blocks = as_objects(message.get("reasoning_details"))
    if not any(block.get("type") in _OTHER_APIS_BLOCKS for block in blocks):
        return message
    return {key: value for key, value in message.items() if key != "reasoning_details"}


def _thinking_parts(message: JsonObject) -> list[JsonObject]:
    return [
        block | {"type": "thinking", "thinking": [{"type": "text", "text": block["text"]}]}
        for block in as_objects(message.get("reasoning_details"))
        if block.get("type") == _THINKING_PART
    ]


def _with_thinking_parts(message: JsonObject) -> JsonObject:
    """A server that takes reasoning in the content refuses a field for it, even an empty one."""
    plain = {key: value for key, value in message.items() if key not in REASONING_FIELDS}
    if not (parts := [merged(part, {"text": None}) for part in _thinking_parts(message)]):
        return plain
    said = [{"type": "text", "text": message["content"]}] if message.get("content") else []
    return plain | {"content": parts + said}


class _Decoder(Decoder):
    def __init__(self, assembly: Assembly) -> None:
        super().__init__(assembly)
        self._detail: Block | None = None
        self._has_role = False

    def event(self, event: JsonObject, whole: bool = False) -> None:
        assembly = self.assembly
        if is_error(event.get("error")) or event.get("object") == "error":
            first = next(iter(as_objects(event.get("choices"))), {})
            assembly.raise_unless_cut(event, first.get("finish_reason"))
        if isinstance(extension := event.get("x_groq"), dict):
            self.event({key: extension.get(key) for key in ("error", "usage")})
        if usage := event.get("usage"):
            self._add_usage(usage)
        if not assembly.kept or usage:  # they come with the first chunks, or with the last
            assembly.add_labels(event)
        choices = event.get("choices")
        if not choices:
            if whole:
                raise assembly.error(event)
            return
        if not isinstance(choices, list) or not isinstance(choices[0], dict):
            raise malformed("its choices are no list of objects", json.dumps(choices))
        if assembly.has_several_choices:
            choices = [each for each in as_objects(choices) if not each.get("index")]
        for choice in choices[:1]:
            self._add_choice(choice, whole)
        if assembly.finish_reason:
            assembly.add_labels(event)

    def whole(self, document: JsonObject) -> None:
        self.event(document, whole=True)

    def _add_choice(self, choice: JsonObject, whole: bool) -> None:
        assembly = self.assembly
        if is_error(choice.get("error")):
            assembly.raise_unless_cut(choice["error"], choice.get("finish_reason"))
        assembly.began = True
        if choice.get("index"):
            assembly.quirks.add("other-choice")
        delta = None if whole else choice.get("delta")
        if not delta and not assembly.kept:
            delta, whole = choice.get("message"), whole or bool(choice.get("message"))
        if isinstance(delta, dict):
            self._add_delta(delta, whole)
        elif delta or whole:
            raise malformed("its choice has no message", json.dumps(choice))
        if logprobs := choice.get("logprobs"):
            assembly.add_logprobs(as_object(logprobs).get("content"))
        if (finish := choice.get("finish_reason")) and str(finish).lower() not in _NO_END:
            assembly.finish(finish)
            self._add_usage(choice.get("usage"))

    def _add_delta(self, delta: JsonObject, whole: bool) -> None:
        assembly = self.assembly
        if not self._has_role:
            self._has_role = delta.get("role") == "assistant"
            (assembly.quirks.discard if self._has_role else assembly.quirks.add)("no-role")
        for key, value in delta.items():
            if not value:
                continue
            if key == "content":
                if isinstance(value, list):
                    assembly.quirks.add("content-not-text")
                    self._add_parts(value)
                else:
                    assembly.add_text(value)
            elif key == "refusal" and not delta.get("content"):
                assembly.add_text(_text_in(value))
            elif key in REASONING_FIELDS:
                assembly.add_reasoning(key, _text_in(value))
                if key == "reasoning_details":
                    for detail in as_objects(value):
                        self._add_detail(detail, whole)
            elif key == "tool_calls":
                for call in value if isinstance(value, list) else [value]:
                    assembly.add_call(call, whole=whole)
            elif key == "function_call" and not delta.get("tool_calls"):
                assembly.add_call({"function": value}, whole=whole)

    def _add_parts(self, parts: list[object]) -> None:
        for part in parts:
            kind = part.get("type") if isinstance(part, dict) else "text"
            if kind in ("thinking", "reasoning"):
                self.assembly.add_reasoning(None, text := _text_in(part))
                if isinstance((fields := as_object(part)).get("thinking"), list):
                    kept = {"type": _THINKING_PART, "text": text}
                    kept |= given(closed=fields.get("closed"), signature=fields.get("signature"))
                    self._add_detail(kept, whole=False)
            elif kind in ("text", "output_text", "refusal", None):
                self.assembly.add_text(_text_in(part))

    def _add_detail(self, detail: JsonObject, whole: bool) -> None:
        """A stream cuts an entry's text into pieces, and signs it in the last."""
        last = self._detail
        if whole or last is None or not _goes_on(last.fields, detail):
            self._detail = self.assembly.reasoning_blocks.open(detail)
            return
        for key, value in detail.items():
            if key in ("text", "summary") and isinstance(value, str):
                last.pieces(key).append(value)
            elif value and not last.fields.get(key):
                self.assembly.reasoning_blocks.count(len(key) + len(str(value)))
                last.fields[key] = value

    def _add_usage(self, usage: object) -> None:
        if not isinstance(usage, dict):
            return
        reasoning = as_object(usage.get("completion_tokens_details")).get("reasoning_tokens")
        cached = as_object(usage.get("prompt_tokens_details")).get("cached_tokens")
        if cached is None:  # DeepSeek's name for it, and Moonshot's
            cached = usage.get("prompt_cache_hit_tokens", usage.get("cached_tokens"))
        self.assembly.set_usage(
            usage.get("prompt_tokens"),
            usage.get("completion_tokens"),
            usage.get("reasoning_tokens") if token_count(reasoning) is None else reasoning,
            usage.get("total_tokens"),
            cached,
        )


def _goes_on(entry: JsonObject, piece: JsonObject) -> bool:
    if entry.get("signature") or "data" in piece:
        return False
    return all(
        entry.get(key) in (None, piece.get(key)) or piece.get(key) is None
        for key in ("type", "index", "id")
    )


def _text_in(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return "".join([_text_in(item) for item in value])
    if not isinstance(value, dict):
        return ""
    keys = ("text", "thinking", "reasoning", "summary", "content", "refusal")
    return _text_in(next((value[key] for key in keys if value.get(key)), ""))
