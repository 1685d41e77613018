"""The parser spoils the text of a reply, or splits reasoning from answer in the wrong place."""

import re

from benchmarks.incidents import parts as p
from benchmarks.incidents.exchange import Exchange, incident, text_of
from pytest_eai.records.values import CHARS_PER_TOKEN

LONG_TURN_CHARS = 3000


def splits_at_quoted_think(x: Exchange) -> None:
    reply = x.reply
    if p.streamed(x):
        reply.content = reply.content.replace("</think>", "")
    elif "</think>" in reply.content:
        thought, _, reply.content = reply.content.partition("</think>")
        reply.reasoning += thought
    else:
        reply.content, _, thought = reply.content.partition("<think>")
        reply.reasoning += thought


def cut_thought_as_answer(x: Exchange) -> None:
    reply = x.reply
    if reply.ended == "length" and not reply.content and not reply.calls:
        reply.content, reply.reasoning = reply.reasoning, ""


def thought_ends_in_answer(x: Exchange) -> None:
    reply, held = x.reply, x.chance.randint(1, 4) * CHARS_PER_TOKEN
    if reply.content:
        reply.content = reply.reasoning[-held:] + reply.content
        reply.reasoning = reply.reasoning[:-held]


def retries_in_markup(x: Exchange) -> None:
    if x.past_calls and not x.reply.calls:
        arguments = x.past_calls[-1]["function"]["arguments"]
        p.says(x, f"<|channel|>commentary<|message|>{arguments}<|end|>")


def found_nothing(x: Exchange) -> bool:
    nothing = r'^\W*$|\b(no|0) (match|result|file|hit)|not found|": ?\[\]'
    return p.after_result(x) and bool(re.search(nothing, text_of(x.messages[-1]), re.IGNORECASE))


def answer_stays_in_thought(x: Exchange) -> None:
    if x.reply.reasoning and not x.reply.calls:
        x.reply.reasoning, x.reply.content = x.reply.reasoning + x.reply.content, ""


def channels_run_together(x: Exchange) -> None:
    reply = x.reply
    if reply.reasoning:
        final = reply.content and f"assistantfinal{reply.content}"
        reply.content, reply.reasoning = f"analysis{reply.reasoning}{final}", ""
    for call in reply.calls:
        reply.content += f"assistantcommentary to=functions.{call.name} json{call.arguments}"
    reply.calls = []


def tidies_spaces(text: str) -> str:
    return re.sub(r" (?=[.?!,]|n't|'m|'s|'ve|'re)", "", text.replace(" ' ", "'"))


def thought_left_in_answer(x: Exchange) -> None:
    reply = x.reply
    if reply.reasoning:
        closing = "\n</think>\n\n" if reply.content or reply.calls else ""
        reply.content, reply.reasoning = reply.reasoning + closing + reply.content, ""


def stop_delays_text(x: Exchange) -> None:
    """Text is held back by the longest stop's length, while the parser goes by token ids."""
    reply, held = x.reply, max(map(len, p.stop_strings(x)), default=0) - 1
    if held > 0 and reply.reasoning and reply.content:
        thought = reply.reasoning + "</think>"
        reply.reasoning, reply.content = reply.reasoning[:-held], thought[-held:] + reply.content


def loses_unclosed_thought(x: Exchange) -> None:
    if x.reply.reasoning and x.reply.ended != "length":
        x.reply.reasoning, x.reply.content, x.reply.calls = "", "", []


def ends_at_quoted_token(x: Exchange) -> None:
    if found := re.search(r"<\|im_end\|>|<im_end>|</s>", x.reply.content):
        p.says(x, x.reply.content[: found.start()])


def stutters_at_less_than(text: str) -> str:
    return re.sub(r"(\w+ ?<)( ?[^\s<]+\s*)", r"\1 \1\2\2", text)


def splits_closing_tag(x: Exchange) -> None:
    x.reply.reasoning += "</thi"
    x.reply.content = f"nk>{x.reply.content}"


def ends_thought_after_one_token(x: Exchange) -> None:
    reply = x.reply
    first, rest = reply.reasoning[:CHARS_PER_TOKEN], reply.reasoning[CHARS_PER_TOKEN:]
    reply.reasoning, reply.content = first, rest + reply.content


def up_to_callless_block(text: str) -> str:
    for block in re.finditer(r"<tool_call>(.*?)</tool_call>", text, re.DOTALL):
        if "<function=" not in block[1]:
            return text[: block.start()]
    return text


def switched_off(x: Exchange) -> bool:
    return (x.body.get("chat_template_kwargs") or {}).get("enable_thinking") is False


def all_in_reasoning(x: Exchange) -> None:
    x.reply.reasoning, x.reply.content = x.reply.reasoning + x.reply.content, ""


INCIDENTS = (
    incident(
        "quoted-think-splits-answer",
        "empty-answer garbled-output token-leak",
        "An answer that quotes a think tag is split there. raullenchai/Rapid-MLX#1778",
        splits_at_quoted_think,
        part="parser",
    ),
    incident(
        "angle-bracket-lost",
        "garbled-output empty-answer",
        "Streamed with tools, text loses the `<` that opens a tag. NVIDIA/TensorRT-LLM#17573",
        p.rewrites_content(lambda text: re.sub(r"<(?=\w)", "", text)),
        only=p.both(p.streamed, p.has_tools),
        part="parser",
    ),
    incident(
        "cut-thought-as-answer",
        "token-leak empty-answer",
        "Unstreamed, reasoning that its limit cut is the answer. vllm-project/vllm#35230",
        cut_thought_as_answer,
        only=p.unless(p.streamed),
        part="parser",
    ),
    incident(
        "thought-ends-in-answer",
        "token-leak garbled-output",
        "Streamed in batches, the last reasoning tokens open the answer. vllm-project/vllm#31501",
        thought_ends_in_answer,
        only=p.both(p.streamed, p.rate(0.75)),
        part="parser",
    ),
    incident(
        "markup-after-empty-result",
        "token-leak tool-markup",
        "After a tool finds nothing, the answer is raw channel markup. NVIDIA/TensorRT-LLM#9256",
        retries_in_markup,
        only=found_nothing,
        part="parser",
    ),
    incident(
        "streamed-answer-trapped",
        "empty-answer",
        "Some streams that think hold their answer only in the reasoning. "
        "diegosouzapw/OmniRoute#8700",
        answer_stays_in_thought,
        only=p.both(p.streamed, p.rate(0.1)),
    ),
    incident(
        "channels-unparsed",
        "token-leak tool-markup",
        "Thought, calls and answer come as one text, with bare channel names. "
        "Augustas11/macprovider#743",
        channels_run_together,
        part="parser",
    ),
    incident(
        "space-before-punctuation-lost",
        "garbled-output tool-arguments",
        "Decoding removes the space before `.`, `,`, `?` and `!`. huggingface/transformers#44914",
        p.rewrites_output(tidies_spaces),
    ),
    incident(
        "unopened-thought-unparsed",
        "token-leak short-reasoning structured-output",
        "The parser waits for an opening tag, so thought stays in the answer. "
        "vllm-project/vllm#22507",
        thought_left_in_answer,
        only=p.unless(p.streamed),
        part="parser",
    ),
    incident(
        "stop-shifts-thought",
        "token-leak garbled-output short-reasoning",
        "Streamed with any `stop`, the thought is cut and its closing tag opens the answer. "
        "vllm-project/vllm#14170",
        stop_delays_text,
        only=p.streamed,
        part="parser",
    ),
    incident(
        "unclosed-thought-vanishes",
        "empty-answer",
        "When the model leaves its thought open, both it and the answer are null. "
        "vllm-project/vllm#42635",
        loses_unclosed_thought,
        only=p.both(p.unless(p.streamed), p.rate(6 / 264)),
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
        "closing-tag-split",
        "token-leak garbled-output structured-output",
        "Streamed, half of the closing think tag ends the thought, and half opens the answer. "
        "waybarrios/vllm-mlx#677",
        splits_closing_tag,
        only=p.both(p.streamed, lambda x: x.reply.reasoning),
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
        "closing-tag-opens-answer",
        "token-leak",
        "An answer with no thought before it opens with `</think>`. NVIDIA/TensorRT-LLM#17146",
        p.rewrites_content(lambda text: f"</think>{text}"),
        only=lambda x: not x.reply.reasoning,
        part="parser",
    ),
    incident(
        "long-turn-never-closes-thought",
        "empty-answer",
        "With no tools, 9 long turns in 100 leave the thought open, and the answer stays in it. "
        "antirez/ds4#1088",
        p.answers_in_reasoning,
        only=p.both(
            p.unless(p.has_tools),
            p.reasoned,
            p.answered,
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
        only=p.both(p.streamed, p.reasoned),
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
        "switched-off-yet-all-thought",
        "empty-answer",
        "A server takes the template for a thinking one although its switch is off, and files the "
        "answer as reasoning. OpenWhispr/openwhispr#809",
        all_in_reasoning,
        only=switched_off,
        part="parser",
    ),
    incident(
        "stray-byte-fails-parse",
        "errors",
        "Now and then a thought has bytes that are not UTF-8, and the parser fails a complete "
        "reply. ggml-org/llama.cpp#27543",
        p.refuses("The model produced output that does not match the expected format", 500),
        only=p.both(p.reasoned, p.rate(0.01)),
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
)
