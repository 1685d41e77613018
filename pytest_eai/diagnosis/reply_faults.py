"""What no reply may have, whatever was asked. The scan and the audit read every reply for it."""

import json
from collections.abc import Sequence

from pytest_eai.diagnosis.stray_text import Sighting, is_looping, stray_text
from pytest_eai.kinds.schemas import violation
from pytest_eai.records.reply import Reply, ToolCall
from pytest_eai.records.values import JsonObject
from pytest_eai.wire.request import asked_output

_MOST_CHARS_PER_TOKEN = 8  # on average, in a count or in plain English
_WELL_BELOW = 0.9
_QUOTED_CHARS = 70


def reply_fault(request: JsonObject, reply: Reply, *, fills_window: bool) -> Sighting | None:
    """Finds the fault that explains the others. `fills_window`: the prompt left no more room."""
    loop = looping_text(reply)
    if not (loop or fills_window) and (cut := _cut_short(request, reply)):
        return cut
    if reply.markup and request.get("tool_choice") != "none":
        where = "" if reply.markup in reply.content else " into the reasoning"
        if any(reply.markup in call.name for call in reply.tool_calls):
            where = " into a call's name"
        what = f"the model's raw markup leaked{where}: {reply.markup}"
        if not request.get("tools"):
            return Sighting("token-leak", "markup", what)
        return Sighting("tool-markup", "leaked", what)
    return stray_text(reply, request) or (loop_in(loop) if loop else None)


def looping_text(reply: Reply) -> str | None:
    """Gives the part of a reply that loops. Reasoning counts only if it never got out."""
    texts = [reply.reasoning, reply.content, *(call.arguments for call in reply.tool_calls)]
    return next(filter(is_looping, texts[0 if reply.cut else 1 :]), None)


def loop_in(text: str) -> Sighting:
    return Sighting("repetition", "loop", f"the reply loops: {quoted(text[-60:])}")


def counted_output(reply: Reply) -> int | None:
    """Gives the server's count of output tokens, unless it is too small for the text that came."""
    tokens = reply.usage.completion_tokens
    chars = len(reply.reasoning + reply.content)
    return tokens if tokens and tokens * _MOST_CHARS_PER_TOKEN >= chars else None


def _cut_short(request: JsonObject, reply: Reply) -> Sighting | None:
    if not (reply.cut and (limit := asked_output(request))):
        return None
    # A token has at least a character, so that bound holds with no usage.
    tokens = counted_output(reply)
    written = tokens or len(
        reply.reasoning + reply.content + "".join(c.arguments for c in reply.tool_calls)
    )
    if not (written < _WELL_BELOW * limit and (tokens or reply.content)):
        return None
    unit = "tokens" if tokens else "characters"
    what = f"output stops at {written:,} {unit}, with {limit:,} tokens asked for"
    return Sighting("output-cap", "cap", what)


def no_answer(reply: Reply) -> Sighting | None:
    if reply.content.strip() or reply.tool_calls or reply.cut:
        return None
    return Sighting("empty-answer", "empty", "the reply ends normally with no answer")


def reasoning_in_answer(reply: Reply) -> Sighting | None:
    """Finds reasoning inside the answer, where some models' own APIs leave it too."""
    if not reply.inline_reasoning or reply.reasoning_field:
        return None
    what = f"reasoning arrives inside the answer: {quoted(reply.reasoning.strip())}"
    return Sighting("token-leak", "inline-reasoning", what)


def call_as_text(reply: Reply) -> Sighting | None:
    if reply.tool_calls or not ('"arguments"' in reply.content or '"parameters"' in reply.content):
        return None
    what = f"a call comes as text: {quoted(reply.content)}"
    return Sighting("tool-markup", "call-as-text", what)


def unparsed_call(calls: Sequence[ToolCall]) -> Sighting | None:
    for call in calls:
        if call.arguments.strip() and call.parsed_arguments() is None:
            what = f"arguments are not JSON: {quoted(call.arguments[-60:])}"
            return Sighting("tool-arguments", "not-json", what)
    return None


def broken_format(reply: Reply, schema: JsonObject | None) -> Sighting | None:
    """Checks a whole answer that was asked for as JSON, and perhaps by a schema."""
    try:
        value = json.loads(reply.content)
    except (ValueError, RecursionError):
        what = f"the answer is not JSON: {quoted(reply.content)}"
        return Sighting("structured-output", "not-json", what)
    if problem := schema and violation(value, schema):
        what = f"the answer breaks its schema: {problem.message}"
        return Sighting("structured-output", "off-schema", what)
    return None


def quoted(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    closing = text[-1] if isinstance(value, str | list | dict) else ""
    return text if len(text) <= _QUOTED_CHARS else f"{text[: _QUOTED_CHARS - 4]}...{closing}"
