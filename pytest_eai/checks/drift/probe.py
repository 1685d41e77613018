"""Asks an endpoint for its token probabilities on the probe's prompts."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from pytest_eai.checks.drift.distance import distance, enough_prompts, paired_replies
from pytest_eai.checks.drift.prompts import (
    PLAIN_TOKENS,
    PROBE_ID,
    PROMPTS,
    REASONING_TOKENS,
    DriftPrompt,
)
from pytest_eai.checks.drift.sample import ALTERNATIVES, read_sample, shows_reasoning
from pytest_eai.records.drift import DriftSample
from pytest_eai.records.endpoint import Endpoint
from pytest_eai.records.reply import Exchange, Failure, Reply, RequestFailed
from pytest_eai.records.run import SuiteInfo
from pytest_eai.records.settings import Settings
from pytest_eai.records.values import JsonObject
from pytest_eai.wire.client import Client

PROBE_SUITE = SuiteInfo(name="drift-probe", version=PROBE_ID, evals=())

FAILURES_ALLOWED = 2
_RATE_LIMIT_GRACE = 60.0  # most quotas are per minute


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
class _Pacer:
    """A rate limit spends no retry while other slots still get replies."""

    last_progress: float = field(default_factory=time.monotonic)

    async def ready(self) -> None:
        pass

    async def rate_limited(self, wait: float, asked: bool) -> bool:
        await asyncio.sleep(wait)
        return time.monotonic() - self.last_progress < _RATE_LIMIT_GRACE


@dataclass
class _Probe:
    endpoint: Endpoint
    settings: Settings
    overrides: JsonObject = field(default_factory=dict)
    pacer: _Pacer = field(default_factory=_Pacer)
    logprobs_refusal: Failure | None = None
    reasons: bool = False
    input_tokens: int = 0
    output_tokens: int = 0

    async def first_pass(self, concurrency: int) -> DriftSample:
        first, *others = PROMPTS
        self.reasons = bool(self.settings.reasons)
        async with Client(self.endpoint, self.settings, self.pacer) as client:
            opening = await self._settle_request(client, first)
        replies = {first.id: opening}
        if not self.reasons and shows_reasoning(opening):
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

    async def _settle_request(self, client: Client, prompt: DriftPrompt) -> Reply:
        """Keep the first form of request that the endpoint accepts, and return its reply."""
        failures = []
        for form in self._request_forms():
            self.overrides = form
            exchange = await self._ask(client, prompt)
            if exchange.failure:
                failures.append(exchange.failure)
                if exchange.failure.cause != "refused":
                    break
            elif exchange.reply:
                self.logprobs_refusal = None if form else failures[0]
                return exchange.reply
        raise RequestFailed(failures[-1])

    def _request_forms(self) -> Iterator[JsonObject]:
        # Unstreamed first: streams are where servers group tokens and drop their values.
        streams = [False, True] if self.settings.stream else [False]
        for count in range(ALTERNATIVES, 0, -1):
            for stream in streams:
                yield {"logprobs": True, "top_logprobs": count, "stream": stream}
        yield {}

    async def _ask_all(self, prompts: Sequence[DriftPrompt], concurrency: int) -> dict[str, Reply]:
        waiting = iter(prompts)
        replies: dict[str, Reply] = {}
        failures: list[Failure] = []

        async def fill_slot() -> None:
            async with Client(self.endpoint, self.settings, self.pacer) as client:
                for prompt in waiting:
                    exchange = await self._ask(client, prompt)
                    if exchange.failure:
                        failures.append(exchange.failure)
                    elif exchange.reply:
                        replies[prompt.id] = exchange.reply
                    if _hopeless(failures):
                        return

        await asyncio.gather(*(fill_slot() for _ in range(min(concurrency, len(prompts)))))
        if _hopeless(failures):
            raise RequestFailed(failures[-1])
        return replies

    async def _ask(self, client: Client, prompt: DriftPrompt) -> Exchange:
        wanted = REASONING_TOKENS if self.reasons else PLAIN_TOKENS
        limit = min(wanted, self.settings.max_output_tokens or wanted)
        overrides = {"temperature": 0, "top_p": None, "max_tokens": limit, **self.overrides}
        if prompt.tools:
            # As written, without `strict`, so that every endpoint renders the same definition.
            overrides["tools"] = list(prompt.tools)
        messages = [{"role": "user", "content": prompt.text}]
        exchange = await client.exchange(messages, prompt.tools, overrides=overrides)
        if exchange.reply:
            self.pacer.last_progress = time.monotonic()
            self.input_tokens += exchange.reply.usage.prompt_tokens or 0
            self.output_tokens += exchange.reply.usage.completion_tokens or 0
        return exchange

    def _sample(self, replies: dict[str, Reply], concurrency: int) -> DriftSample:
        sample = replace(read_sample(replies), in_flight=(concurrency,))
        if self.logprobs_refusal:
            return replace(sample, problem=f"it refuses logprobs: {self.logprobs_refusal}")
        return sample


def _hopeless(failures: Sequence[Failure]) -> bool:
    return len(failures) > FAILURES_ALLOWED or any(each.effect == "fatal" for each in failures)
