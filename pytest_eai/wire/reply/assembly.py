"""Builds one reply from a stream's chunks, or from a whole completion."""

import json
from typing import Any

from pytest_eai.records.reply import Reply, Usage
from pytest_eai.records.values import JsonObject
from pytest_eai.wire import limits
from pytest_eai.wire.errors.classify import classify
from pytest_eai.wire.errors.request_error import RequestError, malformed, oversized
from pytest_eai.wire.reply.calls import CallAssembler
from pytest_eai.wire.reply.text import leaked_marker, split_reasoning, well_formed
from pytest_eai.wire.request import REASONING_FIELDS, asked_output

_NORMAL = {
    *("stop", "eos", "eos_token", "end", "end_turn", "stop_sequence", "complete", "completed"),
    *("tool_calls", "tool_call", "tool_use", "function_call"),
}
_CUT = {"length", "max_tokens", "max_output_tokens", "model_length"}
_BROKEN = {"error", "abort", "aborted", "network_error", "insufficient_system_resource"}
_FILTERED = {"content_filter", "sensitive"}
_OVERFLOWED = {"model_context_window_exceeded"}
_KNOWN = _NORMAL | _CUT | _BROKEN | _FILTERED | _OVERFLOWED | {"repetition"}
_NO_END = {"null", "none"}  # a null that a gateway turned into text

_LABELS = ("id", "model", "provider", "system_fingerprint")
_PARTS = ""  # stands for the field of reasoning that came among the content's parts


class Assembly:
    def __init__(self, request: JsonObject) -> None:
        self._request = request
        self.kept = 0  # characters
        self.tokens = 0  # deltas that brought something new
        self.has_choice = False
        self.finish_reason: str | None = None
        self._content: list[str] = []
        self._reasoning: dict[str, list[str]] = {}
        self._calls = CallAssembler()
        self._logprobs: list[JsonObject] = []
        self._usage: JsonObject = {}
        self._labels: JsonObject = {}

    def add(self, chunk: object, *, whole: bool = False) -> None:
        if not isinstance(chunk, dict):
            raise malformed("it is no JSON object", json.dumps(chunk))
        if _is_error(chunk.get("error")) or chunk.get("object") == "error":
            raise classify(None, chunk, self._request)
        if isinstance(extension := chunk.get("x_groq"), dict):
            self.add({key: extension.get(key) for key in ("error", "usage")})
        if (usage := chunk.get("usage")) and isinstance(usage, dict):
            self._usage = usage
        if not self.tokens or usage:  # with the first chunks, or with the last
            self._add_labels(chunk)
        choices = chunk.get("choices")
        if not choices:
            if whole:
                raise classify(None, chunk, self._request)
            return
        if not isinstance(choices, list) or not isinstance(choices[0], dict):
            raise malformed("its choices are no list of objects", json.dumps(choices))
        before = self.kept
        self._add_choice(choices[0], whole)
        if self.finish_reason:
            self._add_labels(chunk)
        if self.kept > before:
            self.tokens += 1
            if self.kept > limits.KEPT_CHARS:
                raise oversized(f"{limits.KEPT_CHARS // limits.MIB} MiB of text")

    def _add_labels(self, chunk: JsonObject) -> None:
        self._labels = {key: self._labels.get(key) or chunk.get(key) for key in _LABELS}

    def _add_choice(self, choice: JsonObject, whole: bool) -> None:
        if _is_error(choice.get("error")):
            raise classify(None, choice["error"], self._request)
        self.has_choice = True
        delta = None if whole else choice.get("delta")
        if not delta and not self.kept:
            delta, whole = choice.get("message"), whole or bool(choice.get("message"))
        if isinstance(delta, dict):
            self._add_delta(delta, whole)
        elif delta or whole:
            raise malformed("its choice has no message", json.dumps(choice))
        if (logprobs := choice.get("logprobs")) and self._request.get("logprobs"):
            self._add_logprobs(logprobs)
        if (finish := choice.get("finish_reason")) and str(finish).lower() not in _NO_END:
            if _gravity(str(finish)) >= _gravity(self.finish_reason or "stop"):
                self.finish_reason = _label(str(finish))
            if isinstance(choice.get("usage"), dict):
                self._usage = choice["usage"]

    def _add_delta(self, delta: JsonObject, whole: bool) -> None:
        for key, value in delta.items():
            if not value:
                continue
            if key == "content":
                self._add_content(value)
            elif key in REASONING_FIELDS:
                self._add_reasoning(key, value)
            elif key == "tool_calls":
                for call in value if isinstance(value, list) else [value]:
                    self.kept += self._calls.add(call, whole=whole)
            elif key == "function_call" and not delta.get("tool_calls"):
                self.kept += self._calls.add({"function": value}, whole=whole)

    def _add_content(self, content: object) -> None:
        if isinstance(content, str):
            self._content.append(content)
            self.kept += len(content)
            return
        if not isinstance(content, list):
            raise malformed("its content is no text", json.dumps(content))
        for part in content:
            kind = part.get("type") if isinstance(part, dict) else "text"
            if kind in ("thinking", "reasoning"):
                self._add_reasoning(_PARTS, part)
            elif kind in ("text", "output_text", None) and (text := _text_in(part)):
                self._add_content(text)

    def _add_reasoning(self, field: str, value: object) -> None:
        if text := _text_in(value):
            self._reasoning.setdefault(field, []).append(text)
            self.kept += len(text)

    def _add_logprobs(self, logprobs: object) -> None:
        entries = logprobs.get("content") if isinstance(logprobs, dict) else None
        if entries and isinstance(entries, list):
            self._logprobs += [entry for entry in entries if isinstance(entry, dict)]
            self.kept += len(json.dumps(entries))

    def trouble(self) -> RequestError | None:
        """What its finish reason says went wrong."""
        words = f"finish reason {self.finish_reason}"
        finish = (self.finish_reason or "").lower()
        if finish in _BROKEN:
            return RequestError("server-error", "the server broke off its reply", words, retry=True)
        if finish in _FILTERED:
            return RequestError("filtered", "a content filter ended the reply", words)
        if finish in _OVERFLOWED:
            return RequestError("context-limit", "the context window was too small", words)
        return None

    def reply(self, *, streamed: bool) -> Reply:
        field, reasoning = self._one_reasoning()
        inline, content = split_reasoning(
            well_formed("".join(self._content)), came_apart=bool(reasoning)
        )
        reasoning = reasoning or inline
        calls = self._calls.calls(turn=len(self._request.get("messages") or ()))
        # Reasoning may draft a call. It is a leak only if the call was then left there.
        texts = [content, *(call.name for call in calls), "" if calls else reasoning + inline]
        usage = _read_usage(self._usage)
        finish = (self.finish_reason or "stop").lower()
        limit = asked_output(self._request)
        return Reply(
            content=content,
            reasoning=reasoning,
            reasoning_field=field or None,
            tool_calls=calls,
            finish_reason=self.finish_reason,
            usage=usage,
            cut=finish in _CUT or (limit is not None and usage.completion_tokens == limit),
            unknown_finish=finish not in _KNOWN,
            markup=leaked_marker(texts, self._in_prompt),
            streamed=streamed,
            model=_label(self._labels.get("model")),
            provider=_label(self._labels.get("provider")),
            id=_label(self._labels.get("id")),
            fingerprint=_label(self._labels.get("system_fingerprint")),
            logprobs=tuple(self._logprobs) or None,
        )

    def _one_reasoning(self) -> tuple[str, str]:
        """Servers often send it in two fields at once. The fullest counts."""
        fields = (*REASONING_FIELDS, _PARTS)
        texts = {field: "".join(self._reasoning.get(field, ())) for field in fields}
        field = max(fields, key=lambda field: len(texts[field]))
        return (field, well_formed(texts[field])) if texts[field] else (_PARTS, "")

    def _in_prompt(self, marker: str) -> bool:
        prompt = [self._request.get("messages"), self._request.get("tools")]
        return marker in json.dumps(prompt, ensure_ascii=False)


def _is_error(error: object) -> bool:
    """Some servers write out an unset error, with every field empty."""
    return any(error.values()) if isinstance(error, dict) else bool(error)


def _gravity(finish: str) -> int:
    """Of several finish reasons the gravest counts: a later `stop` does not undo a cut."""
    word = finish.lower()
    if word in _BROKEN:
        return 3
    return 0 if word in _NORMAL else 2 if word in _KNOWN else 1


def _text_in(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return "".join([_text_in(item) for item in value])
    if not isinstance(value, dict):
        return ""
    keys = ("text", "thinking", "reasoning", "summary", "content")
    return _text_in(next((value[key] for key in keys if value.get(key)), ""))


def _label(value: object) -> str | None:
    return well_formed(value[: limits.LABEL_CHARS]) if value and isinstance(value, str) else None


def _read_usage(usage: JsonObject) -> Usage:
    details = usage.get("completion_tokens_details")
    reasoning = _count(details.get("reasoning_tokens")) if isinstance(details, dict) else None
    if reasoning is None:
        reasoning = _count(usage.get("reasoning_tokens"))
    prompt, output = _count(usage.get("prompt_tokens")), _count(usage.get("completion_tokens"))
    # Some servers count reasoning beside the completion, not in it. Their total shows that.
    beside = (output or 0) + (reasoning or 0)
    if prompt and reasoning and usage.get("total_tokens") == prompt + beside:
        output = beside
    return Usage(prompt, output, reasoning)


def _count(value: Any) -> int | None:
    return int(value) if type(value) in (int, float) and 0 <= value < 2**40 else None
