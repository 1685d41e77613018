"""Recall and reported prompt tokens, at growing lengths."""

import asyncio
import random
from dataclasses import dataclass, replace
from functools import cached_property, partial

from pytest_eai.checks.client import NoReply, ProbeClient, Question
from pytest_eai.checks.preflight import prompts
from pytest_eai.checks.preflight.misses import (
    Miss,
    ProbeFinding,
    Trial,
    Tried,
    Weight,
    attempt,
    weigh,
)
from pytest_eai.records.reply import Reply
from pytest_eai.records.values import CHARS_PER_TOKEN

_REMEDY = "Raise the context length (num_ctx, --max-model-len), and turn off prompt compression"
_GROWTH = 4
_SHORTEST = 100  # tokens of filler that are enough to learn the tokenizer's rate
_LOOSEST_RATE = 1 / 8  # tokens a character: no tokenizer packs plain English tighter
_CLIPPED = 0.8  # of the growth that the rate predicts
_AIM = 0.98  # of a length, so that our own estimate never passes what the suite needs


@dataclass(frozen=True)
class _Rung:
    chars: int
    tokens: int  # as the endpoint reported them


class _Ladder:
    """Sizes each prompt by what the endpoint counted for the shorter ones."""

    def __init__(self) -> None:
        self.rungs: list[_Rung] = []

    def filler_for(self, tokens: int) -> int:
        bare = len(prompts.recall("0000", 0))
        rate = self._rate()
        if rate is None:
            return max(0, tokens * CHARS_PER_TOKEN - bare)
        last = self.rungs[-1]
        return last.chars - bare + max(0, int((_AIM * tokens - last.tokens) / rate))

    def expected(self, chars: int) -> tuple[int, int]:
        """The tokens that a prompt should come to, and the fewest that show no clipping."""
        if not self.rungs:
            return 0, 0
        last, rate = self.rungs[-1], self._rate()
        added = chars - last.chars
        least = added * (_CLIPPED * rate if rate else _LOOSEST_RATE)
        likely = added * (rate or 1 / CHARS_PER_TOKEN)
        return last.tokens + round(likely), last.tokens + int(least)

    def is_placeholder(self, counted: int | None) -> bool:
        """No window ends at just the size of the bare prompt, so that count is a constant."""
        return len(self.rungs) == 1 and counted == self.rungs[0].tokens

    def _rate(self) -> float | None:
        if len(self.rungs) < 2:
            return None
        first, last = self.rungs[0], self.rungs[-1]
        return max(_LOOSEST_RATE, (last.tokens - first.tokens) / max(1, last.chars - first.chars))


class LengthChecks:
    """Both checks read the same replies, since long prompts are most of preflight's cost."""

    def __init__(self, client: ProbeClient, reference: ProbeClient | None, longest: int) -> None:
        self._client, self._reference, self._longest = client, reference, longest
        self._ladder = _Ladder()
        self._recall: Tried | None = None  # the first miss, else the last pass
        self._recall_tokens = 0
        self._clipped: Tried | None = None
        self._no_reply: NoReply | None = None

    @cached_property
    def _climbed(self) -> asyncio.Task[None]:
        return asyncio.create_task(self._climb())

    async def _climb(self) -> None:
        try:
            for tokens in _lengths(self._longest):
                if not await self._try_length(tokens):
                    return
        except NoReply as no_reply:
            self._no_reply = no_reply

    async def recall(self) -> ProbeFinding:
        await self._climbed
        if self._no_reply and not (self._recall and self._recall.miss):
            raise self._no_reply
        assert self._recall is not None
        length = f"{self._recall_tokens:,} tokens"
        finding = await weigh(self._recall, self._reference, f"the first line of up to {length}")
        if finding.status == "passed":
            return finding
        return ProbeFinding(finding.status, f"at about {length}: {finding.detail}", finding.request)

    async def prompt_tokens(self) -> ProbeFinding:
        await self._climbed
        if self._clipped:
            return await weigh(self._clipped, self._reference, "")
        if self._no_reply:
            raise self._no_reply
        if len(self._ladder.rungs) < 2:
            return ProbeFinding("skipped", "too few replies reported a real count of prompt tokens")
        counts = ", ".join(f"{rung.tokens:,}" for rung in self._ladder.rungs)
        return ProbeFinding("passed", f"they grow with the prompt: {counts}")

    async def _try_length(self, tokens: int) -> bool:
        """Whether a longer prompt can still show anything."""
        # A new code opens each prompt, since some servers leave cached tokens out of their count.
        code = str(random.SystemRandom().randrange(1000, 10_000))
        text = prompts.recall(code, self._ladder.filler_for(tokens))
        question = Question(prompts.said(text))
        first = await self._client.ask(question)
        likely, least = self._ladder.expected(len(text))
        counting = Trial(question, partial(_inspect_count, likely, least))
        counted = first.reply.usage.prompt_tokens if first.reply else None
        miss = counting.miss_in(first)
        if first.reply and code in first.reply.content and self._ladder.is_placeholder(counted):
            counted, miss = None, None
        if miss and miss.weight == Weight.PROOF:
            self._stop_at(Tried(counting, first, miss), code, likely or tokens)
            return False
        if counted:
            self._ladder.rungs.append(_Rung(len(text), counted))
        if not (self._recall and self._recall.miss):
            trial = Trial(question, partial(_inspect_recall, code))
            self._recall = await attempt(self._client, trial, first)
            self._recall_tokens = counted or len(text) // CHARS_PER_TOKEN
        # A weak model forgets early, and the counts must still be followed to the end.
        return bool(counted) or not self._recall.miss

    def _stop_at(self, tried: Tried, code: str, tokens: int) -> None:
        """The prompt was refused or clipped."""
        reply = tried.exchange.reply
        if reply and not tried.exchange.failure:
            self._clipped = tried
            if code in reply.content:
                return
            tried = replace(tried, miss=Miss(Weight.PROOF, "the first line is lost to truncation"))
        self._recall, self._recall_tokens = tried, tokens


def _lengths(longest: int) -> list[int]:
    """From a prompt with no filler, which shows the template's own tokens."""
    lengths = [max(longest, _SHORTEST)]
    while lengths[0] // _GROWTH >= _SHORTEST:
        lengths.insert(0, lengths[0] // _GROWTH)
    return [0, *lengths]


def _inspect_count(likely: int, least: int, reply: Reply) -> Miss | None:
    counted = reply.usage.prompt_tokens
    if not counted or counted >= least:
        return None
    what = f"silent truncation: {counted:,} prompt tokens were counted of about {likely:,} sent"
    return Miss(Weight.PROOF, what, _REMEDY)


def _inspect_recall(code: str, reply: Reply) -> Miss | None:
    if code in reply.content:
        return None
    return Miss(Weight.SLIP, "the code in the first line was not recalled", _REMEDY)
