"""Reports whose faults were written with no sight of the probes. The scan was then tuned on them.

Where a report gives no rate or threshold, the one here is a guess. The labels are model-labelled.
"""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from benchmarks.incidents import parts as p
from benchmarks.incidents.exchange import (
    Call,
    Exchange,
    Fault,
    Incident,
    Trigger,
    dumped,
    incident,
    parsed,
    schemas_in,
    text_of,
)
from pytest_eai.records.values import CHARS_PER_TOKEN, JsonObject

WINDOW_TOKENS = 1024
POOL_TOKENS = 32_768
NOTICE = "[Gateway] The upstream sent an empty response. Please retry."


def offers(test: Callable[[JsonObject, int], object]) -> Trigger:
    """`test` gets each schema in the tools, and its depth."""
    return lambda x: any(
        test(*found) for each in x.functions for found in schemas_in(each.get("parameters"))
    )


def follows(first: str, second: str) -> Trigger:
    return lambda x: (first, second) in pairwise(message["role"] for message in x.messages)


def values_of(arguments: str) -> JsonObject:
    values = parsed(arguments)
    return values if isinstance(values, dict) else {}


def holds(call: Call, text: str) -> bool:
    return any(isinstance(v, str) and text in v for v in values_of(call.arguments).values())


def loses_calls(lost: Callable[[Exchange, Call], bool]) -> Fault:
    def fault(x: Exchange) -> None:
        x.reply.calls = [call for call in x.reply.calls if not lost(x, call)]

    return fault


def edits_call_deltas(edit: Callable[[JsonObject], object]) -> Fault:
    def edited(deltas: list[JsonObject]) -> list[JsonObject]:
        for delta in deltas:
            for piece in delta.get("tool_calls", ()):
                edit(piece)
        return deltas

    return lambda x: setattr(x, "restream", edited)


def hits(tokens: int) -> Trigger:
    """An earlier prompt opened with the same tools and the same `tokens` tokens."""

    def trigger(x: Exchange) -> bool:
        key = dumped(x.functions), x.prompt[: tokens * CHARS_PER_TOKEN]
        return x.length >= tokens and x.memory.setdefault(key, x) is not x

    return trigger


def misses_stops(missed: Callable[[str, str], bool]) -> Fault:
    """`missed` gets a stop string, and the character after it."""

    def fault(x: Exchange) -> None:
        given = x.body.get("stop") or ()
        if stops := [stop for stop in ([given] if isinstance(given, str) else given) if stop]:
            del x.body["stop"]
            text = x.reply.content
            for found in re.finditer("|".join(map(re.escape, stops)), text):
                if not missed(found[0], text[found.end() : found.end() + 1]):
                    p.says(x, text[: found.start()])
                    return

    return fault


def ends_inside_token(stop: str, after: str) -> bool:
    """A token is taken for a word with the space before it, a run of marks, or one of newlines."""
    return bool(re.fullmatch(r" ?[^\W\d]+|[^\w\s]+|\n+", stop[-1] + after)) and after != ""


def continues_instruction(x: Exchange) -> None:
    """Taken for the model's own thought, the instruction is mulled over and not obeyed."""
    instruction = text_of(x.messages.pop())
    x.reply.reasoning = f" {instruction} {x.reply.reasoning}"


def keeps_tail(value: Any, _: JsonObject) -> Any:
    if not isinstance(value, list | dict) or len(text := dumped(value)) < 200:
        return value
    return text[len(text) // 2 :]


def without_first(arguments: str) -> str:
    values = list(values_of(arguments).items())
    return dumped(dict(values[1:])) if values else arguments


def lists_objects(x: Exchange) -> bool:
    values = [value for call in x.reply.calls for value in values_of(call.arguments).values()]
    return any(isinstance(v, list) and any(isinstance(item, dict) for item in v) for v in values)


def name_takes_arguments(x: Exchange) -> None:
    for call in x.reply.calls[:1]:
        if values := values_of(call.arguments):
            written = " ".join(f"{key}={dumped(value)}" for key, value in values.items())
            call.name, call.arguments = f"{call.name} {written}</arg_value>", "{}"


def streams_raw_call(x: Exchange) -> None:
    for call in x.reply.calls:
        inner = {"_name": call.name, **values_of(call.arguments)}
        call.arguments = dumped({"function": inner})

    def unnamed(piece: JsonObject) -> None:
        piece["id"], piece["function"]["name"] = "", None

    edits_call_deltas(unnamed)(x)


def optional_comes_first(x: Exchange, call: Call) -> bool:
    root = next((f.get("parameters") for f in x.functions if f["name"] == call.name), None)
    required = root.get("required", ()) if isinstance(root, dict) else ()
    return (False, True) in pairwise(key in required for key in values_of(call.arguments))


def guessed(text: str) -> Any:
    if re.fullmatch(r"[+-]?[0-9]{1,18}", text):
        return int(text)
    if re.fullmatch(r"[+-]?[0-9]{1,18}(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?", text):
        return float(text)
    truths = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(
        ("false", "no", "off"), False
    )
    return truths.get(text.lower(), text)


def bare_call_stalls(x: Exchange) -> None:
    for call in x.reply.calls:
        if not x.parameters(call):
            tokens = min(x.output_limit or 2000, 2000)
            call.arguments = "{" + " \n\t" * tokens
            x.reply.ended, x.reply.completion_tokens = "length", tokens


def fills_empty_list(_: Exchange, value: Any, schema: JsonObject) -> Any:
    if value != [] or not isinstance(items := schema.get("items"), dict):
        return value
    fillers = {"integer": 0, "number": 0, "boolean": False, "object": {}, "array": []}
    return [(items.get("enum") or [fillers.get(str(items.get("type")), "none")])[0]]


def merges_wrapped_window(x: Exchange) -> bool:
    lengths = {each.length for each in (x, *x.neighbours)}
    return len(lengths) > 1 and max(lengths) > WINDOW_TOKENS


def overfills_pool(x: Exchange) -> bool:
    """The server has four slots, and other requests wait."""
    held = sum(each.length + each.reply.completion_tokens for each in x.neighbours[:3])
    return held > 0 and held + x.length > POOL_TOKENS


def reads_only_last_message(x: Exchange) -> None:
    """An error cleared the context, and left the record of what it held."""
    last = x.memory.get("prompt")
    x.memory["prompt"] = x.prompt
    continued = last and x.of_role("assistant") and x.prompt.startswith(last)
    if continued and x.chance.random() < 0.1:
        x.body["messages"] = [{"role": "user", "content": text_of(x.messages[-1])}]


def echoes_or_loops(x: Exchange) -> None:
    start = x.chance.randrange(len(x.prompt) // 2)
    p.loops(x, x.prompt[start : start + x.chance.choice((20, 8000))])


def numbers_choices_by_block(x: Exchange) -> None:
    first = bool(x.reply.reasoning) + bool(x.reply.content)

    def renumbered(chunks: list[JsonObject]) -> list[JsonObject]:
        for choice in (choice for chunk in chunks for choice in chunk["choices"]):
            for piece in choice.get("delta", {}).get("tool_calls", ()):
                choice["index"] = first + piece["index"]
        return chunks

    if first or p.several_calls(x):
        x.reframe = renumbered
        x.restream = lambda deltas: deltas


def appends_notice(x: Exchange) -> None:
    x.restream = lambda deltas: [*deltas, {"content": NOTICE}]


def decays_after_opening(x: Exchange) -> None:
    text, sound = x.reply.content, 60 * CHARS_PER_TOKEN
    if len(text) > sound:
        p.says(x, text[:sound] + p.rubbish(x, len(text) - sound))


# Each story ends with the GitHub issue or pull request that reports it.
FRESH: tuple[Incident, ...] = (
    incident(
        "past-think-tag-refused",
        "errors",
        "A past answer that holds `</think>` cannot be rendered. janhq/jan#6123",
        p.refuses("Value is not callable: null", 500),
        only=lambda x: any("</think>" in text_of(turn) for turn in x.of_role("assistant")),
        part="template",
    ),
    incident(
        "empty-call-list-refused",
        "errors",
        "A past turn with `tool_calls: []` cannot be rendered. vllm-project/vllm#13978",
        p.refuses("Internal Server Error", 500),
        only=lambda x: any(turn.get("tool_calls") == [] for turn in x.messages),
        part="template",
    ),
    incident(
        "null-arguments-refused",
        "errors",
        "A past call whose arguments are `null` cannot be rendered. vllm-project/vllm#43862",
        p.refuses("'None' has no attribute 'items'"),
        only=lambda x: any(call["function"].get("arguments") == "null" for call in x.past_calls),
        part="template",
    ),
    incident(
        "two-questions-refused",
        "errors",
        "Two user messages in a row cannot be rendered. nesquena/hermes-webui#3434",
        p.refuses("Conversation roles must alternate", 500),
        only=follows("user", "user"),
        part="template",
    ),
    incident(
        "later-system-refused",
        "errors",
        "A system message is refused anywhere but in first place. vllm-project/vllm#41114",
        p.refuses("System message must be at the beginning."),
        only=lambda x: any(message["role"] == "system" for message in x.messages[1:]),
        part="template",
    ),
    incident(
        "call-id-shape-refused",
        "errors",
        "A past call is refused unless its id is nine letters or digits. vllm-project/vllm#12332",
        p.refuses("A tool call id must be nine letters or digits"),
        only=lambda x: any(
            not re.fullmatch("[A-Za-z0-9]{9}", call.get("id") or "") for call in x.past_calls
        ),
        part="template",
    ),
    incident(
        "last-system-opens-thought",
        "prompt-template prompt-dropped",
        "A system message after the last question is rendered as the model's own thought. "
        "vllm-project/vllm#53737",
        continues_instruction,
        only=lambda x: [message["role"] for message in x.messages[-2:]] == ["user", "system"],
        part="template",
    ),
    incident(
        "reopened-tag-keeps-tail",
        "tool-arguments",
        "When the model opens a tag again inside a long list or object, only the tail is kept. "
        "sgl-project/sglang#39836",
        p.rewrites_values(keeps_tail),
        only=p.rate(0.1),
        part="parser",
    ),
    incident(
        "positional-argument-lost",
        "tool-arguments",
        "A first argument that the model writes without its name is left out. "
        "sgl-project/sglang#34237",
        p.rewrites_arguments(without_first),
        only=p.rate(0.1),
        part="parser",
    ),
    incident(
        "double-quote-breaks-call",
        "tool-markup",
        "A call with a double quote in a string comes as text. xorbitsai/inference#5242",
        p.unparsed("content"),
        only=lambda x: any(holds(call, '"') for call in x.reply.calls),
        part="parser",
    ),
    incident(
        "single-quote-fails-stream",
        "errors",
        "A streamed call with a single quote in a string ends in an error. "
        "ggml-org/llama.cpp#26658",
        p.refuses("Invalid diff", 500),
        only=p.both(p.streamed, lambda x: any(holds(call, "'") for call in x.reply.calls)),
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
        "types-guessed",
        "tool-arguments",
        "Types are guessed with no schema, so `02134`, `1e5` and `yes` do not stay strings. "
        "lablup/mlxcel#1336",
        p.rewrites_strings(guessed),
        part="parser",
    ),
    incident(
        "concurrent-schemas-fail",
        "errors",
        "With speculation, some requests with a schema fail when they run together. "
        "vllm-project/vllm#52620",
        p.refuses("Internal server error", 500),
        only=p.both(p.has_schema, lambda x: any(map(p.has_schema, x.neighbours)), p.rate(0.25)),
        part="grammar",
    ),
    incident(
        "named-bare-call-stalls",
        "tool-arguments structured-output repetition",
        "A named call with no parameters is a brace and whitespace to the limit. "
        "ai-dynamo/dynamo#13789",
        bare_call_stalls,
        only=p.named_choice,
        part="grammar",
    ),
    incident(
        "required-enum-fails",
        "errors",
        "A required call fails if a tool has an enum. ggml-org/llama.cpp#23247",
        p.refuses("Internal server error", 500),
        only=p.both(
            lambda x: x.body.get("tool_choice") == "required",
            offers(lambda schema, _: "enum" in schema),
        ),
        part="grammar",
    ),
    incident(
        "list-never-empty",
        "structured-output",
        "The grammar has no empty list, so an item is made up. mlc-ai/xgrammar#238",
        p.constrains(fills_empty_list, calls=p.forced),
        part="grammar",
    ),
    incident(
        "greedy-end-token-fails",
        "errors",
        "Greedy under a schema, some prompts always fail on an end token that is not masked. "
        "EricLBuehler/mistral.rs#2204",
        p.refuses("Parser Error: the token does not satisfy the grammar", 500),
        only=p.both(lambda x: x.schema and x.body.get("temperature") == 0, p.some_prompts(10)),
        part="grammar",
    ),
    incident(
        "cut-reply-says-stop",
        "output-cap",
        "A reply that its limit cut ends with `stop`. PaddlePaddle/FastDeploy#4543",
        lambda x: setattr(x.reply, "ended", "stop"),
        only=lambda x: x.reply.ended == "length",
        part="sampler",
    ),
    incident(
        "stop-inside-token-missed",
        "token-leak garbled-output",
        "A stop string is missed unless it ends where a token does. vllm-project/vllm#3672",
        misses_stops(ends_inside_token),
        part="sampler",
    ),
    incident(
        "newer-limit-unread",
        "output-cap",
        "`max_tokens` is kept, and `max_completion_tokens` is unread. ikawrakow/ik_llama.cpp#2321",
        p.drops("max_completion_tokens"),
        part="sampler",
    ),
    incident(
        "greedy-top-p-refused",
        "errors parameter-fallback",
        "Temperature 0 is refused beside a `top_p` below 1. EricLBuehler/candle-vllm#307",
        p.refuses("top_p must be 1 when using greedy sampling"),
        only=lambda x: x.body.get("temperature") == 0 and x.body.get("top_p") not in (None, 1),
        part="sampler",
    ),
    incident(
        "restored-block-marks",
        "repetition garbled-output",
        "Now and then a hit on a block of 2,048 tokens gives only `!`. jundot/omlx#2255",
        lambda x: p.loops(x, "!"),
        only=p.both(hits(2048), p.rate(0.1)),
        part="cache",
    ),
    incident(
        "wrapped-window-merge-fails",
        "errors",
        "Prompts of unequal lengths fail together if one has outgrown the sliding window. "
        "ml-explore/mlx-lm#983",
        p.refuses("Shapes cannot be broadcast", 500),
        only=merges_wrapped_window,
        part="cache",
    ),
    incident(
        "slots-overbook-pool",
        "errors context-limit",
        "Each slot is promised the whole cache, so long requests fail when they run together. "
        "ggml-org/llama.cpp#23652",
        p.refuses("Context size has been exceeded.", 500),
        only=overfills_pool,
        part="cache",
    ),
    incident(
        "hit-on-cleared-context",
        "prompt-dropped context-truncated",
        "After an error, the next turn hits on a cleared cache, and only its last message is read. "
        "ROCm/FastFlowLM#542",
        reads_only_last_message,
        part="cache",
    ),
    incident(
        "echo-past-20k",
        "repetition garbled-output",
        "Past about 20,000 tokens, the model repeats itself or copies its prompt. "
        "vllm-project/vllm#47042",
        echoes_or_loops,
        only=p.longer_than(20_000),
        part="kernels",
    ),
    incident(
        "fragments-welded-on",
        "garbled-output tool-arguments",
        "After a long prompt, one token in 750 is a stray fragment, even when greedy. "
        "MiaAI-Lab/DeepSeek-v4-Flash-One-DGX-Spark#11",
        p.swaps_tokens(1 / 750, lambda x: x.chance.choice(("hed", "orton", "ipse", "apse"))),
        only=p.longer_than(6000),
        part="kernels",
    ),
    incident(
        "endless-soup-past-3k",
        "garbled-output repetition",
        "A prompt of over 3,000 tokens gets digits and punctuation up to the limit. "
        "ml-explore/mlx-lm#1453",
        lambda x: p.loops(x, "".join(x.chance.choices("0123456789.,:- ", k=60))),
        only=p.longer_than(3000),
        part="kernels",
    ),
    incident(
        "scratch-runs-out",
        "errors context-limit",
        "A prompt that fits the cache runs out of scratch memory past 20,000 tokens. "
        "pegainfer-project/pegainfer#333",
        p.refuses("Out of memory", 500),
        only=p.longer_than(20_000),
        part="kernels",
    ),
    incident(
        "parallel-results-refused",
        "errors",
        "The results of parallel calls go upstream as separate turns, and are refused. "
        "mlflow/mlflow#25788",
        p.refuses("The numbers of function responses and function calls differ"),
        only=follows("tool", "tool"),
        part="gateway",
    ),
    incident(
        "call-index-from-one",
        "tool-arguments errors",
        "Streamed calls are numbered from 1, so some clients lose them. BerriAI/litellm#32759",
        edits_call_deltas(lambda piece: piece.update(index=piece["index"] + 1)),
        only=p.both(p.streamed, p.calls),
        part="gateway",
    ),
    incident(
        "calls-under-other-choice",
        "tool-arguments empty-answer errors",
        "A call that is not a reply's first block streams under another choice. "
        "BerriAI/litellm#19506",
        numbers_choices_by_block,
        only=p.both(p.streamed, p.calls),
        part="gateway",
    ),
    incident(
        "schema-turns-call-to-text",
        "tool-markup structured-output",
        "Streamed beside a response schema, a real call's arguments come as the answer. "
        "BerriAI/litellm#34230",
        p.unparsed("content", lambda call: call.arguments),
        only=p.both(p.streamed, p.has_schema, p.calls),
        part="gateway",
    ),
    incident(
        "notice-joins-answer",
        "garbled-output token-leak structured-output",
        "A chunk with no choices, such as that of the usage, becomes an error notice in the "
        "answer. diegosouzapw/OmniRoute#3406",
        appends_notice,
        only=p.both(
            p.streamed, lambda x: (x.body.get("stream_options") or {}).get("include_usage")
        ),
        part="gateway",
    ),
    incident(
        "number-enum-refused",
        "errors",
        "A provider refuses a tool with an enum of numbers or booleans. "
        "NousResearch/hermes-agent#15082",
        p.refuses("Invalid value in enum: a string is expected"),
        only=offers(
            lambda schema, _: any(isinstance(each, int | float) for each in schema.get("enum", ()))
        ),
        part="gateway",
    ),
    incident(
        "some-replies-decay",
        "garbled-output uneven-fleet",
        "At a router, a reply now and then turns to rubbish after its first sentences. "
        "OpenRouterArchived/openrouter-runner#100",
        decays_after_opening,
        only=p.rate(0.1),
        part="replica",
    ),
)
