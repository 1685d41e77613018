"""Reasoning arrives, is as long as the reference's, and grows with the effort."""

import asyncio
from dataclasses import dataclass

from pytest_eai.checks.client import NoReply, ProbeClient, Question, counted_output
from pytest_eai.checks.preflight import prompts
from pytest_eai.checks.preflight.misses import ProbeFinding
from pytest_eai.records.reply import Exchange, Reply
from pytest_eai.records.values import CHARS_PER_TOKEN, JsonObject

# The growth that passes after each round of the problems. Few replies need a wide margin.
_GROWN_BY_ROUND = (2.0, 1.6, 1.25)
_GROWN = _GROWN_BY_ROUND[-1]
_ROUNDS = len(_GROWN_BY_ROUND)  # a later one is asked only while the check would fail
_LIMIT = 3000  # a minute's worth; a reply that is cut here has shown enough
_LOW = "low"
_FAR_SHORTER = 0.4
_UNSEEN_TOKENS = 32  # more than a template's own tokens add to an answer


@dataclass(frozen=True)
class _Thought:
    tokens: float  # of output, on average
    counted: bool  # by the server, and so with any reasoning that it hides
    reasons: bool
    request: JsonObject


class ReasoningSampler:
    """Remembers its replies: both checks read them, and every endpoint reads the reference's."""

    def __init__(self, client: ProbeClient) -> None:
        self.client = client
        self._rounds: dict[str | None, list[list[Exchange]]] = {}
        self._asking = {None: asyncio.Lock(), _LOW: asyncio.Lock()}

    async def thought(self, rounds: int, effort: str | None = None) -> _Thought:
        async with self._asking[effort]:
            asked = self._rounds.setdefault(effort, [])
            while len(asked) < rounds:
                asked.append(await self._ask_problems(effort))
        exchanges = [exchange for one_round in asked[:rounds] for exchange in one_round]
        replies = [exchange.reply for exchange in exchanges if exchange.reply]
        tokens = sum(map(_output_tokens, replies)) / len(replies)
        counted = all(map(counted_output, replies))
        return _Thought(tokens, counted, any(map(_reasons, replies)), exchanges[0].request)

    async def growth(self, rounds: int) -> tuple[_Thought, _Thought]:
        return await self.thought(rounds, _LOW), await self.thought(rounds)

    async def _ask_problems(self, effort: str | None) -> list[Exchange]:
        questions = [
            Question(prompts.said(problem + prompts.ANSWER_ONLY), limit=_LIMIT, effort=effort)
            for problem in prompts.PROBLEMS
        ]
        results = await asyncio.gather(*map(self.client.ask, questions), return_exceptions=True)
        exchanges = []
        for result in results:
            if isinstance(result, BaseException):
                raise result
            if result.failure:
                raise _Refused(result.failure, result.request)
            exchanges.append(result)
        return exchanges


class _Refused(NoReply):
    """The endpoint answered, but not with a completion."""


async def check_reasoning(
    own: ReasoningSampler, reference: ReasoningSampler | None
) -> ProbeFinding:
    if not own.client.thinks and not (reference and reference.client.thinks):
        return ProbeFinding("skipped", "the model is not expected to reason")
    for rounds in range(1, _ROUNDS + 1):
        thought = await own.thought(rounds)
        usual = await _reference_thought(reference, rounds)
        detail = f"{thought.tokens:,.0f} output tokens a reply"
        if usual:
            detail += f" (reference {usual.tokens:,.0f})"
        # Uncounted reasoning may be a summary, so its length says nothing.
        least = _FAR_SHORTER * usual.tokens if usual and usual.reasons and thought.counted else 0
        if thought.reasons and thought.tokens >= least:
            return ProbeFinding("passed", detail)
        if usual and not usual.reasons:
            return ProbeFinding("excused", "no reasoning arrives, nor at the reference")
    if not thought.counted:
        detail = (
            "neither reasoning nor token counts arrive, so it may be off or only hidden. "
            "Have the server return either"
        )
        return ProbeFinding("unmeasured", detail, thought.request)
    if thought.reasons:
        detail = f"far too short: {detail}. Check that reasoning_effort reaches the chat template"
    else:
        detail = f"none arrives: {detail}. Check the thinking switch and the reasoning parser"
    return ProbeFinding("failed", detail, thought.request)


async def check_effort(own: ReasoningSampler, reference: ReasoningSampler | None) -> ProbeFinding:
    highest = own.client.settings.reasoning_effort
    if not own.client.thinks or not (await own.thought(1)).reasons:
        return ProbeFinding("skipped", "there is no reasoning to compare")
    if highest in (None, _LOW):
        return ProbeFinding("skipped", f"no effort above {_LOW} is sent")
    for rounds, grown in enumerate(_GROWN_BY_ROUND, 1):
        try:
            low, high = await own.growth(rounds)
        except _Refused:
            return ProbeFinding(
                "skipped", f"the effort {_LOW} is refused, which a run does not need"
            )
        detail = f"{low.tokens:,.0f} tokens a reply at {_LOW}, {high.tokens:,.0f} at {highest}"
        if high.tokens >= grown * low.tokens:
            return ProbeFinding("passed", detail)
    if low.tokens >= _LIMIT / _GROWN:
        return ProbeFinding("skipped", f"{detail}: both are near this check's own limit")
    grows = await _reference_grows(reference)
    if grows is False:
        return ProbeFinding("excused", f"{detail}. It hardly grows at the reference either")
    if grows is None and not own.client.profile.expects_reasoning:
        return ProbeFinding(
            "skipped", f"{detail}. Only a profile or a live reference can tell if it should"
        )
    remedy = "Check that reasoning_effort reaches the chat template"
    return ProbeFinding("failed", f"the effort is ignored: {detail}. {remedy}", high.request)


async def _reference_thought(reference: ReasoningSampler | None, rounds: int) -> _Thought | None:
    try:
        return await reference.thought(rounds) if reference else None
    except NoReply:
        return None


async def _reference_grows(reference: ReasoningSampler | None) -> bool | None:
    if reference is None:
        return None
    try:
        low, high = await reference.growth(_ROUNDS)
    except NoReply:
        return None
    # A clear margin, or two endpoints that both sit at the threshold would part by chance.
    return high.tokens >= _GROWN**2 * low.tokens


def _output_tokens(reply: Reply) -> float:
    return counted_output(reply) or len(reply.reasoning + reply.content) / CHARS_PER_TOKEN


def _reasons(reply: Reply) -> bool:
    unseen = (reply.usage.completion_tokens or 0) - len(reply.content)
    return bool(reply.reasoning.strip() or reply.usage.reasoning_tokens) or unseen > _UNSEEN_TOKENS
