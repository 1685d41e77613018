"""What a badly set up server does to a reply that the model has written."""

import json
from dataclasses import replace
from typing import Any

from pytest_eai.records.values import CHARS_PER_TOKEN
from pytest_eai.simulator.completion import Call, Completion, Culprit, tokens_in
from pytest_eai.simulator.deployment import Deployment
from pytest_eai.simulator.draws import Draws

_LOOP = "Wait, let me check that once more. "
_LOOP_TOKENS = 4096  # a real loop runs up to the limit, which may be a megabyte of text


def with_generation_faults(reply: Completion, deployment: Deployment, draws: Draws) -> Completion:
    if draws.happens("repetition", deployment.repetition):
        loop = (_LOOP * _LOOP_TOKENS)[: _LOOP_TOKENS * CHARS_PER_TOKEN]
        return _spoiled(reply, "repetition", content=loop, calls=(), ended="length")
    if draws.happens("empty", deployment.empty_answers):
        reasoning = reply.reasoning + reply.content
        return _spoiled(reply, "empty-answer", reasoning=reasoning, content="", calls=())
    return reply


def with_filter(reply: Completion, deployment: Deployment, draws: Draws) -> Completion:
    if draws.happens("filter", deployment.filtered):
        return _spoiled(reply, "errors", content="", calls=(), ended="content_filter")
    return reply


def with_parser_faults(reply: Completion, deployment: Deployment, draws: Draws) -> Completion:
    calls = reply.calls
    if not calls or reply.ended:
        return reply
    if draws.happens("markup", deployment.tool_markup):
        return _spoiled(reply, "tool-markup", content="\n".join(map(_markup, calls)), calls=())
    if draws.happens("dropped", deployment.dropped_calls):
        calls = calls[:1]
    if draws.happens("types", deployment.changed_types):
        calls = tuple(map(_retyped, calls))
    if draws.happens("malformed", deployment.malformed_arguments):
        calls = tuple(Call(call.name, call.arguments[:-1]) for call in calls)
    return reply if calls == reply.calls else _spoiled(reply, "tool-arguments", calls=calls)


def cut_at(reply: Completion, limit: int | None) -> Completion:
    """Reasoning comes first, so the answer is what a limit takes."""
    if limit is None or reply.completion_tokens < limit:
        return reply
    kept: list[str] = []
    left = limit
    for text in (reply.reasoning, reply.content, *(call.arguments for call in reply.calls)):
        kept.append(text[: left * CHARS_PER_TOKEN])
        left -= tokens_in(kept[-1])
    reasoning, content, *arguments = kept
    calls = tuple(
        Call(call.name, text) for call, text in zip(reply.calls, arguments, strict=True) if text
    )
    if (content, calls) == (reply.content, reply.calls):
        return replace(reply, reasoning=reasoning, ended="length")
    return _spoiled(
        reply, "output-cap", reasoning=reasoning, content=content, calls=calls, ended="length"
    )


def _spoiled(reply: Completion, fault: Culprit, **changes: Any) -> Completion:
    return replace(reply, right=False, culprit=fault if reply.right else reply.culprit, **changes)


def _markup(call: Call) -> str:
    body = f'{{"name": {json.dumps(call.name)}, "arguments": {call.arguments}}}'
    return f"<tool_call>\n{body}\n</tool_call>"


def _retyped(call: Call) -> Call:
    arguments = {name: _other_type(value) for name, value in json.loads(call.arguments).items()}
    return Call(call.name, json.dumps(arguments))


def _other_type(value: object) -> object:
    if not isinstance(value, str):
        return json.dumps(value)
    return int(value) if value.isdecimal() else value
