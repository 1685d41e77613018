"""Tries variants of one refused request, each at most once."""

from dataclasses import dataclass, replace

from pytest_eai.records.settings import Settings
from pytest_eai.records.values import JsonObject
from pytest_eai.wire import limits
from pytest_eai.wire.errors.request_error import RequestError
from pytest_eai.wire.http.receiver import SendResult
from pytest_eai.wire.http.sender import Extent, Sender
from pytest_eai.wire.request import Prompt, asked_output

_REPEATS = 2


@dataclass(frozen=True)
class Variant:
    settings: Settings
    output: int | None = None  # for this request alone

    def using(self, settings: Settings) -> "Variant":
        return replace(self, settings=settings)


class DeadEnd(Exception):
    """No change to the request can help. Its outcome stands."""

    def __init__(self, outcome: SendResult) -> None:
        self.outcome = outcome


class VariantSender:
    def __init__(self, sender: Sender, prompt: Prompt, *, negotiating: bool) -> None:
        self._sender = sender
        self.api = sender.api
        self.prompt = prompt
        self.negotiating = negotiating
        self._extent: Extent = "sample" if negotiating else "whole"
        # Each with its body as it was meant, since a budget may have lowered the limit that went.
        self._tried: list[tuple[JsonObject, SendResult, Extent]] = []

    def body(self, variant: Variant) -> JsonObject:
        return self.prompt.body(variant.settings, variant.output)

    def differ(self, one: Variant, other: Variant) -> bool:
        """On the wire: an API may have no word for what sets them apart."""
        return self.api.encode(self.body(one)) != self.api.encode(self.body(other))

    def asked(self, variant: Variant) -> int:
        return asked_output(self.body(variant)) or 0

    def words(self, refusal: RequestError) -> str:
        return refusal.excerpt(self._sender.secrets)

    async def passes_again(self, variant: Variant) -> bool:
        """Whether its refusal was a passing one. The requests that showed it count as retries."""
        body = self.body(variant)
        for retries in range(1, _REPEATS + 1):
            self._tried = [tried for tried in self._tried if tried[0] != body]
            if await self.refusal(variant, in_earnest=True) is None:
                self._sender.retries += retries
                self._sender.broken_draws += retries
                self._sender.passing_refusals += retries
                return True
        return False

    async def final(self, variant: Variant) -> SendResult:
        """The outcome to go by: heard as far as the caller wants it."""
        body = self.body(variant)
        for meant, outcome, extent in self._tried:
            # A peek is never the reply, even if it was over at once: that would favour short ones.
            if meant == body and (extent == self._extent or outcome.refusal):
                return outcome
        return await self._send(variant, self._extent)

    async def refusal(self, variant: Variant, *, in_earnest: bool = False) -> RequestError | None:
        """None if the variant is accepted. `in_earnest`: if so, it will be the last one."""
        return (await self.outcome(variant, in_earnest=in_earnest)).refusal

    async def outcome(self, variant: Variant, *, in_earnest: bool = False) -> SendResult:
        body = self.body(variant)
        outcome = next((known for meant, known, _ in self._tried if meant == body), None)
        if outcome is None:
            outcome = await self._send(variant, self._extent_of(variant, in_earnest=in_earnest))
        if outcome.refusal or outcome.was_answered:
            return outcome
        raise DeadEnd(outcome)

    def _extent_of(self, variant: Variant, *, in_earnest: bool) -> Extent:
        if variant.output == limits.SMALL_OUTPUT:
            return "whole"  # its usage counts the prompt
        return self._extent if in_earnest or self.negotiating else "peek"

    async def _send(self, variant: Variant, extent: Extent) -> SendResult:
        body, finish_reasons = self.body(variant), variant.settings.finish_reasons
        outcome = await self._sender.send(body, finish_reasons=finish_reasons, extent=extent)
        self._tried.append((body, outcome, extent))
        return outcome
