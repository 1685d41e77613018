"""Has an endpoint score the fixed texts. That takes no decoding, and no temperature 0."""

import math
from collections.abc import Awaitable, Callable

from pytest_eai.records.drift import Scores, TextLoss
from pytest_eai.records.reply import Exchange, Failure, Reply
from pytest_eai.records.settings import Settings
from pytest_eai.records.values import digest
from pytest_eai.stages.base import ProbeRequest
from pytest_eai.stages.drift.logprobs import PLACEHOLDER, ROUNDING, squeeze
from pytest_eai.stages.drift.prompts import fixed_texts, seeded

_FIRST_TRIES = 2  # texts, before it is taken to score none. One refusal may be a passing one
_ERRORS_ALLOWED = 2
# With no context, a text's first tokens swing with any change of rounding, and they hold the
# opening that all the texts share. On real weights they hid the rest, and reversed its sign.
_OPENING_TOKENS = 12
_FEWEST_TOKENS = 16  # the shortest text has far more
_LEAST_LOSS = 0.05  # nats a token. No model is so sure of a text that it has never seen
_NOT_IMPLEMENTED = 501
_BARE = Settings(stream=False)


async def score_texts(ask: Callable[[ProbeRequest], Awaitable[Exchange]], seed: int) -> Scores:
    """Sends one text at a time, since scoring takes memory that a server has not set aside."""
    texts = [seeded(text, seed) for text in fixed_texts()]
    losses: list[TextLoss] = []
    errors: list[Failure] = []
    lack = None
    for number, text in enumerate(texts):
        if len(errors) > _ERRORS_ALLOWED or (number == _FIRST_TRIES and not losses):
            break
        messages = [{"role": "user", "content": text}]
        overrides = {"logprobs": 1, "max_tokens": 1}
        exchange = await ask(ProbeRequest(messages, (), _BARE, overrides, scores_text=True))
        if (failure := exchange.failure) and _is_an_error(failure):
            errors.append(failure)
        elif failure:
            lack = f"it refuses to score a text: {failure}"
        elif exchange.reply and (values := _logprobs(exchange.reply, text)):
            losses.append(TextLoss(number, len(values), round(-math.fsum(values) / len(values), 5)))
        else:
            lack = "it gives no usable log-probabilities for a prompt"
    name = digest(texts)[:8]
    if errors and not losses:  # some gateways answer a route that they lack with an error
        return Scores(name, (), lack or f"it scores no text: {errors[-1]}")
    if len(errors) > _ERRORS_ALLOWED:
        return Scores(name, tuple(losses), f"scoring ended in errors: {errors[-1]}", failed=True)
    return Scores(name, tuple(losses), None if len(losses) * 2 >= len(texts) else lack)


def _is_an_error(failure: Failure) -> bool:
    is_refusal = failure.effect == "wrong" or failure.cause in ("refused", "oversized")
    return not is_refusal and failure.status != _NOT_IMPLEMENTED


def _logprobs(reply: Reply, text: str) -> list[float] | None:
    """Leaves out the opening, and what the model wrote after the text."""
    entries = (reply.logprobs or ())[_OPENING_TOKENS : -(reply.usage.completion_tokens or 1)]
    values = [entry["logprob"] for entry in entries]
    if len(values) < _FEWEST_TOKENS or squeeze(text) not in squeeze(reply.content):
        return None
    if not all(type(each) in (int, float) and PLACEHOLDER < each <= ROUNDING for each in values):
        return None
    return values if -sum(values) > _LEAST_LOSS * len(values) else None
