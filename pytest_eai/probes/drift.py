"""Asks an endpoint for its token probabilities on the probe's prompts."""

import asyncio
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from pytest_eai.diagnosis.drift_distance import distance, enough_prompts, paired_replies
from pytest_eai.probes.drift_entries import Entry, MalformedEntry, read_entries, reply_text
from pytest_eai.probes.drift_prompts import (
    PLAIN_TOKENS,
    PROBE_ID,
    PROMPTS,
    REASONING_TOKENS,
    Prompt,
)
from pytest_eai.probes.drift_trust import distrust
from pytest_eai.records.drift import DriftSample, ProbeReply, Step
from pytest_eai.records.endpoint import Endpoint
from pytest_eai.records.reply import Exchange, Failure, Reply, RequestFailed
from pytest_eai.records.run import SuiteInfo
from pytest_eai.records.settings import Settings
from pytest_eai.records.values import JsonObject, digest
from pytest_eai.wire.client import Client

PROBE_SUITE = SuiteInfo(name="drift-probe", version=PROBE_ID, evals=())

ALTERNATIVES = (5, 4, 3, 2, 1)
FAILURES_ALLOWED = 2
TIE = 0.02  # log-probabilities this close may be equal but for rounding
NEGLIGIBLE = 1e-4  # an alternative less likely than this is not worth its place in a file


async def sample_drift(
    endpoint: Endpoint, settings: Settings, *, concurrency: int, as_reference: bool
) -> DriftSample:
    """Whatever the endpoint does comes back as the sample's `problem`, never as an exception."""
    probe = _Probe(endpoint, settings)
    try:
        sample = await probe.first_pass(concurrency)
    except RequestFailed as error:
        sample = DriftSample(PROBE_ID, f"the probe's requests failed: {error.failure}")
    if as_reference and sample.problem is None:
        sample = await probe.with_noise(sample, max(1, concurrency // 4))
    return replace(sample, input_tokens=probe.input_tokens, output_tokens=probe.output_tokens)


@dataclass
class _Probe:
    endpoint: Endpoint
    settings: Settings
    overrides: JsonObject = field(default_factory=dict)
    logprobs_refusal: Failure | None = None
    reasons: bool = False
    input_tokens: int = 0
    output_tokens: int = 0

    async def first_pass(self, concurrency: int) -> DriftSample:
        first, *others = PROMPTS
        self.reasons = bool(self.settings.reasons)
        async with Client(self.endpoint, self.settings) as client:
            opening = await self._settle_request(client, first)
        replies = {first.id: opening}
        if not self.reasons and _shows_reasoning(opening):
            self.reasons, replies, others = True, {}, list(PROMPTS)
        replies |= await self._ask_all(others, concurrency)
        return self._sample(replies, concurrency)

    async def with_noise(self, sample: DriftSample, concurrency: int) -> DriftSample:
        """Ask again in other batches, and in another order in case both passes go one by one."""
        try:
            again = self._sample(await self._ask_all(PROMPTS[::-1], concurrency), concurrency)
        except RequestFailed:
            return sample
        noise = distance(paired_replies(again, sample), sample.alternatives)
        if again.problem or not enough_prompts(len(noise), sample):
            return sample
        mean = round(sum(noise) / len(noise), 6)
        return replace(sample, noise=mean, in_flight=(*sample.in_flight, concurrency))

    async def _settle_request(self, client: Client, prompt: Prompt) -> Reply:
        """Keep the first form of request that the endpoint accepts, and return its reply."""
        for self.overrides in self._request_forms():
            exchange = await self._ask(client, prompt)
            if exchange.failure is None and exchange.reply:
                return exchange.reply
            assert exchange.failure
            if not _is_refusal(exchange.failure, self.overrides):
                break
            self.logprobs_refusal = self.logprobs_refusal or exchange.failure
        assert exchange.failure
        raise RequestFailed(exchange.failure)

    def _request_forms(self) -> Iterator[JsonObject]:
        # Unstreamed first: streams are where servers group tokens and drop their values.
        streams = [False, True] if self.settings.stream else [False]
        for count in ALTERNATIVES:
            for stream in streams:
                yield {"logprobs": True, "top_logprobs": count, "stream": stream}
        yield {}

    async def _ask_all(self, prompts: Sequence[Prompt], concurrency: int) -> dict[str, Reply]:
        waiting = iter(prompts)
        replies: dict[str, Reply] = {}
        failures: list[Failure] = []

        async def fill_slot() -> None:
            async with Client(self.endpoint, self.settings) as client:
                for prompt in waiting:
                    exchange = await self._ask(client, prompt)
                    if exchange.failure:
                        failures.append(exchange.failure)
                        if exchange.failure.effect == "fatal" or len(failures) > FAILURES_ALLOWED:
                            raise RequestFailed(exchange.failure)
                    elif exchange.reply:
                        replies[prompt.id] = exchange.reply

        slots = [asyncio.create_task(fill_slot()) for _ in range(min(concurrency, len(prompts)))]
        try:
            await asyncio.gather(*slots)
        finally:
            for slot in slots:
                slot.cancel()
            await asyncio.gather(*slots, return_exceptions=True)
        return replies

    async def _ask(self, client: Client, prompt: Prompt) -> Exchange:
        wanted = REASONING_TOKENS if self.reasons else PLAIN_TOKENS
        limit = min(wanted, self.settings.max_output_tokens or wanted)
        overrides = {"temperature": 0, "top_p": None, "max_tokens": limit, **self.overrides}
        if prompt.tools:
            # As written, without `strict`, so that every endpoint renders the same definition.
            overrides["tools"] = list(prompt.tools)
        messages = [{"role": "user", "content": prompt.text}]
        exchange = await client.exchange(messages, prompt.tools, overrides=overrides)
        if exchange.reply:
            self.input_tokens += exchange.reply.usage.prompt_tokens or 0
            self.output_tokens += exchange.reply.usage.completion_tokens or 0
        return exchange

    def _sample(self, replies: dict[str, Reply], concurrency: int) -> DriftSample:
        sample = replace(read_sample(replies), in_flight=(concurrency,))
        if not self.overrides:
            return replace(sample, problem=f"it refuses logprobs: {self.logprobs_refusal}")
        return sample


def _is_refusal(failure: Failure, overrides: JsonObject) -> bool:
    return failure.cause == "refused" and bool(overrides)


def _shows_reasoning(reply: Reply) -> bool:
    spent_unseen = reply.cut and not reply.content.strip()
    return bool(reply.reasoning.strip() or reply.usage.reasoning_tokens or spent_unseen)


def read_sample(replies: dict[str, Reply]) -> DriftSample:
    """What is worth keeping of the replies, which are given by prompt id."""
    ordered = {prompt.id: replies[prompt.id] for prompt in PROMPTS if prompt.id in replies}
    sample = DriftSample(
        PROBE_ID,
        replies=tuple(_without_steps(prompt, reply) for prompt, reply in ordered.items()),
        asked=len(PROMPTS),
        reasons=sum(map(_shows_reasoning, ordered.values())) * 2 > len(ordered),
    )
    try:
        readings = [read_entries(reply) for reply in ordered.values()]
    except MalformedEntry:
        return replace(sample, problem="its log-probabilities are not in the usual format")
    if problem := distrust(readings):
        return replace(sample, problem=problem)
    listed = max(len(entry.listed) for reading in readings for entry in reading.aligned)
    alternatives = min(listed, ALTERNATIVES[0])
    with_steps = (
        replace(
            reply,
            steps=tuple(str(_step(entry, alternatives)) for entry in reading.aligned),
            off_top=sum(map(_is_off_top, reading.aligned)),
        )
        for reply, reading in zip(sample.replies, readings, strict=True)
    )
    return replace(sample, replies=tuple(with_steps), alternatives=alternatives)


def _without_steps(prompt: str, reply: Reply) -> ProbeReply:
    calls = [(call.name, call.parsed_arguments()) for call in reply.tool_calls]
    return ProbeReply(prompt, digest([reply_text(reply), calls])[:12], reply.usage.prompt_tokens)


def _step(entry: Entry, alternatives: int) -> Step:
    chances = ((c.token, math.exp(min(c.logprob, 0.0))) for c in entry.listed[:alternatives])
    return Step(entry.chosen.token, tuple(pair for pair in chances if pair[1] >= NEGLIGIBLE))


def _is_off_top(entry: Entry) -> bool:
    return bool(entry.listed) and entry.listed[0].logprob - entry.chosen.logprob > TIE
