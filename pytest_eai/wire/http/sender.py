"""Sends a request until it gets a reply, a refusal, or its retries are spent."""

import asyncio
import json
from dataclasses import replace
from typing import Literal, Protocol

from pytest_eai.records.endpoint import Endpoint
from pytest_eai.records.reply import REPEAT_HEADER, Failure
from pytest_eai.records.secrets import scrub
from pytest_eai.records.values import JsonObject
from pytest_eai.wire import limits
from pytest_eai.wire.apis.table import api_of
from pytest_eai.wire.errors.request_error import RequestError
from pytest_eai.wire.http.address import proxy_for, secrets_of
from pytest_eai.wire.http.receiver import Receiver, SendResult, Timeouts
from pytest_eai.wire.http.transport import Transport
from pytest_eai.wire.http.waits import backoff, rate_limit_wait

# How much of a reply is wanted: all, enough to see whether it reasons, or its first token.
Extent = Literal["whole", "sample", "peek"]


class Pacer(Protocol):
    """Slows a whole endpoint down, across its slots."""

    async def ready(self) -> None:
        """Awaited before every request."""

    async def rate_limited(self, wait: float, asked: bool) -> bool:
        """Returns when the request may go again, and never sooner than `wait` seconds.

        `asked`: the server named the wait. True if the endpoint is making progress, so that no
        retry is spent.
        """


class SleepingPacer:
    """For a slot on its own. Rate limits spend no retry until they have taken `grace` seconds."""

    def __init__(self, grace: float = 0.0) -> None:
        self._grace = grace

    async def ready(self) -> None:
        pass

    async def rate_limited(self, wait: float, asked: bool) -> bool:
        await asyncio.sleep(wait)
        self._grace -= wait
        return self._grace > 0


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
        self._pacer = pacer
        self._longest_wait = longest_wait
        self._first_contact = first_contact
        self._transport = Transport(endpoint, proxy)
        self._headers: dict[str, str] = {}
        self.retries = 0  # since `begin`, with those that a rate limit made free
        self.broken_draws = 0

    def begin(self, repeat: int | None = None) -> None:
        self._headers = {} if repeat is None else {REPEAT_HEADER: str(repeat)}
        self.retries = self.broken_draws = 0

    async def send(
        self, request: JsonObject, *, finish_reasons: bool, extent: Extent = "whole"
    ) -> SendResult:
        content = json.dumps(self.api.encode(request), separators=(",", ":")).encode()
        timeouts = self._timeouts(request, extent)
        tries = spent = 0
        while True:
            await self._pacer.ready()
            receiver = Receiver(request, self.api, timeouts, finish_reasons=finish_reasons)
            outcome = await receiver.send(self._transport, content, self._headers)
            trouble = outcome.trouble
            if trouble is None or not self._may_retry(trouble):
                return outcome
            turned_away = trouble.unconnected or trouble.cause in ("rate-limit", "credit")
            self.broken_draws += not turned_away
            if trouble.cause == "rate-limit":
                # The pacer hears of each one, the last too, since it slows the other slots.
                wait = rate_limit_wait(trouble.wait, tries=tries, spent=spent)
                spent += not await self._pacer.rate_limited(wait, trouble.wait is not None)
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
        return replace(outcome.trouble.failure(self.secrets), **self.origin(outcome))

    def origin(self, outcome: SendResult) -> JsonObject:
        """The fields that a Reply and a Failure both take from the response's headers."""
        return {
            "simulated": outcome.simulated,
            "request_id": outcome.request_id and scrub(outcome.request_id, self.secrets),
            "replica": {name: scrub(text, self.secrets) for name, text in outcome.replica.items()},
        }

    async def aclose(self) -> None:
        await self._transport.aclose()

    def _may_retry(self, trouble: RequestError) -> bool:
        if trouble.wait is None:
            return trouble.retry
        return (trouble.retry or trouble.status == 402) and trouble.wait <= self._longest_wait

    def _allowance(self, trouble: RequestError) -> int:
        """A host that is silent or absent from the start is given up quickly."""
        if self._first_contact and (trouble.cause == "stall" or trouble.unconnected):
            return min(self.endpoint.retries, 1)
        return self.endpoint.retries

    def _timeouts(self, request: JsonObject, extent: Extent) -> Timeouts:
        own = self.endpoint.stall_timeout
        usual = limits.FIRST_TOKEN_SECONDS if request.get("stream") else limits.UNSTREAMED_SECONDS
        first, following = own or usual, own or limits.NEXT_TOKEN_SECONDS
        if extent == "whole":
            return Timeouts(first, following)
        tokens = limits.PROBE_TOKENS if extent == "sample" else 1
        return Timeouts(first, following, tokens, limits.PROBE_SECONDS)
