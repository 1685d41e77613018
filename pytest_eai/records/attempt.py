"""One task, one repeat, one endpoint."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from pytest_eai.records.agreement import Gist
from pytest_eai.records.reply import Cause

# "skipped": never measured, because the endpoint was given up, the run stopped or is partial.
Outcome = Literal["correct", "wrong", "errored", "ungraded", "skipped"]

NOT_NEEDED = "Not needed. "  # opens the problem of an attempt that an early decision spared

Sign = Literal[
    "cut",  # a reply ended at an output limit
    "markup",  # tool-call markup leaked
    "malformed-arguments",  # arguments were not a JSON object
    "changed-types",  # an argument's JSON type is not its schema's
    "lost-arguments",  # a call after the first came with none, though its tool takes some
    "empty",  # a normal end with no content and no calls
    "repetition",
    "unknown-finish",
    "unstreamed",  # a stream was asked for, and a whole completion came
]


class AttemptKey(NamedTuple):
    endpoint: str
    eval: str
    task: str
    repeat: int  # from 1, but for KEY_REPEATS

    def __str__(self) -> str:
        """The attempt's id. Only the task's id may hold a slash."""
        return f"{self.endpoint}/{self.eval}/{self.task}/{self.repeat}"


@dataclass(frozen=True)
class Evidence:
    """What an attempt's replies show, without any of their text. None means not reported."""

    requests: int = 0
    prompt_tokens: int | None = None  # of the first request
    input_tokens: int | None = None  # over all requests, as are the next five
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    input_chars: int = 0
    output_chars: int = 0  # reasoning and arguments included
    reasoning_chars: int = 0
    calls: int = 0  # tool calls in the first reply
    cut_at: int | None = None  # output tokens of the first reply that was cut
    finish_reason: str | None = None  # of the last reply
    signs: tuple[Sign, ...] = ()
    long_reply_digest: str | None = None  # of the replies' text, if it is long
    served_by: str | None = None  # the provider and model that the replies named
    gist: Gist | None = None  # of a reply to logged traffic
    stray: str | None = None  # the kind of text that has no place in a reply; "" if there is none
    replica: str = ""  # a line for each label that all its replies bear, such as "provider Acme"


@dataclass(frozen=True)
class AttemptResult:
    key: AttemptKey
    outcome: Outcome
    evidence: Evidence = Evidence()
    cause: Cause | None = None  # set when a request failed
    problem: str = ""  # why it was refused, errored, ungraded or skipped. Fit for a report
    ended: datetime | None = None  # UTC
    seconds: float = 0.0
    retries: int = 0
    judge_input_tokens: int = 0
    judge_output_tokens: int = 0
    simulated: bool = False
    # Sends that failed in a way that may depend on the answer, and were made again, by a retry or
    # by --eai-resume. A rate limit or a failure to connect is not one.
    broken_draws: int = 0
    judge_refused: bool = False  # on policy grounds. The attempt is ungraded
    judge_effort: str | None = None  # the reasoning effort that the judge was really sent
    # One for each reply that showed it.
    first_token_seconds: tuple[float, ...] = ()
    tokens_per_second: tuple[float, ...] = ()
