"""What came back for one request, in one form for every dialect."""

import json
from dataclasses import dataclass, field, replace
from typing import Literal, NoReturn

from pytest_eai.records.values import JsonObject

SIMULATED_HEADER = "x-eai-simulated"  # on every response of `eai simulate`
REPEAT_HEADER = "x-eai-repeat"  # on an attempt's requests: tells its repeats apart in server logs


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def reasoning_value(field: str, text: str) -> str | list[JsonObject]:
    """Reasoning in the shape that a message's `field` takes."""
    if field != "reasoning_details":
        return text
    return [{"type": "reasoning.text", "text": text}] if text else []


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON text as it arrived, never repaired
    # Fields that came beside it and must go back with it, such as a signature of the reasoning.
    extra: JsonObject = field(default_factory=dict, hash=False)

    def parsed_arguments(self) -> JsonObject | None:
        """None when the arguments are not one JSON object."""
        try:
            value = json.loads(self.arguments, parse_constant=_refuse_constant)
        except (ValueError, RecursionError):
            return None
        return value if isinstance(value, dict) else None


@dataclass(frozen=True)
class Usage:
    """Token counts as the server reported them. None means unknown, not 0."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    reasoning_tokens: int | None = None
    cached_tokens: int | None = None  # of the prompt's


# Ways to break the format that do not keep us from reading a reply, but do trip other clients.
Quirk = Literal[
    "no-id",
    "no-index",
    "index-gap",
    "no-type",
    "other-choice",
    "no-role",
    "id-changes",
    "name-repeats",
    "name-blanked",
    "arguments-not-text",
    "content-not-text",
    "blank-arguments",
    "early-finish",
    "bare-tag",
]


@dataclass(frozen=True)
class Reply:
    content: str = ""  # the answer, without reasoning
    reasoning: str = ""
    reasoning_field: str | None = None  # the field it came in; None if it was inline or absent
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: str | None = None  # the server's own word
    usage: Usage = Usage()
    cut: bool = False  # it ended at an output limit
    unknown_finish: bool = False
    markup: str | None = None  # a tool-call marker that leaked and is not in the prompt
    streamed: bool = False
    model: str | None = None
    provider: str | None = None
    logprobs: tuple[JsonObject, ...] | None = None  # the entries of `logprobs.content`, untouched
    simulated: bool = False
    id: str | None = None  # the one in its body, which a response cache repeats
    request_id: str | None = None  # to find it in the server's logs: a header's, or else `id`
    fingerprint: str | None = None  # `system_fingerprint`
    # The headers that may say which replica served it.
    replica: dict[str, str] = field(default_factory=dict, hash=False)
    # The reasoning as it came, with signatures and encrypted parts: chat's `reasoning_details`,
    # Responses' reasoning items or Messages' thinking blocks.
    reasoning_blocks: tuple[JsonObject, ...] = field(default=(), hash=False)
    inline_reasoning: bool = False  # reasoning stood in the answer, and was split off at its tags
    calls_share_index: bool = False  # in a stream, so that only their ids or names part them
    quirks: tuple[Quirk, ...] = field(default=(), compare=False)
    # The JSON of each event of a stream, as it came. Only a user's own test is given them.
    chunks: tuple[JsonObject, ...] = field(default=(), hash=False, repr=False)

    @property
    def has_reasoning(self) -> bool:
        """Reasoning came with it, as text or only as a count of tokens."""
        return bool(self.reasoning.strip() or self.usage.reasoning_tokens)

    @property
    def abstains(self) -> bool:
        """It chose to answer without a tool. A cut, empty or leaking reply made no such choice."""
        return bool(self.content.strip()) and not (self.tool_calls or self.cut or self.markup)

    def as_message(self) -> JsonObject:
        """This reply as the assistant's turn in the next request."""
        message: JsonObject = {"role": "assistant", "content": self.content}
        if self.reasoning_field:
            message[self.reasoning_field] = reasoning_value(self.reasoning_field, self.reasoning)
        if self.reasoning_blocks:
            message["reasoning_details"] = list(self.reasoning_blocks)
        if self.tool_calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                    **call.extra,
                }
                for call in self.tool_calls
            ]
        return message


Cause = Literal[
    # The endpoint refused the task for a known cause: wrong.
    "context-limit",
    "filtered",
    "tools-refused",
    "tool-arguments",
    "tool-choice",
    # No usable reply after retries: errored.
    "rate-limit",
    "server-error",
    "connection",
    "cut-stream",
    "stall",
    "oversized",
    "refused",
    # Nothing more should be sent to this endpoint: fatal.
    "key",
    "not-found",
    "credit",
    "unreachable",
    # Our own request or code was at fault: ungraded.
    "harness",
]


@dataclass(frozen=True)
class Failure:
    """Why a request gave no reply to grade."""

    effect: Literal["wrong", "errored", "fatal", "ungraded"]
    cause: Cause
    message: str  # in our own words; a fatal one includes the remedy
    excerpt: str = ""  # the server's words, short and without secrets. They may quote the task
    status: int | None = None
    simulated: bool = False
    request_id: str | None = None  # these two as on a Reply
    replica: dict[str, str] = field(default_factory=dict, hash=False)

    def __str__(self) -> str:
        return f"{self.message} ({self.excerpt})" if self.excerpt else self.message


class RequestFailed(Exception):
    """Ends an attempt. A kind lets it pass, and the runner turns it into the outcome."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure


@dataclass(frozen=True)
class Exchange:
    """One request as it was last sent, and how it ended."""

    request: JsonObject
    reply: Reply | None  # a failure may have one too, as when a filter ended it
    failure: Failure | None = None
    seconds: float = 0.0
    retries: int = 0
    broken_draws: int = 0  # tries that failed in a way that may depend on the answer
    passing_refusals: int = 0  # of those, the refusals that the same request then did not meet
    first_failure: Failure | None = None  # of those tries
    # Of the last try, if it was streamed. Our own queueing and read pacing are left out.
    first_token_seconds: float | None = None
    tokens_per_second: float | None = None

    def without_chunks(self) -> "Exchange":
        if self.reply and self.reply.chunks:
            return replace(self, reply=replace(self.reply, chunks=()))
        return self
