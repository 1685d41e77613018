"""Builds one reply from the pieces that an API's decoder finds."""

import json
from functools import cached_property
from typing import Any

from pytest_eai.records.reply import Quirk, Reply, Usage
from pytest_eai.records.values import JsonObject
from pytest_eai.wire import limits
from pytest_eai.wire.errors.classify import classify
from pytest_eai.wire.errors.request_error import RequestError, malformed
from pytest_eai.wire.reply.blocks import ReasoningBlocks
from pytest_eai.wire.reply.calls import CallAssembler
from pytest_eai.wire.reply.text import leaked_marker, split_reasoning, well_formed
from pytest_eai.wire.request import REASONING_FIELDS, asked_output

_NORMAL = {
    *("stop", "eos", "eos_token", "end", "end_turn", "stop_sequence", "complete", "completed"),
    *("tool_calls", "tool_call", "tool_use", "function_call"),
}
_CUT = {"length", "max_tokens", "max_output_tokens", "model_length", "incomplete"}
_BROKEN = {
    *("error", "abort", "aborted", "network_error", "insufficient_system_resource"),
    *("cancelled", "queued", "in_progress"),
}
_FILTERED = {"content_filter", "sensitive", "refusal"}
_OVERFLOWED = {"model_context_window_exceeded"}
_KNOWN = _NORMAL | _CUT | _BROKEN | _FILTERED | _OVERFLOWED | {"repetition"}

_LABELS = ("id", "model", "provider", "system_fingerprint")


class Assembly:
    """Its methods take values as a server sent them, and raise RequestError for a wrong type."""

    def __init__(self, request: JsonObject) -> None:
        self._request = request
        self.has_several_choices = request.get("n") not in (None, 1)  # only the first is read
        self.kept = 0  # characters
        self.began = False  # there is a reply, if only an empty one
        self.finish_reason: str | None = None
        self.reasoning_blocks = ReasoningBlocks()
        self._content: list[str] = []
        self._commentary: list[str] = []
        self._reasoning: dict[str | None, list[str]] = {}
        self._calls = CallAssembler()
        self._logprobs: list[JsonObject] = []
        self._logprob_chars = 0
        self._usage = Usage()
        self._labels: JsonObject = {}
        self._kept_at_finish: int | None = None
        self.quirks: set[Quirk] = set()  # those that a decoder finds

    def add_text(self, text: object) -> None:
        if not isinstance(text, str):
            raise malformed("its content is not text", json.dumps(text))
        self._content.append(text)
        self.kept += len(text)

    @property
    def text_mark(self) -> int:
        """Marks where the next text will stand, for `end_message`."""
        return len(self._content)

    def end_message(self, mark: int, *, is_commentary: bool) -> str:
        """Gives the text since a mark. Commentary is the reply's text only if no answer comes."""
        text = "".join(self._content[mark:])
        if is_commentary:
            self._commentary.append(text)
            del self._content[mark:]
        return text

    def add_reasoning(self, field: str | None, text: object) -> None:
        """`field` is the chat message's that it belongs in. None: it came among the content."""
        if not isinstance(text, str):
            raise malformed("its reasoning is not text", json.dumps(text))
        self._reasoning.setdefault(field, []).append(text)
        self.kept += len(text)

    def add_call(self, delta: object, *, whole: bool = False) -> None:
        """A call, or a piece of one, as chat has it."""
        self.kept += self._calls.add(delta, whole=whole)

    def add_logprobs(self, entries: object) -> None:
        if entries and isinstance(entries, list) and self._request.get("logprobs"):
            self._logprobs += [entry for entry in entries if isinstance(entry, dict)]
            chars = len(json.dumps(entries))
            self.kept += chars
            self._logprob_chars += chars

    def add_labels(self, envelope: JsonObject) -> None:
        self._labels = {key: self._labels.get(key) or envelope.get(key) for key in _LABELS}

    def set_usage(
        self, prompt: Any, output: Any, reasoning: Any, total: Any = None, cached: Any = None
    ) -> None:
        prompt, output, reasoning = map(token_count, (prompt, output, reasoning))
        # Some servers count reasoning beside the completion, not in it. Their total shows that.
        beside = (output or 0) + (reasoning or 0)
        if prompt and reasoning and total == prompt + beside:
            output = beside
        self._usage = Usage(prompt, output, reasoning, token_count(cached))

    def finish(self, reason: object) -> None:
        if self._kept_at_finish is None:
            self._kept_at_finish = self.kept
        if _gravity(str(reason)) >= _gravity(self.finish_reason or "stop"):
            self.finish_reason = _label(str(reason))

    def error(self, document: object) -> RequestError:
        """For an error that came inside a 200."""
        return classify(None, document, self._request)

    def raise_unless_cut(self, document: object, finish: object = None) -> None:
        """Raises an error that came inside a 200, unless it only says again that the reply met its
        limit, as OpenRouter's does. `finish` is a finish reason that came with it."""
        error = self.error(document)
        if not (error.is_refusal and str(finish or self.finish_reason).lower() in _CUT):
            raise error

    def refuse_overrun(self, events: int) -> None:
        """Raises RequestError if the text that `events` brought is surely far past its limit."""
        if not (asked := asked_output(self._request)):
            return
        apart = [(sum(map(len, each)), len(each)) for each in self._reasoning.values()]
        reasoning, its_events = max(apart, default=(0, 0))  # it may come in two fields at once
        text = "".join(self._content)
        inline = len(split_reasoning(text, self._in_prompt, came_apart=bool(reasoning))[0])
        answer = self.kept - self._logprob_chars - sum(chars for chars, _ in apart) - inline
        if _is_past(asked, limits.ANSWER_OVERRUN_TOKENS, answer, events - its_events) or _is_past(
            asked + limits.REASONING_OVERRUN_TOKENS, 0, answer + inline + reasoning, events
        ):
            raise RequestError(
                "oversized",
                f"the reply ran far past the {asked:,} output tokens that were asked for, and was "
                "cut: the output limit is ignored. Check that any gateway passes it on",
            )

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
        sent = well_formed("".join(self._content) or "".join(self._commentary))
        inline, content = split_reasoning(sent, self._in_prompt, came_apart=bool(reasoning))
        reasoning = reasoning or inline
        calls = self._calls.calls(turn=len(self._request.get("messages") or ()))
        usage = self._usage
        finish = (self.finish_reason or "stop").lower()
        limit = asked_output(self._request)
        cut = finish in _CUT or (limit is not None and usage.completion_tokens == limit)
        # Reasoning may draft a call, or speak of its tags. It is a leak only if the call was then
        # left there: the model ended with no answer, or the call is the last thing that it thought.
        thought = (reasoning + inline).rstrip()
        is_left = not (calls or cut) and (not content.strip() or thought.endswith((">", "}")))
        texts = [content, *(call.name for call in calls), thought if is_left else ""]
        seen: dict[Quirk, bool] = {
            "early-finish": self._kept_at_finish not in (None, self.kept),
            "bare-tag": content != sent and not inline.strip(),
        }
        return Reply(
            content=content,
            reasoning=reasoning,
            reasoning_field=field,
            reasoning_blocks=self.reasoning_blocks.blocks(),
            inline_reasoning=bool(inline.strip()),
            tool_calls=calls,
            calls_share_index=self._calls.share_an_index,
            quirks=tuple(sorted([*self._calls.quirks, *self.quirks, *filter(seen.get, seen)])),
            finish_reason=self.finish_reason,
            usage=usage,
            cut=cut,
            unknown_finish=finish not in _KNOWN,
            markup=leaked_marker(texts, self._in_prompt),
            streamed=streamed,
            model=_label(self._labels.get("model")),
            provider=_label(self._labels.get("provider")),
            id=_label(self._labels.get("id")),
            fingerprint=_label(self._labels.get("system_fingerprint")),
            logprobs=tuple(self._logprobs) or None,
        )

    def _one_reasoning(self) -> tuple[str | None, str]:
        """Servers often send it in two fields at once. The fullest counts."""
        fields = (*REASONING_FIELDS, None)
        texts = {field: "".join(self._reasoning.get(field, ())) for field in fields}
        field = max(fields, key=lambda field: len(texts[field]))
        return (field, well_formed(texts[field])) if texts[field] else (None, "")

    def _in_prompt(self, text: str) -> bool:
        return json.dumps(text, ensure_ascii=False)[1:-1] in self._prompt

    @cached_property
    def _prompt(self) -> str:
        """The prompt as JSON. Its own JSON may spell a tag's bracket as an escape."""
        prompt = [self._request.get("messages"), self._request.get("tools")]
        return json.dumps(prompt, ensure_ascii=False).replace("\\\\u003c", "<")


def _is_past(limit: int, spare: int, chars: int, events: int) -> bool:
    """Tells whether so much text surely has more tokens than `limit`, by far more than `spare`."""
    most = limit + spare
    is_many = events > most * limits.EVENTS_A_TOKEN or chars > limit * limits.LONGEST_TOKEN
    return is_many and chars > most * limits.CHARS_A_TOKEN


def is_error(error: object) -> bool:
    """Some servers write out an unset error, with every field empty."""
    return any(error.values()) if isinstance(error, dict) else bool(error)


def _gravity(finish: str) -> int:
    """Of several finish reasons the gravest counts: a later `stop` does not undo a cut."""
    word = finish.lower()
    if word in _BROKEN:
        return 3
    return 0 if word in _NORMAL else 2 if word in _KNOWN else 1


def _label(value: object) -> str | None:
    return well_formed(value[: limits.LABEL_CHARS]) if value and isinstance(value, str) else None


def token_count(value: Any) -> int | None:
    return int(value) if type(value) in (int, float) and 0 <= value < 2**40 else None
