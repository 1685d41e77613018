"""Reports whose faults were written with no sight of the probes. The scan is not tuned on them.

Where a report gives no rate or threshold, the one here is a guess. The labels are model-labelled.
"""

import re
from collections.abc import Callable, Iterator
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
from pytest_eai.records.values import CHARS_PER_TOKEN, JsonObject, texts_in

CACHE_BLOCK_CHARS = 1152 * CHARS_PER_TOKEN
HASH_BLOCK_CHARS = 64 * CHARS_PER_TOKEN
DRAFT_BLOCK_CHARS = 64 * CHARS_PER_TOKEN
CHECKPOINTED_TOKENS = 6 * 2048
RECENT_REQUESTS = 64
STRING_MARK = '<|"|>'


def values_of(call: Call) -> JsonObject:
    values = parsed(call.arguments)
    return values if isinstance(values, dict) else {}


def strings_of(call: Call) -> list[str]:
    return [text for _, text in texts_in(values_of(call))]


def keys_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from keys_in(item)


def any_call(test: Callable[[Call], object]) -> Trigger:
    return lambda x: any(map(test, x.reply.calls))


def renames_calls(change: Callable[[str], str]) -> Fault:
    def fault(x: Exchange) -> None:
        for call in x.reply.calls:
            call.name = change(call.name)

    return fault


def writes_nothing(x: Exchange) -> None:
    x.reply.reasoning, x.reply.reasoning_tokens, x.reply.logprobs = "", 0, None
    p.says(x, "")


def sends_nothing(x: Exchange) -> None:
    """The nearest that the proxy comes to an empty body with status 200."""
    writes_nothing(x)
    x.reports_usage = False
    if p.streamed(x):
        x.reframe = lambda _: []


def trims_last_result(x: Exchange) -> None:
    """Of the four tokens, one is the turn's end, and the others are a character or two each."""
    x.messages[-1]["content"] = text_of(x.messages[-1])[:-3]


def closes_bracket_early(call: Call) -> bool:
    return any(text.count("]") > text.count("[") for text in strings_of(call))


def up_to_bracket(call: Call) -> str:
    written = ", ".join(f"{key}={dumped(value)}" for key, value in values_of(call).items())
    head, bracket, _ = f"[{call.name}({written})]".partition("]")
    return head + bracket


def misses_opening_mark(x: Exchange) -> None:
    for call in x.reply.calls:
        values = values_of(call)
        key = next((key for key, value in values.items() if isinstance(value, str)), None)
        if key is not None and x.chance.random() < 0.2:
            marked = dumped(values | {key: values[key] + STRING_MARK})
            call.arguments = "" if p.streamed(x) else marked


def arguments_first(call: Call) -> str:
    return f'[{{"arguments": {call.arguments}, "name": "{call.name}"}}]'


def has_marked_key(call: Call) -> bool:
    return any(key.startswith("@") for key in keys_in(values_of(call)))


def quotes_branch(value: Any, schema: JsonObject) -> Any:
    branches = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    listed = any(
        isinstance(branch, dict) and value in (branch.get("const"), *branch.get("enum", ()))
        for branch in branches
    )
    return f'"{value}"' if isinstance(value, str) and listed else value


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


def spoils_item_key(x: Exchange, value: Any, _: JsonObject) -> Any:
    if not isinstance(value, list) or not value or not isinstance(value[0], dict) or not value[0]:
        return value
    if x.chance.random() >= 0.5:
        return value
    (_, first), *others = value[0].items()
    return [{"!": first, **dict(others)}]


def mistypes_listed_key(x: Exchange, value: Any, schema: JsonObject) -> Any:
    if not isinstance(value, dict) or schema.get("additionalProperties", False) is False:
        return value
    listed = schema.get("properties", {})
    return {
        key: dumped(item)
        if key in listed and isinstance(item, int | float) and x.chance.random() < 0.1
        else item
        for key, item in value.items()
    }


def leaves_trailing_comma(x: Exchange) -> None:
    if parsed(x.reply.content) is None:
        return
    for found in re.finditer(r'"(?:[^"\\]|\\.)*"|\[\s*\]|(\])', x.reply.content):
        if found[1]:
            at = found.start()
            x.reply.content = f"{x.reply.content[:at].rstrip()},{x.reply.content[at:]}"
            return


def keeps_call_bias(x: Exchange) -> None:
    if p.forced(x):
        x.memory["biased"] = True
    elif x.memory.get("biased") and not p.has_schema(x):
        p.loops(x, "<|tool_call>")


def spends_limit_on_drafts(x: Exchange) -> None:
    if limit := x.output_limit:
        p.caps_output(max(1, limit * 47 // 100))(x)


def penalises_prompt(x: Exchange) -> None:
    """A word that the reply copies is avoided, the more so the more often the prompt has it."""
    presence = x.body.get("presence_penalty") or 0
    frequency = x.body.get("frequency_penalty") or 0
    if presence <= 0 and frequency <= 0:
        return
    prompt = x.prompt

    def avoided(word: re.Match[str]) -> str:
        count = prompt.count(word[0])
        penalty = presence + frequency * count if count else 0
        return word[0].swapcase() if x.chance.random() < penalty / 20 else word[0]

    p.rewrites_output(lambda text: re.sub(r"[A-Za-z]{3,}", avoided, text))(x)


def without_block_ends(text: str) -> str:
    """Each block loses about four short tokens."""
    step = DRAFT_BLOCK_CHARS + 6
    return "".join(text[at : at + DRAFT_BLOCK_CHARS] for at in range(0, len(text), step))


def inherits_end_policy(x: Exchange) -> None:
    """The generator is built again only when one of these four settings changes."""
    settings = [x.body.get(name) for name in ("temperature", "top_p", "min_p", "top_k")]
    if x.memory.get("settings") != settings:
        x.memory["settings"], x.memory["endless"] = settings, bool(x.body.get("ignore_eos"))
    if x.memory["endless"] and not x.body.get("ignore_eos"):
        p.says(x, (f"{x.reply.content}\nassistant\n" * 800)[:8000], ended="length")


def takes_partly_equal_block(x: Exchange) -> None:
    if len(prompt := x.prompt) < CACHE_BLOCK_CHARS:
        return
    for other in reversed(x.earlier[-RECENT_REQUESTS:]):
        pairs = enumerate(zip(prompt, other.prompt, strict=False))
        fork = next((n for n, (ours, theirs) in pairs if ours != theirs), 0)
        if fork >= CACHE_BLOCK_CHARS and fork % CACHE_BLOCK_CHARS >= HASH_BLOCK_CHARS:
            if x.chance.random() < 0.3:
                p.answers_as(x, other)
            return


def keeps_culled_turns(x: Exchange) -> None:
    """One slot holds the last conversation, and early turns that the client took out come back."""
    held, x.memory["held"] = x.memory.get("held", []), list(x.messages)
    if sum(len(text_of(turn)) for turn in held) < CHECKPOINTED_TOKENS * CHARS_PER_TOKEN:
        return
    pairs = enumerate(zip(held, x.messages, strict=False))
    fork = next((n for n, (old, new) in pairs if old != new), None)
    if fork and x.messages[fork] in held[fork + 1 :]:
        resumed = held.index(x.messages[fork], fork + 1)
        x.body["messages"] = [*held[:resumed], *x.messages[fork:]]


def repeats_prompt(x: Exchange) -> bool:
    key = dumped([x.functions, x.messages])
    return x.memory.setdefault(key, x) is not x


def answers_earlier_question(x: Exchange) -> None:
    asked = [n for n, message in enumerate(x.messages) if message["role"] == "user"]
    if len(asked) > 1:
        x.body["messages"] = x.messages[: asked[-2] + 1]


def opens_unmasked(x: Exchange) -> None:
    """The grammar starts at the second token."""
    p.rewrites_content(lambda text: x.chance.choice(("```", "Here", "The", "{")) + text)(x)


def result_holds_reference(x: Exchange) -> bool:
    return any("$ref" in keys_in(parsed(text_of(result))) for result in x.of_role("tool"))


def limits_extra_keys(x: Exchange) -> bool:
    roots = (function.get("parameters") for function in x.functions)
    return any("additionalProperties" in each for root in roots for each, _ in schemas_in(root))


def joins_client_names(x: Exchange) -> None:
    """A whole reply is cleaned again, so only a stream shows the joiner."""

    def marked(text: str) -> str:
        names = r"\b(?:opencode|cursor|cline)\b"
        return re.sub(names, lambda name: f"{name[0][0]}\u200d{name[0][1:]}", text, flags=re.I)

    if marked(x.prompt) != x.prompt:
        p.rewrites_content(marked)(x)


def repeats_chunk(x: Exchange) -> bool:
    """The guard trips on 100 equal chunks in a row, of more than two characters each."""
    return bool(re.search(r"(.{3,8})\1{99}", x.reply.content, re.DOTALL))


def leaks_nested_quotes(call: Call) -> str:
    inner = "".join(
        f'<|DSML|parameter name="{key}">{value}</|DSML|parameter>'
        for key, value in values_of(call).items()
    )
    return f'<|DSML|invoke name="{call.name}">{inner}</|DSML|invoke>'


def nests_quotes(call: Call) -> bool:
    return any('"' in text and "'" in text for text in strings_of(call))


def in_turn(replicas: int) -> Trigger:
    def trigger(x: Exchange) -> bool:
        x.memory["turn"] = x.memory.get("turn", 0) + 1
        return x.memory["turn"] % replicas == 0

    return trigger


# Each story ends with the GitHub issue or pull request that reports it.
UNSEEN: tuple[Incident, ...] = (
    incident(
        "past-parallel-calls-refused",
        "errors",
        "A past turn with more than one call cannot be rendered. vllm-project/vllm#25108",
        p.refuses("This model only supports single tool-calls at once!"),
        only=lambda x: any(len(turn.get("tool_calls") or ()) > 1 for turn in x.messages),
        part="template",
    ),
    incident(
        "result-tail-trimmed",
        "prompt-dropped prompt-template",
        "With thinking off, the last tool result loses its final tokens. ROCm/FastFlowLM#722",
        trims_last_result,
        only=p.both(p.after_result, p.unless(p.thinking)),
        part="template",
    ),
    incident(
        "undescribed-tool-refused",
        "errors",
        "A tool with no description fails the request. lemonade-sdk/lemonade#540",
        p.refuses("Failed to parse tools: key 'description' not found", 500),
        only=lambda x: any("description" not in function for function in x.functions),
        part="template",
    ),
    incident(
        "tools-beside-system-refused",
        "errors",
        "Tools cannot be rendered if there is a system message. ollama/ollama#10143",
        p.refuses("template: can't evaluate field Tools in type api.Tools", 500),
        only=p.both(p.has_tools, lambda x: x.of_role("system")),
        part="template",
    ),
    incident(
        "closing-assistant-refused",
        "errors",
        "A conversation that ends with an assistant turn is refused. 0xPlaygrounds/rig#708",
        p.refuses("Expected last role User or Tool for serving but got assistant"),
        only=lambda x: x.messages[-1]["role"] == "assistant" and not x.messages[-1].get("prefix"),
        part="template",
    ),
    incident(
        "bracket-ends-streamed-call",
        "tool-markup tool-arguments",
        "Streamed, a call with an unmatched `]` in a string comes as a scrap of text. "
        "sgl-project/sglang#24899",
        p.unparsed("content", up_to_bracket),
        only=p.both(p.streamed, any_call(closes_bracket_early)),
        part="parser",
    ),
    incident(
        "lone-string-mark",
        "tool-arguments tool-markup token-leak",
        "When sampling, one call in five keeps a string's end mark, or streams no arguments. "
        "sgl-project/sglang#39240",
        misses_opening_mark,
        only=p.sampled,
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
        only=any_call(has_marked_key),
        part="parser",
    ),
    incident(
        "union-literal-quoted",
        "tool-arguments",
        "A string chosen from a union of constants keeps its quote marks. ggml-org/llama.cpp#22240",
        p.rewrites_values(quotes_branch),
        part="parser",
    ),
    incident(
        "closing-tag-opens-answer",
        "token-leak",
        "An answer with no thought before it opens with `</think>`. NVIDIA/TensorRT-LLM#17146",
        p.rewrites_content(lambda text: f"</think>{text}"),
        only=lambda x: not x.reply.reasoning,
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
        renames_calls(lambda name: f"[TOOL_CALLS]{name}"),
        only=p.rate(0.05),
        part="parser",
    ),
    incident(
        "item-key-becomes-mark",
        "structured-output",
        "Under a schema, a list of objects is cut short, and a required key becomes `!`. "
        "ddalcu/mlx-serve#172",
        p.constrains(spoils_item_key, calls=lambda _: False),
        only=p.has_schema,
        part="grammar",
    ),
    incident(
        "extra-keys-untype-listed",
        "structured-output tool-arguments",
        "Where extra keys are allowed, a listed key may take a value of the wrong type. "
        "sgl-project/sglang#38613",
        p.constrains(mistypes_listed_key, calls=p.forced),
        part="grammar",
    ),
    incident(
        "json-mode-trailing-comma",
        "structured-output",
        "JSON mode lets a comma stand before the end of a list. kekzl/imp#1096",
        leaves_trailing_comma,
        only=p.both(
            lambda x: (x.body.get("response_format") or {}).get("type") == "json_object",
            p.rate(0.25),
        ),
        part="grammar",
    ),
    incident(
        "forced-call-bias-stays",
        "repetition token-leak tool-markup",
        "After one forced call, every free reply loops on the token that opens a call. "
        "cactus-compute/cactus#721",
        keeps_call_bias,
        part="grammar",
    ),
    incident(
        "stop-as-string-refused",
        "errors parameter-fallback",
        "`stop` is taken as a list, and refused as a plain string. osaurus-ai/osaurus#1793",
        p.refuses("Invalid request format"),
        only=lambda x: isinstance(x.body.get("stop"), str),
        part="sampler",
    ),
    incident(
        "drafts-spend-limit",
        "output-cap",
        "Rejected drafts count as output, so a reply ends at 47% of its limit. "
        "google-ai-edge/LiteRT-LM#2816",
        spends_limit_on_drafts,
        part="sampler",
    ),
    incident(
        "penalties-count-prompt",
        "hidden-sampling garbled-output",
        "Presence and frequency penalties count the prompt too, so copied words change. "
        "vllm-project/vllm-metal#69",
        penalises_prompt,
        part="sampler",
    ),
    incident(
        "draft-block-overflow-lost",
        "garbled-output tool-arguments",
        "With speculation, a lone request loses a few tokens after every 64. "
        "tenstorrent/tt-metal#56048",
        p.rewrites_output(without_block_ends),
        only=p.unless(p.in_flight(2)),
        part="sampler",
    ),
    incident(
        "ignore-eos-inherited",
        "repetition token-leak cross-talk",
        "After a request with `ignore_eos`, others that sample alike run to their limit. "
        "raullenchai/Rapid-MLX#611",
        inherits_end_policy,
        part="sampler",
    ),
    incident(
        "partial-hash-takes-block",
        "cross-talk garbled-output",
        "A prompt that forks inside a block of 1,152 tokens may get the other prompt's answer. "
        "kvcache-ai/Mooncake#4153",
        takes_partly_equal_block,
        part="cache",
    ),
    incident(
        "culled-turns-remembered",
        "cross-talk prompt-template",
        "Early turns that a client cuts from a long conversation stay in the cache. "
        "ggml-org/llama.cpp#23240",
        keeps_culled_turns,
        part="cache",
    ),
    incident(
        "exact-hit-sends-nothing",
        "empty-answer errors",
        "A prompt that is in the cache in full gets status 200 and no tokens. "
        "ml-explore/mlx-lm#1215",
        sends_nothing,
        only=repeats_prompt,
        part="cache",
    ),
    incident(
        "earlier-question-answered",
        "prompt-dropped context-truncated cross-talk",
        "In a long chat, the model now and then answers the question before. kekzl/imp#495",
        answers_earlier_question,
        only=p.both(p.longer_than(8000), p.rate(0.1)),
        part="cache",
    ),
    incident(
        "hit-skips-first-mask",
        "structured-output",
        "On a cache hit, the first token is drawn without the schema's mask. "
        "timtoole02/Camelid#419",
        opens_unmasked,
        only=p.both(repeats_prompt, p.has_schema),
        part="cache",
    ),
    incident(
        "three-in-graph-give-nan",
        "repetition garbled-output",
        "From three in flight, the logits are NaN and each reply repeats a word. "
        "vllm-project/vllm#57017",
        lambda x: p.loops(x, "should "),
        only=p.in_flight(3),
        part="kernels",
    ),
    incident(
        "long-reply-aborts",
        "errors",
        "The worker aborts about 700 tokens into a reply. ggml-org/llama.cpp#27742",
        p.refuses("The compute backend stopped", 500),
        only=lambda x: x.reply.completion_tokens > 700,
        part="kernels",
    ),
    incident(
        "deep-turns-collapse",
        "repetition garbled-output",
        "With speculation, some sampled turns of a deep conversation loop on rubbish. "
        "vllm-project/vllm#47087",
        lambda x: p.loops(x, p.rubbish(x, 24)),
        only=p.both(p.sampled, lambda x: len(x.of_role("assistant")) >= 10, p.rate(0.1)),
        part="kernels",
    ),
    incident(
        "attention-nan-past-128k",
        "garbled-output",
        "Past 131,072 tokens, attention gives NaN and the reply is rubbish. "
        "ggml-org/llama.cpp#23574",
        p.babbles,
        only=p.longer_than(131_072),
        part="kernels",
    ),
    incident(
        "reference-in-result-refused",
        "errors",
        "A tool result whose JSON has a `$ref` key is refused upstream. BerriAI/litellm#38223",
        p.refuses("INVALID_ARGUMENT: the referenced name does not match any part"),
        only=result_holds_reference,
        part="gateway",
    ),
    incident(
        "additional-properties-refused",
        "errors",
        "A tool with `additionalProperties` is passed to a provider that refuses it. "
        "tashfeenahmed/freellmapi#97",
        p.refuses('Provider error: Unknown name "additionalProperties"', 502),
        only=limits_extra_keys,
        part="gateway",
    ),
    incident(
        "call-name-lowercased",
        "tool-arguments",
        "A call's name comes back in lower case, and matches no tool. diegosouzapw/OmniRoute#9008",
        renames_calls(str.lower),
        part="gateway",
    ),
    incident(
        "joiner-inside-words",
        "garbled-output",
        "A gateway hides a zero-width joiner in words such as `cursor`, and streams keep it. "
        "diegosouzapw/OmniRoute#5857",
        joins_client_names,
        only=p.streamed,
        part="gateway",
    ),
    incident(
        "loop-guard-aborts-stream",
        "errors",
        "A guard against loops aborts a stream that holds a long run, such as a table's rule. "
        "Beever-AI/beever-atlas#334",
        p.refuses("The model is repeating the same chunk", 500),
        only=p.both(p.streamed, repeats_chunk),
        part="gateway",
    ),
    incident(
        "unreasoned-call-refused",
        "errors",
        "With thinking on, a tool loop fails once a past call lacks `reasoning_content`. "
        "anomalyco/opencode#24722",
        p.refuses("The `reasoning_content` in the thinking mode must be passed back to the API."),
        only=p.both(
            p.thinking,
            lambda x: any(
                turn.get("tool_calls") and turn.get("reasoning_content") is None
                for turn in x.messages
            ),
        ),
        part="gateway",
    ),
    incident(
        "unready-replica-routed",
        "errors uneven-fleet",
        "A balancer sends a share of requests to a replica that is not ready. "
        "gpustack/gpustack#4010",
        p.refuses("Not found", 404),
        only=in_turn(3),
        part="replica",
    ),
    incident(
        "one-host-leaks-quoted-call",
        "tool-markup uneven-fleet",
        "One host behind a router gives a call with nested quotes as raw markup. "
        "mindroom-ai/mindroom#1479",
        p.unparsed("content", leaks_nested_quotes),
        only=p.both(any_call(nests_quotes), p.rate(0.25)),
        part="replica",
    ),
    incident(
        "dead-decoder-sends-nothing",
        "empty-answer errors uneven-fleet",
        "A dead decoder stays in the pool, and its requests get status 200 and nothing else. "
        "vllm-project/vllm-ascend#13140",
        sends_nothing,
        only=in_turn(2),
        part="replica",
    ),
)
