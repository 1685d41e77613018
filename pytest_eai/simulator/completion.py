"""What the simulated model gives for a request, before it is put on the wire."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pytest_eai.records.summary import NoteCode
from pytest_eai.records.values import CHARS_PER_TOKEN, JsonObject

# The fault that turned a right answer wrong, as a diagnosis ought to name it.
Culprit = NoteCode | Literal["unexplained"]


def tokens_in(text: str) -> int:
    return math.ceil(len(text) / CHARS_PER_TOKEN)


class Call(NamedTuple):
    name: str
    arguments: str


@dataclass(frozen=True)
class Completion:
    reasoning: str = ""
    content: str = ""
    calls: tuple[Call, ...] = ()
    ended: Literal["length", "content_filter", "abort"] | None = None  # None: a normal end
    prompt_tokens: int = 0
    logprobs: tuple[JsonObject, ...] | None = None
    seconds: float = 0.0  # to wait before replying
    begins: str | None = None  # the attempt that this request opens, if it opens one
    right: bool = False  # it is a right reply to a task of the suite
    culprit: Culprit | None = None

    @property
    def finish_reason(self) -> str:
        return self.ended or ("tool_calls" if self.calls else "stop")

    @property
    def completion_tokens(self) -> int:
        arguments = sum(tokens_in(call.arguments) for call in self.calls)
        return tokens_in(self.reasoning) + tokens_in(self.content) + arguments


class Refusal(Exception):
    """An HTTP error in place of a completion."""

    def __init__(self, status: int, message: str, culprit: Culprit | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.culprit = culprit
