"""The one value that every report is rendered from. Scores and ratios are fractions."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from pytest_eai.records.agreement import Agreement
from pytest_eai.records.attempt import Outcome
from pytest_eai.records.drift import Fork, ForkRate
from pytest_eai.records.examples import Example
from pytest_eai.records.faults import NoteCode as NoteCode
from pytest_eai.records.probes import ProbeResult, Status
from pytest_eai.records.run import Gate as Gate
from pytest_eai.records.run import GateRules, Method, SuiteInfo
from pytest_eai.records.run import Verdict as Verdict
from pytest_eai.records.values import JsonObject


@dataclass(frozen=True)
class Figure:
    value: float
    half_width: float | None = None  # of the 95% interval

    @property
    def low(self) -> float:
        return self.value - (self.half_width or 0.0)

    @property
    def high(self) -> float:
        return self.value + (self.half_width or 0.0)


@dataclass(frozen=True)
class Note:
    code: NoteCode
    text: str  # whole by itself: the evidence, the cost and the likely setting to change
    attempts: tuple[str, ...] = ()  # a few ids for `eai show`
    examples: tuple[Example, ...] = ()  # of requests that are no attempts
    status: Status | None = None  # a scan's notes only


@dataclass(frozen=True)
class GapPart:
    cause: NoteCode | Literal["unexplained"]
    loss: float  # its share of 1 - composite ratio


@dataclass(frozen=True)
class Slice:
    """The tasks of one category or prompt length."""

    label: str
    tasks: int
    score: float | None
    ratio: float | None


@dataclass(frozen=True)
class LossChange:
    """How much worse than the reference an endpoint predicts the fixed texts, in nats a token."""

    change: Figure
    reference: float  # the reference's own loss
    floor: float  # what noise alone may cost
    texts: int
    verdict: Literal["worse", "better", "same"]  # "same": not clearly beyond the floor


@dataclass(frozen=True)
class DriftSummary:
    distance: Figure | None
    reason: str | None  # why the distance was not measured
    gate: Literal["pass", "fail", "undecided"]  # by the gate's rule there, else by --eai-drift's
    text: str  # the finding in a sentence or two
    limit: float | None = None
    noise: float | None = None  # the reference against itself
    same_text: int | None = None  # replies that were word for word the reference's
    prompts: int = 0
    notes: tuple[Note, ...] = ()
    # What was measured. `limit` and `noise` are of the distance, or with "text" of the fork rate.
    evidence: Literal["logprobs", "text"] | None = None
    fork_rate: ForkRate | None = None  # only with "text"
    forks: tuple[Fork, ...] = ()  # a few, with either evidence
    excess: float | None = None  # the distance or the fork rate, with the noise taken out
    differs: bool = False  # clearly, in its numerics. The gate may still let it through
    loss: LossChange | None = None
    loss_reason: str | None = None  # why there is none, if it was asked for


@dataclass(frozen=True)
class Spend:
    input_tokens: int = 0
    output_tokens: int = 0
    dollars: float | None = None  # None without a price
    estimated: bool = False  # some replies had no usage, and were counted from their length


@dataclass(frozen=True)
class Spread:
    median: float
    p95: float
    replies: int
    p5: float | None = None  # the slow tail of a rate


@dataclass(frozen=True)
class Speed:
    """Of the streamed replies."""

    first_token_seconds: Spread | None = None
    tokens_per_second: Spread | None = None


@dataclass(frozen=True)
class EvalSummary:
    score: Figure | None
    ratio: Figure | None
    verdict: Verdict
    reason: str | None  # why there is no verdict
    repeats: int
    errored: int
    outcomes: dict[str, tuple[Outcome, ...]]  # by task, one for each repeat
    date: datetime | None = None
    by_category: tuple[Slice, ...] = ()
    by_length: tuple[Slice, ...] = ()
    agreement: Agreement | None = None  # logged traffic only
    run_id: int | None = None  # leaderboards only: the run that its attempts are of


@dataclass(frozen=True)
class PastResult:
    date: datetime
    build: str | None
    ratio: Figure | None
    verdict: Verdict
    index: Figure | None = None


@dataclass(frozen=True)
class Rank:
    """An endpoint's place on a leaderboard."""

    place: int  # from 1
    level_with: tuple[str, ...] = ()  # the endpoints whose index is within noise of its own
    dropped: tuple[PastResult, PastResult] | None = None  # its last two, if beyond noise


@dataclass(frozen=True)
class Stage:
    """One of the steps of a check that has several."""

    name: str
    outcome: Gate | Literal["not run"]
    text: str = ""


@dataclass(frozen=True)
class EndpointSummary:
    name: str
    date: datetime
    verdict: Verdict
    reason: str | None  # why there is no verdict, or why the gate fails or is undecided
    gate: Gate
    index: Figure | None
    ratio: Figure | None
    evals: dict[str, EvalSummary]
    notes: tuple[Note, ...] = ()  # the costliest first
    remarks: tuple[str, ...] = ()  # on the measurement, not on a fault. Every report prints them
    gap: tuple[GapPart, ...] = ()  # the largest cause first, "unexplained" last
    drift: DriftSummary | None = None
    detectable_loss: float | None = None  # the smallest that would be caught four times in five
    repeats_needed: dict[str, int] | None = None  # by eval, when the interval is too wide to pass
    tokens_needed: int | None = None  # the --eai-tokens to go on with, where that paused the run
    difference: float | None = None  # its score less the reference's, on the same tasks
    p_value: float | None = None  # the quick gate's
    settings: dict[str, str] = field(default_factory=dict)
    spend: Spend = Spend()
    setup: JsonObject | None = None
    hosted: bool = False
    saved_in: str | None = None
    simulated: bool = False
    unfinished: bool = False  # skipped, errored or ungraded attempts left it without a verdict
    history: tuple[PastResult, ...] = ()  # leaderboards only, the oldest first
    due: bool = False  # leaderboards only: older than --max-age
    passed_over: tuple[str, ...] = ()  # leaderboards only: why newer runs could not be used
    probes: tuple[ProbeResult, ...] = ()
    stages: tuple[Stage, ...] = ()
    rank: Rank | None = None  # leaderboards only
    host: str = ""
    served_model: str = ""
    api: str = ""
    build: str | None = None
    attempts: int = 0  # that were sent
    stopped: str | None = None  # why it was not sent all that was planned
    missed: tuple[str, ...] = ()  # a few attempts that it lost, and that no note explains
    speed: Speed = Speed()
    slowdown: str | None = None  # a clear one, or why --eai-max-slowdown does not pass it
    dollars_per_task: float | None = None  # the mean over tasks, whatever their repeats

    @property
    def merit(self) -> tuple[float, float]:
        """What ranks it: its ratio, and without one its index."""
        return self.ratio.value if self.ratio else -1, self.index.value if self.index else -1


@dataclass(frozen=True)
class Outline:
    """How a check wants its reports laid out, so that no report has to know the checks."""

    title: str = ""
    sections: tuple[Literal["scores", "distances", "probes"], ...] = ("scores",)
    score_name: str = "score"  # what the composite is called
    footnotes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Decision:
    """A whole session's result in one line, which agrees with its exit status."""

    outcome: Literal["pass", "fail", "undecided"] | None  # None: nothing was to be decided
    text: str


@dataclass(frozen=True)
class Summary:
    model: str
    suite: SuiteInfo
    method: Method
    simulated: bool
    build: str | None
    reference: EndpointSummary | None
    endpoints: tuple[EndpointSummary, ...]
    made: datetime  # UTC. A saved reference's age is counted from here
    rules: GateRules = GateRules()
    remarks: tuple[str, ...] = ()  # on the whole run. Every report prints them
    judge_spend: Spend | None = None
    run_id: int | None = None
    sittings: tuple[datetime, ...] = ()  # more than one: the run was resumed
    leaderboard: bool = False  # drawn from stored runs, so it gates nothing
    outline: Outline = Outline()
    examples: dict[str, Example] = field(default_factory=dict)  # by attempt
    directory: str | None = None  # the store's, unless it is the default
    profile: str | None = None  # as on a Run
    seed: int | None = None  # of the requests and tasks that the run generated
    probes_left_out: int = 0  # by -k or --deselect, over all endpoints
    overruled: Decision | None = None  # where something besides the gates set the exit status

    def attempt_id(self, endpoint: EndpointSummary, attempt: str) -> str:
        """With its run, so that a later run's attempt does not answer to it."""
        result = endpoint.evals.get(attempt.removeprefix(f"{endpoint.name}/").partition("/")[0])
        run = (result and result.run_id) or self.run_id
        return attempt if run is None else f"{attempt}@{run}"
