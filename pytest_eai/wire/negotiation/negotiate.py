"""Settles an endpoint's settings before its tasks. It looks only at what is accepted."""

import uuid
from contextlib import aclosing
from dataclasses import replace

from pytest_eai.records.endpoint import Endpoint, Profile
from pytest_eai.records.reply import Failure, Reply, RequestFailed, ToolCall
from pytest_eai.records.secrets import scrub_answer
from pytest_eai.records.settings import Fallback, Settings, other_sampling
from pytest_eai.records.values import JsonObject
from pytest_eai.wire import limits
from pytest_eai.wire.http.receiver import Meter, SendResult
from pytest_eai.wire.http.sender import Pacer, Sender
from pytest_eai.wire.negotiation.fallback_search import settle
from pytest_eai.wire.negotiation.fallbacks import SWITCH, with_fallback
from pytest_eai.wire.request import Prompt, asked_output

_RATE_LIMIT_GRACE = 20.0
_LONGEST_WAIT = 120.0
_TRIES_TO_FIND = 4  # the model, which some replicas may lack

# Short to answer, yet enough of a problem for a model that reasons only when it must.
_QUESTION: list[JsonObject] = [
    {"role": "user", "content": "What is 17 times 23? Reply with the number alone."}
]
# An open schema with an optional parameter, as most tasks have: some servers refuse it as strict.
_TOOL: JsonObject = {
    "type": "function",
    "function": {
        "name": "save_note",
        "description": "Save a note.",
        "parameters": {
            "type": "object",
            "properties": {"text": {"type": "string"}, "title": {"type": "string"}},
            "required": ["text"],
        },
    },
}
_FILLER = "."
_REMEDIES = {
    "connection": "Check base_url, that the server is up, and any proxy",
    "rate-limit": "Some providers charge the output limit that is asked for to the minute's "
    "tokens beforehand, and then only a lower max_output_tokens or a larger plan helps. "
    "Otherwise try again later",
    "stall": "Check the server's load, or raise stall_timeout",
    "refused": "No setting that was left out helped. Check model and extra_body",
    "context-limit": "Not even a tiny prompt fits. Check the server's context size",
}
_OTHER_REMEDY = "Check the server's log, and that it serves the endpoint's `api` at base_url"


async def negotiate(
    endpoint: Endpoint, profile: Profile, *, tools: bool = True, meter: Meter | None = None
) -> Settings:
    """Raises RequestFailed, with the cause and the remedy, if the endpoint cannot be measured."""
    probed = replace(endpoint, stall_timeout=endpoint.stall_timeout or limits.SMALL_REPLY_SECONDS)
    sender = Sender(probed, Pacer(_RATE_LIMIT_GRACE, meter), _LONGEST_WAIT, first_contact=True)
    async with aclosing(sender):
        return await _Negotiation(sender, _wanted(endpoint, profile), tools=tools).run(profile)


async def check_alive(
    endpoint: Endpoint, settings: Settings, meter: Meter | None = None
) -> Failure | None:
    """Why nothing more should be sent to this endpoint, or None if it still answers.

    A rate limit that outlasts one wait is a failure too. Whether its own requests in flight
    explain that is for the caller to say.
    """
    timeouts = min(endpoint.stall_timeout or limits.ALIVE_SECONDS, limits.ALIVE_SECONDS)
    probed = replace(endpoint, stall_timeout=timeouts, retries=1)
    async with aclosing(Sender(probed, Pacer(meter=meter), limits.ALIVE_SECONDS)) as sender:
        brief = replace(settings, max_output_tokens=limits.SMALL_OUTPUT, finish_reasons=False)
        # The prompt is new, or a cache could answer for a dead server, or fail for a live one.
        fresh = [each | {"content": f"{uuid.uuid4().hex} {each['content']}"} for each in _QUESTION]
        _, outcome = await settle(sender, Prompt(endpoint, fresh), brief)
        if outcome.cause == "refused":
            outcome = await ask_as_settled(sender, settings)  # it may refuse so small an output
    failure = sender.failure(outcome)
    if failure is None or outcome.was_answered:
        return None
    wait = outcome.trouble.wait if outcome.trouble else None
    if failure.cause == "rate-limit" and wait and wait > limits.RETRY_AFTER_SECONDS:
        # No request in flight explains so long a wait: the quota is spent.
        message = f"its quota is spent, and it asks for a wait of {wait / 60:,.0f} minutes"
        return replace(failure, effect="fatal", cause="credit", message=message)
    return _fatal(failure)


async def ask_as_settled(sender: Sender, settings: Settings) -> SendResult:
    """One tiny prompt with the tasks' own settings, heard only to its first token."""
    request = Prompt(sender.endpoint, _QUESTION).body(settings)
    return await sender.send(request, finish_reasons=False, extent="peek")


def _wanted(endpoint: Endpoint, profile: Profile) -> Settings:
    own = endpoint.extra_body  # it has the last word in each request, so reports must show it
    most = own.get("max_tokens", endpoint.max_output_tokens or profile.max_output_tokens)
    others: JsonObject = {k: own.get(k, value) for k, value in other_sampling(profile).items()}
    return Settings(
        temperature=own.get("temperature", profile.temperature),
        top_p=own.get("top_p", profile.top_p),
        reasoning_effort=own.get("reasoning_effort", profile.reasoning_effort),
        max_output_tokens=asked_output(own) or (most if isinstance(most, int) else None),
        output_field="max_completion_tokens" if own.get("max_completion_tokens") else "max_tokens",
        context_window=endpoint.context_window,
        stream=own.get("stream", endpoint.stream),
        tool_choice=own.get("tool_choice", "auto") is not None,
        finish_reasons=False,  # until a probe gets one
        replay_scope=profile.reasoning_replay,
        **others,
    )


def _fatal(failure: Failure) -> Failure:
    if failure.effect == "fatal":
        return failure
    return replace(
        failure,
        effect="fatal",
        cause="unreachable" if failure.cause == "connection" else failure.cause,
        message=f"{failure.message}. {_REMEDIES.get(failure.cause, _OTHER_REMEDY)}",
    )


def _step(call_id: str, reasoning_field: str | None = None) -> list[JsonObject]:
    call = ToolCall(call_id, _TOOL["function"]["name"], '{"text": "391"}')
    turn = Reply("", "I will note it down.", reasoning_field, (call,)).as_message()
    return [turn, {"role": "tool", "tool_call_id": call_id, "content": "Saved."}]


def _in_clear(reply: Reply) -> bool:
    blocks = reply.reasoning_blocks if reply.reasoning else ()
    return any(block.get("encrypted_content") == reply.reasoning for block in blocks)


class _Negotiation:
    def __init__(self, sender: Sender, wanted: Settings, *, tools: bool) -> None:
        self._sender = sender
        self._settings = wanted
        self._tools = [_TOOL] if tools else []
        self._has_blocks = sender.endpoint.api != "chat"

    async def run(self, profile: Profile) -> Settings:
        outcome = await self._first_reply()
        self._learn(outcome)
        if outcome.hung_up or not self._settings.finish_reasons:
            await self._hear_one_out()
        own = self._sender.api.reasoning_switches if profile.expects_reasoning else ()
        refused = None
        for switch in (*profile.reasoning_switches, *own):
            if not self._settings.reasons:
                refused = await self._try_switch(switch) or refused
        if profile.expects_reasoning and not self._settings.reasons:
            self._settings = with_fallback(self._settings, refused)
        if self._tools and self._settings.reasoning_field:
            await self._settle_replay()
        return self._settings

    async def _first_reply(self) -> SendResult:
        for _ in range(min(_TRIES_TO_FIND, 1 + self._sender.endpoint.retries)):
            if (outcome := await self._settle(_QUESTION)).cause != "not-found":
                self._sender.pacer.has_found_the_model = True
                break
        if self._tools and outcome.cause in ("refused", "tools-refused"):
            self._tools = []
            self._settings = replace(self._settings, tools_refused=True)
            outcome = await self._settle(_QUESTION)
        return self._answered(outcome)

    async def _hear_one_out(self) -> None:
        """A reply that must end by itself shows that the server works, and how its streams end."""
        request = Prompt(self._sender.endpoint, _QUESTION).body(self._settings, limits.SMALL_OUTPUT)
        outcome = await self._sender.send(request, finish_reasons=False)
        if outcome.refusal:
            # Some servers refuse so small an output. Nothing shows that `[DONE]` would suffice.
            self._settings = replace(self._settings, finish_reasons=True)
        else:
            self._learn(self._answered(outcome))

    async def _try_switch(self, switch: JsonObject) -> Fallback | None:
        """Keeps a switch that brings reasoning, even at the price of a setting that excludes it,
        as Claude's does a temperature. Gives the record of its refusal, if it is refused."""
        prompt = Prompt(self._sender.endpoint, _QUESTION, self._tools)
        wanted = replace(self._settings, reasoning_switch=switch)
        switched, outcome = await settle(self._sender, prompt, wanted, negotiating=True)
        if outcome.refusal:
            return None
        if switched.reasoning_switch != switch:
            return next((f for f in switched.fallbacks if f.setting == SWITCH), None)
        if (reply := self._answered(outcome).reply) and reply.has_reasoning:
            self._settings = switched
            self._learn(outcome)
        return None

    async def _settle_replay(self) -> None:
        """Sends a tool loop, with a step that has reasoning and one that has none. If nothing
        makes it work, the tasks will show that."""
        bare, reasoned = _step("a1b2c3d4e"), _step("f5g6h7i8j", self._settings.reasoning_field)
        # Reasoning that comes in blocks has one place to go back to, where a made-up block may
        # be refused although the server's own are welcome.
        if await self._takes(bare if self._has_blocks else reasoned + bare):
            return
        if not self._has_blocks:
            await self._settle(_QUESTION + reasoned)
        # The filler is no first choice: it changes the prompt, and some servers sign reasoning.
        if not await self._takes(bare) and await self._takes(bare, _FILLER):
            self._settings = replace(self._settings, reasoning_filler=_FILLER)

    async def _takes(self, steps: list[JsonObject], filler: str = "") -> bool:
        settings = replace(self._settings, reasoning_filler=filler)
        request = Prompt(self._sender.endpoint, _QUESTION + steps, self._tools).body(settings)
        outcome = await self._sender.send(request, finish_reasons=False, extent="peek")
        return outcome.refusal is None

    async def _settle(self, messages: list[JsonObject]) -> SendResult:
        prompt = Prompt(self._sender.endpoint, messages, self._tools)
        self._settings, outcome = await settle(
            self._sender, prompt, self._settings, negotiating=True
        )
        return outcome

    def _answered(self, outcome: SendResult) -> SendResult:
        failure = self._sender.failure(outcome)
        if failure is not None and not outcome.was_answered:
            raise RequestFailed(_fatal(failure))
        return outcome

    def _learn(self, outcome: SendResult) -> None:
        settings, reply = self._settings, outcome.reply or Reply()
        self._has_blocks |= bool(reply.reasoning_blocks)
        reasons = settings.reasons
        if reply.has_reasoning:
            reasons = True
        elif reasons is None and outcome.reply and not (outcome.hung_up or reply.cut):
            reasons = False  # a reply that ends early may be inside a tag that the prompt opened
        self._settings = replace(
            settings,
            reasons=reasons,
            reasoning_field=settings.reasoning_field or reply.reasoning_field,
            reasoning_in_clear=settings.reasoning_in_clear or _in_clear(reply),
            answers_as=settings.answers_as
            or (reply.model and scrub_answer(reply.model, self._sender.secrets)),
            finish_reasons=settings.finish_reasons or reply.finish_reason is not None,
            simulated=settings.simulated or outcome.simulated,
        )
