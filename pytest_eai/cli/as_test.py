"""`eai show ID --as-test`: a finding of the scan, written as a test with the fixtures.

The scan's prompts dictate their answers, so what a sound endpoint gives can be read off the
request. The assertion that is printed is one that the stored reply breaks.
"""

import json
import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from pprint import pformat
from typing import Any

from pytest_eai.records.endpoint import Endpoint
from pytest_eai.records.errors import UsageError
from pytest_eai.records.examples import Example
from pytest_eai.records.probes import ProbeFinding
from pytest_eai.records.reply import Exchange, Reply, ToolCall
from pytest_eai.records.run import Measurement, Run
from pytest_eai.records.secrets import HIDDEN
from pytest_eai.records.settings import Settings
from pytest_eai.records.values import JsonObject
from pytest_eai.report.text import one_line
from pytest_eai.stages.scan import prompts
from pytest_eai.stages.scan.misses import MISPLACED
from pytest_eai.stages.scan.scope import covers, is_intermittent
from pytest_eai.stages.scan.verdict import judge_scan
from pytest_eai.store.store import Store
from pytest_eai.wire.examples import Examples
from pytest_eai.wire.request import NULL, Prompt, asked_output

_ASK = "{}.ask(messages, **fields)"
_OWN, _THEIRS = _ASK.format("eai_endpoint"), _ASK.format("eai_reference")
_CALLS = "[(call.name, call.parsed_arguments()) for call in reply.tool_calls]"
_MOST_TRIES = 200
_OF_MANY_REQUESTS = (
    *("cross-talk", "uneven-fleet", "cache", "rate", "effort"),
    *("passing-errors", "passing-refusals", "unapplied"),
)
# For the faults that no single reply shows, by code or by sign.
_SEVERAL_REPLIES = {
    "identical-repeats": (
        f"replies = [{_OWN} for _ in range(5)]",
        "assert len({reply.reasoning + reply.content for reply in replies}) > 1",
    ),
    "hidden-sampling": (
        f"replies = [{_OWN} for _ in range(6)]",
        "assert len({(reply.reasoning + reply.content)[:60] for reply in replies}) < 6",
    ),
    "prompt-template": (
        f"reply, theirs = {_OWN}, {_THEIRS}",
        "assert reply.usage.prompt_tokens == theirs.usage.prompt_tokens",
    ),
    "shorter": (
        f"reply, theirs = {_OWN}, {_THEIRS}",
        "assert reply.usage.completion_tokens >= 0.4 * theirs.usage.completion_tokens",
    ),
}


def finding_as_test(store: Store, wanted: str, run_id: int | None) -> str:
    """Takes the latest run that has a finding within that id."""
    wanted, known = wanted.strip("[] "), set()
    for number in [run_id] if run_id else [row.id for row in reversed(store.runs())]:
        run = store.load(number)
        for endpoint in run.endpoints:
            probes = judge_scan(endpoint, run.reference).probes
            findings = [each for probe in probes for each in probe.findings if each.examples]
            known |= {each.id for each in findings}
            findings.sort(key=lambda each: (each.id != wanted, each.status != "failed"))
            if within := [each for each in findings if covers(wanted, each)]:
                return _first_test(within, store, run, endpoint)
    others = f" There are: {', '.join(sorted(known)[:10])}." if known else ""
    raise UsageError(one_line(f"No stored scan has the finding {wanted!r}.{others}"))


def _first_test(
    findings: Sequence[ProbeFinding], store: Store, run: Run, endpoint: Measurement
) -> str:
    assert run.id is not None
    shown = Examples(None, Path())
    stored = [(shown.of(each), each) for each in store.exchanges(run.id, endpoint.name)]
    for finding in findings:
        for example in finding.examples:
            exchange = next((own for e, own in stored if _key(e) == _key(example)), None)
            if exchange is None and not re.search(r"\[[\d,]+ more", str(example.request)):
                exchange = Exchange(example.request, None) if finding.code == "errors" else None
            if exchange and (body := _body(finding, exchange)):
                return _test(finding, exchange.request, endpoint.settings or Settings(), body)
    raise UsageError(
        f"No single stored reply shows {findings[0].id}, so it makes no test. "
        "To check a fix, run --eai-scan --lf."
    )


def _key(example: Example) -> object:
    """What is shown of a long reply's middle depends on the reply that it stood beside."""
    return example.request, example.reply[:700], example.reply.rpartition("\n")[2]


def _body(finding: ProbeFinding, exchange: Exchange) -> Sequence[str]:
    if finding.code in _OF_MANY_REQUESTS or finding.sign in (*_OF_MANY_REQUESTS, MISPLACED):
        return ()
    if exchange.failure or exchange.reply is None:
        return [f"{_OWN}  # raises RequestFailed if it is refused"]
    if several := _SEVERAL_REPLIES.get(finding.code) or _SEVERAL_REPLIES.get(finding.sign):
        return several
    from jsonschema import Draft202012Validator

    names = {"reply": exchange.reply, "json": json, "Draft202012Validator": Draft202012Validator}
    names["fields"] = exchange.request
    for claim in _claims(finding, exchange.request, exchange.reply):
        try:
            holds = eval(claim, names)  # our own expression: all that is others' went through repr
        except (ValueError, LookupError):
            holds = False
        if not holds:
            return f"reply = {_OWN}", f"assert {claim}"
    return ()


def _claims(finding: ProbeFinding, request: JsonObject, reply: Reply) -> Iterator[str]:
    """Yields what is true of a sound endpoint's reply, the nearest to the finding first."""
    limit = asked_output(request)
    if finding.code == "short-reasoning":
        yield "reply.reasoning or reply.usage.reasoning_tokens"
    elif finding.code == "output-cap" and finding.sign == "ignored" and limit:
        yield f"reply.usage.completion_tokens <= {limit + 16}"
    elif finding.sign == "hidden-cut":
        yield "reply.finish_reason not in ('stop', 'end_turn', 'tool_calls', 'tool_use')"
    elif finding.code == "output-cap" and reply.cut:
        yield "not reply.cut" + (
            f" or reply.usage.completion_tokens >= {limit * 9 // 10}" if limit else ""
        )
    elif finding.sign == "same-id":
        yield "len({call.id for call in reply.tool_calls}) == len(reply.tool_calls)"
    elif finding.sign == "same-index":
        yield "not reply.calls_share_index"
    elif finding.sign == "finish-reason":
        yield "reply.finish_reason not in ('stop', 'end_turn')"
    elif finding.sign == "inline-reasoning":
        yield "not reply.inline_reasoning"
    elif finding.code == "image-input" and finding.sign == "dropped":
        yield f"reply.usage.prompt_tokens > {(reply.usage.prompt_tokens or 0) + 40}"
    elif finding.code == "image-input":
        shown = re.findall(r"\d{6}", finding.what.partition(" read as ")[0])
        if shown:  # each of the numbers, in their order
            yield " < ".join(["-1", *(f"reply.content.find({each!r})" for each in shown)])
    elif finding.sign == "clipped" and reply.usage.prompt_tokens:
        yield f"reply.usage.prompt_tokens > {reply.usage.prompt_tokens * 11 // 10}"
    elif finding.sign in ("broken-characters", "undecoded", "stray-script", "special-token"):
        prompt = json.dumps(request, ensure_ascii=False)
        for stray in re.findall(r"<[^<>\s]+>|[^\x00-\x7f]", finding.what):
            if stray not in prompt:
                yield f"{stray!r} not in reply.reasoning + reply.content"
    if reply.markup:
        yield "reply.markup is None"
    yield from _constraints(request) or _dictated(request)
    yield "reply.content.strip() or reply.tool_calls"


def _constraints(request: JsonObject) -> list[str]:
    """Lists what a format or a choice of tool demands, whatever the prompt asks for."""
    choice, form = request.get("tool_choice"), request.get("response_format")
    is_dictated = prompts.CALL in _text(request["messages"])
    if choice == "none":
        return ["not reply.tool_calls"]
    if choice not in (None, "auto") and not is_dictated:
        named = (
            f"reply.tool_calls[0].name == {choice['function']['name']!r}"
            if isinstance(choice, dict)
            else "reply.tool_calls"
        )
        return [named, "reply.tool_calls[0].parsed_arguments() is not None"]
    if not form or is_dictated:
        return []
    if "json_schema" not in form:
        return ["isinstance(json.loads(reply.content), dict)"]
    schema = "fields['response_format']['json_schema']['schema']"
    return [
        f"Draft202012Validator({schema}).is_valid(json.loads(reply.content))",
        f"list(json.loads(reply.content)) == list({schema}['properties'])",
    ]


def _dictated(request: JsonObject) -> Iterator[str]:
    messages = request["messages"]
    asked = _text([each for each in messages if each["role"] != "assistant"])
    if calls := _calls_asked_for(asked, messages):
        yield f"{_CALLS} == {calls!r}"
    if found := re.search(f"{re.escape(prompts.SAY_FIRST)}(.*)", asked):
        yield f"{found[1]!r} in reply.content"
    if found := re.search(f"{re.escape(prompts.COPY)}\nBEGIN\n(.*?)\nEND", asked, re.DOTALL):
        text, stops = found[1], request.get("stop") or []
        for stop in [stops] if isinstance(stops, str) else stops:
            text = text.partition(stop)[0]
        yield f"{text.strip()!r} in reply.content"
        yield f"reply.content.strip() == {text.strip()!r}"
    if prompts.DECODE in asked:
        yield f"{_json_at(asked.partition(prompts.DECODE)[2])!r} in reply.content"
    if found := re.search(rf"{re.escape(prompts.LINES)}(\d+)", asked):
        lines = f"[f{prompts.line(0).replace('0', '{n}')!r} for n in range(1, {int(found[1]) + 1})]"
        yield f"reply.cut or reply.content.strip().splitlines() == {lines}"
    if found := re.search(f"{prompts.FACT}({prompts.CODE})", asked):
        yield f"{found[1]!r} in reply.content"
    elif prompts.LIST_CODES in asked:
        # Many sound templates leave earlier reasoning out, so its codes come last.
        codes = re.findall(prompts.CODE, json.dumps([request.get("tools"), messages]))
        thought = str(
            [value for each in messages for key, value in each.items() if "reason" in key]
        )
        for code in sorted(codes, key=lambda code: code in thought):
            yield f"{code!r} in reply.reasoning + reply.content"
    if prompts.TOOL_RESULT in asked:
        yield f"{prompts.TEMPERATURE!r} in reply.content"


def _calls_asked_for(asked: str, messages: Sequence[JsonObject]) -> list[tuple[str, Any]]:
    if prompts.CALL_AGAIN in asked:
        earlier = (call["function"] for each in messages for call in each.get("tool_calls") or ())
        own = next(each for each in earlier if f"{prompts.CALL_AGAIN}{each['name']}" in asked)
        return [(own["name"], ToolCall("", "", own["arguments"]).parsed_arguments())]
    for prompt in prompts.TOOL_PROMPTS:
        if messages[-1]["content"] == prompt.text:
            return [(prompt.tool.name, arguments) for arguments in prompt.calls]
    steps = re.finditer(rf"{prompts.CALL}([\w-]+){prompts.WITH_ARGUMENTS}(?=\{{)", asked)
    return [(step[1], _json_at(asked[step.end() :])) for step in steps]


def _json_at(text: str) -> Any:
    return json.JSONDecoder().raw_decode(text)[0]


def _text(messages: Sequence[JsonObject]) -> str:
    contents = (each.get("content") or "" for each in messages)
    return "\n".join(
        c if isinstance(c, str) else "".join(p.get("text", "") for p in c) for c in contents
    )


def _test(
    finding: ProbeFinding, request: JsonObject, settings: Settings, body: Sequence[str]
) -> str:
    k, n = 2, 3  # a model may slip once
    if is_intermittent(finding):
        k = n = min(_MOST_TRIES, math.ceil(5 * finding.tries / max(1, finding.misses)))
    code = "\n".join(body)
    imports = [
        *["import json", ""] * ("json.loads" in code),
        "import pytest",
        *["from jsonschema import Draft202012Validator"] * ("Validator" in code),
    ]
    fixtures = "eai_endpoint, eai_reference" if "eai_reference" in code else "eai_endpoint"
    values = {"messages": request["messages"], "fields": _fields(request, settings)}
    lines = [
        *textwrap.wrap(
            one_line(f"{finding.id}: {finding.what}"),
            94,
            initial_indent="# ",
            subsequent_indent="# ",
        ),
        *(_assignment(name, value) for name, value in values.items()),
        code,
    ]
    name = re.sub("[^a-z0-9]+", "_", finding.id).strip("_")
    head = ["", "", f"@pytest.mark.eai_at_least({k}, of={n})", f"def test_{name}({fixtures}):"]
    return "\n".join([*imports, *head, textwrap.indent("\n".join(lines), "    ")])


def _assignment(name: str, value: object) -> str:
    literal = pformat(value, width=92 - len(name), sort_dicts=False)
    return f"{name} = {textwrap.indent(literal, ' ' * (len(name) + 3)).lstrip()}"


def _fields(request: JsonObject, settings: Settings) -> JsonObject:
    """Gives what sets the request apart from one that `ask` would make by itself."""
    tools = request.get("tools") or ()
    usual = Prompt(Endpoint("", "", request["model"]), request["messages"], tools).body(settings)
    fields: JsonObject = {"tools": list(tools)} if tools else {}
    for name in dict.fromkeys([*request, *usual]):
        value = NULL if request.get(name, NULL) is None else request.get(name)
        is_given = name in ("messages", "tools", "stream_options") or HIDDEN in json.dumps(value)
        if not is_given and (name == "stream" or value != usual.get(name)):
            fields["max_tokens" if name == settings.output_field else name] = value
    return fields
