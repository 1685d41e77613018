"""One slot of an endpoint: one request at a time, to one reply."""

import time
from collections.abc import Sequence
from dataclasses import replace

from pytest_eai.records.endpoint import Endpoint
from pytest_eai.records.reply import Exchange
from pytest_eai.records.settings import Settings
from pytest_eai.records.values import JsonObject
from pytest_eai.wire.errors.request_error import RequestError
from pytest_eai.wire.http.receiver import SendResult
from pytest_eai.wire.http.sender import Pacer, Sender
from pytest_eai.wire.negotiation.fallback_search import settle
from pytest_eai.wire.negotiation.fallbacks import cannot_stream, merge_settings
from pytest_eai.wire.negotiation.negotiate import ask_as_settled
from pytest_eai.wire.redaction import hidden_reply, hidden_request, restored_request
from pytest_eai.wire.request import TASK_FIELDS, Prompt

__all__ = ["Client", "Pacer"]


class Client:
    """Never raises for anything that an endpoint does, and returns no secret."""

    def __init__(self, endpoint: Endpoint, settings: Settings, pacer: Pacer | None = None) -> None:
        self.settings = settings  # replaced when a refusal forces a fallback or teaches a limit
        self._endpoint = endpoint
        self._sender = Sender(endpoint, pacer or Pacer())

    def paced_by(self, pacer: Pacer) -> None:
        self._sender.pacer = pacer

    async def exchange(
        self,
        messages: Sequence[JsonObject],
        tools: Sequence[JsonObject] = (),
        *,
        overrides: JsonObject | None = None,
        repeat: int | None = None,
        patience: float | None = None,
        with_chunks: bool = False,
    ) -> Exchange:
        """`overrides` go into the body last, and None removes a field.

        They teach no fallback, unless they hold only what a task may ask for. `patience` is the
        seconds of silence to allow, where the endpoint sets no `stall_timeout`.
        """
        began = time.monotonic()
        self._sender.begin(repeat, patience)
        self._sender.keeps_chunks = with_chunks
        prompt = Prompt(self._endpoint, messages, tools, overrides)
        before = self.settings
        asked = {key: value for key, value in prompt.overrides.items() if key in TASK_FIELDS}
        if lacking := self._sender.api.lacks(asked):
            trouble = RequestError("harness", f"the {self._endpoint.api} API has no {lacking}")
            return self._exchange(SendResult(prompt.body(before), trouble=trouble), began)
        learned, outcome = await settle(self._sender, prompt, before)
        if learned != before and asked == prompt.overrides:
            self.settings = merge_settings(self.settings, learned)
        if outcome.trouble is not None:
            outcome = replace(outcome, trouble=await self._explained(outcome.trouble, prompt))
        if outcome.reply is not None and outcome.reply.tool_calls:
            calls = [replace(c, name=prompt.names.own(c.name)) for c in outcome.reply.tool_calls]
            outcome = replace(outcome, reply=replace(outcome.reply, tool_calls=tuple(calls)))
        return self._exchange(outcome, began)

    async def resend(self, request: JsonObject) -> Exchange:
        """Send a stored body as it is."""
        began = time.monotonic()
        self._sender.begin()
        outcome = await self._sender.send(
            restored_request(request, self._endpoint), finish_reasons=self.settings.finish_reasons
        )
        return self._exchange(outcome, began)

    async def aclose(self) -> None:
        await self._sender.aclose()

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _explained(self, trouble: RequestError, prompt: Prompt) -> RequestError:
        """What a refusal means for this request, where its words alone do not tell."""
        # A router that has no provider for images says so with a 404.
        is_unrouted = prompt.has_images and trouble.cause == "not-found"
        if (
            is_unrouted
            or self._sender.may_be_misrouted(trouble)
            or _may_meet_every_request(trouble)
        ):
            return await self._checked(trouble)
        if trouble.size is not None and "max_tokens" in prompt.overrides:
            if trouble.size.prompt_tokens and not trouble.size.prompt_overflows:
                return replace(trouble, cause="refused", message="the output limit does not fit")
        elif trouble.cause == "refused" and prompt.tools and self.settings.tools_refused:
            return replace(trouble, cause="tools-refused", message="the endpoint refuses tools")
        elif trouble.cause == "refused" and prompt.replays_broken_arguments:
            message = (
                "the endpoint refused its own tool call, whose arguments are not a JSON object"
            )
            return replace(trouble, cause="tool-arguments", message=message)
        return trouble

    async def _checked(self, trouble: RequestError) -> RequestError:
        """Is it this one request that is turned away, or every request?"""
        # A probe may insist on a stream, where the tasks have fallen back to whole replies.
        usual = replace(
            self.settings, stream=self.settings.stream and not cannot_stream(self.settings)
        )
        other = (await ask_as_settled(self._sender, usual)).trouble
        if other is not None and other.cause == trouble.cause == "filtered":
            message = f"every request is blocked (HTTP {trouble.status}). Check the account"
            return replace(trouble, cause="key", message=message)
        if other is not None and other.is_fatal:
            return other
        if trouble.cause == "filtered":
            return trouble
        message = f"this request was refused (HTTP {trouble.status})"
        return replace(trouble, cause="refused", message=message)

    def _exchange(self, outcome: SendResult, began: float) -> Exchange:
        secrets = self._sender.secrets
        reply = outcome.reply
        if reply is not None:
            reply = hidden_reply(reply, outcome.request, secrets)
            reply = replace(reply, **self._sender.origin(outcome))
        return Exchange(
            hidden_request(outcome.request, self._endpoint, secrets),
            reply,
            self._sender.failure(outcome),
            seconds=time.monotonic() - began,
            retries=self._sender.retries,
            broken_draws=self._sender.broken_draws,
            passing_refusals=self._sender.passing_refusals,
            first_failure=self._sender.first_failure,
            first_token_seconds=outcome.first_token_seconds,
            tokens_per_second=outcome.tokens_per_second,
        )


def _may_meet_every_request(trouble: RequestError) -> bool:
    """Its status does not tell whether the task is the cause, or the account."""
    status = trouble.status or 0
    is_vague = status in (400, 403, 422) or status >= 500
    return is_vague and (trouble.is_fatal or trouble.cause == "filtered")
