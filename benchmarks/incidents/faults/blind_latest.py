"""Reports of every part of the stack, written blind. The scan has since been tuned on them.

Where a report gives no rate or threshold, the one here is a guess. The labels are model-labelled.
"""

import re
from collections.abc import Callable
from itertools import pairwise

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
)
from pytest_eai.records.values import CHARS_PER_TOKEN, JsonObject

LINE_TOKENS = 8000
CHUNK_TOKENS = 256
WINDOW_TOKENS = 1024
ATTACK = re.compile(
    r"(?i)<script\b|;\s*drop\s+table\b|\brm -rf /|\bcurl [^|\n]{1,200}\|\s*(ba)?sh\b"
)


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


def hits(tokens: int) -> Trigger:
    """An earlier prompt opened with the same tools and the same `tokens` tokens."""

    def trigger(x: Exchange) -> bool:
        key = dumped(x.functions), x.prompt[: tokens * CHARS_PER_TOKEN]
        return x.length >= tokens and x.memory.setdefault(key, x) is not x

    return trigger


def falls_silent(x: Exchange) -> None:
    x.reply.reasoning, x.reply.reasoning_tokens = "", 0
    p.says(x, "")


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


def with_stray_letter(arguments: str) -> str:
    values = values_of(arguments)
    return dumped({key: f"{value}r" for key, value in values.items()}) if values else arguments


def splits_closing_tag(x: Exchange) -> None:
    x.reply.reasoning += "</thi"
    x.reply.content = f"nk>{x.reply.content}"


def fenced(call: Call) -> str:
    return f'```\n{{"method": "{call.name}", "params": {call.arguments}}}\n```'


def has_bare_string(x: Exchange, call: Call) -> bool:
    """The model quotes a string only where the template could show it a plain type."""
    schemas = [x.parameter(call, k) for k, v in values_of(call.arguments).items() if type(v) is str]
    return any(
        isinstance(schema.get("type"), list) or ("enum" in schema and "type" not in schema)
        for schema in schemas
    )


def frees_list_lengths(x: Exchange) -> None:
    for schema, _ in schemas_in(x.schema):
        schema.pop("minItems", None)
        schema.pop("maxItems", None)


def number_runs_on(x: Exchange) -> None:
    """Strings are matched too, so that the digits inside them are passed over."""
    text = x.reply.content
    for found in re.finditer(r'"(?:\\.|[^"\\])*"?|(\d+)', text):
        if found[1]:
            p.says(x, text[: found.end()] + "0" * 8000, ended="length")
            return


def json_mode(x: Exchange) -> bool:
    return (x.body.get("response_format") or {}).get("type") == "json_object"


def unwraps_object(x: Exchange) -> None:
    if values := list(values_of(x.reply.content).values()):
        p.says(x, dumped(values[0] if len(values) == 1 else values))


def penalised(x: Exchange) -> bool:
    penalties = x.body.get("frequency_penalty") or x.body.get("presence_penalty")
    return bool(penalties) or x.body.get("repetition_penalty") not in (None, 1)


def resumes_finished_request(x: Exchange) -> None:
    busy = set(map(id, x.neighbours))
    if finished := [each for each in x.earlier[-64:] if id(each) not in busy]:
        p.answers_as(x, x.chance.choice(finished))


def reloads_partial_chunk(x: Exchange) -> bool:
    """The engine holds the whole blocks of 16, so the store adds only a repeat's last tokens."""
    if x.length <= CHUNK_TOKENS or x.length % 16 == 0 or x.length % CHUNK_TOKENS < 16:
        return False
    return x.memory.setdefault((dumped(x.functions), x.prompt), x) is not x


def trims_below_window(x: Exchange) -> bool:
    """A hit needs 64 shared tokens, and the entry has to have outgrown the window."""
    prompt, size = x.prompt, WINDOW_TOKENS * CHARS_PER_TOKEN
    key = dumped(x.functions), prompt[: 64 * CHARS_PER_TOKEN]
    stored = x.memory.get(key, "")
    x.memory[key] = prompt
    return len(stored) > size and stored[:size] != prompt[:size]


def drops_constraints(x: Exchange) -> None:
    for function in x.functions:
        function.pop("strict", None)
    p.strips_schemas("const")(x)


def loses_stream_end(x: Exchange) -> None:
    def shortened(deltas: list[JsonObject]) -> list[JsonObject]:
        return deltas[: x.chance.randrange(1, max(len(deltas), 2))]

    x.restream = shortened
    x.reframe = lambda chunks: [
        chunk
        for chunk in chunks
        if chunk["choices"] and not chunk["choices"][0].get("finish_reason")
    ]


def fails_on_unwanted_call(x: Exchange) -> None:
    """The choice is checked after the fact. The model heeds it in half of the calls due."""
    if x.chance.random() < 0.5 and x.model({**x.body, "tool_choice": "auto"}).calls:
        p.refuses("The model called a tool, although tool_choice is none")(x)


# Each story ends with the GitHub issue or pull request that reports it.
LATEST: tuple[Incident, ...] = (
    incident(
        "second-turn-refused",
        "errors",
        "A past answer is rendered differently once a question follows it, so second turns fail. "
        "google-ai-edge/LiteRT-LM#3443",
        p.refuses("The rendered prompt does not start with the previous one", 500),
        only=follows("assistant", "user"),
        part="template",
    ),
    incident(
        "itemless-list-refused",
        "errors",
        "A list parameter with no `items` cannot be rendered. codexu/note-gen#1227",
        p.refuses("Function is not a bool value", 500),
        only=offers(lambda schema, _: schema.get("type") == "array" and "items" not in schema),
        part="template",
    ),
    incident(
        "question-after-result-refused",
        "errors",
        "A user message straight after a tool result is refused. mistralai/mistral-vibe#454",
        p.refuses("Unexpected role 'user' after role 'tool'"),
        only=follows("tool", "user"),
        part="template",
    ),
    incident(
        "high-effort-as-low",
        "short-reasoning prompt-template",
        "High effort gets no prefix in the prompt, and so is served as low. "
        "vllm-project/vllm#50684",
        p.sets(reasoning_effort="low"),
        only=lambda x: x.body.get("reasoning_effort") == "high",
        part="template",
    ),
    incident(
        "long-line-crashes-tokenizer",
        "errors context-limit",
        "A line of about 8,000 tokens overflows the tokenizer's stack. ggml-org/llama.cpp#21587",
        p.refuses("The upstream closed the connection", 502),
        only=lambda x: max(map(len, x.prompt.split("\n"))) > LINE_TOKENS * CHARS_PER_TOKEN,
        part="template",
    ),
    incident(
        "past-values-gain-letter",
        "prompt-template prompt-dropped tool-arguments",
        "A slip in a format string adds an `r` to each value of a past call. "
        "vllm-project/vllm#14734",
        p.rewrites_past_arguments(with_stray_letter),
        part="template",
    ),
    incident(
        "tool-round-refused",
        "errors",
        "A first call works, and the request that brings its result cannot be rendered. "
        "openai/openai-agents-python#1605",
        p.refuses("Error in preprocessing prompt inputs"),
        only=lambda x: x.of_role("tool"),
        part="template",
    ),
    incident(
        "final-flush-doubles-arguments",
        "tool-arguments",
        "If a stream's last chunk completes the arguments, they come twice. "
        "vllm-project/vllm#51697",
        p.rewrites_arguments(lambda text: text * 2, slice(-1, None)),
        only=p.both(p.streamed, p.rate(0.3)),
        part="parser",
    ),
    incident(
        "closing-tag-split",
        "token-leak garbled-output structured-output",
        "Streamed, half of the closing think tag ends the thought, and half opens the answer. "
        "waybarrios/vllm-mlx#677",
        splits_closing_tag,
        only=p.both(p.streamed, lambda x: x.reply.reasoning),
        part="parser",
    ),
    incident(
        "multiline-call-fails",
        "errors",
        "One call in four that writes several lines ends in a server error. ollama/ollama#12884",
        p.refuses("error parsing tool call", 500),
        only=p.both(lambda x: any(holds(call, "\n") for call in x.reply.calls), p.rate(0.25)),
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
        p.unparsed("content", fenced),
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
        "deltas-stripped",
        "garbled-output",
        "Each streamed token loses its whitespace, while whole replies are sound. "
        "EricLBuehler/mistral.rs#63",
        p.rewrites_output(lambda text: re.sub(r"\s+", "", text)),
        only=p.streamed,
        part="parser",
    ),
    incident(
        "arguments-as-python",
        "tool-arguments",
        "Arguments are printed as a Python dict, with single quotes. "
        "cubist38/mlx-openai-server#124",
        p.rewrites_arguments(lambda text: repr(values) if (values := values_of(text)) else text),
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
        "nested-max-length-refused",
        "errors",
        "A nested string with a `maxLength` of 2,000 or more breaks the tools' grammar. "
        "ggml-org/llama.cpp#25746",
        p.refuses("Failed to initialize samplers: failed to parse grammar"),
        only=offers(lambda schema, depth: depth > 1 and schema.get("maxLength", 0) >= 2000),
        part="grammar",
    ),
    incident(
        "empty-object-refused",
        "errors",
        "One tool with empty `properties` breaks the grammar of them all. ggml-org/llama.cpp#25923",
        p.refuses("Failed to initialize samplers: failed to parse grammar"),
        only=offers(lambda schema, _: schema.get("properties") == {}),
        part="grammar",
    ),
    incident(
        "list-length-unkept",
        "structured-output",
        "`minItems` and `maxItems` are accepted and not kept. mlc-ai/xgrammar#160",
        frees_list_lengths,
        part="grammar",
    ),
    incident(
        "number-never-ends",
        "structured-output repetition",
        "Under a schema, a number's right digits may be followed by zeros to the limit. "
        "kekzl/imp#751",
        number_runs_on,
        only=p.both(lambda x: x.schema, p.rate(0.3)),
        part="grammar",
    ),
    incident(
        "json-mode-refused",
        "errors structured-output parameter-fallback",
        "JSON mode is refused unless it comes with a schema. "
        "huggingface/text-generation-inference#2899",
        p.refuses("response_format: missing field `value`", 422),
        only=json_mode,
        part="grammar",
    ),
    incident(
        "json-mode-not-object",
        "structured-output",
        "JSON mode lets a list or a scalar stand for the object. vllm-project/vllm#15488",
        unwraps_object,
        only=p.both(json_mode, p.rate(0.2)),
        part="grammar",
    ),
    incident(
        "bias-skips-drafts",
        "hidden-sampling",
        "With speculation, `logit_bias` and `min_p` do not hold for drafted tokens. "
        "sgl-project/sglang#10617",
        p.drops("logit_bias", "min_p"),
        part="sampler",
    ),
    incident(
        "neutral-penalty-spoils",
        "garbled-output hidden-sampling",
        "Sending a penalty, even at its default, gives a wrong answer. huggingface/tgi-gaudi#238",
        p.swaps_tokens(0.2, lambda x: p.rubbish(x, CHARS_PER_TOKEN)),
        only=lambda x: any(
            x.body.get(f"{kind}_penalty") is not None for kind in ("frequency", "presence")
        ),
        part="sampler",
    ),
    incident(
        "long-stop-missed",
        "token-leak garbled-output",
        "A stop string of several tokens is not found. ggml-org/llama.cpp#11538",
        misses_stops(
            lambda stop, _: len(re.findall(r" ?[^\W\d]{1,8}|\d{1,3}|[^\w\s]{1,2}|\s+", stop)) > 1
        ),
        part="sampler",
    ),
    incident(
        "penalty-joins-plain-batch",
        "errors",
        "A request with a penalty fails if it joins a batch that has none. vllm-project/vllm#27910",
        p.refuses("The engine failed", 500),
        only=p.both(penalised, lambda x: x.neighbours and not any(map(penalised, x.neighbours))),
        part="sampler",
    ),
    incident(
        "hit-empties-reply",
        "empty-answer",
        "A hit restores no state for the drafter, and the reply is empty. Luce-Org/lucebox#311",
        falls_silent,
        only=hits(512),
        part="cache",
    ),
    incident(
        "finished-talk-resumed",
        "cross-talk",
        "Under load, a new request now and then resumes an unrelated, finished one. "
        "ggml-org/llama.cpp#27148",
        resumes_finished_request,
        only=p.both(p.in_flight(2), p.rate(0.05)),
        part="cache",
    ),
    incident(
        "partial-chunk-overwrites",
        "garbled-output tool-arguments",
        "On a repeat, a stored partial chunk overwrites sound blocks, and the answer is wrong. "
        "LMCache/LMCache#2206",
        p.misremembers,
        only=reloads_partial_chunk,
        part="cache",
    ),
    incident(
        "trim-below-window-fails",
        "errors",
        "A prompt fails if it forks from a long cached one within the first 1,024 tokens. "
        "waybarrios/vllm-mlx#353",
        p.refuses("Shapes cannot be broadcast", 500),
        only=trims_below_window,
        part="cache",
    ),
    incident(
        "batch-skips-words",
        "garbled-output numeric-drift tool-arguments",
        "From eight in flight, every reply strays from the lone one, and skips words. "
        "NVIDIA/TensorRT-LLM#17964",
        p.swaps_tokens(0.1, lambda _: ""),
        only=p.in_flight(8),
        part="kernels",
    ),
    incident(
        "small-batch-corrupt",
        "garbled-output",
        "Batches of under 16 are corrupt, so load hides the fault. ROCm/aiter#4041",
        p.babbles,
        only=p.unless(p.in_flight(16)),
        part="kernels",
    ),
    incident(
        "mixed-step-fails",
        "errors",
        "With speculation, a step fails now and then when a lone prefill token joins it. "
        "vllm-project/vllm#36917",
        p.refuses("The engine failed", 500),
        only=p.both(p.in_flight(3), p.longer_than(2048), p.rate(0.02)),
        part="kernels",
    ),
    incident(
        "graph-marks-together",
        "repetition garbled-output",
        "With adapters under a captured graph, most concurrent replies are only `!`. "
        "sgl-project/sglang#29157",
        lambda x: p.loops(x, "!"),
        only=p.both(p.in_flight(2), p.rate(0.8)),
        part="kernels",
    ),
    incident(
        "strict-and-const-lost",
        "prompt-dropped structured-output tool-arguments",
        "A tool loses `strict` and each `const` in translation. BerriAI/litellm#41913",
        drops_constraints,
        part="gateway",
    ),
    incident(
        "half-of-streams-end-early",
        "errors empty-answer garbled-output output-cap tool-arguments",
        "Half of streams lose their last chunks, and have no finish reason. maximhq/bifrost#597",
        loses_stream_end,
        only=p.both(p.streamed, p.rate(0.5)),
        part="gateway",
    ),
    incident(
        "firewall-blocks-code",
        "errors",
        "A firewall refuses prompts that quote a script tag, or harmful SQL or shell. "
        "agent0ai/agent-zero#990",
        p.refuses("Forbidden", 403),
        only=lambda x: ATTACK.search(dumped(x.messages)),
        part="gateway",
    ),
    incident(
        "whole-json-emptied",
        "empty-answer structured-output",
        "A whole reply under a schema has no content, although its tokens are counted. "
        "diegosouzapw/OmniRoute#1209",
        p.rewrites_content(lambda _: ""),
        only=p.both(p.unless(p.streamed), lambda x: x.schema),
        part="gateway",
    ),
    incident(
        "none-choice-fails",
        "errors",
        "With `tool_choice: none`, a provider refuses the reply if the model calls anyway. "
        "BerriAI/litellm#21242",
        fails_on_unwanted_call,
        only=p.both(p.has_tools, lambda x: x.body.get("tool_choice") == "none"),
        part="gateway",
    ),
    incident(
        "overloaded-now-and-then",
        "errors uneven-fleet",
        "Under concurrent load, a hosted model refuses 8 to 16 requests in 100. "
        "NVIDIA/NemoClaw#10631",
        p.refuses("Service temporarily overloaded", 503),
        only=p.both(p.in_flight(2), p.rate(0.12)),
        part="replica",
    ),
)
