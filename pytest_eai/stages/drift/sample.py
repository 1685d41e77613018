"""Boils the probe's replies down to a sample that is small enough to keep in a repository."""

import math
from collections.abc import Collection
from dataclasses import replace

from pytest_eai.records.drift import DriftSample, GreedyText, ProbeReply, Step
from pytest_eai.records.reply import Reply
from pytest_eai.records.values import CHARS_PER_TOKEN, digest
from pytest_eai.stages.drift.logprobs import (
    Entry,
    MalformedEntry,
    distrust,
    read_entries,
    reply_text,
)
from pytest_eai.stages.drift.prompts import MORE_PROMPTS, PROBE_ID, PROMPTS, REASONING_TOKENS

ALTERNATIVES = 5
TIE = 0.02  # log-probabilities this close may be equal but for rounding
NEGLIGIBLE = 1e-4  # an alternative less likely than this is not worth its place in a file
MOST_BYTES_PER_TOKEN = 12  # on average over a reply. A count that gives more is a placeholder
MOST_CHARS = 6 * REASONING_TOKENS  # a server may ignore the output limit
_ALL = (*PROMPTS, *MORE_PROMPTS)


def shows_reasoning(reply: Reply) -> bool:
    spent_unseen = reply.cut and not reply.content.strip()
    return reply.has_reasoning or spent_unseen


def read_sample(replies: dict[str, Reply]) -> DriftSample:
    """What is worth keeping of the replies, which are given by prompt id."""
    ordered = {prompt.id: replies[prompt.id] for prompt in _ALL if prompt.id in replies}
    sample = DriftSample(
        PROBE_ID,
        replies=tuple(_without_steps(prompt, reply) for prompt, reply in ordered.items()),
        asked=len(PROMPTS),
        reasons=sum(map(shows_reasoning, ordered.values())) * 2 > len(ordered),
    )
    try:
        readings = [read_entries(reply) for reply in ordered.values()]
    except MalformedEntry:
        return replace(sample, problem="its log-probabilities are not in the usual format")
    if problem := distrust(readings):
        return replace(sample, problem=problem)
    listed = max(len(entry.listed) for reading in readings for entry in reading.aligned)
    alternatives = min(listed, ALTERNATIVES)
    with_steps = (
        replace(
            reply,
            steps=tuple(str(_step(entry, alternatives)) for entry in reading.aligned),
            off_top=sum(map(_is_off_top, reading.aligned)),
        )
        for reply, reading in zip(sample.replies, readings, strict=True)
    )
    return replace(sample, replies=tuple(with_steps), alternatives=alternatives)


def hidden_text(replies: Collection[Reply]) -> str | None:
    """Why the replies' text is not what the model wrote, token for token."""
    if sum(map(_hides_tokens, replies)) * 2 > len(replies):
        return "it hides or summarises its reasoning"
    return None


def greedy_texts(first: dict[str, Reply], again: dict[str, Reply]) -> tuple[GreedyText, ...]:
    """Servers render tools and parse calls in their own ways, so that prompt is left out."""
    texts = []
    for prompt in _ALL:
        reply, second = first.get(prompt.id), again.get(prompt.id)
        if reply and not prompt.tools and not _hides_tokens(reply):
            repeated = _opening(second) if second and not _hides_tokens(second) else None
            texts.append(GreedyText(prompt.text, _opening(reply), _tokens(reply), repeated))
    return tuple(texts)


def _hides_tokens(reply: Reply) -> bool:
    """An answer that follows unseen tokens says nothing of where they forked."""
    if not reply.reasoning.strip():
        return shows_reasoning(reply)
    return len(reply.reasoning.encode()) < (reply.usage.reasoning_tokens or 0)


def _whole_text(reply: Reply) -> str:
    return f"{reply.reasoning.strip()}\n{reply.content.strip()}".strip()


def _opening(reply: Reply) -> str:
    return _whole_text(reply)[:MOST_CHARS]


def _tokens(reply: Reply) -> int:
    whole, opening = len(_whole_text(reply).encode()), len(_opening(reply).encode())
    counted = reply.usage.completion_tokens or 0
    is_plausible = 0 < counted <= whole <= counted * MOST_BYTES_PER_TOKEN
    return round(opening * (counted / whole if is_plausible else 1 / CHARS_PER_TOKEN))


def _without_steps(prompt: str, reply: Reply) -> ProbeReply:
    calls = [(call.name, call.parsed_arguments()) for call in reply.tool_calls]
    return ProbeReply(prompt, digest([reply_text(reply), calls])[:12], reply.usage.prompt_tokens)


def _step(entry: Entry, alternatives: int) -> Step:
    listed = () if entry.blank else entry.listed[:alternatives]
    chances = ((c.token, math.exp(min(c.logprob, 0.0))) for c in listed)
    return Step(entry.chosen.token, tuple(pair for pair in chances if pair[1] >= NEGLIGIBLE))


def _is_off_top(entry: Entry) -> bool:
    return bool(entry.listed) and entry.listed[0].logprob - entry.chosen.logprob > TIE
