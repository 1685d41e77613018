"""Reports whose faults were written with no sight of the probes. The scan is not tuned on them.

They are a plain sample. GitHub issues and pull requests were searched with general symptom words
for each part of a stack, and eligible reports were taken in the order that they came, up to 50 in
all. A report was passed over if it, or the same bug in the same project, was already held, or if
the search showed too little of it to simulate. None was chosen for being new or easy to detect.

Where a report gives no rate, threshold or cause, the one here is a guess. The labels are
model-labelled.
"""

import re
from collections.abc import Callable

from benchmarks.incidents import parts as p
from benchmarks.incidents.exchange import (
    Call,
    Exchange,
    Fault,
    Incident,
    Trigger,
    incident,
)
from pytest_eai.records.values import CHARS_PER_TOKEN

Writer = Callable[[Exchange, int], str]  # writes that many characters

FOREIGN_WORDS = ("Bakan", "echang", "сторін", "limburg", "され", "으로", ".arraycopy", *p.HAN)
PLAIN_WORDS = ("embarked", "trainer", "Tunisia", "polishing", "freeway", "venues", "Float", "*/")
STRAY_WORDS = ("ogra", "Cmd", "ilde")
OFF_TOPIC = (
    "The harbour was quiet for most of that winter.",
    "A good crust needs cold butter and very little water.",
    "She had never meant to stay in the village for so long.",
    "Most of the council voted to repair the old bridge.",
    "These plants do best in light shade.",
)
ATTENTION_CHUNK_CHARS = 8192 * CHARS_PER_TOKEN
SHORTEST_HIT_CHARS = 16 * CHARS_PER_TOKEN


def drawn_from(pieces: tuple[str, ...]) -> Writer:
    return lambda x, chars: " ".join(x.chance.choices(pieces, k=chars // 2 + 1))[:chars]


foreign_salad = drawn_from(FOREIGN_WORDS)
word_salad = drawn_from((*PLAIN_WORDS, "也有"))
off_topic = drawn_from(OFF_TOPIC)


def writes_only(write: Writer, opening: str = "") -> Fault:
    return lambda x: p.blurts(x, opening + write(x, max(len(x.reply.content), 300)))


def derails_after(tokens: int, write: Writer) -> Fault:
    """The thought counts towards the tokens that are sound."""

    def fault(x: Exchange) -> None:
        reply, sound = x.reply, tokens * CHARS_PER_TOKEN
        for field in ("reasoning", "content"):
            text = getattr(reply, field)
            setattr(reply, field, text[:sound] + write(x, max(len(text) - sound, 0)))
            sound = max(sound - len(text), 0)

    return fault


def hits_cache(tokens: int) -> Trigger:
    """An earlier prompt had the same first block of this size."""

    def trigger(x: Exchange) -> bool:
        size = tokens * CHARS_PER_TOKEN
        head = x.prompt[:size]
        return len(head) == size and x.memory.setdefault(head, x) is not x

    return trigger


def outage(begins: Trigger, requests: int) -> Trigger:
    """The request that begins it counts as the first."""

    def trigger(x: Exchange) -> bool:
        left = x.memory.get("outage") or (requests if begins(x) else 0)
        x.memory["outage"] = max(left - 1, 0)
        return left > 0

    return trigger


def in_prose(x: Exchange) -> bool:
    return not p.has_schema(x) and p.answered(x)


def wants_pattern(x: Exchange) -> bool:
    given = x.body.get("guided_regex") or (x.body.get("structured_outputs") or {}).get("regex")
    return bool(given)


def guided(x: Exchange) -> bool:
    fields = ("guided_json", "guided_regex", "guided_choice", "guided_grammar")
    return p.has_schema(x) or p.named_choice(x) or any(name in x.body for name in fields)


def talks_past_question(x: Exchange) -> None:
    for message in x.of_role("user"):
        message["content"] = ""
    p.says(x, f"{off_topic(x, 120)}\n### Human: Go on.\n### Assistant: {off_topic(x, 120)}")


def answers_in_chinese(x: Exchange) -> None:
    """Numbers and codes stay as they are."""
    text = re.sub(r"\b[A-Za-z]+\b ?", lambda _: x.chance.choice(p.HAN), x.reply.content)
    x.reply.content = text.replace(". ", "。")


def shows_end_marker(x: Exchange) -> None:
    if "<|im_end|>" not in p.stop_strings(x):
        x.reply.content += "<|im_end|>"


def misreads_some_calls(x: Exchange) -> None:
    if x.chance.random() < 0.5:
        p.unparsed("content", lambda call: f"Tool call\n\n{call.name}({call.arguments})")(x)
    else:
        call = x.reply.calls[0]
        call.name, call.arguments = f"{call.arguments} | {call.name}", "{}"


def function_tag(call: Call) -> str:
    return f'<function={call.name}>{call.arguments}"</function>'


def wrapped_arguments(call: Call) -> str:
    inner = f'{{"args":{call.arguments},"kwargs{{":{{}}}}'
    body = f'{{"name":"{call.name}","function_call":{inner},"name":"{call.name}"}}}}'
    return f"<tool_call>\n{body}\n</tool_call>"


def leaves_envelope_unopened(x: Exchange) -> None:
    if p.streamed(x):
        p.unparsed("content", p.bare_json)(x)
    x.reply.calls = [Call("", p.bare_json(call)) for call in x.reply.calls]
    x.reply.ended = x.reply.ended or "stop"


def streams_open_list(x: Exchange) -> None:
    x.reply.content += "[" + ", ".join(map(p.bare_json, x.reply.calls))
    x.reply.calls = []


def flushes_from_wrong_offset(x: Exchange) -> None:
    """What was streamed is counted in the answer, and cut from the thought and answer joined."""
    reply = x.reply
    reply.content += (reply.reasoning + reply.content)[len(reply.content) :]


def thinks_at_end_token(x: Exchange) -> None:
    x.restream = lambda deltas: [*deltas, {"reasoning_content": "<|im_end|>"}]


def loses_json_to_thinking(x: Exchange) -> None:
    if p.streamed(x):
        if not p.reasoned(x):
            x.reply.reasoning, x.reply.content = x.reply.content, ""
    elif p.thinking(x) and x.chance.random() < 0.3:
        p.drops("response_format")(x)
        p.says(x, "I will reason first about what the answer should hold, and then write it.")


def ends_in_line_breaks(x: Exchange) -> None:
    opening = x.reply.content[: len(x.reply.content) // 2]
    p.says(x, opening + "\n" * p.RUNAWAY_CHARS, ended="length")


def prunes_before_heating(x: Exchange) -> None:
    """Among the few tokens that are left, a temperature above 1 changes next to nothing."""
    if "min_p" not in x.body:
        x.body["temperature"] = min(x.body.get("temperature", 1), 1)
    for name, default in (("top_k", 40), ("top_p", 0.95), ("min_p", 0.05)):
        x.body.setdefault(name, default)


def samples_whole_tail(x: Exchange) -> bool:
    return x.body.get("temperature", 1) >= 1 and x.body.get("top_p", 1) == 1


def forks_behind_window(x: Exchange) -> bool:
    """A longer cached prompt has let go of the chunk where this one leaves it.

    The wrong state is stored under the new prompt, so its repeats are wrong too.
    """
    prompt, stored = x.prompt, x.memory.setdefault("long prompts", {})
    spoiled = x.memory.setdefault("spoiled", set())
    if prompt in spoiled:
        return True
    if not any(prompt.startswith(other) for other in stored):
        for other in stored:
            held_from = len(other) - len(other) % ATTENTION_CHUNK_CHARS
            shares_head = other[:SHORTEST_HIT_CHARS] == prompt[:SHORTEST_HIT_CHARS]
            if shares_head and other[:held_from] != prompt[:held_from]:
                spoiled.add(prompt)
                break
    if len(prompt) > ATTENTION_CHUNK_CHARS:
        stored[prompt] = None
    return prompt in spoiled


def salad_after_first_word(x: Exchange) -> None:
    words = (x.reply.reasoning or x.reply.content).split() or ["I"]
    writes_only(foreign_salad, f"{words[0]} ")(x)


def follows_any_request(x: Exchange) -> bool:
    return x.memory.setdefault("first", x) is not x


def drifts(x: Exchange) -> None:
    """The logits move a little, and the text takes another, equally sound, wording."""
    reply = x.reply
    reply.reasoning = re.sub(r"\bthe\b", "this", reply.reasoning, count=1)
    if in_prose(x):
        reply.content = re.sub(r"\bthe\b", "this", reply.content, count=1)

    def moved(entry: dict) -> dict:
        made = {**entry, "logprob": entry["logprob"] * 1.03}
        if entry.get("top_logprobs"):
            made["top_logprobs"] = list(map(moved, entry["top_logprobs"]))
        return made

    reply.logprobs = reply.logprobs and list(map(moved, reply.logprobs))


def strays_at_whitespace(x: Exchange) -> None:
    def spoiled(gap: re.Match[str]) -> str:
        stray = x.chance.random() < (0.02 if "\n" in gap[0] else 0.001)
        return gap[0] + x.chance.choice(STRAY_WORDS) if stray else gap[0]

    p.rewrites_output(lambda text: re.sub(r"\s+", spoiled, text))(x)


def spoils_answer_alone(x: Exchange) -> None:
    write = x.chance.choice((word_salad, foreign_salad, drawn_from(("and so",))))
    p.says(x, write(x, max(len(x.reply.content), 300)))


def names_tool_in_answer(x: Exchange) -> None:
    p.says(x, f"functions.{x.chance.choice(x.functions)['name']} {foreign_salad(x, 40)}")


def ends_with_tool_use(x: Exchange) -> None:
    x.reply.ended = x.reply.ended or "tool_use"


# Each story ends with the GitHub issue or pull request that reports it.
UNSEEN: tuple[Incident, ...] = (
    incident(
        "question-never-rendered",
        "prompt-dropped prompt-template token-leak garbled-output",
        "The instruction template leaves the question out, and the model makes up another "
        "conversation. oobabooga/textgen#5153",
        talks_past_question,
        part="template",
    ),
    incident(
        "some-answers-in-chinese",
        "garbled-output prompt-template",
        "Now and then an answer is wholly in Chinese, although English was asked for. "
        "ollama/ollama#5023",
        answers_in_chinese,
        only=p.both(in_prose, p.rate(0.1)),
        part="template",
    ),
    incident(
        "template-needs-user-query",
        "errors",
        "The template raises an error if a conversation has no user message. "
        "tinyhumansai/openhuman#5309",
        p.refuses("Unable to generate parser for this template: No user query found"),
        only=lambda x: not x.of_role("user"),
        part="template",
    ),
    incident(
        "system-text-becomes-list",
        "errors",
        "The server turns text into lists of parts, which the template cannot add to its system "
        "prompt. vllm-project/vllm#16245",
        p.refuses('can only concatenate str (not "list") to str'),
        only=lambda x: x.messages[0]["role"] == "system",
        part="template",
    ),
    incident(
        "assistant-role-unrendered",
        "prompt-dropped prompt-template",
        "The template knows past answers only by the role `model`, so assistant turns vanish. "
        "google-ai-edge/LiteRT-LM#3417",
        p.loses(lambda x: x.of_role("assistant")),
        part="template",
    ),
    incident(
        "second-system-stops-parser",
        "errors",
        "A system message that is not the first message makes the template raise an error. "
        "ggml-org/llama.cpp#20733",
        p.refuses("Unable to generate parser: System message must be at the beginning."),
        only=lambda x: any(message["role"] == "system" for message in x.messages[1:]),
        part="template",
    ),
    incident(
        "foreign-end-marker-shown",
        "token-leak prompt-template",
        "Every answer ends with the end marker of another model's template, as text. "
        "ggml-org/llama.cpp#6873",
        shows_end_marker,
        only=in_prose,
        part="template",
    ),
    incident(
        "call-as-prose-or-in-name",
        "tool-markup tool-arguments",
        "Now and then a call comes as plain text, or with its arguments in front of its name. "
        "openai/openai-agents-python#1196",
        misreads_some_calls,
        only=p.both(p.calls, p.rate(0.1)),
        part="parser",
    ),
    incident(
        "function-tag-with-stray-quote",
        "tool-markup",
        "The model often puts a stray character before a call's end tag, and the host leaves the "
        "call as text. Tanzania-AI-Community/twiga#63",
        p.unparsed("content", function_tag),
        only=p.both(p.calls, p.rate(0.3)),
        part="parser",
    ),
    incident(
        "streamed-calls-as-open-list",
        "tool-markup",
        "Streamed, calls come as the text of a JSON list that is never closed. "
        "vllm-project/vllm#17148",
        streams_open_list,
        only=p.both(p.streamed, p.calls),
        part="parser",
    ),
    incident(
        "flush-repeats-tail",
        "garbled-output token-leak repetition structured-output",
        "Streamed with tools, the last flush adds as much old text as the thought was long. "
        "invergent-ai/surogate#134",
        flushes_from_wrong_offset,
        only=p.both(p.streamed, p.has_tools, p.reasoned),
        part="parser",
    ),
    incident(
        "thought-resumes-at-end-token",
        "token-leak garbled-output",
        "At the end token, a stream sends one more chunk of reasoning after its answer. "
        "NAVER-Cloud-HyperCLOVA-X/hcx-vllm-plugin#2",
        thinks_at_end_token,
        only=p.both(p.streamed, p.reasoned, p.answered),
        part="parser",
    ),
    incident(
        "seeded-later-call-misshapen",
        "tool-markup tool-arguments",
        "With some seeds, a call after a tool result has an extra wrapper, and comes as tagged "
        "text. gpustack/llama-box#16",
        p.unparsed("content", wrapped_arguments),
        only=p.both(
            lambda x: "seed" in x.body, p.sampled, p.after_result, p.calls, p.some_prompts(3)
        ),
        part="parser",
    ),
    incident(
        "extra-channel-messages-refused",
        "errors",
        "Now and then the model writes more messages than a thought and an answer, and the parser "
        "fails the request. vllm-project/vllm#22403",
        p.refuses("Expected 2 output messages (reasoning and final), but got 7."),
        only=p.both(p.unless(p.streamed), p.reasoned, p.rate(0.05)),
        part="parser",
    ),
    incident(
        "json-waits-on-thinking-state",
        "structured-output empty-answer",
        "The grammar waits on the thinking state, so some whole replies are prose, and direct JSON "
        "streams as reasoning. waybarrios/vllm-mlx#539",
        loses_json_to_thinking,
        only=p.has_schema,
        part="grammar",
    ),
    incident(
        "one-runner-has-no-grammar",
        "structured-output",
        "One runner accepts a request for JSON or a schema, and gives unconstrained text. "
        "ollama/ollama#17929",
        p.drops("response_format"),
        only=p.has_schema,
        part="grammar",
    ),
    incident(
        "grammar-cannot-read-vocabulary",
        "errors structured-output",
        "The grammar engine cannot work with one model's tokenizer, so each guided request fails. "
        "vllm-project/vllm#11377",
        p.refuses("Internal Server Error", 500),
        only=guided,
        part="grammar",
    ),
    incident(
        "guided-request-downs-drafting-engine",
        "errors structured-output",
        "With speculation, any guided request crashes the engine. vllm-project/vllm#11484",
        p.refuses("The engine is dead", 500),
        only=outage(guided, 4),
        part="grammar",
    ),
    incident(
        "pattern-decays-to-line-breaks",
        "structured-output repetition",
        "Under a regular expression, a reply begins well and then has only line breaks. "
        "vllm-project/vllm#20060",
        ends_in_line_breaks,
        only=wants_pattern,
        part="grammar",
    ),
    incident(
        "unguided-request-needs-grammar",
        "errors",
        "A request that asks for no constraint reaches the grammar engine, which refuses it. "
        "dphnAI/sonar#1194",
        p.refuses("Currently only support JSON and EBNF grammar mode for xgrammar"),
        only=p.unless(guided),
        part="grammar",
    ),
    incident(
        "only-two-settings-read",
        "hidden-sampling token-leak output-cap",
        "Of the sampling settings, the server reads only `temperature` and `top_p`. "
        "Trans-N-ai/swama#118",
        p.drops("top_k", "min_p", "seed", "stop", "logit_bias"),
        p.drops("presence_penalty", "frequency_penalty", "repetition_penalty"),
        part="sampler",
    ),
    incident(
        "pruned-before-temperature",
        "hidden-sampling",
        "Default filters prune the tokens before the temperature applies, so even a huge one has "
        "no effect. ggml-org/llama.cpp#9842",
        prunes_before_heating,
        only=p.sampled,
        part="sampler",
    ),
    incident(
        "temperature-alone-stays-greedy",
        "hidden-sampling identical-repeats",
        "A temperature with no `top_k` or `top_p` beside it gives the same reply each time. "
        "triton-inference-server/tensorrtllm_backend#219",
        p.sets(temperature=0),
        only=lambda x: "top_k" not in x.body and "top_p" not in x.body,
        part="sampler",
    ),
    incident(
        "unset-temperature-derails",
        "garbled-output hidden-sampling",
        "If a request names no temperature, a long reply turns to rubbish on the way. "
        "ray-project/ray#55048",
        derails_after(300, word_salad),
        only=lambda x: "temperature" not in x.body,
        part="sampler",
    ),
    incident(
        "model-defaults-unread",
        "garbled-output hidden-sampling",
        "The model's own sampling defaults are unread, and over half of long replies turn to a "
        "salad of words. vllm-project/vllm#12096",
        derails_after(400, word_salad),
        only=p.both(samples_whole_tail, p.rate(0.55)),
        part="sampler",
    ),
    incident(
        "bias-lost-under-load",
        "hidden-sampling cross-talk",
        "Under load, up to 3 requests in 100 lose their `logit_bias`. "
        "torch-spyre/sendnn-inference#508",
        p.drops("logit_bias", "min_p", "min_tokens"),
        only=p.both(p.in_flight(4), p.rate(0.03)),
        part="sampler",
    ),
    incident(
        "trimmed-chunk-cache-reused",
        "garbled-output tool-arguments context-truncated cross-talk",
        "A long cached prompt is trimmed to a prefix that it no longer holds, so a fork of it and "
        "its repeats are wrong. ml-explore/mlx-lm#1494",
        p.misremembers,
        only=forks_behind_window,
        part="cache",
    ),
    incident(
        "cacheless-decoding-salad",
        "garbled-output",
        "With the cache turned off, a reply's first word is right and the rest is a salad of "
        "languages. EricLBuehler/mistral.rs#765",
        salad_after_first_word,
        part="cache",
    ),
    incident(
        "only-first-request-sound",
        "garbled-output cross-talk",
        "Each request after a server's first gets a broken character and then fluent text on "
        "another subject. vllm-project/vllm-neuron#31",
        writes_only(off_topic, "\ufffd"),
        only=follows_any_request,
        part="cache",
    ),
    incident(
        "hit-changes-greedy-reply",
        "numeric-drift",
        "With the prefix cache on, a greedy request gets another reply when it is repeated. "
        "vllm-project/vllm#54490",
        drifts,
        only=hits_cache(16),
        part="cache",
    ),
    incident(
        "compressed-hit-less-accurate",
        "garbled-output tool-arguments numeric-drift",
        "Chunks of 256 tokens come back from a compressed remote cache, and a second run gets more "
        "answers wrong. LMCache/LMCache#717",
        p.misremembers,
        only=p.both(hits_cache(256), p.rate(0.2)),
        part="cache",
    ),
    incident(
        "other-models-blocks-kept",
        "errors",
        "After a switch of models, blocks of another size stay in the cache, and requests fail. "
        "jundot/omlx#1693",
        p.refuses("Cache corruption not recoverable after retries", 500),
        part="cache",
    ),
    incident(
        "same-strays-at-line-starts",
        "garbled-output tool-arguments",
        "With one kernel for experts, the same few stray tokens turn up at line breaks and spaces, "
        "even when greedy. inclusionAI/Ling#26",
        strays_at_whitespace,
        part="kernels",
    ),
    incident(
        "experts-misrouted",
        "garbled-output",
        "A quantised mixture of experts answers every prompt with scraps of many scripts. "
        "llmmanorg/llmman#173",
        writes_only(foreign_salad),
        part="kernels",
    ),
    incident(
        "sound-thought-spoiled-answer",
        "garbled-output repetition",
        "With one kernel for experts, the thought is coherent and the answer is salad, junk or "
        "repetition. amd/skills#71",
        spoils_answer_alone,
        part="kernels",
    ),
    incident(
        "old-gpu-frays-text",
        "garbled-output repetition tool-arguments",
        "On one GPU, replies keep their form but are strewn with foreign words and runs of digits. "
        "engeldlgado/toshllm#45",
        p.swaps_tokens(0.1, lambda x: x.chance.choice(("-0-1", "-en-en", " own", *FOREIGN_WORDS))),
        part="kernels",
    ),
    incident(
        "new-gpu-all-nonsense",
        "garbled-output",
        "On one generation of GPU, a model answers even the simplest question with nonsense. "
        "sgl-project/sglang#18874",
        p.babbles,
        part="kernels",
    ),
    incident(
        "call-envelope-unopened",
        "tool-arguments tool-markup",
        "A gateway gives a call no name and puts the whole call in its arguments, or in the text "
        "of a stream. BerriAI/litellm#3333",
        leaves_envelope_unopened,
        only=p.calls,
        part="gateway",
    ),
    incident(
        "bridge-drops-five-fields",
        "structured-output hidden-sampling tool-arguments",
        "A bridge drops `response_format`, `parallel_tool_calls`, `seed` and both penalties. "
        "jasonxu114514/opencode2api#25",
        p.drops("response_format", "parallel_tool_calls", "seed"),
        p.drops("frequency_penalty", "presence_penalty"),
        part="gateway",
    ),
    incident(
        "provider-answer-passed-as-thought",
        "empty-answer",
        "Through a proxy, one provider's answers are in the reasoning field, and the content is "
        "empty. router-for-me/CLIProxyAPI#3899",
        p.answers_in_reasoning,
        only=lambda x: x.reply.content,
        part="gateway",
    ),
    incident(
        "proxied-answer-wanders-off",
        "garbled-output cross-talk",
        "Through a reverse proxy, an answer's first sentences are right and the rest are random "
        "ones. gaboolic/vercel-reverse-fast#52",
        derails_after(60, off_topic),
        part="gateway",
    ),
    incident(
        "answer-becomes-tool-name",
        "garbled-output tool-markup token-leak",
        "Streamed with tools through a gateway, a rare answer is a tool's name and some junk. "
        "BerriAI/litellm#14260",
        names_tool_in_answer,
        only=p.both(p.streamed, p.has_tools, p.answered, p.rate(0.02)),
        part="gateway",
    ),
    incident(
        "relay-knows-no-tools",
        "errors",
        "A relay refuses any request that has `tools`, as an unknown argument. "
        "openai/openai-python#863",
        p.refuses("Unrecognized request argument supplied: tools"),
        only=p.has_tools,
        part="gateway",
    ),
    incident(
        "foreign-finish-reason",
        "tool-arguments tool-markup errors",
        "A gateway passes on its provider's finish reason `tool_use` in place of `tool_calls`. "
        "theopenco/llmgateway#581",
        ends_with_tool_use,
        only=p.calls,
        part="gateway",
    ),
    incident(
        "bad-gateway-in-runs",
        "errors uneven-fleet",
        "Now and then a provider's front end finds no backend, for three requests in a row. "
        "nearai/ironclaw#1994",
        p.refuses("502 Bad Gateway", 502),
        only=outage(p.rate(0.01), 3),
        part="replica",
    ),
    incident(
        "every-rank-thinks-it-is-first",
        "errors uneven-fleet",
        "Each prefill rank takes itself for rank 0, so about half of the requests are rejected. "
        "sgl-project/sglang#29725",
        p.refuses("Prefill bootstrap failed: the request is for another rank", 500),
        only=p.rate(0.5),
        part="replica",
    ),
    incident(
        "multinode-workers-incoherent",
        "garbled-output",
        "If prefill and decode workers each span several nodes, replies are incoherent. "
        "ai-dynamo/dynamo#1204",
        p.babbles,
        part="replica",
    ),
    incident(
        "healthy-pair-never-answers",
        "errors",
        "A prefill and a decode server pass their health check, and a request to them hangs. "
        "vllm-project/vllm-ascend#1528",
        p.refuses("Upstream request timeout", 504),
        part="replica",
    ),
    incident(
        "prefill-workers-never-register",
        "errors",
        "Prefill workers cannot register with the decoder, so every request hangs. "
        "ai-dynamo/dynamo#4855",
        p.refuses("Upstream request timeout", 504),
        part="replica",
    ),
    incident(
        "rank-lookups-use-up-ports",
        "errors",
        "Under load, the decoder runs out of ports for asking which prefill rank holds a request. "
        "sgl-project/sglang#19271",
        p.refuses("Error querying dp_ranks from bootstrap", 500),
        only=p.both(p.in_flight(32), p.rate(0.5)),
        part="replica",
    ),
)
