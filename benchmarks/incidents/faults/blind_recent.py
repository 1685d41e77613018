"""Reports of every part of the stack, written blind. The scan has since been tuned on them.

Where a report gives no rate or threshold, the one here is a guess. The labels are model-labelled.
"""

import re
from collections.abc import Callable
from typing import Any

from benchmarks.incidents import parts as p
from benchmarks.incidents.exchange import (
    Call,
    Exchange,
    Incident,
    incident,
    parsed,
    schemas_in,
    text_of,
)
from pytest_eai.records.values import CHARS_PER_TOKEN, JsonObject

DELTA_CHARS = 5 * CHARS_PER_TOKEN  # of a stream that is sent five tokens at a time
DRAFT_CHARS = 3 * CHARS_PER_TOKEN
POOL_TOKENS = 60_000
TILE_TOKENS = 512
STATE_TOKENS = 528

PLACEHOLDER = "[System: Empty message content sanitised to satisfy protocol]"


def parameter_schemas(x: Exchange) -> list[JsonObject]:
    roots = [function.get("parameters") for function in x.functions]
    return [schema for root in roots for schema, depth in schemas_in(root) if depth]


def lists_types(x: Exchange) -> bool:
    return any(isinstance(schema.get("type"), list) for schema in parameter_schemas(x))


def offers_string_enum(x: Exchange) -> bool:
    return any(each.get("type") == "string" and each.get("enum") for each in parameter_schemas(x))


def forgets_rare_characters(x: Exchange) -> None:
    """Those past the basic plane, such as emoji, stand for all that the vocabulary lacks."""
    for message in x.messages:
        content = message.get("content")
        for holder in content if isinstance(content, list) else [message]:
            key = "content" if holder is message else "text"
            if isinstance(holder.get(key), str):
                holder[key] = re.sub("[\U00010000-\U0010ffff]+", "<unk>", holder[key])


def collates_results(x: Exchange) -> None:
    kept: list[JsonObject] = []
    for message in x.messages:
        if kept and kept[-1]["role"] == message["role"] == "tool":
            kept[-1]["content"] = f"{text_of(kept[-1])}\n\n{text_of(message)}"
        else:
            kept.append(message)
    x.body["messages"] = kept


def mutes_past_calls(x: Exchange) -> None:
    for message in x.of_role("assistant"):
        if message.get("tool_calls") and text_of(message):
            message["content"] = None


def loses_qualified_calls(x: Exchange) -> None:
    x.reply.calls = [call for call in x.reply.calls if re.fullmatch(r"[\w-]+", call.name)]


def loses_multiline_calls(x: Exchange) -> None:
    def multiline(call: Call) -> bool:
        values = parsed(call.arguments)
        return isinstance(values, dict) and any(
            isinstance(value, str) and "\n" in value for value in values.values()
        )

    x.reply.calls = [call for call in x.reply.calls if not multiline(call)]


def ends_at_quoted_token(x: Exchange) -> None:
    if found := re.search(r"<\|im_end\|>|<im_end>|</s>", x.reply.content):
        p.says(x, x.reply.content[: found.start()])


def stutters_at_less_than(text: str) -> str:
    return re.sub(r"(\w+ ?<)( ?[^\s<]+\s*)", r"\1 \1\2\2", text)


def edits_call_deltas(x: Exchange, edit: Callable[[JsonObject], object]) -> None:
    def edited(deltas: list[JsonObject]) -> list[JsonObject]:
        for delta in deltas:
            for piece in delta.get("tool_calls", ()):
                edit(piece)
        return deltas

    x.restream = edited


def numbers_calls_by_tool(x: Exchange) -> None:
    places = {function["name"]: n for n, function in enumerate(x.functions)}
    indices = [places.get(call.name, -1) for call in x.reply.calls]
    if indices != list(range(len(indices))):
        edits_call_deltas(x, lambda piece: piece.update(index=indices[piece["index"]]))


def loses_short_arguments(x: Exchange) -> None:
    """They are lost if they fit into what is left of the delta in which they begin."""
    for call in x.reply.calls:
        if parsed(call.arguments) and len(call.arguments) <= x.chance.randint(1, DELTA_CHARS):
            call.arguments = ""


def patterns_a_listed_key(x: Exchange) -> bool:
    return isinstance(x.schema, dict) and any(
        re.search(pattern, key)
        for pattern in x.schema.get("patternProperties") or ()
        for key in x.schema.get("properties") or ()
    )


def format_swallows_reply(x: Exchange) -> None:
    if x.reply.content:
        x.reply.reasoning, x.reply.content = "", ""


def frees_tuple(x: Exchange, value: Any, schema: JsonObject) -> Any:
    """In three of the report's four replies, a number stands where the first string should."""
    if schema.get("prefixItems") and isinstance(value, list) and value and x.chance.random() < 0.75:
        first = x.chance.randrange(10**8) if isinstance(value[0], str) else "hello"
        return [first, *value[1:]]
    return value


def penalty_in_batch(x: Exchange) -> bool:
    return any(each.body.get("frequency_penalty") for each in (x, *x.neighbours))


def seeds_differ(x: Exchange) -> bool:
    return any(other.body.get("seed") != x.body.get("seed") for other in x.neighbours)


def drafts_past_stop(x: Exchange) -> None:
    """Drafts are copied from the prompt, and a stop string inside one is not looked for."""
    given = x.body.get("stop") or ()
    stops = [stop for stop in ([given] if isinstance(given, str) else given) if stop]
    if not any(stop in x.prompt for stop in stops):
        return
    del x.body["stop"]
    text = x.reply.content
    for found in re.finditer("|".join(map(re.escape, stops)), text):
        if text[max(found.start() - DRAFT_CHARS, 0) : found.end()] not in x.prompt:
            p.says(x, text[: found.start()])
            return


def caches_by_question(x: Exchange) -> None:
    """Only a tool loop's later steps are modelled: they get the reply to its first."""
    if not (questions := x.of_role("user")):
        return
    key = text_of(questions[-1])
    if not p.after_result(x):
        x.memory.setdefault(key, x)
    elif (first := x.memory.get(key)) and all(first is not other for other in x.neighbours):
        p.answers_as(x, first)


def recites_prompt(x: Exchange) -> None:
    start = x.chance.randrange(len(x.prompt) // 2)
    x.reply.reasoning, x.reply.reasoning_tokens = "", 0
    p.says(x, x.prompt[start : start + 100 * CHARS_PER_TOKEN])


def pool_is_full(x: Exchange) -> bool:
    held = sum(each.reply.prompt_tokens + each.reply.completion_tokens for each in x.neighbours)
    return held > 0 and held + x.length > POOL_TOKENS


def splices_fragment(x: Exchange) -> None:
    def spliced(text: str) -> str:
        source, at = x.chance.randrange(len(text) + 1), x.chance.randrange(len(text) + 1)
        return text[:at] + text[source : source + 3 * CHARS_PER_TOKEN] + text[at:]

    p.rewrites_content(spliced)(x)
    p.rewrites_arguments(spliced, slice(1))(x)


def repeats_past_tile(x: Exchange) -> None:
    """The first token comes from the prefill, which is sound at any length."""
    reply = x.reply
    sound = max(TILE_TOKENS - reply.prompt_tokens, 1)
    if reply.completion_tokens <= sound:
        return
    filler = " the" * 2000
    if sound < reply.reasoning_tokens:
        reply.reasoning_tokens = min(x.output_limit or 2000, 2000)
        thought = reply.reasoning[: sound * CHARS_PER_TOKEN] + filler
        reply.reasoning = thought[: reply.reasoning_tokens * CHARS_PER_TOKEN]
        p.says(x, "", ended="length")
    else:
        answer = reply.content + "".join(map(p.json_markup, reply.calls))
        head = answer[: (sound - reply.reasoning_tokens) * CHARS_PER_TOKEN]
        p.says(x, head + filler, ended="length")


def short_chunk_spoils_block(x: Exchange) -> None:
    """By what the block held, a reply is plausible, subtly wrong, or all token 0."""
    prompt, size = x.prompt, STATE_TOKENS * CHARS_PER_TOKEN
    blocks = [hash(prompt[:end]) for end in range(size, len(prompt), size)]
    resumed = next((block for block in reversed(blocks) if block in x.memory), None)
    spoiled = x.memory.get(resumed)
    for block in blocks:
        x.memory.setdefault(block, False)
    if blocks and x.length % STATE_TOKENS in (1, 2):
        spoiled = x.memory[blocks[-1]] = True
    if spoiled and (draw := x.chance.randrange(3)):
        if draw == 1:
            p.misremembers(x)
        else:
            p.loops(x, "!")


def keeps_only_finish_reason(x: Exchange) -> None:
    x.reply.calls, x.reply.ended = [], x.reply.ended or "tool_calls"


def moves_fragments_on(x: Exchange) -> None:
    """A delta with no id is taken for another call, once."""
    edits_call_deltas(x, lambda piece: piece.update(index=piece["index"] + ("id" not in piece)))


def fills_empty_turns(x: Exchange) -> None:
    empty = [turn for turn in x.of_role("assistant") if turn.get("content") == ""]
    for turn in empty:
        turn["content"] = PLACEHOLDER
    if empty and x.chance.random() < 0.2:
        made = x.reply.calls
        p.says(x, PLACEHOLDER)
        x.reply.calls = made


def some_hosts_stop_loop(x: Exchange) -> None:
    host = x.chance.randrange(8)
    x.envelope["provider"] = f"host-{host}"
    if host < 2 and x.past_calls:
        x.reply.calls = []


# Each story ends with the GitHub issue or pull request that reports it.
RECENT: tuple[Incident, ...] = (
    incident(
        "enum-breaks-template",
        "errors",
        "A tool with an enum of strings cannot be rendered. lmstudio-ai/lmstudio-bug-tracker#2238",
        p.refuses("Error rendering prompt with jinja template: Unknown test: sequence"),
        only=offers_string_enum,
        part="template",
    ),
    incident(
        "type-list-breaks-template",
        "errors",
        "A tool parameter with a list of types cannot be rendered. ggml-org/llama.cpp#21347",
        p.refuses("While executing FilterExpression: no filter 'upper' for an Array", 500),
        only=lists_types,
        part="template",
    ),
    incident(
        "no-byte-fallback",
        "prompt-template prompt-dropped garbled-output tool-arguments",
        "A character outside the vocabulary is read as the unknown token. ggml-org/llama.cpp#28862",
        forgets_rare_characters,
        part="template",
    ),
    incident(
        "results-collated",
        "prompt-template prompt-dropped",
        "Tool results in a row are rendered as one. ollama/ollama#10273",
        collates_results,
        part="template",
    ),
    incident(
        "past-preamble-lost",
        "prompt-dropped prompt-template",
        "Text that was written beside a past call is not rendered. vllm-project/vllm#28729",
        mutes_past_calls,
        part="template",
    ),
    incident(
        "userless-round-refused",
        "errors",
        "A tool round with no user message cannot be rendered. ollama/ollama#18303",
        p.refuses("no user query found in messages", 500),
        only=lambda x: not x.of_role("user"),
        part="template",
    ),
    incident(
        "qualified-name-lost",
        "empty-answer tool-arguments tool-markup",
        "A call vanishes if its tool's name has a colon or a dot. Blaizzy/mlx-vlm#1365",
        loses_qualified_calls,
        part="parser",
    ),
    incident(
        "multiline-call-lost",
        "empty-answer tool-arguments tool-markup",
        "A call vanishes if one of its strings has a line break. nobodywho-ooo/nobodywho#735",
        loses_multiline_calls,
        part="parser",
    ),
    incident(
        "quoted-end-token-stops",
        "garbled-output output-cap empty-answer token-leak",
        "An answer ends where it spells out an end token. lmstudio-ai/lmstudio-bug-tracker#1509",
        ends_at_quoted_token,
        part="parser",
    ),
    incident(
        "less-than-stutters",
        "garbled-output repetition",
        "Streamed after thought and with no tools, the text around a `<` may come twice. "
        "vllm-project/vllm#46183",
        p.rewrites_content(stutters_at_less_than),
        only=p.both(p.streamed, p.unless(p.has_tools), lambda x: x.reply.reasoning, p.rate(0.3)),
        part="parser",
    ),
    incident(
        "missing-tag-empties-call",
        "tool-arguments",
        "Under load, a value now and then lacks its opening tag, and the arguments become `{}`. "
        "vllm-project/vllm#49248",
        p.rewrites_arguments(lambda _: "{}", slice(1)),
        only=p.both(p.in_flight(4), p.rate(0.05)),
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
        "short-arguments-lost",
        "tool-arguments",
        "Arguments that begin and end in one delta of a coarse stream arrive empty. "
        "vllm-project/vllm#48852",
        loses_short_arguments,
        only=p.streamed,
        part="parser",
    ),
    incident(
        "patterned-key-stalls",
        "structured-output repetition",
        "If `patternProperties` covers a listed key, the reply is a brace and endless whitespace. "
        "guidance-ai/llguidance#265",
        lambda x: p.says(x, "{" + "  \r\n" * 2000, ended="length"),
        only=patterns_a_listed_key,
        part="grammar",
    ),
    incident(
        "later-turn-json-null",
        "structured-output empty-answer",
        "After a past answer, a schema binds the channel markers too, and the content is null. "
        "vllm-project/vllm#30557",
        format_swallows_reply,
        only=p.both(p.has_schema, lambda x: x.of_role("assistant")),
        part="grammar",
    ),
    incident(
        "tuple-unconstrained",
        "structured-output",
        "The types and constants in `prefixItems` are not kept. theroyallab/tabbyAPI#131",
        p.constrains(frees_tuple, calls=lambda _: False),
        only=lambda x: x.schema,
        part="grammar",
    ),
    incident(
        "penalty-spoils-batch",
        "garbled-output hidden-sampling tool-arguments",
        "One request's `frequency_penalty` corrupts every reply in its batch. "
        "huggingface/text-generation-inference#1811",
        p.swaps_tokens(0.1, lambda x: p.rubbish(x, CHARS_PER_TOKEN)),
        only=penalty_in_batch,
        part="sampler",
    ),
    incident(
        "mixed-seeds-lose-tokens",
        "garbled-output tool-arguments",
        "With speculation, a reply loses or garbles tokens beside a request with another seed. "
        "vllm-project/vllm#9441",
        p.swaps_tokens(0.03, lambda x: x.chance.choice(("", p.rubbish(x, CHARS_PER_TOKEN)))),
        only=seeds_differ,
        part="sampler",
    ),
    incident(
        "stop-inside-draft",
        "token-leak garbled-output",
        "A stop string is missed where the reply copies it from the prompt. "
        "snowflakedb/ArcticInference#161",
        drafts_past_stop,
        part="sampler",
    ),
    incident(
        "cache-replays-first-step",
        "identical-repeats prompt-dropped repetition cross-talk",
        "A response cache reads only the last question, so a tool loop repeats its first call. "
        "radicalbit/radicalbit-ai-gateway#29",
        caches_by_question,
        part="cache",
    ),
    incident(
        "transfer-recites-prompt",
        "garbled-output repetition",
        "After its cache moves to the decoder, a long prompt often gets its own middle back. "
        "vllm-project/vllm#52617",
        recites_prompt,
        only=p.both(p.longer_than(256), p.rate(0.7)),
        part="cache",
    ),
    incident(
        "full-pool-splices",
        "garbled-output structured-output tool-arguments cross-talk",
        "While an eight-bit cache is full, 4 replies in 30 have a fragment in the wrong place. "
        "vllm-project/vllm#50702",
        splices_fragment,
        only=p.both(pool_is_full, p.rate(4 / 30)),
        part="cache",
    ),
    incident(
        "middling-batch-corrupt",
        "garbled-output",
        "Batches of three to eight are corrupt, and smaller and larger ones are sound. "
        "ggml-org/llama.cpp#7903",
        p.babbles,
        only=p.both(p.in_flight(3), p.unless(p.in_flight(9))),
        part="kernels",
    ),
    incident(
        "decode-fails-past-512",
        "repetition garbled-output",
        "From position 512 on, each token but a reply's first is the same word. "
        "aws-neuron/neuronx-distributed-inference#106",
        repeats_past_tile,
        part="kernels",
    ),
    incident(
        "short-chunk-spoils-block",
        "garbled-output repetition tool-arguments cross-talk",
        "A prompt that ends a token or two past a block spoils its reply, and later hits on that "
        "block. vllm-project/vllm#56196",
        short_chunk_spoils_block,
        part="kernels",
    ),
    incident(
        "whole-reply-loses-calls",
        "empty-answer tool-arguments tool-markup",
        "A whole reply ends with `tool_calls`, and never has any. api7/aisix#170",
        keeps_only_finish_reason,
        only=p.both(p.unless(p.streamed), p.calls),
        part="gateway",
    ),
    incident(
        "fragments-under-next-index",
        "tool-arguments",
        "A call's arguments stream under the index after its own. Portkey-AI/gateway#1537",
        moves_fragments_on,
        only=p.both(p.streamed, p.calls),
        part="gateway",
    ),
    incident(
        "placeholder-comes-back",
        "prompt-template token-leak garbled-output",
        "An empty past turn is filled with a notice, which the model sometimes gives as its text. "
        "BerriAI/litellm#24498",
        fills_empty_turns,
        part="gateway",
    ),
    incident(
        "call-deltas-lack-index",
        "tool-arguments errors",
        "Streamed calls have no `index`, so strict clients discard them. CaddyGlow/ccproxy-api#49",
        lambda x: edits_call_deltas(x, lambda piece: piece.pop("index")),
        only=p.both(p.streamed, p.calls),
        part="gateway",
    ),
    incident(
        "some-hosts-stop-loop",
        "uneven-fleet empty-answer tool-arguments tool-markup",
        "At some hosts of a router, a tool loop's later calls do not come through. "
        "anomalyco/opencode#1710",
        some_hosts_stop_loop,
        part="replica",
    ),
)
