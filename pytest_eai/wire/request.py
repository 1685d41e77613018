"""Builds a request's body from a conversation and an endpoint's settings."""

import json
import re
from collections.abc import Sequence
from functools import cached_property

from pytest_eai.records.endpoint import Endpoint
from pytest_eai.records.images import image_urls, prompt_chars
from pytest_eai.records.reply import ToolCall, reasoning_value
from pytest_eai.records.settings import Settings, other_sampling
from pytest_eai.records.values import JsonObject, digest

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "reasoning_details")
OUTPUT_FIELDS = ("max_tokens", "max_completion_tokens")
TASK_FIELDS = ("response_format", "tool_choice", "stop")  # part of what is asked, not settings
NULL = "<null>"  # as an override, it sends JSON's null, where None removes the field

_NAME_CHARS = 64
_NOT_IN_A_NAME = re.compile("[^a-zA-Z0-9_-]")


def asked_output(body: JsonObject) -> int | None:
    return next((body[key] for key in OUTPUT_FIELDS if isinstance(body.get(key), int)), None)


def merged(base: JsonObject, more: JsonObject) -> JsonObject:
    """`more` over `base`, object by object. None removes a field."""
    result = dict(base)
    for key, value in more.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict) and isinstance(result.get(key), dict):
            result[key] = merged(result[key], value)
        else:
            result[key] = value
    return result


class ToolNames:
    """One mapping, both ways, between a task's tool names and those that every server takes."""

    def __init__(self, tools: Sequence[JsonObject]) -> None:
        names: list[str] = [tool["function"]["name"] for tool in tools]
        self._sent = {name: name for name in names if name == _plain(name)}
        taken = set(self._sent)
        for name in names:
            if name not in self._sent:
                sent = _plain(name)
                if sent in taken:
                    sent = f"{sent[: _NAME_CHARS - 9]}_{digest(name)[:8]}"
                self._sent[name] = sent
                taken.add(sent)
        self._own = {sent: name for name, sent in self._sent.items()}

    def sent(self, name: str) -> str:
        return self._sent.get(name) or _plain(name)

    def own(self, sent: str) -> str:
        return self._own.get(sent, sent)


def _plain(name: str) -> str:
    return _NOT_IN_A_NAME.sub("_", name)[:_NAME_CHARS] or "_"


class Prompt:
    """What one request asks, whatever settings it is sent with."""

    def __init__(
        self,
        endpoint: Endpoint,
        messages: Sequence[JsonObject],
        tools: Sequence[JsonObject] = (),
        overrides: JsonObject | None = None,
    ) -> None:
        self._endpoint = endpoint
        self.tools = tools
        self.overrides = overrides or {}
        self.names = ToolNames(tools)
        self._messages = [self._renamed(message) for message in messages]

    @property
    def replays_broken_arguments(self) -> bool:
        return any(
            ToolCall("", "", call["function"]["arguments"]).parsed_arguments() is None
            for message in self._messages
            for call in message.get("tool_calls") or ()
        )

    @property
    def has_images(self) -> bool:
        return bool(list(image_urls(self._messages)))

    def body(self, settings: Settings, output: int | None = None) -> JsonObject:
        """`output` replaces the output limit for this request alone."""
        body: JsonObject = {"model": self._endpoint.model, "messages": self._replayed(settings)}
        if self.tools:
            body["tools"] = [self._tool(tool, strict=settings.strict) for tool in self.tools]
        most = settings.max_output_tokens
        chosen = {
            "tool_choice": "auto" if self.tools and settings.tool_choice else None,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            **other_sampling(settings),
            "reasoning_effort": settings.reasoning_effort,
            settings.output_field: most and min(most, output or self._room(settings, most)),
            "stream": settings.stream,
        }
        overrides = self._overrides(settings)
        for layer in (chosen, self._switch(settings), self._endpoint.extra_body, overrides):
            body = merged(body, layer)
        if body.get("stream") and settings.stream_options:
            given = {**self._endpoint.extra_body, **overrides}
            if "stream_options" not in given:
                body["stream_options"] = {"include_usage": True}
        return {name: None if value == NULL else value for name, value in body.items()}

    def _overrides(self, settings: Settings) -> JsonObject:
        overrides = dict(self.overrides)
        if isinstance(choice := overrides.get("tool_choice"), dict) and "function" in choice:
            name = self.names.sent(choice["function"]["name"])
            overrides["tool_choice"] = merged(choice, {"function": {"name": name}})
        if "max_tokens" in overrides:
            limit = overrides.pop("max_tokens")
            overrides |= dict.fromkeys(OUTPUT_FIELDS) | {settings.output_field: limit}
        return overrides

    def _switch(self, settings: Settings) -> JsonObject:
        """A switch may carry the effort too, and then follows an override of it."""
        if "reasoning_effort" not in self.overrides:
            return settings.reasoning_switch
        effort = {"reasoning_effort": self.overrides["reasoning_effort"]}
        return {
            key: merged(value, effort)
            if isinstance(value, dict) and effort.keys() & value
            else value
            for key, value in settings.reasoning_switch.items()
        }

    def _room(self, settings: Settings, most: int) -> int:
        """The most output that may fit beside this prompt. Only the server can count its tokens."""
        window = settings.context_window
        if window is None:
            return most
        # A generous guess saves a refusal, and for a short prompt it costs next to nothing.
        # For a long one it could cut the reply, so guess low and let the refusal tell.
        generous = self._chars // 3 + 128
        reserved = generous if generous <= window // 10 else self._chars // 8
        return max(window - reserved, window // 8, 1)

    @cached_property
    def _chars(self) -> int:
        return prompt_chars([self._messages, self.tools])

    def _tool(self, tool: JsonObject, *, strict: bool) -> JsonObject:
        changes = {"name": self.names.sent(tool["function"]["name"]), "strict": strict or None}
        return {**tool, "function": merged(tool["function"], changes)}

    def _renamed(self, message: JsonObject) -> JsonObject:
        if message.get("role") == "tool" and message.get("name"):
            return {**message, "name": self.names.sent(message["name"])}
        if not message.get("tool_calls"):
            return message
        return {**message, "tool_calls": [self._call(call) for call in message["tool_calls"]]}

    def _call(self, call: JsonObject) -> JsonObject:
        function = call["function"]
        arguments = function.get("arguments") or "{}"
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        name = self.names.sent(function["name"])
        return {**call, "function": {**function, "name": name, "arguments": arguments}}

    def _replayed(self, settings: Settings) -> list[JsonObject]:
        """The messages, with each earlier reply's reasoning where this endpoint wants it."""
        messages = self._messages
        field: str | None = settings.replay_field
        if field == "same":
            came_in = (key for message in messages for key in REASONING_FIELDS if key in message)
            field = next(came_in, settings.reasoning_field)
        elif field == "none":
            field = None
        first = 0
        if settings.replay_scope == "turn":
            asked = (n for n, message in enumerate(messages) if message.get("role") == "user")
            first = max(asked, default=0)
        # A server that had to be given the field by name may insist on it in every turn.
        insists, filler = settings.replay_field != "same", settings.reasoning_filler
        replayed = [
            _with_reasoning(
                message,
                field,
                keep=position >= first,
                pad=filler if insists or (self.tools and (filler or position >= first)) else None,
                as_it_came=not insists,
            )
            if message.get("role") == "assistant"
            else message
            for position, message in enumerate(messages)
        ]
        return [_in_clear(m, field) for m in replayed] if settings.reasoning_in_clear else replayed


def _in_clear(message: JsonObject, field: str | None) -> JsonObject:
    """Reasoning that a task brings as text, in the item that this server would have made of it."""
    if not (text := message.get(field or "")) or "reasoning_details" in message:
        return message
    summary = [{"type": "summary_text", "text": text}]
    item = {"type": "reasoning", "summary": summary, "encrypted_content": text}
    return message | {"reasoning_details": [item]}


def _with_reasoning(
    message: JsonObject, field: str | None, *, keep: bool, pad: str | None, as_it_came: bool
) -> JsonObject:
    """`pad` stands in for reasoning that the message lacks. None leaves the field out."""
    if keep and as_it_came and message.get("reasoning_details"):
        return message
    result = {key: value for key, value in message.items() if key not in REASONING_FIELDS}
    value = next((message[key] for key in REASONING_FIELDS if keep and message.get(key)), pad)
    if field is None or value is None:
        return result
    if isinstance(value, list) and field != "reasoning_details":
        value = "".join(detail.get("text") or "" for detail in value)
    result[field] = reasoning_value(field, value) if isinstance(value, str) else value
    return result
