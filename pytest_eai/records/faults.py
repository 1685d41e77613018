"""The catalogue of faults: the code of each, what it is in plain words, and what to do about it."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Literal

NoteCode = Literal[
    "parameter-fallback",
    "no-streaming",
    "output-cap",
    "context-limit",
    "context-truncated",
    "tool-markup",
    "tool-arguments",
    "short-reasoning",
    "empty-answer",
    "repetition",
    "identical-repeats",
    "numeric-drift",
    "hidden-sampling",
    "prompt-template",
    "prompt-dropped",
    "structured-output",
    "garbled-output",
    "token-leak",
    "image-input",
    "cross-talk",
    "uneven-fleet",
    "errors",
    "own-test",
    "user",
]

# The remedies that serve several faults.
TEMPLATE = "Check the chat template (--chat-template), and what any gateway passes on."
KERNELS = "Check the attention backend, RoPE scaling, quantisation and speculative decoding."
_PARSER = "Check that the tool-call parser (--tool-call-parser) is the model's own, and up to date."
_REASONING_PARSER = "Set the model's own reasoning parser (--reasoning-parser)."
_BOTH_PARSERS = "Check the reasoning parser (--reasoning-parser) and the tool-call parser."
_WINDOW = "Raise the context length (--max-model-len, --context-length or num_ctx)"
_ISOLATION = "Check prefix and response caching, KV transfer and the batch size."
_STOP = "Check that any gateway passes `stop` on, and how the server matches it in a stream."
_FORMATS = (
    "Check the structured-output backend, and that any gateway passes response_format, tools "
    "and tool_choice on unchanged."
)
# These two get round limits that hosted APIs document, so they are given for any endpoint.
_ASK_FOR_JSON = "describe the JSON in the prompt, use JSON mode, and validate each reply."
_ONE_STOP = "send one stop string at most, and cut the reply at any other yourself."


@dataclass(frozen=True)
class Fault:
    plain_words: str
    remedy: str
    # Some signs of it point to another setting.
    remedy_by_sign: Mapping[str, str] = field(default_factory=dict)


FAULTS: dict[NoteCode, Fault] = {
    "parameter-fallback": Fault(
        "it refuses a setting that it should take",
        "Let the server accept it, so that it is measured as the reference is.",
    ),
    "no-streaming": Fault(
        "it does not stream as asked",
        "Long replies may then run into a proxy's timeout: allow streaming.",
    ),
    "output-cap": Fault(
        "replies are cut off at an output limit",
        "Raise the server's or gateway's limit on output tokens.",
        dict.fromkeys(
            ("ignored", "hidden-cut"),
            "Check that any gateway passes the output limit and the finish reason on.",
        )
        | {"default": "Send max_tokens with every request, or raise the server's default limit."},
    ),
    "context-limit": Fault("long prompts are refused", f"{_WINDOW}."),
    "context-truncated": Fault(
        "long prompts are silently shortened",
        f"{_WINDOW}, and turn off prompt truncation and compression.",
    ),
    "tool-markup": Fault("tool calls leak into the reply as text", _PARSER),
    "tool-arguments": Fault(
        "tool calls arrive damaged",
        _PARSER,
        {
            "unasked-call": "Check the tool-call parser (--tool-call-parser), and that no gateway "
            "forces a call."
        },
    ),
    "short-reasoning": Fault(
        "it reasons less than it should",
        "Check that reasoning_effort reaches the chat template, that thinking is on "
        "(chat_template_kwargs), and that no reasoning budget is set.",
        dict.fromkeys(
            ("none", "lost"),
            "Check that the switch that turns thinking on reaches the chat template.",
        ),
    ),
    "empty-answer": Fault(
        "answers go missing",
        _BOTH_PARSERS,
        {
            "text-lost": _PARSER,
            "stop": "Send no `stop` to a reasoning model, or update the server.",
        },
    ),
    "repetition": Fault(
        "replies get stuck in a loop",
        "Check the sampling defaults, the chat template, and how weights and cache are quantised.",
        {"runs-on": _PARSER},
    ),
    "identical-repeats": Fault(
        "repeats get the same reply",
        "Turn off response caching, and check that the temperature is not forced to 0.",
    ),
    "numeric-drift": Fault(
        "its numerics differ from the reference's",
        "Check the precision of the weights and the KV cache, and the checkpoint.",
    ),
    "hidden-sampling": Fault(
        "it does not sample as asked",
        "Check that temperature and top_p reach the sampler, and that no default overrides them.",
    ),
    "prompt-template": Fault(
        "its chat template renders prompts unlike the reference's",
        TEMPLATE,
        {
            "framing": "Look for an added system prompt, a doubled or missing BOS token, or no "
            "generation prompt.",
            "tokenizer": "Check the tokenizer files and their class.",
        },
    ),
    "prompt-dropped": Fault(
        "parts of a request do not reach the model",
        TEMPLATE,
        {"result-unused": "Check that the chat template shows `tool` messages to the model."},
    ),
    "structured-output": Fault(
        "replies break the format that was asked for",
        _FORMATS,
        {
            "no-json": _BOTH_PARSERS,
            "not-json": f"{_FORMATS} If someone else runs the server: {_ASK_FOR_JSON}",
        },
    ),
    "garbled-output": Fault(
        "text arrives garbled",
        "Check the tokenizer files and the detokenizer, and any gateway that rewrites text.",
        dict.fromkeys(
            ("stray-script", "changed", "long-output", "not-recalled", "dropped"), KERNELS
        )
        | {"cache": _ISOLATION, "stop": _STOP},
    ),
    "token-leak": Fault(
        "special tokens leak into replies",
        "Check the end-of-turn tokens (eos_token_id), skip_special_tokens and the template.",
        dict.fromkeys(("markup", "inline-reasoning", "text-before"), _REASONING_PARSER)
        | {"stop": f"{_STOP} If someone else runs the server: {_ONE_STOP}"},
    ),
    "image-input": Fault(
        "images do not reach the model as they were sent",
        "Check the preprocessor's settings (--mm-processor-kwargs), the vision weights, and any "
        "gateway that converts or scales images.",
        {
            "refused": "Check the limits on images (--limit-mm-per-prompt), that the vision "
            "weights are loaded (--mmproj), and the chat template.",
            "dropped": f"{TEMPLATE} For a model that takes no images, set `takes_images: false` in "
            "its profile.",
            "as-text": TEMPLATE,
            "order": TEMPLATE,
            "tokens": "Check the preprocessor's limit on pixels or patches "
            "(--mm-processor-kwargs), and any gateway that scales images.",
        },
    ),
    "cross-talk": Fault("replies hold text of other requests", _ISOLATION),
    "uneven-fleet": Fault(
        "its replicas do not behave alike",
        "Compare the replicas' images, weights and launch arguments, or pin one provider.",
    ),
    "errors": Fault(
        "requests end in errors",
        "",
        {
            "refused": TEMPLATE,
            **dict.fromkeys(
                ("passing-refusals", "passing-errors"),
                "Look in the logs of the gateway and of each replica.",
            ),
            "tools-refused": "Turn tool calling on (--enable-auto-tool-choice and "
            "--tool-call-parser).",
            "filtered": "Turn moderation off for this key.",
            "rate-limit": "Lower --eai-concurrency, or raise the key's rate limit.",
            "server-error": "Look in the server's log, and try a lower --eai-concurrency.",
            "connection": "Check the network, and the timeouts of any proxy in between.",
            "cut-stream": "Check the timeouts of any proxy in between, and the server's log.",
            "stall": "Look for an overloaded server, or raise stall_timeout.",
            "unknown-finish": "Such replies are graded as they stand.",
        },
    ),
}


# What the customer of a hosted service can do, by a fault's code, or by its code and sign.
_REPORT = "Report it to the provider, or use another provider."
_FOR_CUSTOMERS = {
    "parameter-fallback": "Leave that setting out of your own requests too.",
    "no-streaming": "Allow a long timeout for its replies, or ask the provider for streaming.",
    "output-cap": "Ask the provider for a higher limit on output, or use a plan that has one.",
    "output-cap/default": "Send max_tokens with every request.",
    "output-cap/ignored": f"Do not count on the limit to bound your costs. {_REPORT}",
    "output-cap/hidden-cut": "Treat a reply as cut off if it has as many tokens as its limit.",
    **dict.fromkeys(
        ("context-limit", "context-truncated"),
        "Keep prompts shorter than that, or use a plan or provider with a larger window.",
    ),
    "short-reasoning": "Look in the provider's documents for how it turns thinking on and sets "
    "the effort, and send that under extra_body.",
    "empty-answer/stop": "Send no `stop` to a reasoning model.",
    "identical-repeats": "Turn off response caching for this key, or ask the provider to.",
    "hidden-sampling": "Look in the provider's documents for when it ignores sampling settings, "
    "and do not count on them there.",
    "prompt-template": "Ask the provider which template and system prompt it uses.",
    "prompt-dropped": f"Put that text into a user message. {_REPORT}",
    "structured-output": f"Ask for the format in the prompt too, and validate replies. {_REPORT}",
    "structured-output/not-json": _ASK_FOR_JSON[0].upper() + _ASK_FOR_JSON[1:],
    "token-leak/stop": _ONE_STOP.capitalize(),
    "token-leak/inline-reasoning": "Send the provider's setting that keeps reasoning apart, under "
    "extra_body, or split it off at its tags yourself.",
    "uneven-fleet": f"At a router, pin one provider under extra_body. {_REPORT}",
    "errors": f"Try again later. {_REPORT}",
    "errors/refused": f"Avoid such requests. {_REPORT}",
    "errors/tools-refused": "Choose a model or plan for which the provider offers tools.",
    "errors/filtered": "Ask the provider to turn moderation off for this key.",
    "errors/rate-limit": "Lower --eai-concurrency or max_output_tokens, or use a larger plan.",
    "errors/unknown-finish": FAULTS["errors"].remedy_by_sign["unknown-finish"],
}


def remedy_for_customer(code: str, sign: str = "") -> str:
    """Says what to do about a fault at a hosted service, whose servers are someone else's."""
    return _FOR_CUSTOMERS.get(f"{code}/{sign}") or _FOR_CUSTOMERS.get(code, _REPORT)


def remedy_for(code: NoteCode, sign: str = "") -> str:
    """Says what to do about a fault, in a whole sentence. `sign` is how the fault showed."""
    return FAULTS[code].remedy_by_sign.get(sign, FAULTS[code].remedy)


def capitalised(text: str, names: Container[str] = ()) -> str:
    """Opens a fault's description with a capital, unless its first word is a name or a setting."""
    word = text.partition(" ")[0].rstrip(":,")
    return text[:1].upper() + text[1:] if word.isalpha() and word not in names else text
