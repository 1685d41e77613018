"""Reports whose faults were written with no sight of the probes. The scan is not tuned on them.

They are a plain sample. GitHub issues and pull requests were searched with general symptom words
for each part of a stack, and eligible reports were taken in the order that they came, up to 50 in
all. A report was passed over if it, or the same bug in the same project, was already held, or if
the search showed too little of it to simulate. None was chosen for being new or easy to detect.

Where a report gives no rate, threshold or cause, the one here is a guess. The labels are
model-labelled.
"""

import re

from benchmarks.incidents import parts as p
from benchmarks.incidents.exchange import (
    Call,
    Exchange,
    Incident,
    Trigger,
    dumped,
    incident,
    schemas_in,
)
from pytest_eai.records.values import CHARS_PER_TOKEN

JSON_TYPES = {"object", "array", "string", "number", "integer", "boolean", "null"}
PER_ROW_SETTINGS = ("top_p", "top_k", "presence_penalty", "frequency_penalty")
FOREIGN_WORDS = ("giàu", "され", "rodas", "acheteur", "δε", "Są", "когда", *p.HAN)
SYMBOLS = "!\"#$%&'()*+,-./0123456789:;<=>?@ABCDEFGH"
RUNAWAY_CHARS = 8000
SOUND_DRAW_CHARS = 1000 * CHARS_PER_TOKEN
SHARED_PAGE_CHARS = 64 * CHARS_PER_TOKEN
SINGLE_SLOT_ENGINES = 4


def has_json_schema(x: Exchange) -> bool:
    return x.schema is not None


def reasoned(x: Exchange) -> bool:
    return bool(x.reply.reasoning)


def answered(x: Exchange) -> bool:
    """The model ended its turn by itself, with text and no call."""
    return bool(x.reply.content) and not x.reply.calls and x.reply.ended != "length"


def hits_cache(tokens: int) -> Trigger:
    """An earlier prompt had the same first block of this size."""

    def trigger(x: Exchange) -> bool:
        size = tokens * CHARS_PER_TOKEN
        head = x.prompt[:size]
        return len(head) == size and x.memory.setdefault(head, x) is not x

    return trigger


def flushes_system_alone(x: Exchange) -> None:
    turns = []
    for message in x.messages:
        if turns and (turns[-1]["role"], message["role"]) == ("system", "user"):
            turns += [{"role": "user", "content": ""}, {"role": "assistant", "content": ""}]
        turns.append(message)
    x.body["messages"] = turns


def plays_both_sides(x: Exchange) -> None:
    more = (
        "\n### User:\nThat is good to know. What else can you tell me?"
        "\n### Assistant:\nThat depends on what you would like to hear about."
        "\n### User:\nNothing for now, thank you.\n### Assistant:\nYou are welcome."
    )
    for stop in p.stop_strings(x):
        more = more.partition(stop)[0]
    p.says(x, x.reply.content + more)


def earlier_turns(x: Exchange) -> list[dict]:
    roles = [message["role"] for message in x.messages]
    asked = max((n for n, role in enumerate(roles) if role == "user"), default=0)
    if "assistant" not in roles[:asked]:
        return []
    return [message for message in x.messages[:asked] if message["role"] not in p.INSTRUCTIONS]


def switched_off(x: Exchange) -> bool:
    return (x.body.get("chat_template_kwargs") or {}).get("enable_thinking") is False


def all_in_reasoning(x: Exchange) -> None:
    x.reply.reasoning, x.reply.content = x.reply.reasoning + x.reply.content, ""


def calls_described_tool(x: Exchange) -> bool:
    described = {function["name"] for function in x.functions if function.get("description")}
    return any(call.name in described for call in x.reply.calls)


def misspelt_section(call: Call) -> str:
    return (
        f"<|tool_calls_section_begin|><|tool_call_begin|>functions.{call.name}!166"
        f"{call.arguments}<|tool_call_end|><|tool_calls_section_end|>"
    )


def stops_before_value(x: Exchange) -> None:
    if keys := list(re.finditer(r'"\s*:', x.reply.content)):
        p.says(x, x.reply.content[: x.chance.choice(keys).end()])


def with_broken_keys(text: str) -> str:
    def broken(key: re.Match[str]) -> str:
        return f'\n "{key[1][:2]} o"{" " * 9}:{" " * 7}'

    return re.sub(r'(?<=[{,])\s*"([^"\\]+)"\s*:\s*', broken, text)


def never_ends_string(x: Exchange) -> None:
    """The first string takes in the markup that should have closed it, again and again."""
    reply = x.reply
    room = ((x.output_limit or 10**9) - reply.reasoning_tokens) * CHARS_PER_TOKEN
    room = max(min(room, RUNAWAY_CHARS), 1)
    for n, call in enumerate(reply.calls):
        for key, value in p.values_of(call.arguments).items():
            if isinstance(value, str):
                again = f"</parameter></function></tool_call><tool_call><function={call.name}>"
                call.arguments = dumped({key: value + again * 200})[:room]
                reply.calls, reply.ended = reply.calls[: n + 1], "length"
                reply.completion_tokens = reply.reasoning_tokens + room // CHARS_PER_TOKEN
                return


def names_unknown_type(x: Exchange) -> bool:
    return any(p.types_of(schema) - JSON_TYPES for schema, _ in schemas_in(x.schema))


def has_broken_regex(x: Exchange) -> bool:
    try:
        re.compile((x.body.get("response_format") or {}).get("regex") or "")
    except re.error:
        return True
    return False


def draws_invalid_token(x: Exchange) -> None:
    text = x.reply.content
    at = x.chance.randrange(len(text) + 1)
    x.reply.content = text and f"{text[:at]}\ufffd{text[at + CHARS_PER_TOKEN :]}"


def draws_badly_late(x: Exchange) -> None:
    def spoiled(text: str, sound: int) -> str:
        return text[:sound] + p.rubbish(x, max(len(text) - sound, 0))

    reply = x.reply
    left = max(SOUND_DRAW_CHARS - len(reply.reasoning), 0)
    reply.reasoning = spoiled(reply.reasoning, SOUND_DRAW_CHARS)
    reply.content = spoiled(reply.content, left)


def takes_other_row(x: Exchange) -> None:
    """A greedy request stays greedy. The row of a greedy request has a temperature of 1."""
    others = [other for other in x.neighbours if p.sampled(other) != p.sampled(x)]
    if others and x.chance.random() < 0.5:
        theirs = x.chance.choice(others).body
        p.drops(*PER_ROW_SETTINGS)(x)
        x.body.update({name: theirs[name] for name in PER_ROW_SETTINGS if name in theirs})
        if p.sampled(x):
            x.body["temperature"] = 1


def in_batch_with_greedy(x: Exchange) -> bool:
    """The proxy cannot fail what is under way, so those that join that batch fail in its place."""
    if not p.sampled(x):
        x.memory["batch"] = list(x.neighbours)
        return True
    return any(other is held for other in x.neighbours for held in x.memory.get("batch", ()))


def follows_other_long_prompt(x: Exchange) -> bool:
    """After the crash the server comes back with an empty cache."""
    head = x.prompt[:SHARED_PAGE_CHARS]
    if x.memory.setdefault("saved", head) == head:
        return False
    del x.memory["saved"]
    return True


def prefills_twin(x: Exchange) -> bool:
    """Only requests that are still in flight have computed this prefix."""
    head = x.prompt[:SHARED_PAGE_CHARS]
    first = x.memory.setdefault(head, x)
    return len(head) == SHARED_PAGE_CHARS and any(other is first for other in x.neighbours)


def foreign_salad(x: Exchange, chars: int) -> str:
    words = (x.chance.choice((*FOREIGN_WORDS, "reliably", "Mh")) for _ in range(chars // 2))
    return " ".join(words)[:chars]


def collapses_after_first_word(x: Exchange) -> None:
    words = (x.reply.reasoning or x.reply.content).split() or ["I"]
    scraps = (".", " \n\n", "\t", "\u3000" * 6, "\\_", *words[:3])
    rest = "".join(x.chance.choices(scraps, k=RUNAWAY_CHARS))
    p.blurts(x, f"{words[0]} {rest}"[:RUNAWAY_CHARS], ended="length")


def marks_or_salad(x: Exchange) -> None:
    if p.sampled(x):
        p.blurts(x, foreign_salad(x, RUNAWAY_CHARS), ended="length")
    else:
        p.writes_marks(x)


def writes_nothing(x: Exchange) -> None:
    x.reply.logprobs = None
    p.blurts(x, "")


def loses_reasoning(x: Exchange) -> None:
    x.reply.reasoning = ""


def blanks_roles(x: Exchange) -> None:
    x.restream = lambda deltas: [{**delta, "role": ""} for delta in deltas]


def meets_busy_engine(x: Exchange) -> bool:
    return x.chance.random() < len(x.neighbours) / SINGLE_SLOT_ENGINES


# Each story ends with the GitHub issue or pull request that reports it.
UNSEEN: tuple[Incident, ...] = (
    incident(
        "system-flushed-as-own-turn",
        "prompt-template",
        "The template is written out too early, so a system message gets an empty turn of its "
        "own. ollama/ollama#1426",
        flushes_system_alone,
        only=p.follows("system", "user"),
        part="template",
    ),
    incident(
        "two-questions-stall",
        "errors",
        "Two user messages in a row cannot be assembled, and the request hangs until it times "
        "out. inferencerlabs/inferencer-feedback#122",
        p.refuses("Upstream request timeout", 504),
        only=p.follows("user", "user"),
        part="template",
    ),
    incident(
        "answer-plays-both-sides",
        "token-leak prompt-template garbled-output",
        "The model does not end its turn, and one reply holds several turns of made-up dialogue. "
        "vllm-project/vllm#2250",
        plays_both_sides,
        only=p.both(p.unless(p.has_schema), answered),
        part="template",
    ),
    incident(
        "second-turn-forgets-first",
        "prompt-dropped prompt-template context-truncated",
        "The template is right for one exchange only, and after it the model forgets the history. "
        "oobabooga/textgen#3295",
        p.loses(earlier_turns),
        part="template",
    ),
    incident(
        "template-syntax-unknown",
        "errors",
        "The server's template engine cannot parse the model's template, so each chat fails. "
        "voideditor/void#238",
        p.refuses("Error rendering prompt with jinja template: Expected closing statement token"),
        part="template",
    ),
    incident(
        "switched-off-yet-all-thought",
        "empty-answer",
        "A server takes the template for a thinking one although its switch is off, and files the "
        "answer as reasoning. OpenWhispr/openwhispr#809",
        all_in_reasoning,
        only=switched_off,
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
    incident(
        "stray-byte-fails-parse",
        "errors",
        "Now and then a thought has bytes that are not UTF-8, and the parser fails a complete "
        "reply. ggml-org/llama.cpp#27543",
        p.refuses("The model produced output that does not match the expected format", 500),
        only=p.both(reasoned, p.rate(0.01)),
        part="parser",
    ),
    incident(
        "callless-tag-cuts-whole-reply",
        "empty-answer garbled-output tool-markup",
        "Unstreamed, an answer that has a call's start tag and no call is cut off at that tag. "
        "vllm-project/vllm#53297",
        p.rewrites_content(lambda text: text.partition("<tool_call>")[0]),
        only=p.both(
            p.has_tools,
            p.unless(p.streamed),
            p.unless(p.calls_forbidden),
            p.unless(p.forced),
            p.unless(p.calls),
        ),
        part="parser",
    ),
    incident(
        "drafted-token-stops-matcher",
        "structured-output errors",
        "With n-gram speculation, a drafted token sometimes breaks the grammar, and the JSON "
        "stops there. vllm-project/vllm#15554",
        stops_before_value,
        only=p.both(has_json_schema, p.rate(0.2)),
        part="grammar",
    ),
    incident(
        "guided-keys-mangled",
        "structured-output garbled-output",
        "With one tokenizer, guided JSON has misspelt keys amid runs of spaces. "
        "vllm-project/vllm#15577",
        p.rewrites_content(with_broken_keys),
        only=has_json_schema,
        part="grammar",
    ),
    incident(
        "grammar-wants-newline-tags",
        "tool-arguments repetition tool-markup structured-output",
        "The calls' grammar lets a string end only after a newline that the model omits, so some "
        "calls loop on markup. noonghunna/benchlocal-cli#152",
        never_ends_string,
        only=p.both(p.calls, p.rate(0.3)),
        part="grammar",
    ),
    incident(
        "own-template-skips-format",
        "structured-output",
        "When the model's own template is in use, `response_format` is not kept. "
        "ggml-org/llama.cpp#15664",
        p.drops("response_format"),
        only=p.has_schema,
        part="grammar",
    ),
    incident(
        "rejected-constraint-answered",
        "structured-output",
        "A malformed pattern or schema is rejected only in the log, and the reply is free text. "
        "kekzl/imp#1256",
        p.drops("response_format"),
        only=lambda x: names_unknown_type(x) or has_broken_regex(x),
        part="grammar",
    ),
    incident(
        "uncompiled-schema-falls-back",
        "structured-output",
        "Unstreamed, a schema that does not compile is served as a plain request. "
        "raullenchai/Rapid-MLX#1176",
        p.drops("response_format"),
        only=p.both(p.unless(p.streamed), names_unknown_type),
        part="grammar",
    ),
    incident(
        "first-key-is-whitespace",
        "structured-output repetition",
        "Under a schema, the reply opens a fence and a key, and then has only line breaks and "
        "indents. Pushkinist/rMLX#388",
        lambda x: p.says(x, '```json\n{\n  "' + "\n  " * (RUNAWAY_CHARS // 3), ended="length"),
        only=has_json_schema,
        part="grammar",
    ),
    incident(
        "nucleus-draws-invalid-token",
        "garbled-output",
        "With `top_p`, one request in 10,000 gets a token that is not in the vocabulary. "
        "NVIDIA/TensorRT-LLM#1590",
        draws_invalid_token,
        only=p.both(p.sampled, lambda x: x.body.get("top_p", 1) < 1, p.rate(0.0001)),
        part="sampler",
    ),
    incident(
        "device-draws-fail-late",
        "garbled-output",
        "Sampling on the device gives bad tokens once a reply is about 1,000 tokens long. "
        "tenstorrent/tt-metal#31321",
        draws_badly_late,
        only=p.sampled,
        part="sampler",
    ),
    incident(
        "settings-on-wrong-row",
        "hidden-sampling cross-talk",
        "In a batch of greedy and sampled requests, the logits are reordered and their settings "
        "are not. vllm-project/vllm#1179",
        takes_other_row,
        part="sampler",
    ),
    incident(
        "sampler-order-crashes-chat",
        "errors",
        "With a custom order of samplers, any chat request crashes the server. "
        "ikawrakow/ik_llama.cpp#575",
        p.refuses("The server closed the connection", 502),
        part="sampler",
    ),
    incident(
        "zero-temperature-fails-batch",
        "errors parameter-fallback",
        "A request at temperature 0 fails, and so do sound ones that run at the same time. "
        "triton-inference-server/tensorrtllm_backend#464",
        p.refuses("temperature penalty param (0.0) is out of limits"),
        only=in_batch_with_greedy,
        part="sampler",
    ),
    incident(
        "seed-forces-greedy",
        "hidden-sampling identical-repeats",
        "Any `seed` sets the temperature to 0, so all seeds give one reply. ollama/ollama#5044",
        p.sets(temperature=0),
        only=lambda x: "seed" in x.body,
        part="sampler",
    ),
    incident(
        "hit-reads-wrong-rows",
        "garbled-output cross-talk",
        "On a hit, prefill reads the paged cache with no block table, and the reply is wrong. "
        "tanishqkumar/ssd#23",
        p.babbles,
        only=hits_cache(256),
        part="cache",
    ),
    incident(
        "packed-layout-restored-wrongly",
        "garbled-output tool-arguments",
        "Chunks of 256 tokens come back from host memory in a wrong layout, so a hit is fluent "
        "and wrong. LMCache/LMCache#4463",
        p.misremembers,
        only=hits_cache(256),
        part="cache",
    ),
    incident(
        "every-hit-degenerates",
        "garbled-output repetition",
        "A prompt is answered well on a miss, and degenerates on each hit, even alone and greedy. "
        "tenstorrent/vllm#415",
        lambda x: p.loops(x, f"{x.prompt[-24:]} "),
        only=hits_cache(64),
        part="cache",
    ),
    incident(
        "overflowed-chat-keeps-old-state",
        "garbled-output context-truncated context-limit",
        "A chat that outgrows the cache goes on from stale entries, and gets rubbish with status "
        "200. quantumaikr/quant.cpp#52",
        p.babbles,
        only=p.both(lambda x: x.of_role("assistant"), p.longer_than(4096)),
        part="cache",
    ),
    incident(
        "second-long-prompt-crashes",
        "errors context-limit",
        "Once a prompt of over 3,000 tokens is cached, a different one of that size crashes the "
        "server. scouzi1966/maclocal-api#94",
        p.refuses("The server closed the connection", 502),
        only=p.both(p.longer_than(3000), follows_other_long_prompt),
        part="cache",
    ),
    incident(
        "twin-prefix-pages-freed",
        "garbled-output tool-arguments cross-talk",
        "When requests compute one prefix together, the later one decodes from pages that were "
        "freed. sgl-project/mini-sglang#142",
        p.misremembers,
        only=p.both(prefills_twin, p.rate(0.3)),
        part="cache",
    ),
    incident(
        "offloaded-third-turn-garbled",
        "garbled-output",
        "With layers on the CPU, a chat's first two answers are sound and later ones are garbled. "
        "gpustack/gpustack#841",
        p.babbles,
        only=lambda x: len(x.of_role("assistant")) >= 2,
        part="kernels",
    ),
    incident(
        "quantised-keys-give-salad",
        "garbled-output",
        "With four-bit keys and no flash attention, replies are a salad of languages. "
        "ggml-org/llama.cpp#8853",
        lambda x: p.blurts(x, foreign_salad(x, max(len(x.reply.content), 400))),
        part="kernels",
    ),
    incident(
        "gpu-attention-collapses",
        "garbled-output repetition",
        "With attention on the GPU, the first word is right and the rest is scraps and wide "
        "spaces. JustVugg/colibri#685",
        collapses_after_first_word,
        part="kernels",
    ),
    incident(
        "broken-byte-then-one-word",
        "repetition garbled-output",
        "With graphs and speculation, each reply is a broken character and then one word without "
        "end. tonyd2wild/DeepSeek-V4.1-Flash-vLLM-DGX-Spark#2",
        lambda x: p.blurts(x, "\ufffd" + "care" * (RUNAWAY_CHARS // 4), ended="length"),
        part="kernels",
    ),
    incident(
        "split-model-writes-symbols",
        "garbled-output",
        "With the model split over several GPUs, replies are random signs, digits and capitals. "
        "ollama/ollama#8188",
        lambda x: p.blurts(x, "".join(x.chance.choices(SYMBOLS, k=400))),
        part="kernels",
    ),
    incident(
        "wrong-product-marks-or-salad",
        "repetition garbled-output",
        "A matrix product is wrong, so greedy replies are all `!` and sampled ones are a salad of "
        "languages. anthony-chaudhary/fak#3186",
        marks_or_salad,
        part="kernels",
    ),
    incident(
        "settings-filtered-to-defaults",
        "output-cap hidden-sampling",
        "A front end filters out every sampling setting, so the engine's defaults hold, with their "
        "limit of 16 tokens. ServerlessLLM/ServerlessLLM#229",
        p.drops("max_tokens", "max_completion_tokens", "temperature", "seed", "stop"),
        p.drops(*PER_ROW_SETTINGS),
        p.caps_output(16),
        part="gateway",
    ),
    incident(
        "provider-reply-unreadable",
        "errors",
        "A gateway cannot read one provider's replies, and fails each request that it sends there. "
        "katanemo/plano#458",
        p.refuses("non chat-completion compliant response received: missing field 'choices'", 500),
        part="gateway",
    ),
    incident(
        "tools-forwarded-flat",
        "errors",
        "A gateway passes tools on in a wrong shape, and the provider refuses them. vercel/ai#7680",
        p.refuses("Missing required parameter: 'tools[0].function'."),
        only=p.has_tools,
        part="gateway",
    ),
    incident(
        "store-field-refused",
        "errors parameter-fallback",
        "Behind a new gateway, every request that has the standard field `store` fails. "
        "BasedHardware/omi#11975",
        p.refuses("Unsupported parameter: 'store'"),
        only=lambda x: "store" in x.body,
        part="gateway",
    ),
    incident(
        "reset-becomes-blank-stop",
        "empty-answer errors",
        "A reset upstream is passed on as a finished stream with nothing in it, 66 times in 1,000. "
        "BerriAI/litellm#33222",
        writes_nothing,
        only=p.both(p.streamed, p.rate(0.066)),
        part="gateway",
    ),
    incident(
        "proxy-streams-only-text",
        "short-reasoning",
        "A proxy silently drops the reasoning chunks of a stream. Nayjest/lm-proxy#69",
        loses_reasoning,
        only=p.streamed,
        part="gateway",
    ),
    incident(
        "deltas-with-blank-role",
        "errors no-streaming",
        "A proxy passes on chunks whose `role` is an empty string, which strict clients reject. "
        "Th0rgal/sandboxed.sh#142",
        blanks_roles,
        only=p.streamed,
        part="gateway",
    ),
    incident(
        "shuffled-to-busy-engine",
        "errors uneven-fleet",
        "A router picks one of four single-slot engines at random, and a busy one denies the "
        "request. BerriAI/litellm#1273",
        p.refuses("slot unavailable", 503),
        only=meets_busy_engine,
        part="replica",
    ),
    incident(
        "sticky-backend-lacks-model",
        "errors uneven-fleet",
        "One of two backends lists a model that it does not serve, and sticky sessions keep going "
        "there. maiphucgiang/codebuddy2api#11",
        p.refuses("model service info not found", 404),
        only=p.some_prompts(2, head=200),
        part="replica",
    ),
    incident(
        "deaf-rank-gives-blank-body",
        "empty-answer errors",
        "One rank of a cluster is alive and not listening, so requests get status 200 and an empty "
        "body. jundot/omlx#2708",
        p.sends_nothing,
        part="replica",
    ),
    incident(
        "routed-to-host-without-address",
        "errors uneven-fleet",
        "A router picks a host whose address is not set, and does not fall back. "
        "decolua/9router#2887",
        p.refuses("Invalid URL: ", 502),
        only=p.rate(0.5),
        part="replica",
    ),
    incident(
        "some-hosts-stream-nothing",
        "errors uneven-fleet empty-answer",
        "Now and then a host opens a stream and sends nothing, which its router turns into an "
        "error. diegosouzapw/OmniRoute#1846",
        p.refuses("Stream ended before producing useful content", 502),
        only=p.both(p.streamed, p.rate(0.03)),
        part="replica",
    ),
    incident(
        "no-prefill-pod-under-load",
        "errors",
        "A lone request works, but with long prompts in flight the router finds no prefill pod for "
        "most. vllm-project/aibrix#1714",
        p.refuses("failed to select target pod", 503),
        only=p.both(lambda x: sum(other.length for other in x.neighbours) >= 16_000, p.rate(0.97)),
        part="replica",
    ),
)
