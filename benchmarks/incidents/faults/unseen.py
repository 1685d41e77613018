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
    dumped,
    incident,
    parsed,
    text_of,
)
from pytest_eai.records.values import CHARS_PER_TOKEN

STORED_CHUNK_CHARS = 1600 * CHARS_PER_TOKEN
SLIDING_WINDOW_CHARS = 1024 * CHARS_PER_TOKEN
LONG_TURN_CHARS = 3000
UNSYNCED_REQUESTS = 20
STRING_MARK = '<|"|>'
LOOKALIKES = str.maketrans("0135", "olos")


def has_parts(x: Exchange) -> bool:
    return any(isinstance(message.get("content"), list) for message in x.messages)


def has_json_schema(x: Exchange) -> bool:
    return x.schema is not None


def reasoned(x: Exchange) -> bool:
    return bool(x.reply.reasoning)


def answered(x: Exchange) -> bool:
    """The model ended its turn by itself, with text and no call."""
    return bool(x.reply.content) and not x.reply.calls and x.reply.ended != "length"


def writes_nothing(x: Exchange) -> None:
    x.reply.logprobs = None
    p.blurts(x, "")


def loses_reasoning(x: Exchange) -> None:
    x.reply.reasoning = ""


def thinks_in_content(x: Exchange) -> None:
    reply = x.reply
    closing = "</think>" if reply.content or reply.calls else ""
    reply.reasoning, reply.content = "", f"<think>{reply.reasoning}{closing}{reply.content}"


def answers_in_reasoning(x: Exchange) -> None:
    x.reply.reasoning, x.reply.content = f"{x.reply.reasoning}\n\n{x.reply.content}", ""


def talks_to_itself(x: Exchange) -> None:
    if x.chance.random() < 0.5:
        turn = f"{x.reply.content}\nUser: Thank you. Can you go on?\nAssistant: "
        p.says(x, (turn * 200)[:8000], ended="length")


def empties_nested_calls(x: Exchange) -> None:
    for call in x.reply.calls:
        lists = (value for value in p.values_of(call.arguments).values() if isinstance(value, list))
        nested = any(isinstance(item, dict) for items in lists for item in items)
        if nested and x.chance.random() < 0.1:
            call.arguments = "{}"


def tagged_pairs(call: Call) -> str:
    pairs = "".join(
        f"<arg_key>{key}</arg_key><arg_value>{value}</arg_value>"
        for key, value in p.values_of(call.arguments).items()
    )
    return f"<tool_call>{call.name}{pairs}</tool_call>"


def marked_strings(call: Call) -> str:
    pairs = ",".join(
        f"{key}:{STRING_MARK + value + STRING_MARK if isinstance(value, str) else dumped(value)}"
        for key, value in p.values_of(call.arguments).items()
    )
    return f"<|tool_call>call:{call.name}{{{pairs}}}<tool_call|>"


def ends_thought_after_one_token(x: Exchange) -> None:
    reply = x.reply
    first, rest = reply.reasoning[:CHARS_PER_TOKEN], reply.reasoning[CHARS_PER_TOKEN:]
    reply.reasoning, reply.content = first, rest + reply.content


def up_to_callless_block(text: str) -> str:
    for block in re.finditer(r"<tool_call>(.*?)</tool_call>", text, re.DOTALL):
        if "<function=" not in block[1]:
            return text[: block.start()]
    return text


def restarts_json(x: Exchange) -> None:
    """The false start runs to the beginning or the end of the first value."""
    text = x.reply.content
    if found := re.match(r'(\s*\{\s*"[^"]*"\s*:\s*"?)[^",}]*', text):
        x.reply.content = (found[1] if x.chance.random() < 0.25 else found[0]) + text


def opens_without_brace(x: Exchange) -> None:
    """The grammar lets no call through, and the values come out empty."""
    schema = x.schema if isinstance(x.schema, dict) else {}
    keys = schema.get("required") or schema.get("properties") or ()
    p.says(x, dumped(dict.fromkeys(keys, ""))[1:])


def drops_words(x: Exchange) -> None:
    def thinned(text: str) -> str:
        return re.sub(r" \w+", lambda word: "" if x.chance.random() < 0.02 else word[0], text)

    p.rewrites_output(thinned)(x)


def hits_stored_chunk(x: Exchange) -> bool:
    head = x.prompt[:STORED_CHUNK_CHARS]
    return len(head) == STORED_CHUNK_CHARS and x.memory.setdefault(head, x) is not x


def writes_mixed_scripts(x: Exchange) -> None:
    p.babbles(x)
    p.swaps_tokens(0.3, lambda x: x.chance.choice(p.HAN))(x)


def keeps_stale_tokens(x: Exchange) -> None:
    """A trim for a new conversation leaves the end of the last one, which may reach the answer."""
    if not x.earlier or x.of_role("assistant") or x.earlier[-1].prompt == x.prompt:
        return
    if answered(x) and x.chance.random() < 0.3:
        p.says(x, f"{x.reply.content} {x.earlier[-1].prompt[-200:]}")


def remembers_every_request(x: Exchange) -> None:
    """The more requests the cache has taken in, the more often an old one is answered."""
    if x.chance.random() < min(len(x.earlier) / 20, 0.8):
        p.answers_as(x, x.chance.choice(x.earlier[-20:]))


def reuses_shifted_window(x: Exchange) -> None:
    """One slot. A change of system message makes it read the whole prompt again."""
    system = [text_of(message) for message in x.of_role(*p.INSTRUCTIONS)]
    if x.memory.get("system") != system:
        x.memory["system"], x.memory["shifted"] = system, False
    answers = x.of_role("assistant")
    if any(len(text_of(answer)) > SLIDING_WINDOW_CHARS for answer in answers):
        x.memory["shifted"] = True
    elif x.memory["shifted"] and not answers:
        p.babbles(x)


def calls_cut_reply_finished(x: Exchange) -> None:
    if x.reply.ended == "length":
        x.reply.ended = "stop"


def has_broken_past_call(x: Exchange) -> bool:
    texts = (call["function"]["arguments"] for call in x.past_calls)
    return any(text.strip() not in ("", "null") and parsed(text) is None for text in texts)


def just_registered(x: Exchange) -> bool:
    x.memory["requests"] = x.memory.get("requests", 0) + 1
    return x.memory["requests"] <= UNSYNCED_REQUESTS


# Each story ends with the GitHub issue or pull request that reports it.
UNSEEN: tuple[Incident, ...] = (
    incident(
        "misplaced-marker-empties-all",
        "empty-answer prompt-template",
        "A generated template lacks an instruction marker, and every answer is empty. "
        "janhq/cortex.cpp#1338",
        writes_nothing,
        part="template",
    ),
    incident(
        "template-concatenates-parts",
        "errors",
        "The template adds a list of text parts to a string, and the request fails. "
        "ml-explore/mlx-examples#1195",
        p.refuses('can only concatenate str (not "list") to str', 500),
        only=has_parts,
        part="template",
    ),
    incident(
        "template-reads-training-keys",
        "errors",
        "The template looks for the keys of a training format, so plain chats are refused. "
        "theroyallab/tabbyAPI#321",
        p.refuses("TemplateError: 'ChatCompletionMessage object' has no attribute 'value'"),
        part="template",
    ),
    incident(
        "thoughtless-template-shipped",
        "token-leak prompt-template",
        "The model's template knows nothing of thinking, so the thought is in the answer. "
        "ggml-org/llama.cpp#22280",
        thinks_in_content,
        only=reasoned,
        part="template",
    ),
    incident(
        "system-only-at-start",
        "errors",
        "The template raises an error on any system message that is not the first message. "
        "Mangi-11/Eta#59",
        p.refuses("Jinja Exception: System message must be at the beginning.", 500),
        only=lambda x: any(message["role"] == "system" for message in x.messages[1:]),
        part="template",
    ),
    incident(
        "code-template-for-chat",
        "prompt-dropped prompt-template repetition token-leak",
        "A template for code has no place for a system message, and with one the model may talk "
        "to itself. ollama/ollama#7682",
        p.loses(lambda x: x.of_role("system")),
        talks_to_itself,
        only=lambda x: x.of_role("system"),
        part="template",
    ),
    incident(
        "nested-edits-emptied",
        "tool-arguments",
        "One call in ten with a list of objects arrives with `{}` as its arguments. "
        "youssofal/MTPLX#189",
        empties_nested_calls,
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
        "long-turn-never-closes-thought",
        "empty-answer",
        "With no tools, 9 long turns in 100 leave the thought open, and the answer stays in it. "
        "antirez/ds4#1088",
        answers_in_reasoning,
        only=p.both(
            p.unless(p.has_tools),
            reasoned,
            answered,
            lambda x: len(x.reply.reasoning + x.reply.content) > LONG_TURN_CHARS,
            p.rate(0.09),
        ),
        part="parser",
    ),
    incident(
        "odd-channel-header-fails",
        "errors",
        "When sampling, 4 turns in 100 have a malformed channel header, and end in an error. "
        "ggml-org/llama.cpp#27720",
        p.refuses("Failed to parse input", 500),
        only=p.both(p.sampled, p.rate(0.04)),
        part="parser",
    ),
    incident(
        "one-token-of-reasoning",
        "token-leak short-reasoning",
        "A stream has one token of reasoning, and the rest of the thought as content. "
        "vllm-project/vllm#29408",
        ends_thought_after_one_token,
        only=p.both(p.streamed, reasoned),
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
        "callless-block-silences-stream",
        "empty-answer garbled-output tool-markup",
        "A stream has no more text once the answer quotes a call block that names no function. "
        "vllm-project/vllm#46091",
        p.rewrites_content(up_to_callless_block),
        only=p.both(p.streamed, p.has_tools),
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
        "json-starts-twice",
        "structured-output",
        "With thinking on, JSON under a schema starts again inside its first value. "
        "MiaAI-Lab/DeepSeek-v4-Flash-DSpark-2x-DGX-Spark#24",
        restarts_json,
        only=p.both(has_json_schema, p.thinking),
        part="grammar",
    ),
    incident(
        "schema-clashes-with-own-grammar",
        "errors structured-output parameter-fallback",
        "A response schema is refused for clashing with a grammar that nobody sent. "
        "ggml-org/llama.cpp#11847",
        p.refuses('Either "json_schema" or "grammar" can be specified, but not both'),
        only=has_json_schema,
        part="grammar",
    ),
    incident(
        "speculation-has-no-grammar",
        "structured-output",
        "With speculation, no mask is applied, so `response_format` binds nothing. "
        "InternLM/lmdeploy#4551",
        p.drops("response_format"),
        only=p.has_schema,
        part="grammar",
    ),
    incident(
        "forced-schema-not-serialised",
        "structured-output tool-arguments",
        "The grammar of a required or named call is silently skipped, so prose may come. "
        "sgl-project/sglang-jax#1272",
        p.drops("tool_choice"),
        only=p.forced,
        part="grammar",
    ),
    incident(
        "tools-take-opening-brace",
        "structured-output",
        "Beside tools, JSON under a schema has no opening brace and empty values. kekzl/imp#840",
        opens_without_brace,
        only=p.both(p.has_tools, has_json_schema),
        part="grammar",
    ),
    incident(
        "no-limit-means-hundred",
        "output-cap",
        "A request with no limit on output is cut off at a small default. "
        "huggingface/text-generation-inference#2421",
        p.caps_output(100),
        only=lambda x: not x.output_limit,
        part="sampler",
    ),
    incident(
        "large-limit-empties-answer",
        "empty-answer output-cap",
        "A limit on output above the server's window of 4,096 gets an empty answer. "
        "NVIDIA-NeMo/Export-Deploy#652",
        writes_nothing,
        only=lambda x: (x.output_limit or 0) > 4096,
        part="sampler",
    ),
    incident(
        "late-rejection-drops-words",
        "garbled-output tool-arguments",
        "When sampling, a draft is rejected one step late, and a word goes missing. "
        "openvinotoolkit/openvino.genai#4190",
        drops_words,
        only=p.sampled,
        part="sampler",
    ),
    incident(
        "ngram-drafts-give-nonsense",
        "garbled-output",
        "With n-gram speculation, replies are nonsense. huggingface/text-generation-inference#2997",
        p.swaps_tokens(0.3, lambda x: p.rubbish(x, CHARS_PER_TOKEN)),
        part="sampler",
    ),
    incident(
        "banned-tokens-still-written",
        "hidden-sampling",
        "Tokens that `logit_bias` bans are written all the same. sgl-project/sglang#3059",
        p.drops("logit_bias"),
        part="sampler",
    ),
    incident(
        "runtime-update-loses-bias",
        "hidden-sampling",
        "After an update of the runtime, even a `logit_bias` of 100 has no effect. "
        "lmstudio-ai/lmstudio-bug-tracker#1932",
        p.drops("logit_bias"),
        part="sampler",
    ),
    incident(
        "hybrid-chunk-hit-salad",
        "garbled-output",
        "Of the hits on a shared chunk of 1,600 tokens, 7 in 38 give a salad of scripts. "
        "LMCache/LMCache#4247",
        writes_mixed_scripts,
        only=p.both(hits_stored_chunk, p.rate(7 / 38)),
        part="cache",
    ),
    incident(
        "trim-leaves-last-conversation",
        "cross-talk",
        "The cache is trimmed too little, so text of the last conversation reaches a new one. "
        "ml-explore/mlx-lm#1039",
        keeps_stale_tokens,
        part="cache",
    ),
    incident(
        "one-cache-for-all-requests",
        "cross-talk garbled-output",
        "Every request adds to one cache, and replies drift ever more towards earlier ones. "
        "mudler/LocalAI#6747",
        remembers_every_request,
        part="cache",
    ),
    incident(
        "follow-up-spoils-new-sessions",
        "garbled-output",
        "After a follow-up to a long answer, new chats are corrupt until the system text changes. "
        "LostRuins/koboldcpp#2158",
        reuses_shifted_window,
        part="cache",
    ),
    incident(
        "split-serving-all-wrong",
        "garbled-output",
        "With prefill and decoding on different nodes, no reply is right and nothing fails. "
        "sgl-project/sglang#12157",
        p.babbles,
        part="cache",
    ),
    incident(
        "drafting-decoder-misplaces-values",
        "garbled-output tool-arguments",
        "If only the decoder speculates, it is sent a wrong value cache, and answers may be wrong. "
        "sgl-project/sglang#17212",
        p.misremembers,
        only=p.rate(0.5),
        part="cache",
    ),
    incident(
        "digits-become-letters",
        "garbled-output",
        "In some answers digits turn into letters, so that 1100 reads `lloo`. "
        "vllm-project/vllm#21905",
        p.rewrites_content(lambda text: text.translate(LOOKALIKES)),
        only=p.rate(0.2),
        part="kernels",
    ),
    incident(
        "rubbish-after-few-turns",
        "garbled-output",
        "A few turns are sound, and then replies turn to rubbish at random. ollama/ollama#5787",
        p.babbles,
        only=p.both(lambda x: len(x.of_role("assistant")) >= 3, p.rate(0.5)),
        part="kernels",
    ),
    incident(
        "certain-talks-loop-on-slash",
        "repetition garbled-output",
        "Certain conversations always get `/` without end. ggml-org/llama.cpp#26215",
        lambda x: p.loops(x, "/"),
        only=p.both(lambda x: x.of_role("assistant"), p.some_prompts(50)),
        part="kernels",
    ),
    incident(
        "rubbish-without-end",
        "garbled-output repetition",
        "Every reply is rubbish, and none ends by itself. ggml-org/llama.cpp#19336",
        lambda x: p.blurts(x, p.rubbish(x, 8000), ended="length"),
        part="kernels",
    ),
    incident(
        "captured-attention-repeats-scraps",
        "garbled-output repetition",
        "An attention kernel is unsafe in a captured graph, and every reply repeats scraps. "
        "1CatAI/1Cat-vLLM#95",
        lambda x: p.loops(x, p.rubbish(x, 24)),
        part="kernels",
    ),
    incident(
        "rubbish-at-40k",
        "garbled-output",
        "A prompt of 40,000 tokens gets rubbish. ggml-org/llama.cpp#15112",
        p.babbles,
        only=p.longer_than(40_000),
        part="kernels",
    ),
    incident(
        "graph-corrupts-from-first-request",
        "garbled-output",
        "With graphs captured over two nodes, even a lone first request gets corrupt text. "
        "vllm-project/vllm#52531",
        p.babbles,
        part="kernels",
    ),
    incident(
        "relay-wants-plain-strings",
        "errors",
        "A relay rebuilds each request, and cannot take content that is a list. "
        "GcsSloop/ai-gate#24",
        p.refuses("Invalid request body"),
        only=has_parts,
        part="gateway",
    ),
    incident(
        "gateway-hides-length",
        "output-cap",
        "A gateway ends a cut answer with `stop`, whole or streamed. openclaw/openclaw#141268",
        calls_cut_reply_finished,
        only=p.unless(p.calls),
        part="gateway",
    ),
    incident(
        "bridge-drops-raw-reasoning",
        "short-reasoning",
        "A bridge from the Responses API drops all reasoning text, whole or streamed. "
        "BerriAI/litellm#40654",
        loses_reasoning,
        part="gateway",
    ),
    incident(
        "bridge-fails-whole-replies",
        "errors",
        "A bridge always streams from its provider, and fails any request that is not streamed. "
        "BerriAI/litellm#34094",
        p.refuses("Unknown items in responses API response: []", 500),
        only=p.unless(p.streamed),
        part="gateway",
    ),
    incident(
        "proxy-parses-past-arguments",
        "errors",
        "Through a proxy, a past call whose arguments are not JSON blocks the conversation. "
        "router-for-me/CLIProxyAPI#2001",
        p.refuses("Expecting ',' delimiter"),
        only=has_broken_past_call,
        part="gateway",
    ),
    incident(
        "wrapped-body-read-as-empty",
        "empty-answer errors",
        "A provider wraps whole replies in `data`, and the gateway passes on an empty one. "
        "looplj/axonhub#1800",
        p.sends_nothing,
        only=p.unless(p.streamed),
        part="gateway",
    ),
    incident(
        "undeclared-settings-dropped",
        "hidden-sampling token-leak structured-output",
        "A gateway silently drops nine standard settings, among them `stop` and `seed`. "
        "mozilla-ai/otari#152",
        p.drops(
            "n",
            "stop",
            "seed",
            "presence_penalty",
            "frequency_penalty",
            "parallel_tool_calls",
            "logprobs",
            "top_logprobs",
            "logit_bias",
        ),
        part="gateway",
    ),
    incident(
        "one-host-answers-in-thought",
        "empty-answer uneven-fleet",
        "One host behind a router leaves the answer in the reasoning, whole or streamed. "
        "chatboxai/chatbox#3821",
        answers_in_reasoning,
        only=p.both(reasoned, answered, p.rate(0.25)),
        part="replica",
    ),
    incident(
        "second-prefill-worker-downs-model",
        "errors",
        "With two prefill workers in a namespace, all requests are refused by a healthy model. "
        "ai-dynamo/dynamo#14601",
        p.refuses("Service unavailable: the model is not ready", 503),
        part="replica",
    ),
    incident(
        "rescaled-pool-strands-requests",
        "errors uneven-fleet",
        "After replicas are scaled down and up, a request now and then hangs until it times out. "
        "gpustack/gpustack#4525",
        p.refuses("Upstream request timeout", 504),
        only=p.rate(0.1),
        part="replica",
    ),
    incident(
        "sibling-lacks-new-model",
        "errors uneven-fleet",
        "For its first seconds, a new model is unknown to one of a gateway's two replicas. "
        "BerriAI/litellm#36263",
        p.refuses("Invalid model name passed in"),
        only=p.both(just_registered, p.rate(0.5)),
        part="replica",
    ),
    incident(
        "one-host-bills-unsent-answer",
        "empty-answer uneven-fleet",
        "With tools and after thought, one host counts 22 answers in 51 and never streams them. "
        "vercel/ai#20934",
        p.says_instead(""),
        only=p.both(p.streamed, p.has_tools, reasoned, answered, p.rate(0.25), p.rate(22 / 51)),
        part="replica",
    ),
)
