"""Turns the scan's questions into requests, and reads back those that a resumed run has stored."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pytest_eai.diagnosis.reply_faults import counted_output
from pytest_eai.diagnosis.stray_text import is_looping
from pytest_eai.records.reply import Exchange, Failure, Reply
from pytest_eai.records.settings import Settings
from pytest_eai.records.values import CHARS_PER_TOKEN, JsonObject, digest
from pytest_eai.stages.base import LiveEndpoint, LiveRun, ProbeRequest, Stopped
from pytest_eai.stages.scan.misses import BREAKS
from pytest_eai.stages.scan.prompts import ODD_ARGUMENTS
from pytest_eai.wire.request import asked_output

# A run asks for the most. Here, a small model that rambles must not take minutes.
_PLAIN_ROOM = 128
# Tried in turn while our own limit cuts the thinking. The last stands for all that is allowed.
_ROOMS_TO_THINK = (4096, 16_384, 65_536, 10**7)
_SPARE_ROOM = 4  # times the longest thinking so far
_ENDLESS_THOUGHTS = 2  # that fill the largest room, after which no more room is tried


@dataclass(frozen=True)
class Question:
    messages: Sequence[JsonObject]
    tools: Sequence[JsonObject] = ()
    streamed: bool = True  # where the endpoint streams at all
    limit: int | None = None  # of output tokens; None: enough for a short answer
    effort: str | None = None  # None: the negotiated one
    changes: JsonObject = field(default_factory=dict)  # to the negotiated settings
    overrides: JsonObject = field(default_factory=dict)  # to the body
    exact: bool = False  # a refusal stands, and no fallback is looked for
    answer_chars: int = 0  # how long the right answer is


class NoReply(Exception):
    """Nothing usable came, so the check is not measured."""

    def __init__(self, why: object, exchange: Exchange | None = None) -> None:
        super().__init__(str(why))
        self.exchange = exchange
        self.request = exchange.request if exchange else None
        # The server answers others, so something in this request may be what breaks it.
        self.may_be_this_request = False


class ProbeClient:
    """Serves one scan of one endpoint."""

    def __init__(self, run: LiveRun, own: LiveEndpoint, settings: Settings) -> None:
        self._own = own
        self.endpoint = own.endpoint
        self.profile = run.profile
        self.settings = settings
        self.thinks = run.profile.expects_reasoning or bool(settings.reasons)
        self.concurrency = own.concurrency
        self._seed_is_given = run.planned.seed_is_given
        self._began, self._resumed = (str(run.planned.sittings[n]) for n in (0, -1))
        self._sent_together: dict[str, str] = {}
        self._times_asked: Counter[str] = Counter()
        self.room = _ROOMS_TO_THINK[0] if self.thinks else _PLAIN_ROOM
        self._endless_thoughts = self._expected = 0
        self.reads_back = True  # False: it sends even what the store has a reply to
        self.has_read_back = self.was_stopped = False
        self.requests = self.unanswered = self.input_tokens = self.output_tokens = 0
        self.first_token_seconds: list[float] = []
        self.tokens_per_second: list[float] = []

    @property
    def lower_effort(self) -> str | None:
        """Gives an effort at which the model should reason less than at the negotiated one."""
        lower, highest = self.profile.lower_effort, self.settings.reasoning_effort
        return None if highest in (None, lower, "low") else lower

    def expect(self, requests: int) -> None:
        """Adds to the progress line's total."""
        self._expected += requests
        self._own.enter("scan", self._expected)

    def chance(self, probe: str, key: str) -> random.Random:
        """Gives the source of one try's codes. They are new in each run, so that no cache has a
        reply to them, and the same when that run is resumed."""
        since = self._sent_together.get(probe, self._began) if self.reads_back else self._resumed
        # Even with a given seed, a long prompt must be cold.
        is_fixed = self._seed_is_given and "'length'" not in key and since == self._began
        return random.Random(key if is_fixed else f"{since}/{self.endpoint.name}/{key}")

    def begin_together(self, probe: str) -> None:
        """Begins requests that show something only together, as a burst does. If they were broken
        off, a resumed run sends all of them anew."""
        self._sent_together[probe] = self._own.probed.sent_together.get(probe, self._resumed)

    def end_together(self, probe: str) -> None:
        probed = self._own.probed
        whole = probed.sent_together | {probe: self._sent_together[probe]}
        self._own.keep(replace(probed, sent_together=whole))

    async def ask(self, question: Question) -> Exchange:
        """Gives a reply, or a refusal of this very request. Raises NoReply for anything else."""
        key = digest(vars(question))
        self._times_asked[key] += 1
        key, answer = f"scan/{key}/{self._times_asked[key]}", question.answer_chars // 2
        exchange = await self._send(key, question, question.limit or answer + self.room)
        while not question.limit and (room := self._more_room(exchange, answer)):
            key += "/again"
            exchange = await self._send(key, question, answer + room)
        if not question.limit and _is_cut_in_thought(exchange) and self.thinks:
            tokens = asked_output(exchange.request)
            raise NoReply(f"the model was still thinking after {tokens:,} tokens", exchange)
        failure = exchange.failure
        if failure and question.exact and _refuses_what_is_odd(exchange, failure):
            message = f"the request was refused (HTTP {failure.status})"
            return replace(exchange, failure=replace(failure, cause="refused", message=message))
        if failure and failure.effect != "wrong" and failure.cause != "refused":
            no_reply = NoReply(failure, exchange)
            is_broken = failure.cause in BREAKS
            no_reply.may_be_this_request = is_broken and not self._own.stopped
            self.unanswered += 1
            raise no_reply
        return exchange

    def _more_room(self, exchange: Exchange, answer: int) -> int | None:
        """Learns how long the model thinks. Gives the room to try next, if ours cut it short."""
        reply, limit = exchange.reply, asked_output(exchange.request)
        if reply is None or limit is None:
            return None
        if not reply.cut:
            self.room = max(self.room, min(_SPARE_ROOM * _thought(reply), _ROOMS_TO_THINK[-2]))
        if not _is_cut_in_thought(exchange) or self._endless_thoughts >= _ENDLESS_THOUGHTS:
            return None
        if limit >= (self.settings.max_output_tokens or 0):
            self._endless_thoughts += 1
            return None
        return next((room for room in _ROOMS_TO_THINK if answer + room > limit), None)

    async def _send(self, key: str, question: Question, limit: int) -> Exchange:
        most = self.settings.max_output_tokens
        settings = replace(
            self.settings,
            stream=self.settings.stream and question.streamed,
            max_output_tokens=most and min(limit, most),
        )
        settings = replace(settings, **question.changes)
        overrides = dict(question.overrides)
        if question.effort:
            overrides["reasoning_effort"] = question.effort
        if question.exact:
            overrides["stream"] = settings.stream
        if not self.reads_back:
            key += f"/{self._resumed}"
        exchange = self._own.stored_reply(key)
        self.has_read_back |= exchange is not None
        try:
            request = ProbeRequest(question.messages, question.tools, settings, overrides)
            exchange = exchange or await self._own.ask(key, request)
        except Stopped as stopped:
            self.was_stopped = True
            self.unanswered += 1
            raise NoReply(str(stopped).rstrip(".")) from None
        self.requests += 1
        if exchange.reply:
            self.input_tokens += exchange.reply.usage.prompt_tokens or 0
            self.output_tokens += exchange.reply.usage.completion_tokens or 0
            self.first_token_seconds += filter(None, [exchange.first_token_seconds])
            self.tokens_per_second += filter(None, [exchange.tokens_per_second])
        return exchange


def _refuses_what_is_odd(exchange: Exchange, failure: Failure) -> bool:
    """Tells a refusal of a tool or a past call that the scan made odd on purpose. In an eval, the
    first would be the task's fault, and the second the model's."""
    calls = (call for turn in exchange.request["messages"] for call in turn.get("tool_calls") or ())
    has_odd = any(call["function"]["arguments"] in ODD_ARGUMENTS.values() for call in calls)
    is_odd = failure.cause == "harness" or (failure.cause == "tool-arguments" and has_odd)
    return is_odd and failure.status is not None


def _thought(reply: Reply) -> int:
    return reply.usage.reasoning_tokens or len(reply.reasoning) // CHARS_PER_TOKEN


def _is_cut_in_thought(exchange: Exchange) -> bool:
    """Tells whether thinking, and no loop, used up the limit that we asked for."""
    reply, limit = exchange.reply, asked_output(exchange.request)
    if not (reply and reply.cut and limit) or is_looping(reply.reasoning):
        return False
    # Some servers hide reasoning so well that only the spent tokens show it.
    is_thinking = 2 * _thought(reply) > limit or not (reply.content.strip() or reply.tool_calls)
    return is_thinking and (counted_output(reply) or limit) >= 0.9 * limit
