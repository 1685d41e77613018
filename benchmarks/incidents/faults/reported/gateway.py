"""A gateway between the client and the engine changes or refuses what passes through it."""

import re
from typing import Any

from benchmarks.incidents import parts as p
from benchmarks.incidents.exchange import Exchange, dumped, incident, parsed, text_of
from pytest_eai.records.values import CHARS_PER_TOKEN, JsonObject

PLACEHOLDER = "[System: Empty message content sanitised to satisfy protocol]"
NOTICE = "[Gateway] The upstream sent an empty response. Please retry."
ATTACK = re.compile(
    r"(?i)<script\b|;\s*drop\s+table\b|\brm -rf /|\bcurl [^|\n]{1,200}\|\s*(ba)?sh\b"
)


def stops_at_done(x: Exchange) -> None:
    reply = x.reply
    reply.content, stopped, _ = reply.content.partition("[DONE]")
    cut = (n for n, call in enumerate(reply.calls) if "[DONE]" in call.arguments)
    reply.calls = [] if stopped else reply.calls[: next(cut, None)]


def without_joiners(text: str) -> str:
    return re.sub("[\u200b-\u200d\ufeff]", "", text)


def leaves_placeholders(x: Exchange) -> None:
    """Patterns stand in for the detector. Only what the prompt held was masked."""
    prompt = x.prompt
    kinds = (
        r"(?P<EMAIL_ADDRESS>\b[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+)"
        r"|(?P<PHONE_NUMBER>\b\d{3}[-. ]\d{3}[-. ]\d{4}\b)"
        r"|(?P<PERSON>^[A-Z][a-z]+ [A-Z][a-z]+$)"
    )

    def masked(found: re.Match[str]) -> str:
        return f"<{found.lastgroup}_1>" if found[0] in prompt else found[0]

    p.rewrites_strings(lambda text: re.sub(kinds, masked, text))(x)


def clips_results(x: Exchange) -> None:
    for message in x.of_role("tool"):
        lines = text_of(message).split("\n")
        alarming = [line for line in lines[50:] if re.search("(?i)error|fail", line)]
        if len(kept := lines[:50] + alarming) < len(lines):
            message["content"] = "\n".join([*kept, f"[{len(kept)} of {len(lines)} lines shown]"])


def ends_call_with_stop(x: Exchange) -> None:
    x.reply.ended = x.reply.ended or "stop"


def only_thought(x: Exchange) -> bool:
    return bool(x.reply.reasoning) and not x.reply.content and not x.reply.calls


def calls_beside_text(x: Exchange) -> bool:
    return bool(x.reply.calls and x.reply.content)


def calls_after_thought(x: Exchange) -> bool:
    return bool(x.reply.calls and x.reply.reasoning)


def never_null(_: Exchange, value: Any, schema: JsonObject) -> Any:
    others = sorted(p.types_of(schema) - {"null"})
    if value is not None or not others:
        return value
    stand_ins = {"integer": 0, "number": 0, "boolean": False, "array": [], "object": {}}
    return "null" if "string" in others else stand_ins.get(others[0])


def loses_split_events(x: Exchange) -> None:
    """One event in 100 is split between two reads. An event holds one token."""

    def thinned(text: str) -> str:
        starts = range(0, len(text), CHARS_PER_TOKEN)
        return "".join(text[n : n + CHARS_PER_TOKEN] for n in starts if x.chance.random() >= 0.01)

    x.reply.reasoning = thinned(x.reply.reasoning)
    p.rewrites_content(thinned)(x)
    p.rewrites_arguments(thinned)(x)


def keeps_first_question(x: Exchange) -> None:
    users = [n for n, message in enumerate(x.messages) if message["role"] == "user"]
    if len(users) > 1:
        del x.messages[users[0] + 1 :]


def empties_plain_strings(x: Exchange) -> None:
    for message in x.messages:
        if isinstance(message.get("content"), str):
            message["content"] = ""


def restarts_stream(x: Exchange) -> None:
    share = x.chance.random()
    x.restream = lambda deltas: deltas[: 2 + int(share * (len(deltas) - 2))] + deltas


def opens_with_empty_object(x: Exchange) -> None:
    for call in x.reply.calls:
        if parsed(call.arguments) != {}:
            call.arguments = "{}" + call.arguments


def moves_fragments_on(x: Exchange) -> None:
    """A delta with no id is taken for another call, once."""
    p.edits_call_deltas(lambda piece: piece.update(index=piece["index"] + ("id" not in piece)))(x)


def fills_empty_turns(x: Exchange) -> None:
    empty = [turn for turn in x.of_role("assistant") if turn.get("content") == ""]
    for turn in empty:
        turn["content"] = PLACEHOLDER
    if empty and x.chance.random() < 0.2:
        made = x.reply.calls
        p.says(x, PLACEHOLDER)
        x.reply.calls = made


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


def result_holds_reference(x: Exchange) -> bool:
    return any("$ref" in p.keys_in(parsed(text_of(result))) for result in x.of_role("tool"))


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


def calls_cut_reply_finished(x: Exchange) -> None:
    if x.reply.ended == "length":
        x.reply.ended = "stop"


def has_broken_past_call(x: Exchange) -> bool:
    texts = (call["function"]["arguments"] for call in x.past_calls)
    return any(text.strip() not in ("", "null") and parsed(text) is None for text in texts)


def blanks_roles(x: Exchange) -> None:
    x.restream = lambda deltas: [{**delta, "role": ""} for delta in deltas]


INCIDENTS = (
    incident(
        "done-ends-reply",
        "garbled-output empty-answer output-cap",
        "A gateway adds `[DONE]` as a stop string. lbjlaq/Antigravity-Manager#889",
        stops_at_done,
        part="gateway",
    ),
    incident(
        "streamed-reasoning-lost",
        "short-reasoning empty-answer",
        "Reasoning is in whole replies, and never in streams. BerriAI/litellm#23148",
        lambda x: setattr(x.reply, "reasoning", ""),
        only=p.streamed,
        part="gateway",
    ),
    incident(
        "first-token-lost",
        "garbled-output empty-answer",
        "A chunk with both reasoning and text loses the text. BerriAI/litellm#36327",
        p.rewrites_content(lambda text: text[CHARS_PER_TOKEN:]),
        only=p.both(p.streamed, lambda x: x.reply.reasoning, p.rate(0.5)),
        part="gateway",
    ),
    incident(
        "joiners-stripped",
        "garbled-output tool-arguments",
        "Persian text and emoji lose their zero-width joiners. diegosouzapw/OmniRoute#12186",
        p.rewrites_output(without_joiners),
        p.rewrites_arguments(without_joiners),
        part="gateway",
    ),
    incident(
        "single-call-switch-dropped",
        "structured-output tool-arguments",
        "`parallel_tool_calls: false` is not passed on. Continuum-AI-Corp/OrcaRouter-Lite#124",
        p.drops("parallel_tool_calls"),
        only=lambda x: x.body.get("parallel_tool_calls") is False,
        part="gateway",
    ),
    incident(
        "masks-stay-in-calls",
        "tool-arguments prompt-dropped",
        "Masked personal data is restored in text, and not in calls. BerriAI/litellm#31950",
        leaves_placeholders,
        part="gateway",
    ),
    incident(
        "long-result-clipped",
        "prompt-dropped context-truncated",
        "A proxy keeps only a result's first 50 lines and its errors. fkiene/llmtrim#281",
        clips_results,
        part="gateway",
    ),
    incident(
        "streamed-call-ends-with-stop",
        "tool-arguments tool-markup errors",
        "A stream with calls ends with `stop`, so agents do not run them. BerriAI/litellm#12862",
        ends_call_with_stop,
        only=p.both(p.streamed, p.calls),
        part="gateway",
    ),
    incident(
        "stop-dropped",
        "token-leak garbled-output output-cap",
        "A gateway never reads `stop`, so replies run past it. Lore-Hex/quill-router#130",
        p.drops("stop"),
        part="gateway",
    ),
    incident(
        "cut-thought-becomes-error",
        "errors empty-answer output-cap",
        "A whole reply that its limit cut in mid-thought becomes an error. "
        "diegosouzapw/OmniRoute#1155",
        p.refuses("The upstream reply had no content.", 502),
        only=p.both(p.unless(p.streamed), only_thought),
        part="gateway",
    ),
    incident(
        "text-displaces-streamed-calls",
        "tool-arguments tool-markup empty-answer",
        "A stream with both text and calls keeps only the text. BerriAI/litellm#17246",
        p.keeps_calls(slice(0)),
        only=p.both(p.streamed, calls_beside_text),
        part="gateway",
    ),
    incident(
        "thought-displaces-calls",
        "tool-arguments tool-markup empty-answer",
        "A whole reply that thinks and calls becomes the text `{}`. BerriAI/litellm#18922",
        p.says_instead("{}"),
        only=p.both(p.unless(p.streamed), calls_after_thought),
        part="gateway",
    ),
    incident(
        "failed-call-looks-finished",
        "empty-answer tool-arguments",
        "Streamed with thinking, a failed call is passed on as a blank `stop`. "
        "BerriAI/litellm#21744",
        p.says_instead(""),
        only=p.both(p.streamed, calls_after_thought, p.rate(0.1)),
        part="gateway",
    ),
    incident(
        "streamed-calls-as-json",
        "tool-markup",
        "Calls are rebuilt in whole replies, and are plain JSON text in streams. "
        "BerriAI/litellm#35711",
        p.unparsed("content", p.bare_json),
        only=p.both(p.streamed, p.calls),
        part="gateway",
    ),
    incident(
        "null-forbidden",
        "structured-output prompt-dropped",
        "A response schema loses its null branches, so a value is made up. "
        "diegosouzapw/OmniRoute#12308",
        p.constrains(never_null, calls=lambda _: False),
        only=lambda x: x.schema,
        part="gateway",
    ),
    incident(
        "split-events-lost",
        "garbled-output tool-arguments structured-output",
        "An event that is split between two reads never arrives whole. open-webui/open-webui#13474",
        loses_split_events,
        only=p.streamed,
        part="gateway",
    ),
    incident(
        "only-first-question-sent",
        "prompt-dropped prompt-template context-truncated",
        "Of several user messages, the model gets only the first. BerriAI/litellm#9943",
        keeps_first_question,
        part="gateway",
    ),
    incident(
        "plain-strings-emptied",
        "prompt-dropped prompt-template context-truncated",
        "Content in parts is passed on, and a plain string becomes empty. BerriAI/litellm#2490",
        empties_plain_strings,
        part="gateway",
    ),
    incident(
        "retry-restarts-stream",
        "garbled-output repetition tool-arguments structured-output",
        "A stream that fails upstream starts again after what was sent. apache/shenyu#6647",
        restarts_stream,
        only=p.both(p.streamed, p.rate(0.02)),
        part="gateway",
    ),
    incident(
        "empty-object-opens-arguments",
        "tool-arguments",
        "Streamed arguments come after a stray `{}`. BerriAI/litellm#4537",
        opens_with_empty_object,
        only=p.streamed,
        part="gateway",
    ),
    incident(
        "whole-reply-loses-calls",
        "empty-answer tool-arguments tool-markup",
        "A whole reply ends with `tool_calls`, and never has any. api7/aisix#170",
        p.keeps_only_finish_reason,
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
        p.edits_call_deltas(lambda piece: piece.pop("index")),
        only=p.both(p.streamed, p.calls),
        part="gateway",
    ),
    incident(
        "parallel-results-refused",
        "errors",
        "The results of parallel calls go upstream as separate turns, and are refused. "
        "mlflow/mlflow#25788",
        p.refuses("The numbers of function responses and function calls differ"),
        only=p.follows("tool", "tool"),
        part="gateway",
    ),
    incident(
        "call-index-from-one",
        "tool-arguments errors",
        "Streamed calls are numbered from 1, so some clients lose them. BerriAI/litellm#32759",
        p.edits_call_deltas(lambda piece: piece.update(index=piece["index"] + 1)),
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
        only=p.offers(
            lambda schema, _: any(isinstance(each, int | float) for each in schema.get("enum", ()))
        ),
        part="gateway",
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
        only=p.calls_forbidden,
        part="gateway",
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
        only=p.offers(lambda schema, _: "additionalProperties" in schema),
        part="gateway",
    ),
    incident(
        "call-name-lowercased",
        "tool-arguments",
        "A call's name comes back in lower case, and matches no tool. diegosouzapw/OmniRoute#9008",
        p.renames_calls(str.lower),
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
        "relay-wants-plain-strings",
        "errors",
        "A relay rebuilds each request, and cannot take content that is a list. "
        "GcsSloop/ai-gate#24",
        p.refuses("Invalid request body"),
        only=p.has_parts,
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
        lambda x: setattr(x.reply, "reasoning", ""),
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
        "settings-filtered-to-defaults",
        "output-cap hidden-sampling",
        "A front end filters out every sampling setting, so the engine's defaults hold, with their "
        "limit of 16 tokens. ServerlessLLM/ServerlessLLM#229",
        p.drops("max_tokens", "max_completion_tokens", "temperature", "seed", "stop"),
        p.drops(*p.PER_ROW_SETTINGS),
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
        p.writes_nothing,
        only=p.both(p.streamed, p.rate(0.066)),
        part="gateway",
    ),
    incident(
        "proxy-streams-only-text",
        "short-reasoning",
        "A proxy silently drops the reasoning chunks of a stream. Nayjest/lm-proxy#69",
        lambda x: setattr(x.reply, "reasoning", ""),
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
)
