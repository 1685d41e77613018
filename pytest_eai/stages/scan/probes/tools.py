"""The plainest tool calls, after one worked example, and the turn after a tool's result."""

import json
from dataclasses import dataclass, replace

from pytest_eai.records.reply import Reply
from pytest_eai.records.values import JsonObject
from pytest_eai.stages.scan import prompts
from pytest_eai.stages.scan.asking import Asker, Case, Codes, Outcome, Untested, empty_answer
from pytest_eai.stages.scan.client import Question
from pytest_eai.stages.scan.misses import Miss, Strength, quoted
from pytest_eai.stages.scan.probes.calls import bad_call, lost_call, malformed, uncalled
from pytest_eai.stages.scan.prompts import ToolPrompt
from pytest_eai.stages.scan.shapes import IN_A_PLAIN_CALL, WORDS


@dataclass(frozen=True)
class PlainCall(Case):
    prompt: ToolPrompt = prompts.SINGLE
    is_basic = True

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        streamed = "stream" in self.shape
        if streamed and not asker.client.settings.stream:
            raise Untested("the endpoint does not stream")
        if asker.streams_only and not streamed:
            raise Untested("it refuses unstreamed requests, which no other check needs")
        exchange, reply = await asker.ask(_question(self.prompt, streamed, codes))
        miss = _inspect_calls(self.prompt, reply, asker.client.thinks)
        if streamed and not (miss or reply.streamed or reply.markup):
            raise Untested("a whole reply comes in place of a stream")
        return Outcome(self, exchange, [miss] if miss else [], "the right name, values and types")

    @property
    def built_in(self) -> tuple[str, ...]:
        return (IN_A_PLAIN_CALL, WORDS["calls:two"])[: len(self.prompt.calls)]


@dataclass(frozen=True)
class ResultTurn(Case):
    is_basic = True
    built_in = "after its own call", WORDS["history:finished"], "streamed"

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        opening = _question(prompts.SINGLE, True, codes)
        # The endpoint's own call, where it made one: its ids and reasoning must be taken back.
        _, reply = await asker.ask(opening)
        if _inspect_calls(prompts.SINGLE, reply, asker.client.thinks):
            reply = prompts.SINGLE.tool.called("call00001", prompts.SINGLE.calls[0])
        messages = [*opening.messages, *prompts.with_result(reply, prompts.TOOL_RESULT)]
        exchange, reply = await asker.ask(replace(opening, messages=messages))
        if prompts.TEMPERATURE in reply.content:
            return Outcome(self, exchange, detail="the answer uses the result")
        came = "another call" if reply.tool_calls else quoted(reply.content)
        what = f"the tool's result is not used, and {came} comes in place of the answer"
        unused = Miss("prompt-dropped", "result-unused", Strength.SLIP, what)
        return Outcome(self, exchange, [empty_answer(reply) or unused])


def _question(prompt: ToolPrompt, streamed: bool, codes: Codes) -> Question:
    messages = [*prompt.tool.example(f"call{codes()[-5:]}"), *prompts.said(prompt.text)]
    return Question(messages, [prompt.tool.definition], streamed)


def _inspect_calls(prompt: ToolPrompt, reply: Reply, thinks: bool) -> Miss | None:
    if miss := uncalled(reply) or malformed(reply.tool_calls):
        return miss
    matched = set()
    for call in reply.tool_calls:
        if call.name != prompt.tool.name:
            what = f"a call comes to the unknown tool {quoted(call.name)}"
            return bad_call("name", Strength.SLIP, what)
        arguments = call.parsed_arguments() or {}
        fits = (all(_same(arguments.get(k), v) for k, v in e.items()) for e in prompt.calls)
        equal = {n for n, does in enumerate(fits) if does}
        if not equal:
            return _difference(arguments, prompt.calls[0])
        matched |= equal
    if len(reply.tool_calls) > len(prompt.calls):
        what = f"{len(reply.tool_calls)} calls come, but {len(prompt.calls)} were asked for"
        return bad_call("extra-call", Strength.SLIP, what)
    if len(matched) < len(prompt.calls):
        return lost_call(reply, len(prompt.calls), thinks)
    return None


def _same(given: object, wanted: object) -> bool:
    if isinstance(given, str) and isinstance(wanted, str):
        return wanted.casefold() in given.casefold()  # "Paris, France" is the model's own choice
    return type(given) is type(wanted) and given == wanted


def _difference(arguments: JsonObject, wanted: JsonObject) -> Miss:
    retyped = [
        f"{name} {json.dumps(value)} arrives as {quoted(arguments[name])}"
        for name, value in wanted.items()
        if name in arguments and type(arguments[name]) is not type(value)
    ]
    if retyped:
        what = f"arguments change their type: {', '.join(retyped)}"
        return bad_call("retyped", Strength.HINT, what)
    what = f"the arguments {quoted(wanted)} arrive as {quoted(arguments)}"
    return bad_call("changed", Strength.SLIP, what)
