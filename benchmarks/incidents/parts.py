"""The triggers and small faults that incidents are made of."""

import random
import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NoReturn

from benchmarks.incidents.exchange import Call, Exchange, Fault, Trigger, dumped, parsed, schemas_in
from pytest_eai.records.values import CHARS_PER_TOKEN, JsonObject, texts_in
from pytest_eai.simulator.completion import Refusal

INSTRUCTIONS = ("system", "developer")
REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "reasoning_details")
HAN = ("极", "的", "数据", "我们", "一个", "结果")
STRING_MARK = '<|"|>'
PER_ROW_SETTINGS = ("top_p", "top_k", "presence_penalty", "frequency_penalty")
RUNAWAY_CHARS = 8000

_FRAGMENTS = "the of ing and 1 , ( ation to re . ers was _ in ly ) de 0 \n it un = that"


# Helpers that read a request or a call.


def types_of(schema: JsonObject) -> set[str]:
    """The types of the branches of an `anyOf` or `oneOf` count too."""
    found: set[str] = set()
    for branch in (schema, *schema.get("anyOf", ()), *schema.get("oneOf", ())):
        if isinstance(branch, dict):
            kind = branch.get("type", [])
            found.update([kind] if isinstance(kind, str) else kind)
    return found


def values_of(arguments: str) -> JsonObject:
    """What is not a JSON object has no values."""
    values = parsed(arguments)
    return values if isinstance(values, dict) else {}


def strings_of(call: Call) -> list[str]:
    return [text for _, text in texts_in(values_of(call.arguments))]


def keys_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from keys_in(item)


def stop_strings(x: Exchange) -> list[str]:
    given = x.body.get("stop") or ()
    return [stop for stop in ([given] if isinstance(given, str) else given) if stop]


# Triggers.


def both(*triggers: Trigger) -> Trigger:
    return lambda x: all(trigger(x) for trigger in triggers)


def unless(trigger: Trigger) -> Trigger:
    return lambda x: not trigger(x)


def rate(share: float) -> Trigger:
    return lambda x: x.chance.random() < share


def longer_than(tokens: int) -> Trigger:
    return lambda x: x.length > tokens


def in_flight(requests: int) -> Trigger:
    return lambda x: len(x.neighbours) + 1 >= requests


def streamed(x: Exchange) -> bool:
    return bool(x.body.get("stream"))


def has_tools(x: Exchange) -> bool:
    return bool(x.functions)


def has_schema(x: Exchange) -> bool:
    return (x.body.get("response_format") or {}).get("type", "text") != "text"


def has_parts(x: Exchange) -> bool:
    return any(isinstance(message.get("content"), list) for message in x.messages)


def thinking(x: Exchange) -> bool:
    switches = x.body.get("chat_template_kwargs") or {}
    off = switches.get("thinking") is False or switches.get("enable_thinking") is False
    return not off and x.body.get("reasoning_effort") != "none"


def sampled(x: Exchange) -> bool:
    return x.body.get("temperature", 1) > 0


def after_result(x: Exchange) -> bool:
    return x.messages[-1]["role"] == "tool"


def named_choice(x: Exchange) -> bool:
    return isinstance(x.body.get("tool_choice"), dict)


def forced(x: Exchange) -> bool:
    return named_choice(x) or x.body.get("tool_choice") == "required"


def reasoned(x: Exchange) -> bool:
    return bool(x.reply.reasoning)


def answered(x: Exchange) -> bool:
    """The model ended its turn by itself, with text and no call."""
    return bool(x.reply.content) and not x.reply.calls and x.reply.ended != "length"


def calls(x: Exchange) -> bool:
    return bool(x.reply.calls)


def several_calls(x: Exchange) -> bool:
    return len(x.reply.calls) > 1


def any_call(test: Callable[[Call], object]) -> Trigger:
    return lambda x: any(map(test, x.reply.calls))


def past_parallel_calls(x: Exchange) -> bool:
    return any(len(turn.get("tool_calls") or ()) > 1 for turn in x.messages)


def calls_forbidden(x: Exchange) -> bool:
    return has_tools(x) and x.body.get("tool_choice") == "none"


def offers(test: Callable[[JsonObject, int], object]) -> Trigger:
    """`test` gets each schema in the tools, and its depth."""
    return lambda x: any(
        test(*found) for each in x.functions for found in schemas_in(each.get("parameters"))
    )


def follows(first: str, second: str) -> Trigger:
    return lambda x: (first, second) in pairwise(message["role"] for message in x.messages)


# Faults in the request.


def drops(*fields: str) -> Fault:
    return lambda x: [x.body.pop(name, None) for name in fields]


def sets(**fields: object) -> Fault:
    return lambda x: x.body.update(fields)


def refuses(message: str, status: int = 400) -> Fault:
    def fault(_: Exchange) -> NoReturn:
        raise Refusal(status, message)

    return fault


def loses(choose: Callable[[Exchange], list[JsonObject]]) -> Fault:
    def fault(x: Exchange) -> None:
        lost = set(map(id, choose(x)))
        x.body["messages"] = [m for m in x.messages if id(m) not in lost] or x.messages

    return fault


def late_instructions(x: Exchange) -> list[JsonObject]:
    roles = [message["role"] for message in x.messages]
    opened = next((n for n, role in enumerate(roles) if role not in INSTRUCTIONS), len(roles))
    return [message for message in x.messages[opened:] if message["role"] in INSTRUCTIONS]


def instructs(text: str) -> Fault:
    return lambda x: x.messages.insert(0, {"role": "system", "content": text})


def forgets(*fields: str) -> Fault:
    return lambda x: [message.pop(name, None) for message in x.messages for name in fields]


def rewrites_prompt(change: Callable[[str], str], *roles: str) -> Fault:
    def fault(x: Exchange) -> None:
        for message in x.of_role(*roles) if roles else x.messages:
            content = message.get("content")
            if isinstance(content, str):
                message["content"] = change(content)
            elif content:
                message["content"] = [{**part, "text": change(part["text"])} for part in content]

    return fault


def rewrites_past_arguments(change: Callable[[str], str]) -> Fault:
    def fault(x: Exchange) -> None:
        for call in x.past_calls:
            call["function"]["arguments"] = change(call["function"]["arguments"])

    return fault


def strips_schemas(*keys: str, where: Callable[[JsonObject, int], object] | None = None) -> Fault:
    def fault(x: Exchange) -> None:
        for function in x.functions:
            for schema, depth in schemas_in(function.get("parameters")):
                if where is None or where(schema, depth):
                    for key in keys:
                        schema.pop(key, None)

    return fault


def caps_output(tokens: int) -> Fault:
    def fault(x: Exchange) -> None:
        limit = min(x.output_limit or tokens, tokens)
        x.body.pop("max_completion_tokens", None)
        x.body["max_tokens"] = limit

    return fault


# Faults in the reply.


def rewrites_values(change: Callable[[Any, JsonObject], Any]) -> Fault:
    """`change` gets each argument, and its schema."""

    def fault(x: Exchange) -> None:
        for call in x.reply.calls:
            if isinstance(values := parsed(call.arguments), dict):
                changed = {k: change(v, x.parameter(call, k)) for k, v in values.items()}
                if dumped(changed) != dumped(values):
                    call.arguments = dumped(changed)

    return fault


def rewrites_strings(change: Callable[[str], Any]) -> Fault:
    return rewrites_values(lambda value, _: change(value) if isinstance(value, str) else value)


def rewrites_arguments(change: Callable[[str], str], which: slice = slice(None)) -> Fault:
    """`change` gets the JSON text as a model writes it, with no `\\u` escapes."""

    def fault(x: Exchange) -> None:
        for call in x.reply.calls[which]:
            values = parsed(call.arguments)
            text = call.arguments if values is None else dumped(values)
            if (changed := change(text)) != text:
                call.arguments = changed

    return fault


def rewrites_content(change: Callable[[str], str]) -> Fault:
    def fault(x: Exchange) -> None:
        x.reply.content = x.reply.content and change(x.reply.content)

    return fault


def rewrites_output(change: Callable[[str], str]) -> Fault:
    """Everything that the model wrote: a detokenizer comes before any parser."""

    def fault(x: Exchange) -> None:
        x.reply.reasoning = change(x.reply.reasoning)
        rewrites_content(change)(x)
        rewrites_strings(change)(x)

    return fault


def keeps_calls(which: slice) -> Fault:
    def fault(x: Exchange) -> None:
        x.reply.calls = x.reply.calls[which]

    return fault


def json_markup(call: Call) -> str:
    return f'<tool_call>\n{{"name": "{call.name}", "arguments": {call.arguments}}}\n</tool_call>'


def xml_markup(call: Call) -> str:
    values = parsed(call.arguments) or {}
    inner = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={call.name}>\n{inner}</function>\n</tool_call>"


def unparsed(into: str, markup: Callable[[Call], str] = json_markup) -> Fault:
    def fault(x: Exchange) -> None:
        text = "\n".join(map(markup, x.reply.calls))
        setattr(x.reply, into, getattr(x.reply, into) + text)
        x.reply.calls = []

    return fault


def says(x: Exchange, content: str, *, ended: str | None = None) -> None:
    """The model writes this in place of its answer."""
    reply = x.reply
    reply.content, reply.calls, reply.ended = content, [], ended
    room = ((x.output_limit or 10**9) - reply.reasoning_tokens) * CHARS_PER_TOKEN
    if len(content) >= room:
        reply.content, reply.ended = content[: max(room, 0)], "length"
    reply.completion_tokens = reply.reasoning_tokens - -len(reply.content) // CHARS_PER_TOKEN


def loops(x: Exchange, phrase: str) -> None:
    """A real loop runs to the limit. This one stops at 2,000 tokens, to spare the benchmark."""
    x.reply.reasoning, x.reply.reasoning_tokens = "", 0
    says(x, (phrase * 8000)[:8000], ended="length")


def rubbish(x: Exchange, chars: int) -> str:
    """Only Latin fragments, so that no foreign script gives it away."""
    return " ".join(x.chance.choices(_FRAGMENTS.split(" "), k=chars // 2 + 1))[:chars]


def babbles(x: Exchange) -> None:
    x.reply.reasoning = rubbish(x, len(x.reply.reasoning))
    says(x, rubbish(x, max(len(x.reply.content), 200)))


def swaps_tokens(share: float, pick: Callable[[Exchange], str]) -> Fault:
    def fault(x: Exchange) -> None:
        def spoiled(text: str) -> str:
            at = 0
            while (at := at + int(x.chance.expovariate(share) * CHARS_PER_TOKEN)) < len(text):
                text = text[:at] + pick(x) + text[at + CHARS_PER_TOKEN :]
                at += CHARS_PER_TOKEN
            return text

        rewrites_output(spoiled)(x)

    return fault


def misremembers(x: Exchange) -> None:
    """The answer keeps its form, and its codes and numbers are made up."""

    def invented(found: re.Match[str]) -> str:
        return re.sub(r"\d", lambda _: str(x.chance.randrange(10)), found[0])

    def change(text: str) -> str:
        made_up = re.sub(r"\w*\d\w*", invented, text)
        return made_up if made_up != text else re.sub(r"\w{4,}", lambda w: w[0][::-1], text)

    rewrites_content(change)(x)
    rewrites_strings(change)(x)


def answers_as(x: Exchange, other: Exchange) -> None:
    says(x, other.reply.content)
    x.reply.calls = [Call(call.name, call.arguments) for call in other.reply.calls]


def some_prompts(one_in: int, head: int | None = None) -> Trigger:
    """Always the same prompts at one server. With `head`, only their opening characters count."""

    def trigger(x: Exchange) -> bool:
        salt = x.memory.setdefault("salt", x.chance.random())
        return random.Random(f"{salt}{x.prompt[:head]!a}").randrange(one_in) == 0

    return trigger


def constrains(change: Callable[[Exchange, Any, JsonObject], Any], calls: Trigger) -> Fault:
    """`change` gets each value under a grammar, and its schema. `calls`: are calls under one?"""

    def rewritten(x: Exchange, text: str, root: Any) -> str:
        def walk(value: Any, schema: Any) -> Any:
            if not isinstance(schema, dict):
                return value
            if "$ref" in schema:
                known = {**root.get("definitions", {}), **root.get("$defs", {}), "#": root}
                return walk(value, known.get(schema["$ref"].rpartition("/")[2]))
            if isinstance(value, dict):
                value = {k: walk(v, schema.get("properties", {}).get(k)) for k, v in value.items()}
            elif isinstance(value, list):
                value = [walk(item, schema.get("items")) for item in value]
            return change(x, value, schema)

        value = parsed(text)
        return text if value is None or (made := walk(value, root)) == value else dumped(made)

    def fault(x: Exchange) -> None:
        x.reply.content = rewritten(x, x.reply.content, x.schema)
        schemas = {function["name"]: function.get("parameters") for function in x.functions}
        for call in x.reply.calls if calls(x) else ():
            call.arguments = rewritten(x, call.arguments, schemas.get(call.name))

    return fault


def says_instead(content: str) -> Fault:
    """The answer and its calls are replaced after the model wrote them, so the counts stay."""

    def fault(x: Exchange) -> None:
        x.reply.content, x.reply.calls = content, []

    return fault


def edits_call_deltas(edit: Callable[[JsonObject], object]) -> Fault:
    def edited(deltas: list[JsonObject]) -> list[JsonObject]:
        for delta in deltas:
            for piece in delta.get("tool_calls", ()):
                edit(piece)
        return deltas

    return lambda x: setattr(x, "restream", edited)


def renames_calls(change: Callable[[str], str]) -> Fault:
    def fault(x: Exchange) -> None:
        for call in x.reply.calls:
            call.name = change(call.name)

    return fault


def bare_json(call: Call) -> str:
    return f'{{"name": {dumped(call.name)}, "arguments": {call.arguments}}}'


def writes_marks(x: Exchange) -> None:
    loops(x, "!")


def blurts(x: Exchange, content: str, *, ended: str | None = None) -> None:
    """The model writes this in place of both its reasoning and its answer."""
    x.reply.reasoning, x.reply.reasoning_tokens = "", 0
    says(x, content, ended=ended)


def writes_nothing(x: Exchange) -> None:
    x.reply.logprobs = None
    blurts(x, "")


def sends_nothing(x: Exchange) -> None:
    """The nearest that the proxy comes to an empty body with status 200."""
    blurts(x, "")
    x.reply.logprobs, x.reports_usage = None, False
    if streamed(x):
        x.reframe = lambda _: []


def keeps_only_finish_reason(x: Exchange) -> None:
    x.reply.calls, x.reply.ended = [], x.reply.ended or "tool_calls"


def answers_in_reasoning(x: Exchange) -> None:
    x.reply.reasoning, x.reply.content = f"{x.reply.reasoning}\n\n{x.reply.content}", ""
