"""Sends a request once and listens to its response. It times the silence, not the reply."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import anyio

from pytest_eai.records.images import prompt_chars
from pytest_eai.records.reply import SIMULATED_HEADER, Cause, Reply, Usage
from pytest_eai.records.values import CHARS_PER_TOKEN, JsonObject
from pytest_eai.wire import limits
from pytest_eai.wire.apis.base import Api
from pytest_eai.wire.errors.classify import classify_body
from pytest_eai.wire.errors.request_error import RequestError, oversized
from pytest_eai.wire.http.origin import replica_headers, request_id
from pytest_eai.wire.http.transport import Response, Transport
from pytest_eai.wire.http.waits import asked_wait
from pytest_eai.wire.reply.reader import ReplyReader

Meter = Callable[[int, int], None]  # hears of input and output tokens

_CHARS_BETWEEN_COUNTS = 1024
_TICKS = 16
_FEWEST_TOKENS = 16
_SHORTEST_SECONDS = 0.05  # a reply that comes all at once was held back, and shows no rate


@dataclass(frozen=True)
class Timeouts:
    first_token: float
    next_token: float
    # For a probe: hang up, with no blame, after this many tokens or seconds.
    enough_tokens: int | None = None
    enough_seconds: float | None = None


@dataclass(frozen=True)
class SendResult:
    request: JsonObject
    reply: Reply | None = None
    trouble: RequestError | None = None
    simulated: bool = False
    hung_up: bool = False  # the reply is only what had come by then
    request_id: str | None = None
    replica: dict[str, str] = field(default_factory=dict)
    first_token_seconds: float | None = None
    tokens_per_second: float | None = None

    @property
    def cause(self) -> Cause | None:
        return self.trouble.cause if self.trouble else None

    @property
    def refusal(self) -> RequestError | None:
        return self.trouble if self.trouble and self.trouble.is_refusal else None

    @property
    def was_answered(self) -> bool:
        """The model got to work, whatever became of its answer."""
        return self.reply is not None or self.cause in (None, "tool-arguments", "tool-choice")


class Receiver:
    def __init__(
        self,
        request: JsonObject,
        api: Api,
        timeouts: Timeouts,
        meter: Meter,
        written_to_others: Callable[[], int],
        *,
        finish_reasons: bool,
    ) -> None:
        self._meter = meter
        self._written_to_others, self._last_written = written_to_others, written_to_others()
        self._prompt_tokens = self._counted_chars = 0
        self._counted = 0, 0
        self._request = request
        self._timeouts = timeouts
        self._reader = ReplyReader(request, api, needs_finish_reason=finish_reasons)
        self._response: Response | None = None
        self._error_body = bytearray()
        self._tokens = 0
        self._ending = self._done = False
        self._cutoff = anyio.current_time() + (timeouts.enough_seconds or limits.REPLY_SECONDS)
        self._scope = anyio.CancelScope(deadline=self._cutoff)
        self._silence = _Silence(self._scope.cancel, self._may_be_queued)
        self._stopwatch = _Stopwatch()

    def keep_chunks(self) -> None:
        self._reader.chunks = []

    @property
    def has_output(self) -> bool:
        return self._tokens > 0

    async def send(
        self, transport: Transport, content: bytes, headers: dict[str, str]
    ) -> SendResult:
        chars = prompt_chars(self._request) if b"base64" in content else len(content)
        self._prompt_tokens = chars // CHARS_PER_TOKEN
        try:
            outcome = await self._listen(transport, content, headers)
        except RequestError as trouble:
            outcome = SendResult(self._request, trouble=trouble.with_traceback(None))
        if outcome.reply or self.has_output:
            self._count(outcome.reply.usage if outcome.reply else Usage())
        if self._response is None:
            return outcome
        received = self._response.headers
        if outcome.trouble is not None:
            outcome.trouble.wait = asked_wait(received, rate_limited=outcome.cause == "rate-limit")
        return replace(
            outcome,
            simulated=SIMULATED_HEADER in received,
            request_id=request_id(received) or (outcome.reply.id if outcome.reply else None),
            replica=replica_headers(received),
        )

    async def _listen(
        self, transport: Transport, content: bytes, headers: dict[str, str]
    ) -> SendResult:
        self._silence.allow(self._timeouts.first_token)
        try:
            with self._scope:
                async with transport.post(content, headers) as response:
                    self._response = response
                    if self._failed():
                        self._silence.allow(limits.ERROR_BODY_SECONDS)
                    await response.read(self._take_error if self._failed() else self._take)
        except RequestError as trouble:
            if trouble.cause != "connection" or not (self._failed() or self._is_whole()):
                raise
        finally:
            self._silence.stop()
        if self._response is not None and self._failed():
            body = self._error_body.decode("utf-8", "replace")
            raise classify_body(self._response.status, body, self._request)
        interrupted = self._scope.cancelled_caught or self._heard_enough()
        if interrupted and not self._reader.done and not self._is_whole():
            return self._interrupted()
        reply = self._reader.end()
        error_at_end = self._reader.assembly.trouble()
        if error_at_end is not None and error_at_end.retry:
            raise error_at_end
        return SendResult(
            self._request,
            reply,
            error_at_end,
            first_token_seconds=self._stopwatch.first_token_seconds,
            tokens_per_second=self._stopwatch.tokens_per_second(reply),
        )

    def _count(self, usage: Usage) -> None:
        """Tells the meter what is new, going by lengths where the server has not counted."""
        self._counted_chars = self._reader.assembly.kept
        chars = 0 if self._request.get("logprobs") else self._counted_chars  # those are kept too
        read = usage.prompt_tokens or self._prompt_tokens
        written = usage.completion_tokens or max(self._tokens, chars // CHARS_PER_TOKEN)
        self._meter(read - self._counted[0], written - self._counted[1])
        self._counted = read, written

    def _may_be_queued(self) -> bool:
        """Tells whether the reply has yet to begin, while the server has just written others."""
        if self.has_output:
            self._count(Usage())  # so that those behind even a slow reply hear of it
            return False
        before, self._last_written = self._last_written, self._written_to_others()
        return before != self._last_written and not (self._failed() or self._ending or self._done)

    def _failed(self) -> bool:
        return self._response is not None and not 200 <= self._response.status < 300

    def _is_whole(self) -> bool:
        """Whether a connection that broke or fell silent had delivered the reply first."""
        try:
            self._reader.end()
        except RequestError:
            return False
        return True

    def _heard_enough(self) -> bool:
        enough = self._timeouts.enough_tokens
        return enough is not None and self._tokens >= enough

    def _interrupted(self) -> SendResult:
        if self._timeouts.enough_seconds is not None:
            return SendResult(self._request, self._reader.so_far(), hung_up=True)
        if anyio.current_time() >= self._cutoff:
            raise oversized(f"{limits.REPLY_SECONDS / 3600:g} hours")
        waited = self._timeouts.next_token if self._tokens else self._timeouts.first_token
        raise RequestError("stall", f"no new token came for {waited:g} s", retry=True)

    def _take(self, piece: bytes) -> bool:
        reader = self._reader
        reader.feed(piece)
        is_news, self._tokens = reader.tokens != self._tokens, reader.tokens
        if is_news and (response := self._response):
            response.connection.may_nap = True
            seconds = response.connection.arrived_at - response.asked_at
            self._stopwatch.note(seconds, reader.assembly.kept)
            if reader.assembly.kept - self._counted_chars >= _CHARS_BETWEEN_COUNTS:
                self._count(Usage())
        if reader.done:
            if not self._done:
                self._done = True
                self._silence.allow(limits.AFTER_DONE_SECONDS)
        elif reader.assembly.finish_reason is not None:
            if is_news or not self._ending:
                self._ending = True
                self._silence.allow(min(limits.AFTER_FINISH_SECONDS, self._timeouts.next_token))
        elif is_news:
            self._silence.allow(self._timeouts.next_token)
            return not self._heard_enough()
        return True

    def _take_error(self, piece: bytes) -> bool:
        self._error_body += piece
        return len(self._error_body) < limits.ERROR_BYTES


class _Silence:
    """Times a server's silence, without the time in which this process was not listening.

    It counts the ticks of a timer, and does not read the clock. However long the process is paused
    or its loop is blocked, that is one tick, and what came meanwhile is read before the next.
    """

    def __init__(self, give_up: Callable[[], None], is_excused: Callable[[], bool]) -> None:
        self._give_up, self._is_excused = give_up, is_excused
        self._timer: asyncio.TimerHandle | None = None
        self._tick_seconds = 0.0
        self._ticks = 0

    def allow(self, seconds: float) -> None:
        """From now on. The same allowance again costs no timer, so each token may renew it."""
        self._ticks = 0
        if seconds / _TICKS != self._tick_seconds:
            self.stop()
            self._tick_seconds = seconds / _TICKS
            self._wait()

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _wait(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._tick_seconds, self._tick)

    def _tick(self) -> None:
        self._ticks = 0 if self._is_excused() else self._ticks + 1
        if self._ticks > _TICKS:  # the first tick may have been a short one
            self._give_up()
        else:
            self._wait()


class _Stopwatch:
    """Times how soon a stream began, and how fast it went on."""

    def __init__(self) -> None:
        self.first_token_seconds: float | None = None
        self._last_seconds = 0.0
        self._first_chars = self._chars = 0

    def note(self, seconds: float, chars: int) -> None:
        """So many characters had come, so long after the request left."""
        if self.first_token_seconds is None:
            self.first_token_seconds, self._first_chars = max(seconds, 0.0), chars
        self._last_seconds, self._chars = seconds, chars

    def tokens_per_second(self, reply: Reply) -> float | None:
        """Of the tokens after the first piece. None unless the server counted them."""
        tokens, seconds = reply.usage.completion_tokens, self._last_seconds
        if not tokens or self.first_token_seconds is None:
            return None
        thought = reply.usage.reasoning_tokens or 0
        if len(reply.reasoning) < thought <= tokens:  # hidden, or only summarised
            if reply.reasoning:
                return None
            tokens -= thought  # they were spent before the first piece
        later = tokens * (1 - self._first_chars / self._chars)
        seconds -= self.first_token_seconds
        return later / seconds if later >= _FEWEST_TOKENS and seconds >= _SHORTEST_SECONDS else None
