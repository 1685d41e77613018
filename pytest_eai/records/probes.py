"""What a check's own requests found at one endpoint."""

from dataclasses import dataclass, field
from typing import Literal

from pytest_eai.records.drift import DriftSample
from pytest_eai.records.examples import Example

Status = Literal[
    "passed",
    "failed",
    "warned",  # a fault that needs rare input, or too faint to be sure of
    "accepted",  # the endpoint lists it under `accept:`
    "excused",  # the reference has it too
    "skipped",  # it does not apply, or only a reference could tell
    "unmeasured",  # no usable reply came
]

# What a finding rests on, which decides what else it takes to fail an endpoint.
Basis = Literal[
    "fault",  # no sound model or template does it
    "habit",  # some do, so it takes a reference that does not
    "rate",  # the model may slip like that, so it takes a reference that slips far less
    "unsupported",  # an optional feature was refused
]


@dataclass(frozen=True)
class ProbeFinding:
    code: str  # a note's
    sign: str  # the kind of miss, such as "trimmed"
    what: str
    basis: Basis = "fault"
    subject: str = ""  # the value or the part of a request that it hits
    triggers: tuple[str, ...] = ()  # what the smallest request that shows it still has
    remedy: str = ""
    rare: bool = False  # at most a warning
    tokens: int | None = None  # the length at which it starts
    misses: int = 1
    tries: int = 1
    shared: bool | None = None  # whether a live reference, asked the same, showed it too
    examples: tuple[Example, ...] = ()
    features: tuple[str, ...] = ()  # what its requests had besides, which may or may not matter
    first_tries: tuple[int, int] | None = None  # that showed it, and that had its triggers
    tried: str = ""  # sentences on what its request did with one thing changed
    part: str = ""  # of the deploy that it points to. Findings with one part make one note
    fails_if_new: bool = False  # it is rare, yet fails where a self-hosted reference is free of it
    may_be_effect: bool = False  # another fault that spoils replies may be all there is to it
    # These are set once it is judged.
    is_effect: bool = False  # of another finding, whose part and remedy it then has
    id: str = ""  # for `accept:`
    status: Status = "failed"
    text: str = ""  # whole by itself


@dataclass(frozen=True)
class ProbeResult:
    name: str
    status: Status
    detail: str
    curl: str | None = None  # reproduces a failure
    seconds: float = 0.0
    findings: tuple[ProbeFinding, ...] = ()
    replies: int = 0  # to first tries
    missed: int = 0  # of those
    slips: int = 0  # of those, the misses that no finding explains


@dataclass(frozen=True)
class AgentTurn:
    """One try of a turn of the scan's agent run, to compare another endpoint's with."""

    part: str  # of the run
    step: int  # of the job
    tokens: int  # of its prompt
    miss: str = ""  # its kind
    is_wrong: bool = False  # and not only unusual
    thought: int = 0  # tokens


@dataclass(frozen=True)
class AgentRecord:
    turns: tuple[AgentTurn, ...] = ()
    prompt_tokens: int = 0
    cached_tokens: int | None = None  # of those, as the server counted them


@dataclass(frozen=True)
class ProbeSet:
    results: tuple[ProbeResult, ...]
    input_tokens: int = 0
    output_tokens: int = 0
    requests: int = 0
    seed: int | None = None  # None: preflight generates nothing
    weak: bool = False  # the model slips too often for its misses to blame the server
    seen: tuple[str, ...] = ()  # "sign/subject" of every miss, confirmed or not
    measures: dict[str, float] = field(default_factory=dict)  # to compare with a reference's
    # The request behind each measure, and a reply to show beside an endpoint's.
    samples: dict[str, Example] = field(default_factory=dict)
    untested: tuple[str, ...] = ()
    accept: tuple[str, ...] = ()
    lower_effort: str | None = None  # at which most requests went, since the model thinks at length
    unanswered: int = 0  # requests that got no usable reply, and that a resumed run sends again
    # As on an attempt's result.
    first_token_seconds: tuple[float, ...] = ()
    tokens_per_second: tuple[float, ...] = ()
    agent: AgentRecord | None = None


@dataclass(frozen=True)
class Difficulty:
    """Of the gate's generated tasks."""

    levels: dict[str, int]  # by family
    longest_prompt: int  # tokens


@dataclass(frozen=True)
class Probed:
    """All of an endpoint's measurement that is no attempt. Each field is `Measurement`'s too."""

    drift: DriftSample | None = None
    probes: ProbeSet | None = None
    tests: ProbeSet | None = None  # the user's own, which ask through the fixtures
    difficulty: Difficulty | None = None
    sample_tokens: int | None = None  # what the budget left for the gate's paired sample
    # For each probe whose requests must go together: the start of the run that sent them all.
    sent_together: dict[str, str] = field(default_factory=dict)
    cancelled_tokens: tuple[int, int] = (0, 0)  # in and out, of replies that we hung up on
    metered_tokens: tuple[int, int] = (0, 0)  # of every request, in the sittings that have ended
