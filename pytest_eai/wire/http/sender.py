"""Sends a request until it gets a reply, a refusal, or its retries are spent."""

import asyncio
import json
from dataclasses import replace
from typing import Literal

from pytest_eai.records.endpoint import Endpoint
from pytest_eai.records.reply import REPEAT_HEADER, Failure, Reply
from pytest_eai.records.secrets import scrub
from pytest_eai.records.values import CHARS_PER_TOKEN, JsonObject
from pytest_eai.wire import limits
from pytest_eai.wire.apis.table import api_of
from pytest_eai.wire.errors.classify import NO_KEY_NAMED
from pytest_eai.wire.errors.request_error import RequestError
from pytest_eai.wire.http.address import proxy_for, secrets_of
from pytest_eai.wire.http.receiver import Meter, Receiver, SendResult, Timeouts
from pytest_eai.wire.http.transport import Transport
from pytest_eai.wire.http.waits import backoff, rate_limit_wait
from pytest_eai.wire.request import OUTPUT_FIELDS, asked_output

# How much of a reply is wanted: all, enough to see whether it reasons, or its first token.
Extent = Literal["whole", "sample", "peek"]


# A request that brings the server down each time must not be waited for without end.
_MOST_OUTAGES = 2


class OutOfRoom(asyncio.CancelledError):
    """The reply was cut at a limit that the budget set, so it says nothing of the endpoint."""


class Pacer:
    """Decides when a slot's requests may go. This one serves a slot that is on its own, where
    rate limits spend no retry until they have taken `grace` seconds."""

    room: int | None = None  # the output tokens that a budget can still pay for
    has_found_the_model = False  # so a 404 may come from just one replica

    def __init__(self, grace: float = 0.0, meter: Meter | None = None) -> None:
        self._grace = grace
        self._meter = meter

    async def ready(self) -> None:
        """Is awaited before every request."""

    async def rate_limited(self, wait: float, asked: bool) -> bool:
        """Returns when the request may go again, and never sooner than `wait` seconds.

        `asked`: the server named the wait. True if the endpoint is making progress, so that no
        retry is spent.
        """
        await asyncio.sleep(wait)
        self._grace -= wait
        return self._grace > 0

    async def was_down(self) -> bool:
        """Tells whether a failure came of the whole endpoint being down, once it is back."""
        return False

    def used(self, read: int, written: int) -> None:
        """Hears of further tokens as they come. The server's own count may take some back."""
        if self._meter:
            self._meter(read, written)

    def written(self) -> int:
        """Counts the tokens of the replies that a request may have to wait behind."""
        return 0


class Sender:
    def __init__(
        self,
        endpoint: Endpoint,
        pacer: Pacer,
        longest_wait: float = limits.RETRY_AFTER_SECONDS,
        *,
        first_contact: bool = False,
    ) -> None:
        proxy = proxy_for(endpoint)
        self.endpoint = endpoint
        self.api = api_of(endpoint)
        self.secrets = secrets_of(endpoint, proxy)
        self.pacer = pacer
        self.keeps_chunks = False
        self._longest_wait = longest_wait
        self._first_contact = first_contact
        self._transport = Transport(endpoint, proxy)
        self._headers: dict[str, str] = {}
        self._patience: float | None = None
        self.retries = 0  # since `begin`, with those that a rate limit made free
        self.broken_draws = self.passing_refusals = 0
        self.first_failure: Failure | None = None  # of the broken draws

    def begin(self, repeat: int | None = None, patience: float | None = None) -> None:
        self._patience = patience
        self._headers = {} if repeat is None else {REPEAT_HEADER: str(repeat)}
        self.retries = self.broken_draws = self.passing_refusals = 0
        self.first_failure = None

    async def send(
        self, request: JsonObject, *, finish_reasons: bool, extent: Extent = "whole"
    ) -> SendResult:
        affordable = self._within_room(request, extent)
        content = json.dumps(self.api.encode(affordable), separators=(",", ":")).encode()
        timeouts = self._timeouts(request, extent)
        tries = spent = outages = 0
        while True:
            await self.pacer.ready()
            meters = self.pacer.used, self.pacer.written
            receiver = Receiver(
                affordable, self.api, timeouts, *meters, finish_reasons=finish_reasons
            )
            if self.keeps_chunks:
                receiver.keep_chunks()
            outcome = await receiver.send(self._transport, content, self._headers)
            trouble = outcome.trouble
            if affordable is not request and _may_have_filled(affordable, outcome.reply):
                raise OutOfRoom
            if trouble is None or not self._may_retry(trouble):
                return outcome
            if outages < _MOST_OUTAGES and await self._was_down(trouble, receiver):
                outages += 1
                continue
            if not (trouble.unconnected or trouble.cause in ("rate-limit", "credit")):
                self.broken_draws += 1
                self.first_failure = self.first_failure or self.failure(outcome)
            if trouble.cause == "rate-limit":
                # The pacer hears of each one, the last too, since it slows the other slots.
                wait = rate_limit_wait(trouble.wait, tries=tries, spent=spent)
                spent += not await self.pacer.rate_limited(wait, trouble.wait is not None)
            else:
                spent += 1
                if spent <= self._allowance(trouble):
                    await asyncio.sleep(max(trouble.wait or 0.0, backoff(spent - 1)))
            if spent > self._allowance(trouble):
                return outcome
            tries += 1
            self.retries += 1

    def failure(self, outcome: SendResult) -> Failure | None:
        if outcome.trouble is None:
            return None
        failure = outcome.trouble.failure(self.secrets)
        if name := self.endpoint.api_key and self.endpoint.api_key_env:
            message = failure.message.replace(NO_KEY_NAMED, f"Check the key in {name}")
            failure = replace(failure, message=message)
        return replace(failure, **self.origin(outcome))

    def origin(self, outcome: SendResult) -> JsonObject:
        """The fields that a Reply and a Failure both take from the response's headers."""
        return {
            "simulated": outcome.simulated,
            "request_id": outcome.request_id and scrub(outcome.request_id, self.secrets),
            "replica": {name: scrub(text, self.secrets) for name, text in outcome.replica.items()},
        }

    def may_be_misrouted(self, trouble: RequestError) -> bool:
        is_found = self.pacer.has_found_the_model and not self.endpoint.scores_text
        return is_found and trouble.cause == "not-found"

    async def aclose(self) -> None:
        await self._transport.aclose()

    def _within_room(self, request: JsonObject, extent: Extent) -> JsonObject:
        """Lowers a request's limit to the budget. Cancelling a stream in time is not enough, since
        only its end shows how much reasoning the server has hidden or summarised."""
        room, asked = self.pacer.room, asked_output(request)
        if extent != "whole" or not room or not asked or asked <= room:
            return request
        return request | {field: room for field in OUTPUT_FIELDS if field in request}

    async def _was_down(self, trouble: RequestError, receiver: Receiver) -> bool:
        is_silent = trouble.cause in ("connection", "server-error", "cut-stream")
        may_wait = is_silent and not receiver.has_output and self.endpoint.retries > 0
        return may_wait and await self.pacer.was_down()

    def _may_retry(self, trouble: RequestError) -> bool:
        if self.may_be_misrouted(trouble):
            return True
        if trouble.wait is None:
            return trouble.retry
        return (trouble.retry or trouble.status == 402) and trouble.wait <= self._longest_wait

    def _allowance(self, trouble: RequestError) -> int:
        """A host that is silent or absent from the start is given up quickly."""
        if self._first_contact and (trouble.cause == "stall" or trouble.unconnected):
            return min(self.endpoint.retries, 1)
        return self.endpoint.retries

    def _timeouts(self, request: JsonObject, extent: Extent) -> Timeouts:
        own = self.endpoint.stall_timeout or self._patience
        usual = limits.FIRST_TOKEN_SECONDS if request.get("stream") else limits.UNSTREAMED_SECONDS
        first, following = own or usual, own or limits.NEXT_TOKEN_SECONDS
        if extent == "whole":
            return Timeouts(first, following)
        tokens = limits.PROBE_TOKENS if extent == "sample" else 1
        return Timeouts(first, following, tokens, limits.PROBE_SECONDS)


def _may_have_filled(request: JsonObject, reply: Reply | None) -> bool:
    """Tells a cut at the request's limit from one far short of it, which is the server's own."""
    if reply is None or not reply.cut:
        return False
    tokens, chars = reply.usage.completion_tokens, len(reply.reasoning + reply.content)
    return not tokens or 2 * max(tokens, chars // CHARS_PER_TOKEN) > (asked_output(request) or 0)
