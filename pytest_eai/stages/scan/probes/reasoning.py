"""Reasoning arrives, beside every other feature too, and grows with the effort."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pytest_eai.diagnosis.reply_faults import counted_output
from pytest_eai.records.reply import Exchange, Reply
from pytest_eai.records.values import CHARS_PER_TOKEN
from pytest_eai.stages.scan import prompts
from pytest_eai.stages.scan.asking import (
    Asker,
    Case,
    Codes,
    Outcome,
    Refused,
    Unmeasured,
    Untested,
    has_reasoned,
)
from pytest_eai.stages.scan.client import Question
from pytest_eai.stages.scan.misses import Miss, Strength, quoted
from pytest_eai.stages.scan.probes.constraints import response_format
from pytest_eai.stages.scan.shapes import Shape
from pytest_eai.wire.negotiation.fallbacks import SWITCH

THOUGHT = "reasoning"  # these two are measures, under their probes' names
GROWTH = "reasoning effort"
BESIDE = "reasoning beside other features"
# The growth that passes after each round of the problems. Few replies need a wide margin.
_GROWN_BY_ROUND = (2.0, 1.6, 1.25)
GROWN = _GROWN_BY_ROUND[-1]
_CLEARLY_MORE = 1.5
_A_SENTENCE = 10  # tokens. Some templates add a paragraph for the effort
_CUT_THOUGHT = 128  # tokens, which show that it reasons, and are too few to finish
_IN_A_PROBLEM = "in a problem to reason about"


@dataclass(frozen=True)
class Reasons(Case):
    occasion = _IN_A_PROBLEM

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        if not asker.client.thinks:
            asker.measures[THOUGHT] = 0
            asker.samples[THOUGHT], _ = await asker.ask(_problems(asker, self.shape, codes)[0])
            raise Untested("the model is not expected to reason")
        exchanges = await _round(asker, self.shape, codes) + await _round(asker, self.shape, codes)
        replies = [exchange.reply for exchange in exchanges if exchange.reply]
        tokens, is_counted = _mean_tokens(exchanges), all(map(counted_output, replies))
        detail = f"{tokens:,.0f} output tokens a reply"
        if any(map(has_reasoned, replies)):
            asker.reasons = all(map(has_reasoned, replies))
            asker.samples[THOUGHT] = exchanges[0]
            if is_counted:  # uncounted reasoning may be a summary, so its length says nothing
                asker.measures[THOUGHT] = tokens
            return Outcome(self, exchanges[0], detail=detail)
        if not is_counted:
            raise Unmeasured(
                "neither reasoning nor token counts arrive, so it may be off or only hidden. "
                "Have the server return either"
            )
        what = f"no reasoning arrives, and the mean count of output tokens is only {tokens:,.0f}"
        for fallback in asker.client.settings.fallbacks:
            if fallback.setting == SWITCH:
                what += f". The switch that turns thinking on is refused ({fallback.refusal})"
        return self.proved(exchanges[0], "short-reasoning", "none", what, certain=True)


@dataclass(frozen=True)
class ReasonsBeside(Case):
    occasion = _IN_A_PROBLEM

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        if not asker.reasons:
            raise Untested("the model does not always reason")
        await asker.find_thinking_off()  # this probe's verdict compares it with the reference's
        question = replace(_problems(asker, self.shape, codes)[0], limit=_CUT_THOUGHT)
        exchange, reply = await asker.ask(question)
        miss = self._miss(reply, asker.shows_reasoning and not reply.reasoning.strip())
        return Outcome(self, exchange, [miss] if miss else [])

    def _miss(self, reply: Reply, is_missing: bool) -> Miss | None:
        unseen = (reply.usage.completion_tokens or 0) - len(reply.content)
        if is_missing and not reply.tool_calls and unseen > _CUT_THOUGHT // 2:
            what = "the model reasons, but its reasoning is missing here, unlike in other replies"
            return Miss("short-reasoning", "unshown", Strength.PROOF, what, may_be_sound=True)
        is_all_thought = (reply.usage.reasoning_tokens or 0) >= 0.9 * _CUT_THOUGHT
        if is_missing and is_all_thought and reply.cut and reply.content.strip():
            what = "reasoning that the limit cut short arrives as the answer: "
            what += quoted(reply.content)
            return Miss("token-leak", "text-before", Strength.PROOF, what, may_be_sound=True)
        if has_reasoned(reply) or not counted_output(reply):
            return None
        # Some models think only at the start of a turn, and some grammars force a call at once.
        may_be_sound = "choice" in self.shape or self.shape.get("history") == "open"
        what = "the model does not reason, though it does for a simpler request"
        return Miss("short-reasoning", "lost", Strength.PROOF, what, may_be_sound=may_be_sound)


@dataclass(frozen=True)
class Effort(Case):
    beside: bool = False  # the plain request has shown how much it grows
    occasion = _IN_A_PROBLEM

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        client = asker.client
        highest, lower = client.settings.reasoning_effort, client.lower_effort
        if THOUGHT not in asker.samples or asker.measures.get(THOUGHT) == 0:
            raise Untested("there is no reasoning to compare")
        if lower is None:
            raise Untested("no effort above the lowest is sent")
        if self.beside and asker.measures.get(GROWTH, 0) < GROWN:
            raise Untested("the plain request's reasoning does not grow")
        lows, highs = await _efforts(asker, self.shape, codes, _GROWN_BY_ROUND)
        low, high = _mean_tokens(lows), _mean_tokens(highs)
        detail = f"{low:,.0f} tokens a reply at the effort {lower}, and {high:,.0f} at {highest}"
        growth = _growth(lows, highs)
        if not self.beside:
            asker.measures[GROWTH], asker.samples[GROWTH] = growth, highs[0]
        if growth >= GROWN:
            return Outcome(self, highs[0], detail=detail)
        counts = [(each[0].reply or Reply()).usage.prompt_tokens for each in (lows, highs)]
        if counts[0] and counts[1] and abs(counts[0] - counts[1]) > _A_SENTENCE:
            return Outcome(self, highs[0], detail=f"{detail}, but the effort changes the prompt")
        if self.beside:
            plain = await _efforts(asker, {}, codes, (math.inf,) * len(_GROWN_BY_ROUND))
            if _mean_tokens(plain[1]) / _mean_tokens(plain[0]) < _CLEARLY_MORE * max(1, high / low):
                raise Untested("the plain request's reasoning grows too little to compare with")
        flags = {"may_be_sound": not client.profile.expects_reasoning, "certain": True}
        what = f"the effort is ignored: the model writes {detail}"
        return self.proved(highs[0], "short-reasoning", "effort", what, **flags)


async def _efforts(
    asker: Asker, shape: Shape, codes: Codes, enough: Sequence[float]
) -> tuple[list[Exchange], list[Exchange]]:
    """Asks at the lower and at the highest effort, until a round shows enough growth."""
    lows: list[Exchange] = []
    highs: list[Exchange] = []
    for grown in enough:
        highs += await _round(asker, shape, codes)
        try:
            lows += await _round(asker, {**shape, "thinking": "lower"}, codes)
        except Refused:
            lower = asker.client.lower_effort
            raise Untested(f"the effort {lower} is refused, which a run does not need") from None
        if _growth(lows, highs) >= grown:
            break
    return lows, highs


def _problems(asker: Asker, shape: Shape, codes: Codes) -> list[Question]:
    """Builds the problems, each with a number of its own, so that no response cache answers it."""
    more = response_format(shape, "0000")
    if "choice" in shape:
        shape, more["tool_choice"] = {"tools": "one", **shape}, shape["choice"]
    tasks = (f"Problem {codes()[2:]}. {each}{prompts.ANSWER_ONLY}" for each in prompts.PROBLEMS)
    return [asker.conversation(shape, codes).question(task, **more) for task in tasks]


async def _round(asker: Asker, shape: Shape, codes: Codes) -> list[Exchange]:
    asked = map(asker.ask, _problems(asker, shape, codes))
    exchanges = []
    for result in await asyncio.gather(*asked, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        exchanges.append(result[0])
    return exchanges


def _mean_tokens(exchanges: Sequence[Exchange]) -> float:
    replies = [exchange.reply for exchange in exchanges if exchange.reply]
    tokens = (counted_output(r) or len(r.reasoning + r.content) / CHARS_PER_TOKEN for r in replies)
    return max(1, sum(tokens) / len(replies))


def _growth(lows: Sequence[Exchange], highs: Sequence[Exchange]) -> float:
    """Gives the growth of all output, or of the reasoning alone, which a long answer hides."""
    low, high = (sum(len(e.reply.reasoning) for e in own if e.reply) for own in (lows, highs))
    return max(_mean_tokens(highs) / _mean_tokens(lows), high / low if low else 0)
