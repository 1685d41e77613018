"""Sends a request once and listens to its response. It times the silence, not the reply."""

from dataclasses import dataclass, field, replace
from time import monotonic

import anyio

from pytest_eai.records.reply import SIMULATED_HEADER, Reply
from pytest_eai.records.values import JsonObject
from pytest_eai.wire import limits
from pytest_eai.wire.errors.classify import classify_body
from pytest_eai.wire.errors.request_error import RequestError, oversized
from pytest_eai.wire.http.origin import replica_headers, request_id
from pytest_eai.wire.http.transport import Response, Transport
from pytest_eai.wire.http.waits import asked_wait
from pytest_eai.wire.reply.reader import ReplyReader

_SLACK = 0.05  # the deadline moves in steps of this share, so that a token costs no timer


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


class Receiver:
    def __init__(self, request: JsonObject, timeouts: Timeouts, *, finish_reasons: bool) -> None:
        self._request = request
        self._timeouts = timeouts
        self._reader = ReplyReader(request, needs_finish_reason=finish_reasons)
        self._scope = anyio.CancelScope()
        self._response: Response | None = None
        self._error_body = bytearray()
        self._tokens = 0
        self._ending = False
        self._next_step = 0.0
        self._cutoff = anyio.current_time() + (timeouts.enough_seconds or limits.REPLY_SECONDS)

    async def send(
        self, transport: Transport, content: bytes, headers: dict[str, str]
    ) -> SendResult:
        try:
            outcome = await self._listen(transport, content, headers)
        except RequestError as trouble:
            outcome = SendResult(self._request, trouble=trouble.with_traceback(None))
        if self._response is None:
            return outcome
        received = self._response.headers
        if outcome.trouble is not None:
            outcome.trouble.wait = asked_wait(
                received, rate_limited=outcome.trouble.cause == "rate-limit"
            )
        return replace(
            outcome,
            simulated=SIMULATED_HEADER in received,
            request_id=request_id(received) or (outcome.reply.id if outcome.reply else None),
            replica=replica_headers(received),
        )

    async def _listen(
        self, transport: Transport, content: bytes, headers: dict[str, str]
    ) -> SendResult:
        self._allow(self._timeouts.first_token)
        try:
            with self._scope:
                async with transport.post(content, headers) as response:
                    self._response = response
                    if self._failed():
                        self._allow(limits.ERROR_BODY_SECONDS)
                    await response.read(self._take_error if self._failed() else self._take)
        except RequestError as trouble:
            if trouble.cause != "connection" or not (self._failed() or self._is_whole()):
                raise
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
        return SendResult(self._request, reply, error_at_end)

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
        was_done = reader.done
        reader.feed(piece)
        if reader.done:
            if not was_done:
                self._allow(limits.AFTER_DONE_SECONDS)
            return True
        assembly = reader.assembly
        if assembly.finish_reason is not None:
            if not self._ending or assembly.tokens != self._tokens:
                self._ending, self._tokens = True, assembly.tokens
                self._allow(min(limits.AFTER_FINISH_SECONDS, self._timeouts.next_token))
        elif assembly.tokens != self._tokens:
            self._tokens = assembly.tokens
            if monotonic() >= self._next_step:
                self._next_step = monotonic() + self._timeouts.next_token * _SLACK
                self._allow(self._timeouts.next_token * (1 + _SLACK))
            return not self._heard_enough()
        return True

    def _take_error(self, piece: bytes) -> bool:
        self._error_body += piece
        return len(self._error_body) < limits.ERROR_BYTES

    def _allow(self, seconds: float) -> None:
        self._scope.deadline = min(anyio.current_time() + seconds, self._cutoff)
