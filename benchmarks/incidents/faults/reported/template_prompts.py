"""The chat template or the tokenizer changes what the model reads or writes, with no error."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from benchmarks.incidents import parts as p
from benchmarks.incidents.exchange import (
    Exchange,
    Fault,
    dumped,
    incident,
    parsed,
    schemas_in,
    text_of,
)
from pytest_eai.records.values import JsonObject

KEYWORDS = ("description", "type", "properties", "required", "nullable")


def blanks_turns_with_no_calls(x: Exchange) -> None:
    for message in x.of_role("assistant"):
        if message.get("tool_calls") == []:
            message["content"] = ""


def silent_turns_and_results(x: Exchange) -> list[JsonObject]:
    lost, orphaned = [], False
    for message in x.messages:
        if message["role"] != "tool":
            orphaned = message["role"] == "assistant" and not text_of(message)
        if orphaned:
            lost.append(message)
    return lost


def all_but_the_question(x: Exchange) -> list[JsonObject]:
    return [*x.of_role("assistant", "tool"), *x.of_role("user")[:-1]]


def escapes_slashes(x: Exchange) -> None:
    for function in x.functions:
        for holder in (function, *(s for s, _ in schemas_in(function.get("parameters")))):
            if isinstance(holder.get("description"), str):
                holder["description"] = holder["description"].replace("/", "\\/")


def last_calls_lost(x: Exchange) -> None:
    last = x.messages[-1]
    if last.pop("tool_calls", None):
        last["content"] = last.get("content") or ""


def cuts_past_answers(x: Exchange) -> None:
    for message in x.of_role("assistant"):
        _, tag, rest = text_of(message).partition("</think>")
        if tag:
            message["content"] = rest


def thought_closes_early(x: Exchange) -> None:
    reply, third = x.reply, len(x.reply.reasoning) // 3
    if reply.reasoning:
        reply.content = f"{reply.reasoning[third:]}</think>{reply.content}"
        reply.reasoning = reply.reasoning[:third]


def told_a_closing_tag(x: Exchange) -> bool:
    return any("</think>" in text_of(m) for m in x.of_role("system", "user", "tool"))


def with_entities(text: str) -> str:
    return text.replace("&", "&amp;").replace('"', "&#34;")


def text_after_results(x: Exchange) -> None:
    ordered: list[JsonObject] = []
    held: list[JsonObject] = []
    for message in x.messages:
        if message["role"] != "tool":
            ordered, held = ordered + held, []
        if message.get("tool_calls") and text_of(message):
            held = [{"role": "assistant", "content": text_of(message)}]
            message["content"] = None
        ordered.append(message)
    # Text that would come last is kept before the results, or it would count as a prefill.
    if held:
        caller = next(m for m in reversed(ordered) if m.get("tool_calls"))
        caller["content"] = held[0]["content"]
    x.body["messages"] = ordered


def omits_bare_description(x: Exchange) -> None:
    for call in x.reply.calls:
        values, schema = parsed(call.arguments), x.parameter(call, "description")
        bare = isinstance(schema, dict) and schema and "description" not in schema
        if bare and isinstance(values, dict) and "description" in values:
            del values["description"]
            call.arguments = dumped(values)


def quotes_results(x: Exchange) -> None:
    for message in x.of_role("tool"):
        message["content"] = dumped(text_of(message))


def hides_keyword_names(x: Exchange) -> None:
    def without(value: Any, schema: Any) -> Any:
        if not isinstance(schema, dict):
            return value
        if isinstance(value, list):
            return [without(item, schema.get("items")) for item in value]
        if not isinstance(value, dict):
            return value
        known = schema.get("properties", {})
        hidden = known.keys() & KEYWORDS
        return {k: without(v, known.get(k)) for k, v in value.items() if k not in hidden}

    # The model is asked first, so that the loss shows whether or not it reads the schema.
    for call in x.reply.calls:
        values = parsed(call.arguments)
        if (kept := without(values, {"properties": x.parameters(call)})) != values:
            call.arguments = dumped(kept)


def flattens_tool_turns(x: Exchange) -> None:
    for message in x.messages:
        for call in message.pop("tool_calls", None) or ():
            note = "[Calling tool: {name}({arguments})]".format(**call["function"])
            message["content"] = text_of(message) + note
        if message["role"] == "tool":
            message["role"] = "user"
            message.pop("tool_call_id", None)
    if x.reply.calls:
        p.says(x, "That should be everything that the task needs.")


def instructed(x: Exchange) -> bool:
    return bool(x.of_role(*p.INSTRUCTIONS))


def second_answer_as_user(x: Exchange) -> None:
    later = [b for a, b in pairwise(x.messages) if a["role"] == b["role"] == "assistant"]
    for message in later:
        if text_of(message) and not message.get("tool_calls"):
            message["role"] = "user"


def loops_on_channel(x: Exchange) -> None:
    p.loops(x, "thought\n<channel|>o'")


def result_of_spoken_call(x: Exchange) -> bool:
    turns = x.of_role("assistant")
    return bool(p.after_result(x) and turns and turns[-1].get("tool_calls") and text_of(turns[-1]))


def forgets_off_switch(x: Exchange) -> None:
    for settings in (x.body, x.body.get("chat_template_kwargs") or {}):
        for name in ("enable_thinking", "thinking"):
            if settings.get(name) is False:
                del settings[name]


def answers_with_role_marker(x: Exchange) -> None:
    if x.reply.content:
        words = re.findall(r"[A-Za-z]{5,}", text_of(x.of_role(*p.INSTRUCTIONS)[0]))
        p.says(x, "### System:\n" + ", ".join(words[:3]))


def rewrites_texts(change: Callable[[str], str]) -> Fault:
    """Unlike `rewrites_prompt`, this passes over parts with no text, such as images."""

    def fault(x: Exchange) -> None:
        for message in x.messages:
            content = message.get("content")
            for holder in content if isinstance(content, list) else [message]:
                key = "content" if holder is message else "text"
                if isinstance(holder.get(key), str):
                    holder[key] = change(holder[key])

    return fault


def spells_newlines(x: Exchange) -> None:
    def spelled(text: str) -> str:
        return text.replace("\n", "<0x0A>")

    # In a call's JSON a newline is written as an escape, which is not that token.
    x.reply.reasoning = spelled(x.reply.reasoning)
    p.rewrites_content(spelled)(x)


def without_rare_characters(text: str) -> str:
    """Those past the basic plane, such as emoji, stand for all that the vocabulary lacks."""
    return re.sub("[\U00010000-\U0010ffff]+", "<unk>", text)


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


def continues_instruction(x: Exchange) -> None:
    """Taken for the model's own thought, the instruction is mulled over and not obeyed."""
    instruction = text_of(x.messages.pop())
    x.reply.reasoning = f" {instruction} {x.reply.reasoning}"


def with_stray_letter(arguments: str) -> str:
    values = p.values_of(arguments)
    return dumped({key: f"{value}r" for key, value in values.items()}) if values else arguments


def trims_last_result(x: Exchange) -> None:
    """Of the four tokens, one is the turn's end, and the others are a character or two each."""
    x.messages[-1]["content"] = text_of(x.messages[-1])[:-3]


def thinks_in_content(x: Exchange) -> None:
    reply = x.reply
    closing = "</think>" if reply.content or reply.calls else ""
    reply.reasoning, reply.content = "", f"<think>{reply.reasoning}{closing}{reply.content}"


def talks_to_itself(x: Exchange) -> None:
    if x.chance.random() < 0.5:
        turn = f"{x.reply.content}\nUser: Thank you. Can you go on?\nAssistant: "
        p.says(x, (turn * 200)[:8000], ended="length")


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


def earlier_turns(x: Exchange) -> list[JsonObject]:
    roles = [message["role"] for message in x.messages]
    asked = max((n for n, role in enumerate(roles) if role == "user"), default=0)
    if "assistant" not in roles[:asked]:
        return []
    return [message for message in x.messages[:asked] if message["role"] not in p.INSTRUCTIONS]


INCIDENTS = (
    incident(
        "empty-call-list-blanks-turn",
        "prompt-dropped",
        "A past turn with `tool_calls: []` loses its text. vllm-project/vllm#30648",
        blanks_turns_with_no_calls,
        part="template",
    ),
    incident(
        "silent-turn-lost",
        "prompt-dropped",
        "A past call with no text is skipped, and so are its results. waybarrios/vllm-mlx#611",
        p.loses(silent_turns_and_results),
        part="template",
    ),
    incident(
        "parallel-calls-erase-history",
        "prompt-dropped",
        "After a turn with two calls, only the question is rendered. unslothai/unsloth#7426",
        p.loses(all_but_the_question),
        p.drops("tools", "tool_choice"),
        only=p.past_parallel_calls,
        part="template",
    ),
    incident(
        "slashes-escaped",
        "prompt-template prompt-dropped",
        "Each slash in a tool's descriptions gets a backslash. huggingface/swift-jinja#72",
        escapes_slashes,
        part="template",
    ),
    incident(
        "last-calls-lost",
        "prompt-dropped",
        "A final assistant message is rendered without its calls. ggml-org/llama.cpp#27588",
        last_calls_lost,
        part="template",
    ),
    incident(
        "past-answer-cut-at-think",
        "prompt-dropped",
        "A past answer loses all that precedes a quoted `</think>`. ollama/ollama#17262",
        cuts_past_answers,
        part="template",
    ),
    incident(
        "none-choice-ignored",
        "structured-output tool-arguments",
        "Real calls come back despite `tool_choice: none`. vllm-project/vllm#30867",
        p.sets(tool_choice="auto"),
        only=p.calls_forbidden,
        part="template",
    ),
    incident(
        "prompt-tag-ends-thought",
        "token-leak prompt-template garbled-output",
        "A `</think>` in the prompt spills reasoning into the answer. InternLM/lmdeploy#4960",
        thought_closes_early,
        only=told_a_closing_tag,
        part="template",
    ),
    incident(
        "past-arguments-as-html",
        "prompt-template prompt-dropped",
        "Past arguments are shown with HTML entities. mistralai/mistral-common#311",
        p.rewrites_past_arguments(with_entities),
        part="template",
    ),
    incident(
        "text-moved-after-results",
        "prompt-template",
        "Text written before a past call is rendered after its results. vllm-project/vllm#42776",
        text_after_results,
        part="template",
    ),
    incident(
        "bare-description-omitted",
        "tool-arguments prompt-dropped prompt-template structured-output",
        "Calls lack a parameter named `description` that has none itself. jundot/omlx#741",
        omits_bare_description,
        part="template",
    ),
    incident(
        "results-quoted",
        "prompt-template prompt-dropped",
        "Every tool result is rendered as a quoted, escaped string. ggml-org/llama.cpp#19553",
        quotes_results,
        part="template",
    ),
    incident(
        "keyword-names-hidden",
        "tool-arguments prompt-dropped prompt-template structured-output",
        "Calls lack any parameter named like one of five schema keywords. ollama/ollama#18468",
        hides_keyword_names,
        part="template",
    ),
    incident(
        "tool-turns-flattened",
        "prompt-template prompt-dropped tool-markup",
        "Past calls are shown as bracketed prose, and the model stops calling. "
        "waybarrios/vllm-mlx#581",
        flattens_tool_turns,
        only=lambda x: x.past_calls,
        part="template",
    ),
    incident(
        "unthinking-instructed-calls-as-text",
        "tool-markup prompt-template",
        "With a system message and thinking off, calls are bare JSON text. ollama/ollama#15539",
        p.unparsed("content", p.bare_json),
        only=p.both(instructed, p.unless(p.thinking), p.calls),
        part="template",
    ),
    incident(
        "second-answer-as-user",
        "prompt-template prompt-dropped",
        "An assistant turn that follows another is framed as the user's. ggml-org/llama.cpp#11402",
        second_answer_as_user,
        part="template",
    ),
    incident(
        "stranded-after-result",
        "repetition token-leak prompt-template garbled-output",
        "After a call with text and its result, no turn is opened, so the model loops on markup. "
        "osaurus-ai/vmlx-swift#146",
        loops_on_channel,
        only=result_of_spoken_call,
        part="template",
    ),
    incident(
        "off-switch-unread",
        "prompt-template prompt-dropped short-reasoning",
        "The model thinks although the template's switch is off. madroidmaq/mlx-omni-server#115",
        forgets_off_switch,
        part="template",
    ),
    incident(
        "stock-role-markers",
        "prompt-template token-leak garbled-output prompt-dropped",
        "A stock template replaces the model's, and its role markers come back as the answer. "
        "BerriAI/litellm#39761",
        answers_with_role_marker,
        only=p.both(instructed, p.some_prompts(2)),
        part="template",
    ),
    incident(
        "space-after-tabs",
        "prompt-template garbled-output tool-arguments",
        "The tokenizer puts a space between tabs and the text after them. ggml-org/llama.cpp#8338",
        rewrites_texts(lambda text: re.sub(r"\t(?=\S)", "\t ", text)),
        part="template",
    ),
    incident(
        "newline-as-byte-name",
        "garbled-output token-leak",
        "A badly converted vocabulary prints each newline as `<0x0A>`. ggml-org/llama.cpp#4622",
        spells_newlines,
        part="template",
    ),
    incident(
        "no-byte-fallback",
        "prompt-template prompt-dropped garbled-output tool-arguments",
        "A character outside the vocabulary is read as the unknown token. ggml-org/llama.cpp#28862",
        rewrites_texts(without_rare_characters),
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
        "last-system-opens-thought",
        "prompt-template prompt-dropped",
        "A system message after the last question is rendered as the model's own thought. "
        "vllm-project/vllm#53737",
        continues_instruction,
        only=lambda x: [message["role"] for message in x.messages[-2:]] == ["user", "system"],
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
        "past-values-gain-letter",
        "prompt-template prompt-dropped tool-arguments",
        "A slip in a format string adds an `r` to each value of a past call. "
        "vllm-project/vllm#14734",
        p.rewrites_past_arguments(with_stray_letter),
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
        "misplaced-marker-empties-all",
        "empty-answer prompt-template",
        "A generated template lacks an instruction marker, and every answer is empty. "
        "janhq/cortex.cpp#1338",
        p.writes_nothing,
        part="template",
    ),
    incident(
        "thoughtless-template-shipped",
        "token-leak prompt-template",
        "The model's template knows nothing of thinking, so the thought is in the answer. "
        "ggml-org/llama.cpp#22280",
        thinks_in_content,
        only=p.reasoned,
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
        "system-flushed-as-own-turn",
        "prompt-template",
        "The template is written out too early, so a system message gets an empty turn of its "
        "own. ollama/ollama#1426",
        flushes_system_alone,
        only=p.follows("system", "user"),
        part="template",
    ),
    incident(
        "answer-plays-both-sides",
        "token-leak prompt-template garbled-output",
        "The model does not end its turn, and one reply holds several turns of made-up dialogue. "
        "vllm-project/vllm#2250",
        plays_both_sides,
        only=p.both(p.unless(p.has_schema), p.answered),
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
)
