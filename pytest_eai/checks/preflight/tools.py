"""Tool calls, streamed and not, and the turn after a tool's result."""

import json
from dataclasses import replace
from functools import partial

from pytest_eai.checks.client import ProbeClient, Question
from pytest_eai.checks.preflight import prompts
from pytest_eai.checks.preflight.misses import Miss, ProbeFinding, Trial, Weight, attempt, weigh
from pytest_eai.checks.preflight.prompts import ToolPrompt
from pytest_eai.records.reply import Reply
from pytest_eai.records.values import JsonObject

_PARSER = "Check the server's tool-call parser and chat template"
_QUOTED_CHARS = 80


async def check_calls(
    client: ProbeClient, reference: ProbeClient | None, *, prompt: ToolPrompt, streamed: bool
) -> ProbeFinding:
    if streamed and not client.settings.stream:
        return ProbeFinding("skipped", "the endpoint does not stream")
    tried = await attempt(client, _call_trial(prompt, streamed))
    reply, failure, miss = tried.exchange.reply, tried.exchange.failure, tried.miss
    other_way = client.settings.stream
    if failure and failure.cause == "refused" and not streamed and other_way:
        return ProbeFinding("skipped", f"refused unstreamed, which a run does not need: {failure}")
    if streamed and not miss and reply and not reply.streamed:
        return ProbeFinding("skipped", "a whole reply comes in place of a stream")
    if miss and miss.weight == Weight.HABIT and other_way and not reference:
        # With no reference, the same endpoint's other mode can still show what the model does.
        other = await attempt(client, _call_trial(prompt, not streamed))
        if not other.misses:
            what = f"{miss.what}, but it is right {'unstreamed' if streamed else 'streamed'}"
            return ProbeFinding("failed", f"{what}. {_PARSER}", tried.exchange.request)
    return await weigh(tried, reference, "the right name, values and types")


async def check_result_turn(client: ProbeClient, reference: ProbeClient | None) -> ProbeFinding:
    opening = _call_trial(prompts.SINGLE, streamed=True)
    exchange = await client.ask(opening.question)
    # The endpoint's own call, where it made one: its ids and reasoning must be taken back.
    reply = exchange.reply
    if reply is None or opening.miss_in(exchange):
        reply = prompts.SINGLE.tool.called("call00001", prompts.SINGLE.calls[0])
    messages = [*opening.question.messages, *prompts.with_result(reply, prompts.TOOL_RESULT)]
    trial = Trial(replace(opening.question, messages=messages), _inspect_result_turn)
    return await weigh(await attempt(client, trial), reference, "the answer uses the result")


def _call_trial(prompt: ToolPrompt, streamed: bool) -> Trial:
    messages = [*prompt.tool.example(), *prompts.said(prompt.text)]
    question = Question(messages, [prompt.tool.definition], streamed)
    return Trial(question, partial(_inspect_calls, prompt))


def _inspect_calls(prompt: ToolPrompt, reply: Reply) -> Miss | None:
    if reply.markup:
        return _leak(reply)
    if reply.cut:
        return Miss(Weight.HABIT, "it wrote on to the output limit of this check", _PARSER)
    if not reply.tool_calls:
        return Miss(Weight.SLIP, f"no call, but {_quoted(reply.content)}", _PARSER)
    made = []
    for call in reply.tool_calls:
        arguments = call.parsed_arguments()
        if arguments is None:
            return Miss(Weight.SIGN, f"arguments are not JSON: {_quoted(call.arguments)}", _PARSER)
        if call.name != prompt.tool.name:
            return Miss(Weight.SLIP, f"a call to the unknown tool {_quoted(call.name)}", _PARSER)
        made.append(arguments)
    return _inspect_arguments(prompt, made)


def _inspect_arguments(prompt: ToolPrompt, made: list[JsonObject]) -> Miss | None:
    matched = set()
    for arguments in made:
        equal = {n for n, wanted in enumerate(prompt.calls) if _fits(arguments, wanted)}
        if not equal:
            return Miss(Weight.SLIP, _difference(arguments, prompt.calls[0]), _PARSER)
        matched |= equal
    if len(made) > len(prompt.calls):
        return Miss(Weight.SLIP, f"{len(made)} calls for {len(prompt.calls)}", _PARSER)
    if len(matched) < len(prompt.calls):
        return Miss(Weight.HABIT, f"{len(matched)} of {len(prompt.calls)} calls came", _PARSER)
    return None


def _fits(arguments: JsonObject, wanted: JsonObject) -> bool:
    return all(_same(arguments.get(name), value) for name, value in wanted.items())


def _same(given: object, wanted: object) -> bool:
    if isinstance(given, str) and isinstance(wanted, str):
        return wanted.casefold() in given.casefold()  # "Paris, France" is the model's own choice
    return type(given) is type(wanted) and given == wanted


def _difference(arguments: JsonObject, wanted: JsonObject) -> str:
    retyped = [
        f"{name} is {json.dumps(arguments[name])[:_QUOTED_CHARS]} for {json.dumps(value)}"
        for name, value in wanted.items()
        if name in arguments and type(arguments[name]) is not type(value)
    ]
    if retyped:
        return f"wrong types: {', '.join(retyped)}"
    return f"wrong arguments: {json.dumps(arguments)[:_QUOTED_CHARS]}"


def _inspect_result_turn(reply: Reply) -> Miss | None:
    if reply.markup:
        return _leak(reply)
    if prompts.TEMPERATURE in reply.content:
        return None
    came = "another call" if reply.tool_calls else _quoted(reply.content)
    remedy = "Check that the chat template shows `tool` messages to the model"
    return Miss(Weight.SLIP, f"the result was not used; instead came {came}", remedy)


def _leak(reply: Reply) -> Miss:
    return Miss(Weight.SIGN, f"raw markup leaked: {reply.markup}", _PARSER)


def _quoted(text: str) -> str:
    return repr(text.strip()[:_QUOTED_CHARS]) if text.strip() else "an empty reply"
