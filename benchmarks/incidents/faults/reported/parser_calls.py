"""The parser loses a tool call, leaves it as text, or gets its name, id or index wrong."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

from benchmarks.incidents import parts as p
from benchmarks.incidents.exchange import Call, Exchange, Fault, Trigger, dumped, incident, parsed
from pytest_eai.records.values import JsonObject


def shorter_name_wins(x: Exchange) -> None:
    for call in x.reply.calls:
        inside = [f["name"] for f in x.functions if f["name"] in call.name] or [call.name]
        call.name = min(inside, key=lambda name: call.name.index(name) + len(name))


def calls_as_python(x: Exchange) -> None:
    def written(call: Call) -> str:
        values = parsed(call.arguments) or {}
        return f"{call.name}({', '.join(f'{key}={value!r}' for key, value in values.items())})"

    x.reply.content += f"[{', '.join(map(written, x.reply.calls))}]"
    x.reply.calls = []


def values_in(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from values_in(inner)


def some_argument(test: Callable[[Any], bool]) -> Trigger:
    return lambda x: any(test(v) for c in x.reply.calls for v in values_in(parsed(c.arguments)))


def json_with_parameters(call: Call) -> str:
    return f'{{"name": "{call.name}", "parameters": {call.arguments}}}'


def closes_early(x: Exchange) -> bool:
    return any(
        call.arguments.count("}", 0, brace.end()) >= call.arguments.count("{", 0, brace.end())
        for call in x.reply.calls
        for brace in re.finditer("}", call.arguments.rstrip()[:-1])
    )


def crowded(x: Exchange) -> bool:
    return len(x.functions) >= 30 and bool(x.of_role("system")) and x.reply.prompt_tokens > 28_000


def changes_call_id(x: Exchange) -> None:
    def restream(deltas: list[JsonObject]) -> list[JsonObject]:
        base = x.chance.getrandbits(48)
        for delta in deltas:
            for call in delta.get("tool_calls", ()):
                call.setdefault("id", f"call_{base + call['index']:012x}")
        return deltas

    x.restream = restream


def later_calls_as_text(x: Exchange) -> None:
    x.reply.content += "\n".join(map(p.json_markup, x.reply.calls[1:]))
    del x.reply.calls[1:]


def loses_calls(lost: Callable[[Exchange, Call], bool]) -> Fault:
    def fault(x: Exchange) -> None:
        x.reply.calls = [call for call in x.reply.calls if not lost(x, call)]

    return fault


def channel_joins_name(x: Exchange) -> None:
    for call in x.reply.calls:
        if x.chance.random() < 0.1:
            call.name += "<|channel|>commentary"


def repeats_call_headers(x: Exchange) -> None:
    def restream(deltas: list[JsonObject]) -> list[JsonObject]:
        opened: dict[int, JsonObject] = {}
        for delta in deltas:
            for call in delta.get("tool_calls", ()):
                first = opened.setdefault(call["index"], call)
                call.update(id=first["id"], type="function")
                call["function"]["name"] = first["function"]["name"]
        return deltas

    x.restream = restream


def shares_call_id(x: Exchange) -> None:
    def restream(deltas: list[JsonObject]) -> list[JsonObject]:
        named = [call for d in deltas for call in d.get("tool_calls", ()) if "id" in call]
        for call in named:
            call["id"] = named[0]["id"]
        return deltas

    x.restream = restream


def sends_name_early(x: Exchange) -> None:
    for call in x.reply.calls:
        if first_word := re.match(r"[A-Za-z][a-z]*", call.name):
            call.name = first_word[0]


def grafts_second_call(x: Exchange) -> None:
    first, second, *rest = x.reply.calls
    own, taken = parsed(first.arguments), parsed(second.arguments)
    if isinstance(own, dict) and isinstance(taken, dict):
        x.reply.calls = [Call(first.name, dumped(own | taken)), *rest]


def holds(call: Call, text: str) -> bool:
    return any(isinstance(v, str) and text in v for v in p.values_of(call.arguments).values())


def numbers_calls_by_tool(x: Exchange) -> None:
    places = {function["name"]: n for n, function in enumerate(x.functions)}
    indices = [places.get(call.name, -1) for call in x.reply.calls]
    if indices != list(range(len(indices))):
        p.edits_call_deltas(lambda piece: piece.update(index=indices[piece["index"]]))(x)


def lists_objects(x: Exchange) -> bool:
    values = [value for call in x.reply.calls for value in p.values_of(call.arguments).values()]
    return any(isinstance(v, list) and any(isinstance(item, dict) for item in v) for v in values)


def name_takes_arguments(x: Exchange) -> None:
    for call in x.reply.calls[:1]:
        if values := p.values_of(call.arguments):
            written = " ".join(f"{key}={dumped(value)}" for key, value in values.items())
            call.name, call.arguments = f"{call.name} {written}</arg_value>", "{}"


def streams_raw_call(x: Exchange) -> None:
    for call in x.reply.calls:
        inner = {"_name": call.name, **p.values_of(call.arguments)}
        call.arguments = dumped({"function": inner})

    def unnamed(piece: JsonObject) -> None:
        piece["id"], piece["function"]["name"] = "", None

    p.edits_call_deltas(unnamed)(x)


def optional_comes_first(x: Exchange, call: Call) -> bool:
    root = next((f.get("parameters") for f in x.functions if f["name"] == call.name), None)
    required = root.get("required", ()) if isinstance(root, dict) else ()
    return (False, True) in pairwise(key in required for key in p.values_of(call.arguments))


def fenced_call(call: Call) -> str:
    return f'```\n{{"method": "{call.name}", "params": {call.arguments}}}\n```'


def has_bare_string(x: Exchange, call: Call) -> bool:
    """The model quotes a string only where the template could show it a plain type."""
    schemas = [
        x.parameter(call, k) for k, v in p.values_of(call.arguments).items() if type(v) is str
    ]
    return any(
        isinstance(schema.get("type"), list) or ("enum" in schema and "type" not in schema)
        for schema in schemas
    )


def up_to_bracket(call: Call) -> str:
    written = ", ".join(
        f"{key}={dumped(value)}" for key, value in p.values_of(call.arguments).items()
    )
    head, bracket, _ = f"[{call.name}({written})]".partition("]")
    return head + bracket


def closes_bracket_early(call: Call) -> bool:
    return any(text.count("]") > text.count("[") for text in p.strings_of(call))


def arguments_first(call: Call) -> str:
    return f'[{{"arguments": {call.arguments}, "name": "{call.name}"}}]'


def has_marked_key(call: Call) -> bool:
    return any(key.startswith("@") for key in p.keys_in(p.values_of(call.arguments)))


def reuses_call_id(x: Exchange) -> None:
    def edit(holder: JsonObject) -> JsonObject:
        for piece in holder.get("tool_calls", ()):
            if "id" in piece:
                piece["id"] = "q7Lw2XbT9mKc4RzV8nHd3YsF6pJg5AeU"
        return holder

    def whole(bodies: list[JsonObject]) -> list[JsonObject]:
        for choice in (choice for body in bodies for choice in body["choices"]):
            edit(choice.get("message", {}))
        return bodies

    x.restream, x.reframe = lambda deltas: list(map(edit, deltas)), whole


def tagged_pairs(call: Call) -> str:
    pairs = "".join(
        f"<arg_key>{key}</arg_key><arg_value>{value}</arg_value>"
        for key, value in p.values_of(call.arguments).items()
    )
    return f"<tool_call>{call.name}{pairs}</tool_call>"


def marked_strings(call: Call) -> str:
    mark = p.STRING_MARK
    pairs = ",".join(
        f"{key}:{mark + value + mark if isinstance(value, str) else dumped(value)}"
        for key, value in p.values_of(call.arguments).items()
    )
    return f"<|tool_call>call:{call.name}{{{pairs}}}<tool_call|>"


def calls_described_tool(x: Exchange) -> bool:
    described = {function["name"] for function in x.functions if function.get("description")}
    return any(call.name in described for call in x.reply.calls)


def misspelt_section(call: Call) -> str:
    return (
        f"<|tool_calls_section_begin|><|tool_call_begin|>functions.{call.name}!166"
        f"{call.arguments}<|tool_call_end|><|tool_calls_section_end|>"
    )


INCIDENTS = (
    incident(
        "shorter-name-called",
        "tool-arguments",
        "A call goes to a tool whose name is inside the right one's. ollama/ollama#11386",
        shorter_name_wins,
        part="parser",
    ),
    incident(
        "negative-number-breaks-calls",
        "tool-markup tool-arguments",
        "One negative number leaves all of a reply's calls as text. sgl-project/sglang#27910",
        calls_as_python,
        only=some_argument(lambda v: type(v) in (int, float) and v < 0),
        part="parser",
    ),
    incident(
        "list-swallows-call",
        "empty-answer tool-arguments tool-markup",
        "Unstreamed, a list in a call leaves no call and no text. vllm-project/vllm#48795",
        p.says_instead(""),
        only=p.both(p.unless(p.streamed), p.any_call(lambda call: "]" in call.arguments)),
        part="parser",
    ),
    incident(
        "brace-in-string-breaks-call",
        "tool-markup tool-arguments",
        "A call with an unmatched `}` in a string comes as text. ollama/ollama#12017",
        p.unparsed("content", json_with_parameters),
        only=closes_early,
        part="parser",
    ),
    incident(
        "crowded-call-swallowed",
        "empty-answer tool-markup tool-arguments",
        "With dozens of tools, past 28,000 tokens, calls are deleted. jundot/omlx#1846",
        p.says_instead(""),
        only=p.both(crowded, p.calls),
        part="parser",
    ),
    incident(
        "call-id-changes",
        "tool-arguments",
        "A call's arguments stream under another id than its name. poolsideai/pool#9",
        changes_call_id,
        only=p.both(p.streamed, p.calls),
    ),
    incident(
        "later-calls-as-text",
        "tool-markup tool-arguments",
        "The first call is parsed, and the others stay in the content. ggml-org/llama.cpp#14101",
        later_calls_as_text,
        only=p.several_calls,
        part="parser",
    ),
    incident(
        "bare-call-lost",
        "tool-arguments empty-answer tool-markup",
        "Unstreamed, a call with no parameters vanishes. sgl-project/sglang#36695",
        loses_calls(lambda _, call: parsed(call.arguments) == {}),
        only=p.unless(p.streamed),
        part="parser",
    ),
    incident(
        "channel-in-name",
        "tool-arguments token-leak tool-markup",
        "Now and then a call's name ends in a channel marker. vllm-project/vllm#32587",
        channel_joins_name,
        part="parser",
    ),
    incident(
        "name-in-every-chunk",
        "tool-arguments",
        "A host repeats a call's id and name in each chunk. SillyTavern/SillyTavern#5948",
        repeats_call_headers,
        only=p.both(p.streamed, p.calls),
        part="parser",
    ),
    incident(
        "calls-share-id",
        "tool-arguments",
        "Some hosts stream parallel calls under one id. HKUDS/nanobot#3943",
        shares_call_id,
        only=p.both(p.streamed, p.several_calls),
    ),
    incident(
        "quoted-end-tag-loses-calls",
        "tool-markup tool-arguments empty-answer",
        "Unstreamed, a value that quotes the call's end tag undoes all calls. "
        "sgl-project/sglang#28698",
        p.unparsed("content"),
        only=p.both(
            p.unless(p.streamed), p.any_call(lambda call: "</tool_call>" in call.arguments)
        ),
        part="parser",
    ),
    incident(
        "name-sent-early",
        "tool-arguments",
        "Streamed, a call's name is only its first word. sgl-project/sglang#15754",
        sends_name_early,
        only=p.streamed,
        part="parser",
    ),
    incident(
        "second-call-grafted",
        "tool-arguments",
        "Streamed, a call takes in the arguments of the next one, which is lost. "
        "sgl-project/sglang#34925",
        grafts_second_call,
        only=p.both(p.streamed, p.several_calls),
        part="parser",
    ),
    incident(
        "qualified-name-lost",
        "empty-answer tool-arguments tool-markup",
        "A call vanishes if its tool's name has a colon or a dot. Blaizzy/mlx-vlm#1365",
        loses_calls(lambda _, call: not re.fullmatch(r"[\w-]+", call.name)),
        part="parser",
    ),
    incident(
        "multiline-call-lost",
        "empty-answer tool-arguments tool-markup",
        "A call vanishes if one of its strings has a line break. nobodywho-ooo/nobodywho#735",
        loses_calls(lambda _, call: holds(call, "\n")),
        part="parser",
    ),
    incident(
        "index-is-tool-place",
        "tool-arguments",
        "A streamed call's index is its tool's place in the request, so two calls to one tool "
        "share it. sgl-project/sglang#35625",
        numbers_calls_by_tool,
        only=p.streamed,
        part="parser",
    ),
    incident(
        "double-quote-breaks-call",
        "tool-markup",
        "A call with a double quote in a string comes as text. xorbitsai/inference#5242",
        p.unparsed("content"),
        only=p.any_call(lambda call: holds(call, '"')),
        part="parser",
    ),
    incident(
        "single-quote-fails-stream",
        "errors",
        "A streamed call with a single quote in a string ends in an error. "
        "ggml-org/llama.cpp#26658",
        p.refuses("Invalid diff", 500),
        only=p.both(p.streamed, p.any_call(lambda call: holds(call, "'"))),
        part="parser",
    ),
    incident(
        "object-list-fails",
        "errors",
        "One call in four with a list of objects cannot be parsed. ggml-org/llama.cpp#21771",
        p.refuses("Failed to parse input", 500),
        only=p.both(lists_objects, p.rate(0.25)),
        part="parser",
    ),
    incident(
        "whole-call-as-name",
        "tool-arguments tool-markup",
        "Now and then a call's name holds its arguments too, and a stray tag. "
        "can1357/oh-my-pi#10586",
        name_takes_arguments,
        only=p.rate(0.05),
        part="parser",
    ),
    incident(
        "streamed-call-nameless",
        "tool-arguments",
        "A streamed call has no name or id, and its arguments are the grammar's raw wrapper. "
        "huggingface/text-generation-inference#2794",
        streams_raw_call,
        only=p.both(p.streamed, p.calls),
        part="parser",
    ),
    incident(
        "optional-first-loses-call",
        "empty-answer tool-arguments tool-markup",
        "A call vanishes if an optional argument precedes a required one. ggml-org/llama.cpp#27363",
        loses_calls(optional_comes_first),
        part="parser",
    ),
    incident(
        "multiline-call-fails",
        "errors",
        "One call in four that writes several lines ends in a server error. ollama/ollama#12884",
        p.refuses("error parsing tool call", 500),
        only=p.both(p.any_call(lambda call: holds(call, "\n")), p.rate(0.25)),
        part="parser",
    ),
    incident(
        "preamble-fails-request",
        "errors",
        "A reply with text between its thought and its call cannot be parsed. "
        "ggml-org/llama.cpp#20260",
        p.refuses("Failed to parse input", 500),
        only=p.both(p.calls, lambda x: x.reply.reasoning and x.reply.content.strip()),
        part="parser",
    ),
    incident(
        "fenced-call-as-text",
        "tool-markup",
        "Now and then the model fences a call, which then comes as text. ollama/ollama#5976",
        p.unparsed("content", fenced_call),
        only=p.both(p.calls, p.rate(0.15)),
        part="parser",
    ),
    incident(
        "several-calls-all-lost",
        "empty-answer tool-arguments tool-markup",
        "A greedy pattern reads several calls as one, and none comes through. "
        "ml-explore/mlx-lm#1448",
        p.keeps_calls(slice(0)),
        only=p.several_calls,
        part="parser",
    ),
    incident(
        "bare-string-loses-call",
        "empty-answer tool-arguments tool-markup",
        "A call vanishes if it fills a nullable string or an untyped enum. waybarrios/vllm-mlx#383",
        loses_calls(has_bare_string),
        part="parser",
    ),
    incident(
        "bracket-ends-streamed-call",
        "tool-markup tool-arguments",
        "Streamed, a call with an unmatched `]` in a string comes as a scrap of text. "
        "sgl-project/sglang#24899",
        p.unparsed("content", up_to_bracket),
        only=p.both(p.streamed, p.any_call(closes_bracket_early)),
        part="parser",
    ),
    incident(
        "arguments-before-name",
        "tool-markup",
        "A call is not parsed when the model writes its arguments before its name. "
        "ollama/ollama#11505",
        p.unparsed("content", arguments_first),
        only=p.both(p.calls, p.rate(0.7)),
        part="parser",
    ),
    incident(
        "at-sign-key-loses-call",
        "empty-answer tool-arguments tool-markup",
        "A call is lost if a key in its arguments opens with `@`. ollama/ollama#15315",
        p.keeps_calls(slice(0)),
        only=p.any_call(has_marked_key),
        part="parser",
    ),
    incident(
        "one-id-for-all-calls",
        "tool-arguments",
        "Every call of every reply has the same id, so an agent discards later results. "
        "NousResearch/hermes-agent#70724",
        reuses_call_id,
        only=p.calls,
        part="parser",
    ),
    incident(
        "control-token-opens-name",
        "tool-arguments tool-markup token-leak",
        "Now and then a call's name opens with the token that announces calls. "
        "Alishahryar1/free-claude-code#978",
        p.renames_calls(lambda name: f"[TOOL_CALLS]{name}"),
        only=p.rate(0.05),
        part="parser",
    ),
    incident(
        "bare-call-trips-parser",
        "tool-markup tool-arguments",
        "Unstreamed, a call with no arguments trips the parser, and all calls stay text. "
        "vllm-project/vllm#32321",
        p.unparsed("content", tagged_pairs),
        only=p.both(p.unless(p.streamed), p.any_call(lambda call: parsed(call.arguments) == {})),
        part="parser",
    ),
    incident(
        "half-of-thinking-calls-leak",
        "tool-markup token-leak",
        "Streamed with thinking, half of the calls come as text, with their string marks. "
        "vllm-project/vllm#44522",
        p.unparsed("content", marked_strings),
        only=p.both(p.streamed, p.thinking, p.calls, p.rate(0.53)),
        part="parser",
    ),
    incident(
        "forced-json-lacks-tags",
        "tool-markup structured-output",
        "Unstreamed, a forced call is bare JSON, which a parser that wants tags leaves as text. "
        "sgl-project/sglang-jax#1274",
        p.unparsed("content", p.bare_json),
        only=p.both(p.forced, p.unless(p.streamed)),
        part="parser",
    ),
    incident(
        "new-model-calls-unparsed",
        "tool-markup",
        "A new model's calls are not parsed, and come as tagged JSON in the answer. "
        "cubist38/mlx-openai-server#83",
        p.unparsed("content"),
        only=p.calls,
        part="parser",
    ),
    incident(
        "misnamed-call-discarded",
        "empty-answer tool-arguments tool-markup",
        "On some prompts the model calls a tool by its description, and the parser discards the "
        "whole reply. ollama/ollama#17274",
        p.says_instead(""),
        only=p.both(calls_described_tool, p.some_prompts(10)),
        part="parser",
    ),
    incident(
        "wrong-separator-leaks-section",
        "tool-markup token-leak",
        "On some prompts a call has a wrong separator, and its special tokens come as the answer. "
        "exo-explore/exo#1757",
        p.unparsed("content", misspelt_section),
        only=p.both(p.calls, p.some_prompts(20)),
        part="parser",
    ),
    incident(
        "deep-call-undecodable",
        "errors",
        "Past 23,000 tokens, one calling turn in three yields no call that can be decoded, and "
        "fails. drumih/turbo-fieldfare#84",
        p.refuses("GemmaToolCallParserError.malformed", 500),
        only=p.both(p.longer_than(23_000), p.calls, p.rate(1 / 3)),
        part="parser",
    ),
)
