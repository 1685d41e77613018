"""The output limit: what the endpoint accepts, and what it then really allows."""

from functools import partial

from pytest_eai.checks.client import ProbeClient, Question, counted_output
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
from pytest_eai.wire.negotiation.fallbacks import OUTPUT

_REMEDY = "Raise the limit on output tokens in the server and in any gateway"
# Hard reasoning loses answers at 32,768 tokens. A model that does not reason needs few.
_ENOUGH_TO_THINK = 65_536
_ENOUGH_TO_ANSWER = 1024

_FIRST_LIMIT = 160
_MOST_TOKENS = 10_000  # a few cents
_SECONDS = 30  # the longer reply is sized to take this long
_WELL_BELOW = 0.9


async def check_output(client: ProbeClient, reference: ProbeClient | None) -> ProbeFinding:
    accepted = client.settings.max_output_tokens
    if accepted is None:
        return ProbeFinding("skipped", "no limit is sent, so the server's own default applies")
    tried = await _count(client, min(_FIRST_LIMIT, accepted))
    reply = tried.exchange.reply
    if not tried.miss and reply and _may_be_cut(reply):
        affordable = int(_FIRST_LIMIT * _SECONDS / max(tried.exchange.seconds, 1e-3))
        limit = min(affordable, _MOST_TOKENS, accepted)
        if limit > 2 * _FIRST_LIMIT:
            tried = await _count(client, limit)
    finding = await weigh(tried, reference, _reached(tried, accepted))
    needed = _needed(client, reference)
    if finding.status != "failed" and needed and accepted < needed:
        detail = f"only {accepted:,} output tokens can be asked for; {needed:,} are needed"
        request = {**tried.exchange.request, client.settings.output_field: needed}
        return ProbeFinding("failed", f"{detail}. {_REMEDY}", request)
    return finding


def _needed(client: ProbeClient, reference: ProbeClient | None) -> int | None:
    """None if no limit was refused, or nothing says what this model can do."""
    if not any(fallback.setting == OUTPUT for fallback in client.settings.fallbacks):
        return None
    if reference:
        possible = reference.settings.max_output_tokens
    else:
        possible = client.profile.max_output_tokens if client.profile.name else None
    thinks = (reference or client).thinks
    return possible and min(possible, _ENOUGH_TO_THINK if thinks else _ENOUGH_TO_ANSWER)


async def _count(client: ProbeClient, limit: int) -> Tried:
    question = Question(prompts.said(prompts.COUNT), limit=limit)
    first = await client.ask(question)
    # A small window makes the client ask for less.
    asked = first.request.get(client.settings.output_field) or limit
    return await attempt(client, Trial(question, partial(_inspect, asked)), first)


def _inspect(limit: int, reply: Reply) -> Miss | None:
    tokens = counted_output(reply)
    if not tokens:
        # A token has at least a character, so this bound holds with no usage.
        chars = len(reply.reasoning + reply.content)
        if reply.cut and reply.content and chars < _WELL_BELOW * limit:
            what = f"cut after {chars:,} characters, with {limit:,} tokens asked for"
            return Miss(Weight.SIGN, what, _REMEDY)
        return None
    if tokens >= _WELL_BELOW * limit:
        return None
    what = f"output stops at {tokens:,} tokens, with {limit:,} asked for"
    if reply.cut:
        return Miss(Weight.PROOF, what, _REMEDY)
    # Some servers call a cut a normal end. A round count, twice, gives it away.
    return Miss(Weight.SIGN, what, _REMEDY) if tokens % 128 == 0 or tokens % 500 == 0 else None


def _may_be_cut(reply: Reply) -> bool:
    return reply.cut or reply.finish_reason is None


def _reached(tried: Tried, accepted: int) -> str:
    reply = tried.exchange.reply or Reply()
    tokens = counted_output(reply)
    length = (
        f"{tokens:,} tokens" if tokens else f"{len(reply.reasoning + reply.content):,} characters"
    )
    ending = "wrote" if _may_be_cut(reply) else "the model ended by itself after"
    return f"accepts {accepted:,}; {ending} {length}. A silent cap above that would not show"
